"""The real adapters: SDKs, SSH, git, the catalog, the clock and this process's environment."""

import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from reconciler.backends.protocol import BackendContext, Cloud, Engine
from reconciler.backends.registry import BUILT_IN, create_backend
from reconciler.catalog.loading import gather, load_catalog
from reconciler.core.derived.backends import as_engines
from reconciler.core.derived.code import file_set_of, wherever_placed
from reconciler.core.derived.fleet_kinds import clouds_in_use
from reconciler.core.derived.job_specs import secrets_of_job
from reconciler.core.model.machines import SshAddress
from reconciler.core.model.outcomes import Outcome
from reconciler.core.model.plans import Notice
from reconciler.core.model.records import Instance, Job
from reconciler.core.model.reports import Unreadable
from reconciler.core.model.requests import Code, JobSpec
from reconciler.core.model.timing import MINUTE
from reconciler.core.selection.index import OfferIndex
from reconciler.environment import remote_timeout
from reconciler.errors import ReconcilerError
from reconciler.hosts.keys import DeploymentKey
from reconciler.hosts.protocol import Host, Payload, Shell
from reconciler.loop.admission import BrokenCommit
from reconciler.loop.secrets import Secrets
from reconciler.source.repository import Repository
from reconciler.spec.desired import Desired
from reconciler.spec.settings import section_of
from reconciler.state import LogArchive, StateAddress, serials

if TYPE_CHECKING:
    from reconciler.artifacts.store import ArtifactStore
    from reconciler.hosts.host import ShellHost
    from reconciler.source.code import JobCode

T = TypeVar("T")
R = TypeVar("R")

LOCAL_TIMEOUT = 60
SSH_CALLS_AT_ONCE = 4
NO_KEY = Unreadable("there is no key here to reach it with").advised("set RECONCILER_SSH_KEY")


class LiveAdapters:
    def __init__(
        self, desired: Desired, repository: Repository, state: StateAddress, cache: Path, secrets: Secrets
    ) -> None:
        self._secrets = secrets
        self._desired, self._state, self._cache = desired, state, cache
        self._checkout = repository.worktree or repository.git_dir
        self._repository = repository
        self._job_code: JobCode | None = None
        self._key = DeploymentKey(state.home, os.environ)
        self._archive, self._metrics = LogArchive(state), LogArchive(state, "sample")
        self._lock = threading.Lock()
        self._backends: dict[str, Cloud | Engine] = {}
        self._hosts: dict[str, Host] = {}
        self._stores: dict[str, ArtifactStore] = {}
        self._offers: tuple[OfferIndex, tuple[Notice, ...]] | None = None

    @property
    def local_host(self) -> str:
        # A Mac takes its name from whatever network it is on.
        machine = "this Mac" if sys.platform == "darwin" else os.uname().nodename
        return f"{machine}:{self._state.home.resolve()}"

    @property
    def secrets(self) -> frozenset[str]:
        return self._secrets.names()

    def secret_problems(self, names: Iterable[str]) -> dict[str, str]:
        return self._secrets.problems(names)

    def secret_values(self, names: Iterable[str]) -> dict[str, str]:
        return self._secrets.known(names)

    def secrets_to_mask(self, job: Job) -> list[str]:
        return self._secrets.to_mask(job)

    def with_plugins(self, desired: Desired) -> Desired:
        return as_engines(desired, self._plugin_engines)

    @cached_property
    def _plugin_engines(self) -> set[str]:
        settings = self._desired.settings
        configured = (name for name in self._desired.backends if name not in BUILT_IN and section_of(settings, name))
        try:
            return {name for name in (*settings.plugins, *configured) if isinstance(self.backend(name), Engine)}
        except ReconcilerError as error:
            raise BrokenCommit(str(error)) from None

    @property
    def cannot_launch(self) -> str | None:
        if self._state.shared and not self._key.from_environment:
            return "the state is shared, so RECONCILER_SSH_KEY must hold a private key that every runner has"
        return None

    @property
    def heartbeat(self) -> float:
        return 10 * MINUTE if self._state.shared else MINUTE / 2

    def now(self) -> float:
        return time.time()

    def new_epoch(self) -> str:
        return secrets.token_hex(16)

    def last_serial(self, epoch: str) -> int:
        return serials.last_serial(self._archive, epoch)

    def note_serial(self, epoch: str, serial: int) -> None:
        serials.note_serial(self._archive, epoch, serial)

    def offers(self) -> tuple[OfferIndex, tuple[Notice, ...]]:
        self._offers = self._offers or self._load_offers()
        return self._offers

    def _load_offers(self) -> tuple[OfferIndex, tuple[Notice, ...]]:
        backends = self._desired.backends
        clouds = [backends[name] for name in clouds_in_use(self.with_plugins(self._desired))]
        if not clouds:
            return OfferIndex(), ()
        catalog = gather(
            {cloud.name: partial(load_catalog, [cloud], self._cache, os.environ, self.now()) for cloud in clouds}
        )
        # Machines can still be looked after, and released, without prices.
        errors = (Notice("catalog", "catalog-unreadable", text, "error") for text in catalog.unread.values())
        warnings = (Notice("catalog", "catalog", text) for text in catalog.warnings)
        return OfferIndex(catalog.offers, backends, catalog.unread), (*errors, *warnings)

    def backend(self, name: str) -> Cloud | Engine:
        with self._lock:
            if name not in self._backends:
                first_key = partial(self._key.host_key, which="first")
                context = BackendContext(self._desired.settings, self._state.home, self._key.public, first_key)
                self._backends[name] = create_backend(name, context)
            return self._backends[name]

    def cloud(self, name: str) -> Cloud:
        backend = self.backend(name)
        assert isinstance(backend, Cloud)
        return backend

    def engine(self, name: str) -> Engine:
        backend = self.backend(name)
        assert isinstance(backend, Engine)
        return backend

    def shell(self, address: SshAddress | None) -> Shell:
        if address is None:
            from reconciler.hosts.local import LocalShell

            return LocalShell()
        from reconciler.hosts.ssh.shell import SshShell

        return SshShell(address, self._key.private, timeout=remote_timeout())

    def host_over(self, shell: Shell, is_local: bool) -> "ShellHost":
        from reconciler.hosts.host import ShellHost

        make = partial(ShellHost, shell, self._state.name, scratch=self._cache / "transfers")
        if is_local:
            return make(str(self._state.home), timeout=remote_timeout(LOCAL_TIMEOUT), python=sys.executable)
        return make(timeout=remote_timeout(), at_once=SSH_CALLS_AT_ONCE)

    def host(self, instance: Instance, address: SshAddress | None) -> Host | None:
        if address and address.deployment_key and self._key.private() is None:
            return None
        with self._lock:
            if instance.id not in self._hosts:
                self._hosts[instance.id] = self.host_over(self.shell(address), is_local=address is None)
            return self._hosts[instance.id]

    def injected_keys(self, token: str) -> tuple[str, str] | Unreadable:
        if self._key.private() is None:
            return NO_KEY
        return self._key.host_key(token, "first").public, self._key.host_key(token, "lasting").public

    def replace_host_key(self, token: str, address: SshAddress) -> Unreadable | None:
        from reconciler.hosts.host_keys import replace_host_key

        # An earlier pass may have got this far.
        either = replace(address, host_key=f"{address.first_key}\n{address.host_key}")
        with closing(self.shell(either)) as shell:
            return replace_host_key(shell, self._key.host_key(token, "lasting"), remote_timeout())

    def authors(self, commit: str, files: Collection[str]) -> dict[str, str]:
        try:
            return self._repository.authors(commit, files, self._cache)
        except ReconcilerError:  # the applied commit may be one that this clone lacks; the next pass asks again
            return {}

    def resolve_repo(self, url: str, branch: str | None) -> str | Unreadable:
        from reconciler.source.checkouts import resolve_remote

        return resolve_remote(url, branch)

    @property
    def _code(self) -> "JobCode":
        from reconciler.source.code import JobCode

        with self._lock:
            self._job_code = self._job_code or JobCode(self._repository, self._cache)
            return self._job_code

    def fetch_code(self, code: Code) -> tuple[str, ...] | Unreadable:
        try:
            return self._code.fetch(code)
        except ReconcilerError as error:
            return Unreadable(str(error))

    def code_size(self, code: Code) -> int:
        return self._code.least_size(code)

    def with_payload(self, job: JobSpec) -> tuple[JobSpec, Payload]:
        wanted = file_set_of(self._desired, job.label.run) if job.files else None
        files, blobs = self._code.files(wanted) if wanted else ((), {})
        return replace(job, files=files), Payload(
            secrets={name: self._secrets.value(name) for name in secrets_of_job(job)},
            spooled_blobs=blobs,
            spooled_checkout=self._code.checkout(wherever_placed(job.checkout)) if job.checkout else None,
        )

    def artifact_store(self, location: str | None = None) -> "ArtifactStore":
        from reconciler.artifacts.errors import ArtifactError
        from reconciler.artifacts.store import location_of, open_store

        state, chosen = self._state, self._desired.settings.artifacts
        if not (location := location or location_of(chosen, state.name, state.location, state.home, self._checkout)):
            raise ArtifactError("the state is in git, so `artifacts` in the settings has to say where outputs are kept")
        with self._lock:
            if location not in self._stores:
                self._stores[location] = open_store(location, self._cache / "transfers")
            return self._stores[location]

    def keep_log(self, job_id: str, tail: bytes) -> None:
        self._archive.put(job_id, tail)

    def kept_log(self, job_id: str) -> bytes | None:
        return self._archive.get(job_id)

    def keep_metrics(self, job_id: str, host: Host) -> None:
        with suppress(ReconcilerError):
            if isinstance(samples := host.read_metrics(job_id), bytes) and samples:
                self._metrics.put(job_id, samples)

    def kept_metrics(self, job_id: str) -> bytes | None:
        return self._metrics.get(job_id)

    def each(self, call: Callable[[T], R], items: Iterable[T]) -> list[R]:
        work = list(items)
        if len(work) < 2:
            return [call(item) for item in work]
        from reconciler.loop.threads import side_by_side

        return side_by_side(call, work)

    def promptly(self, call: Callable[[], Outcome]) -> Outcome | Callable[[], Outcome]:
        from reconciler.background import in_background

        future = in_background(call)
        try:
            return future.result(remote_timeout())
        except TimeoutError:
            return future.result

    def hang_up(self) -> None:
        if self._job_code:
            self._job_code.forget()
        self._secrets.forget_failure()
        hosts, self._hosts = self._hosts, {}
        engines = {name: backend for name, backend in self._backends.items() if isinstance(backend, Engine)}
        for name in engines:
            del self._backends[name]
        connected: list[Host | Engine] = [*hosts.values(), *engines.values()]
        self.each(lambda one: one.close(), connected)
