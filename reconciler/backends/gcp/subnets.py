"""Which subnet machines join in each region."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from reconciler.backends.gcp.api import Api
from reconciler.backends.gcp.errors import Fault, refusal
from reconciler.backends.gcp.names import leaf, path
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import Unreadable
from reconciler.spec.settings import GcpSettings

# Other purposes are for load balancers and the like, and hold no machines.
_FOR_MACHINES = ("", "PRIVATE", "PRIVATE_RFC_1918")


@dataclass(frozen=True, slots=True)
class Subnet:
    path: str
    network: str  # its path
    shared: bool  # it belongs to another project


@dataclass(frozen=True, slots=True)
class Subnets:
    by_region: Mapping[str, Subnet]
    gaps: Mapping[str, Unreadable]

    def of(self, region: str) -> Subnet | None:
        if region in self.gaps:
            raise Fault(Unknown(self.gaps[region].message))
        return self.by_region.get(region)


def missing_in(region: str) -> str:
    return f"there is no subnet to use in {region}; make one, or set backends.gcp.network or subnets"


def look_up(api: Api, settings: GcpSettings) -> Subnets:
    wanted = [path(subnet) for subnet in settings.subnets or ()]
    network = path(settings.network or ("" if wanted else "default"))
    owners = (re.match(r"projects/([^/]+)/", name) for name in (network, *wanted))
    host = next((owner[1] for owner in owners if owner), api.project)

    listing = api.everywhere("Subnetworks", "subnetworks", project=host)
    usable = [
        subnet
        for subnet in sorted(listing.items, key=lambda subnet: subnet.name)
        if subnet.purpose in _FOR_MACHINES and (not network or leaf(subnet.network) == leaf(network))
    ]
    chosen = [] if wanted else usable
    for name in wanted:
        matches = [subnet for subnet in usable if subnet.self_link.endswith(f"/{name}")]
        if not matches and not listing.gaps:
            place = f"the network {network}" if network else f"the project {host}"
            raise refusal("invalid", f"{place} has no subnet {name}; correct backends.gcp.subnets")
        chosen += matches
    if not chosen and not listing.gaps:
        raise refusal("invalid", f"the project {host} has no network {network} with subnets; set backends.gcp.network")

    by_region: dict[str, Subnet] = {}
    for found in chosen:
        by_region.setdefault(
            leaf(found.region), Subnet(path(found.self_link), path(found.network), shared=host != api.project)
        )
    return Subnets(by_region, listing.gaps)
