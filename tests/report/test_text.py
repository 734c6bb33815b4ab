import io
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from reconciler.core.model.plans import Action, Cost, Plan
from reconciler.core.model.views import RunView, Status
from reconciler.report import terminal
from reconciler.report.offer_groups import group_offers
from reconciler.report.terminal.layout import line, page, table
from tests.report.examples import COMMITS, EXPLANATION, NOW, OFFERS, PLAN, PROBLEMS, STATUS, tainted

VIEWS = {
    "plan": (terminal.plan_text, PLAN),
    "status": (terminal.status_text, STATUS),
    "progress": (terminal.progress_text, STATUS),
    "explanation": (terminal.explanation_text, EXPLANATION),
    "history": (terminal.history_text, COMMITS),
    "event": (terminal.event_line, COMMITS[0].events[0]),
    "offers": (lambda offers: terminal.offers_text(offers, ["aws", "gcp"], 99), OFFERS),
    "groups": (lambda offers: terminal.groups_text(group_offers(offers, ["gpu"])), OFFERS),
    "problems": (terminal.problems_text, PROBLEMS),
}
COLOUR = re.compile(r"\x1b\[[\d;]*m")


def printed(renderable, *, terminal=True, width=80, environ=()):
    environ = {"TERM": "xterm", **dict(environ)}
    console = Console(file=io.StringIO(), width=width, force_terminal=terminal, _environ=environ)
    console.print(renderable, soft_wrap=True)
    return console.file.getvalue()


def on_screen(renderable, width=80):
    return COLOUR.sub("", printed(renderable, width=width))


@pytest.mark.parametrize("view", VIEWS)
def test_each_view_reads_as_recorded_at_80_columns(view):
    make, value = VIEWS[view]
    assert on_screen(make(value)) == (Path(__file__).parent / "expected" / f"{view}.txt").read_text()


@pytest.mark.parametrize("view", VIEWS)
def test_markup_and_escape_sequences_stay_text(view):
    make, value = VIEWS[view]
    shown = on_screen(make(tainted(value, "[/b][red]:smile:\x1b]0;x\x07\x9b2J\r\u202e")), width=2000)
    assert "[/b][red]:smile:\\x1b]0;x\\x07\\x9b2J \\u202e" in shown
    assert shown.replace("\n", "").isprintable()


@pytest.mark.parametrize("view", VIEWS)
def test_a_pipe_gets_whole_plain_lines(view):
    make, value = VIEWS[view]
    assert printed(make(value), terminal=False, width=30) == f"{make(value)}\n"


def test_no_color_leaves_only_bold_and_dim():
    assert "\x1b[32m" in printed(terminal.plan_text(PLAN))
    codes = set(COLOUR.findall(printed(terminal.plan_text(PLAN), environ={"NO_COLOR": "1"})))
    assert codes <= {"\x1b[0m", "\x1b[1m", "\x1b[2m"}


@given(st.lists(st.text("ab 训", max_size=60), max_size=5), st.integers(8, 60), st.integers(0, 30))
def test_folding_fits_the_width_and_loses_nothing(parts, width, hang):
    shown = on_screen(page([line(*parts, hang=hang)]), width)
    assert all(cell_len(row) <= width for row in shown.splitlines())
    assert "".join(shown.split()) == "".join("".join(parts).split())


def test_a_problem_is_one_line_however_narrow_the_terminal():
    lines = on_screen(terminal.problems_text(PROBLEMS), width=20).splitlines()
    assert lines == [f"{each.file}:{each.line}: {each.severity}: {each.message}" for each in PROBLEMS]


def test_an_empty_plan_says_so_and_still_shows_what_waits():
    assert on_screen(terminal.plan_text(Plan("c"))) == "No changes.\n"
    shown = on_screen(terminal.plan_text(Plan("c", waiting=PLAN.waiting)))
    assert "waits for pretrain" in shown and shown.endswith("No changes. 2 waiting.\n")


@pytest.mark.parametrize("kind", ["drain", "terminate"])
def test_a_plan_that_ends_a_machine_does_not_say_that_the_cost_stays(kind):
    plan = Plan("c", actions=(Action(kind, "instance/pool-0", "it is no longer wanted"),), cost=Cost(0.8, 0.8))
    assert str(terminal.plan_text(plan)).endswith("Cost: $0.80/h, unchanged until those machines have gone.")


def test_empty_results_say_so():
    status = Status("acme", NOW, None)
    assert "No machines, runs or volumes." in on_screen(terminal.status_text(status))
    assert "Attempted" not in on_screen(terminal.status_text(replace(status, commit="c", attempted_commit="c")))
    assert on_screen(terminal.progress_text(status)) == "Nothing is running.\n"
    assert on_screen(terminal.history_text([])) == "Nothing has been applied yet.\n"
    assert on_screen(terminal.offers_text([], [], 0)) == on_screen(terminal.groups_text([])) == "No offers match.\n"


def test_progress_fits_a_screen_however_many_runs_there_are():
    runs = tuple(RunView(f"fit-{number}", "task", "running", 1, None) for number in range(500))
    lines = on_screen(terminal.progress_text(Status("acme", NOW, "c", runs=runs))).splitlines()
    assert (len(lines), lines[0], lines[-1]) == (12, "Runs: 500 running.", "  and 490 more")


def test_offers_with_long_names_give_up_a_column_rather_than_fold():
    card = OFFERS[1].hardware._replace(gpu_name="RTXPRO4500")
    offers = terminal.offers_text([OFFERS[1]._replace(region="northamerica-northeast1", hardware=card)], ["gcp"], 1)
    row = "$0.2823 spot  gcp    northamerica-northeast1  g2-standard-4  1xRTXPRO4500 24GB"
    assert on_screen(offers, width=80).splitlines()[1] == row
    assert on_screen(offers, width=100).splitlines()[1] == f"{row}  4/16"


def test_a_status_says_once_why_a_run_waits():
    waiting = STATUS.waiting[0]
    run = RunView(waiting.target.removeprefix("run/"), "task", "submitted", 0, None, waiting.message)
    assert str(terminal.status_text(replace(STATUS, runs=(run,)))).count(waiting.message) == 1


def test_a_long_name_gets_a_line_of_its_own_and_the_columns_stay_in_line():
    runs = (
        RunView("fit", "task", "done", 1, 0, owner="dev"),
        RunView("finetune-llama-70b-instruct-long-context", "service", "provisioning", 2, 1, owner="Speech Team"),
        RunView("eval", "task", "failed", 1, 1, owner="Language Modelling Team"),
    )
    status = terminal.status_text(Status("acme", NOW, "c", runs=runs))
    assert on_screen(status).splitlines()[5:] == [
        "RUN   TYPE     STATUS        ATTEMPTS  EXIT  OWNER",
        "fit   task     done                 1     0  dev",
        "finetune-llama-70b-instruct-long-context",
        "      service  provisioning         2     1  Speech Team",
        "eval  task     failed               1     1  Language Modelling Team",
    ]
    assert on_screen(status, width=60).splitlines()[-2:] == [
        "eval  task     failed               1     1  Language",
        "                                             Modelling Team",
    ]
    assert on_screen(status, width=120) == f"{status}\n"


@given(st.lists(st.tuples(*[st.text("ab 训", max_size=45)] * 3), max_size=4), st.integers(20, 90))
def test_a_table_fits_the_width_and_loses_nothing(rows, width):
    whole = page(table(("NAME", "N", "NOTE"), rows, right=("N",)))
    shown = on_screen(whole, width)
    assert all(cell_len(row) <= width for row in shown.splitlines())
    assert "".join(shown.split()) == "".join(str(whole).split())
