"""What the rest of the product asks of a machine."""

from collections.abc import Callable, Collection, Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from reconciler.artifacts.places import Download
from reconciler.content import Content, InMemory
from reconciler.core.model.gateways import Grant, ProxyConfig
from reconciler.core.model.health import HealthQuery
from reconciler.core.model.outcomes import Outcome
from reconciler.core.model.reports import HostReport, Unreadable
from reconciler.core.model.requests import JobSpec, Limits, LineUp, Text

SLOWEST_TRANSFER = 100_000  # bytes a second
_LAST_WORDS = 400  # characters


class ShellError(Exception):
    """The machine gave no answer, so a command may or may not have run."""

    def __init__(self, problem: Unreadable) -> None:
        super().__init__(problem.message)
        self.problem = problem


class ShellTimeout(ShellError):
    """The machine still answers, but a command did not end in time and was killed."""


class Completed(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes

    def failure(self) -> str:
        """Its status and its last words, in one line."""
        said = " ".join((self.stderr or self.stdout).decode(errors="replace").split())
        said = said if len(said) <= _LAST_WORDS else "... " + said[-_LAST_WORDS:].split(" ", 1)[-1]
        return f"failed with status {self.status}: {said or 'no message'}"


class Shell(Protocol):
    """Runs POSIX shell scripts on one machine, over one connection, opened when first needed."""

    host_key: str | None  # what the machine and its jump host presented, once connected
    jump_key: str | None

    def run(self, script: str, stdin: bytes | Content = b"", timeout: float | None = None) -> Completed:
        """The script shows in process lists, so secrets go in `stdin`. Raises ShellError.

        `timeout` leaves out the time in which data crosses a network at `SLOWEST_TRANSFER` or faster.
        """

    def close(self) -> None: ...


class StreamingShell(Shell, Protocol):
    def stream(self, script: str, silence: float) -> Generator[bytes, None, tuple[int, bytes]]:
        """Gives what the script prints as it comes, and returns its status and its errors. Raises ShellError.

        The script has no input. It waits for a slow reader, and is given up if it is silent for so many seconds.
        """


class RankKey(NamedTuple):
    seed: str  # of an Ed25519 key, in hex
    folder: str  # where rank 0 has its working folder


@dataclass(frozen=True, slots=True)
class Payload:
    """What a job needs that no plan or record may hold.

    An engine of another package is given `blobs` and `checkout`. Ours read `file` and `repository`, which stream.
    """

    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    blobs: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # the content of its files, by blob id
    checkout: bytes | None = field(default=None, repr=False)  # a gzipped tar of its repository, `.git` included
    rank_key: RankKey | None = field(default=None, repr=False)
    spooled_blobs: Mapping[str, Content] = field(default_factory=dict, repr=False)  # where `blobs` has none
    spooled_checkout: Content | None = field(default=None, repr=False)  # if `checkout` is None
    # Signs URLs for what its `placed` names, by digest, for a place that can fetch them before any pass can reach it.
    # Raises ArtifactError. What it leaves out, or the place does not fetch, comes through `Transfers.inboxes`.
    downloads: Callable[[], Mapping[str, Download]] = field(default=dict, repr=False, compare=False)

    def file(self, blob_id: str) -> Content:
        return InMemory(self.blobs[blob_id]) if blob_id in self.blobs else self.spooled_blobs[blob_id]

    def repository(self) -> Content | None:
        return self.spooled_checkout if self.checkout is None else InMemory(self.checkout)

    def in_memory(self) -> "Payload":
        """With everything in `blobs` and `checkout`. Jobs that have the same content share the bytes."""
        blobs = {**{name: content.loaded() for name, content in self.spooled_blobs.items()}, **self.blobs}
        checkout = self.spooled_checkout.loaded() if self.spooled_checkout and not self.checkout else self.checkout
        return replace(self, blobs=blobs, checkout=checkout, spooled_blobs={}, spooled_checkout=None)

    def reveal(self, text: Text) -> str:
        return "".join(piece if isinstance(piece, str) else self.secrets[piece.name] for piece in text)


class LogChunk(NamedTuple):
    data: bytes
    offset: int  # where to read on from
    ended: bool  # the job is over and this is the last of its output


class Host(Protocol):
    """Every effect is safe to repeat, and none raises for a fault of the machine or the network."""

    def survey(
        self,
        jobs: Collection[str],
        everything: bool = False,
        health: HealthQuery | None = None,
        tend: bool = False,
        newer_than: int | None = None,
    ) -> HostReport | Unreadable:
        """Reports the jobs named, any not yet collected and any with a serial `newer_than` this, or `everything`.

        A job that is not reported has never been claimed here, or has ended and had its folder deleted. Nothing is
        changed without `tend`, which sweeps old output and replaces the watcher of a job that has lost its own.
        """

    def join(self, mark: str) -> Outcome:
        """Leaves `mark` as the sign that this deployment uses the machine, replacing any earlier one."""

    def share_key(self, job_id: str, job_folder: str | None) -> RankKey | Unreadable:
        """The key of the attempt whose rank 0 this is. It is made when first asked for, and goes when that job ends."""

    def start(self, job: JobSpec, payload: Payload) -> Outcome:
        """Done holds a JobReport. However often it is called, the job runs at most once."""

    def line_up(self, request: LineUp, payload: Payload) -> Outcome:
        """Leaves a job for the host to start. Done holds a JobReport, whose phase is `standby` until it is claimed.

        It starts once each of `after` has a verdict or a tombstone, and each of `needs` has exited with 0. If one of
        those can no longer, it gets a tombstone. It is left unstarted if the disk or its GPUs are unwell, or the
        machine has restarted or is shutting down. However often this is called, the job runs at most once.
        """

    def withdraw(self, job_id: str) -> Outcome:
        """Leaves a tombstone, unless the job is claimed: that is left alone. Done holds a JobReport, to show which."""

    def stop(self, job_id: str) -> Outcome:
        """Waits a moment for the end; Done holds a JobReport. Leaves a tombstone that a late start obeys."""

    def set_limits(self, job_id: str, limits: Limits) -> Outcome: ...

    def read_log(self, job_id: str, offset: int = 0) -> LogChunk | Unreadable:
        """A negative offset counts from the end."""

    def read_metrics(self, job_id: str) -> bytes | Unreadable | None:
        """Its samples, as `hosts/samples.py` reads them. None if it has no such file, as under an earlier release."""

    def collect(self, job_id: str) -> Outcome:
        """Notes that an ended job's result is stored, and clears out old job folders, all but their verdicts."""

    def arm(self, idle_limit: float | None) -> Outcome:
        """Has the machine shut itself down after this long without a job; None turns that off."""

    def close(self) -> None: ...


class GatewayHost(Protocol):
    """What gateways ask of a machine. As with a Host, every effect is safe to repeat, and none raises."""

    def serve(self, config: ProxyConfig, secrets: Mapping[str, str]) -> Outcome:
        """Starts the proxy or reloads it. Done holds a ProxyReport, made after a moment for checks and for draining.

        For a secret that is not among `secrets` the machine keeps the value that it has, if any. A configuration that
        cannot be loaded is Refused as `invalid`, and the old one goes on serving.
        """

    def stop_serving(self, gateway: str) -> Outcome:
        """Ends the proxy and its tunnels, and deletes all that it kept."""

    def grant(self, grants: tuple[Grant, ...]) -> Outcome:
        """Replaces this deployment's grants, and leaves every other authorized key as it is."""

    def read_proxy_log(self, gateway: str) -> bytes | Unreadable:
        """The end of it."""
