"""What is on each machine as the schedule stands, for a run that has to wait for it or displace it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import inf
from typing import NamedTuple

from reconciler.core.model.records import Instance, Job
from reconciler.core.scheduler.candidates import Candidate, PendingJob
from reconciler.core.scheduler.capacity import Capacity
from reconciler.core.scheduler.fleet_capacity import FleetCapacity
from reconciler.core.scheduler.free_index import FreeIndex
from reconciler.core.scheduler.holds import longest_stay
from reconciler.spec.runs import Run, Service


class Tenant(NamedTuple):
    blocks: int
    ends_by: float
    is_lasting: bool  # a service or a dev environment
    yields_above: float = inf  # the priority above which it can be pre-empted
    port: int | None = None
    is_leaving: bool = False
    job: Job | None = None  # None: this plan has assigned it


class Machine(NamedTuple):
    """One that would suit a job if it were empty."""

    instance: Instance
    candidate: Candidate
    blocks: int  # that the job would take


class Tenants:
    def __init__(self, capacity: Capacity) -> None:
        self._capacity, self._draft = capacity, capacity.draft
        self._recorded: dict[str, list[Tenant]] = {}
        self.promised: defaultdict[str, list[Tenant]] = defaultdict(list)  # to runs that pre-empt, by instance

    def of(self, machine: Machine) -> list[Tenant]:
        key = machine.instance.id
        if key not in self._recorded:
            self._recorded[key] = [self._of_job(job) for job in self._draft.live_jobs_on(machine.instance)]
        assigned = (self.of_run(job.demand.run, job.blocks)._replace(port=job.port) for job in machine.candidate.jobs)
        return [*self._recorded[key], *assigned, *self.promised.get(key, ())]

    def forget(self, instance_id: str | None) -> None:
        self._recorded.pop(instance_id or "", None)

    def of_run(self, run: Run, blocks: int) -> Tenant:
        yields_above = run.priority if run.preemptible else inf
        port = run.port.container_port if isinstance(run, Service) else None
        return Tenant(blocks, self._draft.now + longest_stay(run), run.type != "task", yields_above, port)

    def _of_job(self, job: Job) -> Tenant:
        draft, label, limits = self._draft, job.label, job.limits
        if job.stop_reason:
            ends_by = draft.now + (limits.stop_grace if limits else 0)
            return Tenant(label.blocks, ends_by, False, is_leaving=True, job=job)
        run = None if draft.on_hold(f"run/{label.run}") else draft.desired.runs.get(label.run)
        as_written = self.of_run(run, label.blocks) if run else Tenant(label.blocks, inf, label.kind != "task")
        if job.phase != "assigned" and draft.world.refreshed and not draft.world.answered(job.instance or ""):
            as_written = as_written._replace(yields_above=inf)  # this pass has no key to stop it with
        has_run = draft.now - (draft.now if job.started_at is None else job.started_at)
        return as_written._replace(ends_by=max(as_written.ends_by - has_run, draft.now), port=label.port, job=job)

    def blocks_needed(self, fleet: FleetCapacity, job: PendingJob) -> set[int]:
        """On the fleet's kinds of machine that suit it. This is quick."""
        return {blocks for _, blocks in self._as_if_empty.buckets_for(job.need, fleet.name)}

    def fleets_for(self, job: PendingJob) -> list[str]:
        return self._as_if_empty.fleets_for(job.need)

    def suiting(self, fleet: FleetCapacity, job: PendingJob, any_port: bool = False) -> Iterator[Machine]:
        """`any_port`: also those on which its port is taken."""
        capacity = self._capacity
        for bucket, blocks in self._as_if_empty.buckets_for(job.need, fleet.name):
            for empty in (one for alike in bucket.by_free.values() for one in alike):
                assert empty.instance
                candidate = capacity.candidates[empty.instance.id]
                if empty.gpu_blocks is None and capacity.suits(fleet, job, empty if any_port else candidate, blocks):
                    yield Machine(empty.instance, candidate, blocks)

    @cached_property
    def most_gpus(self) -> int:
        """On any one machine."""
        return max((one.offer.hardware.gpu_count for one in self._capacity.candidates.values()), default=0)

    @cached_property
    def _as_if_empty(self) -> FreeIndex:
        index = FreeIndex()
        for candidate in self._capacity.candidates.values():
            index.open(replace(candidate, free=candidate.total, jobs=[], ports=set()))
        return index
