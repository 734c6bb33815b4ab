from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from reconciler.core.model.plans import Action, Plan
from reconciler.report.markdown import MARKER, plan_markdown
from tests.report.examples import PLAN, tainted

LAUNCHES = tuple(replace(PLAN.actions[1], target=f"instance/训练-{number}") for number in range(1000))


def parse(markdown):
    """The structure with the text outside code blocks, and the text inside them."""
    tokens = MarkdownIt().parse(markdown)
    outside = [(token.type, "" if token.type == "fence" else token.content) for token in tokens]
    return outside, "".join(token.content for token in tokens if token.type == "fence")


def test_the_marker_and_the_cost_change_come_first():
    first, second, *_ = MarkdownIt().render(plan_markdown(PLAN)).splitlines()
    assert first == MARKER
    assert second == "<h3>Cost: +$54.76/h, +$39,973.12/month (from $0.5646/h to $55.32/h)</h3>"


def test_every_part_of_the_plan_is_there():
    _, code = parse(plan_markdown(PLAN))
    for words in ("+ launch instance/train-0", "$55.04/h", "-/+ update run/chat", "GPUs 0,1", "no-offers", "ssh_from"):
        assert words in code


def test_an_empty_plan_is_two_lines():
    assert plan_markdown(Plan("")) == f"{MARKER}\n### Cost: no change (\\$0.00/h)\n\nNo changes.\n"


@pytest.mark.parametrize("text", ["\n```\n<img src=x> @team", "\r```\r/merge", " " * 200 + "```", "`" * 300, "\udc80"])
def test_users_text_never_leaves_its_code_block(text):
    outside, _ = parse(plan_markdown(replace(tainted(PLAN, text), commit=f"<b>{text}")))
    assert outside == parse(plan_markdown(replace(PLAN, commit="")))[0]


@pytest.mark.parametrize("limit", [600, 1000, 5000, 60000])
def test_the_size_is_capped_and_what_was_cut_is_counted(limit):
    markdown = plan_markdown(replace(PLAN, actions=LAUNCHES), limit)
    assert limit / 2 < len(markdown.encode()) <= limit
    assert f"**{1000 - markdown.count('+ launch'):,} changes not shown**" in markdown
    assert "1,000 to add" in markdown


def test_removals_and_small_sections_survive_a_cut():
    plan = replace(PLAN, actions=(*LAUNCHES, Action("delete-volume", "volume/data", "named by destroy")))
    _, code = parse(plan_markdown(plan, 5000))
    assert "- delete-volume volume/data" in code and "run/ablation" in code and "ssh_from" in code


def test_one_huge_reason_does_not_crowd_out_the_rest():
    plan = Plan("c", (Action("update", "run/a", "x" * 100_000), Action("update", "run/b", "image changed")))
    assert "[cut]" in plan_markdown(plan) and "run/b" in plan_markdown(plan)
