"""What jobs have used over their lives. Use is in percent, memory in MiB, and None could not be read."""

from collections.abc import Sequence
from dataclasses import field
from typing import NamedTuple

from reconciler.core.model.frozen import immutable


class Sample(NamedTuple):
    at: int  # seconds from the job's start
    seconds: int  # before that, which it stands for
    use: float | None  # of a GPU, or of one CPU
    memory: float | None
    peak_memory: float | None  # above `memory` where older samples have been merged
    total_memory: float | None = None


@immutable
class Samples:
    processes: tuple[Sample, ...] = ()
    gpus: dict[int, tuple[Sample, ...]] = field(default_factory=dict)  # by the host's number

    @property
    def of_all_gpus(self) -> list[Sample]:
        return [sample for series in self.gpus.values() for sample in series]

    @property
    def life(self) -> int:
        return max((sample.at for sample in (*self.processes, *self.of_all_gpus)), default=0)


@immutable
class JobMetrics:
    job: str
    run: str
    rank: int
    replica: int
    where: str
    started_at: float | None
    is_live: bool
    samples: Samples = Samples()
    note: str = ""  # why it has none, or lacks some
    is_unreadable: bool = False  # it may well have some


def mean_use(samples: Sequence[Sample]) -> float | None:
    known = [(one.use, one.seconds) for one in samples if one.use is not None]
    return sum(use * seconds for use, seconds in known) / sum(seconds for _, seconds in known) if known else None


def peak_memory(samples: Sequence[Sample]) -> float | None:
    return max((one.peak_memory for one in samples if one.peak_memory is not None), default=None)
