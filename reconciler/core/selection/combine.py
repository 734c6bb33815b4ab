"""Combines a fleet's requirement with a run's. The result is never looser than either."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from reconciler.core.selection.gpus import vendor_of
from reconciler.core.selection.match import needs_gpus
from reconciler.core.selection.requirements import Requirement, Shape
from reconciler.spec.fields.ranges import Range


class Conflict(NamedTuple):
    """A field on which a fleet and a run cannot both have their way."""

    field: str
    fleet_value: object
    run_value: object
    fleet_file: str = ""
    run_file: str = ""

    def __str__(self) -> str:
        fleet, run = (self._show(value) for value in (self.fleet_value, self.run_value))
        return f"{self.field} is {fleet} in {self.fleet_file or 'the fleet'} but {run} in {self.run_file or 'the run'}"

    def _show(self, value: object) -> str:
        if isinstance(value, Range):
            return value.describe("GB" if self.field.endswith(("memory", "disk")) else "")
        if isinstance(value, bool):
            return "spot" if value else "on-demand"
        return f"[{', '.join(value)}]" if isinstance(value, tuple) else str(value)


def _must_agree(fleet: object, run: object) -> None:
    """Values are merged only when they differ, and these have no middle ground."""


def _common(fleet: tuple[str, ...], run: tuple[str, ...]) -> tuple[str, ...] | None:
    allowed = {name.lower() for name in run}
    return tuple(name for name in fleet if name.lower() in allowed) or None


def _all_pairs(fleet: tuple[tuple[str, Any], ...], run: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    return tuple(sorted((dict(fleet) | dict(run)).items()))


# In field order: the name in YAML, and how two values merge. A merge that gives None is a conflict.
Rule = tuple[str, Callable[[Any, Any], Any]]
_SHAPE_RULES: tuple[Rule, ...] = (
    ("resources.cpu", Range.overlap),
    ("resources.memory", Range.overlap),
    ("resources.cpu.arch", _must_agree),
    ("resources.gpu.count", Range.overlap),
    ("resources.gpu.vendor", _must_agree),
    ("resources.gpu.name", lambda fleet, run: _common(fleet, run) or ()),
    ("resources.gpu.memory", Range.overlap),
    ("resources.gpu.total_memory", Range.overlap),
    ("resources.gpu.compute_capability", max),
)
_OTHER_RULES: tuple[Rule, ...] = (
    ("resources.disk", Range.overlap),
    ("max_price", min),
    ("spot_policy", _must_agree),
    ("reservation", _must_agree),
    ("placement", max),
    ("backends", _common),
    ("regions", _common),
    ("availability_zones", _common),
    ("instance_types", _common),
    ("volumes", _all_pairs),
    ("setup", min),
    ("image", _must_agree),
    ("resources.shm_size", min),
    ("idle_duration", min),
    ("tags", _all_pairs),
)


def combine(fleet: Requirement, run: Requirement) -> Requirement | Conflict:
    shape = _merged_shape(fleet.shape, run.shape)
    if isinstance(shape, Conflict):
        return shape
    others = _merged(_OTHER_RULES, fleet[1:], run[1:])
    if isinstance(others, Conflict):
        return others
    # With no model in common, machines without GPUs may still suit both.
    if shape.gpu_names == () and shape.gpu_count.min:
        return Conflict("resources.gpu.name", fleet.shape.gpu_names or (), run.shape.gpu_names or ())
    return Requirement(shape, *others)


@lru_cache(maxsize=4096)
def _merged_shape(fleet: Shape, run: Shape) -> Shape | Conflict:
    merged = _merged(_SHAPE_RULES, fleet, run)
    return merged if isinstance(merged, Conflict) else Shape(*merged)


def _merged(rules: tuple[Rule, ...], fleet: tuple[Any, ...], run: tuple[Any, ...]) -> list[Any] | Conflict:
    merged = list(fleet)
    for position, theirs in enumerate(run):
        if theirs is not None and (ours := fleet[position]) != theirs:
            name, merge = rules[position]
            merged[position] = theirs if ours is None else merge(ours, theirs)
            if merged[position] is None:
                return Conflict(name, ours, theirs)
    return merged


def with_gpu_minimum(side: Requirement) -> Requirement:
    """`L4:..2` asks for an L4, which a minimum of 0 from the other side would waive. `L4:1..2` means the same."""
    shape = side.shape
    if shape.gpu_count.min is None and needs_gpus(shape):
        return side._replace(shape=shape._replace(gpu_count=Range(1, shape.gpu_count.max)))
    return side


def with_vendor(run: Requirement, has_image: bool) -> Requirement:
    """Infers the GPU vendor that a cloud launch for this run needs."""
    shape = run.shape
    if shape.gpu_vendor or shape.gpu_count.max == 0:
        return run
    vendors = {vendor_of(name) for name in shape.gpu_names} if shape.gpu_names else {None if has_image else "nvidia"}
    return run._replace(shape=shape._replace(gpu_vendor=vendors.pop())) if len(vendors) == 1 else run


def with_arch(launch: Requirement) -> Requirement:
    """A cloud launch is x86 unless someone asked for arm, or for a reservation, which holds what it holds."""
    if launch.shape.arch or launch.reservation:
        return launch
    return launch._replace(shape=launch.shape._replace(arch="x86"))


def without_amounts(run: Requirement) -> Requirement:
    """What a run that takes only a share still says about the whole machine."""
    anything = Shape()
    shape = run.shape._replace(
        cpus=anything.cpus, memory=anything.memory, gpu_count=anything.gpu_count, gpu_total_memory=None
    )
    return run._replace(shape=shape)
