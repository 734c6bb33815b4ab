"""The parts of the packer, each against an answer that can be worked out by hand or by trying everything."""

import random
from functools import cache
from itertools import product
from math import inf
from operator import sub

import pytest

from reconciler.core.selection.packing import cheapest_packing, fewest_bins
from reconciler.core.selection.packing.bins import Bin, fill, floor_prices, options_for, preference
from reconciler.core.selection.packing.mix import cheapest_mix
from reconciler.core.selection.packing.search import Search
from tests.core.test_packing import BINS, EIGHT, FOUR, ONE, check, price

STEEP = [Bin(2.0, 1, (1, None, None)), Bin(13.0, 4, (1, 2, 4)), Bin(38.0, 8, (1, 2, 4))]


def batch(seed, kinds, most):
    """Large machines cost more for each block, so a limit on machines binds."""
    chance = random.Random(seed)
    needs = [chance.randint(1, 7) for _ in range(kinds)]
    bins = [
        Bin(round(size ** chance.uniform(1, 1.3), 2), size, tuple(need + chance.randint(0, 1) for need in needs))
        for size in (3, 4, 6, 8, 12, 16)
    ]
    return [chance.randint(1, most) for _ in needs], bins


def optimum(counts, bins, room):
    loads = {}
    for jobs in product(*(range(count + 1) for count in counts)):
        fitting = [one.price for one in bins if sum(map(int.__mul__, jobs, one.sizes)) <= one.capacity]
        if any(jobs) and fitting:
            loads[jobs] = min(fitting)

    @cache
    def best(left, room):
        if not any(left) or not room or min(left) < 0:
            return inf if any(left) else 0
        return min(cost + best(tuple(map(sub, left, jobs)), room - 1) for jobs, cost in loads.items())

    return round(best(tuple(counts), room), 6)


def test_a_bin_is_dropped_if_another_is_no_dearer_and_holds_as_much():
    bins = [EIGHT, FOUR._replace(price=7.5), ONE, Bin(0.5, 1, (2, None, None)), FOUR]
    assert options_for([1, 0, 1], bins) == [
        (2, 1.0, 1, {0: 1}, [1.0, inf]),
        (4, 3.8, 4, {0: 1, 2: 4}, [0.25, 1.0]),
        (0, 7.0, 8, {0: 1, 2: 4}, [0.125, 0.5]),
    ]
    assert options_for([1, 0, 1], bins, by_price=False) == [(0, 1.0, 8, {0: 1, 2: 4}, [0.125, 0.5])]


def test_a_floor_price_is_that_of_the_cheapest_blocks_with_their_part_of_the_surcharge():
    options = options_for([1, 0, 1], STEEP)
    assert floor_prices([1, 0, 1], options) == [2, 0, 13]
    assert floor_prices([1, 0, 1], options, surcharge=26) == [8, 0, 32]
    assert floor_prices([1, 1, 0], options[:1]) == [2, inf, 0]


def test_a_machine_is_filled_by_value_per_block_and_among_equals_the_largest_first():
    (option,) = options_for([1, 1, 1], [EIGHT])
    assert preference(option, [1, 2, 4]) == [(2, 4), (1, 2), (0, 1)]
    assert preference(option, [1.1, 2.1, 4]) == [(0, 1), (1, 2), (2, 4)]
    assert fill(8, [(2, 4), (1, 3), (0, 1)], [5, 0, 1]) == {2: 1, 0: 4}


def test_the_fractional_mix_prices_each_job_and_the_limit_on_machines():
    def mix(counts, room):
        found = cheapest_mix(counts, options_for(counts, STEEP), room, [])
        bought = {machine: round(share, 6) for machine, share in found.shares if share > 1e-6}
        return bought, [round(value, 6) for value in found.values], abs(round(found.surcharge, 6))

    assert mix([12, 9, 3], 30) == (
        {(0, (1, 0, 0)): 12.0, (1, (0, 2, 0)): 4.5, (1, (0, 0, 1)): 3.0},
        [2.0, 6.5, 13.0],
        0.0,
    )
    assert mix([12, 9, 3], 15) == (
        {(0, (1, 0, 0)): 6.0, (1, (4, 0, 0)): 1.5, (1, (0, 0, 1)): 3.0, (1, (0, 2, 0)): 4.5},
        [3.666667, 7.333333, 14.666667],
        1.666667,
    )
    assert mix([12, 9, 3], 7) == (
        {(1, (4, 0, 0)): 3.0, (2, (0, 4, 0)): 2.0, (2, (0, 0, 2)): 1.5, (1, (0, 2, 0)): 0.5},
        [6.25, 12.5, 25.0],
        12.0,
    )


def test_a_search_gives_only_what_is_cheaper_and_stops_when_its_steps_run_out():
    def search(steps, room=inf, under=inf):
        searching = Search([3, 1, 1], options_for([3, 1, 1], BINS), steps)
        return searching.cheaper((3, 1, 1), room, under), steps - searching.steps

    assert search(1000) == ([(2, (2, 1, 1)), (0, (1, 0, 0))], 20)
    assert search(1000, under=8.0) == (None, 18)
    assert search(1000, room=1) == (None, 0)
    assert search(5) == (None, 5)


@pytest.mark.parametrize("seed", range(12))
def test_a_small_batch_gets_the_optimum_whatever_the_limit(seed):
    counts, bins = batch(seed, 3, 3)
    fewest = len(fewest_bins(counts, bins))
    for room in (sum(counts), fewest, fewest - 1):
        packing = cheapest_packing(counts, bins, room)
        assert (price(packing, bins) if packing else inf) == optimum(counts, bins, room)
        if packing:
            check(packing, counts, bins, room)


@pytest.mark.parametrize(
    ("seed", "kinds", "spare", "cost", "machines"),
    [
        (1, 5, None, 651.74, 30),
        (2, 9, None, 831.84, 61),
        (3, 20, None, 1183.83, 176),
        (4, 4, 0, 180.56, 8),
        (5, 6, 2, 596.97, 38),
        (6, 8, 6, 606.95, 36),
        (7, 10, 12, 1131.07, 58),
        (8, 16, 4, 1002.58, 51),
        (9, 17, 20, 760.13, 51),
        (10, 24, 3, 1633.12, 105),
        (11, 30, 40, 3288.13, 163),
        (12, 7, 1, 536.28, 23),
        (13, 12, 25, 1089.78, 73),
        (14, 20, 10, 1528.01, 81),
    ],
)
def test_a_large_batch_always_gets_the_same_machines(seed, kinds, spare, cost, machines):
    """No optimum is known for these. A change that lowers a price is welcome to lower it here."""
    counts, bins = batch(seed, kinds, 25)
    room = None if spare is None else len(fewest_bins(counts, bins)) + spare
    packing = cheapest_packing(counts, bins, room)
    check(packing, counts, bins, room)
    assert (price(packing, bins), len(packing)) == (cost, machines)


def test_many_batches_share_the_search_but_each_keeps_enough_for_a_small_optimum():
    counts, bins = batch(6, 8, 25)
    room = len(fewest_bins(counts, bins)) + 6
    costs = [price(cheapest_packing(counts, bins, room, batches), bins) for batches in (1, 30, 150, 10_000)]
    assert costs == [606.95, 606.95, 617.06, 617.06]
    for counts, bins in (batch(seed, 3, 3) for seed in range(12)):
        assert price(cheapest_packing(counts, bins, batches=10_000), bins) == optimum(counts, bins, sum(counts))
