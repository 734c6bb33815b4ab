"""Machines as placement sees them: those we have and those we plan, with the blocks each has free."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.core.model.machines import Offer
from reconciler.core.model.records import Instance
from reconciler.core.placement.needs import Need, Place, Places, blocks_on
from reconciler.core.runs.demands import Demand, Member


@dataclass(eq=False, slots=True)
class Tenant:
    """One job, looking for a room or seated in one."""

    demand: Demand
    member: Member
    need: Need
    places: Places = None
    room: "Room | None" = None
    blocks: int = 0
    port: int | None = None


@dataclass(eq=False, slots=True)
class Room:
    fleet: str
    offer: Offer  # with its disk and its one zone
    total: int
    free: int
    reservation: str | None = None
    instance: Instance | None = None  # None: planned
    for_fleet: bool = False  # planned to fill the fleet, whether or not a job comes
    ports: set[int] = field(default_factory=set)
    tenants: list[Tenant] = field(default_factory=list)

    @property
    def place(self) -> Place:
        return Place(self.offer.backend, self.offer.region, self.offer.zones[0] if self.offer.zones else None)

    @property
    def is_ready(self) -> bool:
        return self.instance is not None and self.instance.phase == "ready"

    @property
    def is_spare(self) -> bool:
        """Planned for the fleet and still empty, so a launch for a job can take its place."""
        return self.for_fleet and not self.tenants


class Rack(NamedTuple):
    """Rooms that suit the same jobs."""

    fleet: str
    offer: Offer
    total: int
    reservation: str | None
    ready: bool


def _rack_of(room: Room) -> Rack:
    return Rack(room.fleet, room.offer, room.total, room.reservation, room.is_ready)


@dataclass(eq=False, slots=True)
class Shelves:
    """One rack's open rooms, by how many blocks they have free. The inner mappings are ordered sets."""

    rack: Rack
    by_free: dict[int, dict[Room, None]] = field(default_factory=dict)

    def fullest(self, blocks: int, accepts: Callable[[Room], bool]) -> Room | None:
        rooms = (room for free in sorted(self.by_free) if free >= blocks for room in self.by_free[free])
        return next(filter(accepts, rooms), None)


@dataclass(slots=True)
class _Search:
    """What one need has learned so far."""

    seen: int = 0
    blocks: dict[Shelves, int | None] = field(default_factory=dict)
    by_fleet: defaultdict[str, dict[Shelves, int]] = field(default_factory=lambda: defaultdict(dict))


class Vacancies:
    """The open rooms. Each need is matched against each rack once, however many jobs and machines there are."""

    def __init__(self) -> None:
        self._shelves: dict[Rack, Shelves] = {}
        self._openings: list[Shelves] = []
        self._searches: defaultdict[Need, _Search] = defaultdict(_Search)

    def open(self, room: Room) -> None:
        if not room.free:
            return
        rack = _rack_of(room)
        shelves = self._shelves.get(rack) or self._shelves.setdefault(rack, Shelves(rack))
        if room.free > max(shelves.by_free, default=0):
            self._openings.append(shelves)
        shelves.by_free.setdefault(room.free, {})[room] = None

    def close(self, room: Room) -> None:
        shelves = self._shelves.get(_rack_of(room))
        if shelves and room in (rooms := shelves.by_free.get(room.free, {})):
            del rooms[room]
            if not rooms:
                del shelves.by_free[room.free]

    def seat(self, tenant: Tenant, room: Room, blocks: int, port: int | None) -> None:
        self.close(room)
        tenant.room, tenant.blocks, tenant.port = room, blocks, port
        room.tenants.append(tenant)
        room.free -= blocks
        room.ports |= {port} if port else set()
        self.open(room)

    def unseat(self, tenant: Tenant) -> None:
        if room := tenant.room:
            self.close(room)
            room.tenants.remove(tenant)
            room.free += tenant.blocks
            room.ports -= {tenant.port}
            tenant.room = None
            self.open(room)

    def fleets_for(self, need: Need) -> list[str]:
        """The fleets that may have room for this need."""
        return list(self._search(need).by_fleet)

    def shelves_for(self, need: Need, fleet: str) -> Iterator[tuple[Shelves, int]]:
        """The fleet's racks that have room for this need, and the blocks it takes in each."""
        by_fleet = self._search(need).by_fleet
        found = by_fleet.get(fleet, {})
        for shelves, blocks in list(found.items()):
            if max(shelves.by_free, default=0) >= blocks:
                yield shelves, blocks
            else:
                del found[shelves]
        if not found:
            by_fleet.pop(fleet, None)

    def _search(self, need: Need) -> _Search:
        search = self._searches[need]
        for shelves in self._openings[search.seen :]:
            if not shelves.by_free:
                continue
            rack = shelves.rack
            if shelves not in search.blocks:
                search.blocks[shelves] = blocks_on(rack.offer, rack.total, rack.reservation, need.requirement)
            if blocks := search.blocks[shelves]:
                search.by_fleet[rack.fleet][shelves] = blocks
        search.seen = len(self._openings)
        return search
