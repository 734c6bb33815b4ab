"""Managed disks, as volumes."""

import itertools
import re

from reconciler.backends.azure import machines, names, reports
from reconciler.backends.azure.account import Account, tags_of
from reconciler.backends.azure.api import Json
from reconciler.backends.azure.errors import Fault, after_effect, refusal
from reconciler.backends.failures import not_ours
from reconciler.backends.marks import is_disk_of, volume_labels
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import DiskReport
from reconciler.core.model.requests import AttachRequest, VolumeRequest

_NAME = r"\w[-\w.]*"
_ID = rf"(?i)/subscriptions/[-0-9a-f]+/resourceGroups/[-\w.()]+/providers/Microsoft\.Compute/disks/{_NAME}"


def find(account: Account, cloud_id: str) -> Json | None:
    """A name in our resource group, or a whole id. Any other text names no disk, and must not become a path."""
    if re.fullmatch(_ID, cloud_id):
        return account.api.find(cloud_id)
    return account.api.find(account.path(names.DISKS, cloud_id)) if re.fullmatch(_NAME, cloud_id) else None


def create(account: Account, volume: VolumeRequest) -> DiskReport:
    tags = names.with_tags(volume_labels(volume), volume.tags)
    if _find_ours(account, volume) is None:
        account.ensure_group(volume.region)
        properties = {"creationData": {"createOption": "Empty"}, "diskSizeGB": volume.size}
        body = {"location": volume.region, "tags": tags, "sku": {"name": "Premium_LRS"}, "properties": properties}
        account.api.do("PUT", account.path(names.DISKS, _cloud_id(volume)), body)
    return _read_back(account, volume)


def grow(account: Account, volume: VolumeRequest) -> DiskReport:
    disk = _owned(_require(account, volume), volume)
    if disk["properties"]["diskSizeGB"] < volume.size:
        account.api.finish("PATCH", disk["id"], {"properties": {"diskSizeGB": volume.size}})
    return _read_back(account, volume)


def relabel(account: Account, volume: VolumeRequest) -> DiskReport:
    disk = _owned(_require(account, volume), volume)
    if (tags := tags_of(disk) | volume_labels(volume)) != tags_of(disk):
        account.api.finish("PATCH", disk["id"], {"tags": tags})
    return _read_back(account, volume)


def delete(account: Account, volume: VolumeRequest) -> None:
    if disk := _find_ours(account, volume):
        _require_unattached(disk)
        account.api.do("DELETE", disk["id"])


def attach(account: Account, request: AttachRequest) -> DiskReport:
    ref = request.machine
    with account.locks[ref.cloud_id]:
        machine, disk = machines.find(account, ref.cloud_id, ref.marks), _require(account, request.volume)
        if machine is None:
            raise refusal("busy", f"the machine {ref.cloud_id} is not there")
        if not names.same(disk["location"], machine["location"]):
            raise refusal("invalid", f"the disk {disk['name']} is in {disk['location']}, and the machine is not")
        if reports.slot_of(disk, machine) is None:
            _require_unattached(disk)
            # A number is the disk's only name on the machine, and one that is being given up still leads to its disk.
            _require_settled(machine)
            taken = {slot["lun"] for slot in reports.data_disks(machine)}
            lun = next(number for number in itertools.count() if number not in taken)
            slot = {"diskId": disk["id"], "lun": lun, "caching": "None", "deleteOption": "Detach"}
            account.api.do("POST", f"{machine['id']}/attachDetachDataDisks", {"dataDisksToAttach": [slot]})
    return _read_back(account, request.volume, machine["id"])


def detach(account: Account, request: AttachRequest) -> DiskReport | None:
    ref = request.machine
    with account.locks[ref.cloud_id]:
        machine, disk = machines.find(account, ref.cloud_id, ref.marks), find(account, _cloud_id(request.volume))
        if disk is None:
            return None
        slot = reports.slot_of(disk, machine)
        under_way = machine is not None and machine["properties"]["provisioningState"] == "Updating"
        if machine and slot and (request.force or not (slot.get("toBeDetached") and under_way)):
            change = {"diskId": disk["id"]} | ({"detachOption": "ForceDetach"} if request.force else {})
            account.api.do("POST", f"{machine['id']}/attachDetachDataDisks", {"dataDisksToDetach": [change]})
    return _read_back(account, request.volume, machine["id"] if machine else "")


def _require_unattached(disk: Json) -> None:
    if holder := disk.get("managedBy"):
        raise refusal("busy", f"the disk {disk['name']} is attached to {names.leaf(holder)}")


def _require_settled(machine: Json) -> None:
    if (state := machine["properties"]["provisioningState"]) not in ("Succeeded", "Failed"):
        raise refusal("busy", f"Azure is still {state.lower()} the machine {machine['name']}")


def _cloud_id(volume: VolumeRequest) -> str:
    return volume.cloud_id or names.disk_name(volume.deployment, volume.token)


def _read_back(account: Account, volume: VolumeRequest, machine: str = "") -> DiskReport:
    with after_effect(f"read the disk {_cloud_id(volume)} back"):
        disk = find(account, _cloud_id(volume))
        if disk is None:
            raise Fault(Unknown("Azure does not show it"))
        holder = disk.get("managedBy") or machine
        is_near = holder.lower().startswith(f"{account.group.lower()}/")
        holders = [found] if is_near and (found := account.api.find(holder)) else []
    return reports.disk_report(disk, _cloud_id(volume), account.deployment, holders)


def _require(account: Account, volume: VolumeRequest) -> Json:
    if (disk := find(account, _cloud_id(volume))) is None:
        raise refusal("invalid", f"there is no disk {_cloud_id(volume)}")
    return disk


def _find_ours(account: Account, volume: VolumeRequest) -> Json | None:
    disk = find(account, _cloud_id(volume))
    return None if disk is None else _owned(disk, volume)


def _owned(disk: Json, volume: VolumeRequest) -> Json:
    if not is_disk_of(volume, tags_of(disk)):
        raise refusal("invalid", not_ours(f"the disk {disk['name']}"))
    return disk
