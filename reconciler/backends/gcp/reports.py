"""GCP's machines, disks and operations as reports. Nothing here makes a call."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Literal

from google.cloud.compute_v1 import AcceleratorConfig, Disk, Instance, Operation

from reconciler.backends.gcp import series
from reconciler.backends.gcp.api import is_running
from reconciler.backends.gcp.errors import operation_fault
from reconciler.backends.gcp.names import is_about, leaf, region_of
from reconciler.backends.marks import own_volume_marks
from reconciler.core.model.reports import DiskReport, MachineReport
from reconciler.core.model.requests import Marks

EndCause = Literal["interrupted", "shut-down", "no-capacity"]

# TERMINATED means stopped. A status that we do not know is no reason to end a machine.
_MACHINE_STATES: dict[str, Literal["booting", "stopped"]] = {
    **dict.fromkeys(("PENDING", "PROVISIONING", "STAGING"), "booting"),
    **dict.fromkeys(("PENDING_STOP", "STOPPING", "STOPPED", "TERMINATED", "DEPROVISIONING"), "stopped"),
    **dict.fromkeys(("SUSPENDING", "SUSPENDED"), "stopped"),
}
_DISK_STATES: dict[str, Literal["creating", "deleting", "failed"]] = {
    "CREATING": "creating",
    "RESTORING": "creating",
    "DELETING": "deleting",
    "FAILED": "failed",
}
_END_CAUSES: dict[str, EndCause] = {
    "compute.instances.preempted": "interrupted",
    "compute.instances.hostError": "interrupted",
    "compute.instances.terminateOnHostMaintenance": "interrupted",
    "compute.instances.guestTerminate": "shut-down",
}


def machine_report(instance: Instance, marks: Marks, history: Sequence[Operation] = ()) -> MachineReport:
    """`history` is the operations on this machine."""
    instance_type = leaf(instance.machine_type)
    gpu_count, gpu_name = added_gpus(instance_type, instance.guest_accelerators)
    interfaces = instance.network_interfaces[:1]
    report = MachineReport(
        cloud_id=instance.name,
        marks=marks,
        region=region_of(instance.zone),
        zone=leaf(instance.zone),
        instance_type=instance_type,
        state=_MACHINE_STATES.get(instance.status, "running"),
        spot=instance.scheduling.provisioning_model == "SPOT" or instance.scheduling.preemptible,
        gpu_count=gpu_count,
        gpu_name=gpu_name,
        public_ip=next((access.nat_i_p for nic in interfaces for access in nic.access_configs), None) or None,
        private_ip=next((nic.network_i_p for nic in interfaces), None) or None,
        reservation=_reservation(instance),
        launched_at=timestamp(instance.creation_timestamp),
    )
    if any(operation.operation_type == "delete" and is_running(operation) for operation in history):
        report = replace(report, state="ending")
    return replace(report, end_cause=end_cause(history)) if report.state in ("stopped", "ending") else report


def end_cause(history: Sequence[Operation]) -> EndCause | None:
    """Of a machine that no longer runs. GCP's own doing comes first, as a guest that is taken away shuts down too."""
    causes = {_END_CAUSES.get(operation.operation_type) for operation in history}
    if "interrupted" in causes:
        return "interrupted"
    if "shut-down" in causes:
        return "shut-down"
    faults = (operation_fault(operation) for operation in history if operation.operation_type == "insert")
    return "no-capacity" if any(fault and fault.kind == "stock-out" for fault in faults) else None


def added_gpus(instance_type: str, accelerators: Sequence[AcceleratorConfig]) -> tuple[int | None, str | None]:
    if not series.takes_added_gpus(instance_type):
        return None, None
    if not accelerators:
        return 0, None
    return accelerators[0].accelerator_count, series.added_gpu_name(accelerators[0].accelerator_type)


def disk_report(disk: Disk, deployment: str, operations: Sequence[Operation] = ()) -> DiskReport:
    """`operations` are on any of our machines."""
    marks = own_volume_marks(disk.labels, deployment)
    report = DiskReport(
        cloud_id=disk.name,
        region=region_of(disk.zone),
        zone=leaf(disk.zone),
        size=disk.size_gb,
        state=_DISK_STATES.get(disk.status) or ("attached" if disk.users else "available"),
        name=marks.name if marks else None,
        token=marks.token if marks else None,
        attached_to=leaf(disk.users[0]) if disk.users else None,
        device=f"/dev/disk/by-id/google-{disk.name}",
    )
    if moving := attachment_under_way(disk.name, operations):
        attaching = moving.operation_type == "attachDisk"
        return replace(report, state="attaching" if attaching else "detaching", attached_to=leaf(moving.target_link))
    return report


def attachment_under_way(disk: str, operations: Sequence[Operation]) -> Operation | None:
    moves = (operation for operation in operations if operation.operation_type in ("attachDisk", "detachDisk"))
    return next((move for move in moves if is_running(move) and is_about(move.client_operation_id, disk)), None)


def timestamp(text: str) -> float | None:
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        return None


def _reservation(instance: Instance) -> str | None:
    if consumed := instance.resource_status.reservation_consumption_info.consumed_reservation:
        return leaf(consumed)
    # Consumption shows only while it runs, but a machine with this affinity can run nowhere else.
    affinity = instance.reservation_affinity
    return leaf(affinity.values[0]) if affinity.consume_reservation_type == "SPECIFIC_RESERVATION" else None
