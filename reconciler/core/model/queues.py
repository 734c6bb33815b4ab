"""The queue and the owners' limits, as people are shown them."""

from typing import Literal, NamedTuple

from reconciler.core.model.frozen import frozen
from reconciler.core.model.plans import Held

# `held`: it has had machines held, or work pre-empted, for long enough to go before the rest of its priority.
Why = Literal["priority", "held", "fewer-gpus", "age", "name"]


class Queued(NamedTuple):
    """A run that waits only for room."""

    place: int  # from 1
    run: str
    owner: str
    priority: int
    gpus: int  # the fewest that it can start with
    since: float
    sweep: str | None = None


class Ahead(NamedTuple):
    queued: Queued
    why: Why


class OwnerLimits(NamedTuple):
    owner: str
    gpus: int  # that its jobs hold
    most_gpus: int | None = None
    spent: float | None = None  # this month; known only if it has a limit
    most_spent: float | None = None


@frozen
class Turn:
    """Where a run stands among those that want the same fleets."""

    queued: Queued
    length: int
    fleets: tuple[str, ...]
    ahead: tuple[Ahead, ...] = ()
    held: Held | None = None
    held_against: tuple[Held, ...] = ()
    preempts: tuple[str, ...] = ()
    starts_by: float | None = None  # if time limits make that known
