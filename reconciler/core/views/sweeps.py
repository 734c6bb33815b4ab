"""What is said of many members of a sweep, said once of the sweep. The `--json` documents list every member."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from reconciler.core.model.plans import Follower, Notice, Waiting
from reconciler.core.model.records import Event, Records
from reconciler.core.model.standby import LinedUp
from reconciler.core.model.wording import how_to_rerun, some_of
from reconciler.core.plan.causes import where_lined_up
from reconciler.spec.desired import Sweep

# Up to this many members that do the same at once get a line each as it happens.
FEW_EVENTS = 8
MOST_NAMED = 3

SweepOf = Mapping[str, str]  # each member's sweep, both as targets
T = TypeVar("T")
About = TypeVar("About", Event, Notice, Waiting)


def sweep_targets(sweeps: Mapping[str, Sweep], records: Records) -> dict[str, str]:
    """The records know of members that have been removed."""
    pairs = [(name, record.sweep) for name, record in records.runs.items() if record.sweep]
    pairs += [(member, name) for name, sweep in sweeps.items() for member in sweep.members]
    return {f"run/{member}": f"run/{sweep}" for member, sweep in pairs}


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """In the order in which each group begins. An item whose key is None stays alone."""
    groups: dict[Hashable, list[T]] = {}
    for position, item in enumerate(items):
        groups.setdefault(key(item) or position, []).append(item)
    return list(groups.values())


def _alike(items: Iterable[About], sweep_of: SweepOf, key: Callable[[About], Hashable]) -> list[list[About]]:
    return grouped(items, lambda one: (sweep_of[one.target], key(one)) if one.target in sweep_of else None)


def some(names: Sequence[str], most: int = MOST_NAMED) -> str:
    return some_of([name.removeprefix("run/") for name in names], most)


def members(count: int) -> str:
    return f"{count:,} member{'' if count == 1 else 's'}"


def commonest(texts: Iterable[str]) -> str:
    counts = Counter(texts).most_common(2)
    return f"for example, {counts[0][0]}" if counts[1:] else counts[0][0]


def folded_events(events: Sequence[Event], sweep_of: SweepOf) -> list[Event]:
    folded = []
    for group in _alike(events, sweep_of, lambda one: (one.kind, one.outcome)):
        names = list(dict.fromkeys(one.target for one in group))
        if len(names) > FEW_EVENTS:
            reason = f"{members(len(names))} ({some(names)}): {commonest(one.reason for one in group)}"
            folded.append((group[0], replace(group[0], target=sweep_of[names[0]], reason=reason)))
        else:
            folded += [(one, one) for one in group]
    shown = {id(first): event for first, event in folded}
    return [shown[id(one)] for one in events if id(one) in shown]


def folded_notices(notices: Iterable[Notice], sweep_of: SweepOf) -> list[Notice]:
    def as_one(group: list[Notice]) -> Notice:
        names = list(dict.fromkeys(one.target for one in group))
        message = f"{members(len(names))} ({some(names)}): {commonest(one.message for one in group)}"
        return group[0]._replace(target=sweep_of[names[0]], message=message)

    groups = _alike(notices, sweep_of, lambda one: (one.code, one.severity))
    return [as_one(group) if group[1:] else group[0] for group in groups]


def folded_waits(waiting: Iterable[Waiting], sweep_of: SweepOf, standby: Iterable[LinedUp] = ()) -> list[Waiting]:
    """One for each sweep. What is stuck leads, and then what most of its members wait for."""
    lined_up = {f"run/{one.run}": where_lined_up(one) for one in standby}

    def without_own_end(wait: Waiting) -> str:
        return wait.message.removesuffix(lined_up.get(wait.target) or how_to_rerun(wait.target.removeprefix("run/")))

    def as_one(group: list[Waiting]) -> Waiting:
        kinds = grouped(group, lambda one: (one.code, one.stuck))
        lead, *rest = sorted(kinds, key=lambda kind: (not kind[0].stuck, -len(kind)))
        also = "".join(f"; {len(kind):,} more ({kind[0].code})" for kind in rest)
        sweep, why = sweep_of[lead[0].target], commonest(map(without_own_end, lead))
        if lead[0].code == "unknown":
            why += f"; `reconciler rerun {sweep.removeprefix('run/')} --failed` runs those that have no result"
        return lead[0]._replace(target=sweep, message=f"{members(len(lead))}: {why}{also}")

    groups = _alike(waiting, sweep_of, lambda one: None)
    return [as_one(group) if group[0].target in sweep_of else group[0] for group in groups]


def folded_followers(followers: Iterable[Follower], sweep_of: SweepOf) -> list[Follower]:
    def whole(name: str) -> str:
        return sweep_of.get(f"run/{name}", name).removeprefix("run/")

    return list(dict.fromkeys(Follower(whole(one.run), whole(one.after)) for one in followers))


def few_of_each(sentences: Iterable[tuple[str, str]], sweep_of: Mapping[str, str], verb: str) -> tuple[str, ...]:
    """Each comes with the name of its run, and `sweep_of` is by names."""
    kept: list[str] = []
    for group in grouped(sentences, lambda one: sweep_of.get(one[0])):
        more = len(group) - FEW_EVENTS
        kept += [sentence for _, sentence in group[:FEW_EVENTS]]
        if more > 0:
            sweep = sweep_of[group[0][0]]
            kept.append(f"{more:,} more of {sweep} {verb}; `reconciler results {sweep}` lists them")
    return tuple(kept)
