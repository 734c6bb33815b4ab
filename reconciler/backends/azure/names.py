"""What we call things on Azure, and how we tag them. A name is what makes a create safe to repeat."""

import re
from collections.abc import Mapping

from reconciler.backends.azure.errors import refusal
from reconciler.backends.digests import digest
from reconciler.backends.marks import LABEL_PREFIX

MAX_TAGS = 50
RESERVATION_LABEL = "reconciler-reservation"  # as the fleet spelt it, since Azure changes the case of an id

MACHINES = "Microsoft.Compute/virtualMachines"
DISKS = "Microsoft.Compute/disks"
PROXIMITY_GROUPS = "Microsoft.Compute/proximityPlacementGroups"
AVAILABILITY_SETS = "Microsoft.Compute/availabilitySets"
NETWORKS = "Microsoft.Network/virtualNetworks"
SECURITY_GROUPS = "Microsoft.Network/networkSecurityGroups"
INTERFACES = "Microsoft.Network/networkInterfaces"
ADDRESSES = "Microsoft.Network/publicIPAddresses"
ROLE_ASSIGNMENTS = "Microsoft.Authorization/roleAssignments"


def stem(deployment: str) -> str:
    """Begins the name of everything that a deployment makes. At most 29 characters."""
    return f"{deployment[:20]}-{digest(deployment, 8)}"


def machine_name(deployment: str, token: str) -> str:
    return f"{stem(deployment)}-{token}"


def disk_name(deployment: str, token: str) -> str:
    return f"{stem(deployment)}-v-{token}"


def boot_disk_name(machine: str) -> str:
    return f"{machine}-boot"


def machine_of_boot_disk(deployment: str, disk: str) -> str | None:
    found = re.fullmatch(rf"({re.escape(stem(deployment))}-[0-9a-f]{{32}})-boot", disk)
    return found[1] if found else None


def leaf(resource_id: str) -> str:
    return resource_id.rpartition("/")[2]


def same(one: str, other: str) -> bool:
    """Of names and ids, which Azure gives back in any case."""
    return one.lower() == other.lower()


def with_tags(marks: Mapping[str, str], tags: Mapping[str, str]) -> dict[str, str]:
    """A tag that Azure cannot hold is refused, never dropped or changed."""
    keys = [key.lower() for key in tags]
    for key, value in tags.items():
        if key.lower().startswith(LABEL_PREFIX):
            raise refusal("invalid", f"the tag {key!r} is reserved, as it begins with {LABEL_PREFIX!r}; rename it")
        if keys.count(key.lower()) > 1:
            raise refusal(
                "invalid", f"the tag {key!r} differs from another only in case, which Azure ignores; remove one"
            )
        if not re.fullmatch(r"[^<>%&\\?/]{1,128}", key) or len(value) > 256:
            raise refusal("invalid", f"the tag {key!r} is too long for Azure, or has one of <>%&\\?/ in its key")
    if len(marks) + len(tags) > MAX_TAGS:
        raise refusal(
            "invalid", f"Azure has room for {MAX_TAGS - len(marks)} tags, and there are {len(tags)}; remove some"
        )
    return {**tags, **marks}
