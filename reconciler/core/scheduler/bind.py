"""Writes the finished schedule into the records: planned candidates as launches, and pending jobs as jobs."""

from collections.abc import Iterable
from functools import cache
from math import ceil
from operator import attrgetter

from reconciler.core.derived.backends import clouds_of, ends_itself
from reconciler.core.derived.fleet_kinds import nodes_of
from reconciler.core.derived.gateways import owner_of_fleet
from reconciler.core.draft import PlanDraft, free_numbers
from reconciler.core.fleets.other_deployments import held_by_others
from reconciler.core.fleets.release import idle_duration, self_shutdown_after
from reconciler.core.model.frozen import maker_of
from reconciler.core.model.locations import Location
from reconciler.core.model.plans import Placement
from reconciler.core.model.records import Instance, Job
from reconciler.core.model.requests import JobLabel, LaunchRequest, Marks, VolumeRequest
from reconciler.core.model.timing import FOREVER
from reconciler.core.runs.demands import Demand
from reconciler.core.runs.engine_fit import gpus_each
from reconciler.core.runs.transitions import begin_attempt
from reconciler.core.scheduler.candidates import Candidate, PendingJob
from reconciler.core.scheduler.fleet_capacity import FleetCapacity
from reconciler.core.selection.blocks import grant_gpus
from reconciler.core.volumes.mounts import choose_volumes
from reconciler.spec.runs import Service, Task

_label, _request, _marks = maker_of(JobLabel), maker_of(LaunchRequest), maker_of(Marks)
_IN_ORDER = attrgetter("member.replica", "member.rank")


def bind_launches(draft: PlanDraft, fleet: FleetCapacity) -> None:
    numbers = free_numbers(instance.number for instance in fleet.instances)
    serving = sum(one.in_service and not one.draining for one in fleet.instances)
    least = nodes_of(fleet.document).min
    for position, candidate in enumerate(fleet.planned, start=serving + 1):
        candidate.instance = _launch(draft, fleet, candidate, next(numbers), position > least)
        draft.instances[candidate.instance.id] = candidate.instance


def _launch(draft: PlanDraft, fleet: FleetCapacity, candidate: Candidate, number: int, above_min: bool) -> Instance:
    """The one way a launch is made, whether a run or the fleet asked for the machine."""
    settings, document, offer = draft.desired.settings, fleet.document, candidate.offer
    tags, asked = dict(document.tags or {}), None
    for job in reversed(candidate.jobs):
        run = job.demand.run
        tags |= run.tags or {}
        if run.idle_duration is not None:
            asked = min(run.idle_duration, FOREVER if asked is None else asked)
    for_run = not candidate.for_fleet and above_min
    idle = idle_duration(document, for_run, asked if for_run else None)
    has_timer = above_min and ends_itself(draft.desired, offer.backend)
    token = draft.new_token()
    gateway = owner_of_fleet(draft.desired, fleet.name)
    request = _request(
        marks=_marks(settings.name, token, fleet.name, number, candidate.total, offer.price),
        offer=offer.with_disk(None),
        zone=candidate.location.zone,
        disk=ceil(offer.hardware.disk or 0),
        reservation=candidate.reservation,
        cluster=fleet.name if fleet.requirement.multinode else None,
        tags=tags | (clouds_of(draft.desired)[offer.backend].tags or {}),
        idle_limit=self_shutdown_after(document, idle, expects_work=True) if has_timer else None,
        max_price=_max_price(fleet, candidate) if offer.spot else None,
        together=fleet.planned_like(offer) if fleet.requirement.multinode else 1,
        open_ports=gateway.ports if gateway else (),
        volumes=_mounted_at_launch(draft, candidate) if candidate.volumes else (),
    )
    return Instance(
        id=token,
        fleet=fleet.name,
        number=number,
        offer=offer,
        created_at=draft.now,
        total_blocks=candidate.total,
        gpu_ids=_numbered(offer.hardware.gpu_count),
        request=request,
        zone=request.zone,
        reservation=candidate.reservation,
        for_run=for_run,
        idle_duration=asked if for_run else None,
        idle_limit=request.idle_limit,
        volumes=candidate.volumes,
    )


@cache
def _numbered(gpus: int) -> tuple[str, ...]:
    return tuple(map(str, range(gpus)))


def _mounted_at_launch(draft: PlanDraft, candidate: Candidate) -> tuple[VolumeRequest, ...]:
    return tuple(one.request for one in draft.volumes.values() if one.request.cloud_id in candidate.volumes)


def _max_price(fleet: FleetCapacity, candidate: Candidate) -> float | None:
    """The lowest cap on the machine. That of a job which could not have launched it alone is for its share."""
    caps = [] if fleet.requirement.max_price is None else [fleet.requirement.max_price]
    for job in candidate.jobs:
        if (cap := job.need.requirement.max_price) is not None:
            caps.append(cap if cap >= candidate.offer.price else cap * candidate.total / job.blocks)
    return min(caps) if caps else None


def bind_jobs(
    draft: PlanDraft, fleet: FleetCapacity, jobs: list[PendingJob], engine: str | None
) -> Iterable[Placement]:
    begin_attempt(draft, draft.runs[jobs[0].demand.run.name])
    jobs = sorted(jobs, key=_IN_ORDER) if len(jobs) > 1 else jobs
    bound = [_on_engine(draft, fleet, jobs, engine)] if engine else [_on_instance(draft, one) for one in jobs]
    return map(_placement, bound)


def _placement(bound: Job) -> Placement:
    label, where = bound.label, bound.instance and bound.where
    return Placement(label.run, label.replica, label.rank, label.fleet, where, label.blocks, label.gpus)


def label_of(
    draft: PlanDraft,
    job: PendingJob,
    fleet: str,
    location: Location | None = None,
    ranks: int = 1,
    blocks: int = 1,
    gpus: tuple[str, ...] = (),
    port: int | None = None,
    gpus_each: int = 0,
) -> JobLabel:
    demand, member = job.demand, job.member
    record = draft.runs[demand.run.name]
    return _label(
        id=f"{record.name}-{member.rank}-{member.replica}-{draft.new_token()[:8]}",
        run=record.name,
        kind=record.kind,
        fingerprint=member.fingerprint,
        fleet=fleet,
        submitted_at=record.submitted_at,
        attempt=record.attempts,
        replica=member.replica,
        rank=member.rank,
        ranks=ranks,
        blocks=blocks,
        gpus=gpus,
        port=port,
        volumes=choose_volumes(draft, demand.run, member.rank, location) if location and demand.run.volumes else (),
        serial=draft.serial,
        outputs=demand.run.outputs if isinstance(demand.run, Task) else (),
        inputs=record.inputs,
        trial_of=record.trial.task if record.trial else None,
        owner=record.owner,
        gpus_each=gpus_each,
    )


def _ranks(demand: Demand) -> int:
    return 1 if isinstance(demand.run, Service) else len(demand.members)


def _on_instance(draft: PlanDraft, job: PendingJob) -> Job:
    candidate = job.candidate
    assert candidate is not None and candidate.instance is not None
    instance = draft.instances[candidate.instance.id]
    gpus = _gpus_for(draft, job, instance, candidate.total)
    label = label_of(draft, job, candidate.fleet, candidate.location, _ranks(job.demand), job.blocks, gpus, job.port)
    price = instance.price_of(job.blocks)
    return draft.add_job(Job(label, instance.id, draft.now, price=price, where=instance.name))


def _gpus_for(draft: PlanDraft, job: PendingJob, instance: Instance, total: int) -> tuple[str, ...]:
    if total == 1 and instance.phase == "pending":
        return instance.gpu_ids
    held = {gpu for other in draft.live_jobs_on(instance) for gpu in other.label.gpus}
    theirs = held_by_others(instance)
    # A job that asks for no GPU does not wait for another deployment's, and so is given none.
    devices = () if theirs and not job.need.needs_gpus else instance.gpu_ids
    return grant_gpus(devices, held | theirs, total, job.blocks)


def _on_engine(draft: PlanDraft, fleet: FleetCapacity, jobs: list[PendingJob], engine: str) -> Job:
    each = gpus_each(draft, fleet.document, jobs[0].member.group)
    label = label_of(draft, jobs[0], fleet.name, Location(engine, "", None), blocks=len(jobs), gpus_each=each)
    return draft.add_job(Job(label, None, draft.now, engine, where=engine))
