"""What `status`, `explain`, `history`, `report` and `attach` show."""

from collections.abc import Mapping
from dataclasses import field

from reconciler.core.model.alerts import Troubles
from reconciler.core.model.frozen import frozen
from reconciler.core.model.health import Unhealthy
from reconciler.core.model.machines import Offer
from reconciler.core.model.outputs import Output
from reconciler.core.model.plans import Action, Held, Notice, Preempted, Waiting
from reconciler.core.model.queues import OwnerLimits, Queued, Turn
from reconciler.core.model.records import CommitInfo, Event
from reconciler.core.model.reports import OtherDeployment
from reconciler.core.model.results import Results
from reconciler.core.model.standby import LinedUp
from reconciler.core.model.usage import Day


@frozen
class InstanceView:
    name: str
    fleet: str
    status: str  # pending, provisioning, idle, busy, unhealthy, terminating or unreachable
    offer: Offer
    total_blocks: int
    busy_blocks: int
    gpus: tuple[tuple[str, str | None], ...]  # each device's id, and the run that holds it
    runs: tuple[str, ...] = ()
    zone: str | None = None
    address: str | None = None
    note: str = ""
    gpu_numbers: tuple[int, ...] = ()  # the host's index for each device; empty: they count from 0
    unhealthy: Unhealthy | None = None
    unhealthy_since: float | None = None
    other_deployments: tuple[OtherDeployment, ...] = ()
    cordon: str | None = None  # why it takes no new job


@frozen
class JobView:
    id: str
    run: str
    replica: int
    rank: int
    attempt: int
    status: str  # submitted, provisioning, pulling, running, terminating, done, failed, terminated or unknown
    fleet: str
    where: str
    gpus: tuple[str, ...]
    created_at: float
    started_at: float | None = None
    ended_at: float | None = None
    exit_code: int | None = None
    reason: str = ""
    gpu_use: float | None = None  # percent, over its GPUs and the last five minutes; None: not known


@frozen
class Endpoint:
    url: str
    replica: int
    ready: bool


@frozen
class RunView:
    name: str
    kind: str
    status: str  # a job's statuses, and pending and unreachable
    attempts: int
    exit_code: int | None
    reason: str = ""
    jobs: tuple[JobView, ...] = ()  # of the latest attempt
    endpoints: tuple[Endpoint, ...] = ()
    spend: float = 0.0  # dollars so far
    standby: LinedUp | None = None
    sweep: str | None = None
    matrix: Mapping[str, str] = field(default_factory=dict)  # its values
    outputs: tuple[Output, ...] = ()  # of the last attempt, if that was done
    tries: str | None = None  # the task that it is a `try` of
    stopped: bool = False  # by `stop`
    counts: tuple[tuple[str, int], ...] = ()  # in a row that stands for a sweep, its members by status
    owner: str = ""
    preempted: bool = False  # and so it is back in the queue
    served: "Served | None" = None


@frozen
class Served:
    """A service as its gateway's clients see it."""

    gateway: str
    url: str | None  # None: the gateway has no domain, and no machine yet
    auth: bool
    replicas: int  # that it is to have now
    reached: int  # and that get requests
    rps: float | None = None  # over the last minute; None: not known


@frozen
class GatewayView:
    name: str
    status: str  # submitted, provisioning, running, unreachable, failed or terminated
    url: str | None = None  # under which `/v1` chooses by model
    instance: str | None = None
    address: str | None = None  # for its domain's DNS record
    domain: str | None = None


@frozen
class Editor:
    """How a dev environment's editor reaches it."""

    ide: str
    alias: str  # the host's name in `ssh_config`
    ssh_config: tuple[str, ...]  # empty: it runs on this machine
    folder: str | None = None  # of a process
    container: str | None = None


@frozen
class Attachment:
    run: str
    where: str
    ports: tuple[tuple[int, int], ...]  # here, and on the host
    editor: Editor | None = None


@frozen
class VolumeView:
    name: str
    status: str  # submitted, active, failed, deleting or unknown
    backend: str
    region: str
    zone: str | None
    size: int
    attached_to: str | None = None  # an instance's name
    monthly_cost: float | None = None  # an estimate from list prices
    note: str = ""


@frozen
class Rental:
    """A stretch of time during which a machine was paid for."""

    instance: str
    fleet: str
    price: float
    start: float
    end: float | None  # None: it still is


@frozen
class Status:
    deployment: str
    now: float
    commit: str | None  # the applied one
    attempted_commit: str | None = None
    attempt_error: str | None = None
    last_good_pass: float | None = None
    instances: tuple[InstanceView, ...] = ()
    runs: tuple[RunView, ...] = ()
    volumes: tuple[VolumeView, ...] = ()
    drift: tuple[Action, ...] = ()  # what a pass would do now
    waiting: tuple[Waiting, ...] = ()
    notices: tuple[Notice, ...] = ()
    hourly_cost: float = 0.0
    budget: float | None = None
    spend_by_fleet: tuple[tuple[str, float], ...] = ()  # dollars so far
    troubles: Troubles = Troubles()
    queue: tuple[Queued, ...] = ()
    held: tuple[Held, ...] = ()
    preempted: tuple[Preempted, ...] = ()  # by the next pass
    gateways: tuple[GatewayView, ...] = ()
    quotas: tuple[OwnerLimits, ...] = ()
    monthly_budget: float | None = None
    spent_this_month: float | None = None  # known only if there is such a budget
    standby: tuple[LinedUp, ...] = ()  # after the next pass


@frozen
class CommitHistory:
    commit: CommitInfo
    events: tuple[Event, ...]


@frozen
class Overview:
    """Everything on the HTML page."""

    status: Status
    jobs: tuple[JobView, ...]  # past ones too
    rentals: tuple[Rental, ...]
    commits: tuple[CommitHistory, ...]  # newest first
    sweeps: tuple[Results, ...] = ()
    days: tuple[Day, ...] = ()  # of the accounts, oldest first


@frozen
class NearMiss:
    offer: Offer
    failed: tuple[str, ...]  # the filters that removed it
    hint: str = ""


@frozen
class FleetVerdict:
    fleet: str
    code: str  # `chosen`, `outranked`, or the code that the run would wait with
    message: str
    machines: tuple[tuple[str, str], ...] = ()  # each existing machine, and how it suits the run
    considered: int = 0
    removed: tuple[tuple[str, int], ...] = ()  # each filter in turn, and how many offers it removed
    offers: tuple[Offer, ...] = ()  # the cheapest few that are left
    nearest_miss: NearMiss | None = None


@frozen
class Explanation:
    run: str
    summary: str
    fleets: tuple[FleetVerdict, ...] = ()
    member: str | None = None  # of a sweep, the one that `fleets` are judged for
    owner: str = ""
    turn: Turn | None = None  # if it waits for room
    quota: OwnerLimits | None = None  # if it waits, and its owner has one
