"""What was seen. Whatever could not be read is `Unreadable`, never empty."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal

from reconciler.core.model.findings import advised
from reconciler.core.model.frozen import immutable
from reconciler.core.model.gateways import Grant, ProxyReport
from reconciler.core.model.health import Unhealthy
from reconciler.core.model.machines import Hardware
from reconciler.core.model.requests import JobLabel, Marks


@immutable
class Unreadable:
    message: str
    # `host-key` and `credentials` will not mend by themselves, and a log that is `gone` is not worth another try.
    cause: Literal["unreachable", "host-key", "credentials", "gone"] = "unreachable"
    has_advice: bool = field(default=False, compare=False)  # the message says what to do

    def advised(self, advice: str) -> "Unreadable":
        """Whoever advised first was nearer to the fault, and knew better."""
        return self if self.has_advice else Unreadable(advised(self.message, advice), self.cause, has_advice=True)


Ending = Literal[
    "exited",  # see the exit code
    "stopped",  # on request
    "never-started",  # a stop, or the machine's shutdown, came first
    "max-duration",
    "inactivity",
    "low-utilization",
    "probe-failed",  # for as long as the probe's `restart_after` allows
    "out-of-memory",
    "pull-failed",
    "setup-failed",  # no container engine, Python or compiler; a checkout in the way
    "volume-failed",
    "interrupted",  # the machine was taken away or restarted, or an engine pre-empted the job
    "lost",  # it may have finished, and nothing says how
]


@immutable
class JobReport:
    """Times are seconds ago by the far side's own clock, so skew does not matter."""

    id: str
    phase: Literal["standby", "queued", "pulling", "running", "stopping", "ended"]
    label: JobLabel | None = None  # None for a bare tombstone
    ending: Ending | None = None
    exit_code: int | None = None
    message: str = ""  # our own words or an engine's, never the job's output
    started_ago: float | None = None
    ended_ago: float | None = None
    ready: bool = False  # a service passes its probes; on an engine, every replica is up to date and does
    collected: bool = False
    drifted: bool = False  # engines: a service's objects are no longer as submitted
    endpoint: str | None = None  # engines: where a service answers, as host:port
    suspended: bool = False  # engines: it is held back, and would start from the beginning if it were let go
    unreachable: bool = False  # engines: its node is silent; the message says which, and what to do
    lacks_inputs: bool = False  # it cannot begin until a pass has sent what its `placed` names
    gpu_use: float | None = None  # percent, over its GPUs and the last five minutes; None: not sampled
    ip_endpoint: str | None = None  # engines: `endpoint` by its address, for a gateway that lacks the engine's DNS


@immutable
class OtherDeployment:
    """One that has joined the same host under the same login."""

    name: str
    gpu_ids: tuple[str, ...] = ()  # those that its jobs hold now, spelt as in `HostReport.gpu_ids`


@immutable
class HostReport:
    hardware: Hardware
    gpu_ids: tuple[str, ...] = ()  # stable across restarts where the vendor has such ids
    addresses: tuple[str, ...] = ()  # IPv4 and the one we came in on, in the host's order, loopback last
    mark: str | None = None  # what `Host.join` left there; None if this deployment never did
    jobs: tuple[JobReport, ...] = ()
    booting: bool = False  # first-boot set-up is still going
    closing: bool = False  # it has begun to shut itself down and starts no more jobs
    idle_limit: float | None = None  # what the self-shutdown timer is set to, if one is running
    host_key: str | None = None
    jump_key: str | None = None
    gpu_error: str | None = None  # a GPU tool is there and failed, so the GPUs are unknown
    place: str | None = None  # the same in two reports only if they are of one machine and one job folder
    boot_step: str | None = None  # what its set-up is doing, while it is `booting`
    boot_error: str | None = None  # why its set-up gave up
    gpu_numbers: tuple[int, ...] = ()  # the host's index for each of `gpu_ids`
    mig_gpus: tuple[int, ...] = ()  # the indices of those in MIG mode, which are in `gpu_ids` only if no other is
    outward_addresses: tuple[str, ...] | None = None  # those that another machine may reach, the likeliest first
    loopback_login: str | None = None  # the address we came in on, if the host is the very machine that we run on
    unhealthy: tuple[Unhealthy, ...] = ()  # what its own tools show, whatever we expect of it
    other_gpu_error: str | None = None  # one vendor's tool failed, and the GPUs are those that another's shows
    container_engine: str | None = None  # the first that answered
    other_deployments: tuple[OtherDeployment, ...] = ()
    proxies: tuple[ProxyReport, ...] = ()
    grants: tuple[Grant, ...] | None = ()  # this deployment's, as `grant` was given them; None: they cannot be read


@immutable
class MachineReport:
    cloud_id: str
    marks: Marks
    region: str
    zone: str
    instance_type: str
    # A `stopped` machine still has to be terminated; an `ending` one goes by itself.
    state: Literal["booting", "running", "stopped", "ending", "gone"]
    spot: bool = False
    gpu_count: int | None = None  # where the type alone does not say
    gpu_name: str | None = None
    public_ip: str | None = None
    private_ip: str | None = None
    reservation: str | None = None  # the one it consumes: an id, or a name without its project
    end_cause: Literal["interrupted", "shut-down", "no-capacity"] | None = None
    launched_at: float | None = None
    ssh_port: int | None = None  # where the cloud chooses them, rather than the settings
    ssh_user: str | None = None
    shared_address: str | None = None  # the same for machines with one `public_ip` between them; see `NatInstances`
    end_message: str = ""  # the cloud's own words, where it ended the machine for none of the `end_cause`s
    image: str | None = None  # of a container: as its launch's offer had it
    volumes: tuple[str, ...] = ()  # the cloud ids of those that it was launched with


@immutable
class DiskReport:
    cloud_id: str
    region: str
    zone: str | None
    size: int
    state: Literal["creating", "available", "attaching", "attached", "detaching", "deleting", "failed"]
    name: str | None = None  # from our marks; None on a disk that is not ours
    token: str | None = None
    attached_to: str | None = None  # a machine's cloud id
    device: str = ""  # where it appears on a machine it is attached to
    message: str = ""  # what the backend says of one that is not made yet


@immutable
class ReservationReport:
    state: Literal["active", "scheduled", "expired", "missing", "unusable"]
    region: str = ""
    zone: str = ""
    instance_type: str = ""
    gpu_count: int | None = None
    gpu_name: str | None = None
    free: int = 0
    starts_at: float | None = None
    ends_at: float | None = None  # when the cloud starts taking the machines back
    message: str = ""
    hardware: Hardware | None = None  # as the cloud describes the type, for one that the catalog lacks


@immutable
class RegionStock:
    """What a region sells to this account, whatever the requirement."""

    zones: tuple[str, ...] = ()  # those we can launch in
    zones_by_type: Mapping[str, tuple[str, ...]] | None = None  # None: the catalog knows
    no_quota: frozenset[tuple[str, bool]] = frozenset()  # (`quota_family`, spot) whose limit is zero
    message: str = ""  # why there are no zones, and what to do about it
    spot_prices: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # by type and zone, where known
    # Where the cloud tells what it has just now: for each type that it has, the most GPUs on one machine.
    in_stock: Mapping[str, int] | None = None


@immutable
class RegionReport:
    machines: tuple[MachineReport, ...] = ()  # only those with this deployment's marks
    disks: tuple[DiskReport, ...] = ()  # those with its marks, and the external ones asked for that exist
    # The part of the account that was listed, where a region may have several.
    project: str = field(default="", compare=False)


@immutable
class CloudQuery:
    regions: tuple[str, ...] | None = None  # None: every region that the account can use
    reservations: tuple[str, ...] = ()
    external_disks: tuple[tuple[str, str], ...] = ()  # region, id


@immutable
class CloudReport:
    account: str | None  # None: the cloud names no account, and this one holds nothing at all of this deployment's
    regions: Mapping[str, RegionReport | Unreadable] = field(default_factory=dict)
    reservations: Mapping[str, ReservationReport | Unreadable] = field(default_factory=dict)


@immutable
class EngineNode:
    name: str
    # `gpu_name` as gpuhunt spells it. What is not reported is None or 0, and is not checked, except that a GPU
    # with a vendor has to be known to match.
    hardware: Hardware
    free_cpus: float
    free_memory: float
    free_gpus: int
    gpu_label: str | None = None  # the model as the engine spells it


@immutable
class EngineQuery:
    jobs: tuple[str, ...] = ()  # report these even if collected
    everything: bool = False  # and every other collected one too
    external_disks: tuple[str, ...] = ()
    newer_than: int | None = None  # and at least those whose label has a higher serial


@immutable
class EngineReport:
    account: str  # which cluster this is, with its namespace
    nodes: tuple[EngineNode, ...] = ()  # one that takes no work just now has nothing free
    jobs: tuple[JobReport, ...] = ()
    disks: tuple[DiskReport, ...] = ()
    # What it can do, from: image, process, service, dev-environment, volumes, host-mounts, privileged, docker,
    # python, nvcc, user, registry_auth, files, repos, reservation, utilization_policy, inactivity_duration,
    # outputs, inputs.
    features: frozenset[str] = frozenset()
    left_out: str = ""  # which of its nodes are not in `nodes`, and why
