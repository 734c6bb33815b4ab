"""What `results` and the report show of a task's or a sweep's work."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal, NamedTuple

from reconciler.core.model.frozen import immutable
from reconciler.core.model.outputs import InputDigests, Metric, Output


@immutable
class Result:
    """One task, or one member. From `attempt` on, the fields are those of one attempt."""

    run: str
    status: str
    matrix: Mapping[str, str] = field(default_factory=dict)
    reason: str = ""
    time: float | None = None  # seconds that it ran, with the failed attempts that led to this one
    cost: float | None = None  # dollars, of the same
    attempt: int | None = None
    commit: str | None = None
    inputs: InputDigests = ()
    outputs: tuple[Output, ...] = ()
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    metrics_error: str | None = None


class Column(NamedTuple):
    group: Literal["run", "matrix", "metrics"]
    key: str
    heading: str  # the key, with its group in front if an earlier column has that key too

    def of(self, result: Result) -> Metric:
        if self.group == "run":
            value: Metric = getattr(result, self.key)
            return value
        return (result.matrix if self.group == "matrix" else result.metrics).get(self.key)


@immutable
class Results:
    name: str
    columns: tuple[Column, ...]
    rows: tuple[Result, ...]

    def group(self, group: str) -> list[Column]:
        return [column for column in self.columns if column.group == group]
