"""Inside a cloud's adapter a failure is raised. At its public methods it becomes a value."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self, TypeVar

from reconciler.core.model.findings import advised
from reconciler.core.model.outcomes import Done, Outcome, RefusalKind, Refused, Unknown
from reconciler.core.model.reports import DiskReport, MachineReport, Unreadable
from reconciler.core.model.requests import LaunchRequest

T = TypeVar("T")
Result = LaunchRequest | MachineReport | DiskReport | None


class CallFailed(Exception):
    """Ends a call early with its outcome."""

    def __init__(self, outcome: Refused | Unknown) -> None:
        super().__init__(outcome.message)
        self.outcome, self.has_advice = outcome, False

    def advised(self, advice: str) -> Self:
        """For a failure that can end a listing, where general advice would otherwise be added to it."""
        self.outcome = replace(self.outcome, message=advised(self.outcome.message, advice))
        self.args, self.has_advice = (self.outcome.message,), True
        return self

    @property
    def kind(self) -> RefusalKind | None:
        """None if the outcome is unknown."""
        return self.outcome.kind if isinstance(self.outcome, Refused) else None


def refusal(kind: RefusalKind, message: str) -> CallFailed:
    return CallFailed(Refused(kind, message))


def not_ours(what: str) -> str:
    return f"{what} lacks this deployment's marks, so it is left alone; see to it by hand, as it may be billed"


def or_unreadable(read: Callable[[], T]) -> T | Unreadable:
    try:
        return read()
    except CallFailed as failure:
        is_denied = failure.kind == "denied"
        return Unreadable(str(failure), "credentials" if is_denied else "unreachable", failure.has_advice)


def outcome_of(effect: Callable[[], Result]) -> Outcome:
    try:
        return Done(effect())
    except CallFailed as failure:
        return failure.outcome
