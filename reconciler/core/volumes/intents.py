"""Records which disks are about to be created, attached or detached."""

from collections.abc import Iterator
from typing import NamedTuple

from reconciler.core.derived.backends import facts_of, mounts_at_launch
from reconciler.core.draft import PlanDraft
from reconciler.core.model.records import Instance, Job, VolumeRecord
from reconciler.core.model.timing import CLOCK_SKEW, HEARTBEAT, LISTING_LAG, finite
from reconciler.core.volumes.transitions import send_creation


class Use(NamedTuple):
    """A volume, and who wants and has its disk."""

    volume: VolumeRecord
    job: Job | None  # the live job that mounts it
    attach_to: Instance | None = None  # where that job is ready for it
    detach_from: Instance | None = None


def record_volume_calls(draft: PlanDraft) -> None:
    for volume, job, attach_to, detach_from in uses(draft):
        if not draft.world.can_read(volume.region):
            continue
        if job and draft.now - (volume.last_used_at or 0) > HEARTBEAT:
            draft.edit_volume(volume, last_used_at=draft.now)
        is_due = volume.state in ("planned", "sent") and volume.name not in draft.world.asked_volumes
        if is_due and not watched_until(draft, volume):
            send_creation(draft, volume)
        if detach_from and not is_mounted(draft, volume, detach_from) and volume.detaching_since is None:
            draft.edit_volume(volume, detaching_since=draft.now)
            draft.first_detaches.add(volume.name)
        elif job and attach_to:
            draft.edit_volume(volume, holder=job.label.run, force_after=_force_after(draft, volume, job))


def watched_until(draft: PlanDraft, volume: VolumeRecord) -> float | None:
    """A creation that got no answer is not sent again while its disk may yet be listed.

    With tokens it is, until that is refused: each refused call would otherwise keep the doubt alive.
    """
    stored = (one for one in draft.world.records.volumes.values() if one.request.token == volume.request.token)
    before = next(stored, None) if volume.state == "sent" else None
    if before is None or before.sent_at is None or not -CLOCK_SKEW <= draft.now - before.sent_at <= LISTING_LAG:
        return None
    may_resend = facts_of(draft.desired, volume.backend).tokens and not (before.doubted and before.problem)
    return None if may_resend else before.sent_at + LISTING_LAG


def uses(draft: PlanDraft) -> Iterator[Use]:
    if not draft.volumes:
        return
    wanted_by = {name: job for job in draft.jobs.values() if job.live for name, _ in job.label.volumes}
    by_cloud_id = {instance.cloud_id: instance for instance in draft.present() if instance.cloud_id}
    for name, volume in sorted(draft.volumes.items()):
        job, attached = wanted_by.get(name), by_cloud_id.get(volume.attached_to or "")
        wanted = draft.instances[job.instance] if job and job.instance else None
        if mounts_at_launch(draft.desired, volume.backend):
            yield Use(volume, job)
        elif attached and (attached is not wanted or volume.attachment == "detaching"):
            # A machine found by its marks may have the disk mounted for a job that we have yet to hear of.
            can_tell = attached.in_service and (attached.request is not None or attached.surveyed)
            yield Use(volume, job, detach_from=attached if can_tell else None)
        elif job and wanted and not job.stop_reason and wanted.phase == "ready" and volume.phase == "active":
            yield Use(volume, job, attach_to=wanted)
        else:
            yield Use(volume, job)


def is_mounted(draft: PlanDraft, volume: VolumeRecord, instance: Instance) -> bool:
    """A job whose supervisor died leaves its disks mounted until it is collected."""
    return any(not job.collected and volume.name in dict(job.label.volumes) for job in draft.jobs_on(instance))


def _force_after(draft: PlanDraft, volume: VolumeRecord, job: Job) -> float | None:
    """Only a `stop_duration` that the run itself set allows force."""
    run = draft.desired.runs.get(job.label.run)
    facts = facts_of(draft.desired, volume.backend).volumes
    return finite(run.stop_duration) if run and facts and facts.forced_detach else None
