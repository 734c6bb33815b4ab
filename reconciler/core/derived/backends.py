"""What follows from a commit's settings and its backends' facts."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from reconciler.core.derived.memo import once_per_commit
from reconciler.core.model.locations import Region
from reconciler.core.model.machines import Offer
from reconciler.core.selection.match import listed
from reconciler.spec.desired import Desired
from reconciler.spec.facts import BY_GPU_MODEL, BackendFacts
from reconciler.spec.settings import CloudSettings, section_of


def facts_of(desired: Desired, backend: str) -> BackendFacts:
    """The records may name a backend that the commit no longer does."""
    return desired.backends.get(backend) or BackendFacts(backend)


def is_engine(desired: Desired, backend: str) -> bool:
    return backend in desired.backends and desired.backends[backend].kind == "engine"


def as_engines(desired: Desired, names: Iterable[str]) -> Desired:
    """For plugins that state no facts, and turn out to be such."""
    known = desired.backends
    engines = {name: replace(known[name], kind="engine") for name in names if name in known}
    return replace(desired, backends={**known, **engines}) if engines else desired


@once_per_commit
def clouds_of(desired: Desired) -> dict[str, CloudSettings]:
    """The clouds that the settings turn on."""
    settings, clouds = desired.settings, {}
    for name in (name for name, facts in desired.backends.items() if facts.kind == "cloud"):
        if isinstance(section := section_of(settings, name), CloudSettings):
            clouds[name] = section
        elif name in settings.plugins:
            clouds[name] = CloudSettings()
    return clouds


def is_covered(desired: Desired, region: Region) -> bool:
    """Whether the settings let us use it, and so look at it."""
    cloud = clouds_of(desired).get(region.backend)
    return cloud is not None and listed(region.name, cloud.regions)


def could_hold_reservation(desired: Desired, name: str) -> list[str]:
    """The clouds, of those turned on, whose reservations are named like this."""
    patterns = {cloud: desired.backends[cloud].reservation_pattern for cloud in clouds_of(desired)}
    return [cloud for cloud, pattern in patterns.items() if pattern and re.fullmatch(pattern, name)]


def quota_family(facts: BackendFacts, offer: Offer) -> str:
    """Names the quota that a launch draws on."""
    if facts.quota_families != BY_GPU_MODEL:
        return _first_fitting(facts.quota_families, offer.instance_type)
    hardware = offer.hardware
    if hardware.gpu_name == "A100" and hardware.gpu_memory > 40:
        return "A100_80GB"
    return hardware.gpu_name or "CPU"


@cache
def _first_fitting(families: tuple[tuple[str, str], ...], instance_type: str) -> str:
    return next((family for pattern, family in families if re.fullmatch(pattern, instance_type)), instance_type)


def missing_driver(facts: BackendFacts, offer: Offer, cloud: CloudSettings) -> str | None:
    """Why the image that this machine would boot cannot use its GPUs."""
    hardware = offer.hardware
    key = "arm_image" if hardware.arch == "arm" else "image"
    if not hardware.gpu_count or getattr(cloud, key):
        return None
    names = {"vendor": hardware.gpu_vendor, "gpu": hardware.gpu_name, "type": offer.instance_type}
    if not any(re.fullmatch(pattern, names[what] or "") for what, pattern in facts.undriven):
        return None
    return (
        f"the default image has no driver for the {hardware.gpu_name} of {offer.instance_type}; "
        f"set backends.{facts.name}.{key} to one that has"
    )


@once_per_commit
def ends_itself(desired: Desired, backend: str) -> bool:
    """Whether an idle machine there can end its own bill, and so gets a timer."""
    cloud = clouds_of(desired).get(backend)
    return facts_of(desired, backend).shutdown == "stops" and (cloud is None or cloud.allows_self_shutdown)


@once_per_commit
def has_containers(desired: Desired) -> bool:
    """Whether a cloud is turned on whose machines are containers."""
    return any(desired.backends[name].containers for name in clouds_of(desired))


def mounts_at_launch(desired: Desired, backend: str) -> bool:
    volumes = facts_of(desired, backend).volumes
    return volumes is not None and volumes.at_launch
