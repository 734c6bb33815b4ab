"""Splits a machine into equal blocks, and finds how many a job needs."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import filterfalse
from math import ceil

from reconciler.core.model.machines import Hardware
from reconciler.core.selection.match import fits, listed
from reconciler.core.selection.requirements import Shape
from reconciler.spec.fleets import Blocks

_MIB_PER_GB = 1024


def _divisible_gpus(hardware: Hardware) -> int:
    """A TPU is one device, however many cores it has."""
    return min(hardware.gpu_count, 1) if hardware.gpu_vendor == "google" else hardware.gpu_count


def _asked(hardware: Hardware, blocks: Blocks) -> int:
    return min(hardware.cpus, _divisible_gpus(hardware) or hardware.cpus) if blocks == "auto" else blocks


@lru_cache(maxsize=4096)
def total_blocks(hardware: Hardware, blocks: Blocks) -> int | None:
    """None if the machine does not divide evenly."""
    total = _asked(hardware, blocks)
    return total if total and hardware.cpus % total == 0 and _divisible_gpus(hardware) % total == 0 else None


def why_indivisible(hardware: Hardware, blocks: Blocks) -> str:
    total = _asked(hardware, blocks)
    amounts = ((hardware.cpus, "CPUs"), (_divisible_gpus(hardware), "GPUs"))
    uneven = [f"{count} {unit} / {total} = {count / total:.3g}" for count, unit in amounts if count % total]
    return f"it does not split into {total} blocks: {' and '.join(uneven)}"


@lru_cache(maxsize=4096)
def share_of(hardware: Hardware, total: int, taken: int) -> Hardware:
    if total == 1:
        return hardware
    return hardware._replace(
        cpus=hardware.cpus // total * taken,
        memory=_block_memory(hardware, total) * taken,
        gpu_count=hardware.gpu_count // total * taken,
    )


def _block_memory(hardware: Hardware, total: int) -> float:
    return round(hardware.memory * _MIB_PER_GB) // total / _MIB_PER_GB


def blocks_by_minimum(hardware: Hardware, total: int, shape: Shape) -> dict[str, int]:
    """How many blocks it takes to reach each, by its name in YAML."""
    gpus = hardware.gpu_count // total
    minimums = (
        ("cpu", shape.cpus.min, hardware.cpus // total),
        ("memory", shape.memory.min, _block_memory(hardware, total)),
        ("gpu.count", shape.gpu_count.min, gpus),
        ("gpu.total_memory", shape.gpu_total_memory and shape.gpu_total_memory.min, gpus * hardware.gpu_memory),
    )
    return {name: ceil(wanted / each) for name, wanted, each in minimums if wanted and each}


def blocks_to_cover(hardware: Hardware, total: int, shape: Shape) -> int:
    """The fewest blocks that reach every minimum, or all of them."""
    return min(total, max(blocks_by_minimum(hardware, total, shape).values(), default=1))


@lru_cache(maxsize=16384)
def needed_blocks(hardware: Hardware, total: int, shape: Shape, whole: bool = False) -> int | None:
    """The smallest share that matches, or None. A larger share can only overshoot a maximum by more."""
    if whole or total == 1:
        return total if fits(hardware, shape) else None
    if hardware.gpu_count >= total and not listed(hardware.gpu_name, shape.gpu_names):
        return None  # the usual reason, and the quickest to see
    taken = blocks_to_cover(hardware, total, shape)
    return taken if fits(share_of(hardware, total, taken), shape) else None


def grant_gpus(devices: Sequence[str], held: Collection[str], total: int, taken: int) -> tuple[str, ...]:
    return tuple(filterfalse(held.__contains__, devices))[: len(devices) // total * taken]
