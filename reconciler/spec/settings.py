"""The `settings` document."""

from typing import Literal

from reconciler.spec.base import Model
from reconciler.spec.fleets import ProxyJump


class CloudSettings(Model):
    regions: tuple[str, ...] | None = None
    image: str | None = None
    cpu_image: str | None = None
    arm_image: str | None = None
    ssh_user: str = "ubuntu"
    ssh_port: int = 22
    ssh_from: tuple[str, ...] | None = None
    public_ips: bool = True
    subnets: tuple[str, ...] | None = None
    tags: dict[str, str] | None = None


class AwsSettings(CloudSettings):
    vpc: str | None = None
    instance_profile: str | None = None


class GcpSettings(CloudSettings):
    project: str
    network: str | None = None
    service_account: str | None = None


class KubernetesSettings(Model):
    context: str | None = None
    namespace: str | None = None


class SlurmSettings(Model):
    partition: str | None = None
    account: str | None = None
    ssh: ProxyJump | None = None


class Backends(Model):
    aws: AwsSettings | None = None
    gcp: GcpSettings | None = None
    kubernetes: KubernetesSettings | None = None
    slurm: SlurmSettings | None = None


class Budget(Model):
    hourly: float | None = None


class Settings(Model):
    type: Literal["settings"] = "settings"
    name: str
    state: str | None = None  # None: not chosen, which means local
    backends: Backends = Backends()
    # Backends from other packages, by entry point name; each gets its mapping as written.
    plugins: dict[str, dict[str, str]] = {}
    budget: Budget = Budget()
    default_image: str | None = None
    autocreate_fleets: bool = False
