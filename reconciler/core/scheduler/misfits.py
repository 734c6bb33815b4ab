"""Says how a machine differs from what a job asks for."""

from collections.abc import Sequence

from reconciler.core.model.machines import Hardware
from reconciler.core.scheduler.candidates import Candidate
from reconciler.core.scheduler.needs import unmet_besides_shape
from reconciler.core.selection.blocks import blocks_by_minimum, blocks_to_cover, share_of, total_blocks, why_indivisible
from reconciler.core.selection.match import shape_failures
from reconciler.core.selection.requirements import Requirement, Shape
from reconciler.spec.fields.ranges import Range
from reconciler.spec.fleets import Blocks


def why_no_share(hardware: Hardware, blocks: Blocks, shape: Shape | None) -> str:
    """For a machine that suits a fleet as a whole, and not once it is split."""
    total = total_blocks(hardware, blocks)
    if total is None or shape is None:
        return why_indivisible(hardware, blocks)
    taken = blocks_to_cover(hardware, total, shape)
    return _describe(hardware, total, taken, Requirement(shape), [])


def why_misfit(candidate: Candidate, wanted: Requirement) -> str:
    hardware, total = candidate.offer.hardware, candidate.total
    taken = total if wanted.multinode else blocks_to_cover(hardware, total, wanted.shape)
    return _describe(
        hardware,
        total,
        taken,
        wanted,
        unmet_besides_shape(candidate.offer, taken / total, candidate.reservation, wanted),
    )


def _describe(hardware: Hardware, total: int, taken: int, wanted: Requirement, others: list[str]) -> str:
    share = share_of(hardware, total, taken)
    unmet = [*shape_failures(share, wanted.shape), *others]
    message = "; ".join(_difference(name, share, wanted) for name in unmet)
    if total > 1:
        # One minimum can take so many blocks that they overshoot another field's maximum.
        needing = blocks_by_minimum(hardware, total, wanted.shape)
        takers = [name for name, blocks in needing.items() if blocks >= taken]
        is_overshot = not set(takers) & set(unmet) and any(needing.get(name, taken) < taken for name in unmet)
        cause = f", which it takes for its {' and '.join(takers)}" if is_overshot else ""
        message += f" (in {taken} of its {total} blocks{cause})"
    return message + _hint(unmet, share, wanted.shape)


def _difference(name: str, share: Hardware, wanted: Requirement) -> str:
    if name == wanted.whole_machine:
        return f"it is a container, which {cannot_give(name)}"
    if name == "image":
        return "it is a container of another image"
    if name == "volumes":
        return f"it takes only {disks_taken(wanted)}, which the run's volumes are not"
    shape = wanted.shape
    amounts = {
        "cpu": (share.cpus, shape.cpus.describe()),
        "memory": (f"{share.memory:.1f}GB", shape.memory.describe("GB")),
        "gpu.count": (share.gpu_count, shape.gpu_count.describe()),
        "gpu.name": (share.gpu_name or "none", ",".join(shape.gpu_names or ())),
        "gpu.memory": (f"{share.gpu_memory:g}GB", (shape.gpu_memory or Range()).describe("GB")),
        "disk": (f"{share.disk or 0:.0f}GB", (wanted.disk or Range()).describe("GB")),
    }
    if name not in amounts:
        return f"{name} differs"
    given, asked = amounts[name]
    return f"{name} is {given}, not {asked}"


def cannot_give(field: str) -> str:
    """Of a machine that is a container."""
    said = {
        "image": "cannot run an image's own command",
        "volumes": "has no folders of a host's",
        "gateway": "has no ports for the fleet's gateway",
    }
    return said.get(field, f"cannot honour `{field}`")


def disks_taken(wanted: Requirement) -> str:
    """By the instance types that cannot attach the run's volumes."""
    return " or ".join(disks.takes_only for _, disks in wanted.mounts)


def _hint(unmet: Sequence[str], share: Hardware, shape: Shape) -> str:
    """An exact count is often written where a minimum is meant."""
    if unmet == ["gpu.count"]:
        field, asked, given = "gpu", shape.gpu_count, share.gpu_count
    elif unmet == ["cpu"]:
        field, asked, given = "cpu", shape.cpus, share.cpus
    else:
        return ""
    return f"; `{field}: {asked.min:g}..` would accept more" if asked.min and given > asked.min else ""
