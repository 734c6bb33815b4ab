"""Finds the job, and the ports, that someone means by a run's name."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from reconciler.core.derived.images import image_of
from reconciler.core.derived.members import groups_of
from reconciler.core.model.records import Instance, Job, RunRecord
from reconciler.core.model.reports import HostReport
from reconciler.core.model.standby import Standby
from reconciler.core.observe.addresses import LOOPBACK
from reconciler.core.runs.verdicts import never_ran
from reconciler.errors import ReconcilerError
from reconciler.spec.desired import Desired
from reconciler.spec.runs import Service, Task


def pick_job(jobs: Iterable[Job], rank: int, replica: int | None) -> Job | None:
    """The latest with that rank and replica, a live one if there is one. On an engine one job has them all."""

    def is_meant(job: Job) -> bool:
        if job.engine:
            return (replica or rank) < job.label.blocks
        return job.label.rank == rank and replica in (None, job.label.replica)

    def recency(job: Job) -> tuple[bool, float, int, int]:
        return job.live, job.label.submitted_at, job.label.attempt, -job.label.replica

    return max((job for job in jobs if is_meant(job) and not never_ran(job)), key=recency, default=None)


class Part(NamedTuple):
    """One rank or replica, which has a log of its own."""

    job: Job
    number: int

    @property
    def name(self) -> str:
        return f"{'replica' if self.job.label.kind == 'service' else 'rank'} {self.number}"


def parts_of(jobs: Iterable[Job]) -> list[Part]:
    def numbers(job: Job) -> Iterable[int]:
        return range(job.label.blocks) if job.engine else (job.label.replica or job.label.rank,)

    return sorted((Part(job, number) for job in jobs for number in numbers(job)), key=lambda part: part.number)


def latest_parts(jobs: Iterable[Job]) -> list[Part]:
    """The ranks of the latest attempt. Of a service, the live replicas, or else the last of each."""
    ran = sorted((job for job in jobs if not never_ran(job)), key=lambda job: (job.live, *_attempt_of(job)))
    if ran and ran[-1].label.kind != "service":
        return parts_of(job for job in ran if _attempt_of(job) == _attempt_of(ran[-1]))
    last = {job.label.replica: job for job in ran if job.label.submitted_at == ran[-1].label.submitted_at}
    return parts_of([job for job in ran if job.live] or last.values())


def _attempt_of(job: Job) -> tuple[float, int]:
    return job.label.submitted_at, job.label.attempt


def numbered_attempts(record: RunRecord, jobs: Iterable[Job]) -> dict[int, list[Job]]:
    """The jobs of each attempt that is still on record, by its number over all of the run's submissions.

    They are counted back from the latest, as it is the oldest that leave the history.
    """
    ranks: defaultdict[tuple[float, int], list[Job]] = defaultdict(list)
    for job in jobs:
        if not never_ran(job):
            ranks[_attempt_of(job)].append(job)
    last = dict(sorted(ranks.keys())) | {record.submitted_at: record.attempts}
    attempts = [(at, one) for at in sorted(last) if at <= record.submitted_at for one in range(1, last[at] + 1)]
    total = record.earlier_attempts + record.attempts
    # One that its machine failed before it began has a number in its label, and is not counted.
    unbegun = [key for key in attempts if key in ranks and all(map(_never_began, ranks[key]))]
    excused = set(unbegun[: max(len(attempts) - total, 0)])
    counted = [key for key in attempts if key not in excused]
    return {
        number: sorted(ranks[key], key=lambda job: (job.label.replica, job.label.rank))
        for number, key in enumerate(counted, total - len(counted) + 1)
        if number > 0 and key in ranks
    }


def _never_began(job: Job) -> bool:
    return not job.live and job.started_at is None


def jobs_of_attempt(run: str, record: RunRecord | None, jobs: Iterable[Job], attempt: int) -> list[Job]:
    """In the order of their ranks. `jobs` are all that the state has of the run. Raises if there are none."""
    total = record.earlier_attempts + record.attempts if record else 0
    if record is None or not 1 <= attempt <= total:
        had = {0: "none", 1: "only one"}.get(total, str(total))
        raise ReconcilerError(f"{run} has no attempt {attempt}: it has had {had}")
    kept = numbered_attempts(record, jobs)
    if attempt not in kept:
        oldest = f"; the oldest that is, is {min(kept)}" if kept and attempt < min(kept) else ""
        raise ReconcilerError(f"attempt {attempt} of {run} is no longer in the history{oldest}")
    return kept[attempt]


def job_if_started(standby: Standby, instance: Instance, host: HostReport) -> Job | None:
    """What the next pass will record, as far as reaching it goes."""
    report = next((one for one in host.jobs if one.id == standby.id), None)
    if report is None or report.phase == "standby" or report.ending == "never-started":
        return None
    job = Job(standby.label, instance.id, standby.created_at, phase="running", where=instance.name)
    return replace(job, phase="ended") if report.phase == "ended" else job


def published_at(desired: Desired, job: Job, instance: Instance) -> str | None:
    """A container whose port is mapped to another answers only at the address that it was started with."""
    run = desired.runs.get(job.label.run)
    if not isinstance(run, Service) or job.label.port == run.port.container_port:
        return None
    has_image = any(image_of(group.run, desired) for group in groups_of(run))
    return (job.former_address or instance.internal_ip) if has_image and instance.offer.image is None else None


def ports_of(desired: Desired, job: Job, instance: Instance) -> tuple[list[tuple[int | None, int]], str]:
    """Each local port with its port on the host, and the host's address at which those answer."""
    run = desired.runs.get(job.label.run)
    if run is None:
        return [], LOOPBACK
    if isinstance(run, Service):
        port = job.label.port or run.port.container_port
        return [(run.port.local_port, port)], published_at(desired, job, instance) or LOOPBACK
    ports = run.ports
    if isinstance(run, Task) and run.groups:
        by_rank = dict(enumerate(group.ports for group in run.groups for _ in range(group.nodes)))
        ports = by_rank.get(job.label.rank, ())  # an edit may have left a job that is still stopping with no rank
    return [(port.local_port, port.container_port) for port in ports], LOOPBACK
