"""The `fleet` document."""

from typing import Literal

from reconciler.spec.base import Model
from reconciler.spec.profiles import LaunchFields
from reconciler.spec.resources import Resources

Blocks = int | Literal["auto"]


class Nodes(Model):
    min: int = 0
    target: int = 0
    max: int | None = None


class SshKey(Model):
    public: str | None = None
    private: str | None = None


class ProxyJump(Model):
    hostname: str
    user: str | None = None
    port: int | None = None
    identity_file: str | None = None
    ssh_key: SshKey | None = None
    host_key: str | None = None


class SshHost(Model):
    """As written: what is None here falls back on `SshConfig`, then on `~/.ssh/config`."""

    hostname: str
    user: str | None = None
    port: int | None = None
    identity_file: str | None = None
    ssh_key: SshKey | None = None
    proxy_jump: ProxyJump | None = None
    blocks: Blocks | None = None
    internal_ip: str | None = None
    host_key: str | None = None


class SshConfig(Model):
    hosts: tuple[SshHost, ...]
    user: str | None = None
    port: int | None = None
    identity_file: str | None = None
    ssh_key: SshKey | None = None
    proxy_jump: ProxyJump | None = None
    network: str | None = None


class Fleet(LaunchFields):
    type: Literal["fleet"] = "fleet"
    name: str
    nodes: Nodes | None = None
    ssh_config: SshConfig | None = None
    placement: Literal["any", "cluster"] | None = None
    blocks: Blocks = 1
    resources: Resources | None = None
    env: dict[str, str | None] = {}
    suspend: bool = False
    renamed_from: str | None = None
    boot_timeout: float = 1800
