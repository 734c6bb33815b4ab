"""A run's nodes or replicas, with its groups spelled out."""

from typing import NamedTuple

from reconciler.core.derived.memo import once_per_commit
from reconciler.core.model.frozen import frozen
from reconciler.core.selection.requirements import Requirement, requirement_of
from reconciler.spec.desired import Desired
from reconciler.spec.fields.attachments import VolumeMount
from reconciler.spec.fields.interpolation import Reference, parse
from reconciler.spec.fields.ranges import Range
from reconciler.spec.fields.serving import Scaling
from reconciler.spec.resources import Resources
from reconciler.spec.runs import DevEnvironment, ReplicaGroup, Run, Service, Task

_GROUP_OVERRIDES = ("image", "python", "nvcc", "docker", "privileged", "spot_policy", "reservation")


@frozen
class Group:
    """`size` alike members. `run` is the run as if this group were all of it."""

    run: Run
    size: int
    name: str = ""

    @property
    def resources(self) -> Resources:
        return self.run.resources


class Mount(NamedTuple):
    alternatives: tuple[str, ...]
    path: str


def groups_of(run: Run) -> list[Group]:
    if isinstance(run, Task):
        if not run.groups:
            return [Group(run, run.nodes)]
        alone = ({"groups": None, "resources": group.resources, "commands": group.commands} for group in run.groups)
        return [
            Group(run.model_copy(update=fields), group.nodes) for fields, group in zip(alone, run.groups, strict=True)
        ]
    if isinstance(run, DevEnvironment):
        return [Group(run, 1)]
    if not run.groups:
        return [Group(run, int(run.replicas.min or 0))]
    return [Group(_replica_of(run, group), int(group.replicas.min or 0), group.name or "") for group in run.groups]


def scaled_parts(service: Service) -> dict[str, tuple[Scaling, Range]]:
    """By the names that `groups_of` gives, whose sizes are the minimums."""
    parts: dict[str, Service | ReplicaGroup] = {one.name or "": one for one in service.groups or ()} or {"": service}
    return {name: (part.scaling, part.replicas) for name, part in parts.items() if part.scaling}


def _replica_of(service: Service, group: ReplicaGroup) -> Service:
    overrides = {name: value for name in _GROUP_OVERRIDES if (value := getattr(group, name)) is not None}
    return service.model_copy(
        update={"groups": None, "resources": group.resources, "commands": group.commands} | overrides
    )


def ranks_of(run: Run) -> list[Group]:
    """The group of each rank."""
    return [group for group in groups_of(run) for _ in range(group.size)]


def node_count(run: Run) -> int:
    if not isinstance(run, Task):
        return 1
    return sum(group.nodes for group in run.groups) if run.groups else run.nodes


def run_requirement(group: Group, multinode: bool) -> Requirement:
    return requirement_of(group.run, group.resources, multinode)


def mounts_of(run: Run, rank: int) -> tuple[Mount, ...]:
    return tuple(
        Mount(tuple(_with_rank(name, rank) for name in mount.name), mount.path)
        for mount in run.volumes
        if isinstance(mount, VolumeMount)
    )


def _with_rank(name: str, rank: int) -> str:
    return "".join(str(rank) if isinstance(piece, Reference) else str(piece) for piece in parse(name))


def volume_names(run: Run) -> set[str]:
    ranks = range(node_count(run)) if run.volumes else ()
    return {name for rank in ranks for mount in mounts_of(run, rank) for name in mount.alternatives}


@once_per_commit
def runs_by_volume(desired: Desired) -> dict[str, list[Run]]:
    """The runs that name each volume, by name."""
    naming: dict[str, list[Run]] = {}
    for _, run in sorted(desired.runs.items()):
        for name in volume_names(run):
            naming.setdefault(name, []).append(run)
    return naming
