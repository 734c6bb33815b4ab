"""What was measured, beside its goal, as a Markdown table."""

from typing import NamedTuple


class Figure(NamedTuple):
    work: str
    measured: str
    ratio: str = ""
    goal: str = ""
    met: bool | None = None  # None: it has no goal


def at_most(work, measured, value, limit, unit=""):
    digits = 0 if value >= 100 else 2 if unit else 3
    return Figure(work, measured, f"{value:.{digits}f}{unit}", f"at most {limit:g}{unit}", value <= limit)


def row(cells):
    return f"| {' | '.join(cells)} |"


HEADER = row(Figure._fields) + "\n" + row(["---"] * len(Figure._fields))


def line(figure):
    return row([*figure[:-1], {True: "yes", False: "**no**", None: ""}[figure.met]])
