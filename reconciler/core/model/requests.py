"""Fully resolved requests. An adapter sees one of these and nothing else."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal, NamedTuple

from reconciler.core.model.frozen import immutable
from reconciler.core.model.machines import Offer
from reconciler.core.model.outputs import InputDigests, Placed
from reconciler.spec.desired import JobFile


@immutable
class Marks:
    """Written on a cloud machine as it is created: enough to own it again with no state."""

    deployment: str
    token: str  # 32 hex digits, one per intent
    fleet: str
    number: int
    blocks: int
    price: float
    setup: str = ""  # a digest of the script that it runs as it boots; empty if there is none


@immutable
class LaunchRequest:
    marks: Marks
    offer: Offer
    zone: str | None  # None only in a plan made without refreshing
    disk: int
    reservation: str | None = None
    cluster: str | None = None  # machines with the same value belong in one placement group
    tags: Mapping[str, str] = field(default_factory=dict)
    idle_limit: float | None = None  # the machine shuts itself down if idle this long from its boot
    # What `Cloud.prepare` looked up (image, subnet, user data), stored so that a replay is the same call.
    resolved: Mapping[str, str] | None = None
    setup: str = ""  # a whole script, to run as root before the machine takes work
    max_price: float | None = None  # of a spot machine, for a cloud that can hold its price to that
    together: int = 1  # how many machines of this type its cluster launches at once; part of them is no use
    open_ports: tuple[int, ...] = ()  # TCP ports of this one machine that any address may reach
    volumes: tuple["VolumeRequest", ...] = ()  # those that it mounts as it is launched


@immutable
class MachineRef:
    region: str
    zone: str
    cloud_id: str
    marks: Marks


@immutable
class VolumeRequest:
    """Names a disk, or on an engine a claim."""

    deployment: str
    token: str  # 32 hex digits, one per intent
    name: str
    region: str
    zone: str | None
    size: int
    cloud_id: str | None = None  # None until it is known to exist
    tags: Mapping[str, str] = field(default_factory=dict)
    storage_class: str | None = None
    access_modes: tuple[str, ...] = ()


@immutable
class AttachRequest:
    volume: VolumeRequest
    machine: MachineRef
    force: bool = False  # for detaching


class Secret(NamedTuple):
    """Stands for a variable in the environment of `apply`."""

    name: str


# Pieces to be joined once the secrets among them are known.
Text = tuple[str | Secret, ...]


@immutable
class JobLabel:
    """Kept with a job wherever it runs: enough to know it again with no state."""

    id: str  # lower-case letters, digits and dashes, at most 63
    run: str
    kind: Literal["task", "service", "dev-environment"]
    fingerprint: str
    fleet: str
    submitted_at: float  # of the run; orders the submissions of one name
    attempt: int = 1
    replica: int = 0
    rank: int = 0
    ranks: int = 1  # how many nodes the attempt has
    blocks: int = 1  # on an engine: the nodes or replicas that the workload has
    gpus: tuple[str, ...] = ()
    port: int | None = None  # where a service listens on the host
    volumes: tuple[tuple[str, str], ...] = ()  # name, and path in the job
    serial: int = 0  # the state's, when the job was made; those of an attempt's ranks follow one another
    outputs: tuple[str, ...] = ()  # paths, from the working folder
    inputs: InputDigests = ()
    trial_of: str | None = None  # the task, if this is a `try`
    owner: str = ""
    gpus_each: int = 0  # on an engine, where `gpus` is empty: of each node or replica

    @property
    def gpu_count(self) -> int:
        return len(self.gpus) or self.gpus_each * self.blocks


@immutable
class Limits:
    """Enforced where the job runs, and changeable while it does. Seconds; None is no limit."""

    max_duration: float | None = None
    stop_grace: float = 10  # between the interrupt and the kill
    inactivity: float | None = None
    min_gpu_utilization: int | None = None
    utilization_window: float | None = None
    stop_signal: Literal["INT", "TERM"] | None = None  # None: what is usual where it runs


@immutable
class Share:
    """What a job may use. `whole` means that it has the machine to itself and needs no limits."""

    cpus: float
    memory: float
    gpu_count: int = 0
    gpu_vendor: str | None = None
    gpu_names: tuple[str, ...] = ()  # engines: acceptable models, as the engine spells them; empty is any
    whole: bool = False
    # Engines: `cpus` and `memory` are the least that the job needs, and these the most, if the run names one.
    max_cpus: float | None = None
    max_memory: float | None = None
    unnamed_gpus: bool = False  # engines: GPUs whose model is not known will do, as well as any in `gpu_names`


@immutable
class DiskMount:
    name: str
    path: str
    device: str  # a path on the host, or a claim's name
    format_if_blank: bool = False
    read_only: bool = False


@immutable
class FolderMount:
    host_path: str
    path: str
    optional: bool = False


@immutable
class Checkout:
    url: str | None  # None: the applied repository
    commit: str
    path: str = "."
    branch: str | None = None
    if_exists: Literal["error", "skip"] = "error"
    single_branch: bool = True


@immutable
class FileSet:
    """A run's `files`."""

    commit: str
    entries: tuple[tuple[str, str], ...]  # a path in the repository, and where the job sees it


Code = FileSet | Checkout


@immutable
class HttpProbe:
    url: Text = ("/",)
    method: str = "GET"
    headers: tuple[tuple[str, Text], ...] = ()
    body: Text | None = None
    timeout: float = 10
    interval: float = 15
    ready_after: int = 1
    until_ready: bool = False
    # A replica that has been ready is ended once this has failed so many times in a row, or for so many seconds.
    restart_failures: int | None = None
    restart_seconds: float | None = None


class Script(NamedTuple):
    """A run's commands as one text, for the first of `shells` that is there."""

    shells: tuple[str, ...]
    text: str


class Peer(NamedTuple):
    """One rank of a job's attempt, as the others log in to it."""

    job: str
    instance: str
    address: str
    user: str | None = None  # None: the same as on the rank that logs in


@immutable
class JobSpec:
    """One job. GPUs and the host port are in its label."""

    label: JobLabel
    share: Share
    # The whole command line. Empty: the image's own entrypoint and command.
    argv: tuple[str, ...]
    image: str | None = None  # None: a process on the host
    python: str | None = None
    nvcc: bool = False
    docker: bool = False  # `image` holds a Docker daemon, to be started before `argv`
    user: str | None = None
    privileged: bool = False
    working_dir: str | None = None
    shm_size: float | None = None
    registry_auth: tuple[Text, Text] | None = None  # user name, password
    # Wins over the variables that only the far side knows: paths, GPU visibility and, on engines, ranks and addresses.
    env: Mapping[str, Text] = field(default_factory=dict)
    host_env: Mapping[str, Text] = field(default_factory=dict)  # the fleet's `env`, for pulls and set-up
    hostfile: str = ""
    files: tuple[JobFile, ...] = ()
    checkout: Checkout | None = None
    disks: tuple[DiskMount, ...] = ()
    folders: tuple[FolderMount, ...] = ()
    limits: Limits = Limits()
    # A service's own port. Where the label's differs, the container publishes it there, on `address`.
    port: int | None = None
    address: str = "127.0.0.1"
    probes: tuple[HttpProbe, ...] = ()  # none: a service is ready once its port accepts a connection
    script: Script | None = None  # what `argv` runs, if that is a POSIX shell. From a file it may be of any length.
    peers: tuple[Peer, ...] = ()  # on hosts: the ranks of an attempt of several, in order
    job_folder: str | None = None  # on hosts: where its working folder and virtual environment go
    # Its inputs, and then what earlier attempts left. They go into the working folder in this order, after its code.
    placed: tuple[Placed, ...] = ()


@immutable
class LineUp:
    """A job for a host to start by itself, once other jobs there have ended."""

    job: JobSpec
    after: tuple[str, ...]  # the ids of those that have to end first, or be withdrawn
    needs: tuple[str, ...] = ()  # and of those that have to exit with 0


@immutable
class Workload:
    """A whole run for an engine. `job` describes each of its `job.label.blocks` nodes or replicas."""

    job: JobSpec
    reservation: str | None = None
    master_decides: bool = False  # the run ends when rank 0 does
    tags: Mapping[str, str] = field(default_factory=dict)
