"""What each action means to a reader: an addition, a change, a replacement, a removal or housekeeping."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from enum import Enum

from reconciler.core.model.plans import HOUSEKEEPING, Action, Plan


class Change(Enum):
    ADD = "+"
    CHANGE = "~"
    REPLACE = "-/+"
    REMOVE = "-"
    HOUSEKEEPING = "."


BY_KIND: Mapping[str, Change] = {
    **dict.fromkeys(("create", "submit", "assign", "launch", "start", "create-volume"), Change.ADD),
    **dict.fromkeys(("update", "rename", "relabel", "set-limits", "grow-volume", "attach", "detach"), Change.CHANGE),
    **dict.fromkeys(("make-nat", "serve"), Change.CHANGE),
    "stop-serving": Change.REMOVE,
    **dict.fromkeys(("remove", "drain", "cancel", "terminate", "stop", "delete-volume"), Change.REMOVE),
    **dict.fromkeys((*HOUSEKEEPING, "clean-up"), Change.HOUSEKEEPING),
}


def change_of_kind(kind: str) -> Change:
    """History holds kinds that no plan does; they count as changes."""
    return BY_KIND.get(kind, Change.CHANGE)


def change_of(action: Action) -> Change:
    return Change.REPLACE if action.replaces else change_of_kind(action.kind)


def notable(actions: Iterable[Action]) -> list[Action]:
    return [action for action in actions if change_of(action) is not Change.HOUSEKEEPING]


def housekeeping(actions: Iterable[Action]) -> str:
    """As in `collect (3), arm (1)`; empty if there is none."""
    kinds = Counter(action.kind for action in actions if change_of(action) is Change.HOUSEKEEPING)
    return ", ".join(f"{kind} ({count:,})" for kind, count in kinds.items())


def tally(actions: Iterable[Action]) -> dict[Change, int]:
    """Counts targets, not steps: a run that is created, assigned and started is one addition."""
    of_kind: defaultdict[str, set[str]] = defaultdict(set)
    targets: dict[Change, set[str]] = {change: set() for change in Change}
    for action in actions:
        (targets[Change.REPLACE] if action.replaces else of_kind[action.kind]).add(action.target)
    for kind, each in of_kind.items():
        targets[change_of_kind(kind)] |= each
    del targets[Change.HOUSEKEEPING]
    replaced = targets[Change.REPLACE]
    return {change: len(each if change is Change.REPLACE else each - replaced) for change, each in targets.items()}


def summary(plan: Plan) -> str:
    counts = ", ".join(f"{count:,} to {change.name.lower()}" for change, count in tally(plan.actions).items())
    uneventful = "Housekeeping only." if plan.actions else "No changes."
    sentence = f"Plan: {counts}." if notable(plan.actions) else uneventful
    waiting = len({each.target for each in plan.waiting})
    apart = f", {old:,} of them from before" if 0 < (old := waiting - len(plan.new_waits)) < waiting else ""
    return f"{sentence} {waiting:,} waiting{apart}." if waiting else sentence
