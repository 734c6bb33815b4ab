"""Turns a launch request into the very machine to ask for, making the free things that it needs."""

import base64
import json
from collections.abc import Callable
from dataclasses import replace

from reconciler.backends.azure import images, names, network, reservations, self_shutdown, stock
from reconciler.backends.azure.account import Account
from reconciler.backends.azure.api import Json
from reconciler.backends.azure.errors import refusal
from reconciler.backends.azure.stock import Size
from reconciler.backends.digests import digest
from reconciler.backends.marks import machine_labels
from reconciler.backends.user_data import cloud_config
from reconciler.core.model.requests import LaunchRequest

BODY = "machine"  # the key in `resolved`: the whole body of the create, so that no later change alters a replay
MAX_USER_DATA = 65535
_ADMIN = "azureuser"  # Azure wants a user and refuses some names. The user data makes the one that we log in as.


def prepare(account: Account, request: LaunchRequest, public_key: Callable[[], str]) -> LaunchRequest:
    offer, settings = request.offer, account.settings
    name = names.machine_name(request.marks.deployment, request.marks.token)
    marks = machine_labels(request.marks) | (
        {names.RESERVATION_LABEL: request.reservation} if request.reservation else {}
    )
    tags = names.with_tags(marks, request.tags)
    image = images.choose(settings, offer.hardware)
    size = stock.size_of(account, offer.region, offer.instance_type)
    properties: Json = {
        "hardwareProfile": {"vmSize": offer.instance_type},
        "storageProfile": {"imageReference": images.reference(image), "osDisk": _boot_disk(name, request.disk, size)},
        "osProfile": _os_profile(account, request, name, public_key()),
        "diagnosticsProfile": {"bootDiagnostics": {"enabled": True}},  # the serial log has the host key
    }
    if offer.spot:
        limit = {"maxPrice": round(request.max_price, 5) if request.max_price else -1}
        properties |= {"priority": "Spot", "evictionPolicy": "Delete", "billingProfile": limit}
    if request.reservation:
        reservations.zones_for(account, request.reservation, offer)
        properties["capacityReservation"] = {"capacityReservationGroup": {"id": request.reservation}}
    elif request.together > 1:
        account.promises.require(request, stock.quotas(account, offer.region, size, offer.spot))

    account.ensure_group(offer.region)
    if settings.self_shutdown:
        self_shutdown.require_right(account)
    subnet = network.subnet(account, offer.region)
    properties["networkProfile"] = _network_profile(account, request, name, subnet, size, tags)
    # A reservation admits neither kind of group.
    if request.cluster and not request.reservation:
        properties |= _placement(account, request, size)
    body = {"location": offer.region, "tags": tags, "properties": properties} | _identity(account)
    return replace(request, resolved={BODY: json.dumps(body, sort_keys=True), "image": image, "subnet": subnet})


def _boot_disk(machine: str, gb: int, size: Size) -> Json:
    return {
        "name": names.boot_disk_name(machine),
        "createOption": "FromImage",
        "deleteOption": "Delete",
        "diskSizeGB": gb,
        "managedDisk": {"storageAccountType": "Premium_LRS" if size.has("PremiumIO") else "StandardSSD_LRS"},
    }


def _os_profile(account: Account, request: LaunchRequest, name: str, public_key: str) -> Json:
    settings = account.settings
    ending = self_shutdown.script(account, name) if settings.self_shutdown else ""
    user_data = cloud_config(request, settings.ssh_user, public_key, settings.ssh_port, False, ending=ending).encode()
    if (excess := len(user_data) - MAX_USER_DATA) > 0:
        raise refusal("invalid", f"the user data is {excess} bytes more than Azure takes; shorten the fleet's setup")
    key = {"path": f"/home/{_ADMIN}/.ssh/authorized_keys", "keyData": public_key.strip()}
    return {
        "computerName": name,
        "adminUsername": _ADMIN,
        "customData": base64.b64encode(user_data).decode(),
        "linuxConfiguration": {"disablePasswordAuthentication": True, "ssh": {"publicKeys": [key]}},
    }


def _network_profile(
    account: Account, request: LaunchRequest, name: str, subnet: str, size: Size, tags: dict[str, str]
) -> Json:
    """The one create makes the interface and the address too, and they go with the machine."""
    own: Json = {"primary": True, "subnet": {"id": subnet}}
    if account.settings.public_ips:
        # Azure no longer makes Basic addresses, which this version of its network API has as the default.
        address = {"deleteOption": "Delete", "publicIPAllocationMethod": "Static"}
        sku = {"name": "Standard", "tier": "Regional"}
        own["publicIPAddressConfiguration"] = {"name": name, "tags": tags, "sku": sku, "properties": address}
    interface = {
        "primary": True,
        "deleteOption": "Delete",
        "enableAcceleratedNetworking": size.has("AcceleratedNetworkingEnabled"),
        "networkSecurityGroup": {"id": network.security_group(account, request.offer.region, request.open_ports)},
        "ipConfigurations": [{"name": "primary", "properties": own}],
    }
    return {
        "networkApiVersion": "2022-11-01",
        "networkInterfaceConfigurations": [{"name": name, "tags": tags, "properties": interface}],
    }


def _placement(account: Account, request: LaunchRequest, size: Size) -> Json:
    """InfiniBand joins only the machines of one availability set, and that takes no spot machine."""
    region = request.offer.region
    name = f"{account.stem}-{region}-{digest(request.cluster or '', 8)}"
    group = account.ensure(names.PROXIMITY_GROUPS, name, region, properties={"proximityPlacementGroupType": "Standard"})
    near = {"proximityPlacementGroup": {"id": group}}
    if request.offer.spot or not size.has("RdmaEnabled"):
        return near
    domains = {"platformFaultDomainCount": 1, "platformUpdateDomainCount": 1}
    joined = account.ensure(names.AVAILABILITY_SETS, name, region, sku={"name": "Aligned"}, properties=near | domains)
    return near | {"availabilitySet": {"id": joined}}


def _identity(account: Account) -> Json:
    kinds, identity = ["SystemAssigned"] if account.settings.self_shutdown else [], {}
    if written := account.settings.vm_managed_identity:
        group, name = written.split("/")
        folder = f"{account.subscription}/resourceGroups/{group}/providers/Microsoft.ManagedIdentity"
        kinds.append("UserAssigned")
        identity = {"userAssignedIdentities": {f"{folder}/userAssignedIdentities/{name}": dict[str, str]()}}
    return {"identity": {"type": ", ".join(kinds), **identity}} if kinds else {}
