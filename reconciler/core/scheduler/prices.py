"""Orders fleets by the cheapest machine that each could launch for a job."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import inf
from operator import itemgetter
from typing import NamedTuple

from reconciler.core.model.locations import Locations, common_locations
from reconciler.core.scheduler.availability import Availability, OfferQuery
from reconciler.core.scheduler.fleet_capacity import FleetCapacity
from reconciler.core.scheduler.needs import Need
from reconciler.core.selection.combine import without_amounts
from reconciler.core.selection.index import union
from reconciler.core.selection.requirements import Requirement
from reconciler.spec.fields.ranges import Range
from reconciler.spec.fleets import Blocks


class Family(NamedTuple):
    """Fleets that ask for the same hardware, split alike. None has an offer outside `mask`."""

    fleets: list[FleetCapacity]
    mask: int


class Prices:
    """The cheapest launch in a fleet, and lower bounds on it that are far quicker to find."""

    def __init__(self, availability: Availability) -> None:
        self._availability, self._least = availability, availability.index.least_price
        self.freed: list[FleetCapacity] = []  # each time that repacking has given a full one a slot back
        self._masks: dict[Requirement, int] = {}
        self._fleet_masks: dict[FleetCapacity, int] = {}
        self._distinct: dict[int, int] = {}  # many fleets allow the same offers, and those share one mask
        self._suiting: dict[tuple[Need, Blocks, bool], int] = {}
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
            alike[fleet.requirement.shape, fleet.document.blocks, fleet.requirement.reservation].append(fleet)
        return [Family(members, union(map(self._mask_of, members))) for members in alike.values()]

    def _mask_of(self, fleet: FleetCapacity) -> int:
        if fleet not in self._fleet_masks:
            mask = self._alone(fleet.requirement)
            self._fleet_masks[fleet] = self._distinct.setdefault(mask, mask)
        return self._fleet_masks[fleet]

    def family_bound(self, family: Family, need: Need) -> float:
        """What both sides allow, each allows alone."""
        suiting = self._suits(need, family.fleets[0])
        return 0.0 if suiting is None else self._least(family.mask & suiting)

    def lower_bounds(self, alike: Sequence[FleetCapacity], need: Need) -> list[tuple[float, FleetCapacity]]:
        """For fleets of one family. Leaves out those that certainly have no offer."""
        if not alike or (suiting := self._suits(need, alike[0])) is None:
            return [(0.0, fleet) for fleet in alike]
        bounds: dict[int, float] = {}
        found = []
        for fleet in alike:
            mask = self._fleet_masks[fleet]
            if (bound := bounds.get(id(mask))) is None:
                bound = bounds[id(mask)] = self._least(mask & suiting)
            if bound < inf:
                found.append((bound, fleet))
        return found

    def _suits(self, need: Need, fleet: FleetCapacity) -> int | None:
        """The offers that the job could have in a fleet of this family. None: a reservation decides."""
        availability, run = self._availability, need.requirement
        if run.reservation or fleet.requirement.reservation:
            return None
        blocks = 1 if run.multinode else fleet.document.blocks
        names_arch = bool(run.shape.arch or fleet.requirement.shape.arch)
        if (mask := self._suiting.get((need, blocks, names_arch))) is None:
            mask = self._alone(run if blocks == 1 else without_amounts(run)) & availability.available
            mask &= availability.splitting(blocks, run.shape)
            if not names_arch:
                mask &= availability.index.by_arch.get("x86", 0)
            self._suiting[need, blocks, names_arch] = mask
        return mask

    def _alone(self, requirement: Requirement) -> int:
        if requirement not in self._masks:
            # An open minimum becomes 0 when combined, which lets machines without GPUs through.
            count = requirement.shape.gpu_count
            shape = requirement.shape._replace(gpu_count=Range(count.min or 0, count.max))
            loosest = requirement._replace(shape=shape, disk=requirement.disk or Range(0))
            self._masks[requirement] = self._availability.matching(loosest)
        return self._masks[requirement]


# A price or a lower bound on it, the fleet's name, which of the two it is, and the fleet.
_Entry = tuple[float, str, bool, FleetCapacity]


class LaunchRanking:
    """Orders launches as `rank` does.

    A family is looked into, and a fleet's exact price worked out, only when its lower bound comes first. A fleet that
    is found full is dropped, until repacking gives it a slot back.
    """

    def __init__(self, prices: Prices, families: list[Family], need: Need, locations: Locations) -> None:
        self._prices, self._need, self._places = prices, need, locations
        bounds = [(prices.family_bound(family, need), family) for family in families]
        self._families = sorted([one for one in bounds if one[0] < inf], key=itemgetter(0))
        self._opened = 0
        self._queue: list[_Entry] = []
        self._ranked: list[_Entry] = []  # those that come before all of the queue
        self._dropped: set[FleetCapacity] = set()
        self._freed = len(prices.freed)
        self._everyone: list[FleetCapacity] | None = None

    def with_slots(self) -> Iterator[FleetCapacity]:
        if self._freed < len(self._prices.freed):
            self._take_back()
        ranked, position = self._ranked, 0
        while position < len(ranked) or self._rank_next():
            if (fleet := ranked[position][-1]).slots > 0:
                yield fleet
                position += 1
            else:
                del ranked[position]
                self._dropped.add(fleet)

    def everyone(self) -> list[FleetCapacity]:
        if self._everyone is None:
            bounds = (self._prices.lower_bounds(family.fleets, self._need) for _, family in self._families)
            priced = [(self._price(fleet), fleet.name, fleet) for _, fleet in chain.from_iterable(bounds)]
            self._everyone = [fleet for price, _, fleet in sorted(priced) if price < inf]
        return self._everyone

    def _price(self, fleet: FleetCapacity) -> float:
        return self._prices.cheapest(fleet, self._need, self._places)

    def _take_back(self) -> None:
        freed, self._freed = self._prices.freed[self._freed :], len(self._prices.freed)
        for fleet in freed:
            if fleet in self._dropped and fleet.slots > 0:
                self._dropped.remove(fleet)
                for entry in (*self._ranked, *self._entries([fleet])):
                    heapq.heappush(self._queue, entry)
                self._ranked.clear()

    def _rank_next(self) -> bool:
        queue, families = self._queue, self._families
        while queue or self._opened < len(families):
            if self._opened < len(families) and (not queue or families[self._opened][0] <= queue[0][0]):
                queue += self._entries(families[self._opened][1].fleets)
                heapq.heapify(queue)
                self._opened += 1
                continue
            _, name, exact, fleet = entry = heapq.heappop(queue)
            if exact:
                self._ranked.append(entry)
                return True
            if fleet.slots <= 0:
                self._dropped.add(fleet)
            elif (price := self._price(fleet)) < inf:
                heapq.heappush(queue, (price, name, True, fleet))
        return False

    def _entries(self, alike: list[FleetCapacity]) -> list[_Entry]:
        with_slots = [fleet for fleet in alike if fleet.slots > 0]
        if alike[0].shares_machines:  # no other fleet is repacked
            self._dropped |= set(alike).difference(with_slots)
        return [(bound, fleet.name, False, fleet) for bound, fleet in self._prices.lower_bounds(with_slots, self._need)]
