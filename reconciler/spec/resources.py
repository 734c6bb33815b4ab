"""The `resources` field. Sizes are GB."""

from typing import Literal

from reconciler.spec.base import Model
from reconciler.spec.ranges import Range

Arch = Literal["x86", "arm"]
Vendor = Literal["nvidia", "amd", "intel", "google", "tenstorrent"]


class Cpu(Model):
    arch: Arch | None = None
    count: Range = Range(2)


class Gpu(Model):
    vendor: Vendor | None = None
    name: tuple[str, ...] | None = None
    count: Range = Range(1)
    memory: Range | None = None
    total_memory: Range | None = None
    compute_capability: tuple[int, int] | None = None


class Resources(Model):
    cpu: Cpu = Cpu()
    memory: Range = Range(8)
    gpu: Gpu | None = Gpu(count=Range(0))
    disk: Range | None = Range(100)
    shm_size: float | None = None
