"""What `prepare` looks up, and the RunInstances call that follows from it and the request alone."""

from base64 import b64decode
from dataclasses import dataclass

from reconciler.backends.aws.api import Item
from reconciler.backends.aws.errors import refusal
from reconciler.backends.aws.tags import NAT_LABEL, combine, tag_specifications
from reconciler.backends.marks import machine_labels
from reconciler.core.model.requests import LaunchRequest, Marks


@dataclass(frozen=True, slots=True)
class Resolved:
    """All text, as it is stored with the intent. A new field needs a default, for intents stored before it."""

    image: str
    root_device: str
    disk: str
    subnet: str
    security_group: str
    user_data: str
    interfaces: str  # the type of each network card's, separated by commas
    address: str  # automatic, elastic, shared or private
    market: str = ""
    tenancy: str = ""
    nat_address: str = ""  # the private address that goes with a shared one
    instance_profile: str = ""
    placement_group: str = ""  # ours, by name
    placement_group_id: str = ""  # a reservation's
    packed_user_data: str = ""  # in base64, in place of `user_data` where that would be too long
    disk_throughput: str = ""
    disk_iops: str = ""
    open_group: str = ""  # the security group that lets in the request's `open_ports`

    @classmethod
    def of(cls, request: LaunchRequest) -> "Resolved":
        try:
            return cls(**(request.resolved or {}))
        except TypeError:
            raise refusal("invalid", "this launch was not prepared for AWS by this version of reconciler") from None


def machine_name(marks: Marks) -> str:
    return f"{marks.deployment}-{marks.fleet}-{marks.number}"


def machine_tags(request: LaunchRequest, nat_address: str = "") -> dict[str, str]:
    marks = machine_labels(request.marks) | ({NAT_LABEL: nat_address} if nat_address else {})
    return combine(marks, request.tags, machine_name(request.marks))


def run_parameters(request: LaunchRequest, resolved: Resolved, primary_interface: str | None) -> Item:
    tagged = ["instance", "volume", "network-interface", *(["spot-instances-request"] if request.offer.spot else [])]
    root = {"VolumeSize": int(resolved.disk), "VolumeType": "gp3", "Encrypted": True, "DeleteOnTermination": True}
    speed = {"Throughput": resolved.disk_throughput, "Iops": resolved.disk_iops}
    root |= {key: int(value) for key, value in speed.items() if value}
    placement = {
        "AvailabilityZone": request.zone,
        "Tenancy": resolved.tenancy,
        "GroupName": resolved.placement_group,
        "GroupId": resolved.placement_group_id,
    }
    params: Item = {
        "ClientToken": request.marks.token,
        "MinCount": 1,
        "MaxCount": 1,
        "ImageId": resolved.image,
        "InstanceType": request.offer.instance_type,
        "Placement": {key: value for key, value in placement.items() if value},
        "NetworkInterfaces": _interfaces(request.offer.instance_type, resolved, primary_interface),
        "BlockDeviceMappings": [{"DeviceName": resolved.root_device, "Ebs": root}],
        "UserData": b64decode(resolved.packed_user_data) or resolved.user_data,
        "TagSpecifications": tag_specifications(machine_tags(request, resolved.nat_address), *tagged),
        # The second hop is for containers behind a bridge.
        "MetadataOptions": {"HttpEndpoint": "enabled", "HttpTokens": "required", "HttpPutResponseHopLimit": 2},
        # So that a machine can end its own bill when no pass is running.
        "InstanceInitiatedShutdownBehavior": "terminate",
    }
    if request.offer.spot:
        options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        if request.max_price is not None:
            options["MaxPrice"] = f"{request.max_price:.6f}"
        params["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options}
    elif resolved.market:
        params["InstanceMarketOptions"] = {"MarketType": resolved.market}
    if request.reservation:
        target = {"CapacityReservationId": request.reservation}
        params["CapacityReservationSpecification"] = {"CapacityReservationTarget": target}
    if profile := resolved.instance_profile:
        params["IamInstanceProfile"] = {"Arn" if profile.startswith("arn:") else "Name": profile}
    return params


def _interfaces(instance_type: str, resolved: Resolved, primary: str | None) -> list[Item]:
    later_cards = 0 if instance_type.startswith("p6e-") else 1  # their device index, as EC2's guide to EFA has it
    interfaces: list[Item] = [
        {
            "NetworkCardIndex": card,
            "DeviceIndex": later_cards if card else 0,
            "SubnetId": resolved.subnet,
            "Groups": [group for group in (resolved.security_group, resolved.open_group) if group],
            "DeleteOnTermination": True,
            **({} if interface_type == "interface" else {"InterfaceType": interface_type}),
        }
        for card, interface_type in enumerate(resolved.interfaces.split(","))
        if interface_type
    ]
    if primary:
        interfaces[0] = {"NetworkCardIndex": 0, "DeviceIndex": 0, "NetworkInterfaceId": primary}
    elif len(interfaces) == 1:
        interfaces[0]["AssociatePublicIpAddress"] = resolved.address == "automatic"
    return interfaces
