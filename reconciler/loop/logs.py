"""Finds the jobs that someone means by a run's name, for their output or for a shell in one."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from reconciler.background import in_background
from reconciler.core.derived.targets import suggestion
from reconciler.core.model.machines import SshAddress
from reconciler.core.model.records import Job, Records, RunRecord
from reconciler.core.model.reports import HostReport, Unreadable
from reconciler.core.model.standby import Standby
from reconciler.core.model.views import Attachment, Editor
from reconciler.core.model.wording import some_of
from reconciler.core.observe.queries import logins
from reconciler.core.views.lookup import Part, job_if_started, jobs_of_attempt, latest_parts, pick_job, ports_of
from reconciler.errors import ReconcilerError
from reconciler.hosts.keys import DeploymentKey
from reconciler.loop.inspect import Deployed, deployed
from reconciler.loop.log_lines import Lines
from reconciler.loop.log_streams import SLOW_POLL, Logs, Say
from reconciler.loop.observe import elsewhere
from reconciler.loop.workspace import Workspace
from reconciler.spec.desired import Desired
from reconciler.spec.runs import DevEnvironment

if TYPE_CHECKING:
    from reconciler.hosts.host import ShellHost


class Wanted(NamedTuple):
    run: str
    rank: int | None = None
    replica: int | None = None
    all_ranks: bool = False  # if neither of those is given; otherwise the first
    attempt: int | None = None
    tail: int | None = None
    follow: bool = False


class LogPrinter:
    def __init__(self, workspace: Workspace, wanted: Wanted, write: Callable[[bytes], object], say: Say) -> None:
        self._workspace, self._wanted, self._lines, self._say = workspace, wanted, Lines(write), say
        self._is_sweep = False
        self._streams: list[Future[None]] = []
        self._problems: list[str] = []
        self.is_marked = False  # there are several logs, so each line says whose it is

    def run(self) -> None:
        run = self._wanted.run
        with ExitStack() as stack:
            for turn in count():
                with deployed(self._workspace) as here:
                    if turn == 0:
                        sweep = here.applied.sweeps.get(run) or here.desired.sweeps.get(run)
                        left, self._is_sweep = [*sweep.members] if sweep else [run], sweep is not None
                        adapters = self._workspace.connect_apart(here.applied, here.address)
                        stack.callback(adapters.hang_up)
                        stack.enter_context(closing(self._lines))
                    records = here.database.load(left)
                    found, logs = self._find(here, records, left), Logs(here.applied, records, adapters)
                left = [name for name, parts in found.items() if parts is None]
                for parts in filter(None, found.values()):
                    # All of one that has started since we came is new.
                    self._print(logs, parts, None if turn else self._wanted.tail)
                if not left:
                    break
                if turn == 0:
                    self._say(
                        f"Waiting for a pass to start {some_of(left)}; `reconciler explain {run}` says why none has."
                    )
                time.sleep(SLOW_POLL)
                for stream in filter(Future.done, self._streams):
                    stream.result()  # nobody may be reading any more
            for stream in self._streams:
                stream.result()
        if self._problems:
            raise ReconcilerError("\n".join(self._problems))

    def _find(self, here: Deployed, records: Records, names: list[str]) -> dict[str, list[Part] | None]:
        """None for a run that has yet to start, and is waited for."""
        started, found, lacking = started_from_standby(here, records, set(names)), {}, {}
        for name in names:
            try:
                found[name] = self._parts_of(here, records, name, started.get(name, []))
            except ReconcilerError as error:
                if not self._is_sweep:
                    raise
                lacking[name] = str(error)
        if lacking and not (found or self.is_marked):
            raise ReconcilerError(f"no member of {self._wanted.run} has such a log: {next(iter(lacking.values()))}")
        if lacking:
            self._say(f"There is no such log of {some_of([*lacking])}.")
        return found

    def _parts_of(self, here: Deployed, records: Records, run: str, started: list[Job]) -> list[Part] | None:
        wanted, record, jobs = self._wanted, records.runs.get(run), started or here.database.jobs_of(run)
        is_latest = wanted.attempt in (None, record and record.earlier_attempts + record.attempts + 1)
        if wanted.attempt and (record or jobs) and not (is_latest and started):
            if is_latest and wanted.follow and record and record.phase == "waiting":
                return None
            jobs = jobs_of_attempt(run, record, here.database.jobs_of(run), wanted.attempt)
        parts = every = latest_parts(jobs)
        is_chosen = wanted.rank is not None or wanted.replica is not None
        if is_chosen or not (wanted.all_ranks or self._is_sweep):
            job = pick_job(jobs, wanted.rank or 0, wanted.replica)
            parts = [Part(job, wanted.replica or wanted.rank or 0)] if job else []
        if wanted.follow and not started and _is_starting(record if is_latest else None, parts):
            return None
        if not (sent := [part for part in parts if part.job.phase != "assigned"]):
            raise ReconcilerError(why_no_job(here, records, run, started))
        if len(parts) < len(every) and not is_chosen:
            self._say(f"This is one of {len(every)} logs; --all-ranks prints them all.")
        return sent

    def _print(self, logs: Logs, parts: list[Part], tail: int | None) -> None:
        for part in parts:
            words = (self._is_sweep and part.job.label.run, len(parts) > 1 and part.name)
            mark = " ".join(word for word in words if word)
            self.is_marked |= bool(mark)
            copy = partial(self._copy, logs, part, tail, mark)
            if mark and self._wanted.follow and part.job.live:
                self._streams.append(in_background(copy))
            else:
                copy()

    def _copy(self, logs: Logs, part: Part, tail: int | None, mark: str) -> None:
        """One that cannot be read does not keep back the others."""
        try:
            self._lines.copy(logs.read(part, self._wanted.follow, tail, self._say), mark)
        except ReconcilerError as error:
            self._problems.append(f"{mark}: {error}" if mark else str(error))


def started_from_standby(here: Deployed, records: Records, runs: Collection[str]) -> dict[str, list[Job]]:
    """A host starts a standby between passes, so the state may not know of a run's latest job."""
    lines: defaultdict[str, list[Standby]] = defaultdict(list)
    for standby in records.standbys.values():
        if standby.label.run in runs:
            lines[standby.instance].append(standby)
    if not lines:
        return {}
    adapters, addresses = here.workspace.connect(here.applied, here.address), logins(here.applied, records)

    def started_on(key: str) -> list[Job | None]:
        instance = records.instances[key]
        host = None if elsewhere(instance, adapters) else adapters.host(instance, addresses.get(key))
        report = host and host.survey([one.id for one in lines[key]])
        return [job_if_started(one, instance, report) for one in lines[key]] if isinstance(report, HostReport) else []

    try:
        return {job.label.run: [job] for jobs in adapters.each(started_on, lines) for job in jobs if job}
    finally:
        adapters.hang_up()


def _is_starting(record: RunRecord | None, parts: list[Part]) -> bool:
    if record and record.phase == "waiting":
        return not (parts and record.scheduled)
    return any(part.job.phase == "assigned" for part in parts)


def why_no_job(here: Deployed, records: Records, run: str, started: list[Job]) -> str:
    jobs = started or here.database.jobs_of(run)
    if run not in here.desired.runs and run not in records.runs and not jobs:
        names = {*here.desired.runs, *here.desired.sweeps, *records.runs}
        advice = suggestion(run.removeprefix("run/"), {f"run/{name}" for name in names - {run}})
        return f"there is no run named {run}; {advice}"
    if any(job.phase != "assigned" for job in jobs):
        return f"{run} has no such rank or replica started"
    if any(one.label.run == run for one in records.standbys.values()):
        return f"{run} is lined up, and is not known to have started; `reconciler explain {run}` says where"
    if (record := records.runs.get(run)) and record.trial:
        return f"{run} has not started" if record.live else f"{run} never started: {record.reason}"
    return f"{run} has not started; `reconciler explain {run}` says why"


def attach_to(here: Deployed, run: str, rank: int, replica: int | None, announce: Callable[[Attachment], None]) -> int:
    """Opens a shell in the job and forwards its ports, until that shell ends. Returns its status."""
    from reconciler.hosts.attach import attach

    desired, records = here.applied, here.database.load([run])
    if run in desired.sweeps:
        raise ReconcilerError(_which_member(desired, records, run))
    started = started_from_standby(here, records, {run}).get(run, [])
    job = pick_job(started or here.database.jobs_of(run), rank, replica)
    if job is None or not job.live or job.phase == "assigned":
        raise ReconcilerError(
            f"{run} is not running" if job and not job.live else why_no_job(here, records, run, started)
        )
    if job.engine:
        raise ReconcilerError(
            f"{run} is on {job.engine}, which has its own way in, such as `kubectl exec` or `sattach`"
        )
    adapters = here.workspace.connect(desired, here.address)
    machine = Logs(desired, records, adapters).machine_of(job)
    if isinstance(machine, Unreadable):
        raise ReconcilerError(f"{run} cannot be reached: {machine.message}")
    instance, address = machine
    shell = adapters.shell(address)
    try:
        host = adapters.host_over(shell, is_local=address is None)
        editor = _editor(here, job, host, address)
        ports, remote = ports_of(desired, job, instance)

        def forwarded(pairs: list[tuple[int, int]]) -> None:
            announce(Attachment(run, job.where, tuple(pairs), editor))

        return attach(shell, host.shell_command(job.id), ports, forwarded, remote)
    finally:
        shell.close()


def _which_member(desired: Desired, records: Records, sweep: str) -> str:
    running = {job.label.run for job in records.jobs.values() if job.phase == "running"}
    names = [name for name in desired.sweeps[sweep].members if name in running]
    choice = f"name one that is running: {some_of(names)}" if names else "none of them is running"
    return f"{sweep} is a sweep, and a shell is in one of its members; {choice}"


def _editor(here: Deployed, job: Job, host: "ShellHost", address: SshAddress | None) -> Editor | None:
    from reconciler.hosts.ssh.config import config_for, find_route

    run = here.applied.runs.get(job.label.run)
    if not isinstance(run, DevEnvironment) or run.ide is None:
        return None
    found = host.find_work(job.id)
    if isinstance(found, Unreadable):
        raise ReconcilerError(f"{run.name} cannot be reached: {found.message}")
    alias, key_file = f"reconciler-{run.name}", DeploymentKey(here.address.home, os.environ).file
    config = tuple(config_for(alias, find_route(address), str(key_file))) if address else ()
    return Editor(run.ide, alias, config, *found)
