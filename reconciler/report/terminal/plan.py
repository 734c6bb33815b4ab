"""A plan, and the parts of one that a status shows too."""

from collections.abc import Collection, Mapping, Sequence

from reconciler.core.model.plans import Action, Held, Notice, Plan, Waiting
from reconciler.report import sharing, wording
from reconciler.report.changes import Change, change_of, housekeeping, notable, summary
from reconciler.report.queues import apart, folded_submissions
from reconciler.report.sweeps import folded_plan
from reconciler.report.terminal.layout import Line, Page, Span, line, page, section

SEVERITY_STYLES = {"error": "bold red", "warning": "yellow"}

_CHANGE_STYLES = {
    Change.ADD: "green",
    Change.CHANGE: "yellow",
    Change.REPLACE: "magenta",
    Change.REMOVE: "red",
    Change.HOUSEKEEPING: "dim",
}


def plan_text(plan: Plan, uncommitted: bool = False) -> Page:
    source = "the working tree" if uncommitted or not plan.commit else wording.short_commit(plan.commit)
    shown = folded_plan(plan)
    placements = [line(f"    {each}", hang=6) for each in wording.placements(shown)]
    return page(
        section(f"Changes for {source}", action_lines(shown.actions)),
        section("Placements", placements),
        section("May follow", [line(f"    {wording.follower(one)}", hang=6) for one in shown.may_follow]),
        held_section(plan.held),
        *waiting_sections(shown.waiting, shown.new_waits),
        section("Notices", notice_lines(shown.notices)),
        section("Pre-empted", [line(("  - ", "red"), each, hang=6) for each in sharing.preemptions(plan)]),
        [line((summary(plan), "bold")), *_cost_lines(plan)],
    )


def verb(change: Change, kind: str) -> Span:
    return f"{change.value:>3} {kind} ", _CHANGE_STYLES[change]


def action_lines(actions: Sequence[Action]) -> list[Line]:
    lines = []
    for action in folded_submissions(notable(actions)):
        lines.append(line(verb(change_of(action), action.kind), (action.target, "bold"), f": {action.reason}", hang=6))
        if action.offer:
            offer = wording.offer(action.offer, action.zone, action.reservation)
            lines.append(line("      ", (wording.hourly(action.offer.price), "cyan"), f"  {offer}", hang=8))
    if chores := housekeeping(actions):
        lines.append(line((f"    housekeeping: {chores}", "dim"), hang=6))
    return lines


def held_section(held: Sequence[Held]) -> list[Line]:
    return section("Held", [line(f"    {each}", hang=6) for each in sharing.holds(held)])


def waiting_sections(
    waiting: Sequence[Waiting], new: Collection[str], whole: bool = False, places: Mapping[str, int] | None = None
) -> list[list[Line]]:
    return [section(title, _waiting_lines(waits, places or {})) for title, waits in apart(waiting, new, whole)]


def _waiting_lines(waiting: Sequence[Waiting], places: Mapping[str, int]) -> list[Line]:
    return [
        line(
            ("  ! ", "bold red") if each.stuck else "    ",
            f"{places[each.target]:,}. " if each.target in places else "",
            (each.target, "bold"),
            (f" ({each.code})", "yellow"),
            f": {each.message}",
            hang=6,
        )
        for each in waiting
    ]


def notice_lines(notices: Sequence[Notice]) -> list[Line]:
    return [
        line("    ", (f"{each.severity}: ", SEVERITY_STYLES[each.severity]), f"{each.target}: {each.message}", hang=6)
        for each in notices
    ]


def _cost_lines(plan: Plan) -> list[Line]:
    before, after = map(wording.hourly, plan.cost)
    if change := wording.cost_change(plan.cost):
        style = "yellow" if plan.cost.after > plan.cost.before else "green"
        return [line(f"Cost: {before} -> {after} ", (f"({change})", style), hang=6)]
    going = (one for one in plan.actions if one.kind in ("drain", "terminate") and one.target.startswith("instance/"))
    if plan.cost.after and any(one.offer is None or one.offer.price for one in going):
        return [line(f"Cost: {after}, unchanged until those machines have gone.")]
    return [line(f"Cost: {after}, unchanged.")] if plan.actions or plan.cost.after else []
