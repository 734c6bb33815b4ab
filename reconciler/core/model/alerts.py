"""What has been said of each trouble, and what has yet to reach a receiver."""

from collections.abc import Mapping
from dataclasses import field
from typing import NamedTuple

from reconciler.core.model.frozen import frozen
from reconciler.spec.receivers import Topic


class Symptom(NamedTuple):
    """Something that is wrong now."""

    key: str  # its kind, a space, and what it is about; the same for as long as the trouble lasts
    topic: Topic
    target: str
    code: str
    text: str
    command: str = ""  # shows more
    job: str | None = None  # whose output bears on it
    patience: float = 0  # how long it may last before it is worth saying


@frozen
class Trouble:
    """It holds no words, which may differ from pass to pass while nothing has changed."""

    topic: Topic
    target: str
    since: float
    codes: tuple[str, ...] = ()  # those that have been said; none while it is only watched
    told: tuple[str, ...] = ()  # the receivers that are to hear of its end
    well_since: float | None = None
    over: bool = False  # its end has been said, and it is kept to see whether it comes back
    returns: int = 0  # how often it has, each time soon after its end
    errors: int = 0  # a task's attempts that ended in one, and were tried again


@frozen
class Alert:
    """One line of a message."""

    at: float
    label: str  # a topic, or `resolved`
    target: str
    text: str
    to: tuple[str, ...]  # the receivers that do not have it yet
    command: str = ""
    job: str | None = None


@frozen
class Alerts:
    troubles: Mapping[str, Trouble] = field(default_factory=dict)  # by a symptom's key
    unsent: tuple[Alert, ...] = ()  # oldest first
    dropped: Mapping[str, int] = field(default_factory=dict)  # by receiver: how many there was no room to keep


class Troubles(NamedTuple):
    """What is wrong now, whether or not it has been said."""

    machines: tuple[tuple[str, str, str], ...] = ()  # fleet, instance and code
    services: tuple[str, ...] = ()
    scheduled: tuple[str, ...] = ()
    backends: tuple[str, ...] = ()
    unsent: tuple[tuple[str, int], ...] = ()  # alerts, by receiver
