"""What is remembered between passes. Times are seconds since the epoch.

These are stored as JSON by field name: a new field needs a default, and every change a migration.
"""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal, NamedTuple

from reconciler.core.model.alerts import Alerts
from reconciler.core.model.frozen import frozen
from reconciler.core.model.gateways import Grant, Proxy, RoutedPort, Scaled
from reconciler.core.model.health import Unhealthy
from reconciler.core.model.lifecycles import AttachmentState, InstanceState, JobState, RunState, VolumeState
from reconciler.core.model.locations import Region, region_of
from reconciler.core.model.machines import LOCAL, REMOTE, Offer, SshAddress
from reconciler.core.model.outputs import InputDigests, InputSet, Output, Stored, Transfer
from reconciler.core.model.reports import Ending, OtherDeployment
from reconciler.core.model.requests import JobLabel, LaunchRequest, Limits, Marks, VolumeRequest
from reconciler.core.model.standby import Standby
from reconciler.core.model.usage import Rate


@frozen
class Instance:
    id: str  # for a cloud machine, its launch token
    fleet: str
    number: int
    offer: Offer
    created_at: float
    phase: Literal["pending", "provisioning", "ready", "terminating", "terminated"] = "pending"
    total_blocks: int = 1
    gpu_ids: tuple[str, ...] = ()
    internal_ip: str | None = None
    address: SshAddress | None = None
    idle_since: float | None = None
    unreachable_since: float | None = None
    problem: str | None = None  # why it cannot be used just now
    unhealthy: Unhealthy | None = None
    unhealthy_since: float | None = None
    other_faults: tuple[Unhealthy, ...] = ()
    unhealthy_again: bool = False  # two passes in a row have found it so
    start_refused_at: float | None = None
    line_up_refused_at: float | None = None
    container_engine: str | None = None  # the one that last answered there
    draining: str | None = None  # why it takes no new work and goes once idle
    drain_cause: Literal["removed", "surplus", "outdated"] | None = None  # None: none of these
    doomed: bool = False  # destroyed by name, and drained for that
    end_reason: str | None = None
    ended_at: float | None = None
    surveyed: bool = False  # its job folders have been read
    last_serial: int | None = None  # of the newest job known to be there; None until all have been read
    proxies: tuple[Proxy, ...] = ()  # by gateway
    grants: tuple[Grant, ...] = ()  # as last seen
    routed_ports: tuple[RoutedPort, ...] = ()
    # Hosts that the team owns:
    host: str | None = None  # `hostname:port`, or this machine and its home folder
    joined: bool = False
    cordon: str | None = None  # why it takes no new job
    rates: tuple[Rate, ...] = ()  # for the accounts and what jobs cost; oldest first
    gpu_numbers: tuple[int, ...] = ()  # the host's index for each of `gpu_ids`
    mig_gpus: tuple[int, ...] = ()  # the indices of those in MIG mode
    expected_gpus: int = 0  # the most that it has shown, unless fewer were accepted since
    other_deployments: tuple[OtherDeployment, ...] = ()
    # Cloud machines:
    request: LaunchRequest | None = None
    sent_at: float | None = None  # when the request last went out; None: it never has
    doubted_at: float | None = None  # the last time a send ended without an answer
    cloud_id: str | None = None
    zone: str | None = None
    reservation: str | None = None  # the one it was launched into, until the cloud says otherwise
    marks: Marks | None = None  # as the cloud has them
    shared_address: str | None = None  # as the cloud names the one public address that its cluster has
    nat_since: float | None = None  # since when that address has been on this machine
    seen_at: float | None = None  # in a listing
    shutting_down: bool = False  # the cloud has accepted its termination
    for_run: bool = False  # launched for a run, rather than to fill the fleet
    idle_duration: float | None = None  # what that run asked for
    idle_limit: float | None = None  # what its self-shutdown timer is set to
    recovered: bool = False  # found by its marks, and claimed by no fleet so far
    duplicate_of: str | None = None  # the instance whose launch made this machine too
    boot_failed: bool = False  # its set-up has given up, and `problem` says why
    finished_a_task: bool = False
    volumes: tuple[str, ...] = ()  # the cloud ids of those that it mounts from its launch on

    @property
    def name(self) -> str:
        return f"{self.fleet}-{self.number}"

    @property
    def region(self) -> Region:
        return region_of(self.offer)

    def share_of(self, blocks: int) -> float:
        return blocks / max(self.total_blocks, blocks, 1)

    def price_of(self, blocks: int) -> float:
        price = self.rates[-1].price if self.rates else self.offer.price
        return price * blocks / (self.total_blocks or 1)

    def gpu_number(self, gpu: str) -> str:
        """What people call the GPU with this id."""
        if gpu.isdigit() or gpu not in self.gpu_ids:
            return gpu
        place = self.gpu_ids.index(gpu)
        return str(self.gpu_numbers[place] if self.gpu_numbers else place)

    @property
    def is_cloud(self) -> bool:
        return self.offer.backend not in (LOCAL, REMOTE)

    @property
    def has_login(self) -> bool:
        """A cloud machine is not contacted until the cloud has vouched for its key, if it is a cloud that can."""
        address = self.address
        return address is not None and (not self.is_cloud or address.host_key is not None or address.first_use)

    def is_launched_with(self, other: "Instance") -> bool:
        return (self.created_at, self.fleet, self.zone) == (other.created_at, other.fleet, other.zone)

    @property
    def setup_digest(self) -> str:
        marks = self.request.marks if self.request else self.marks
        return marks.setup if marks else ""

    @property
    def in_service(self) -> bool:
        return self.phase not in ("terminating", "terminated")

    @property
    def is_in_use(self) -> bool:
        return self.in_service and not self.draining and (self.is_cloud or self.joined)

    @property
    def serves(self) -> bool:
        """A cloud machine that counts toward its fleet's size."""
        return self.is_cloud and self.in_service and not self.draining

    @property
    def state(self) -> InstanceState:
        match self.phase:
            case "pending" if self.sent_at is not None or self.doubted_at is not None:
                return "sent"
            case "pending":
                return "planned" if self.request is None or self.request.resolved is None else "prepared"
            case "provisioning":
                return "booting"
            case "ready":
                return "draining" if self.draining else "ready"
            case "terminating":
                return "shutting down" if self.shutting_down else "terminating"
        return "gone"

    @property
    def last_sent_at(self) -> float:
        """The latest that a launch of it may have arrived; 0 if none has been sent."""
        return max(self.sent_at or 0, self.doubted_at or 0)

    @property
    def rented_at(self) -> float | None:
        """Since when it has been paid for, if it has."""
        return self._launched_at if self.is_cloud and self.cloud_id else None

    @property
    def rented_until(self) -> float | None:
        """Whatever is known to be gone must stop adding to the spend, even if nobody saw when it went."""
        if self.phase == "terminated" and self.ended_at is None:
            return self.seen_at or self._launched_at
        return self.ended_at

    @property
    def _launched_at(self) -> float:
        return self.created_at if self.sent_at is None else self.sent_at


# The stops that bear on a run's result. Any other has no cause, only its reason in words.
StopCause = Literal[
    "could-not-start", "queued-too-long", "master-done", "sibling-failed", "suspended", "moved", "preempted"
]

_BEFORE_COMMANDS = ("never-started", "pull-failed", "setup-failed", "volume-failed")


@frozen
class Job:
    """One attempt of one rank or replica; on an engine, of the whole run."""

    label: JobLabel
    instance: str | None  # an instance's id; None on an engine
    created_at: float
    engine: str | None = None
    # `assigned` holds its blocks and has never been sent; `starting` may have been.
    phase: Literal["assigned", "starting", "queued", "pulling", "running", "ended"] = "assigned"
    stop_reason: str | None = None  # set once it is to be stopped; for people, and never read by a decision
    stop_cause: StopCause | None = None
    stop_sent: bool = False
    draining_since: float | None = None  # since when its stop has waited for a gateway to let go of it
    start_error: str | None = None
    limits: Limits | None = None  # as last sent
    ready: bool = False
    outdated: bool = False  # engines: the workload has to be submitted again
    unreachable: bool = False  # engines: its node is silent
    endpoint: str | None = None
    ip_endpoint: str | None = None
    unreached_since: float | None = None  # since when it has been ready, and its gateway has not reached it
    message: str = ""
    started_at: float | None = None
    ended_at: float | None = None
    ending: Ending | Literal["machine-lost"] | None = None
    exit_code: int | None = None
    collected: bool = False  # its log is saved and its host told so, or there is nothing to collect
    log_error: str | None = None  # why its log has not been saved; once it is collected, why that was lost
    log_tried_at: float | None = None  # when saving it first failed
    counted: bool = False  # its run has taken its ending into account
    price: float = 0.0  # of its share; once it has ended, the mean over its time
    where: str = ""  # the instance's or engine's name, which outlives the instance
    former_address: str | None = None  # what its host's internal address was when it started, if that has changed
    block_ids: tuple[str, ...] = ()  # which blocks of a machine with no GPUs, once that matters to a standby
    lacks_inputs: bool = False
    transfer: Transfer | None = None  # of its outputs, until they are stored or lost
    stored: Stored | None = None
    outputs_lost: str | None = None  # why
    outputs_pruned: bool = False  # some or all of those in `stored`

    @property
    def id(self) -> str:
        return self.label.id

    @property
    def live(self) -> bool:
        return self.phase != "ended"

    @property
    def is_storing(self) -> bool:
        """It has ended, and may have left outputs that are not in the store yet."""
        may_have_left_any = bool(self.label.outputs) and not self.live and self.ending not in _BEFORE_COMMANDS
        return may_have_left_any and self.stored is None and self.outputs_lost is None

    @property
    def settled(self) -> bool:
        return self.phase == "ended" and self.collected and self.counted

    @property
    def state(self) -> JobState:
        if self.phase == "ended":
            return "settled" if self.settled else "ended"
        return "stopping" if self.stop_reason and self.phase != "assigned" else self.phase


@frozen
class Trial:
    """What other passes have to know of a `try`."""

    task: str
    wanted_at: float  # when its command last showed that it was there
    priority: int = 0
    master_decides: bool = False  # it ends when rank 0 does


RunPhase = Literal["waiting", "active", "done", "failed", "terminated", "unknown"]


@frozen
class RunRecord:
    name: str
    kind: Literal["task", "service", "dev-environment"]
    fingerprint: str
    submitted_at: float
    phase: RunPhase = "waiting"
    attempts: int = 0
    earlier_attempts: int = 0  # of earlier submissions
    commit: str = ""  # what a `repos` entry with a local path checks out
    repo_commit: str | None = None  # what one with a URL does
    waiting_since: float | None = None
    not_before: float | None = None  # back-off, or the next firing of a schedule
    scheduled: bool = False  # `not_before` is a firing
    scheduled_at: float | None = None  # when that was worked out, by the clock furthest ahead, or it was recovered
    owed: bool = False  # it is serving a firing or a rerun, and has yet to run to an end
    gave_up: bool = False  # it failed by waiting too long for capacity
    failures: int = 0  # in a row
    succeeded: bool = False  # the last submission that finished was done
    withdrawn: bool = False  # cut short by removal or `destroy`, so it starts again if it comes back
    rerun: bool = False
    recovered: bool = False  # read back from what its jobs left behind, so a later attempt may have left nothing
    exit_code: int | None = None
    reason: str = ""
    ended_at: float | None = None
    fields: Mapping[str, str] = field(default_factory=dict)  # a digest of each, to name what an edit changed
    missing_secrets: tuple[str, ...] = ()  # those that the last pass to look for them did not have
    secret_problem: str = ""  # and why, if it was not just that they were unset
    edited_at: float | None = None  # since when a new version has waited for this one's jobs or standby to go
    last_run: "RunRecord | None" = None  # what stands again if this submission is undone before it starts
    sweep: str | None = None
    matrix: Mapping[str, str] = field(default_factory=dict)  # its values
    inputs: InputDigests = ()  # what its next attempt is given, or its last one was
    outputs: tuple[Output, ...] = ()  # of the last attempt, if that was done
    checkpoint: tuple[Output, ...] = ()  # what failed attempts have left for the next
    stopped: str | None = None  # by `stop`, for as long as its document has this digest
    trial: Trial | None = None
    owner: str = ""  # empty: not known
    room_on: tuple[str, ...] = ()  # the instances on which jobs are being stopped for it
    goes_first_at: float | None = None  # from then on it is ahead of the rest of its priority, until it has a place
    scaled: Mapping[str, Scaled] = field(default_factory=dict)  # by group; a service with none is the group ""

    @property
    def live(self) -> bool:
        return self.phase in ("waiting", "active")

    @property
    def state(self) -> RunState:
        if self.phase != "waiting":
            return self.phase
        return "scheduled" if self.scheduled else "waiting" if self.not_before is None else "backing off"

    @property
    def has_result(self) -> bool:
        return self.succeeded and (self.phase == "done" or self.scheduled)

    @property
    def is_between_firings(self) -> bool:
        """So `succeeded` and `reason` say how the last one ended."""
        return self.state == "scheduled" and self.attempts > 0

    @property
    def standing(self) -> str:
        """Follows its name in a sentence."""
        return "has failed" if self.phase == "failed" else f"is {self.phase}"


@frozen
class VolumeRecord:
    backend: str
    request: VolumeRequest
    created_at: float
    phase: Literal["submitted", "active", "failed", "deleting"] = "submitted"
    external: bool = False
    size: int = 0  # as last seen
    marked_name: str | None = None  # as the cloud has it
    device: str = ""
    attachment: Literal["attaching", "attached", "detaching"] | None = None
    attached_to: str | None = None  # a machine's cloud id
    holder: str | None = None  # the run it was attached for
    force_after: float | None = None  # the holder's own `stop_duration`
    detaching_since: float | None = None
    last_used_at: float | None = None
    sent_at: float | None = None  # when its creation was last asked for, until that is confirmed
    doubted: bool = False  # one such call got no answer
    unlisted_since: float | None = None  # when its creation was confirmed, until a listing shows it
    delete_sent: bool = False
    end_reason: str | None = None
    problem: str | None = None

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def region(self) -> Region:
        return Region(self.backend, self.request.region)

    @property
    def state(self) -> VolumeState:
        if self.phase in ("failed", "deleting"):
            return self.phase
        if self.unlisted_since is not None:
            return "unlisted"
        if self.phase == "active":
            return "active"
        return "sent" if self.sent_at is not None else "provisioning" if self.request.cloud_id else "planned"

    @property
    def attachment_state(self) -> AttachmentState:
        return self.attachment or "detached"


@frozen
class FleetRecord:
    name: str
    fields: Mapping[str, str] = field(default_factory=dict)  # a digest of each, to name what an edit changed
    target: int | None = None  # the `nodes.target` last read
    filling_to: int = 0  # that target, until it has been reached
    refused: int = 0  # launches, since the last one that worked or the last pause
    failures: int = 0  # in a row; sets the length of the pause
    boot_failures: int = 0
    unhealthy_in_a_row: int = 0  # machines that came up, and were replaced before they had been of use
    failed_at: float | None = None
    not_before: float | None = None
    last_error: str = ""
    autocreated: bool = False
    renamed_from: str | None = None  # whose accounts it took over


@frozen
class Refusal:
    """Launches not worth trying for a while. None matches anything."""

    kind: str
    message: str
    until: float
    backend: str
    region: str | None = None
    zone: str | None = None
    instance_type: str | None = None
    quota_family: str | None = None
    spot: bool | None = None
    fleet: str | None = None
    reservation: str | None = None
    repeats: int = 0
    room: int | None = None  # it holds only for a cluster's launch of more machines than this


class SetBack(NamedTuple):
    """The clock's last jump backward."""

    was: float
    became: float


@frozen
class Deployment:
    name: str = ""
    epoch: str = ""  # random, and part of every token
    serial: int = 0  # goes up with each token, start and result, so a higher one elsewhere shows an old copy
    engine_serials: Mapping[str, int] = field(default_factory=dict)  # as an instance's `last_serial`
    # Until every region has been looked at, a new state cannot tell a first run from a lost state.
    origin: Literal["undecided", "new", "recovered"] = "undecided"
    unread: tuple[Region, ...] = ()  # those that may hold what a lost state left
    repository: str | None = None
    applied_commit: str | None = None
    applied_folder: str = ""
    superseded: tuple[str, ...] = ()  # the starts of the commits that came before the applied one
    replaced: tuple[str, ...] = ()  # those of them that it does not contain, as after a force push
    attempted_commit: str | None = None
    attempt_error: str | None = None  # why the attempted commit was not applied
    last_good_pass: float | None = None
    set_back: SetBack | None = None
    accounts: Mapping[str, str] = field(default_factory=dict)  # by backend, and projects by `backend/region`
    destroyed: tuple[str, ...] = ()  # targets that `destroy` ended; `*` is everything
    destroyed_at: str | None = None  # the newest commit at that time
    cleaned_up: tuple[str, ...] = ()  # volumes deleted for being unused, and not made again until a run needs them
    refusals: tuple[Refusal, ...] = ()
    # The regions that may hold network rules of ours,
    footprint: tuple[Region, ...] = ()
    # those where a machine that is gone may have left a placement group or an address,
    littered: tuple[Region, ...] = ()
    # and those that the last full `destroy` has emptied.
    swept: tuple[Region, ...] = ()
    rules: Mapping[str, str] = field(default_factory=dict)  # by `backend/region`, a digest of the `ssh_from` in force
    alerts: Alerts = Alerts()
    next_launches: Mapping[str, float] = field(default_factory=dict)  # by backend that paces them: when one may be sent

    def has_destroyed(self, target: str) -> bool:
        """Volumes go only by name."""
        return target in self.destroyed or ("*" in self.destroyed and not target.startswith("volume/"))


@frozen
class Records:
    """What a pass needs. Finished history stays in the database."""

    deployment: Deployment = Deployment()
    fleets: Mapping[str, FleetRecord] = field(default_factory=dict)
    instances: Mapping[str, Instance] = field(default_factory=dict)  # by id
    runs: Mapping[str, RunRecord] = field(default_factory=dict)
    jobs: Mapping[str, Job] = field(default_factory=dict)  # by id
    volumes: Mapping[str, VolumeRecord] = field(default_factory=dict)
    standbys: Mapping[str, Standby] = field(default_factory=dict)  # by the id of the job that each would be
    input_sets: Mapping[str, InputSet] = field(default_factory=dict)  # by digest


@frozen
class Event:
    """One line of history."""

    at: float
    commit: str
    kind: str
    target: str
    reason: str
    outcome: Literal["done", "refused", "unknown"] = "done"
    message: str = ""


@frozen
class CommitInfo:
    id: str
    author: str
    subject: str
    committed_at: float
