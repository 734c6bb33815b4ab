"""Which subnet a machine goes into, in each zone."""

import re
from typing import NamedTuple

from reconciler.backends.aws.api import Item, Region, where
from reconciler.spec.settings import AwsSettings


class Network(NamedTuple):
    vpc: str
    subnets: dict[str, str]  # by zone
    problem: str = ""  # why there are none


def find_network(region: Region, settings: AwsSettings) -> Network:
    filters = [where("subnet-id", *settings.subnets)] if settings.subnets else []
    if settings.vpc or not settings.subnets:
        vpcs = _vpcs(region, settings.vpc)
        if not vpcs:
            missing = f"VPC {settings.vpc}" if settings.vpc else "default VPC"
            return _unusable(f"{region.name} has no {missing}; set backends.aws.vpc or subnets")
        filters.append(where("vpc-id", *vpcs))
    subnets = [
        subnet
        for subnet in region.read_all("describe_subnets", "Subnets", Filters=filters)
        if not subnet.get("Ipv6Native") and (settings.subnets or _is_ordinary(subnet, region.name))
    ]
    if not subnets:
        return _unusable(f"{region.name} has no IPv4 subnet that backends.aws.vpc and subnets allow")
    vpc, *others = sorted({subnet["VpcId"] for subnet in subnets})
    if others:
        return _unusable(f"backends.aws matches several VPCs in {region.name} ({vpc}, {others[0]}); name one")

    tables = region.read_all("describe_route_tables", "RouteTables", Filters=[where("vpc-id", vpc)])
    exits = {subnet["SubnetId"]: _way_out(subnet["SubnetId"], tables) for subnet in subnets}
    if settings.public_ips:
        subnets = [subnet for subnet in subnets if exits[subnet["SubnetId"]] == "public"]
    if not subnets:
        return _unusable(
            f"no subnet of {vpc} in {region.name} routes to an internet gateway; "
            "add such a route, or set backends.aws.public_ips to false"
        )

    def merit(subnet: Item) -> tuple[bool, int, str]:
        # With no public address, an internet gateway leads nowhere.
        return exits[subnet["SubnetId"]] == "private", subnet["AvailableIpAddressCount"], subnet["SubnetId"]

    return Network(vpc, {subnet["AvailabilityZone"]: subnet["SubnetId"] for subnet in sorted(subnets, key=merit)})


def _unusable(problem: str) -> Network:
    return Network("", {}, problem)


def _vpcs(region: Region, vpc: str | None) -> list[str]:
    if vpc is None:
        wanted = where("is-default", "true")
    else:
        wanted = where("vpc-id" if re.fullmatch(r"vpc-[0-9a-f]{8,}", vpc) else "tag:Name", vpc)
    return [each["VpcId"] for each in region.read_all("describe_vpcs", "Vpcs", Filters=[wanted])]


def _is_ordinary(subnet: Item, region: str) -> bool:
    """Local Zones and Outposts have other prices than the catalog's."""
    return subnet["AvailabilityZone"][:-1] == region and not subnet.get("OutpostArn")


def _way_out(subnet: str, tables: list[Item]) -> str | None:
    own = [table for table in tables if any(each.get("SubnetId") == subnet for each in table.get("Associations", ()))]
    main = [table for table in tables if any(each.get("Main") for each in table.get("Associations", ()))]
    routes = [route for table in own or main for route in table.get("Routes", ()) if route.get("State") != "blackhole"]
    routes = [route for route in routes if "DestinationIpv6CidrBlock" not in route]
    if any(route.get("GatewayId", "").startswith("igw-") for route in routes):
        return "public"
    return "private" if any(route.get("DestinationCidrBlock") == "0.0.0.0/0" for route in routes) else None
