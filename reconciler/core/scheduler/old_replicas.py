"""Updates a service that has no room for an extra replica, by stopping one old replica at a time."""

from reconciler.core.fleets.other_deployments import held_by_others
from reconciler.core.model.reasons import Reason, Trait, has_trait
from reconciler.core.runs.services import answers, groups_by_fingerprint, is_current, least_replicas
from reconciler.core.runs.transitions import stop
from reconciler.core.scheduler.candidates import Gang
from reconciler.core.scheduler.capacity import Capacity
from reconciler.core.scheduler.needs import blocks_on
from reconciler.spec.runs import Service


def stop_old_replica(capacity: Capacity, gang: Gang, reason: Reason) -> bool:
    """Never stops a replica unless its successor can then take its place."""
    draft, service = capacity.draft, gang.run
    if not isinstance(service, Service) or not has_trait(reason.code, Trait.CURED_BY_STOPPING):
        return False
    groups = groups_by_fingerprint(draft, service)
    live = [job for job in draft.jobs_of(service.name) if job.live]
    if any(job.stop_reason or (is_current(draft, job, groups) and not answers(draft, job)) for job in live):
        return False
    # With no replica left, the first ones get a place together or not at all.
    successors = max(least_replicas(draft, service), 1) if len(live) == 1 else 1
    for job in reversed(live):
        if job.instance is None or is_current(draft, job, groups):
            continue
        instance = draft.instances[job.instance]
        fleet, candidate = capacity.fleets.get(instance.fleet), capacity.candidate_of(instance)
        if fleet is None or fleet.closed or capacity.why_closed(instance):
            continue
        blocks = blocks_on(candidate.offer, candidate.total, candidate.reservation, gang.jobs[0].need.requirement)
        allowed = gang.fleets is None or instance.fleet in gang.fleets
        if candidate.gpu_blocks is not None and held_by_others(instance).isdisjoint(job.label.gpus):
            candidate.gpu_blocks += job.label.blocks if job.label.gpus else 0
        # Free blocks that would do for a successor are going to some other run, or it would have them.
        free = candidate.free if successors == 1 or candidate.free < (blocks or 0) else 0
        fits = blocks and blocks * successors <= free + job.label.blocks
        fits = fits and candidate.has_gpus_for(gang.jobs[0], (blocks or 0) * successors)
        fits = fits and candidate.has_volumes_for(gang.jobs[0])
        if allowed and fits and (candidate.runs_containers or not gang.jobs[0].need.has_image):
            stop(draft, job, "there is no room for its successor beside it")
            return True
    return False
