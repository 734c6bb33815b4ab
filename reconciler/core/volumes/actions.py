"""The calls that bring disks in line with their records, and with the jobs that want them."""

from collections.abc import Iterator

from reconciler.core.derived.backends import facts_of, is_engine
from reconciler.core.draft import PlanDraft
from reconciler.core.fleets.actions import machine_ref
from reconciler.core.model.plans import Action, Kind
from reconciler.core.model.records import Instance, VolumeRecord
from reconciler.core.model.requests import AttachRequest
from reconciler.core.model.timing import MINUTE, moment, span
from reconciler.core.volumes.intents import Use, is_mounted, uses, watched_until
from reconciler.spec.facts import VolumeFacts


def volume_actions(draft: PlanDraft) -> Iterator[Action]:
    for use in uses(draft):
        volume = use.volume
        if draft.world.can_read(volume.region):
            attachment = _attachment(draft, use)
            yield from filter(None, (_existence(draft, volume), attachment))
        else:
            draft.wait(f"volume/{volume.name}", "backend-unreadable", "it cannot be read, so it is left as it is")


def _call(kind: Kind, volume: VolumeRecord, reason: str, attach: AttachRequest | None = None) -> Action:
    variant = attach and (attach.machine.cloud_id, volume.holder, attach.force)
    request = attach or volume.request
    return Action(kind, f"volume/{volume.name}", reason, volume.name, volume.backend, request=request, variant=variant)


def _existence(draft: PlanDraft, volume: VolumeRecord) -> Action | None:
    target, request = f"volume/{volume.name}", volume.request
    facts = facts_of(draft.desired, volume.backend).volumes or VolumeFacts()
    if volume.phase == "failed":
        draft.fail(target, "volume-failed", volume.problem or "")
        draft.wait(target, "volume-failed", volume.problem or "", stuck=True)
    elif volume.phase == "deleting":
        if not volume.attachment and not volume.delete_sent:
            return _call("delete-volume", volume, volume.end_reason or "")
        draft.wait(target, "deleting", "it is being deleted")
    elif request.cloud_id is None:
        if volume.problem:
            draft.wait(target, "volume-refused", f"its creation was refused: {volume.problem}", stuck=True)
        if until := watched_until(draft, volume):
            if not volume.problem:
                draft.wait(
                    target, "provisioning", f"its creation got no answer; it is watched for until {moment(until)}"
                )
            return None
        return _call(
            "create-volume", volume, f"{request.size} GB in {request.zone or request.region or volume.backend}"
        )
    elif volume.phase == "submitted" and is_engine(draft.desired, volume.backend) and volume.device:
        draft.wait(target, "provisioning", f"its claim {volume.device} is not bound yet")
    elif volume.phase == "submitted":
        draft.wait(target, "provisioning", "it is being created" if not volume.external else "it has not been read yet")
    elif volume.external:
        return None
    elif facts.growable and request.size > volume.size:
        return _call("grow-volume", volume, f"from {volume.size} to {request.size} GB")
    elif facts.renamable and volume.marked_name != volume.name:
        return _call("relabel", volume, f"the cloud still knows it as {volume.marked_name}")
    return None


def _attachment(draft: PlanDraft, use: Use) -> Action | None:
    volume, instance = use.volume, use.attach_to
    if use.detach_from:
        return _detach(draft, volume, use.detach_from)
    if instance is None or volume.attachment:
        return None
    request = AttachRequest(volume.request, machine_ref(instance, draft.deployment.name))
    return _call("attach", volume, f"to {instance.name}, for {volume.holder}", request)


def _detach(draft: PlanDraft, volume: VolumeRecord, instance: Instance) -> Action | None:
    target, machine = f"volume/{volume.name}", machine_ref(instance, draft.deployment.name)
    if is_mounted(draft, volume, instance):
        draft.wait(target, "volume-detaching", f"it is detached from {instance.name} once it has been unmounted")
        return None
    if volume.name in draft.first_detaches or volume.attachment != "detaching":
        reason = f"from {instance.name}, as its job has ended"
        return _call("detach", volume, reason, AttachRequest(volume.request, machine))
    waited = draft.now - (volume.detaching_since or draft.now)
    if volume.force_after is not None and waited > max(volume.force_after, MINUTE):
        reason = f"by force from {instance.name}, as the stop_duration of {span(volume.force_after)} has passed"
        return _call("detach", volume, reason, AttachRequest(volume.request, machine, force=True))
    draft.wait(target, "volume-detaching", f"it is detaching from {instance.name}")
    return None
