"""What a machine is, what it costs and how to reach it. Sizes are GB and prices dollars an hour."""

from dataclasses import field
from typing import NamedTuple

from reconciler.core.model.frozen import immutable

LOCAL = "local"
REMOTE = "remote"


def with_port(address: str, port: int | None) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


class Hardware(NamedTuple):
    cpus: int
    memory: float
    arch: str = "x86"
    gpu_count: int = 0
    gpu_name: str | None = None
    gpu_memory: float = 0.0  # per GPU
    gpu_vendor: str | None = None
    disk: float | None = None  # None: chosen at launch, or not reported

    def with_disk(self, disk: float | None) -> "Hardware":
        cpus, memory, arch, gpu_count, gpu_name, gpu_memory, gpu_vendor, _ = self
        return Hardware(cpus, memory, arch, gpu_count, gpu_name, gpu_memory, gpu_vendor, disk)


class Offer(NamedTuple):
    """A kind of machine in one region. Hosts that a team already has are offers at price 0."""

    price: float
    backend: str
    region: str
    instance_type: str
    spot: bool
    hardware: Hardware
    zones: tuple[str, ...] = ()  # empty: the catalog does not say
    needs_reservation: bool = False
    # Of a machine that is a container, once it is planned: what it is made from. Empty is the one for runs with none.
    image: str | None = None

    def with_disk(self, disk: float | None) -> "Offer":
        price, backend, region, instance_type, spot, hardware, zones, reserved, image = self
        return Offer(price, backend, region, instance_type, spot, hardware.with_disk(disk), zones, reserved, image)


@immutable
class SshAddress:
    """What is None comes from `~/.ssh/config` or the agent."""

    hostname: str
    port: int | None = None
    user: str | None = None
    identity_file: str | None = None
    private_key: str | None = field(default=None, repr=False)  # never stored
    deployment_key: bool = False  # log in with the key that cloud machines are launched with
    host_key: str | None = None  # pinned, as `<type> <base64>`; beats known_hosts
    learned_key: str | None = None  # trusted on first use; known_hosts beats it
    jump: "SshAddress | None" = None
    first_use: bool = False  # its cloud publishes no keys, so the first that it presents is pinned
    first_key: str | None = None  # the host key that it was launched with, until it is seen to have `host_key`
