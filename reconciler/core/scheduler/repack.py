"""Chooses the launches of a fleet with blocks for all its new jobs together."""

from collections import defaultdict, deque
from collections.abc import Iterable
from functools import cache
from itertools import compress
from math import inf

from reconciler.core.model.machines import Offer
from reconciler.core.scheduler.availability import OfferQuery
from reconciler.core.scheduler.candidates import Candidate, PendingJob
from reconciler.core.scheduler.capacity import Capacity
from reconciler.core.scheduler.fleet_capacity import FleetCapacity
from reconciler.core.scheduler.needs import Need
from reconciler.core.selection.blocks import total_blocks
from reconciler.core.selection.index import union
from reconciler.core.selection.match import disk_for
from reconciler.core.selection.packing import Bin, cheapest_packing, fewest_bins
from reconciler.spec.runs import Service

Layout = list[tuple[Offer, list[PendingJob]]]


def is_movable(job: PendingJob) -> bool:
    """It can go on any machine that the catalog says suits it, beside any other such job."""
    wanted, run = job.need.requirement, job.demand.run
    pinned = wanted.multinode or wanted.zones is not None or wanted.reservation or job.locations is not None
    pinned = pinned or job.most_gpus < inf  # another machine might give it more
    capped_disk = wanted.disk is not None and wanted.disk.max is not None
    return not (pinned or capped_disk or isinstance(run, Service) or run.creation_policy == "reuse" or run.instances)


def can_repack(fleet: FleetCapacity) -> bool:
    return fleet.shares_machines and not fleet.requirement.reservation and not fleet.paused


def make_cheaper(capacity: Capacity, fleets: Iterable[FleetCapacity]) -> bool:
    """Whether any of them gets other machines."""
    fleets = list(filter(can_repack, fleets))
    return sum(_make_cheaper(capacity, fleet, len(fleets)) for fleet in fleets) > 0


def _make_cheaper(capacity: Capacity, fleet: FleetCapacity, batches: int) -> bool:
    candidates = [candidate for candidate in _movable_candidates(capacity, fleet) if not candidate.for_fleet]
    jobs = [job for candidate in candidates for job in candidate.jobs]
    if len(jobs) < 2:
        return False
    layout = _pack(capacity, fleet, jobs, len(candidates) + fleet.slots - fleet.spares, cheaply=True, batches=batches)
    if layout is None or _price(layout) >= sum(candidate.offer.price for candidate in candidates) - 1e-9:
        return False
    _rebuild(capacity, fleet, candidates, layout)
    return True


def repack_for(capacity: Capacity, fleet: FleetCapacity, newcomer: PendingJob) -> bool:
    """Finds other machines for the jobs planned so far, so that one more fits within `nodes.max` and the budget."""
    candidates = _movable_candidates(capacity, fleet)
    jobs = [job for candidate in candidates for job in candidate.jobs]
    if not jobs:
        return False
    most = len(candidates) + fleet.slots - fleet.spares
    layout = _pack(capacity, fleet, [*jobs, newcomer], most, cheaply=capacity.budget < inf)
    if layout is None or not capacity.affords(_price(layout) - sum(candidate.offer.price for candidate in candidates)):
        return False
    _rebuild(capacity, fleet, candidates, layout)
    return True


def _movable_candidates(capacity: Capacity, fleet: FleetCapacity) -> list[Candidate]:
    """A job whose `max_price` covers a share but no whole machine stays where it is, and so do its neighbours."""

    @cache
    def can_launch(need: Need) -> bool:
        query = capacity.availability.query(fleet, need)
        return isinstance(query, OfferQuery) and query.mask & capacity.availability.available != 0

    planned = (candidate for candidate in fleet.planned if candidate.jobs and candidate.offer.image is None)
    return [one for one in planned if all(is_movable(job) and can_launch(job.need) for job in one.jobs)]


def _price(layout: Layout) -> float:
    return sum(offer.price for offer, _ in layout)


def _pack(
    capacity: Capacity, fleet: FleetCapacity, jobs: list[PendingJob], most: float, cheaply: bool, batches: int = 1
) -> Layout | None:
    availability = capacity.availability
    found = {need: availability.query(fleet, need) for need in dict.fromkeys(job.need for job in jobs)}
    queries = {need: query for need, query in found.items() if isinstance(query, OfferQuery)}
    if len(queries) < len(found):
        return None
    offers, bins = _bins(capacity, fleet, list(queries.values()))
    if not bins:
        return None
    # Jobs that take the same blocks in every bin are one kind, or the search would try each in the other's place.
    sizes_of = dict(zip(queries, zip(*(one.sizes for one in bins), strict=True), strict=True))
    kinds: defaultdict[tuple[int | None, ...], deque[PendingJob]] = defaultdict(deque)
    for job in jobs:
        kinds[sizes_of[job.need]].append(job)
    bins = [Bin(one.price, one.capacity, sizes) for one, sizes in zip(bins, zip(*kinds, strict=True), strict=True)]
    counts = list(map(len, kinds.values()))
    max_bins = None if most == inf else int(most)
    packing = cheapest_packing(counts, bins, max_bins, batches) if cheaply else fewest_bins(counts, bins)
    if packing is None or len(packing) > most:
        return None
    layout: Layout = []
    for choice, taken in packing:
        assigned = [queue.popleft() for queue, count in zip(kinds.values(), taken, strict=True) for _ in range(count)]
        offer, wanted = offers[choice], {queries[job.need].machine.disk for job in assigned}
        disk = max(disk_for(offer, size, availability.backends) or 0 for size in wanted)
        layout.append((offer.with_disk(disk), assigned))
    return layout


def _bins(capacity: Capacity, fleet: FleetCapacity, queries: list[OfferQuery]) -> tuple[list[Offer], list[Bin]]:
    """The cheapest offer for each number of blocks and each way in which the jobs fit into those."""
    availability, index, offers, bins = capacity.availability, capacity.availability.index, [], []
    masks = list(dict.fromkeys(one.mask for one in queries))
    kinds = [(masks.index(one.mask), availability.sizes(one.blocks, one.share)) for one in queries]
    # Jobs share a machine that is a container only if they have one image, which the packing does not know of.
    left = union(masks) & availability.available & ~index.containers
    least: dict[tuple[int, tuple[int | None, ...]], float] = {}
    while left:
        hardware = next(index.cheapest_first(left)).hardware
        offered = index.by_hardware[hardware] & left
        left ^= offered
        total = total_blocks(hardware, fleet.blocks) or 1
        for part, suited in _told_apart(offered, masks):
            sizes = tuple([table[hardware] if suited[mask] else None for mask, table in kinds])
            if least.get((total, sizes), inf) <= index.least_price(part):
                continue  # the catalog's price is that of the cheapest zone
            query = next(compress(queries, sizes))
            if offer := next(availability.launches(fleet, query, fleet.cluster_zone, part), None):
                offers.append(offer._replace(hardware=hardware))  # with no disk chosen yet
                bins.append(Bin(offer.price, total, sizes))
                least.setdefault((total, sizes), offer.price)
    return offers, bins


def _told_apart(offers: int, masks: list[int]) -> list[tuple[int, list[bool]]]:
    """Splits the offers until each part is wholly in or out of every mask, and says which. The cheapest is first."""
    parts: list[tuple[int, list[bool]]] = [(offers, [])]
    for mask in masks:
        for position, (part, suited) in enumerate(list(parts)):
            if (inside := part & mask) and inside != part:
                parts[position] = inside, suited
                parts.append((part ^ inside, [*suited, False]))
            suited.append(inside != 0)
    return sorted(parts, reverse=True)


def _rebuild(capacity: Capacity, fleet: FleetCapacity, candidates: list[Candidate], layout: Layout) -> None:
    for candidate in candidates:
        for job in list(candidate.jobs):
            capacity.unassign(job)
        if candidate.for_fleet:
            capacity.drop(candidate)
    for offer, jobs in layout:
        query = capacity.availability.query(fleet, jobs[0].need)
        assert isinstance(query, OfferQuery)
        capacity.assign_to_new(fleet, query, offer, jobs)
