"""Follows edits to volume documents. No edit, and no removed file, deletes data."""

from collections.abc import Callable
from dataclasses import replace

from reconciler.core.derived.backends import clouds_of, facts_of, is_covered, is_engine
from reconciler.core.derived.members import runs_by_volume
from reconciler.core.draft import Draft, PlanDraft
from reconciler.core.model.locations import Region
from reconciler.core.model.plans import Action
from reconciler.core.model.records import VolumeRecord
from reconciler.core.model.reports import RegionStock
from reconciler.core.model.requests import VolumeRequest
from reconciler.core.model.timing import finite, span
from reconciler.core.volumes.mounts import holders
from reconciler.core.volumes.transitions import delete_disk, mark_missing
from reconciler.spec.desired import Desired
from reconciler.spec.volumes import Volume

ZoneChooser = Callable[[Volume], str | None]


def monthly_cost(desired: Desired, volume: VolumeRecord) -> float | None:
    facts = facts_of(desired, volume.backend).volumes
    rate = facts.price if facts else None
    return None if rate is None else rate * (volume.size or volume.request.size)


def external_id(volume: Volume) -> str | None:
    return volume.volume_id or volume.claim_name


def users_of(draft: Draft, name: str) -> list[str]:
    """The runs that use the volume or wait to."""
    naming = (run.name for run in runs_by_volume(draft.desired).get(name, ()))
    mounting = {job.label.run for job in draft.jobs.values() if job.live and name in dict(job.label.volumes)}
    return sorted(mounting | {run for run in naming if run not in draft.runs or draft.runs[run].live})


def rename_volumes(draft: PlanDraft) -> None:
    for name, volume in sorted(draft.desired.volumes.items()):
        old = volume.renamed_from
        if old is None or old not in draft.volumes or name in draft.volumes or old in draft.desired.volumes:
            continue
        record = draft.volumes.pop(old)
        draft.volumes[name] = replace(record, request=replace(record.request, name=name))
        for job in list(draft.jobs.values()):
            if job.live and old in dict(job.label.volumes):
                mounts = tuple((name if mounted == old else mounted, path) for mounted, path in job.label.volumes)
                draft.edit_job(job, label=replace(job.label, volumes=mounts))
        draft.actions.append(Action("rename", f"volume/{name}", f"it keeps the disk of {old}"))


def follow_volume_edits(draft: PlanDraft, choose_zone: ZoneChooser) -> None:
    for name in sorted(draft.desired.volumes.keys() | draft.volumes.keys()):
        volume, record = draft.desired.volumes.get(name), draft.volumes.get(name)
        if hold := draft.on_hold(f"volume/{name}"):
            draft.wait(*hold)
        elif volume is None:
            _follow_removal(draft, draft.volumes[name])
        elif record is None or (holds_nothing(record) and _differences(draft, volume, record)):
            _create(draft, choose_zone, volume)
        elif record.phase != "deleting":
            _update(draft, volume, record)


def holds_nothing(record: VolumeRecord) -> bool:
    """Forgetting it loses no disk of ours."""
    unmade = record.request.cloud_id is None and record.sent_at is None
    return (
        unmade
        or (record.phase == "failed" and record.request.cloud_id is None)
        or (record.external and not record.attachment)
    )


def _follow_removal(draft: PlanDraft, record: VolumeRecord) -> None:
    target = f"volume/{record.name}"
    if holds_nothing(record) and record.name not in holders(draft):
        del draft.volumes[record.name]
        if not draft.deployment.has_destroyed(target):
            draft.actions.append(Action("remove", target, "it is no longer in git; no disk is deleted"))
    elif record.phase not in ("deleting", "failed") and not record.external:
        cost = "" if (dollars := monthly_cost(draft.desired, record)) is None else f", at about ${dollars:.2f} a month"
        message = f"it is no longer in git and its disk is kept{cost}; `reconciler destroy {target}` deletes it"
        draft.warn(target, "volume-kept", message)


def _create(draft: PlanDraft, choose_zone: ZoneChooser, volume: Volume) -> None:
    target, settings, region = f"volume/{volume.name}", draft.desired.settings, volume.region or ""
    draft.volumes.pop(volume.name, None)
    cloud, on_engine = clouds_of(draft.desired).get(volume.backend), is_engine(draft.desired, volume.backend)
    if not on_engine and not is_covered(draft.desired, Region(volume.backend, region)):
        draft.wait(target, "no-backend", f"the settings do not turn on {volume.backend} {region}", stuck=True)
        return
    if not draft.world.can_read(Region(volume.backend, region)):
        draft.wait(target, "backend-unreadable", f"{volume.backend} {region}".rstrip() + " cannot be read")
        return
    if draft.world.only_endings or (volume.name in draft.deployment.cleaned_up and not users_of(draft, volume.name)):
        return
    external = external_id(volume)
    zone = volume.availability_zone or (choose_zone(volume) if cloud and not external else None)
    if (
        zone is None
        and not external
        and (stock := draft.world.stock.get(Region(volume.backend, region)))
        and stock.message
    ):
        draft.wait(
            target, "no-zone", f"there is no zone to create it in: {stock.message}", isinstance(stock, RegionStock)
        )
        return
    request = VolumeRequest(
        deployment=settings.name,
        token=draft.new_token(),
        name=volume.name,
        region="" if on_engine else region,
        zone=zone,
        size=volume.size or 0,
        cloud_id=external,
        tags=(volume.tags or {}) | ((cloud and cloud.tags) or {}),
        storage_class=volume.storage_class_name,
        access_modes=volume.access_modes or (),
    )
    draft.volumes[volume.name] = VolumeRecord(volume.backend, request, draft.now, external=external is not None)
    draft.edit_deployment(cleaned_up=tuple(name for name in draft.deployment.cleaned_up if name != volume.name))
    if external and draft.world.refreshed:
        # Had the listing shown it, it would be on record by now.
        problem = f"its disk {external} does not exist" + (f" in {zone or region}" if region else "")
        mark_missing(draft, draft.volumes[volume.name], problem)
    elif external:
        draft.actions.append(Action("create", target, f"it stands for the existing disk {external}"))


def _differences(draft: Draft, volume: Volume, record: VolumeRecord) -> list[str]:
    """The edits that only another disk could satisfy."""
    request = record.request
    same = {
        "backend": volume.backend == record.backend,
        "region": is_engine(draft.desired, volume.backend)
        or Region(record.backend, volume.region or "") == record.region,
        "availability_zone": volume.availability_zone in (None, (request.zone or "").lower()),
        "volume_id": external_id(volume) == request.cloud_id
        if record.external
        else external_id(volume) in (None, request.cloud_id),
        "size": record.external or volume.size is None or volume.size >= request.size,
    }
    return [name for name, unchanged in same.items() if not unchanged]


def _update(draft: PlanDraft, volume: Volume, record: VolumeRecord) -> None:
    target = f"volume/{volume.name}"
    if changed := _differences(draft, volume, record):
        message = f"changing its {', '.join(changed)} needs a new disk, so it is left as it is; use a new name for one"
        draft.fail(target, "volume-edit-refused", message)
        draft.wait(target, "volume-edit-refused", message, stuck=True)
        return
    if not record.external and volume.size and volume.size > record.request.size and record.sent_at is None:
        record = draft.edit_volume(record, request=replace(record.request, size=volume.size))
    keep_for = finite(volume.auto_cleanup_duration)
    if (
        keep_for
        and record.phase == "active"
        and not (record.external or record.attachment or users_of(draft, volume.name))
    ):
        unused = draft.now - (record.last_used_at or record.created_at)
        if unused >= keep_for and draft.world.can_read(record.region):
            reason = f"it has been unused for its auto_cleanup_duration of {span(keep_for)}"
            delete_disk(draft, record, reason)
            draft.edit_deployment(cleaned_up=(*draft.deployment.cleaned_up, volume.name))
