"""Which image a machine boots from."""

import re

from google.cloud.compute_v1 import Image

from reconciler.backends.cloud_settings import chosen_image
from reconciler.backends.gcp.api import Api
from reconciler.backends.gcp.errors import refusal
from reconciler.backends.gcp.facts import FACTS
from reconciler.backends.gcp.names import path
from reconciler.core.derived.backends import missing_driver
from reconciler.core.model.machines import Offer
from reconciler.spec.settings import GcpSettings

GPU_IMAGE = "projects/ubuntu-os-accelerator-images/global/images/family/ubuntu-accelerator-2404-{}-with-nvidia-580"
CPU_IMAGE = "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-{}"

_IMAGE = re.compile(r"(?:projects/(?P<project>[^/]+)/global/images/)?(?P<family>family/)?(?P<name>[a-z][-a-z0-9]*)")


def choose(settings: GcpSettings, offer: Offer) -> str:
    if problem := missing_driver(FACTS, offer, settings):
        raise refusal("invalid", problem)
    hardware = offer.hardware
    default = GPU_IMAGE if hardware.gpu_count else CPU_IMAGE
    return chosen_image(settings, hardware) or default.format("arm64" if hardware.arch == "arm" else "amd64")


def look_up(api: Api, written: str, arch: str) -> Image:
    """A family gives its newest image."""
    parts = _IMAGE.fullmatch(path(written))
    if not parts:
        raise refusal(
            "invalid", f"{written!r} is not a GCP image; write [projects/PROJECT/global/images/][family/]NAME"
        )
    project = parts["project"] or api.project
    call, field = ("Images.get_from_family", "family") if parts["family"] else ("Images.get", "image")
    image: Image | None = api.find(call, project=project, **{field: parts["name"]})
    if image is None:
        raise refusal("invalid", f"GCP has no image {written}; set image, cpu_image or arm_image under backends.gcp")
    if image.architecture == ("X86_64" if arch == "arm" else "ARM64"):
        raise refusal("invalid", f"the image {written} is for {image.architecture}, and the machine is {arch}")
    return image


def has_gvnic(image: Image) -> bool:
    return any(feature.type_ == "GVNIC" for feature in image.guest_os_features)
