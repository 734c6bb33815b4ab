"""Scales for the charts. Positions are percentages, so the page can be any width."""

import math
from typing import NamedTuple

from reconciler.core.model.views import Overview
from reconciler.report import wording

MINUTE, HOUR, DAY = 60, 3600, 86400
LONGEST_WINDOW = 14 * DAY

_TIME_STEPS = (10, 30, MINUTE, 5 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 3 * DAY)
_MOST_TICKS = 6


class Tick(NamedTuple):
    position: float
    label: str


class Window(NamedTuple):
    start: float
    end: float

    def position(self, at: float) -> float:
        return round(min(max((at - self.start) / (self.end - self.start), 0), 1) * 100, 2)

    def ticks(self) -> list[Tick]:
        step = next(step for step in _TIME_STEPS if (self.end - self.start) / step <= _MOST_TICKS)
        times = range(math.ceil(self.start / step) * step, int(self.end), step)
        clock = "%H:%M:%S" if step < MINUTE else "%H:%M"
        ticks = (Tick(self.position(at), wording.moment(at, clock if at % DAY else "%b %d")) for at in times)
        return [tick for tick in ticks if 3 < tick.position < 97]  # a label at the very edge would hang over it


def window_of(overview: Overview) -> Window:
    """From the first thing that happened until now, within limits."""
    now = overview.status.now
    starts = [job.created_at for job in overview.jobs] + [rental.start for rental in overview.rentals]
    return Window(max(min([*starts, now - MINUTE]), now - LONGEST_WINDOW), now)


def dollar_axis(highest: float) -> tuple[float, list[Tick]]:
    """A round top for the axis, and its ticks."""
    power = 10.0 ** math.floor(math.log10(max(highest, 0.001) / 4))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power * 4 >= highest)
    count = max(math.ceil(highest / step), 1)
    labels = (f"${index * step:,.0f}" if step >= 1 else wording.dollars(index * step) for index in range(count + 1))
    return step * count, [Tick(round(index / count * 100, 2), label) for index, label in enumerate(labels)]
