"""A row for each member of a sweep, from the records alone, and their order."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from reconciler.core.model.outputs import Metric
from reconciler.core.model.records import Job, RunRecord
from reconciler.core.model.results import Column, Result, Results
from reconciler.core.model.timing import HOUR
from reconciler.core.model.views import RunView
from reconciler.core.model.wording import some_of
from reconciler.core.runs.outputs import outputs_of
from reconciler.core.runs.verdicts import has_succeeded
from reconciler.core.views.lookup import numbered_attempts
from reconciler.errors import ReconcilerError
from reconciler.spec.fields.base import nearest

_OWN = ("run", "status", "time", "cost")


class Member(NamedTuple):
    """What the state has of one task, be it of a sweep or not."""

    name: str
    matrix: Mapping[str, str]
    record: RunRecord | None
    jobs: Sequence[Job]


def results(name: str, members: Iterable[Member], views: Mapping[str, RunView], now: float) -> Results:
    """`views` lacks the runs that have ended and are in no commit."""
    return table_of(name, [_result(member, views.get(member.name), now) for member in members])


def table_of(name: str, rows: Sequence[Result]) -> Results:
    return Results(name, _columns(rows), tuple(rows))


def _result(member: Member, view: RunView | None, now: float) -> Result:
    """An earlier submission's metrics are not shown, as they would pass for those of what is in git."""
    record = member.record
    if record is None:
        return Result(member.name, "pending", member.matrix, view.reason if view else "")
    status, reason = (view.status, view.reason) if view else (record.phase, record.reason)
    numbered = numbered_attempts(record, member.jobs).items()
    attempts = {number: jobs for number, jobs in numbered if jobs[0].label.submitted_at == record.submitted_at}
    if not attempts:
        return Result(member.name, status, member.matrix, reason, outputs=record.outputs)
    number = max(attempts, key=lambda one: (any(job.stored for job in attempts[one]), one))
    stored = [job.stored for job in attempts[number] if job.stored]
    spans = [[(_seconds(job, now), job.price) for job in jobs] for jobs in _leading_up(attempts, number)]
    return Result(
        member.name,
        status,
        member.matrix,
        reason,
        time=sum(max(seconds for seconds, _ in ranks) for ranks in spans),
        cost=sum(seconds * price for ranks in spans for seconds, price in ranks) / HOUR,
        attempt=number,
        commit=(stored and stored[0].provenance.commit) or record.commit or None,
        inputs=attempts[number][0].label.inputs,
        outputs=outputs_of([job for job in attempts[number] if not job.outputs_pruned]),
        metrics=next((one.metrics for one in stored if one.metrics), {}),
        metrics_error=next((one.metrics_error for one in stored if one.metrics_error), None),
    )


def _leading_up(attempts: Mapping[int, list[Job]], number: int) -> list[list[Job]]:
    """That attempt and the retries around it, but no other firing of a schedule that was done."""
    done = [one for one, jobs in attempts.items() if has_succeeded(jobs)]
    after = max((one for one in done if one < number), default=0)
    return [jobs for one, jobs in attempts.items() if one > after and (one <= number or number not in done)]


def _seconds(job: Job, now: float) -> float:
    ended_at = now if job.live else job.ended_at
    return 0.0 if job.started_at is None or ended_at is None else max(ended_at - job.started_at, 0.0)


def _columns(rows: Sequence[Result]) -> tuple[Column, ...]:
    taken = set(_OWN)

    def heading(group: str, key: str) -> str:
        while key in taken:
            key = f"{group}.{key}"
        taken.add(key)
        return key

    run, *rest = (Column("run", key, key) for key in _OWN)
    values = [Column("matrix", key, heading("matrix", key)) for key in _keys(row.matrix for row in rows)]
    metrics = [Column("metrics", key, heading("metrics", key)) for key in _keys(row.metrics for row in rows)]
    return (run, *values, *rest, *metrics)


def _keys(mappings: Iterable[Mapping[str, object]]) -> Iterable[str]:
    return {key: None for mapping in mappings for key in mapping}


def number_in(value: Metric) -> int | float | None:
    """A matrix's values are text, so that they stay as typed."""
    if not isinstance(value, str):
        return value
    for kind in (int, float):
        try:
            return kind(value)
        except ValueError:
            continue
    return None


def may_gain_metrics(table: Results) -> bool:
    """So that no key can be called unknown yet."""
    return not table.group("metrics") and any(row.status not in ("done", "failed", "terminated") for row in table.rows)


def column_named(table: Results, key: str) -> Column:
    """A bare key that is in several groups is the matrix's, or else the metric."""
    columns = [column for group in ("run", "metrics", "matrix") for column in table.group(group)]
    named = {f"{column.group}.{column.key}": column for column in columns} | {column.key: column for column in columns}
    if key in named:
        return named[key]
    spelled = {name.lower(): name for name in named}
    if meant := nearest(key, spelled):
        raise ReconcilerError(f"{table.name} has no {key!r} to sort by; did you mean {spelled[meant]}?")
    known = some_of([column.heading for column in table.columns])
    raise ReconcilerError(f"{table.name} has no {key!r} to sort by; it has {known}")


def sorted_by(table: Results, column: Column, descending: bool) -> Results:
    """In either direction numbers come first, then text, then NaN, then those with no value. Ties keep their order."""
    numbers: list[tuple[int | float, Result]] = []
    texts: list[tuple[str, Result]] = []
    not_numbers, missing = [], []
    for row in table.rows:
        value = column.of(row)
        number = None if column[:2] == ("run", "run") else number_in(value)
        if value is None:
            missing.append(row)
        elif number is None:
            texts.append((str(value), row))
        elif isinstance(number, float) and math.isnan(number):
            not_numbers.append(row)
        else:
            numbers.append((number, row))
    numbers.sort(key=lambda pair: pair[0], reverse=descending)
    texts.sort(key=lambda pair: pair[0], reverse=descending)
    return replace(table, rows=(*(row for _, row in (*numbers, *texts)), *not_numbers, *missing))
