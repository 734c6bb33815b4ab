"""When a waiting run starts if every job runs to its time limit, and nothing more is submitted.

It plays the queue forward on the machines that there are. It is only ever shown: no decision reads it.
"""

import heapq
from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from math import inf
from typing import NamedTuple

from reconciler.core.runs.caps import Cap, Claims, caps_of, caps_on, live_jobs
from reconciler.core.runs.demands import urgency
from reconciler.core.runs.owners import gpus_by_owner, owner_key_of
from reconciler.core.runs.queue import has_waited_long, in_turn
from reconciler.core.scheduler.candidates import Gang
from reconciler.core.scheduler.choose import Chooser
from reconciler.core.scheduler.fleet_capacity import FleetCapacity
from reconciler.core.scheduler.holds import longest_stay
from reconciler.core.scheduler.tenants import Machine, Tenants

# A second or two of work, counted in looks at a machine. Past that there is no answer.
MOST_LOOKS = 1_000_000


class _Stay(NamedTuple):
    """What a job or a run gives back when it ends."""

    ends_by: float
    owner_key: str
    gpus: int
    caps: tuple[Cap, ...]


class _Hold(NamedTuple):
    against_below: int  # a priority
    starts_by: float


class _Lane(NamedTuple):
    """Alike runs of one owner, of which only the first can be next."""

    gangs: deque[Gang]
    options: list[list[list[Machine]]]  # by fleet, then by job


class Forecast:
    def __init__(
        self, chooser: Chooser, tenants: Tenants, fleets: Sequence[FleetCapacity], gangs: Iterable[Gang]
    ) -> None:
        draft = self._draft = chooser.capacity.draft
        self._now, self._gpus, self._looks = draft.now, gpus_by_owner(draft), 0
        self._claims, self._taken = Claims(draft, live_jobs(draft)), Counter[Cap]()
        self._stays: list[_Stay] = []
        self._free_at: dict[str, list[float]] = {}  # by instance: when each block is free, soonest first
        for key, candidate in chooser.capacity.candidates.items():
            if candidate.instance and candidate.is_ready:
                self._note_jobs(key, Machine(candidate.instance, candidate, 0), tenants)
        alike: defaultdict[Hashable, deque[Gang]] = defaultdict(deque)
        for gang in sorted(gangs, key=lambda one: urgency(one.jobs[0].demand)):
            run, record = gang.run, gang.record
            traits = run.priority, longest_stay(run), gang.owner_key, record.sweep, record.goes_first_at
            alike[gang.kind, traits].append(gang)
        self._lanes: list[_Lane] = []
        options: dict[Hashable, list[list[list[Machine]]]] = {}
        for queue in alike.values():
            if (kind := (first := queue[0]).kind) not in options:
                admitting = (fleet for fleet in fleets if chooser.admits(first, fleet))
                options[kind] = [[list(tenants.suiting(fleet, job)) for job in first.jobs] for fleet in admitting]
            self._lanes.append(_Lane(queue, options[kind]))

    def _note_jobs(self, key: str, machine: Machine, tenants: Tenants) -> None:
        times = [self._now] * machine.candidate.free
        for tenant in tenants.of(machine):
            times += [tenant.ends_by] * tenant.blocks
            if job := tenant.job:
                caps = tuple(cap for cap in caps_on(self._draft, job) if cap.counts_gpus or job.label.rank == 0)
                heapq.heappush(
                    self._stays, _Stay(tenant.ends_by, owner_key_of(self._draft, job), job.label.gpu_count, caps)
                )
        self._free_at[key] = sorted(times)

    def start_of(self, name: str) -> float | None:
        while self._looks < MOST_LOOKS and self._now < inf:
            if (started := self._start_next()) == name:
                return self._now
            if started is None:
                self._await_an_end()
        return None

    def _start_next(self) -> str | None:
        fronts = {lane.gangs[0].run.name: lane for lane in self._lanes if lane.gangs}
        self._looks += len(self._lanes)
        holds: dict[str, _Hold] = {}
        kept: set[Cap] = set()  # for a large run that they have no room for
        for demand in in_turn((one.gangs[0].jobs[0].demand for one in fronts.values()), self._gpus, self._now):
            run, record = demand.run, demand.record
            lane, caps = fronts[run.name], caps_of(self._draft, record)
            gang = lane.gangs[0]
            if full := [cap for cap in caps if cap in kept or self._left(cap) < _amount(cap, gang.least_gpus)]:
                kept.update(full)
                continue
            found = filter(None, (self._room(gang, options, holds) for options in lane.options))
            at, machines = min(found, key=lambda room: room[0], default=(inf, []))
            if at <= self._now:
                self._start(lane.gangs.popleft(), machines, caps)
                return run.name
            if sum(machine.blocks for machine in machines) > 1:
                hold = _Hold(run.priority + has_waited_long(record, self._now), at)
                holds = dict.fromkeys((machine.instance.id for machine in machines), hold) | holds
        return None

    def _left(self, cap: Cap) -> int:
        return self._claims.left(cap) - self._taken[cap]

    def _room(
        self, gang: Gang, options: list[list[Machine]], holds: dict[str, _Hold]
    ) -> tuple[float, list[Machine]] | None:
        """In one fleet: the machines that are first to have room for its jobs, and when."""
        ends_by, used = self._now + longest_stay(gang.run), Counter[str]()
        at, chosen = self._now, []
        for machines in options:
            self._looks += len(machines)
            found = []
            for machine in machines:
                key = machine.instance.id
                times, needed, hold = self._free_at.get(key, ()), used[key] + machine.blocks, holds.get(key)
                is_barred = hold and gang.run.priority < hold.against_below and not ends_by <= hold.starts_by < inf
                if needed <= len(times) and not is_barred and not (gang.multinode and used[key]):
                    found.append((max(times[needed - 1], self._now), bisect_right(times, self._now), machine))
            if not found:
                return None
            free_at, _, best = min(found, key=lambda one: one[:2])
            used[best.instance.id] += best.blocks
            at = max(at, free_at)
            chosen.append(best)
        return at, chosen

    def _start(self, gang: Gang, machines: list[Machine], caps: tuple[Cap, ...]) -> None:
        gpus = sum(machine.candidate.gpus_in(machine.blocks) for machine in machines)
        stay = _Stay(self._now + longest_stay(gang.run), gang.owner_key, gpus, caps)
        for machine in machines:
            times = self._free_at[machine.instance.id]
            times[:] = sorted([*times[machine.blocks :], *[stay.ends_by] * machine.blocks])
        heapq.heappush(self._stays, stay)
        self._count(stay, 1)

    def _await_an_end(self) -> None:
        self._now = self._stays[0].ends_by if self._stays else inf
        while self._stays and self._stays[0].ends_by <= self._now:
            self._count(heapq.heappop(self._stays), -1)

    def _count(self, stay: _Stay, sign: int) -> None:
        self._gpus[stay.owner_key] += sign * stay.gpus
        for cap in stay.caps:
            self._taken[cap] += sign * _amount(cap, stay.gpus)


def _amount(cap: Cap, gpus: int) -> int:
    return gpus if cap.counts_gpus else 1
