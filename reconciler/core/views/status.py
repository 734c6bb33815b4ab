"""The records as people read them, in dstack's statuses."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from reconciler.core.alerts.standing import troubles_of
from reconciler.core.derived.sweeps import sweeps_by_member
from reconciler.core.draft import Draft, PlanDraft
from reconciler.core.fleets.health import described
from reconciler.core.model.locations import Region
from reconciler.core.model.machines import with_port
from reconciler.core.model.plans import HOUSEKEEPING, Plan, World
from reconciler.core.model.records import Instance, Job, RunRecord, VolumeRecord
from reconciler.core.model.standby import LinedUp
from reconciler.core.model.timing import HOUR
from reconciler.core.model.views import Endpoint, InstanceView, JobView, Rental, RunView, Status, VolumeView
from reconciler.core.runs.attempts import conclude
from reconciler.core.runs.owners import owner_now
from reconciler.core.runs.verdicts import never_ran, preemption_of, verdict_of
from reconciler.core.standby.requests import lined_up
from reconciler.core.views.gateways import gateway_view, served
from reconciler.core.views.lookup import published_at
from reconciler.core.views.queue import limits_by_owner, queue_of
from reconciler.core.volumes.edits import monthly_cost
from reconciler.spec.desired import Desired

_JOB_STATUSES = {"assigned": "provisioning", "starting": "provisioning", "queued": "submitted"}
_LEADING_STATUS = ("unreachable", "running", "pulling", "provisioning", "submitted", "terminating")


@dataclass(frozen=True, slots=True)
class Past:
    """What the state keeps that a pass does not load."""

    latest_jobs: Mapping[str, Sequence[Job]] = field(default_factory=dict)
    rentals: Sequence[Rental] = ()
    spend_by_run: Mapping[str, float] = field(default_factory=dict)


def status(desired: Desired, world: World, plan: Plan, past: Past, now: float) -> Status:
    """What is there now. `plan` says what differs from git, and why things wait."""
    draft = PlanDraft(desired, world, now)
    for record in list(draft.runs.values()):
        if record.kind != "service":
            conclude(draft, record, desired.runs.get(record.name))
    reasons = {one.target: one.message for one in plan.notices} | {one.target: one.message for one in plan.waiting}
    reasons |= {one.target: one.message for one in plan.notices if one.code == "unhealthy"}
    names = sorted(desired.runs.keys() | {name for name, record in draft.runs.items() if record.live})
    instances = [one for one in draft.present() if one.is_cloud or one.surveyed or one.problem or not world.refreshed]
    deployment, standby = draft.deployment, {one.run: one for one in lined_up(draft) if one.confirmed}
    monthly = desired.settings.budget.monthly
    return Status(
        deployment=desired.settings.name,
        now=now,
        commit=deployment.applied_commit,
        attempted_commit=deployment.attempted_commit,
        attempt_error=deployment.attempt_error,
        last_good_pass=deployment.last_good_pass,
        instances=tuple(
            _instance(draft, one, plan.records.instances, reasons.get(f"instance/{one.name}", "")) for one in instances
        ),
        runs=tuple(_run(draft, name, past, reasons.get(f"run/{name}"), standby.get(name)) for name in names),
        volumes=tuple(
            _volume(draft, one, reasons.get(f"volume/{name}", "")) for name, one in sorted(draft.volumes.items())
        ),
        drift=tuple(action for action in plan.actions if action.kind not in HOUSEKEEPING),
        waiting=plan.waiting,
        notices=plan.notices,
        hourly_cost=plan.cost.before,
        budget=desired.settings.budget.hourly,
        spend_by_fleet=_spend_by_fleet(past.rentals, now),
        troubles=troubles_of(draft, plan),
        queue=queue_of(desired, plan, now),
        standby=plan.standby,
        held=plan.held,
        preempted=plan.preempted,
        gateways=tuple(gateway_view(draft, gateway) for gateway in desired.gateways.values()),
        quotas=tuple(limits_by_owner(draft).values()),
        monthly_budget=monthly,
        spent_this_month=None if monthly is None else world.spending.total,
    )


def _spend_by_fleet(rentals: Sequence[Rental], now: float) -> tuple[tuple[str, float], ...]:
    spend: defaultdict[str, float] = defaultdict(float)
    for rental in rentals:
        spend[rental.fleet] += rental.price * max((rental.end or now) - rental.start, 0) / HOUR
    return tuple(sorted(spend.items()))


def _instance(draft: PlanDraft, instance: Instance, planned: Mapping[str, Instance], note: str) -> InstanceView:
    jobs = draft.live_jobs_on(instance)
    holders = {gpu: job.label.run for job in jobs for gpu in job.label.gpus}
    state: str = instance.phase
    if instance.in_service and instance.unreachable_since is not None:
        state = "unreachable"
    elif instance.is_cloud and not draft.world.can_read(instance.region):
        state = "unknown"
    elif instance.phase == "ready" and instance.unhealthy:
        state = "unhealthy"
    elif instance.phase == "ready":
        state = "busy" if jobs else "idle"
    return InstanceView(
        name=instance.name,
        fleet=instance.fleet,
        status=state,
        offer=instance.offer,
        total_blocks=instance.total_blocks or planned.get(instance.id, instance).total_blocks,
        busy_blocks=sum(job.label.blocks for job in jobs),
        gpus=tuple((gpu, holders.get(gpu)) for gpu in instance.gpu_ids),
        runs=tuple(sorted({job.label.run for job in jobs})),
        zone=instance.zone,
        address=instance.address.hostname if instance.address else None,
        note=note
        or instance.problem
        or instance.draining
        or (described(instance.unhealthy) if instance.unhealthy else ""),
        gpu_numbers=instance.gpu_numbers,
        unhealthy=instance.unhealthy,
        unhealthy_since=instance.unhealthy_since,
        other_deployments=instance.other_deployments,
        cordon=instance.cordon,
    )


def job_view(job: Job, unreachable: bool = False, gpu_use: float | None = None) -> JobView:
    label = job.label
    state: str
    if job.is_storing:
        state, reason = "terminating", "its outputs are being stored"
    elif preemption := preemption_of(job):
        state, reason = "terminated", preemption
    elif not job.live:
        state, reason = verdict_of(job)[:2]
    elif unreachable:
        state, reason = "unreachable", ""
    elif job.stop_reason:
        state, reason = "terminating", job.stop_reason
    else:
        state, reason = _JOB_STATUSES.get(job.phase, job.phase), job.message
    where = (label.id, label.run, label.replica, label.rank, label.attempt, state, label.fleet, job.where, label.gpus)
    return JobView(*where, job.created_at, job.started_at, job.ended_at, job.exit_code, reason, gpu_use)


def _is_unreachable(draft: PlanDraft, job: Job) -> bool:
    if job.engine:
        return job.unreachable or not draft.world.can_read(Region(job.engine, ""))
    instance = draft.instances.get(job.instance or "")
    return instance is not None and instance.unreachable_since is not None


def _latest_jobs(draft: Draft, record: RunRecord, past: Past) -> list[Job]:
    loaded = {job.id: job for job in past.latest_jobs.get(record.name, ())} | {
        job.id: job for job in draft.all_jobs_of(record.name)
    }
    jobs = [job for job in loaded.values() if not never_ran(job)]
    if record.kind == "service":
        jobs = [job for job in jobs if job.live] or jobs
    else:
        jobs = [
            job for job in jobs if (job.label.submitted_at, job.label.attempt) == (record.submitted_at, record.attempts)
        ]
    return sorted(jobs, key=lambda job: (job.label.replica, job.label.rank))


def _run(draft: PlanDraft, name: str, past: Past, waiting: str | None, standby: LinedUp | None) -> RunView:
    desired, record = draft.desired, draft.runs.get(name)
    sweep = sweeps_by_member(desired).get(name)
    matrix = desired.sweeps[sweep].members[name] if sweep else {}
    serving = served(draft, name) if desired.gateways else None
    if record is None:
        reason = waiting or "it has not been applied yet"
        run = desired.runs[name]
        owner = owner_now(draft, run, None)
        view = RunView(name, run.type, "pending", 0, None, reason, sweep=sweep, matrix=matrix, owner=owner)
        return replace(view, served=serving) if serving else view
    if name not in desired.runs:
        sweep, matrix = record.sweep, record.matrix
    jobs = _latest_jobs(draft, record, past)
    views = tuple(job_view(job, _is_unreachable(draft, job), draft.world.gpu_use.get(job.id)) for job in jobs)
    state: str = record.phase
    if record.phase == "waiting":
        state = "pending" if record.not_before is not None and not standby else "submitted"
    elif record.phase == "active":
        state = next((one for one in _LEADING_STATUS if any(view.status == one for view in views)), "pending")
        state = "provisioning" if state == "pulling" else state
    elif any(volume.holder == name and _is_ours_to_detach(draft, volume) for volume in draft.volumes.values()):
        state, waiting = "terminating", "its volumes are being detached"
    endpoints = tuple(filter(None, (_endpoint(draft, job) for job in jobs if job.live and not job.stop_reason)))
    reason = waiting or ("" if record.phase == "active" else record.reason)
    if serving and not serving.replicas and record.scaled and record.live:
        state, reason = "pending", reason or "it is scaled to zero, and a request wakes it"
        views = ()
    attempts = record.earlier_attempts + record.attempts
    spend = past.spend_by_run.get(name, 0.0)
    return RunView(
        *(name, record.kind, state, attempts, record.exit_code, reason, views, endpoints, spend, standby),
        sweep=sweep,
        matrix=matrix,
        outputs=record.outputs,
        tries=record.trial.task if record.trial else None,
        stopped=record.stopped is not None,
        owner=record.owner,
        preempted=record.phase == "waiting" and any(map(preemption_of, jobs)),
        served=serving,
    )


def _is_ours_to_detach(draft: Draft, volume: VolumeRecord) -> bool:
    return volume.attachment is not None and any(one.cloud_id == volume.attached_to for one in draft.present())


def _endpoint(draft: PlanDraft, job: Job) -> Endpoint | None:
    instance = draft.instances.get(job.instance or "")
    host = instance and (published_at(draft.desired, job, instance) or instance.internal_ip)
    address = job.endpoint or (host and job.label.port and with_port(host, job.label.port))
    return (
        Endpoint(f"http://{address}", job.label.replica, job.ready and not _is_unreachable(draft, job))
        if address
        else None
    )


def _volume(draft: PlanDraft, volume: VolumeRecord, note: str) -> VolumeView:
    request = volume.request
    state = volume.phase if draft.world.can_read(volume.region) else "unknown"
    machine = next((one.name for one in draft.present() if one.cloud_id and one.cloud_id == volume.attached_to), None)
    size = volume.size or request.size
    attached_to = machine or volume.attached_to
    return VolumeView(
        volume.name,
        state,
        volume.backend,
        request.region,
        request.zone,
        size,
        attached_to,
        monthly_cost(draft.desired, volume),
        note,
    )
