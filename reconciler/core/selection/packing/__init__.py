"""Chooses the cheapest set of machines for a batch of jobs.

Greedy rounds find a good packing, each learning from the last which jobs are awkward to place. Where a limit on
machines binds, the best fractional mix, rounded, gives another. A search then repacks the most wasteful machines, more
of them each time, which for a small batch ends in the exact answer. Work is bounded by counting steps, so the same
batch always gets the same machines.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from math import inf, sqrt
from operator import mul

from reconciler.core.selection.packing.bins import (
    EPSILON,
    Bin,
    Machine,
    Option,
    dot,
    fill,
    floor_prices,
    options_for,
    preference,
    total_price,
)
from reconciler.core.selection.packing.mix import Mix, cheapest_mix
from reconciler.core.selection.packing.search import Search

__all__ = ["Bin", "cheapest_packing", "fewest_bins"]

_MOST_ROUNDS = 10
_GREEDY_STEPS = 8000  # a round takes about one for each kind of job on each option
# For one batch, and for all those of a plan. The least is enough to find a small batch's optimum.
_MOST_STEPS, _LEAST_STEPS, _STEPS_FOR_ALL = 3000, 600, 90_000
_MOST_KINDS_MIXED = 16
_REPACKED_TOGETHER = (1, 2, 3, 5, 8, 13, 21, 34)


def fewest_bins(counts: Sequence[int], bins: Sequence[Bin]) -> list[Machine] | None:
    """A quick packing on few machines, whatever they cost. None only if some job fits no bin."""
    options = options_for(counts, bins, by_price=False)
    values = floor_prices(counts, options)
    if inf in values:
        return None
    # Squared, so that large jobs go first and small ones fill the gaps.
    return min((_greedy(counts, options, worth) for worth in (values, list(map(mul, values, values)))), key=len)


def cheapest_packing(
    counts: Sequence[int], bins: Sequence[Bin], max_bins: int | None = None, batches: int = 1
) -> list[Machine] | None:
    """Hosts `counts[kind]` jobs of each kind: for each machine, its index in `bins` and its jobs of each kind.

    None if no way is found, which cannot happen if `fewest_bins` stays within `max_bins`. `batches` is how many
    share the search's steps.
    """
    fewest = fewest_bins(counts, bins)
    if not fewest:
        return fewest
    room = sum(counts) if max_bins is None else max_bins
    if room < 1:
        return None
    options = options_for(counts, bins)
    steps = max(_LEAST_STEPS, min(_MOST_STEPS, _STEPS_FOR_ALL // batches))
    greedy = [*_rounds(counts, bins, options, room), fewest]
    starts = [_cheapest(greedy, bins, room)]
    if len(greedy[0]) > room and len(counts) <= _MOST_KINDS_MIXED:
        mix = cheapest_mix(counts, options, room, chain(*greedy))
        starts.append(_cheapest(_rounded(mix, counts, bins, options, room, steps), bins, room))
    distinct = {tuple(sorted(start)): start for start in starts if start}.values()
    packings = [_repack(start, bins, Search(counts, options, steps), room) for start in distinct]
    if not packings and room <= _REPACKED_TOGETHER[-1]:
        return Search(counts, options, steps).cheaper(tuple(counts), room, inf)
    return _cheapest(map(sorted, packings), bins, room)


def _cheapest(packings: Iterable[list[Machine]], bins: Sequence[Bin], room: int) -> list[Machine] | None:
    fitting = (packing for packing in packings if len(packing) <= room)
    return min(fitting, key=lambda packing: (round(total_price(packing, bins), 9), len(packing)), default=None)


def _rounds(counts: Sequence[int], bins: Sequence[Bin], options: list[Option], room: int) -> Iterator[list[Machine]]:
    """A surcharge on every machine favours large ones. The rounds look for the least that keeps within `room`."""
    surcharge, too_low, too_high = 0.0, 0.0, inf
    values = floor_prices(counts, options)
    round_steps = sum(len(option.sizes) for option in options)
    last = None
    for _ in range(max(3, min(_MOST_ROUNDS, _GREEDY_STEPS // round_steps))):
        machines = _greedy(counts, options, values, surcharge)
        if (surcharge, machines) == last:
            return  # it has nothing more to learn
        last = surcharge, machines
        yield machines
        if len(machines) > room:
            too_low = surcharge
        elif surcharge and len(machines) < 0.9 * room:
            too_high = surcharge
        else:
            values = _revalued(values, counts, machines, bins, surcharge)
            continue
        if too_high < inf:
            surcharge = sqrt(too_low * too_high) or too_high / 6
        else:
            growth = min(4, 1.2 + 5 * (len(machines) / room - 1))  # gently, once it nearly fits
            surcharge = growth * surcharge or total_price(machines, bins) / len(machines) / 4
        values = floor_prices(counts, options, surcharge)


def _rounded(
    mix: Mix, counts: Sequence[int], bins: Sequence[Bin], options: list[Option], room: int, steps: int
) -> Iterator[list[Machine]]:
    """Buys the mix's whole machines, or one fewer of each to leave more choice, and packs the jobs that remain."""
    values = list(map(max, mix.values, floor_prices(counts, options)))
    for held_back in (0, 1):
        whole = [machine for machine, share in mix.shares for _ in range(int(share + 1e-6) - held_back)]
        left = [count - sum(jobs[kind] for _, jobs in whole) for kind, count in enumerate(counts)]
        for rest in (_greedy(left, options, values, mix.surcharge), fewest_bins(left, bins) or []):
            yield whole + rest
        spare = min(room - len(whole), _REPACKED_TOGETHER[-1])
        if better := Search(left, options, steps // 6).cheaper(tuple(left), spare, inf):
            yield whole + better


def _revalued(
    values: list[float], counts: Sequence[int], machines: list[Machine], bins: Sequence[Bin], surcharge: float
) -> list[float]:
    """Moves each kind's value halfway to what its jobs really cost, so that awkward ones are placed sooner."""
    paid = [0.0] * len(values)
    for index, jobs in machines:
        markup = (bins[index].price + surcharge) / (dot(jobs, values) or 1)
        for kind, count in enumerate(jobs):
            if count:
                paid[kind] += count * values[kind] * markup
    return [(value + cost / (count or 1)) / 2 for value, cost, count in zip(values, paid, counts, strict=True)]


def _greedy(counts: Sequence[int], options: list[Option], values: list[float], surcharge: float = 0.0) -> list[Machine]:
    """Keeps buying the machine that hosts the most value for its price."""
    left = list(counts)
    preferences = [preference(option, values) for option in options]
    # A deal seldom improves as jobs run out, so only the one at the head of the queue is worked out afresh.
    queue = [(0.0, 0, number) for number in range(len(options))]
    machines: list[Machine] = []
    while any(left):
        number = heapq.heappop(queue)[-1]
        option = options[number]
        taken = fill(option.capacity, preferences[number], left)
        if not taken:
            continue
        value = 0.0
        for kind, count in taken.items():
            value += count * values[kind]
        deal = (round((option.price + surcharge) / (value or EPSILON), 9), -option.capacity, number)
        if not queue or deal <= queue[0]:
            copies = min(left[kind] // count for kind, count in taken.items())
            jobs = [0] * len(left)
            for kind, count in taken.items():
                jobs[kind] = count
                left[kind] -= copies * count
            machines += [(option.bin, tuple(jobs))] * copies
        heapq.heappush(queue, deal)
    return machines


def _repack(machines: list[Machine], bins: Sequence[Bin], search: Search, room: int) -> list[Machine]:
    def waste(machine: Machine) -> float:
        return bins[machine[0]].price - dot(machine[1], search.floors)

    machines = sorted(machines, key=waste, reverse=True)
    for size in _REPACKED_TOGETHER:
        worst, others = machines[:size], machines[size:]
        jobs = tuple(map(sum, zip(*(jobs for _, jobs in worst), strict=True)))
        if better := search.cheaper(jobs, room - len(others), total_price(worst, bins)):
            machines = sorted(better + others, key=waste, reverse=True)
        if not others or search.steps <= 0:
            break
    return machines
