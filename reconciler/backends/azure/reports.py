"""Azure's machines and disks as reports. Nothing here makes a call."""

import re
from dataclasses import replace
from datetime import datetime

from reconciler.backends.azure import names
from reconciler.backends.azure.account import tags_of
from reconciler.backends.azure.api import Json
from reconciler.backends.azure.errors import NO_CAPACITY, one_line
from reconciler.backends.marks import own_volume_marks
from reconciler.core.model.reports import DiskReport, MachineReport
from reconciler.core.model.requests import Marks


def machine_report(machine: Json, marks: Marks) -> MachineReport:
    """Without addresses, which belong to other resources."""
    properties = machine["properties"]
    region, created = machine["location"].lower(), properties.get("timeCreated")
    report = MachineReport(
        cloud_id=machine["name"],
        marks=marks,
        region=region,
        zone=region,
        instance_type=properties["hardwareProfile"]["vmSize"],
        state="running",
        spot=properties.get("priority") == "Spot",
        reservation=_reservation(machine),
        launched_at=datetime.fromisoformat(created).timestamp() if created else None,
    )
    return _with_state(report, properties)


def _with_state(report: MachineReport, properties: Json) -> MachineReport:
    """A state that we do not know is no reason to end a machine."""
    provisioning = properties.get("provisioningState")
    statuses = properties.get("instanceView", {}).get("statuses", [])
    power = next((names.leaf(one["code"]) for one in statuses if one["code"].startswith("PowerState/")), None)
    failure = next((one for one in statuses if one["code"].lower().startswith("provisioningstate/failed")), None)
    if provisioning == "Deleting":
        return replace(report, state="ending")
    # A failed attachment also marks a machine as failed, and its jobs go on.
    if power == "running":
        return report
    if failure and re.fullmatch(NO_CAPACITY, names.leaf(failure["code"])):
        return replace(report, state="stopped", end_cause="no-capacity")
    if failure and power != "starting":
        return replace(report, state="stopped", end_message=one_line(failure.get("message") or failure["code"]))
    # A new machine passes through `stopped`. A survey reads the statuses apart, so they may be the older of the two.
    was_new = any(one["code"].lower().startswith("provisioningstate/creating") for one in statuses)
    if provisioning == "Creating" or was_new or power == "starting":
        return replace(report, state="booting")
    if power in ("stopping", "stopped"):
        return replace(report, state="stopped", end_cause="shut-down")
    if power in ("deallocating", "deallocated"):
        return replace(report, state="stopped", end_cause="interrupted" if report.spot else None)
    return report


def _reservation(machine: Json) -> str | None:
    group: str = machine["properties"].get("capacityReservation", {}).get("capacityReservationGroup", {}).get("id", "")
    written = tags_of(machine).get(names.RESERVATION_LABEL, "")
    return (written if names.same(written, group) else group) or None


def data_disks(machine: Json | None) -> list[Json]:
    return list(machine["properties"]["storageProfile"].get("dataDisks", [])) if machine else []


def slot_of(disk: Json, machine: Json | None) -> Json | None:
    slots = (one for one in data_disks(machine) if names.same(one.get("managedDisk", {}).get("id", ""), disk["id"]))
    return next(slots, None)


def disk_report(disk: Json, cloud_id: str, deployment: str, machines: list[Json]) -> DiskReport:
    """`machines` are ours, and include any that is being given the disk or still has it."""
    marks = own_volume_marks(tags_of(disk), deployment)
    properties, region, holder = disk["properties"], disk["location"].lower(), disk.get("managedBy") or ""
    name, token = (marks.name, marks.token) if marks else (None, None)
    report = DiskReport(cloud_id, region, region, properties.get("diskSizeGB", 0), "available", name, token)
    for machine in machines:
        slot, holds = slot_of(disk, machine), names.same(holder, machine["id"])
        if slot and not slot.get("toBeDetached"):
            report = replace(report, attached_to=machine["name"], device=_device(machine, slot["lun"]))
            return replace(report, state="attached" if holds else "attaching")
        if slot or holds:
            return replace(report, state="detaching", attached_to=machine["name"])
    if holder:
        return replace(report, state="attached", attached_to=names.leaf(holder))
    match properties.get("provisioningState"):
        case "Deleting":
            return replace(report, state="deleting")
        # A disk that could not be grown is marked as failed too, and keeps its data.
        case "Failed" if "diskState" not in properties:
            return replace(report, state="failed")
        case "Creating" | "Updating" if "diskState" not in properties:
            return replace(report, state="creating")
    return report


def _device(machine: Json, lun: int) -> str:
    if machine["properties"]["storageProfile"].get("diskControllerType") == "NVMe":
        return f"/dev/disk/azure/data/by-lun/{lun}"
    return f"/dev/disk/azure/scsi1/lun{lun}"
