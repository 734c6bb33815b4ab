"""Finds the jobs that someone means by a run's name, in the state and among the standbys on their hosts."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from reconciler.core.derived.targets import suggestion
from reconciler.core.model.records import Job, Records, RunRecord
from reconciler.core.model.reports import HostReport
from reconciler.core.model.standby import Standby
from reconciler.core.observe.queries import logins
from reconciler.core.views.lookup import Part, job_if_started, jobs_of_attempt, latest_parts, pick_job
from reconciler.errors import ReconcilerError
from reconciler.loop.inspect import Deployed
from reconciler.loop.observe import elsewhere
from reconciler.loop.results import former_members


class Wanted(NamedTuple):
    run: str
    rank: int | None = None
    replica: int | None = None
    all_ranks: bool = False  # if neither of those is given; otherwise the first
    attempt: int | None = None
    tail: int | None = None
    follow: bool = False

    @property
    def is_of_one(self) -> bool:
        return self.rank is not None or self.replica is not None


def members_named(here: Deployed, name: str) -> list[str] | None:
    """None unless it is a sweep, in git or no longer."""
    if sweep := here.applied.sweeps.get(name) or here.desired.sweeps.get(name):
        return [*sweep.members]
    is_run = name in here.applied.runs or name in here.desired.runs
    return None if is_run else [*former_members(name, here.database)] or None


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


def is_next_attempt(attempt: int | None, record: RunRecord | None) -> bool:
    """One that no pass has counted, though a standby may have begun it."""
    return record is not None and attempt == record.earlier_attempts + record.attempts + 1


def parts_wanted(here: Deployed, records: Records, wanted: Wanted, started: list[Job]) -> tuple[list[Part], list[Part]]:
    """The ranks or replicas that are asked for, and all those of that attempt."""
    record, jobs = records.runs.get(wanted.run), started or here.database.jobs_of(wanted.run)
    if wanted.attempt and (record or jobs) and not (started and is_next_attempt(wanted.attempt, record)):
        jobs = jobs_of_attempt(wanted.run, record, here.database.jobs_of(wanted.run), wanted.attempt)
    every = latest_parts(jobs)
    if wanted.all_ranks and not wanted.is_of_one:
        return every, every
    job = pick_job(jobs, wanted.rank or 0, wanted.replica)
    return [Part(job, wanted.replica or wanted.rank or 0)] if job else [], every


def sent_parts(here: Deployed, records: Records, run: str, started: list[Job], parts: list[Part]) -> list[Part]:
    """Raises if none has been sent to its machine."""
    if sent := [part for part in parts if part.job.phase != "assigned"]:
        return sent
    raise ReconcilerError(why_no_job(here, records, run, started))


def why_no_job(here: Deployed, records: Records, run: str, started: list[Job]) -> str:
    jobs = started or here.database.jobs_of(run)
    if run not in here.desired.runs and run not in records.runs and not jobs:
        if run in here.desired.gateways:
            return f"{run} is a gateway; `reconciler logs gateway/{run}` prints its log"
        names = {*here.desired.runs, *here.desired.sweeps, *records.runs}
        advice = suggestion(run.removeprefix("run/"), {f"run/{name}" for name in names - {run}})
        return f"there is no run named {run}; {advice}"
    if any(job.phase != "assigned" for job in jobs):
        return f"{run} has no such rank or replica started; `reconciler logs {run} --all-ranks` shows those that have"
    if any(one.label.run == run for one in records.standbys.values()):
        return f"{run} is lined up, and is not known to have started; `reconciler explain {run}` says where"
    if (record := records.runs.get(run)) and record.trial:
        return f"{run} has not started" if record.live else f"{run} never started: {record.reason}"
    if record is None and here.database.applied_commit() is None:
        return f"{run} has not started, as nothing has been applied yet; run `reconciler apply`"
    return f"{run} has not started; `reconciler explain {run}` says why"
