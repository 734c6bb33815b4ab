"""The schedule under construction: every candidate, the jobs assigned to it, and what it all costs."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial
from itertools import count
from math import inf

from reconciler.core.derived.fleet_kinds import fleet_named, nodes_of
from reconciler.core.draft import PlanDraft
from reconciler.core.fleets.health import barring_fault, described, fault_among
from reconciler.core.fleets.other_deployments import held_by_others
from reconciler.core.model.locations import Locations, common_locations, within
from reconciler.core.model.machines import Offer
from reconciler.core.model.reasons import Reason
from reconciler.core.model.records import Instance
from reconciler.core.scheduler.availability import Availability, OfferQuery
from reconciler.core.scheduler.candidates import Candidate, PendingJob
from reconciler.core.scheduler.fleet_capacity import FleetCapacity, capacity_of
from reconciler.core.scheduler.free_index import FreeIndex
from reconciler.core.scheduler.holds import Holds
from reconciler.core.scheduler.needs import blocks_on
from reconciler.core.scheduler.why_no_launch import why_no_launch
from reconciler.core.selection.blocks import needed_blocks, total_blocks
from reconciler.core.selection.combine import Conflict
from reconciler.core.selection.index import OfferIndex
from reconciler.spec.profiles import InstanceSelector
from reconciler.spec.runs import Service

_ROUNDING = 1e-9


def hourly_cost(instances: list[Instance]) -> float:
    return sum(instance.offer.price for instance in instances)


def why_out_of_use(instance: Instance) -> str | None:
    if not instance.in_service:
        return "it is being terminated" + (f": {instance.end_reason}" if instance.end_reason else "")
    if instance.draining or instance.cordon:
        return instance.draining or f"it is cordoned: {instance.cordon}"
    if instance.problem and (instance.phase == "ready" or not instance.is_cloud):
        return instance.problem
    return described(fault) if (fault := barring_fault(instance)) else None


class Capacity:
    def __init__(self, draft: PlanDraft, index: OfferIndex) -> None:
        self.draft = draft
        self.availability = Availability(draft, index)
        self.free_index, self.holds = FreeIndex(), Holds(draft.now)
        # The waiting runs that a cap holds back, and whether each may still be lined up behind its own kind.
        self.capped: dict[str, bool] = {}
        instances = draft.instances_by_fleet()
        names = sorted(draft.desired.fleets.keys() | draft.fleets.keys())
        documents = filter(None, (fleet_named(draft.desired, name) for name in names))
        self.fleets = {one.name: capacity_of(draft, one, instances[one.name]) for one in documents}
        budget = draft.desired.settings.budget.hourly
        self.budget = inf if budget is None else budget
        self.spent = hourly_cost(draft.present())  # a spare candidate is not in it until it gets a job
        self._detaching = {volume.attached_to for volume in draft.volumes.values() if volume.attachment == "detaching"}
        usable = (one for fleet in self.fleets.values() if not fleet.closed for one in fleet.instances)
        self.candidates = {one.id: self.candidate_of(one) for one in usable if not self.why_closed(one)}
        for candidate in self.candidates.values():
            self.free_index.open(candidate)

    @cached_property
    def _by_name(self) -> dict[str, list[Instance]]:
        """By whatever a run's `instances` may call them."""
        found = defaultdict(list)
        for instance in (one for fleet in self.fleets.values() for one in fleet.instances):
            for name in filter(None, {instance.name, *_addresses(instance)}):
                found[name].append(instance)
        return found

    def named_by(self, selectors: tuple[InstanceSelector, ...]) -> list[Instance]:
        names = (name for one in selectors for name in (one.name, one.hostname and one.hostname.lower()) if name)
        found = {one.id: one for name in names for one in self._by_name.get(name, ()) if is_selected(one, selectors)}
        return sorted(found.values(), key=lambda one: (one.fleet, one.number))

    def why_closed(self, instance: Instance) -> str | None:
        """Why a machine takes no new job, whatever the job."""
        world = self.draft.world
        if reason := why_out_of_use(instance):
            return reason
        if not instance.surveyed and instance.request is None:
            return "it has not been probed yet"
        if instance.is_cloud and not world.can_read(instance.region):
            return "its region cannot be read"
        if instance.cloud_id and instance.cloud_id in self._detaching:
            return "a volume is still detaching from it"
        return None

    def candidate_of(self, instance: Instance) -> Candidate:
        labels = [job.label for job in self.draft.live_jobs_on(instance)]
        gateways = (self.draft.desired.gateways.get(proxy.gateway) for proxy in instance.proxies)
        total = instance.total_blocks
        free = total - sum(label.blocks for label in labels)
        gpu_blocks = None
        if per_block := len(instance.gpu_ids) // total:
            unheld = set(instance.gpu_ids).difference(*(label.gpus for label in labels))
            free = min(free, len(unheld) // per_block)
            if theirs := held_by_others(instance):
                gpu_blocks = len(unheld - theirs) // per_block
        return Candidate(
            instance.fleet,
            instance.offer,
            total,
            max(free, 0),
            instance.reservation,
            instance,
            ports={label.port for label in labels if label.port}.union(*(one.ports for one in gateways if one)),
            gpu_blocks=gpu_blocks,
            runs_containers=not fault_among(instance, "container-engine"),
            volumes=instance.volumes,
        )

    def affords(self, price: float) -> bool:
        return price <= 0 or self.spent + price <= self.budget + _ROUNDING

    def over_budget(self, price: float) -> Reason:
        message = f"${price:.2f} an hour on top of ${self.spent:.2f} would pass the budget of ${self.budget:.2f}"
        return Reason("budget", message)

    def suits(self, fleet: FleetCapacity, job: PendingJob, candidate: Candidate, blocks: int) -> bool:
        """Besides its hardware and its room."""
        selectors = job.demand.run.instances
        suits = (
            within(candidate.location, common_locations(job.locations, fleet.cluster_zone))
            and port_in(candidate, job) != PORT_TAKEN
            and (candidate.runs_containers or not job.need.has_image)
            and candidate.has_volumes_for(job)
            and (not job.only_on or (candidate.instance is not None and candidate.instance.id in job.only_on))
            and (selectors is None or is_selected(candidate.instance, selectors))
        )
        if suits and candidate.gpus_in(blocks) > job.most_gpus:
            job.is_over_quota = True
            return False
        return suits

    def best_candidate(
        self, fleet: FleetCapacity, job: PendingJob, only: Callable[[Candidate, int], bool] | None = None
    ) -> tuple[Candidate, int] | None:
        """The cheapest that suits; among equals a ready one, and the fullest, so that others can idle out."""
        selectors = job.demand.run.instances
        if selectors is None and not self.free_index.may_hold(job.need, fleet.name):
            return None

        def accepts(blocks: int, candidate: Candidate) -> bool:
            return (
                (only is None or only(candidate, blocks))
                and self.suits(fleet, job, candidate, blocks)
                and candidate.has_gpus_for(job, blocks)
                and (not candidate.is_spare or self.affords(candidate.offer.price))
                and not self.holds.bars(candidate, blocks, job.demand.run)
            )

        if selectors is None:
            found = [
                (candidate, blocks)
                for bucket, blocks in self.free_index.buckets_for(job.need, fleet.name)
                if (candidate := bucket.fullest(blocks, partial(accepts, blocks)))
            ]
        else:
            named = (self.candidates.get(one.id) for one in self.named_by(selectors) if one.fleet == fleet.name)
            found = [
                (one, blocks)
                for one in filter(None, named)
                if (blocks := blocks_on(one.offer, one.total, one.reservation, job.need.requirement))
                and blocks <= one.free
                and accepts(blocks, one)
            ]
        return min(found, key=lambda one: _preference(one[0])) if found else None

    def assign(self, job: PendingJob, candidate: Candidate, blocks: int) -> None:
        if candidate.is_spare:
            self.fleets[candidate.fleet].add_spares(-1)
            self.spent += candidate.offer.price
        self.free_index.assign(job, candidate, blocks, port_in(candidate, job))

    def unassign(self, job: PendingJob) -> None:
        """A candidate that was planned for this job alone goes with it."""
        if (candidate := job.candidate) is None:
            return
        self.free_index.unassign(job)
        if candidate.is_spare:
            self.fleets[candidate.fleet].add_spares(1)
            self.spent -= candidate.offer.price
        elif candidate.instance is None and not candidate.jobs:
            self.drop(candidate)

    def plan(self, fleet: FleetCapacity, query: OfferQuery, offer: Offer, for_fleet: bool = False) -> Candidate:
        total = total_blocks(offer.hardware, fleet.blocks) or 1
        candidate = Candidate(fleet.name, offer, total, total, query.machine.reservation, for_fleet=for_fleet)
        fleet.add(candidate)
        self.availability.reserved[candidate.reservation] += 1
        if for_fleet:
            self.free_index.open(candidate)
        else:
            self.spent += offer.price
        return candidate

    def drop(self, candidate: Candidate) -> None:
        self.free_index.close(candidate)
        self.fleets[candidate.fleet].remove(candidate)
        self.availability.reserved[candidate.reservation] -= 1
        if not candidate.is_spare:
            self.spent -= candidate.offer.price

    def launch_for(self, fleet: FleetCapacity, job: PendingJob, locations: Locations, machines: int) -> Reason | None:
        """Assigns the job to the cheapest machine that the fleet may launch for it, as the first of `machines`."""
        query = self.availability.query(fleet, job.need)
        if isinstance(query, Conflict):
            origins = self.draft.desired.origins
            fleet_file, run_file = (str(origins.get(key, "")) for key in (f"fleet/{fleet.name}", job.demand.target))
            return Reason(
                "conflict", str(query._replace(fleet_file=fleet_file, run_file=run_file)), stuck=True, names_run=True
            )
        if machines > 1:
            query = query._replace(machines=machines)
        locations = common_locations(common_locations(job.locations, locations), fleet.cluster_zone)
        offer = self.availability.cheapest_launch(fleet, job.need, query, locations)
        if offer is None:
            return why_no_launch(self.availability, fleet, query, locations)
        if fleet.slots <= 0:
            return Reason("fleet-full", f"it is at nodes.max ({nodes_of(fleet.document).max}) with no room free")
        if hold := self.holds.bars_launch(fleet.name, job.demand.run):
            return Reason("fleet-full", f"its room for new machines is held for {hold.run}")
        if fleet.paused:
            return fleet.paused
        if not self.affords(offer.price):
            return self.over_budget(offer.price)
        if fleet.spares:
            self.drop(next(candidate for candidate in reversed(fleet.planned) if candidate.is_spare))
        self.assign_to_new(fleet, query, offer, [job])
        return None

    def assign_to_new(self, fleet: FleetCapacity, query: OfferQuery, offer: Offer, jobs: list[PendingJob]) -> None:
        candidate = self.plan(fleet, query, offer)
        for job in jobs:
            if job.at_launch:
                candidate.volumes += tuple(one.cloud_id or "" for one in candidate.volumes_for(job))
            wanted = job.need.requirement
            whole = wanted.multinode or not fleet.shares_machines
            blocks = None if whole else needed_blocks(offer.hardware, candidate.total, wanted.shape)
            self.assign(job, candidate, blocks or candidate.total)


def _preference(candidate: Candidate) -> tuple[float, bool, float, int]:
    return (
        candidate.offer.price,
        not candidate.is_ready,
        candidate.free / candidate.total,
        candidate.offer.hardware.gpu_count,
    )


PORT_TAKEN = 0


def port_in(candidate: Candidate, job: PendingJob) -> int | None:
    """Where a service would listen on this machine."""
    run = job.member.group.run
    if not isinstance(run, Service):
        return None
    routed = candidate.instance.routed_ports if candidate.instance else ()
    port, taken = run.port.container_port, candidate.ports | {one.port for one in routed if one.service != run.name}
    if port not in taken:
        return port
    if job.can_change_port if candidate.offer.image is None else job.reads_port:
        return next(other for other in count(port + 1 if 1024 <= port < 65000 else 20000) if other not in taken)
    return PORT_TAKEN


def _addresses(instance: Instance) -> tuple[str | None, str | None]:
    return instance.internal_ip, instance.address.hostname.lower() if instance.address else None


def is_selected(instance: Instance | None, selectors: tuple[InstanceSelector, ...]) -> bool:
    if instance is None:
        return False
    addresses = _addresses(instance)
    return any(one.name == instance.name or (one.hostname and one.hostname.lower() in addresses) for one in selectors)
