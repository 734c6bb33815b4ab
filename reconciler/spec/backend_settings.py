"""Each built-in backend's section of the settings."""

import re
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, create_model, model_validator

from reconciler.spec.fields.base import Invalid, Many, Model
from reconciler.spec.fields.pods import ExtraResources, LabelKey, LabelValue, ObjectName, Toleration
from reconciler.spec.fields.sbatch import Constraint, SbatchOption
from reconciler.spec.fields.scalars import Count, PortNumber
from reconciler.spec.fields.texts import Login, Network, PlaceName, Tags, Word, matching
from reconciler.spec.fleets import ProxyJump

# On both gp3 and Hyperdisk Balanced: the IOPS that each MiB a second needs, and the most that each GB allows.
IOPS_PER_MIB, IOPS_PER_GB = 4, 500
COUNTRY = "[A-Za-z]{2}"  # the regions of RunPod's community cloud; the others are data centres
_CREDENTIALS = ("creds", "credentials", "api_key")


def is_country(region: str) -> bool:
    return re.fullmatch(COUNTRY, region) is not None


def between(low: int, high: int) -> AfterValidator:
    def check(value: int) -> int:
        if not low <= value <= high:
            raise ValueError(f"must be from {low} to {high}")
        return value

    return AfterValidator(check)


class CloudSettings(Model):
    unused: ClassVar[tuple[str, ...]] = ()  # the fields here that mean nothing to a cloud

    regions: Many[PlaceName] | None = Field(None, description="The regions to use; default all.")
    image: Word | None = Field(None, description="The machine image to boot.")
    cpu_image: Word | None = Field(None, description="The image for machines without GPUs.")
    arm_image: Word | None = Field(None, description="The image for ARM machines.")
    ssh_user: Login = Field("ubuntu", description="The user to log in as.")
    ssh_port: PortNumber = Field(22, description="The port that the image's SSH server listens on.")
    ssh_from: Many[Network] | None = Field(None, description="The networks that may reach SSH; default any.")
    public_ips: bool = Field(True, description="Give machines public addresses.")
    subnets: Many[Word] | None = Field(None, description="The subnets to launch into.")
    tags: Tags | None = Field(None, description="Tags for every resource; documents cannot override them.")

    @model_validator(mode="before")
    @classmethod
    def _without_credentials(cls, value: object) -> object:
        for name in value if isinstance(value, dict) else ():
            if name in _CREDENTIALS and name not in cls.model_fields:
                raise Invalid("credentials never go here, but come from the environment of `apply`; remove them", name)
        return value

    @model_validator(mode="after")
    def _applies(self) -> Self:
        for name in self.unused:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise Invalid("this cloud has no such setting; remove it", name)
        return self

    @property
    def allows_self_shutdown(self) -> bool:
        return True


class DiskSettings(CloudSettings):
    local_disks: bool = Field(True, description="Keep images and jobs' folders on the disks that come with a machine.")
    disk_throughput: int | None = None
    disk_iops: int | None = None

    @model_validator(mode="after")
    def _in_proportion(self) -> Self:
        if self.disk_throughput and self.disk_iops and self.disk_iops < IOPS_PER_MIB * self.disk_throughput:
            raise Invalid(
                f"must be at least {IOPS_PER_MIB * self.disk_throughput} for that throughput; raise it, or remove it",
                "disk_iops",
            )
        return self


class AwsSettings(DiskSettings):
    disk_throughput: Annotated[Count, between(125, 2000)] | None = Field(
        None, description="The boot disk's MiB a second, from 125 (the default) to 2000."
    )
    disk_iops: Annotated[Count, between(3000, 80000)] | None = Field(
        None, description="The boot disk's IOPS, from 3000 to 80000; default what its throughput needs."
    )
    vpc: Word | None = Field(None, description="The VPC to launch into; default the region's own.")
    instance_profile: Word | None = Field(None, description="The IAM instance profile of the machines.")


class GcpSettings(DiskSettings):
    disk_throughput: Annotated[Count, between(140, 2400)] | None = Field(
        None, description="The boot disk's MiB a second, from 140 to 2400, on series that take Hyperdisk."
    )
    disk_iops: Annotated[Count, between(3000, 160000)] | None = Field(
        None, description="The boot disk's IOPS, from 3000 to 160000, on series that take Hyperdisk."
    )
    project: Word = Field(description="The project to launch into.")
    network: Word | None = Field(None, description="The VPC network to launch into.")
    service_account: Word | None = Field(None, description="The service account of the machines.")


class NebiusSettings(CloudSettings):
    projects: Many[Word] | None = Field(
        None, description="The projects' ids, one for each region; default the tenant's own."
    )
    fabrics: Many[Word] | None = Field(None, description="The InfiniBand fabrics that clusters may use; default any.")


class LambdaSettings(CloudSettings):
    unused = ("cpu_image", "public_ips", "subnets")


class RunpodSettings(CloudSettings):
    unused = ("arm_image", "ssh_port", "ssh_user", "public_ips", "subnets")

    community_cloud: bool = Field(False, description="Also use partners' machines, in the countries among `regions`.")

    @model_validator(mode="after")
    def _names_countries(self) -> Self:
        countries = [region for region in self.regions or () if is_country(region)]
        if countries and not self.community_cloud:
            raise Invalid(
                f"{countries[0]} is in the community cloud; set `community_cloud: true`, or remove it", "regions"
            )
        if self.community_cloud and not countries:
            raise Invalid("add the countries to use to `regions`, as in `[EU-RO-1, US, CA]`", "community_cloud")
        return self


def _azure_names(form: str) -> AfterValidator:
    return AfterValidator(matching("/".join(r"[-\w.()]*[-\w()]" for _ in form.split("/")), form))


class AzureSettings(CloudSettings):
    unused = ("subnets",)

    subscription_id: Annotated[
        str, AfterValidator(matching(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "a subscription's UUID"))
    ] = Field(description="The subscription to launch into.")
    tenant_id: Annotated[str, AfterValidator(matching(r"[-.0-9A-Za-z]+", "a tenant's id"))] | None = Field(
        None, description="The tenant to sign in to; default that of the credentials."
    )
    resource_group: Annotated[str, _azure_names("NAME")] | None = Field(
        None, description="The resource group for all that is made; default one named after the deployment."
    )
    vpc_ids: dict[PlaceName, Annotated[str, _azure_names("GROUP/NETWORK")]] | None = Field(
        None, description="The virtual network in each region, as `GROUP/NETWORK`; default one is made."
    )
    subnet_ids: dict[PlaceName, Annotated[str, _azure_names("GROUP/NETWORK/SUBNET")]] | None = Field(
        None, description="The subnet in each region, as `GROUP/NETWORK/SUBNET`."
    )
    vm_managed_identity: Annotated[str, _azure_names("GROUP/NAME")] | None = Field(
        None, description="A user-assigned identity for the machines, as `GROUP/NAME`."
    )
    self_shutdown: bool = Field(True, description="Give each machine a role with which it deletes itself when idle.")

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if not (self.public_ips or self.vpc_ids or self.subnet_ids):
            raise Invalid("nothing could reach such machines in a new network; set vpc_ids or subnet_ids", "public_ips")
        return self

    @property
    def allows_self_shutdown(self) -> bool:
        return self.self_shutdown


class KubernetesSettings(Model):
    context: str | None = Field(None, description="The kubeconfig context; default the current one.")
    namespace: Word | None = Field(None, description="The namespace for jobs.")
    queue: ObjectName | None = Field(None, description="The Kueue LocalQueue to submit to.")
    tolerations: Many[Toleration] | None = Field(
        None, description="The taints that pods put up with, besides those named for a GPU resource."
    )
    node_selector: dict[LabelKey, LabelValue] | None = Field(None, description="Use only the nodes with these labels.")
    service_account: ObjectName | None = Field(None, description="The service account of the pods.")
    runtime_class: ObjectName | None = Field(None, description="The runtime class of the pods, such as `nvidia`.")
    extra_resources: ExtraResources | None = Field(
        None, description="What each pod with GPUs also asks for, as in `{rdma/ib: 1}`."
    )


class SlurmSettings(Model):
    partition: str | None = Field(None, description="The partition to submit to.")
    account: str | None = Field(None, description="The account to charge.")
    qos: Word | None = Field(None, description="The quality of service to ask for.")
    constraint: Constraint | None = Field(None, description="The features that nodes must have, as in `ib&h100`.")
    sbatch_options: Many[SbatchOption] | None = Field(
        None, description="More options for `sbatch`, each as `--NAME` or `--NAME=VALUE`."
    )
    ssh: ProxyJump | None = Field(None, description="A login node to run Slurm's commands on.")


# `lambda` cannot be declared in a class, as it is one of Python's keywords.
_LAMBDA: dict[str, Any] = {"lambda": (LambdaSettings | None, Field(None, description="Lambda's on-demand cloud."))}

if TYPE_CHECKING:

    class _WithLambda(Model): ...

else:
    _WithLambda = create_model("_WithLambda", __base__=Model, **_LAMBDA)


class Backends(_WithLambda):
    aws: AwsSettings | None = Field(None, description="Amazon EC2.")
    azure: AzureSettings | None = Field(None, description="Microsoft Azure.")
    gcp: GcpSettings | None = Field(None, description="Google Compute Engine.")
    nebius: NebiusSettings | None = Field(None, description="Nebius AI Cloud.")
    runpod: RunpodSettings | None = Field(None, description="RunPod's pods.")
    kubernetes: KubernetesSettings | None = Field(None, description="A Kubernetes cluster.")
    slurm: SlurmSettings | None = Field(None, description="A Slurm cluster.")

    @model_validator(mode="before")
    @classmethod
    def _by_name(cls, value: object) -> object:
        """A fleet's `backends` is a list, and so is that of dstack's server."""
        if isinstance(value, list | str):
            raise ValueError("write each backend's name as a key, as in `{aws: {regions: [us-east-1]}, lambda: {}}`")
        return value
