"""Values that are never changed in place, and of which a large plan makes and copies several for each job."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

R = TypeVar("R")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[R]) -> type[R]:
    """A dataclass that mypy holds to be frozen. One that Python holds so takes five times as long to make.

    Not for what a plugin is handed, as that may not be type-checked.
    """
    return dataclass(slots=True, unsafe_hash=True)(kind)


@cache
def _reader_of(kind: type) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*(one.name for one in fields(kind)))


def changed(record: R, **changes: Any) -> R:
    """`dataclasses.replace` for what is `frozen`, in a fraction of the time."""
    kind: type = type(record)
    copy: R = kind(*_reader_of(kind)(record))
    for name, value in changes.items():
        setattr(copy, name, value)
    return copy
