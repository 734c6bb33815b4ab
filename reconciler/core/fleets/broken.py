"""Lets go of machines that never came up, no longer answer or are unhealthy."""

from reconciler.core.derived.fleet_kinds import fleet_named
from reconciler.core.draft import PlanDraft
from reconciler.core.fleets.backoff import count_failure, count_unhealthy
from reconciler.core.fleets.health import barring_fault, fault_among, is_lasting, move_unstarted
from reconciler.core.fleets.release import is_changeable, is_vacant
from reconciler.core.fleets.transitions import retire
from reconciler.core.model.records import Instance, Job
from reconciler.core.model.timing import MINUTE, UNREACHABLE_LIMIT, span
from reconciler.core.runs.outputs import holds_machine
from reconciler.core.runs.transitions import cancel_unsent

# Passes may be a moment apart, and after a restart a machine answers before its container engine does.
_ENGINE_START = 2 * MINUTE


def release_broken(draft: PlanDraft) -> None:
    """Also frees the jobs that wait to start on a machine which no longer takes work, or is not to be launched."""
    for instance in draft.present():
        held_back = instance.phase == "pending" and draft.on_hold(f"fleet/{instance.fleet}")
        if (
            instance.draining
            or instance.cordon
            or held_back
            or (instance.phase == "ready" and instance.problem)
            or barring_fault(instance)
        ):
            for job in draft.live_jobs_on(instance):
                cancel_unsent(draft, job)
        for job in draft.live_jobs_on(instance) if instance.cordon and draft.world.answered(instance.id) else ():
            if job.phase == "starting":
                move_unstarted(draft, job)
        if instance.is_cloud and is_changeable(draft, instance) and (fault := _fault(draft, instance)):
            count_failure(draft, instance, fault, boot=True)
            retire(draft, instance, f"it {fault}")


def _fault(draft: PlanDraft, instance: Instance) -> str | None:
    if not draft.world.refreshed:
        return None
    detail = f": {instance.problem}" if instance.problem else ""
    was_asked = instance.id in draft.world.hosts
    if instance.boot_failed and (was_asked or not instance.has_login) and fleet_named(draft.desired, instance.fleet):
        # After a restart it may still hold the results of earlier jobs.
        jobs = [job for job in draft.jobs_on(instance) if not job.is_storing or holds_machine(draft, instance, job)]
        if all(job.phase == "assigned" or job.collected for job in jobs) and not draft.standbys_on(instance):
            return f"could not be set up{detail}"
    elif instance.phase == "provisioning" and instance.request and (was_asked or not instance.has_login):
        fleet = fleet_named(draft.desired, instance.fleet)
        if fleet and draft.now - (instance.sent_at or instance.created_at) > fleet.boot_timeout:
            return f"was not usable within {span(fleet.boot_timeout)}{detail}"
    # A job that may be alive is never ended just because we cannot see it.
    wanted = any(job.phase != "assigned" and not job.stop_reason for job in draft.live_jobs_on(instance))
    wanted |= any(one.label.run in draft.desired.runs for one in draft.standbys_on(instance))
    wanted |= any(holds_machine(draft, instance, job) for job in draft.jobs_on(instance))
    wanted |= any(one.gateway in draft.desired.gateways for one in instance.proxies) and not instance.draining
    since = instance.unreachable_since
    if was_asked and instance.phase == "ready" and since is not None and not wanted:
        return (
            f"was out of reach for {span(UNREACHABLE_LIMIT)}{detail}" if draft.now - since > UNREACHABLE_LIMIT else None
        )
    return None


def release_unhealthy(draft: PlanDraft) -> None:
    """Only on what this very pass has seen. The fleet replaces it as it would any other."""
    for instance in draft.present():
        fault = instance.unhealthy
        if not (fault and instance.is_cloud and is_lasting(instance) and is_changeable(draft, instance)):
            continue
        if fault.code == "container-engine" and draft.now - (instance.unhealthy_since or draft.now) < _ENGINE_START:
            continue
        is_judged = draft.world.answered(instance.id) and not instance.problem
        if is_judged and fleet_named(draft.desired, instance.fleet) and _can_spare(draft, instance):
            error = f"was unhealthy ({fault.code}): {fault.message}"
            count_unhealthy(draft, instance, error)
            retire(draft, instance, f"it {error}")


def _can_spare(draft: PlanDraft, instance: Instance) -> bool:
    """A broken disk takes no tombstone, nor the note that a result is stored, so neither is awaited for ever."""
    if is_vacant(draft, instance):
        return True
    jobs, standbys = draft.jobs_on(instance), draft.standbys_on(instance)
    is_idle = all(not job.live or (job.phase, job.stop_cause) == ("starting", "moved") for job in jobs)
    if not ((jobs or standbys) and is_idle and all(one.withdrawal_failed for one in standbys)):
        return False
    last_news = max([instance.unhealthy_since or draft.now, *(job.ended_at or 0 for job in jobs)])
    is_tried = all(job.live or job.collected or _has_had_its_time(draft, instance, job) for job in jobs)
    return is_tried and draft.now - last_news > UNREACHABLE_LIMIT


def _has_had_its_time(draft: PlanDraft, instance: Instance, job: Job) -> bool:
    """However long ago the job ended, the time for its collection counts from the first try."""
    if job.log_error and not fault_among(instance, "disk-full", "disk-error"):
        return False  # the log gets a last try, and the collection then goes ahead without it
    return job.log_tried_at is not None and abs(draft.now - job.log_tried_at) > UNREACHABLE_LIMIT
