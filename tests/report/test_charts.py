from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.core.model.views import Rental
from reconciler.report.web.axes import DAY, HOUR, Window, dollar_axis, window_of
from reconciler.report.web.spend import spend
from reconciler.report.web.timeline import MOST_LANES, timeline
from tests.report.examples import NOW, OVERVIEW, job

WINDOW = Window(NOW - 10 * HOUR, NOW)


def test_only_the_part_of_a_rental_inside_the_window_is_charged():
    rentals = [
        Rental("a-0", "a", 2, NOW - 20 * HOUR, NOW - 7 * HOUR),
        Rental("a-1", "a", 1, NOW - 0.51 * HOUR, None),
        Rental("b-0", "b", 9, NOW - 30 * HOUR, NOW - 11 * HOUR),
        Rental("owned-0", "owned", 0, NOW - HOUR, None),
    ]
    assert spend(rentals, WINDOW).fleets == [("a", pytest.approx(6.51))]


def test_bands_are_stacked_to_the_scale_of_the_axis():
    total, rate = spend([Rental("a-0", "a", 2, 0, None), Rental("b-0", "b", 1, 0, None)], WINDOW).charts
    assert (total.ticks[-1].label, rate.ticks[-1].label) == ("$30", "$3")
    assert "100.00,0.00 100.00,33.33" in total.bands[1]
    assert {point.split(",")[1] for point in rate.bands[1].split()} == {"0.00", "33.33"}


def test_small_fleets_are_added_up_once_the_colours_run_out():
    rentals = [Rental("x", f"fleet-{price}", price, NOW - HOUR, None) for price in range(1, 11)]
    assert spend(rentals, WINDOW).fleets[-2:] == [("fleet-4", pytest.approx(4)), ("3 other fleets", pytest.approx(6))]


@given(st.floats(0, 1e9), st.floats(0, 400 * DAY))
def test_axes_cover_any_data_with_a_few_ticks(highest, age):
    top, ticks = dollar_axis(highest)
    assert top >= highest * (1 - 1e-6) and 2 <= len(ticks) <= 5
    window = window_of(replace(OVERVIEW, jobs=(), rentals=(Rental("a-0", "a", 1, NOW - age, None),)))
    assert 1 <= len(window.ticks()) <= 7


def test_attempts_share_a_lane_and_a_live_job_reaches_the_present():
    jobs = [job("fit", "running", "a-0", 2, attempt=2), job("fit", "failed", "a-0", 8, 5)]
    [lane] = timeline(jobs, WINDOW).lanes
    assert [(bar.started, bar.ended, bar.label) for bar in lane.bars] == [
        (20, 50, "failed, 3h"),
        (80, 100, "running, 2h"),
    ]


def test_a_crowded_timeline_keeps_what_is_live_and_counts_the_rest():
    jobs = [job("ancient", "done", "a-0", 99, 98), job("live", "running", "a-0", 90)]
    jobs += [job(f"fit-{number}", "done", "a-0", 5, 4) for number in range(MOST_LANES)]
    lanes, left_out = timeline(jobs, WINDOW)
    assert (lanes[0].name, len(lanes), left_out) == ("live", MOST_LANES, 2)
