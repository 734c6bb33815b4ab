"""A waiting run's place in the queue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from reconciler.core.views.sweeps import grouped, members, some
from reconciler.report import sharing, wording
from reconciler.report.terminal.layout import Line, line
from reconciler.spec.fields.texts import owner_key

if TYPE_CHECKING:
    from reconciler.core.model.queues import Ahead, Turn, Why
    from reconciler.core.model.views import Explanation

MOST_GROUPS = 10
_LABEL = 10

_WHY: dict[Why, str] = {
    "priority": "a higher priority",
    "held": "machines have been held for it",
    "fewer-gpus": "the owner holds fewer GPUs",
    "age": "submitted earlier",
    "name": "as old, and first by name",
}


def turn_lines(explanation: Explanation) -> list[Line]:
    facts = {"Owner": [explanation.owner] if explanation.owner else []}
    if turn := explanation.turn:
        facts |= _of_turn(turn)
    facts["Quota"] = [sharing.limits(explanation.quota)] if explanation.quota else []
    return [
        line((f"{'' if number else label:<{_LABEL}}", "dim"), text, hang=_LABEL + 2)
        for label, texts in facts.items()
        for number, text in enumerate(texts)
    ]


def _of_turn(turn: Turn) -> dict[str, list[str]]:
    where = f" for fleet{'s' if turn.fleets[1:] else ''} {some(turn.fleets)}" if turn.fleets else ""
    facts = {
        "Queue": [f"place {turn.queued.place:,} of {turn.length:,}{where}, at priority {turn.queued.priority}"],
        "Ahead": _ahead(turn.ahead),
        "Held": sharing.holds([*filter(None, [turn.held]), *turn.held_against]),
        "Pre-empts": [", ".join(turn.preempts)] if turn.preempts else [],
    }
    if turn.starts_by is not None:
        facts["Starts"] = [f"by {wording.moment(turn.starts_by)}, going by time limits, unless new work goes ahead"]
    return facts


def _ahead(ahead: Sequence[Ahead]) -> list[str]:
    groups = grouped(ahead, lambda one: (owner_key(one.queued.owner), one.queued.priority, one.why))
    rest = sum(map(len, groups[MOST_GROUPS:]))
    return [*map(_group, groups[:MOST_GROUPS]), *([f"and {rest:,} more; `--json` lists them"] if rest else [])]


def _group(group: Sequence[Ahead]) -> str:
    (first, why), runs = group[0], grouped((one.queued for one in group), lambda one: one.sweep)
    names = some([f"{each[0].sweep} ({members(len(each))})" if each[0].sweep else each[0].run for each in runs])
    whose = f" of {first.owner}" if first.owner else ""
    priority = f" ({first.priority})" if why == "priority" else ""
    return f"{wording.counted(len(group), 'run')}{whose}, {_WHY[why]}{priority}: {names}"
