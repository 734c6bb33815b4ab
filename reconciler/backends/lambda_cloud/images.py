"""The image that the settings name, by its family or id. With none, Lambda boots its latest Lambda Stack."""

from reconciler.backends.failures import refusal
from reconciler.backends.lambda_cloud.replies import Image
from reconciler.spec.backend_settings import CloudSettings


def named(settings: CloudSettings) -> dict[str, str]:
    """By architecture, as offers spell it."""
    return {arch: name for arch, name in (("x86", settings.image), ("arm", settings.arm_image)) if name}


def choose(images: list[Image], name: str, region: str, arch: str) -> dict[str, str]:
    """As a launch asks for it."""
    usable = [one for one in images if one.region.name == region and one.architecture.startswith(arch)]
    if name in (one.id for one in usable):
        return {"id": name}
    if name in (families := sorted({one.family for one in usable})):
        return {"family": name}
    there = ", ".join(families) or "none"
    raise refusal("invalid", f"lambda has no {arch} image {name} in {region}; the families there are: {there}")
