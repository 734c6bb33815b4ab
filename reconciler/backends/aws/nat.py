"""One Elastic IP for a whole cluster, where the region has too few to give each machine its own.

The machine that has it is the NAT instance. It also has a second private address, to which the others send what is
bound for the internet (see nat.sh). They are told that address at launch, so it moves with the Elastic IP. Until there
is a NAT instance, an interface that no machine has keeps it from being given out.
"""

from dataclasses import replace
from importlib.resources import files

from reconciler.backends.aws import addresses
from reconciler.backends.aws.api import Item, Region, where
from reconciler.backends.aws.clusters import placement_group_name
from reconciler.backends.aws.errors import Failure, refusal
from reconciler.backends.aws.machines import find_instance, our_marks
from reconciler.backends.aws.reports import machine_report
from reconciler.backends.aws.tags import NAT_LABEL, combine, owned_by, tag_specifications, tags_of
from reconciler.backends.marks import DEPLOYMENT_LABEL, FLEET_LABEL, TOKEN_LABEL
from reconciler.core.model.outcomes import Refused
from reconciler.core.model.reports import MachineReport
from reconciler.core.model.requests import MachineRef
from reconciler.spec.settings import AwsSettings

_NOT_YET = ("InvalidNetworkInterfaceID.NotFound", "InvalidAllocationID.NotFound", "IncorrectInstanceState")
_WAYS_OUT = "release one, raise the quota L-0263D0A3, or set backends.aws.public_ips to false"


def boot_script(nat_address: str) -> str:
    return files(__package__).joinpath("nat.sh").read_text().replace("@NAT@", nat_address)


def cluster_tags(deployment: str, cluster: str, subnet: str, settings: AwsSettings) -> dict[str, str]:
    """With a token of its own, what is made for a cluster is cleaned up as what is made for a machine.

    The token is by subnet, as a machine in another one, even in that zone, could neither use nor take the address.
    """
    name = placement_group_name(deployment, cluster, subnet)
    return combine({DEPLOYMENT_LABEL: deployment, FLEET_LABEL: cluster, TOKEN_LABEL: name}, settings.tags or {}, name)


def find_address(region: Region, tags: dict[str, str], listed: list[Item]) -> str | None:
    """The private address, if the cluster has one in this subnet. Gives back any that another zone's try has left."""
    found = None
    for address in listed:
        if (theirs := tags_of(address)).get(DEPLOYMENT_LABEL) != tags[DEPLOYMENT_LABEL]:
            continue
        if theirs.get(TOKEN_LABEL) == tags[TOKEN_LABEL]:
            found = theirs[NAT_LABEL]
        elif NAT_LABEL in theirs and theirs.get(FLEET_LABEL) == tags[FLEET_LABEL] and not address.get("AssociationId"):
            addresses.release(region, address)
    return found


def reserve_address(region: Region, tags: dict[str, str], subnet: str, group: str) -> str:
    """Makes each call that a NAT instance will take, so that a missing right shows before any machine is paid for."""
    try:
        keeper = addresses.create_interface(region, tags, subnet, group, "interface")["NetworkInterfaceId"]
        _allow_forwarding(region, keeper)
        reply = region.write(
            "assign_private_ip_addresses", _NOT_YET, NetworkInterfaceId=keeper, SecondaryPrivateIpAddressCount=1
        )
        nat_address = str(reply["AssignedPrivateIpAddresses"][0]["PrivateIpAddress"])
        _allocate(region, tags, nat_address)
    except Failure as failure:
        if failure.code == "AddressLimitExceeded":
            message = f"the cluster needs an Elastic IP, and {region.name} has none left; {_WAYS_OUT}"
            raise Failure(Refused("quota", message, room=0)) from None
        raise
    return nat_address


def make_nat(region: Region, deployment: str, machine: MachineRef, settings: AwsSettings) -> MachineReport:
    """The Elastic IP goes last, as a listing takes it to mean that all is done."""
    instance = find_instance(region, machine.cloud_id)
    if instance is None or instance["State"]["Name"] not in ("pending", "running"):
        raise refusal("busy", f"{machine.cloud_id} is not running in {region.name}")
    marks, nat_address = our_marks(instance, deployment), tags_of(instance)[NAT_LABEL]
    [primary] = [one["NetworkInterfaceId"] for one in instance["NetworkInterfaces"] if _is_primary(one)]
    found = addresses.list_addresses(region, [owned_by(deployment), where(f"tag:{NAT_LABEL}", nat_address)])
    tags = cluster_tags(deployment, marks.fleet, instance["SubnetId"], settings)
    address = found[0] if found else _allocate(region, tags, nat_address)
    _allow_forwarding(region, primary)
    _move_private_address(region, deployment, instance, primary, nat_address)
    region.write(
        "associate_address",
        _NOT_YET,
        AllocationId=address["AllocationId"],
        NetworkInterfaceId=primary,
        AllowReassociation=True,
    )
    return replace(machine_report(instance, region.name, marks), public_ip=address["PublicIp"])


def _is_primary(interface: Item) -> bool:
    attachment = interface["Attachment"]
    return not attachment["DeviceIndex"] and not attachment.get("NetworkCardIndex")


def _allocate(region: Region, tags: dict[str, str], nat_address: str) -> Item:
    tagging = tag_specifications(tags | {NAT_LABEL: nat_address}, "elastic-ip")
    return region.write("allocate_address", Domain="vpc", TagSpecifications=tagging)


def _allow_forwarding(region: Region, interface: str) -> None:
    region.write(
        "modify_network_interface_attribute", _NOT_YET, NetworkInterfaceId=interface, SourceDestCheck={"Value": False}
    )


def _move_private_address(region: Region, deployment: str, instance: Item, primary: str, nat_address: str) -> None:
    """It is free for anyone from when a NAT instance ends until there is another."""
    filters = [where("subnet-id", instance["SubnetId"]), where("addresses.private-ip-address", nat_address)]
    for holder in region.read_all("describe_network_interfaces", "NetworkInterfaces", Filters=filters):
        if holder["NetworkInterfaceId"] == primary:
            return
        if tags_of(holder).get(DEPLOYMENT_LABEL) != deployment:
            raise refusal(
                "invalid", f"the NAT instance's address {nat_address} was given to {holder['NetworkInterfaceId']}"
            )
    region.write(
        "assign_private_ip_addresses",
        _NOT_YET,
        NetworkInterfaceId=primary,
        PrivateIpAddresses=[nat_address],
        AllowReassignment=True,
    )
