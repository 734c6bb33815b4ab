"""Chooses the launches of a fleet with blocks for all its new jobs together."""

from collections import defaultdict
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


def make_cheaper(capacity: Capacity, fleet: FleetCapacity) -> bool:
    candidates = [candidate for candidate in _movable_candidates(capacity, fleet) if not candidate.for_fleet]
    jobs = [job for candidate in candidates for job in candidate.jobs]
    if len(jobs) < 2:
        return False
    layout = _pack(capacity, fleet, jobs, len(candidates) + fleet.slots - fleet.spares, cheaply=True)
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

    def can_move(job: PendingJob) -> bool:
        query = capacity.availability.query(fleet, job.need)
        return is_movable(job) and isinstance(query, OfferQuery) and query.mask & capacity.availability.available != 0

    planned = (candidate for candidate in fleet.planned if candidate.jobs and candidate.offer.image is None)
    return [candidate for candidate in planned if all(map(can_move, candidate.jobs))]


def _price(layout: Layout) -> float:
    return sum(offer.price for offer, _ in layout)


def _pack(
    capacity: Capacity, fleet: FleetCapacity, jobs: list[PendingJob], most: float, cheaply: bool
) -> Layout | None:
    queues: defaultdict[Need, list[PendingJob]] = defaultdict(list)
    for job in jobs:
        queues[job.need].append(job)
    queries = [found for need in queues if isinstance(found := capacity.availability.query(fleet, need), OfferQuery)]
    if len(queries) < len(queues):
        return None
    offers, bins = _bins(capacity, fleet, queries)
    counts = [len(queue) for queue in queues.values()]
    packing = (
        cheapest_packing(counts, bins, None if most == inf else int(most)) if cheaply else fewest_bins(counts, bins)
    )
    if packing is None or len(packing) > most:
        return None
    layout: Layout = []
    for choice, taken in packing:
        assigned = [queue.pop(0) for queue, number in zip(queues.values(), taken, strict=True) for _ in range(number)]
        offer, wanted = offers[choice], (one.machine.disk for one in compress(queries, taken))
        disk = max(disk_for(offer, size, capacity.availability.backends) or 0 for size in wanted)
        layout.append((offer.with_disk(disk), assigned))
    return layout


def _bins(capacity: Capacity, fleet: FleetCapacity, queries: list[OfferQuery]) -> tuple[list[Offer], list[Bin]]:
    """One bin for each hardware and each set of jobs that some offer of it suits: the cheapest such offer."""
    availability, offers, bins = capacity.availability, [], []
    # Jobs share a machine that is a container only if they have one image, which the packing does not know of.
    wanted = union(one.mask for one in queries) & availability.available & ~availability.index.containers
    size_tables = [availability.sizes(one.blocks, one.share) for one in queries]
    for hardware in availability.index.in_order(set().union(*size_tables)):
        if not (offered := availability.index.by_hardware[hardware] & wanted):
            continue
        total = total_blocks(hardware, fleet.document.blocks) or 1
        sizes = [table.get(hardware) for table in size_tables]
        parts, masks = [offered], [one.mask & offered for one in queries]
        for mask in (mask for mask in masks if mask and mask != offered):
            parts = [half for part in parts for half in (part & mask, part & ~mask) if half]
        for part in sorted(parts, reverse=True):
            suited = [mask != 0 and (part == offered or mask & part != 0) for mask in masks]
            if offer := next(availability.launches(fleet, queries[suited.index(True)], fleet.cluster_zone, part), None):
                offers.append(offer._replace(hardware=hardware))  # with no disk chosen yet
                fitting = tuple(size if ok else None for size, ok in zip(sizes, suited, strict=True))
                bins.append(Bin(offer.price, total, fitting))
    return offers, bins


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
