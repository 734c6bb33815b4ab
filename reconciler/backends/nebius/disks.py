"""Network SSD disks, as volumes. One is attached and detached by an update of its machine."""

from grpc import StatusCode
from nebius.api.nebius.common.v1 import ResourceMetadata
from nebius.api.nebius.compute import v1 as compute

from reconciler.backends.failures import not_ours
from reconciler.backends.marks import is_disk_of, volume_labels
from reconciler.backends.nebius import machines, names, reports
from reconciler.backends.nebius.api import after_effect
from reconciler.backends.nebius.errors import Fault, operation_fault, refusal
from reconciler.backends.nebius.reports import DiskState, State
from reconciler.backends.nebius.tenant import Tenant
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import DiskReport
from reconciler.core.model.requests import AttachRequest, VolumeRequest


def create(tenant: Tenant, volume: VolumeRequest) -> DiskReport:
    """The name allows one disk to a token. There is no idempotency key, so that a failure can be tried again."""
    labels = names.with_tags(volume_labels(volume), volume.tags)
    if (disk := _find(tenant, volume)) is not None:
        return _report(tenant, volume, _owned(disk, volume))
    metadata = ResourceMetadata(parent_id=tenant.project_id(volume.region), name=_name(volume), labels=labels)
    spec = compute.DiskSpec(size_gibibytes=volume.size, type=compute.DiskSpec.DiskType.NETWORK_SSD)
    try:
        operation = tenant.disks.wait(tenant.disks.create(metadata, spec))
    except Fault as fault:
        raise Fault(Unknown(str(fault))) if fault.code == StatusCode.ALREADY_EXISTS else fault from None
    with after_effect():
        disk = _find(tenant, volume)
    if disk is None:
        raise operation_fault(operation, "create the disk") or Fault(Unknown("Nebius does not show the disk yet"))
    return _report(tenant, volume, disk)


def grow(tenant: Tenant, volume: VolumeRequest) -> DiskReport:
    disk = _owned(_require(tenant, volume), volume)
    if _report(tenant, volume, disk).size >= volume.size:
        return _report(tenant, volume, disk)
    disk.spec.size_gibibytes = volume.size
    return _update(tenant, volume, disk)


def relabel(tenant: Tenant, volume: VolumeRequest) -> DiskReport:
    disk = _owned(_require(tenant, volume), volume)
    labels = {**disk.metadata.labels, **volume_labels(volume)}
    if labels == dict(disk.metadata.labels):
        return _report(tenant, volume, disk)
    disk.metadata.labels = labels
    return _update(tenant, volume, disk)


def delete(tenant: Tenant, volume: VolumeRequest) -> None:
    disk = _find(tenant, volume)
    if disk is None or _owned(disk, volume).status.state == DiskState.DELETING:
        return
    _require_free(disk)
    tenant.disks.finish(tenant.disks.delete(disk.metadata.id))


def attach(tenant: Tenant, request: AttachRequest) -> DiskReport:
    instance, disk = machines.find(tenant, request.machine), _require(tenant, request.volume)
    if instance is None:
        raise refusal("busy", f"the machine {request.machine.cloud_id} is not there")
    report = _report(tenant, request.volume, disk, instance)
    if report.attached_to == instance.metadata.id and report.state in ("attached", "attaching"):
        return report
    if disk.metadata.parent_id != instance.metadata.parent_id:
        where = f"is in {disk.metadata.parent_id}, and the machine in {instance.metadata.parent_id}"
        raise refusal("invalid", f"the disk {report.cloud_id} {where}")
    # Nebius would take it from a machine that is stopped.
    _require_free(disk)
    added = compute.AttachedDiskSpec(
        attach_mode=compute.AttachedDiskSpec.AttachMode.READ_WRITE,
        existing_disk=compute.ExistingDisk(id=report.cloud_id),
        device_id=names.device_id(report.cloud_id),
    )
    return _set_disks(tenant, request, instance, [*_others(instance, disk), added])


def detach(tenant: Tenant, request: AttachRequest) -> DiskReport:
    """Nebius cannot force it, so `request.force` changes nothing."""
    instance, disk = machines.find(tenant, request.machine), _require(tenant, request.volume)
    if instance is None:
        return _report(tenant, request.volume, disk)
    report = _report(tenant, request.volume, disk, instance)
    is_held = report.attached_to == instance.metadata.id or reports.wants(instance, report.cloud_id) is not None
    is_leaving = report.state == "detaching" and instance.status.reconciling
    if not is_held or is_leaving or instance.status.state == State.DELETING:
        return report
    return _set_disks(tenant, request, instance, _others(instance, disk))


def _set_disks(
    tenant: Tenant, request: AttachRequest, instance: compute.Instance, disks: list[compute.AttachedDiskSpec]
) -> DiskReport:
    machines.require_settled(instance)
    instance.spec.secondary_disks = disks
    operation = tenant.instances.wait(tenant.instances.update(instance))
    if fault := operation_fault(operation, f"change the disks of {instance.metadata.id}"):
        raise fault
    with after_effect():
        now = machines.find(tenant, request.machine)
        return _report(tenant, request.volume, _require(tenant, request.volume), now)


def _others(instance: compute.Instance, disk: compute.Disk) -> list[compute.AttachedDiskSpec]:
    attached = instance.spec.secondary_disks
    return [one for one in attached if not (one.existing_disk and one.existing_disk.id == disk.metadata.id)]


def _update(tenant: Tenant, volume: VolumeRequest, disk: compute.Disk) -> DiskReport:
    if disk.status.reconciling:
        raise refusal("busy", f"Nebius is still at work on the disk {disk.metadata.id}")
    tenant.disks.finish(tenant.disks.update(disk))
    with after_effect():
        return _report(tenant, volume, _require(tenant, volume))


def _report(
    tenant: Tenant, volume: VolumeRequest, disk: compute.Disk, instance: compute.Instance | None = None
) -> DiskReport:
    return reports.disk_report(disk, tenant.deployment, volume.region, [] if instance is None else [instance])


def _name(volume: VolumeRequest) -> str:
    return names.name_of(volume.deployment, f"v-{volume.token}")


def _find(tenant: Tenant, volume: VolumeRequest) -> compute.Disk | None:
    if volume.cloud_id:
        return tenant.disks.get(volume.cloud_id)
    return tenant.disks.named(tenant.project_id(volume.region), _name(volume))


def _require(tenant: Tenant, volume: VolumeRequest) -> compute.Disk:
    if (disk := _find(tenant, volume)) is None:
        raise refusal("invalid", f"there is no disk {volume.cloud_id or _name(volume)} in {volume.region}")
    return disk


def _require_free(disk: compute.Disk) -> None:
    if holder := disk.status.read_write_attachment:
        raise refusal("busy", f"the disk {disk.metadata.id} is attached to {holder}")


def _owned(disk: compute.Disk, volume: VolumeRequest) -> compute.Disk:
    if not is_disk_of(volume, disk.metadata.labels):
        raise refusal("invalid", not_ours(f"the disk {disk.metadata.id}"))
    return disk
