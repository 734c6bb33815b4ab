"""Orders fleets by the cheapest machine that each could launch for a job."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from math import inf
from operator import itemgetter, or_

from reconciler.core.model.locations import Locations, common_locations
from reconciler.core.scheduler.availability import Availability, OfferQuery
from reconciler.core.scheduler.fleet_capacity import FleetCapacity
from reconciler.core.scheduler.needs import Need
from reconciler.core.selection.combine import without_amounts
from reconciler.core.selection.requirements import Requirement
from reconciler.spec.fields.ranges import Range
from reconciler.spec.fleets import Blocks

# A price or a lower bound on it, and the fleet with its name, which breaks ties.
Priced = tuple[float, str, FleetCapacity]


@dataclass(eq=False, slots=True)
class Family:
    """Fleets that ask for the same hardware, split alike. None has an offer outside `mask`."""

    fleets: tuple[FleetCapacity, ...]
    mask: int
    masks: list[int]  # of each


class Prices:
    """The cheapest launch in a fleet, and lower bounds on it that are far quicker to find."""

    def __init__(self, availability: Availability) -> None:
        self._availability, self._least = availability, availability.index.least_price
        self.freed = 0  # how often repacking has given a full fleet a slot back
        self._masks: dict[Requirement, int] = {}
        self._distinct: dict[int, int] = {}  # one object for all equal masks, so that its id stands for it
        self._families: dict[tuple[FleetCapacity, ...], Family] = {}
        self._suiting: dict[tuple[Need, Blocks, bool], int] = {}
        self._bounds: dict[tuple[Family, int], list[Priced]] = {}
        self._prices: dict[tuple[FleetCapacity, Need, Locations], float] = {}

    def cheapest(self, fleet: FleetCapacity, need: Need, locations: Locations = None) -> float:
        if zone := fleet.cluster_zone:
            locations = common_locations(locations, zone)
        if (price := self._prices.get((fleet, need, locations))) is None:
            availability = self._availability
            query = availability.query(fleet, need) if fleet.kind == "cloud" else None
            offer = (
                availability.cheapest_launch(fleet, need, query, locations) if isinstance(query, OfferQuery) else None
            )
            price = self._prices[fleet, need, locations] = offer.price if offer else inf
        return price

    def families(self, fleets: Iterable[FleetCapacity]) -> list[Family]:
        alike: defaultdict[object, list[FleetCapacity]] = defaultdict(list)
        for fleet in fleets:
            alike[fleet.requirement.shape, fleet.blocks, fleet.requirement.reservation].append(fleet)
        return [self.family(*members) for members in alike.values()]

    def family(self, *fleets: FleetCapacity) -> Family:
        if fleets not in self._families:
            masks = [self._alone(fleet.requirement) for fleet in fleets]
            self._families[fleets] = Family(fleets, reduce(or_, masks), masks)
        return self._families[fleets]

    def family_bound(self, family: Family, need: Need) -> float:
        """What both sides allow, each allows alone."""
        suiting = self._suits(need, family.fleets[0])
        return 0.0 if suiting is None else self._least(family.mask & suiting)

    def lower_bounds(self, family: Family, need: Need) -> list[Priced]:
        """In order. Leaves out the fleets that certainly have no offer."""
        if (suiting := self._suits(need, family.fleets[0])) is None:
            return sorted((0.0, fleet.name, fleet) for fleet in family.fleets)
        if (found := self._bounds.get(key := (family, id(suiting)))) is None:
            distinct = dict(zip(map(id, family.masks), family.masks, strict=True))
            least = {number: self._least(mask & suiting) for number, mask in distinct.items()}
            bounds = zip(map(least.__getitem__, map(id, family.masks)), family.fleets, strict=True)
            found = self._bounds[key] = sorted([(bound, one.name, one) for bound, one in bounds if bound < inf])
        return found

    def _suits(self, need: Need, fleet: FleetCapacity) -> int | None:
        """The offers that the job could have in a fleet of this family. None: a reservation decides."""
        availability, run = self._availability, need.requirement
        if run.reservation or fleet.requirement.reservation:
            return None
        blocks = 1 if run.multinode else fleet.blocks
        names_arch = bool(run.shape.arch or fleet.requirement.shape.arch)
        if (mask := self._suiting.get((need, blocks, names_arch))) is None:
            mask = self._alone(run if blocks == 1 else without_amounts(run)) & availability.available
            mask &= availability.splitting(blocks, run.shape)
            if not names_arch:
                mask &= availability.index.by_arch.get("x86", 0)
            mask = self._suiting[need, blocks, names_arch] = self._distinct.setdefault(mask, mask)
        return mask

    def _alone(self, requirement: Requirement) -> int:
        if requirement not in self._masks:
            # An open minimum becomes 0 when combined, which lets machines without GPUs through.
            count = requirement.shape.gpu_count
            shape = requirement.shape._replace(gpu_count=Range(count.min or 0, count.max))
            loosest = requirement._replace(shape=shape, disk=requirement.disk or Range(0))
            mask = self._availability.matching(loosest)
            self._masks[requirement] = self._distinct.setdefault(mask, mask)
        return self._masks[requirement]


class LaunchRanking:
    """Orders launches as `rank` does.

    A family is looked into, and a fleet's exact price worked out, only when its lower bound comes first. A fleet that
    is found full is dropped, until repacking gives one a slot back.
    """

    def __init__(self, prices: Prices, families: list[Family], need: Need, locations: Locations) -> None:
        self._prices, self._need, self._places = prices, need, locations
        bounds = [(prices.family_bound(family, need), family) for family in families]
        self._families = [one for one in bounds if one[0] < inf]
        self._everyone: list[FleetCapacity] | None = None
        self._ranked: list[FleetCapacity] = []
        self._rest, self._freed = self._by_price(), prices.freed

    def with_slots(self) -> Iterator[FleetCapacity]:
        if self._freed < self._prices.freed:
            self._ranked.clear()
            self._rest, self._freed = self._by_price(), self._prices.freed
        ranked, position = self._ranked, 0
        while position < len(ranked) or self._rank_next():
            if (fleet := ranked[position]).slots > 0:
                yield fleet
                position += 1
            else:
                del ranked[position]

    def everyone(self) -> list[FleetCapacity]:
        if self._everyone is None:
            bounds = (self._prices.lower_bounds(family, self._need) for _, family in self._families)
            priced = [(self._price(fleet), name, fleet) for _, name, fleet in chain.from_iterable(bounds)]
            self._everyone = [fleet for price, _, fleet in sorted(priced) if price < inf]
        return self._everyone

    def _price(self, fleet: FleetCapacity) -> float:
        return self._prices.cheapest(fleet, self._need, self._places)

    def _rank_next(self) -> bool:
        if fleet := next(self._rest, None):
            self._ranked.append(fleet)
        return fleet is not None

    def _by_price(self) -> Iterator[FleetCapacity]:
        priced: list[Priced] = []
        alone = [(bound, one.fleets[0].name, one.fleets[0]) for bound, one in self._families if len(one.fleets) == 1]
        several = [self._by_bound(bound, one) for bound, one in self._families if len(one.fleets) > 1]
        for bound, name, fleet in heapq.merge(sorted(alone), *several) if several else sorted(alone):
            while priced and priced[0] < (bound, name):
                yield heapq.heappop(priced)[2]
            if fleet and fleet.slots > 0 and (price := self._price(fleet)) < inf:
                heapq.heappush(priced, (price, name, fleet))
        yield from map(itemgetter(2), sorted(priced))

    def _by_bound(self, bound: float, family: Family) -> Iterator[tuple[float, str, FleetCapacity | None]]:
        yield bound, "", None  # stands for all of them until its turn comes
        for one in self._prices.lower_bounds(family, self._need):
            if one[2].slots > 0:
                yield one
