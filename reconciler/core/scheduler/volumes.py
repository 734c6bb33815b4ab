"""Picks a new volume's zone, which fixes for good where its runs can go, and gives each disk to one job at a time."""

from reconciler.core.derived.backends import facts_of, is_engine, mounts_at_launch
from reconciler.core.derived.members import Mount, groups_of, mounts_of, node_count, runs_by_volume, volume_names
from reconciler.core.draft import PlanDraft
from reconciler.core.model.locations import Location, Locations, Region, common_locations, region_of
from reconciler.core.model.reasons import Reason
from reconciler.core.model.records import VolumeRecord
from reconciler.core.model.reports import RegionStock, ReservationReport
from reconciler.core.scheduler.availability import OfferQuery
from reconciler.core.scheduler.candidates import PendingJob
from reconciler.core.scheduler.capacity import Capacity
from reconciler.core.scheduler.needs import blocks_on, need_of
from reconciler.core.volumes.mounts import choose_volumes, holders, is_shared, is_usable, location_of
from reconciler.spec.runs import Run
from reconciler.spec.volumes import Volume


def choose_zone(capacity: Capacity, volume: Volume) -> str | None:
    draft, region = capacity.draft, Region(volume.backend, volume.region or "")
    runs = runs_by_volume(draft.desired).get(volume.name, [])
    companions = (draft.volumes.get(name) for run in runs for name in sorted(volume_names(run)))
    zones = [one.request.zone for one in companions if one and one.region == region]
    zones += [_zone_for(capacity, run, region) for run in runs[:1]]
    if isinstance(stock := draft.world.stock.get(region), RegionStock):
        zones += sorted(stock.zones)
    return next(filter(None, zones), None)


def _zone_for(capacity: Capacity, run: Run, region: Region) -> str | None:
    need = need_of(groups_of(run)[0], node_count(run) > 1, capacity.draft.desired)
    fleets = [
        fleet
        for fleet in capacity.fleets.values()
        if fleet.kind == "cloud" and fleet.name in (run.fleets or capacity.fleets)
    ]
    for instance in (instance for fleet in fleets for instance in fleet.instances if not capacity.why_closed(instance)):
        here = instance.region == region
        if here and blocks_on(instance.offer, instance.total_blocks, instance.reservation, need.requirement):
            return instance.zone
    queries = [
        (fleet, one) for fleet in fleets if isinstance(one := capacity.availability.query(fleet, need), OfferQuery)
    ]
    # A reservation that is full, or yet to open, has no offer today and is still where the run will go.
    for _, one in queries:
        held = capacity.draft.world.reservations.get((region.backend, one.machine.reservation or ""))
        if isinstance(held, ReservationReport) and Region(region.backend, held.region) == region:
            return held.zone
    there = (Location(*region, None),)
    offers = (
        next(capacity.availability.launches(fleet, one, fleet.cluster_zone or there), None) for fleet, one in queries
    )
    cheapest = min((offer for offer in offers if offer and region_of(offer) == region), default=None)
    return cheapest.zones[0] if cheapest and cheapest.zones else None


class DiskHolders:
    """Keeps a disk from being promised to two jobs."""

    def __init__(self, draft: PlanDraft) -> None:
        self._draft = draft
        self._holders = holders(draft)

    def locate(self, jobs: list[PendingJob]) -> Reason | None:
        """Sets the locations where each job can run, or says why there are none."""
        if not jobs[0].demand.run.volumes:
            return None
        named: set[str] = set()
        for job in jobs:
            mounts = mounts_of(job.demand.run, job.member.rank)
            if reason := self._unusable(mounts, named):
                return reason
            locations: Locations = None
            for mount in mounts:
                locations = common_locations(locations, self._open_locations(mount))
            if locations == ():
                return self._why_nowhere(mounts)
            job.locations = locations
            if reason := self._note_at_launch(job, mounts):
                return reason
        return None

    def _note_at_launch(self, job: PendingJob, mounts: tuple[Mount, ...]) -> Reason | None:
        desired = self._draft.desired
        first = (volume for mount in mounts for volume in self._by_location(mount).values())
        volumes = list({one.name: one for one in first if mounts_at_launch(desired, one.backend)}.values())
        job.at_launch = tuple((one.backend, one.request) for one in volumes)
        for volume in volumes:
            facts, together = facts_of(desired, volume.backend).volumes, sum(o.region == volume.region for o in volumes)
            if facts and facts.most_per_machine is not None and together > facts.most_per_machine:
                message = (
                    f"it has {together} volumes on {volume.backend}, where a machine takes {facts.most_per_machine}"
                )
                return Reason("volume-conflict", message, stuck=True)
            if volume.phase != "active":
                return Reason("volume-unavailable", f"volume {volume.name} has to exist before its machine is launched")
        return None

    def take(self, jobs: list[PendingJob]) -> None:
        for job in jobs:
            if job.candidate and (run := job.demand.run).volumes:
                chosen = choose_volumes(self._draft, run, job.member.rank, job.candidate.location)
                self._holders |= {name: run.name for name, _ in chosen if not is_shared(self._draft, name)}

    def _unusable(self, mounts: tuple[Mount, ...], named: set[str]) -> Reason | None:
        draft = self._draft
        for name in (name for mount in mounts for name in mount.alternatives):
            volume = draft.volumes.get(name)
            if name not in draft.desired.volumes:
                return Reason("volume-missing", f"there is no volume named {name}", stuck=True)
            if volume is None or not is_usable(volume):
                waiting = draft.waiting.get(f"volume/{name}")
                why = waiting.message if waiting else (volume and volume.problem) or "it does not exist yet"
                stuck = waiting.stuck if waiting else bool(volume and volume.problem)
                return Reason("volume-unavailable", f"volume {name}: {why}", stuck)
            if name in named and not (is_engine(draft.desired, volume.backend) or is_shared(draft, name)):
                return Reason("volume-conflict", f"volume {name} attaches to one job, and is asked for twice", True)
            named.add(name)
        return None

    def _why_busy(self, volume: VolumeRecord) -> str | None:
        if holder := self._holders.get(volume.name):
            return f"{holder} has it"
        if volume.attachment == "detaching":
            return f"it is still detaching after {volume.holder or 'its last use'}"
        return f"it is attached to {volume.attached_to}" if volume.attachment else None

    def _by_location(self, mount: Mount) -> dict[Location, VolumeRecord]:
        """A zone's first alternative is the one that would be mounted there, so it alone counts."""
        first: dict[Location, VolumeRecord] = {}
        for volume in (self._draft.volumes[name] for name in mount.alternatives):
            first.setdefault(location_of(volume), volume)
        return first

    def _open_locations(self, mount: Mount) -> tuple[Location, ...]:
        return tuple(location for location, volume in self._by_location(mount).items() if not self._why_busy(volume))

    def _why_nowhere(self, mounts: tuple[Mount, ...]) -> Reason:
        volumes = [[self._draft.volumes[name] for name in mount.alternatives] for mount in mounts]
        locations: Locations = None
        for alternatives in volumes:
            locations = common_locations(locations, tuple(map(location_of, alternatives)))
        everyone = [volume for alternatives in volumes for volume in alternatives]
        if locations == ():
            zones = ", ".join(
                f"{one.name} is in {one.request.zone or one.request.region or one.backend}" for one in everyone
            )
            return Reason("volume-conflict", f"its volumes are not in one zone: {zones}", stuck=True)
        busy = (f"volume {volume.name}: {why}" for volume in everyone if (why := self._why_busy(volume)))
        return Reason("volume-busy", "; ".join(busy))
