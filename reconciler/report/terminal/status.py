"""What is there now: in full, and in a few lines for a live display."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from reconciler.core.views.sweeps import some
from reconciler.report import sharing, wording
from reconciler.report.sweeps import counts_of, folded_status, sweeps_in, with_sweeps
from reconciler.report.terminal.layout import Line, Page, Part, Span, line, page, section, table
from reconciler.report.terminal.plan import action_lines, held_section, notice_lines, waiting_sections
from reconciler.report.tones import Tone, tone_of
from reconciler.report.usage import total_spend

if TYPE_CHECKING:
    from reconciler.core.model.views import GatewayView, InstanceView, RunView, Status, VolumeView

# A live display that is taller than the terminal cannot be redrawn.
PROGRESS_ROWS = 10

_STYLES: dict[Tone, str] = {"good": "green", "active": "cyan", "pending": "yellow", "bad": "bold red", "quiet": "dim"}


def status_text(status: Status, new_waits: Collection[str] | None = None, destroyed: Sequence[str] = ()) -> Page:
    """With `new_waits`, those that a pass has just added, the queue is summed up as in a plan."""
    added, status = with_sweeps(new_waits or (), sweeps_in(status)), folded_status(status)
    empty = not (status.instances or status.runs or status.volumes or status.gateways)
    endpoints = [
        (run.name, str(each.replica), ("yes", "green") if each.ready else ("no", "yellow"), each.url)
        for run in status.runs
        for each in run.endpoints
    ]
    spend = [(fleet, wording.dollars(spent)) for fleet, spent in status.spend_by_fleet if spent]
    places = sharing.places(status.queue)
    return page(
        _heading(status, destroyed),
        [line("No machines, runs or volumes.")] if empty else [],
        _machines(status.instances),
        _runs(status.runs, {each.target for each in status.waiting}),
        _gateways(status.gateways),
        _served(status.runs),
        table(("ENDPOINT", "REPLICA", "READY", "URL"), endpoints),
        _volumes(status.volumes),
        table(("FLEET", "SPENT"), spend, right=("SPENT",)),
        section("Drift: the next pass would", action_lines(status.drift)),
        section("Quotas", [line(f"    {sharing.owner(one.owner)}: {sharing.limits(one)}") for one in status.quotas]),
        held_section(status.held),
        *waiting_sections(sharing.in_place_order(status.waiting, places), added, new_waits is None, places),
        section("Notices", notice_lines(status.notices)),
    )


def progress_text(status: Status) -> Page:
    shown = folded_status(status)
    reasons = {each.target: each.message for each in shown.waiting}
    rows = [
        (run.name, run.status, counts_of(run) or reasons.get(f"run/{run.name}") or _where(run))
        for run in shown.runs
        if run.status not in ("done", "failed", "terminated")
    ]
    rows += [(each.name, each.status, each.note) for each in status.instances if each.status not in ("idle", "busy")]
    totals = [
        _totals("Runs", (run.status for run in status.runs)),
        _totals("Machines", (each.status for each in status.instances)),
        wording.hourly(status.hourly_cost) if status.hourly_cost else "",
    ]
    lines = [line((" ".join(filter(None, totals)) or "Nothing is running.", "bold"))]
    for name, state, detail in rows[:PROGRESS_ROWS]:
        lines.append(line(f"  {name} ", _state(state), (detail and f": {detail}", "dim"), hang=4))
    if len(rows) > PROGRESS_ROWS:
        lines.append(line((f"  and {len(rows) - PROGRESS_ROWS:,} more", "dim")))
    return page(lines)


def _totals(title: str, states: Iterable[str]) -> str:
    counts = ", ".join(f"{count:,} {state}" for state, count in sorted(Counter(states).items()))
    return counts and f"{title}: {counts}."


def _state(state: str) -> Span:
    return state, _STYLES[tone_of(state)]


def _state_of_run(run: RunView) -> Span:
    text, style = _state(run.status)
    return f"{text} (pre-empted)" if run.preempted else text, style


def _counts(sweep: RunView) -> Span:
    is_bad = any(tone_of(state) == "bad" for state, _ in sweep.counts)
    return counts_of(sweep), _STYLES["bad" if is_bad else tone_of(sweep.status)]


def _heading(status: Status, destroyed: Sequence[str]) -> list[Line]:
    facts: dict[str, Part] = {
        "Deployment": (status.deployment, "bold"),
        "Applied": wording.short_commit(status.commit) if status.commit else "nothing yet",
    }
    if attempt := wording.failed_attempt(status):
        facts["Attempted"] = (attempt, "bold red")
    if destroyed:
        facts["Destroyed"] = (f"{some(destroyed)}, until a new commit or `reconciler apply`", "yellow")
    facts["Last good pass"] = wording.last_good_pass(status)
    budget = "" if status.budget is None else f" of a {wording.hourly(status.budget)} budget"
    spent = total_spend(status)
    facts["Cost"] = f"{wording.hourly(status.hourly_cost)}{budget}, {wording.dollars(spent)} spent so far"
    if status.monthly_budget is not None:
        used, most = wording.dollars(status.spent_this_month or 0), wording.dollars(status.monthly_budget)
        facts["This month"] = f"{used} of a {most} budget"
    return [line((f"{label:<16}", "dim"), fact, hang=16) for label, fact in facts.items()]


def _with_notes(rows: Sequence[Line], notes: Iterable[str]) -> list[Line]:
    """Puts each row's note, which may be long, on a line below it."""
    lines = list(rows[:1])
    for row, note in zip(rows[1:], notes, strict=True):
        lines += [row, line((f"  {note}", "dim"))] if note else [row]
    return lines


def _machines(instances: Sequence[InstanceView]) -> list[Line]:
    rows = [
        (
            each.name,
            _state(each.status),
            f"{each.busy_blocks}/{each.total_blocks}",
            wording.gpus(each.offer.hardware) or wording.hardware(each.offer.hardware),
            wording.place(each.offer, each.zone) + (" spot" if each.offer.spot else ""),
            wording.dollars(each.offer.price) if each.offer.price else "",
        )
        for each in instances
    ]
    headings = ("MACHINE", "STATUS", "BUSY", "HARDWARE", "WHERE", "$/H")
    return _with_notes(table(headings, rows, right=("$/H",)), map(sharing.note_on, instances))


def _where(run: RunView) -> str:
    places = list(dict.fromkeys(job.where for job in run.jobs if job.where))
    return f"{places[0]} +{len(places) - 1}" if len(places) > 1 else "".join(places)


def _runs(runs: Sequence[RunView], waiting: set[str]) -> list[Line]:
    """Why a run waits has a section of its own."""
    rows = [
        (
            run.name,
            "try" if run.tries else run.kind,
            _counts(run) if run.counts else _state_of_run(run),
            str(run.attempts),
            "" if run.exit_code is None else str(run.exit_code),
            _where(run),
            wording.dollars(run.spend) if run.spend else "",
            run.owner,
        )
        for run in runs
    ]
    headings = ("RUN", "TYPE", "STATUS", "ATTEMPTS", "EXIT", "WHERE", "SPENT", "OWNER")
    is_said = (run.status == "done" or (f"run/{run.name}" in waiting and not run.counts) for run in runs)
    notes = ("" if said else run.reason for run, said in zip(runs, is_said, strict=True))
    return _with_notes(table(headings, rows, right=("ATTEMPTS", "EXIT", "SPENT")), notes)


def _gateways(gateways: Sequence[GatewayView]) -> list[Line]:
    rows = [(each.name, _state(each.status), each.instance or "", each.url or "") for each in gateways]
    return _with_notes(table(("GATEWAY", "STATUS", "MACHINE", "URL"), rows), map(wording.dns_record, gateways))


def _served(runs: Sequence[RunView]) -> list[Line]:
    rows = [
        (run.name, f"{one.reached}/{one.replicas}", "" if one.rps is None else f"{one.rps:.2f}", one.url or "")
        for run in runs
        if (one := run.served)
    ]
    return table(("SERVICE", "REPLICAS", "RPS", "URL"), rows, right=("REPLICAS", "RPS"))


def _volumes(volumes: Sequence[VolumeView]) -> list[Line]:
    rows = [
        (
            each.name,
            _state(each.status),
            wording.gigabytes(each.size) if each.size else "",
            f"{each.backend} {each.zone or each.region}",
            each.attached_to or "",
            "" if each.monthly_cost is None else f"~{wording.dollars(each.monthly_cost)}",
        )
        for each in volumes
    ]
    headings = ("VOLUME", "STATUS", "SIZE", "WHERE", "ATTACHED", "$/MONTH")
    return _with_notes(table(headings, rows, right=("SIZE", "$/MONTH")), (each.note for each in volumes))
