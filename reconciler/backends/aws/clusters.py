"""What makes machines a cluster: a placement group, and Elastic Fabric Adapters."""

from reconciler.backends.aws.api import Item, Region
from reconciler.backends.aws.errors import Failure, ignoring
from reconciler.backends.aws.tags import combine, owned_by, tag_specifications
from reconciler.backends.digests import digest
from reconciler.backends.marks import DEPLOYMENT_LABEL
from reconciler.spec.settings import AwsSettings


def can_be_grouped(description: Item) -> bool:
    return "cluster" in description.get("PlacementGroupInfo", {}).get("SupportedStrategies", ())


def interface_types(description: Item) -> list[str]:
    """One for each network card, from card 0. An empty one is left unused."""
    network, name = description["NetworkInfo"], description["InstanceType"]
    count = network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0)
    if not count:
        return ["interface"]
    if name.startswith("p6e-gb200."):
        # Each two cards after the first share one link.
        return ["interface"] + ["efa-only", ""] * 8
    if name.startswith("p6-b300."):
        return ["interface"] + ["efa-only"] * count
    # Each four cards of a p5 share one link for IP traffic.
    with_ip = range(0, count, 4) if name == "p5.48xlarge" else (0,)
    return ["efa" if card in with_ip else "efa-only" for card in range(count)]


def placement_group_name(deployment: str, cluster: str, zone: str) -> str:
    """Creating one takes no token, so the name is what makes a repeat safe. A group cannot span zones."""
    return f"reconciler-{deployment}-{zone}-{digest(cluster, 12)}"


def ensure_placement_group(region: Region, name: str, deployment: str, settings: AwsSettings) -> None:
    tags = combine({DEPLOYMENT_LABEL: deployment}, settings.tags or {}, name)
    with ignoring("InvalidPlacementGroup.Duplicate"):
        region.write(
            "create_placement_group",
            GroupName=name,
            Strategy="cluster",
            TagSpecifications=tag_specifications(tags, "placement-group"),
        )


def delete_placement_groups(region: Region, deployment: str) -> list[str]:
    """Returns those that still hold machines, which EC2 does not let us delete."""
    in_use = []
    for group in region.read_all("describe_placement_groups", "PlacementGroups", Filters=[owned_by(deployment)]):
        try:
            with ignoring("InvalidPlacementGroup.Unknown"):
                region.write("delete_placement_group", GroupName=group["GroupName"])
        except Failure as failure:
            if failure.kind != "busy":
                raise
            in_use.append(group["GroupName"])
    return in_use
