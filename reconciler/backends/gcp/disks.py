"""Zonal disks, as volumes."""

from dataclasses import replace

from google.cloud.compute_v1 import AttachedDisk, Disk, DisksResizeRequest, Operation, ZoneSetLabelsRequest

from reconciler.backends.failures import not_ours
from reconciler.backends.gcp import machines, names, reports
from reconciler.backends.gcp.api import is_running
from reconciler.backends.gcp.errors import Fault, operation_fault, refusal
from reconciler.backends.gcp.names import leaf
from reconciler.backends.gcp.project import Project
from reconciler.backends.marks import is_disk_of, volume_labels
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import DiskReport
from reconciler.core.model.requests import AttachRequest, MachineRef, VolumeRequest

DEFAULT_TYPE = "pd-balanced"


def create(project: Project, volume: VolumeRequest) -> DiskReport:
    """The name allows one disk to a token. There is no request id, so that a failure can be tried again."""
    api = project.api
    labels = names.with_tags(volume_labels(volume), volume.tags)
    zone = volume.zone or project.zones_of(volume.region)[0]
    name = names.disk_name(volume.deployment, volume.token)
    volume = replace(volume, zone=zone, cloud_id=name)
    if (disk := _find_ours(project, volume)) is not None:
        return _report(project, disk)

    inserts = (found for found in api.operations_on(zone, "disks", name) if found.operation_type == "insert")
    if earlier := next((insert for insert in inserts if operation_fault(insert) is None), None):
        api.finish(earlier)
    else:
        kind = f"zones/{zone}/diskTypes/{volume.storage_class or DEFAULT_TYPE}"
        body = Disk(name=name, size_gb=volume.size, type_=kind, labels=labels)
        api.do("Disks.insert", unless=409, zone=zone, disk_resource=body)

    if (disk := _read_back(project, volume)) is not None:
        return _report(project, _owned(disk, volume))
    if earlier:
        return DiskReport(name, volume.region, zone, volume.size, "deleting", volume.name, volume.token)
    raise Fault(Unknown(f"GCP does not show the disk {name} yet"))


def grow(project: Project, volume: VolumeRequest) -> DiskReport:
    disk = _owned(_require(project, volume), volume)
    if disk.size_gb < volume.size:
        change = DisksResizeRequest(size_gb=volume.size)
        project.api.do("Disks.resize", zone=leaf(disk.zone), disk=disk.name, disks_resize_request_resource=change)
        disk.size_gb = volume.size
    return _report(project, disk)


def relabel(project: Project, volume: VolumeRequest) -> DiskReport:
    disk = _owned(_require(project, volume), volume)
    labels = {**disk.labels, **volume_labels(volume)}
    if labels != dict(disk.labels):
        change = ZoneSetLabelsRequest(labels=labels, label_fingerprint=disk.label_fingerprint)
        project.api.do(
            "Disks.set_labels", zone=leaf(disk.zone), resource=disk.name, zone_set_labels_request_resource=change
        )
        disk.labels = labels
    return _report(project, disk)


def delete(project: Project, volume: VolumeRequest) -> None:
    disk = _find_ours(project, volume)
    if disk is not None and disk.status != "DELETING":
        project.api.do("Disks.delete", unless=404, zone=leaf(disk.zone), disk=disk.name)


def attach(project: Project, request: AttachRequest) -> DiskReport:
    machine = request.machine
    moving = _under_way(project, request)
    disk = _require(project, request.volume)
    if moving and moving.operation_type == "detachDisk":
        raise refusal("busy", f"the disk {disk.name} is still being detached from {machine.cloud_id}")
    if moving:
        return _settle(project, request, moving)
    if _uses(machine, disk):
        return _report(project, disk)
    if leaf(disk.zone) != machine.zone:
        raise refusal("invalid", f"the disk {disk.name} is in {leaf(disk.zone)}, and the machine in {machine.zone}")
    if disk.users:
        raise refusal("busy", f"the disk {disk.name} is attached to {leaf(disk.users[0])}")
    if machines.find(project.api, machine) is None:
        raise refusal("busy", f"the machine {machine.cloud_id} is not there")
    # Without `auto_delete`, the disk outlives the machine.
    body = AttachedDisk(source=names.path(disk.self_link), device_name=disk.name, auto_delete=False, mode="READ_WRITE")
    return _move(project, request, "Instances.attach_disk", attached_disk_resource=body)


def detach(project: Project, request: AttachRequest) -> DiskReport:
    """GCP cannot force a zonal disk, so `request.force` changes nothing."""
    moving = _under_way(project, request)
    disk = _require(project, request.volume)
    if moving and moving.operation_type == "attachDisk":
        raise refusal("busy", f"the disk {disk.name} is still being attached to {request.machine.cloud_id}")
    if moving:
        return _settle(project, request, moving)
    instance = machines.find(project.api, request.machine) if _uses(request.machine, disk) else None
    for attached in () if instance is None else instance.disks:
        if names.path(attached.source) == names.path(disk.self_link):
            return _move(project, request, "Instances.detach_disk", device_name=attached.device_name)
    return _report(project, disk)


def _move(project: Project, request: AttachRequest, call: str, **fields: object) -> DiskReport:
    machine = request.machine
    request_id = names.attachment_id(_name(request.volume))
    operation = project.api.start(call, zone=machine.zone, instance=machine.cloud_id, request_id=request_id, **fields)
    return _settle(project, request, operation)


def _settle(project: Project, request: AttachRequest, operation: Operation) -> DiskReport:
    operation = project.api.wait(operation, project.api.patience.attachment)
    if not is_running(operation) and (fault := operation_fault(operation)):
        raise fault
    disk = _read_back(project, request.volume)
    if disk is None:
        raise Fault(Unknown(f"GCP no longer shows the disk {_name(request.volume)}"))
    return reports.disk_report(disk, project.deployment, [operation])


def _under_way(project: Project, request: AttachRequest) -> Operation | None:
    history = project.api.operations_on(request.machine.zone, "instances", request.machine.cloud_id)
    return reports.attachment_under_way(_name(request.volume), history)


def _uses(machine: MachineRef, disk: Disk) -> bool:
    return any(user.endswith(f"/zones/{machine.zone}/instances/{machine.cloud_id}") for user in disk.users)


def _report(project: Project, disk: Disk) -> DiskReport:
    return reports.disk_report(disk, project.deployment)


def _name(volume: VolumeRequest) -> str:
    return volume.cloud_id or names.disk_name(volume.deployment, volume.token)


def _find(project: Project, volume: VolumeRequest) -> Disk | None:
    if not names.is_name(_name(volume)):
        return None
    for zone in (volume.zone,) if volume.zone else project.zones_of(volume.region):
        disk: Disk | None = project.api.find("Disks.get", zone=zone, disk=_name(volume))
        if disk is not None:
            return disk
    return None


def _find_ours(project: Project, volume: VolumeRequest) -> Disk | None:
    disk = _find(project, volume)
    return None if disk is None else _owned(disk, volume)


def _require(project: Project, volume: VolumeRequest) -> Disk:
    disk = _find(project, volume)
    if disk is None:
        raise refusal("invalid", f"there is no disk {_name(volume)} in {volume.zone or volume.region}")
    return disk


def _read_back(project: Project, volume: VolumeRequest) -> Disk | None:
    """After an effect, failing to see its result is no refusal."""
    try:
        return _find(project, volume)
    except Fault as fault:
        raise Fault(Unknown(f"cannot read the disk {_name(volume)} back: {fault}")) from None


def _owned(disk: Disk, volume: VolumeRequest) -> Disk:
    if not is_disk_of(volume, disk.labels):
        raise refusal("invalid", not_ours(f"the disk {disk.name}"))
    return disk
