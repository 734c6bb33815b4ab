"""EC2's descriptions of instances and volumes, as reports."""

from collections.abc import Mapping
from typing import Literal

from reconciler.backends.aws.api import Item
from reconciler.backends.aws.tags import NAT_LABEL, tags_of
from reconciler.backends.marks import own_volume_marks
from reconciler.core.model.reports import DiskReport, MachineReport
from reconciler.core.model.requests import Marks

_MACHINE_STATES: dict[str, Literal["booting", "running", "stopped", "ending", "gone"]] = {
    "pending": "booting",
    "running": "running",
    "stopping": "stopped",
    "stopped": "stopped",
    "shutting-down": "ending",
    "terminated": "gone",
}
_END_CAUSES: dict[str, Literal["interrupted", "shut-down", "no-capacity"]] = {
    "Server.SpotInstanceTermination": "interrupted",
    "Server.SpotInstanceShutdown": "interrupted",
    "Server.ScheduledStop": "interrupted",
    "Server.InsufficientInstanceCapacity": "no-capacity",
    "Client.InstanceInitiatedShutdown": "shut-down",
}
_DiskState = Literal["creating", "available", "attaching", "attached", "detaching", "deleting", "failed"]
_VOLUME_STATES: dict[str, _DiskState] = {
    "creating": "creating",
    "available": "available",
    "in-use": "detaching",  # its attachment has just ended
    "deleting": "deleting",
    "deleted": "deleting",
}
_ATTACHMENT_STATES: dict[str, _DiskState] = {"attaching": "attaching", "attached": "attached"}

# The generations before Nitro, which show EBS volumes as Xen devices and not over NVMe. No more will be added.
_XEN_FAMILIES = {
    *("c1", "c3", "c4", "d2", "f1", "g2", "g3", "g3s", "h1", "i2", "i3", "m1", "m2", "m3", "m4"),
    *("p2", "p3", "r3", "r4", "t1", "t2", "x1", "x1e"),
}


def machine_report(instance: Item, region: str, marks: Marks) -> MachineReport:
    state = _MACHINE_STATES.get(instance["State"]["Name"], "booting")
    reservation = instance.get("CapacityReservationId")
    if state == "booting" and not reservation:
        # EC2 accepts a targeted launch only into its target, and may take a moment to say so.
        target = instance.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
        reservation = target.get("CapacityReservationId")
    said = {} if state in ("booting", "running") else instance.get("StateReason", {})
    reason = said.get("Code", "")
    is_explained = reason in _END_CAUSES or reason.startswith("Client.UserInitiated")
    return MachineReport(
        cloud_id=instance["InstanceId"],
        marks=marks,
        region=region,
        zone=instance["Placement"]["AvailabilityZone"],
        instance_type=instance["InstanceType"],
        state=state,
        spot=instance.get("InstanceLifecycle") == "spot",
        public_ip=instance.get("PublicIpAddress") or None,
        private_ip=instance.get("PrivateIpAddress") or None,
        reservation=reservation,
        end_cause=_END_CAUSES.get(reason),
        launched_at=instance["LaunchTime"].timestamp() if "LaunchTime" in instance else None,
        shared_address=tags_of(instance).get(NAT_LABEL),
        end_message="" if is_explained else said.get("Message") or reason,
    )


def attachments(volume: Item) -> list[Item]:
    return [each for each in volume.get("Attachments", ()) if each["State"] != "detached"]


def disk_report(volume: Item, region: str, deployment: str, instance_types: Mapping[str, str]) -> DiskReport:
    """`instance_types` is by instance id, and decides how the device is named."""
    ours = own_volume_marks(tags_of(volume), deployment)
    state = _VOLUME_STATES.get(volume["State"], "failed")
    attachment = next(iter(attachments(volume)), {})
    if attachment and state != "failed":
        state = _ATTACHMENT_STATES.get(attachment["State"], "detaching")
    holder = attachment.get("InstanceId")
    return DiskReport(
        cloud_id=volume["VolumeId"],
        region=region,
        zone=volume["AvailabilityZone"],
        size=volume["Size"],
        state=state,
        name=ours.name if ours else None,
        token=ours.token if ours else None,
        attached_to=holder,
        device=_device(volume["VolumeId"], attachment.get("Device", ""), instance_types.get(holder or "", "")),
    )


def _device(volume_id: str, requested: str, instance_type: str) -> str:
    family, _, size = instance_type.partition(".")
    if family in _XEN_FAMILIES and size != "metal":
        return requested.replace("/dev/sd", "/dev/xvd")
    # NVMe devices are numbered in the order they answer, so only the serial number is safe.
    return f"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{volume_id.replace('-', '')}"
