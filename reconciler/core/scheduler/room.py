"""What is done for a run that finds no room: work is pre-empted for it, or machines are held."""

from collections import Counter
from collections.abc import Hashable
from math import inf
from typing import NamedTuple

from reconciler.core.fleets.release import idle_duration, nodes_to_keep
from reconciler.core.model.plans import Preempted
from reconciler.core.model.timing import HOLD_AFTER
from reconciler.core.runs.queue import has_waited_long
from reconciler.core.runs.services import groups_by_fingerprint, is_current, replicas_of
from reconciler.core.runs.standbys import is_next_in_line
from reconciler.core.runs.transitions import stop
from reconciler.core.scheduler.candidates import Gang
from reconciler.core.scheduler.caps import Caps
from reconciler.core.scheduler.choose import Chooser
from reconciler.core.scheduler.fleet_capacity import FleetCapacity
from reconciler.core.scheduler.holds import Hold
from reconciler.core.scheduler.preempt import Preemptions, Room
from reconciler.core.scheduler.tenants import Machine, Tenants
from reconciler.spec.runs import Service

# How far down the queue machines are looked for, in each fleet.
_SEARCHES = 100


class _Outlook(NamedTuple):
    """When a machine will have room. No job that a hold lets in worsens this, so a hold only moves to a better."""

    is_elsewhere: bool  # than where the run is next in line
    is_unsuitable: bool  # it has to idle out, and another be launched
    free_by: float
    lacking: int
    fleet: str
    number: int


class RoomMaker:
    def __init__(self, chooser: Chooser, caps: Caps) -> None:
        self._chooser, self._capacity, self._caps = chooser, chooser.capacity, caps
        draft = self._draft = chooser.capacity.draft
        self._holds, self._tenants = chooser.capacity.holds, Tenants(chooser.capacity)
        self._preemptions = Preemptions(draft, self._tenants, self._holds)
        self._searches: Counter[str] = Counter()
        self._leaders: set[Hashable] = set()
        self._large_in: dict[Hashable, list[FleetCapacity]] = {}
        self._in_vain: set[Hashable] = set()
        self._could_fit: dict[Hashable, bool] = {}
        self._fits_quota: dict[Hashable, bool] = {}
        live = [job for job in draft.jobs.values() if job.live and job.instance]
        runs = (draft.desired.runs.get(job.label.run) for job in live)
        self._lowest = min((run.priority for run in runs if run and run.preemptible), default=inf)

    def make_room(self, gang: Gang) -> Hold | None:
        run = gang.run
        if run.name in self._holds.by_run:
            return None
        if isinstance(run, Service) and self._is_being_updated(run):
            # Its old replicas make way for the new, but an only one would leave a gap.
            has_one = sum(group.size for group in groups_by_fingerprint(self._draft, run).values()) == 1
            hold = self._preempt(gang) if has_one and self._caps.could_start(gang) else None
            return hold and self._kept(gang, hold)
        if fleets := self._fleets_where_large(gang):
            self._holds.large.add(run.name)
            self._note_leader(gang)
        if not ((fleets or run.priority > self._lowest) and self._caps.could_start(gang)):
            return None
        kind = gang.kind, run.priority, gang.most_gpus
        if kind in self._in_vain or not (hold := self._preempt(gang) or self._hold(gang, fleets)):
            self._in_vain.add(kind)
            return None
        return self._kept(gang, hold)

    def keep_room(self, gang: Gang) -> Hold | None:
        """For a run whose room an earlier plan began to make. None if that is no longer enough."""
        hold = self._preempt(gang, may_stop=False)
        return hold and self._kept(gang, hold)

    def _kept(self, gang: Gang, hold: Hold) -> Hold:
        self._holds.add(hold)
        self._caps.keep(gang, self.gpus_of(hold), hold.against_equals)
        return hold

    def gpus_of(self, hold: Hold) -> int:
        return sum(self._capacity.candidates[key].gpus_in(blocks) for key, blocks in hold.blocks.items())

    def could_fit(self, gang: Gang) -> bool:
        """False if no machine would suit it, whatever ended."""
        if (kind := gang.kind) not in self._could_fit:
            chooser, machines = self._chooser, len(gang.jobs) if gang.multinode else 1
            may_autocreate = self._draft.desired.settings.autocreate_fleets and gang.run.fleets is None
            self._could_fit[kind] = bool(
                (gang.may_launch and (may_autocreate or chooser.ranking(gang).everyone()))
                or any(fleet.kind == "engine" for fleet in chooser.fleets_for(gang))
                or any(len(fleet.instances) >= machines for fleet in self._fleets(gang))
            )
        return self._could_fit[kind]

    def fits_quota_once_free(self, gang: Gang) -> bool:
        """Whether there are machines that would give it no more GPUs than it may have."""
        if (key := (gang.kind, gang.most_gpus)) not in self._fits_quota:
            fewest = (self._fewest_gpus(fleet, gang) for fleet in self._fleets(gang))
            self._fits_quota[key] = min(fewest, default=inf) <= gang.most_gpus
        return self._fits_quota[key]

    def _fewest_gpus(self, fleet: FleetCapacity, gang: Gang) -> float:
        suiting = (self._tenants.suiting(fleet, job) for job in gang.jobs)
        return sum(min((one.candidate.gpus_in(one.blocks) for one in machines), default=inf) for machines in suiting)

    def _is_being_updated(self, service: Service) -> bool:
        groups = groups_by_fingerprint(self._draft, service)
        return not all(is_current(self._draft, job, groups) for job in replicas_of(self._draft, service))

    def _fleets(self, gang: Gang) -> list[FleetCapacity]:
        """Those with machines of our own."""
        names = set(self._tenants.fleets_for(gang.jobs[0]))
        if gang.may_launch:
            names.update(fleet.name for fleet in self._chooser.ranking(gang).everyone() if fleet.instances)
        fleets = (self._capacity.fleets[name] for name in sorted(names))
        return [fleet for fleet in fleets if self._chooser.admits(gang, fleet)]

    def _fleets_where_large(self, gang: Gang) -> list[FleetCapacity]:
        """Elsewhere any place that falls free will do, and its turn in the queue gets it that."""
        if not self._capacity.candidates:
            return []
        if (kind := gang.kind) not in self._large_in:
            needed = ((fleet, self._tenants.blocks_needed(fleet, gang.jobs[0])) for fleet in self._fleets(gang))
            self._large_in[kind] = [fleet for fleet, blocks in needed if len(gang.jobs) > 1 or 1 not in blocks]
        return self._large_in[kind]

    def _note_leader(self, gang: Gang) -> None:
        """Owners with fewer GPUs could overtake it for ever. Only the first of a kind goes ahead of them, or a large
        sweep would in turn keep them waiting."""
        record = gang.record
        if (key := (gang.kind, gang.run.priority, gang.owner_key)) not in self._leaders:
            self._leaders.add(key)
            if record.goes_first_at is None or record.goes_first_at > self._draft.now + HOLD_AFTER:
                self._draft.edit_run(record, goes_first_at=self._draft.now + HOLD_AFTER)

    def _preempt(self, gang: Gang, may_stop: bool = True) -> Hold | None:
        draft, run = self._draft, gang.run
        if may_stop and run.priority <= self._lowest:
            return None
        rooms = (self._preemptions.room(fleet, gang) for fleet in self._fleets(gang))
        allowed = (
            room for room in rooms if room and _gpus_in(room) <= gang.most_gpus and (may_stop or not room.victims)
        )
        if (room := min(allowed, key=lambda one: one[:2], default=None)) is None:
            return None
        for job in (job for victim in room.victims for job in victim):
            stop(draft, job, f"it is pre-empted by {run.name}", "preempted")
            draft.preempted.add(Preempted(job.label.run, run.name))
            self._tenants.forget(job.instance)
        for machine in room.machines:
            key = machine.instance.id
            self._tenants.promised[key].append(self._tenants.of_run(run, machine.blocks))
            promised = sum(one.blocks for one in self._tenants.promised[key])
            leaving = sum(one.blocks for one in self._tenants.of(machine) if one.is_leaving)
            self._holds.spoken_for[key] = max(promised - leaving, 0)
        leaving_by = (one.ends_by for machine in room.machines for one in self._tenants.of(machine) if one.is_leaving)
        blocks = {machine.instance.id: machine.blocks for machine in room.machines}
        draft.edit_run(gang.record, room_on=tuple(sorted(blocks)))
        starts_by = max(leaving_by, default=draft.now)
        keeps_port = any(gang.fixed_port_on(machine.candidate) is not None for machine in room.machines)
        return Hold(run.name, run.priority, True, room.fleet, blocks, starts_by, preempts=True, keeps_port=keeps_port)

    def _hold(self, gang: Gang, fleets: list[FleetCapacity]) -> Hold | None:
        found: list[tuple[_Outlook, Hold]] = []
        for fleet in (fleet for fleet in fleets if self._searches[fleet.name] < _SEARCHES):
            self._searches[fleet.name] += 1
            found += filter(None, [self._hold_in(fleet, gang)])
        return min(found, key=lambda one: one[0])[1] if found else None

    def _hold_in(self, fleet: FleetCapacity, gang: Gang) -> tuple[_Outlook, Hold] | None:
        run, lead = gang.run, gang.jobs[0]
        may_launch = fleet.kind == "cloud" and gang.may_launch and fleet.name not in self._holds.by_fleet
        may_launch = may_launch and self._chooser.prices.cheapest(fleet, lead.need, lead.locations) < inf
        # With slots for all its jobs it waits for something else, such as the cloud's stock.
        may_launch = may_launch and fleet.slots < len(gang.jobs)
        slots = max(int(fleet.slots), 0) if may_launch else 0
        spare = self._to_replace(fleet) if may_launch else []
        options: dict[Hashable, list[tuple[_Outlook, Machine]]] = {}
        chosen: dict[str, tuple[_Outlook, Machine]] = {}
        for job in gang.jobs[: len(gang.jobs) - slots]:
            if job.need not in options:
                suiting = {one.instance.id: one for one in self._tenants.suiting(fleet, job)}
                others = (one for one in spare if one.instance.id not in suiting)
                judged = (self._judged(one, gang, one.instance.id in suiting) for one in (*suiting.values(), *others))
                options[job.need] = sorted(filter(None, judged), key=lambda one: one[0])
            best = next((one for one in options[job.need] if one[1].instance.id not in chosen), None)
            if (best := best or self._beside_another(gang, options[job.need], chosen)) is None:
                return None
            chosen[best[1].instance.id] = best
        outlooks = [outlook for outlook, _ in chosen.values()]
        worst = max(outlooks)._replace(lacking=sum(one.lacking for one in outlooks))
        needs_a_launch = bool(slots) or worst.is_unsuitable
        blocks = {key: machine.blocks for key, (_, machine) in chosen.items()}
        if sum(machine.candidate.gpus_in(machine.blocks) for _, machine in chosen.values()) > gang.most_gpus:
            return None
        starts_by, waited_long = inf if needs_a_launch else worst.free_by, has_waited_long(gang.record, self._draft.now)
        return worst, Hold(run.name, run.priority, waited_long, fleet.name, blocks, starts_by, needs_a_launch)

    def _beside_another(
        self, gang: Gang, options: list[tuple[_Outlook, Machine]], chosen: dict[str, tuple[_Outlook, Machine]]
    ) -> tuple[_Outlook, Machine] | None:
        """For a service with more replicas than there are machines."""
        suiting = (one for outlook, one in options if gang.may_share_a_machine and not outlook.is_unsuitable)
        shared = (one._replace(blocks=one.blocks + chosen[one.instance.id][1].blocks) for one in suiting)
        judged = (self._judged(one, gang, True) for one in shared if one.blocks <= one.candidate.total)
        return min(filter(None, judged), key=lambda one: one[0], default=None)

    def _to_replace(self, fleet: FleetCapacity) -> list[Machine]:
        """Those that go soon after they fall idle."""
        serving = [one for one in fleet.instances if one.serves]
        found = []
        for instance in serving[nodes_to_keep(self._draft, fleet.document) :]:
            limit = idle_duration(fleet.document, instance.for_run, instance.idle_duration)
            if limit is not None and limit <= HOLD_AFTER and (candidate := self._capacity.candidates.get(instance.id)):
                found.append(Machine(instance, candidate, candidate.total))
        return found

    def _judged(self, machine: Machine, gang: Gang, suits: bool) -> tuple[_Outlook, Machine] | None:
        instance, tenants = machine.instance, self._tenants.of(machine)
        is_held = any(not hold.preempts for hold in self._holds.by_instance.get(instance.id, ()))
        if is_held or any(one.is_lasting for one in tenants):
            return None
        staying = sorted((one.ends_by, one.blocks) for one in tenants if one.yields_above >= gang.run.priority)
        lacking = sum(blocks for _, blocks in staying) + machine.blocks - machine.candidate.total
        free_by, left = self._draft.now, lacking
        for ends_by, blocks in staying:
            if left > 0:
                free_by, left = ends_by, left - blocks
        standbys = (one for one in self._draft.standbys_of(gang.run.name) if one.instance == instance.id)
        is_next = any(is_next_in_line(self._draft, one) for one in standbys)
        return _Outlook(not is_next, not suits, free_by, max(lacking, 0), instance.fleet, instance.number), machine


def _gpus_in(room: Room) -> int:
    return sum(machine.candidate.gpus_in(machine.blocks) for machine in room.machines)
