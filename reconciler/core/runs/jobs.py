"""What can happen to one job, and how its ending reads."""

from typing import Literal, NamedTuple

from reconciler.core.draft import Draft
from reconciler.core.model.records import Job
from reconciler.spec.profiles import RetryEvent

COULD_NOT_START = "it could not be started"
QUEUED_TOO_LONG = "it has been queued for longer than its retry duration"


class Verdict(NamedTuple):
    status: Literal["done", "failed", "terminated", "unknown"]
    reason: str
    event: RetryEvent | None = None


_VERDICTS = {
    "out-of-memory": Verdict("failed", "was killed for using too much memory", "error"),
    "pull-failed": Verdict("failed", "could not pull its image", "error"),
    "setup-failed": Verdict("failed", "could not be set up", "error"),
    "volume-failed": Verdict("failed", "could not mount a volume", "error"),
    "machine-lost": Verdict("failed", "lost its machine", "error"),
    "interrupted": Verdict("failed", "was interrupted", "interruption"),
    "max-duration": Verdict("terminated", "reached its max_duration"),
    "inactivity": Verdict("terminated", "reached its inactivity_duration"),
    "low-utilization": Verdict("terminated", "fell below its utilization_policy"),
    "stopped": Verdict("terminated", "was stopped"),
    "never-started": Verdict("terminated", "never started"),
    "lost": Verdict("unknown", "left no result"),
}
# By the reason for which we stopped a job that had yet to run.
_GIVEN_UP: dict[str | None, Verdict] = {
    COULD_NOT_START: Verdict("failed", "could not be started", "error"),
    QUEUED_TOO_LONG: Verdict("failed", "found no capacity within its retry duration"),
}
LIMITS = ("max-duration", "inactivity", "low-utilization")


def verdict_of(job: Job) -> Verdict:
    if job.ending == "exited":
        if job.exit_code == 0:
            return Verdict("done", "finished")
        return Verdict("failed", f"exited with code {job.exit_code}", "error")
    if job.stop_reason in _GIVEN_UP and job.ending in ("never-started", "stopped"):
        verdict = _GIVEN_UP[job.stop_reason]
    else:
        verdict = _VERDICTS[job.ending or "lost"]
    detail = job.stop_reason if verdict.reason == "was stopped" else job.start_error or job.message
    return verdict._replace(reason=f"{verdict.reason}: {detail}") if detail else verdict


def never_ran(job: Job) -> bool:
    return job.ending == "never-started" and job.stop_reason not in _GIVEN_UP


def cancel_unsent(draft: Draft, job: Job) -> bool:
    """Ends a job that no host has heard of. False if one may have."""
    if draft.jobs[job.id].phase != "assigned":
        return False
    draft.edit_job(job, phase="ended", ending="never-started", ended_at=draft.now, collected=True)
    return True


def stop(draft: Draft, job: Job, reason: str) -> None:
    job = draft.jobs[job.id]
    if job.live and not cancel_unsent(draft, job) and job.stop_reason is None:
        draft.edit_job(job, stop_reason=reason)


def count(draft: Draft, job: Job) -> None:
    """Notes that the run has taken this ended job into account. One that never ran is not worth keeping."""
    job = draft.edit_job(job, counted=True)
    if job.settled and never_ran(job):
        del draft.jobs[job.id]
