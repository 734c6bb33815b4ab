"""Which image a machine boots."""

from typing import NamedTuple

from reconciler.backends.aws.api import Item, Region, where
from reconciler.backends.aws.errors import ignoring, refusal
from reconciler.backends.aws.facts import FACTS
from reconciler.backends.cloud_settings import chosen_image
from reconciler.core.derived.backends import missing_driver
from reconciler.core.model.machines import Offer
from reconciler.spec.settings import AwsSettings

_NEURON = "/aws/service/neuron/dlami/base/ubuntu-24.04/latest/image_id"  # with the driver for Trainium and Inferentia


class Source(NamedTuple):
    reference: str  # an image id, or the path of an SSM parameter that holds one
    owner: str = ""  # with `pattern`, finds it where the parameter is not published
    pattern: str = ""


class Image(NamedTuple):
    id: str
    root_device: str
    min_disk: int
    platform: str


def _deep_learning(architecture: str, in_name: str) -> Source:
    return Source(
        f"/aws/service/deeplearning/ami/{architecture}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id",
        "898082745236",
        f"Deep Learning {in_name}Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) *",
    )


def _ubuntu(architecture: str) -> Source:
    return Source(
        f"/aws/service/canonical/ubuntu/server/24.04/stable/current/{architecture}/hvm/ebs-gp3/ami-id",
        "099720109477",
        f"ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{architecture}-server-*",
    )


def image_source(offer: Offer, settings: AwsSettings) -> Source:
    hardware = offer.hardware
    arm = hardware.arch == "arm"
    if offer.instance_type.startswith(("trn", "inf")):
        return Source(settings.image or _NEURON)
    if chosen := chosen_image(settings, hardware):
        return Source(chosen)
    if not hardware.gpu_count:
        return _ubuntu("arm64" if arm else "amd64")
    if problem := missing_driver(FACTS, offer, settings):
        raise refusal("invalid", problem)
    return _deep_learning("arm64", "ARM64 ") if arm else _deep_learning("x86_64", "")


def find_image(region: Region, source: Source, arch: str) -> Image:
    found = _candidates(region, source)
    if not found:
        raise refusal(
            "invalid",
            f"there is no image {source.reference} in {region.name}, and an image id belongs to one region; "
            "check backends.aws.image, cpu_image and arm_image",
        )
    image = max(found, key=lambda each: each.get("CreationDate", ""))
    if image["Architecture"] != (wanted := "arm64" if arch == "arm" else "x86_64"):
        problem = f"{image['ImageId']} is for {image['Architecture']}, and the machine is {wanted}"
        raise refusal("invalid", f"{problem}; check backends.aws.image, cpu_image and arm_image")
    root = image.get("RootDeviceName", "")
    disks = {each["DeviceName"]: each["Ebs"] for each in image.get("BlockDeviceMappings", ()) if "Ebs" in each}
    if root not in disks:
        raise refusal("invalid", f"{image['ImageId']} does not boot from EBS; choose an image that does")
    return Image(image["ImageId"], root, disks[root].get("VolumeSize", 0), image.get("PlatformDetails", "Linux/UNIX"))


def _candidates(region: Region, source: Source) -> list[Item]:
    if not source.reference.startswith("/"):
        return _by_id(region, source.reference)
    with ignoring("ParameterNotFound"):
        return _by_id(region, region.read("get_parameter", service="ssm", Name=source.reference)["Parameter"]["Value"])
    if not source.owner:
        return []
    # Anyone may publish an image under any name.
    filters = [where("name", source.pattern), where("state", "available")]
    return region.read_all("describe_images", "Images", Owners=[source.owner], Filters=filters)


def _by_id(region: Region, image_id: str) -> list[Item]:
    # Not a filter, which would leave out an image that is deprecated and still boots.
    with ignoring("InvalidAMIID.NotFound", "InvalidAMIID.Unavailable", "InvalidAMIID.Malformed"):
        return region.read_all("describe_images", "Images", ImageIds=[image_id])
    return []
