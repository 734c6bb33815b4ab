"""Everything outside the process that a pass touches, apart from the state."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from reconciler.backends.protocol import Cloud, Engine
from reconciler.core.model.machines import SshAddress
from reconciler.core.model.outcomes import Outcome
from reconciler.core.model.plans import Notice
from reconciler.core.model.records import Instance, Job
from reconciler.core.model.reports import Unreadable
from reconciler.core.model.requests import Code, JobSpec
from reconciler.core.selection.index import OfferIndex
from reconciler.hosts.protocol import Host, Payload
from reconciler.spec.desired import Desired

if TYPE_CHECKING:
    from reconciler.artifacts.store import ArtifactStore

T = TypeVar("T")
R = TypeVar("R")


class Adapters(Protocol):
    @property
    def local_host(self) -> str:
        """This machine and its home folder."""

    @property
    def secrets(self) -> frozenset[str]:
        """The names of those that are set, or that the settings' file may hold."""

    def secret_problems(self, names: Iterable[str]) -> Mapping[str, str]:
        """Has these ready for this pass's jobs, decrypting if it must. Gives the cause for each that cannot be had."""

    def secret_values(self, names: Iterable[str]) -> Mapping[str, str]:
        """Those that can be had, decrypting if it must."""

    def secrets_to_mask(self, job: Job) -> Sequence[str]: ...

    @property
    def cannot_launch(self) -> str | None: ...

    @property
    def heartbeat(self) -> float:
        """How often it is worth writing the state just to say that a pass was made."""

    def with_plugins(self, desired: Desired) -> Desired:
        """Makes the plugins, as only that shows which of those with no facts are engines. Raises BrokenCommit."""

    def now(self) -> float: ...

    def new_epoch(self) -> str: ...

    def last_serial(self, epoch: str) -> int:
        """As noted apart from the state; 0 if it was not."""

    def note_serial(self, epoch: str, serial: int) -> None: ...

    def offers(self) -> tuple[OfferIndex, tuple[Notice, ...]]: ...

    def cloud(self, name: str) -> Cloud: ...

    def engine(self, name: str) -> Engine: ...

    def host(self, instance: Instance, address: SshAddress | None) -> Host | None:
        """One for each instance and pass. None if there is no key here to log in with."""

    def injected_keys(self, token: str) -> tuple[str, str] | Unreadable:
        """The public halves of the host key that a machine is launched with, and of the one that replaces it."""

    def replace_host_key(self, token: str, address: SshAddress) -> Unreadable | None: ...

    def authors(self, commit: str, files: Collection[str]) -> Mapping[str, str]:
        """Of the newest commit, up to this one, that touched each file. Leaves out those that git cannot tell."""

    def resolve_repo(self, url: str, branch: str | None) -> str | Unreadable: ...

    def fetch_code(self, code: Code) -> tuple[str, ...] | Unreadable:
        """Has it ready for this pass's jobs. Gives a sentence for each submodule that had to be left out."""

    def code_size(self, code: Code) -> int:
        """Of what has been fetched, in bytes. It may be less than the truth, but never more."""

    def with_payload(self, job: JobSpec) -> tuple[JobSpec, Payload]:
        """The job's `files` become what git would check out. Raises ReconcilerError if its code cannot be had."""

    def artifact_store(self, location: str | None = None) -> "ArtifactStore":
        """The one that an `Output` names, or else the one for new outputs. Raises ArtifactError if there is none."""

    def keep_log(self, job_id: str, tail: bytes) -> None: ...

    def keep_metrics(self, job_id: str, host: Host) -> None:
        """Copies its samples from there. They are not worth keeping a machine for, so a failure is let pass."""

    def each(self, call: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Makes the calls side by side, and gives their results in order."""

    def promptly(self, call: Callable[[], Outcome]) -> Outcome | Callable[[], Outcome]:
        """Makes the call. If it outlasts a time-out it goes on, and what is returned waits for it."""

    def hang_up(self) -> None:
        """Closes this pass's connections to hosts and engines."""
