"""Turns how each call ended into the next records."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from reconciler.core.draft import Draft
from reconciler.core.fleets.nat import take_address_from_others
from reconciler.core.fleets.regions import note_cleaned_up, note_rules_written
from reconciler.core.fleets.transitions import (
    launch_answered,
    launch_prepared,
    launch_refused,
    launch_unanswered,
    mark_ending,
    mark_gone,
    retire,
)
from reconciler.core.model.locations import Region
from reconciler.core.model.outcomes import Done, Outcome, Refused, Unknown
from reconciler.core.model.plans import HOUSEKEEPING, Action
from reconciler.core.model.records import Event, Instance, Records
from reconciler.core.model.reports import DiskReport, JobReport, MachineReport, Unreadable
from reconciler.core.model.requests import AttachRequest, LaunchRequest, MachineRef, Workload
from reconciler.core.model.timing import LISTING_LAG
from reconciler.core.observe.gateways import settle_gateway
from reconciler.core.observe.health import see_refused_start
from reconciler.core.observe.jobs import see_job
from reconciler.core.observe.machines import see_machine
from reconciler.core.observe.refusals import release_rest_of_cluster, remember_refusal
from reconciler.core.observe.standbys import see_standby
from reconciler.core.runs.outputs import see_transfer
from reconciler.core.runs.standbys import withdraw_standby
from reconciler.core.runs.transitions import cancel_unsent, mark_collected, start_refused
from reconciler.core.volumes.transitions import creation_refused, mark_attachment, see_disk
from reconciler.spec.desired import Desired

_NO_EVENT = (*HOUSEKEEPING, "assign")
_PASSING = ("throttled", "busy", "no-room", "log")


def settle(
    desired: Desired, records: Records, results: Iterable[tuple[Action, Outcome]], now: float
) -> tuple[Records, tuple[Event, ...]]:
    draft = Draft(desired, records, now)
    # Refusals come last, so that releasing the rest of a cluster knows which of its machines exist.
    for action, outcome in sorted(results, key=lambda result: isinstance(result[1], Refused)):
        is_standby = action.kind in ("line-up", "withdraw")
        (_settle_standby if is_standby else _SETTLERS[action.target.partition("/")[0]])(draft, action, outcome)
        draft.events += filter(None, [event_of(action, outcome, desired.commit, now)])
    return draft.freeze(), tuple(draft.events)


def event_of(action: Action, outcome: Outcome, commit: str, now: float) -> Event | None:
    event = Event(now, commit, action.kind, action.target, action.reason)
    if not isinstance(outcome, Done):
        return replace(event, outcome="refused" if isinstance(outcome, Refused) else "unknown", message=outcome.message)
    if action.kind in _NO_EVENT or isinstance(outcome.result, LaunchRequest):
        return None
    if action.kind == "launch" and action.backend and (offer := action.offer):
        return replace(event, message=f"{offer.instance_type} in {action.zone} at ${offer.price:.2f} an hour")
    return event


def is_failure(action: Action, outcome: Outcome) -> bool:
    """A refused launch is failed over, and the plan says so if nothing is left to try."""
    if isinstance(outcome, Refused):
        return not (outcome.kind in _PASSING or isinstance(action.request, LaunchRequest) or _excused(action, outcome))
    return not isinstance(outcome, Done)


def _excused(action: Action, outcome: Outcome) -> bool:
    return action.precaution and isinstance(outcome, Refused) and outcome.kind == "denied"


def _settle_instance(draft: Draft, action: Action, outcome: Outcome) -> None:
    instance = draft.instances[action.subject or ""]
    if isinstance(action.request, LaunchRequest):
        _settle_launch(draft, instance, action.request, outcome)
    elif not isinstance(outcome, Done):
        return
    elif action.kind == "launch":
        draft.edit_instance(instance, joined=True)
    elif action.kind == "arm":
        draft.edit_instance(instance, idle_limit=action.request)
    elif action.kind == "grant":
        draft.edit_instance(instance, grants=action.request)
    elif action.kind == "make-nat" and isinstance(outcome.result, MachineReport):
        see_machine(draft, instance, outcome.result)
        take_address_from_others(draft, instance)
    elif action.kind == "terminate":
        # For a machine that no listing has shown yet, "no such machine" proves nothing.
        mark_ending(draft, instance, by_itself=instance.seen_at is not None or outcome.result is not None)
    elif isinstance(action.request, MachineRef):
        draft.edit_instance(instance, marks=action.request.marks)


def _settle_launch(draft: Draft, instance: Instance, request: LaunchRequest, outcome: Outcome) -> None:
    match outcome:
        case Done(LaunchRequest() as prepared):
            launch_prepared(draft, instance, prepared)
            note_rules_written(draft, instance.region)
        case Done(MachineReport() as report):
            launch_answered(draft, instance)
            see_machine(draft, instance, report)
            if fleet := draft.fleets.get(instance.fleet):
                draft.edit_fleet(fleet, refused=0)
        case Unknown() if request.resolved is not None:
            launch_unanswered(draft, instance)
        case Unknown():
            # Preparing rents nothing, so the run is free to go elsewhere.
            _settle_refused_launch(draft, instance, Refused("unavailable", outcome.message))
        case Refused():
            _settle_refused_launch(draft, instance, outcome)


def _settle_refused_launch(draft: Draft, instance: Instance, refused: Refused) -> None:
    # This call made nothing, but an earlier one that got no answer may have, and may not be listed yet.
    doubted = instance.doubted_at is not None and draft.now - instance.doubted_at <= LISTING_LAG
    tries_again = refused.kind in _PASSING or (doubted and refused.kind not in ("stock-out", "not-sold"))
    instance = launch_refused(draft, instance, still_in_doubt=doubted and tries_again)
    if tries_again:
        remember_refusal(draft, instance, Refused("throttled", refused.message))
        return
    remember_refusal(draft, instance, refused)
    if instance.in_service:
        retire(draft, instance, f"its launch was refused: {refused.message}")
        release_rest_of_cluster(draft, instance)
    elif instance.phase != "terminated":
        mark_gone(draft, instance)


def _settle_job(draft: Draft, action: Action, outcome: Outcome) -> None:
    job = draft.jobs[action.subject or ""]
    if action.kind == "store":
        see_transfer(draft, job, outcome)
        return
    if isinstance(outcome, Refused) and action.kind == "start" and outcome.kind == "invalid" and not job.outdated:
        start_refused(draft, job, outcome.message)
    if isinstance(outcome, Refused) and outcome.kind == "no-room" and action.kind == "start" and job.instance:
        see_refused_start(draft, job, outcome.message)
    if isinstance(outcome, Refused) and outcome.kind == "log":
        draft.edit_job(job, log_error=outcome.message, log_tried_at=job.log_tried_at or draft.now)
    elif action.kind == "collect" and job.instance and not isinstance(outcome, Done):
        draft.edit_job(job, log_tried_at=job.log_tried_at or draft.now)
    if not isinstance(outcome, Done):
        if action.kind == "start" and job.engine:
            draft.edit_job(job, message=outcome.message)
        return
    if isinstance(action.request, Workload) and job.outdated:
        draft.edit_job(job, limits=action.request.job.limits)
    elif action.kind == "collect":
        lost = outcome.result if isinstance(outcome.result, Unreadable) else None
        mark_collected(draft, draft.edit_job(job, log_error=lost and lost.message))
        if lost and lost.cause != "gone":
            draft.note("collect", action.target, f"its log was lost: {lost.message}")
    elif action.kind == "set-limits":
        draft.edit_job(job, limits=action.request)
    elif action.kind == "stop":
        draft.edit_job(job, stop_sent=True)
    if isinstance(report := outcome.result, JobReport):
        see_job(draft, job, report)
        if action.kind == "start" and report.ending == "never-started" and job.instance:
            draft.edit_instance(draft.instances[job.instance], problem="it is shutting itself down")


def _settle_standby(draft: Draft, action: Action, outcome: Outcome) -> None:
    standby, instance = draft.standbys.get(action.subject or ""), draft.instances[action.host or ""]
    if standby is None:
        return  # a withdrawal overtook a slow upload, and found it started
    if isinstance(outcome, Done) and isinstance(report := outcome.result, JobReport):
        if job := see_standby(draft, standby, report):
            see_job(draft, job, report)
        elif report.ending != "never-started" and standby.id not in draft.standbys:
            draft.add_standby(replace(standby, withdrawal_failed=True))  # it is for a survey to take back
        if action.kind == "line-up" and report.ending == "never-started":
            draft.edit_instance(instance, line_up_refused_at=draft.now)
    elif action.kind == "withdraw":
        draft.edit_standby(standby, withdrawal_failed=True)
    elif isinstance(outcome, Refused):
        # An earlier try may have got through, and those behind it wait for its tombstone.
        withdraw_standby(draft, standby, "it could not be lined up")
        draft.edit_instance(instance, line_up_refused_at=draft.now)


def _settle_volume(draft: Draft, action: Action, outcome: Outcome) -> None:
    volume = draft.volumes[action.subject or ""]
    match action.kind, outcome:
        case "create-volume", Done(DiskReport() as report):
            see_disk(draft, volume, report, unlisted_since=draft.now)
        case _, Done(DiskReport() as report) if action.kind != "grow-volume":
            see_disk(draft, volume, report, volume.unlisted_since)
        case "create-volume", Refused(kind, message):
            creation_refused(draft, volume, None if kind in _PASSING else message)
        case "attach", Refused(kind, message) if kind not in _PASSING:
            _fail_mounting_jobs(draft, volume.name, f"volume {volume.name} could not be attached: {message}")
        case "detach", Done():
            mark_attachment(draft, volume, None)  # the disk is gone
        case "attach", Unknown() if isinstance(action.request, AttachRequest):
            mark_attachment(draft, volume, "attaching", action.request.machine.cloud_id)
        case "grow-volume", Done():
            draft.edit_volume(volume, size=volume.request.size)
        case "relabel", Done():
            draft.edit_volume(volume, marked_name=volume.name)
        case "delete-volume", Done():
            draft.edit_volume(volume, delete_sent=True)


def _fail_mounting_jobs(draft: Draft, name: str, error: str) -> None:
    """Waiting would keep their machines for ever."""
    for job in list(draft.jobs.values()):
        if name in dict(job.label.volumes) and cancel_unsent(draft, job):
            draft.edit_job(job, ending="volume-failed", message=error)


def _settle_clean_up(draft: Draft, action: Action, outcome: Outcome) -> None:
    if isinstance(outcome, Done) or _excused(action, outcome):
        note_cleaned_up(draft, Region(action.backend or "", action.subject or ""), everything=bool(action.request))


_SETTLERS: dict[str, Callable[[Draft, Action, Outcome], None]] = {
    "instance": _settle_instance,
    "run": _settle_job,
    "volume": _settle_volume,
    "gateway": settle_gateway,
    "backend": _settle_clean_up,
}
