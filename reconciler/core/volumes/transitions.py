"""Every change of a volume's state, and of its attachment's."""

from dataclasses import replace
from typing import Literal

from reconciler.core.draft import Draft
from reconciler.core.model.records import VolumeRecord
from reconciler.core.model.reports import DiskReport
from reconciler.core.model.timing import LISTING_LAG

Attachment = Literal["attaching", "attached", "detaching"]


def send_creation(draft: Draft, volume: VolumeRecord) -> None:
    """Stored before the call: from here on the disk may exist. An earlier call is in doubt while a listing may lag."""
    doubted = volume.sent_at is not None and draft.now - volume.sent_at <= LISTING_LAG
    draft.advance_volume(volume, "send", sent_at=draft.now, doubted=doubted)


def delete_disk(draft: Draft, volume: VolumeRecord, reason: str) -> None:
    draft.advance_volume(volume, "delete", phase="deleting", end_reason=reason)


def creation_refused(draft: Draft, volume: VolumeRecord, problem: str | None) -> None:
    draft.edit_volume(volume, problem=problem)
    if not volume.doubted:
        draft.advance_volume(volume, "creation refused", sent_at=None)


def see_disk(draft: Draft, volume: VolumeRecord, report: DiskReport, unlisted_since: float | None = None) -> None:
    """`unlisted_since` is None if the report is from a listing, or one has shown the disk before."""
    volume = draft.volumes[volume.name]
    phase, event = {"creating": ("submitted", "seen creating"), "failed": ("failed", "seen failed")}.get(
        report.state, ("active", "seen available")
    )
    draft.advance_volume(
        volume,
        event if unlisted_since is None or phase == "failed" else "creation confirmed",
        phase=volume.phase if volume.phase == "deleting" else phase,
        request=replace(volume.request, cloud_id=report.cloud_id, zone=report.zone),
        size=report.size,
        marked_name=report.name,
        device=report.device or volume.device,
        sent_at=None,
        unlisted_since=unlisted_since,
        delete_sent=report.state == "deleting",
        problem="the cloud reports its disk as failed" if report.state == "failed" else None,
    )
    if report.state in ("attaching", "attached", "detaching"):
        mark_attachment(draft, volume, report.state, report.attached_to)
    else:
        mark_attachment(draft, volume, None)
        draft.edit_volume(volume, last_used_at=draft.now if volume.attachment else volume.last_used_at)


def mark_missing(draft: Draft, volume: VolumeRecord, problem: str) -> None:
    """An empty disk must never quietly take the place of one that held data, so the volume fails."""
    if volume.phase != "deleting":
        draft.advance_volume(volume, "seen failed", phase="failed", problem=problem)
    mark_attachment(draft, volume, None)


def mark_attachment(draft: Draft, volume: VolumeRecord, state: Attachment | None, machine: str | None = None) -> None:
    since = draft.volumes[volume.name].detaching_since if state else None
    draft.advance_attachment(
        volume, f"seen {state or 'detached'}", attachment=state, attached_to=machine, detaching_since=since
    )
