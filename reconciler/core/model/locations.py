"""Where machines and disks are."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from reconciler.core.model.machines import Offer


class Region(NamedTuple):
    """Keeps its backend's spelling, and compares in any case: files, catalogs and APIs each have their own."""

    backend: str
    name: str  # `*` is all of the backend, and an engine's only region has no name

    def __eq__(self, other: object) -> bool:
        match other:
            case (str(backend), str(name)):
                return self.backend == backend and self.name.lower() == name.lower()
        return False

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.backend, self.name.lower()))


class Location(NamedTuple):
    backend: str
    region: str
    zone: str | None  # None: not known, which passes for any

    def meets(self, other: "Location") -> bool:
        same_zone = self.zone is None or other.zone is None or self.zone.lower() == other.zone.lower()
        return same_zone and self.backend == other.backend and self.region.lower() == other.region.lower()


def region_of(located: Location | Offer) -> Region:
    return _region(located.backend, located.region)


_region = lru_cache(maxsize=1024)(Region)  # it is asked of every machine at every stage


def regions_of(offers: Iterable[Offer]) -> set[Region]:
    return {Region(*spelling) for spelling in {(offer.backend, offer.region) for offer in offers}}


# Where a machine has to be. None is anywhere.
Locations = tuple[Location, ...] | None


def within(location: Location, locations: Locations) -> bool:
    return locations is None or any(location.meets(allowed) for allowed in locations)


def common_locations(one: Locations, other: Locations) -> Locations:
    if one is None or other is None:
        return other if one is None else one
    return tuple(dict.fromkeys(a if a.zone else b for a in one for b in other if a.meets(b)))


def zone_is_in(zone: str, region: str) -> bool:
    """A zone is named by adding to its region's name."""
    return zone.lower().startswith(region.lower()) and not zone[len(region) :][:1].isdigit()
