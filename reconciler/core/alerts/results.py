"""Runs that ended, or failed and are tried again. A record forgets that at once, so it is read off the change."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from reconciler.core.alerts.draft import RESOLVED, AlertDraft
from reconciler.core.alerts.sweeps import with_sweeps_endings
from reconciler.core.alerts.symptoms import logs_command, service_down
from reconciler.core.derived.sweeps import sweeps_by_member
from reconciler.core.draft import Draft
from reconciler.core.model.alerts import Symptom, Trouble
from reconciler.core.model.records import Event, Job, Records, RunRecord
from reconciler.core.runs.verdicts import never_ran, verdict_of
from reconciler.spec.desired import Desired

# `retry` may go on for ever, so this many errors are worth saying though none is the last word.
RETRIED_ERRORS = 3
_ENDINGS = ("done", "failed", "unknown", "terminated", "retry")


def note_results(
    alerts: AlertDraft, desired: Desired, before: Records, after: Records, events: Sequence[Event]
) -> None:
    endings = [event for event in events if event.kind in _ENDINGS and event.target.startswith("run/")]
    # Whoever makes a `try` is watching it.
    endings = [event for event in endings if not after.runs[event.target.removeprefix("run/")].trial]
    culprits = _culprits(before, after) if endings else {}
    for event in with_sweeps_endings(endings, desired, after):
        name = event.target.removeprefix("run/")
        if name in desired.sweeps and event.kind in ("done", "failed"):
            _end_sweep(alerts, name, event)
            continue
        job, record = culprits.get(name), after.runs[name]
        if event.kind == "done":
            _succeed(alerts, name, is_member=name in sweeps_by_member(desired))
        elif event.kind == "retry" and (job.label.kind if job else record.kind) == "service":
            alerts.begin(service_down(name, event.reason, job))
        elif event.kind == "retry":
            _retry(alerts, name, event.reason, job)
        elif event.kind == "unknown":
            _fail(alerts, _doubt(name, event.reason, job), record.scheduled)
        elif event.kind != "terminated" or (job and job.ending == "stopped" and job.label.kind == "task"):
            _fail(alerts, _failure(name, event.reason, job), record.scheduled)
    if any(event.kind == "recover" for event in events):
        _note_recovery(alerts, before, after, events, {event.target for event in endings})
    for key, name in alerts.open("task"):
        if name not in desired.runs and name not in desired.sweeps:
            del alerts.troubles[key]


def _end_sweep(alerts: AlertDraft, name: str, event: Event) -> None:
    if event.kind == "done":
        _succeed(alerts, name)
    else:
        _fail(alerts, _failure(name, event.reason, None)._replace(command=f"reconciler results {name}"), False)


def note_comebacks(alerts: AlertDraft, draft: Draft) -> None:
    """A dev environment or a service is never done, so its failure is over once it runs again."""
    for key, name in alerts.open("task"):
        record = draft.runs.get(name)
        # While it is tried again, every attempt runs for a time.
        has_failed = "failed" in alerts.troubles[key].codes and record and record.kind != "task"
        if has_failed and any(job.phase == "running" and not job.stop_reason for job in draft.jobs_of(name)):
            told = alerts.still_listening(alerts.troubles.pop(key))
            alerts.say(RESOLVED, f"run/{name}", "it has recovered, and is running", told)


def _note_recovery(
    alerts: AlertDraft, before: Records, after: Records, events: Sequence[Event], said: set[str]
) -> None:
    for event in (event for event in events if event.kind == "recover"):
        alerts.say("unhealthy", event.target, event.reason, alerts.listeners("unhealthy"))
    for name, record in after.runs.items():
        if _is_newly_doubted(record, before.runs.get(name)) and f"run/{name}" not in said:
            _fail(alerts, _doubt(name, record.reason, None), record.scheduled)


def _is_newly_doubted(record: RunRecord, earlier: RunRecord | None) -> bool:
    """A scheduled task goes straight on to its next firing, and shows only as submitted again for no edit."""
    if earlier is None or not record.scheduled:
        return record.phase == "unknown" and not (earlier and earlier.phase == "unknown")
    is_same = earlier.fingerprint == record.fingerprint and not earlier.withdrawn
    return is_same and record.attempts == 0 and record.submitted_at != earlier.submitted_at


def _culprits(before: Records, after: Records) -> dict[str, Job]:
    """By run: of the jobs that this change counts, the first to end badly other than by our own stop."""
    ended: defaultdict[str, list[Job]] = defaultdict(list)
    for job in after.jobs.values():
        earlier = before.jobs.get(job.id)
        is_new = job.counted and not (earlier and earlier.counted)
        was_stopped = job.stop_reason and (job.ending == "stopped" or job.stop_cause == "sibling-failed")
        if is_new and not (was_stopped or never_ran(job)) and verdict_of(job).status != "done":
            ended[job.label.run].append(job)
    return {name: min(jobs, key=lambda job: (job.ended_at or 0, job.id)) for name, jobs in ended.items()}


def _failure(name: str, text: str, job: Job | None) -> Symptom:
    return Symptom(
        f"task {name}", "failed", f"run/{name}", "failed", text, logs_command(name, job), job.id if job else None
    )


def _doubt(name: str, reason: str, job: Job | None) -> Symptom:
    """Its log is likely to be gone with its result."""
    return _failure(name, f"its outcome is unknown: {reason}", job)._replace(command=f"reconciler rerun {name}")


def _fail(alerts: AlertDraft, failure: Symptom, is_scheduled: bool) -> None:
    """Each is news, even after another: it is a different firing, or a different submission."""
    told = alerts.listeners("failed")
    alerts.say("failed", failure.target, failure.text, told, failure)
    alerts.troubles.pop(failure.key, None)
    if told or is_scheduled:
        alerts.troubles[failure.key] = Trouble("failed", failure.target, alerts.now, ("failed",), told)


def _retry(alerts: AlertDraft, name: str, reason: str, job: Job | None) -> None:
    if job is None or verdict_of(job).event != "error":
        return  # an interruption is what `retry` is for
    failure = _failure(name, f"{RETRIED_ERRORS} attempts have failed, and it is tried again: {reason}", job)
    trouble = alerts.troubles.get(failure.key) or Trouble("failed", failure.target, alerts.now)
    trouble = replace(trouble, errors=trouble.errors + 1)
    if trouble.errors == RETRIED_ERRORS:
        told = alerts.say("failed", failure.target, failure.text, alerts.listeners("failed"), failure).to
        trouble = replace(trouble, codes=(*trouble.codes, "retried"), told=told)
    alerts.troubles[failure.key] = trouble


def _succeed(alerts: AlertDraft, name: str, is_member: bool = False) -> None:
    trouble = alerts.troubles.pop(f"task {name}", None)
    told = alerts.still_listening(trouble) if trouble else ()
    alerts.say(RESOLVED, f"run/{name}", "it has recovered, and is done", told)
    if not is_member:
        alerts.say("done", f"run/{name}", "it finished", (one for one in alerts.listeners("done") if one not in told))
