"""The `task`, `service` and `dev-environment` documents."""

from typing import Literal

from reconciler.spec.base import Model
from reconciler.spec.profiles import ProfileFields, SpotPolicy
from reconciler.spec.ranges import Range
from reconciler.spec.resources import Resources


class Port(Model):
    local_port: int | None = None
    container_port: int


class VolumeMount(Model):
    name: tuple[str, ...]
    path: str


class HostMount(Model):
    instance_path: str
    path: str
    optional: bool = False


class RegistryAuth(Model):
    username: str
    password: str


class Repo(Model):
    local_path: str | None = None
    url: str | None = None
    branch: str | None = None
    hash: str | None = None
    path: str = "."
    if_exists: Literal["error", "skip"] = "error"


class FileMapping(Model):
    local_path: str
    path: str


class Header(Model):
    name: str
    value: str


class Probe(Model):
    type: Literal["http"] = "http"
    url: str = "/"
    method: Literal["get", "post", "put", "delete", "patch", "head"] = "get"
    headers: tuple[Header, ...] = ()
    body: str | None = None
    timeout: float = 10
    interval: float = 15
    ready_after: int = 1
    until_ready: bool = False


class ServedModel(Model):
    type: Literal["chat"] = "chat"
    name: str
    format: Literal["openai", "tgi"] = "openai"
    prefix: str = "/v1"


class RunFields(ProfileFields):
    name: str
    image: str | None = None
    python: str | None = None
    nvcc: bool | None = None
    docker: bool | None = None
    registry_auth: RegistryAuth | None = None
    entrypoint: str | None = None
    shell: str | None = None
    user: str | None = None
    privileged: bool = False
    working_dir: str | None = None
    env: dict[str, str | None] = {}  # None: taken from the environment of `apply`
    resources: Resources = Resources()
    volumes: tuple[VolumeMount | HostMount, ...] = ()
    priority: int = 0
    repos: tuple[Repo, ...] = ()
    files: tuple[FileMapping, ...] = ()
    single_branch: bool | None = None
    suspend: bool = False
    depends_on: tuple[str, ...] = ()


class NodeGroup(Model):
    name: str | None = None
    nodes: int = 1
    resources: Resources = Resources()
    commands: tuple[str, ...] = ()
    ports: tuple[Port, ...] = ()


class Task(RunFields):
    type: Literal["task"] = "task"
    commands: tuple[str, ...] = ()
    ports: tuple[Port, ...] = ()
    nodes: int = 1
    groups: tuple[NodeGroup, ...] | None = None


class ReplicaGroup(Model):
    name: str | None = None
    replicas: Range
    resources: Resources = Resources()
    commands: tuple[str, ...] = ()
    image: str | None = None
    python: str | None = None
    nvcc: bool | None = None
    docker: bool | None = None
    privileged: bool | None = None
    spot_policy: SpotPolicy | None = None
    reservation: str | None = None


class Service(RunFields):
    type: Literal["service"] = "service"
    commands: tuple[str, ...] = ()
    port: Port
    replicas: Range = Range(1, 1)
    groups: tuple[ReplicaGroup, ...] | None = None
    probes: tuple[Probe, ...] | None = None
    model: ServedModel | None = None


class DevEnvironment(RunFields):
    type: Literal["dev-environment"] = "dev-environment"
    ide: Literal["vscode", "cursor", "windsurf", "zed"] | None = None
    version: str | None = None
    setup: tuple[str, ...] = ()
    init: tuple[str, ...] = ()
    ports: tuple[Port, ...] = ()
    inactivity_duration: float | None = None


Run = Task | Service | DevEnvironment
