"""What was done: as it happens, and commit by commit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from reconciler.core.model.records import Event
from reconciler.core.views.sweeps import SweepOf, folded_events
from reconciler.report import wording
from reconciler.report.changes import change_of_kind
from reconciler.report.queues import folded_submissions
from reconciler.report.terminal.layout import Line, Page, Part, line, page
from reconciler.report.terminal.plan import verb

if TYPE_CHECKING:
    from reconciler.core.model.views import CommitHistory

_OUTCOME_STYLES = {"done": "dim", "refused": "bold red", "unknown": "yellow"}


def event_line(event: Event) -> Page:
    return page([line(*_parts(event), hang=6)])


def history_text(commits: Sequence[CommitHistory], sweep_of: SweepOf | None = None) -> Page:
    if not commits:
        return page([line("Nothing has been applied yet.")])
    return page(*(_commit(history, sweep_of or {}) for history in commits))


def _commit(history: CommitHistory, sweep_of: SweepOf) -> list[Line]:
    commit = history.commit
    events = [
        line((wording.moment(event.at, "  %m-%d %H:%M:%S"), "dim"), *_parts(event), hang=22)
        for event in folded_submissions(folded_events(history.events, sweep_of))
    ]
    return [
        line((wording.short_commit(commit.id), "yellow"), (f" {commit.subject}", "bold"), hang=8),
        line((f"  {commit.author}, {wording.moment(commit.committed_at)}", "dim")),
        *(events or [line("  Nothing needed doing.")]),
    ]


def _parts(event: Event) -> list[Part]:
    outcome = wording.outcome(event)
    return [
        verb(change_of_kind(event.kind), event.kind),
        (event.target, "bold"),
        event.reason and f": {event.reason}",
        (outcome and f" ({outcome})", _OUTCOME_STYLES[event.outcome]),
    ]
