"""The request that creates a pod."""

import json
from collections.abc import Mapping
from urllib.parse import urlencode

from reconciler.backends.failures import refusal
from reconciler.backends.marks import LABEL_PREFIX, machine_labels
from reconciler.backends.runpod.api import Item
from reconciler.backends.runpod.pods import ASKED, LABELS
from reconciler.backends.runpod.volumes import folder_of
from reconciler.core.model.machines import Offer
from reconciler.core.model.requests import LaunchRequest
from reconciler.spec.backend_settings import RunpodSettings, is_country

_CUDA = "12.8"  # gpuhunt lists only what is in stock on hosts with at least this
_IMAGES = {"nvidia": "runpod/pytorch:1.0.2-cu1281-torch280-ubuntu2404", "amd": "rocm/pytorch:latest"}
_CPU_IMAGE = "python:3.12"
_COMMAND = {"entrypoint": ["/bin/sh", "-c"], "cmd": ['eval "$(echo "$RECONCILER_START" | base64 -d)"']}
_LONGEST_KEY = 128


def pod_request(request: LaunchRequest, settings: RunpodSettings, centres: list[str], env: Mapping[str, str]) -> Item:
    offer, marks = request.offer, request.marks
    for key in request.tags:
        if key.lower().startswith(LABEL_PREFIX) or len(key) > _LONGEST_KEY:
            raise refusal("invalid", f"rename the tag {key!r}: it is too long, or begins with `{LABEL_PREFIX}`")
    asked = {
        "region": offer.region,
        "centres": " ".join(centres),
        "type": offer.instance_type,
        "image": offer.image or "",
    }
    mounts = [{"volumeId": one.cloud_id, "path": folder_of(one.cloud_id or "")} for one in request.volumes]
    return {
        "name": f"{marks.deployment}-{marks.fleet}-{marks.number}",
        "image": offer.image or _default_image(offer, settings),
        "args": json.dumps(_COMMAND),
        "env": {**env, LABELS: urlencode({**request.tags, **machine_labels(marks)}), ASKED: urlencode(asked)},
        "disk": request.disk,
        "ports": ["22/tcp"],
        "cloud": "COMMUNITY" if is_country(offer.region) else "SECURE",
        "dataCenterIds": centres,
        **_compute(offer),
        **({"mounts": {"network": mounts}} if mounts else {}),
    }


def _default_image(offer: Offer, settings: RunpodSettings) -> str:
    if not offer.hardware.gpu_count:
        return settings.cpu_image or settings.image or _CPU_IMAGE
    return settings.image or _IMAGES[offer.hardware.gpu_vendor or "nvidia"]


def _compute(offer: Offer) -> Item:
    hardware = offer.hardware
    if not hardware.gpu_count:  # gpuhunt names these FLAVOR-CPUS-MEMORY
        return {"cpu": {"id": offer.instance_type.rsplit("-", 2)[0], "vcpuCount": hardware.cpus}}
    driver = {} if hardware.gpu_vendor == "amd" else {"minCudaVersion": _CUDA}
    return {"gpu": {"id": offer.instance_type, "count": hardware.gpu_count, **driver}}
