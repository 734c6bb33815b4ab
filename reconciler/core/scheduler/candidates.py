"""What the scheduler matches: jobs with no instance yet, and instances with their free blocks."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from math import inf

from reconciler.core.model.locations import Location, Locations, Region, region_of
from reconciler.core.model.machines import Offer
from reconciler.core.model.records import Instance, RunRecord
from reconciler.core.model.requests import VolumeRequest
from reconciler.core.runs.demands import Demand, Member
from reconciler.core.scheduler.needs import Need
from reconciler.spec.runs import Run, Service


@dataclass(eq=False, slots=True)
class PendingJob:
    """One job that has no record yet, and the candidate that it is assigned to so far."""

    demand: Demand
    member: Member
    need: Need
    locations: Locations = None
    only_on: tuple[str, ...] = ()  # instances' ids; empty is any
    at_launch: tuple[tuple[str, VolumeRequest], ...] = ()  # by backend, the volumes that only a launch can mount
    most_gpus: float = inf  # what its owner's quota leaves for the whole gang
    is_over_quota: bool = False  # a machine would have suited it, but for that
    candidate: "Candidate | None" = None
    blocks: int = 0
    port: int | None = None

    @property
    def can_change_port(self) -> bool:
        """A container can, and so can a process that reads $PORT."""
        return self.need.has_image or self.reads_port

    @property
    def reads_port(self) -> bool:
        commands = run.commands if isinstance(run := self.member.group.run, Service) else ()
        return any("$PORT" in command or "${PORT" in command for command in commands)


@dataclass(eq=False, slots=True)
class Candidate:
    """An instance that exists or is planned, with its free blocks."""

    fleet: str
    offer: Offer  # with its disk and its one zone
    total: int
    free: int
    reservation: str | None = None
    instance: Instance | None = None  # None: planned
    for_fleet: bool = False  # planned to fill the fleet, whether or not a job comes
    ports: set[int] = field(default_factory=set)
    jobs: list[PendingJob] = field(default_factory=list)
    gpu_blocks: int | None = None  # where another deployment holds GPUs: how many blocks' worth are left
    runs_containers: bool = True
    volumes: tuple[str, ...] = ()  # the cloud ids of those that it has from its launch
    location: Location = field(init=False)

    def __post_init__(self) -> None:
        offer = self.offer
        self.location = Location(offer.backend, offer.region, offer.zones[0] if offer.zones else None)

    def volumes_for(self, job: PendingJob) -> list[VolumeRequest]:
        """Those that it needs from its launch to take the job."""
        return [one for backend, one in job.at_launch if Region(backend, one.region) == region_of(self.offer)]

    def has_volumes_for(self, job: PendingJob) -> bool:
        return not job.at_launch or all(one.cloud_id in self.volumes for one in self.volumes_for(job))

    def gpus_in(self, blocks: int) -> int:
        return self.offer.hardware.gpu_count // self.total * blocks

    def has_gpus_for(self, job: PendingJob, blocks: int) -> bool:
        if self.gpu_blocks is None or not job.need.needs_gpus:
            return True
        return blocks + sum(one.blocks for one in self.jobs if one.need.needs_gpus) <= self.gpu_blocks

    @property
    def is_ready(self) -> bool:
        return self.instance is not None and self.instance.phase == "ready"

    @property
    def is_spare(self) -> bool:
        """Planned for the fleet and still empty, so a launch for a job can take its place."""
        return self.for_fleet and not self.jobs


@dataclass(eq=False, slots=True)
class Gang:
    """A run's jobs, the largest first, and the fleets open to them."""

    jobs: list[PendingJob]
    fleets: tuple[str, ...] | None  # None: every fleet in git
    run: Run = field(init=False)
    record: RunRecord = field(init=False)
    multinode: bool = field(init=False)
    may_launch: bool = field(init=False)

    def __post_init__(self) -> None:
        lead = self.jobs[0]
        self.run, self.record, self.multinode = lead.demand.run, lead.demand.record, lead.need.requirement.multinode
        self.may_launch = self.run.creation_policy != "reuse" and not self.run.instances

    def confined_to(self, instances: tuple[str, ...]) -> "Gang":
        """A copy that only these may take."""
        return Gang([replace(job, only_on=instances) for job in self.jobs], self.fleets)

    @property
    def owner_key(self) -> str:
        return self.jobs[0].demand.owner_key

    @property
    def kind(self) -> Hashable:
        """The same for gangs that the same machines suit. A service needs its port too."""
        run, needs = self.run, tuple((one.need, one.locations, one.only_on) for one in self.jobs)
        is_alone = run.type == "service" or self.jobs[0].at_launch
        return needs, self.fleets, self.may_launch, run.instances, run.name if is_alone else None

    @property
    def least_gpus(self) -> int:
        return sum(int(job.need.requirement.shape.gpu_count.min or job.need.needs_gpus) for job in self.jobs)

    @property
    def most_gpus(self) -> float:
        return self.jobs[0].most_gpus

    @property
    def assigned_gpus(self) -> int:
        return sum([job.candidate.gpus_in(job.blocks) for job in self.jobs if job.candidate])

    @property
    def fixed_port(self) -> int | None:
        """That of a service which can listen on no other."""
        if isinstance(run := self.run, Service) and not all(job.can_change_port for job in self.jobs):
            return run.port.container_port
        return None

    def fixed_port_on(self, candidate: Candidate) -> int | None:
        """On a machine that is a container, no port can be published under another number."""
        return self.fixed_port if candidate.offer.image is None else self.fixed_port_in_container

    @property
    def fixed_port_in_container(self) -> int | None:
        if isinstance(run := self.run, Service) and not all(job.reads_port for job in self.jobs):
            return run.port.container_port
        return None

    @property
    def may_share_a_machine(self) -> bool:
        return len(self.jobs) > 1 and not self.multinode and self.fixed_port is None
