"""Nebius's instances and disks as reports."""

import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from nebius.api.nebius.compute import v1 as compute

from reconciler.backends.marks import own_volume_marks
from reconciler.backends.nebius import names
from reconciler.backends.nebius.errors import operation_fault
from reconciler.backends.nebius.tenant import Tenant
from reconciler.core.model.reports import DiskReport, MachineReport
from reconciler.core.model.requests import Marks
from reconciler.core.model.timing import LISTING_LAG

State = compute.InstanceStatus.InstanceState
DiskState = compute.DiskStatus.State
GIB = 2**30

_STATES: dict[State, Literal["running", "stopped", "ending"]] = {
    State.RUNNING: "running",
    State.UPDATING: "running",
    State.STOPPING: "stopped",
    State.STOPPED: "stopped",
    State.ERROR: "stopped",
    State.DELETING: "ending",
}
_DISK_STATES: dict[DiskState, Literal["creating", "deleting", "failed"]] = {
    DiskState.UNSPECIFIED: "creating",
    DiskState.CREATING: "creating",
    DiskState.DELETING: "deleting",
    DiskState.ERROR: "failed",
}


def as_shown(instance: compute.Instance, marks: Marks, region: str) -> MachineReport:
    """Takes `stopped` at its word."""
    card = next(iter(instance.status.network_interfaces), compute.NetworkInterfaceStatus())
    resources, created = instance.spec.resources, instance.metadata.created_at
    return MachineReport(
        instance.metadata.id,
        marks,
        region,
        zone=region,
        instance_type=f"{resources.platform} {resources.preset}",
        state=_STATES.get(instance.status.state, "booting"),
        spot=instance.spec.check_presence("preemptible"),
        public_ip=card.public_ip_address.address.partition("/")[0] or None,
        private_ip=card.ip_address.address.partition("/")[0] or None,
        reservation=instance.status.reservation_id or None,
        launched_at=created.timestamp() if created else None,
    )


def machine_report(tenant: Tenant, instance: compute.Instance, marks: Marks, region: str) -> MachineReport:
    """A new machine is `STOPPED` until it is started, and again if that fails, so only its operations can tell."""
    report = as_shown(instance, marks, region)
    if report.state != "stopped":
        return report
    history = tenant.instances.history(report.cloud_id)
    # It may have started between the first look and the end of its operation.
    if (now := tenant.instances.get(report.cloud_id)) is None:
        return replace(report, state="ending")
    report = as_shown(now, marks, region)
    if report.state != "stopped":
        return report
    is_new = not history and time.time() - (report.launched_at or 0) < LISTING_LAG
    is_busy = now.status.reconciling or any(one.status is None for one in history)
    if is_new or is_busy:
        return replace(report, state="booting")
    if len(history) == 1 and (fault := operation_fault(history[0], "start it")):
        cause: Literal["no-capacity"] | None = "no-capacity" if fault.kind in ("stock-out", "quota") else None
        return replace(report, end_cause=cause, end_message=str(fault))
    if now.status.state == State.ERROR:
        return replace(report, end_message="Nebius shows it in the state ERROR")
    if report.spot:
        # Not `interrupted`, or a task that finished before its machine shut down would be run again.
        return replace(report, end_message="it was pre-empted or shut itself down, which Nebius shows alike")
    return replace(report, end_cause=None if now.spec.stopped else "shut-down")


def wants(instance: compute.Instance, disk_id: str) -> compute.AttachedDiskSpec | None:
    attached = instance.spec.secondary_disks
    return next((one for one in attached if one.existing_disk and one.existing_disk.id == disk_id), None)


def disk_report(disk: compute.Disk, deployment: str, region: str, instances: Iterable[compute.Instance]) -> DiskReport:
    """A machine's spec says which disks it should have, and a disk's status which machine has it."""
    disk_id, holder = disk.metadata.id, disk.status.read_write_attachment or None
    marks = own_volume_marks(disk.metadata.labels, deployment)
    report = DiskReport(
        disk_id,
        region,
        zone=region,
        size=disk.status.size_bytes // GIB or disk.spec.size_gibibytes or 0,
        state=_DISK_STATES.get(disk.status.state) or ("attached" if holder else "available"),
        name=marks.name if marks else None,
        token=marks.token if marks else None,
        attached_to=holder,
        device=f"/dev/disk/by-id/virtio-{names.device_id(disk_id)}",
        message=disk.status.state_description,
    )
    for instance in instances if report.state in ("attached", "available") else ():
        wanted = wants(instance, disk_id)
        if instance.metadata.id == holder and wanted is None and not disk.status.managed_by:
            return replace(report, state="detaching")
        if instance.metadata.id == holder and wanted is not None:
            return replace(report, device=f"/dev/disk/by-id/virtio-{wanted.device_id}")
        if holder is None and wanted is not None and instance.status.reconciling:
            return replace(report, state="attaching", attached_to=instance.metadata.id)
    return report
