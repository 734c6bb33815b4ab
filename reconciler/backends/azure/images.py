"""The image that a machine boots."""

from reconciler.backends.azure.api import Json
from reconciler.backends.azure.errors import refusal
from reconciler.backends.cloud_settings import chosen_image
from reconciler.core.model.machines import Hardware
from reconciler.spec.backend_settings import AzureSettings

GPU = "microsoft-dsvm:ubuntu-hpc:2204:latest"
CPU = "Canonical:ubuntu-24_04-lts:server:latest"
ARM = "Canonical:ubuntu-24_04-lts:server-arm64:latest"
_KINDS = {
    "/subscriptions/": "id",
    "/communitygalleries/": "communityGalleryImageId",
    "/sharedgalleries/": "sharedGalleryImageId",
}


def choose(settings: AzureSettings, hardware: Hardware) -> str:
    return chosen_image(settings, hardware) or (ARM if hardware.arch == "arm" else GPU if hardware.gpu_count else CPU)


def reference(image: str) -> Json:
    for start, key in _KINDS.items():
        if image.lower().startswith(start):
            return {key: image}
    if len(parts := image.split(":")) != 4:
        raise refusal(
            "invalid", f"{image!r} is not an Azure image; write PUBLISHER:OFFER:SKU:VERSION, or an image's id"
        )
    return dict(zip(("publisher", "offer", "sku", "version"), parts, strict=True))
