"""How a call ended: done, refused, or unknown."""

from typing import Literal

from reconciler.core.model.frozen import immutable
from reconciler.core.model.gateways import ProxyReport
from reconciler.core.model.outputs import Moving, Stored
from reconciler.core.model.reports import DiskReport, JobReport, MachineReport, Unreadable
from reconciler.core.model.requests import LaunchRequest


@immutable
class Done:
    # `Unreadable`: a job was collected without its log, or no copy of its outputs is left.
    result: (
        LaunchRequest | MachineReport | DiskReport | JobReport | Stored | Moving | ProxyReport | Unreadable | None
    ) = None


RefusalKind = Literal[
    "stock-out",  # this type, in this zone, for now
    "not-sold",  # this type, in this zone, at all
    "quota",
    "balance",  # the account is out of credit, or past its spending limit
    "unavailable",  # the cloud is down, and the call did not reach it
    "reservation",
    "throttled",  # try again later, with the same token
    "busy",  # the resource is in a state that does not allow it yet
    "no-room",  # a host's disk cannot take a job
    "log",  # a job was not collected, as its log could not be kept
    "denied",  # credentials or rights
    "invalid",  # our request, the settings, or an error code we do not know
]


@immutable
class Refused:
    """This call certainly had no effect."""

    kind: RefusalKind
    message: str
    everywhere: bool = False  # a quota that spans every region
    room: int | None = None  # how many machines of a cluster would not have been refused, if that is known


@immutable
class Unknown:
    """This call may have had its effect. Look it up or replay it; never try elsewhere."""

    message: str


Outcome = Done | Refused | Unknown
