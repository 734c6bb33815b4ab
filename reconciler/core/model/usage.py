"""What was used, and what it cost. Days are UTC's, counted from 1970; money is in dollars."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from math import inf
from typing import Literal, NamedTuple

from reconciler.core.model.frozen import frozen
from reconciler.core.model.timing import HOUR

Grouping = Literal["owner", "fleet", "run"]


class Rate(NamedTuple):
    """What a listed host costs by the hour, and has, from one time on."""

    since: float
    price: float
    gpus: int


def at_rates(rates: Sequence[Rate], start: float, end: float) -> tuple[float, float]:
    """The GPU-hours and the cost of a whole machine."""
    gpu_hours = cost = 0.0
    for rate, until in zip(rates, [*(one.since for one in rates[1:]), inf], strict=True):
        hours = max(min(end, until) - max(start, rate.since), 0) / HOUR
        gpu_hours += rate.gpus * hours
        cost += rate.price * hours
    return gpu_hours, cost


class Use(NamedTuple):
    """One line of the accounts. A name that is not known is empty."""

    day: int
    owner: str
    fleet: str
    run: str
    gpu_hours: float = 0.0
    cost: float = 0.0
    waiting_hours: float = 0.0


class Idle(NamedTuple):
    """A machine adds to it and each job on one takes away, so only a sum means anything."""

    day: int
    gpu_hours: float
    cost: float


@frozen
class Entries:
    uses: list[Use] = field(default_factory=list)
    idle: list[Idle] = field(default_factory=list)

    def add(self, other: "Entries") -> None:
        self.uses.extend(other.uses)
        self.idle.extend(other.idle)

    def take_back(self, other: "Entries") -> None:
        self.uses.extend(Use(*one[:4], -one.gpu_hours, -one.cost, -one.waiting_hours) for one in other.uses)
        self.idle.extend(Idle(one.day, -one.gpu_hours, -one.cost) for one in other.idle)


class Wait(NamedTuple):
    """A run that is ready and has no place."""

    run: str
    owner: str
    fleet: str  # empty if it may go to any of several
    since: float


class WaitChanges(NamedTuple):
    begun: Sequence[Wait] = ()
    ended: Sequence[tuple[Wait, float]] = ()  # and when


NO_WAIT_CHANGES = WaitChanges()


class Amount(NamedTuple):
    gpu_hours: float = 0.0
    cost: float = 0.0
    waiting_hours: float = 0.0


@frozen
class Usage:
    by: Grouping
    since: float | None
    rows: Mapping[str, Amount]  # the dearest first
    total: Amount  # of the rows
    idle: Amount


class Day(NamedTuple):
    start: float
    by_owner: Mapping[str, Amount]
    idle: Amount
