"""Which stored outputs someone means by a run's name, and what they should know about them."""

from collections.abc import Iterable
from typing import NamedTuple

from reconciler.core.model.outputs import Output
from reconciler.core.model.records import Job, RunRecord
from reconciler.core.runs.outputs import missing_outputs, outputs_of
from reconciler.core.runs.verdicts import has_succeeded, verdict_of
from reconciler.core.views.lookup import jobs_of_attempt, numbered_attempts
from reconciler.core.views.results import Member
from reconciler.errors import ReconcilerError


class Chosen(NamedTuple):
    outputs: tuple[Output, ...]  # each goes over those before it, so rank 0's come last
    warnings: tuple[str, ...] = ()


def choose_outputs(member: Member, attempt: int | None) -> Chosen:
    """By default, those of the newest attempt that left any. Raises if there are none."""
    name, record = member.name, member.record
    if attempt is not None:
        jobs = jobs_of_attempt(name, record, member.jobs, attempt)
        if not _has_outputs(jobs):
            raise ReconcilerError(f"attempt {attempt} of {name} {_why_none(jobs)}")
        return Chosen(_in_order(outputs_of(jobs)), tuple(_flaws(name, attempt, jobs)))
    if record is None:
        raise ReconcilerError(f"{name} has no outputs yet, as it has not been applied; run `reconciler apply`")

    attempts = numbered_attempts(record, member.jobs)
    with_outputs = [number for number, jobs in attempts.items() if _has_outputs(jobs)]
    if not with_outputs:
        return _from_record(record, attempts[max(attempts)] if attempts else [])
    number = max(with_outputs)
    jobs = attempts[number]
    warnings = _flaws(name, number, jobs)
    if warnings and (done := [one for one in with_outputs if has_succeeded(attempts[one]) and one != number]):
        warnings[-1] += f"; `--attempt {max(done)}` gives those of the last that was done"
    if jobs[0].label.submitted_at != record.submitted_at:
        warnings.append(f"these outputs of {name} are from an earlier submission (attempt {number}); {_now(record)}")
    elif number < max(attempts):
        warnings.append(f"these outputs of {name} are from attempt {number}; attempt {max(attempts)} has stored none")
    return Chosen(_in_order(outputs_of(jobs)), tuple(warnings))


def _from_record(record: RunRecord, newest: list[Job]) -> Chosen:
    """A run's own record outlasts those of its jobs."""
    name = record.name
    if record.outputs:
        return Chosen(_in_order(record.outputs))
    if record.last_run and record.last_run.outputs:
        warning = f"these outputs of {name} are from an earlier submission; {_now(record)}"
        return Chosen(_in_order(record.last_run.outputs), (warning,))
    if newest and newest[0].label.submitted_at == record.submitted_at:
        raise ReconcilerError(f"{name} {_why_none(newest)}")
    if record.live:
        raise ReconcilerError(f"{name} has no outputs yet, as it has not started; `reconciler explain {name}` says why")
    why = f"none were stored, or they were pruned; `reconciler rerun {name}` makes them again"
    raise ReconcilerError(f"{name} {record.standing}, and has no outputs: {why}")


def _has_outputs(jobs: list[Job]) -> bool:
    return bool(outputs_of(jobs)) and not any(job.outputs_pruned for job in jobs)


def _in_order(outputs: Iterable[Output]) -> tuple[Output, ...]:
    return tuple(sorted(outputs, key=lambda one: (-one.rank, one.path)))


def _now(record: RunRecord) -> str:
    return "the present one has stored none yet" if record.live else f"the present one {record.standing} and left none"


def _why_none(jobs: list[Job]) -> str:
    """Follows the run's name in a sentence."""
    if not jobs[0].label.outputs:
        return "names no `outputs`, so nothing of it is stored; list its files there"
    if any(job.outputs_pruned for job in jobs):
        return "no longer has its outputs: `reconciler prune` deleted them, as nothing in git referred to them"
    if any(job.live for job in jobs):
        return "has no outputs yet: they are stored by the first pass after it ends"
    if error := next((job.transfer.error for job in jobs if job.transfer and job.transfer.error), None):
        return f"has no outputs yet: each pass tries to store them, and the last try failed: {error}"
    if any(job.is_storing for job in jobs):
        return "has no outputs yet: they are being stored, which the next pass goes on with"
    if lost := next((job.outputs_lost for job in jobs if job.outputs_lost), None):
        return f"lost its outputs: {lost}"
    return f"left none of its outputs: it {verdict_of(jobs[0]).reason}"


def _flaws(name: str, number: int, jobs: list[Job]) -> list[str]:
    if any(job.live or job.is_storing for job in jobs):
        return [f"attempt {number} of {name} has ranks whose outputs are not stored yet"]
    if missing := missing_outputs(jobs):
        return [f"attempt {number} of {name} left no {', '.join(map(repr, missing))}"]
    if has_succeeded(jobs):
        return []
    why = next(verdict.reason for job in jobs if (verdict := verdict_of(job)).status != "done")
    return [f"these outputs of {name} are from attempt {number}, which {why}"]
