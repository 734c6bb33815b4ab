"""Rentals as stacked areas, a band for each fleet."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from reconciler.core.model.views import Rental
from reconciler.report.web.axes import HOUR, Tick, Window, dollar_axis

SLICES = 240
COLOURS = 8  # the style sheet defines this many


class Chart(NamedTuple):
    title: str
    ticks: list[Tick]
    bands: list[str]  # a polygon's points for each fleet, in a box of 100 by 100


class Spend(NamedTuple):
    fleets: list[tuple[str, float]]  # with what each spent in the window, most first
    charts: list[Chart]


def spend(rentals: Iterable[Rental], window: Window) -> Spend:
    slices = _largest(_by_slice(rentals, window))
    if not slices:
        return Spend([], [])
    edges = [index / SLICES * 100 for index in range(SLICES + 1)]
    hours = (window.end - window.start) / SLICES / HOUR
    totals = [[0.0, *accumulate(each)] for each in slices.values()]
    # A rate holds across its slice, so it is drawn at both edges.
    rates = [[spent / hours for spent in each for _ in range(2)] for each in slices.values()]
    both_edges = [edge for edge in edges for _ in range(2)][1:-1]
    return Spend(
        [(fleet, sum(each)) for fleet, each in slices.items()],
        [_stack("Running total", edges, totals), _stack("Per hour", both_edges, rates)],
    )


def _by_slice(rentals: Iterable[Rental], window: Window) -> dict[str, list[float]]:
    """The dollars that each fleet spent in each slice of the window."""
    width = (window.end - window.start) / SLICES
    slices: dict[str, list[float]] = defaultdict(lambda: [0.0] * SLICES)
    for rental in rentals:
        start = max(rental.start, window.start) - window.start
        end = (window.end if rental.end is None else min(rental.end, window.end)) - window.start
        if rental.price and end > start:
            for index in range(int(start / width), min(int(end / width) + 1, SLICES)):
                seconds = min(end, (index + 1) * width) - max(start, index * width)
                slices[rental.fleet][index] += seconds / HOUR * rental.price
    return slices


def _largest(slices: Mapping[str, list[float]]) -> dict[str, list[float]]:
    ranked = sorted(slices.items(), key=lambda item: (-sum(item[1]), item[0]))
    if len(ranked) <= COLOURS:
        return dict(ranked)
    rest = [each for _, each in ranked[COLOURS - 1 :]]
    return dict(ranked[: COLOURS - 1]) | {f"{len(rest)} other fleets": list(map(sum, zip(*rest, strict=True)))}


def _stack(title: str, across: Sequence[float], series: Sequence[Sequence[float]]) -> Chart:
    levels = [[0.0] * len(across)]
    for values in series:
        levels.append([below + value for below, value in zip(levels[-1], values, strict=True)])
    top, ticks = dollar_axis(max(levels[-1]))
    outlines = [[f"{x:.2f},{100 - y / top * 100:.2f}" for x, y in zip(across, level, strict=True)] for level in levels]
    return Chart(title, ticks, [" ".join(outlines[i + 1] + outlines[i][::-1]) for i in range(len(series))])
