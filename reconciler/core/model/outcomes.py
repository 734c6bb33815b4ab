"""How a call ended: done, refused, or unknown."""

from dataclasses import dataclass
from typing import Literal

from reconciler.core.model.reports import DiskReport, JobReport, MachineReport
from reconciler.core.model.requests import LaunchRequest


@dataclass(frozen=True, slots=True)
class Done:
    result: LaunchRequest | MachineReport | DiskReport | JobReport | None = None


RefusalKind = Literal[
    "stock-out",  # this type, in this zone, for now
    "not-sold",  # this type, in this zone, at all
    "quota",
    "reservation",
    "throttled",  # try again later, with the same token
    "busy",  # the resource is in a state that does not allow it yet
    "denied",  # credentials or rights
    "invalid",  # our request, the settings, or an error code we do not know
]


@dataclass(frozen=True, slots=True)
class Refused:
    """This call certainly had no effect."""

    kind: RefusalKind
    message: str
    everywhere: bool = False  # a quota that spans every region


@dataclass(frozen=True, slots=True)
class Unknown:
    """This call may have had its effect. Look it up or replay it; never try elsewhere."""

    message: str


Outcome = Done | Refused | Unknown
