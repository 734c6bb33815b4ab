"""What a fleet or a run asks of a machine, in one flat, hashable form."""

from typing import NamedTuple

from reconciler.core.selection.gpus import names_meant
from reconciler.spec.facts import VolumeFacts
from reconciler.spec.fields.ranges import Range
from reconciler.spec.fleets import Fleet
from reconciler.spec.profiles import LaunchFields, SpotPolicy
from reconciler.spec.resources import Resources

_SPOT: dict[SpotPolicy | None, bool | None] = {"spot": True, "on-demand": False, "auto": None, None: False}

Mounts = tuple[tuple[str, VolumeFacts], ...]  # by backend, the disks that some instance types cannot attach


class Shape(NamedTuple):
    """The hardware asked for. The defaults ask for nothing."""

    cpus: Range = Range(1)
    memory: Range = Range(0)
    arch: str | None = None
    gpu_count: Range = Range(0)
    gpu_vendor: str | None = None
    gpu_names: tuple[str, ...] | None = None
    gpu_memory: Range | None = None
    gpu_total_memory: Range | None = None
    compute_capability: tuple[int, int] | None = None


class Requirement(NamedTuple):
    """None allows everything; an empty list allows nothing."""

    shape: Shape = Shape()
    disk: Range | None = None
    max_price: float | None = None
    spot: bool | None = None
    reservation: str | None = None
    multinode: bool = False
    backends: tuple[str, ...] | None = None
    regions: tuple[str, ...] | None = None
    zones: tuple[str, ...] | None = None
    instance_types: tuple[str, ...] | None = None
    mounts: Mounts = ()
    whole_machine: str | None = None  # the field that rules out a machine which is a container
    image: str | None = None  # what such a machine has to be made from
    # Carried to the launch, and never used for choosing:
    shm_size: float | None = None
    idle_duration: float | None = None
    tags: tuple[tuple[str, str], ...] | None = None


def shape_of(resources: Resources) -> Shape:
    shape = Shape(resources.cpu.count, resources.memory, resources.cpu.arch)
    if (gpu := resources.gpu) is None:
        return shape
    names = gpu.name and names_meant(gpu.name)
    return Shape(*shape[:3], gpu.count, gpu.vendor, names, gpu.memory, gpu.total_memory, gpu.compute_capability)


def requirement_of(fields: LaunchFields, resources: Resources | None, multinode: bool = False) -> Requirement:
    return Requirement(
        shape=shape_of(resources) if resources else Shape(),
        disk=resources.disk if resources else None,
        max_price=fields.max_price,
        spot=_SPOT[fields.spot_policy],
        reservation=fields.reservation,
        multinode=multinode,
        backends=fields.backends,
        regions=fields.regions,
        zones=fields.availability_zones,
        instance_types=fields.instance_types,
        shm_size=resources.shm_size if resources else None,
        idle_duration=fields.idle_duration,
        tags=None if fields.tags is None else tuple(sorted(fields.tags.items())),
    )


def fleet_requirement(fleet: Fleet) -> Requirement:
    requirement = requirement_of(fleet, fleet.resources, multinode=fleet.placement == "cluster")
    return requirement._replace(whole_machine="setup") if fleet.setup else requirement
