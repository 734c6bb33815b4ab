"""All the sweeps of one commit: their members' names are free, and together they are within the limits."""

from collections.abc import Mapping
from typing import NamedTuple

from reconciler.spec.desired import Problem
from reconciler.spec.parse.documents import Finding, Source
from reconciler.spec.parse.yaml import MAX_DOCUMENTS
from reconciler.spec.sweeps.members import Expansion, described

MAX_EXPANDED_CHARACTERS = 256 * 2**20


class Sweeps(NamedTuple):
    by_name: dict[str, Expansion]
    sweep_of: dict[str, str]  # by member
    problems: list[Problem]


def is_sweep(source: Source) -> bool:
    fields = source.fields
    return "matrix" in fields and source.kind == "task" and isinstance(fields.get("name"), str)


def find_sweeps(runs: Mapping[str, Source], documents: int) -> Sweeps:
    """`documents` counts those of every kind. Past a limit there are none to fill in, so the refusal is quick."""
    found, size = Sweeps({}, {}, []), 0
    for name, source in runs.items():
        if not is_sweep(source):
            continue
        sweep = found.by_name[name] = Expansion.of(name, source)
        documents, size = documents + len(sweep.members) - 1, size + sweep.size()
        if limit := _limit_passed(documents, size):
            message = f"with these members the commit comes to more than {limit}; use fewer values"
            return Sweeps({}, {}, [source.problem(Finding(("matrix",), message, "limit"))])
        for member, values in sweep.members.items():
            if other := runs.get(found.sweep_of.get(member, member)):
                clash = f"the member with {described(values)} is named {member}, as is a run at {other.origin()}"
                found.problems.append(
                    source.problem(Finding(("matrix",), f"{clash}; rename one of the two", "duplicate"))
                )
            found.sweep_of[member] = name
    return found


def _limit_passed(documents: int, characters: int) -> str | None:
    if documents > MAX_DOCUMENTS:
        return f"{MAX_DOCUMENTS:,} documents"
    return f"{MAX_EXPANDED_CHARACTERS >> 20} MiB" if characters > MAX_EXPANDED_CHARACTERS else None
