"""What is asked many times in a pass is worked out once. Callers share the result, so none may change it."""

from collections.abc import Callable
from functools import wraps
from operator import attrgetter
from typing import Any, TypeVar, TypeVarTuple

from reconciler.core.draft import PlanDraft
from reconciler.spec.desired import Desired

A = TypeVarTuple("A")
S = TypeVar("S")
T = TypeVar("T")

_NOT_YET: Any = object()


def once_per_commit(work: Callable[[Desired, *A], T]) -> Callable[[Desired, *A], T]:
    """For pure functions of a commit and hashable arguments."""
    return _remembered(work, attrgetter("derived"))


def once_per_plan(work: Callable[[PlanDraft, *A], T]) -> Callable[[PlanDraft, *A], T]:
    """For what is first asked at a stage after which it no longer changes."""
    return _remembered(work, attrgetter("worked_out"))


def _remembered(work: Callable[[S, *A], T], results_of: Callable[[S], dict[Any, T]]) -> Callable[[S, *A], T]:
    @wraps(work)
    def remembered(subject: S, /, *arguments: *A) -> T:
        key, results = (work, arguments), results_of(subject)
        if (result := results.get(key, _NOT_YET)) is _NOT_YET:
            result = results[key] = work(subject, *arguments)
        return result

    return remembered
