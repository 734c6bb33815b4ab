"""Takes each run one step on, and says which of its jobs now need an instance."""

from dataclasses import replace

from reconciler.core.derived.fingerprints import EXECUTED, changed_fields, digests_of, document_digest
from reconciler.core.derived.sweeps import input_order, sweeps_by_member
from reconciler.core.draft import PlanDraft
from reconciler.core.model.plans import Action
from reconciler.core.model.reasons import Reason
from reconciler.core.model.records import RunRecord, Trial
from reconciler.core.model.wording import how_to_rerun
from reconciler.core.runs.attempts import conclude, current_jobs, stop_stragglers
from reconciler.core.runs.demands import Demand, Member, members_of_task
from reconciler.core.runs.inputs import keep_input_sets, wanted_inputs
from reconciler.core.runs.owners import owner_now
from reconciler.core.runs.readiness import give_up_queueing, is_ready_to_place, resume_waiting
from reconciler.core.runs.schedules import correct_firing, is_owed
from reconciler.core.runs.services import tend_service
from reconciler.core.runs.standbys import withdraw_standby
from reconciler.core.runs.starts import why_standby_stays
from reconciler.core.runs.transitions import await_next_firing, count, roll, stop, unschedule, withdraw
from reconciler.core.runs.trials import is_other_trial, renew_trial, see_trial_out
from reconciler.spec.runs import Run, Service

_NEW_INPUTS = "the content of its inputs changed"


def advance_runs(draft: PlanDraft) -> list[Demand]:
    """Needs the edits followed: a job taken back there is asked for again here, and a replica leaves a drained host."""
    with_jobs = {job.label.run for job in draft.jobs.values() if not job.settled}
    live = {name for name, record in draft.runs.items() if record.live}
    names = sorted(draft.desired.runs.keys() | live | with_jobs)
    if order := input_order(draft.desired):
        names.sort(key=lambda name: order.get(name, 0))
    wanted = [(name, members) for name in names if (members := _advance(draft, name))]
    keep_input_sets(draft)
    # Only now is every run's result known, which those that depend on it need.
    demands = (Demand(draft.desired.runs[name], draft.runs[name], members) for name, members in wanted)
    return [demand for demand in demands if is_ready_to_place(draft, demand)]


def _advance(draft: PlanDraft, name: str) -> tuple[Member, ...]:
    run, record = draft.desired.runs.get(name), draft.runs.get(name)
    if hold := draft.on_hold(f"run/{name}"):
        if record and record.kind != "service":
            record = conclude(draft, record, run)
        if record is None or record.live:
            draft.wait(*hold)
        return ()
    if record and is_other_trial(draft, name):
        see_trial_out(draft, record)
        return ()
    if run and record and record.stopped:
        if record.trial or record.stopped == document_digest(draft.desired, name):
            run = None
        else:
            record = draft.edit_run(record, stopped=None)
    if run and record and run.schedule and record.live and record.edited_at is None:
        is_edited = record.fingerprint != digests_of(draft.desired, name).fingerprint
        record = draft.edit_run(record, edited_at=draft.now if is_edited and run.type == "task" else None)
    if draft.standbys_of(name) and (why := _why_not_as_lined_up(draft, run, record)):
        _await_withdrawal(draft, name, why)
        return ()
    if run is None:
        _wind_down(draft, name, _why_unwanted(record))
        return ()
    if record and record.kind != run.type and not _wind_down(draft, name, f"it is now a {run.type}"):
        draft.wait(f"run/{name}", "stopping", "its old jobs are being stopped")
        return ()

    if record:
        resume_waiting(draft, correct_firing(draft, record, run), run)
        renew_trial(draft, record)
    submitted = _as_submitted(draft, run, record)
    if isinstance(run, Service):
        return _advance_service(draft, run, submitted)
    return _advance_task(draft, run, submitted)


def _as_submitted(draft: PlanDraft, run: Run, record: RunRecord | None) -> RunRecord:
    """The record that it would get if it were submitted now."""
    desired = draft.desired
    digests, tried = digests_of(desired, run.name), desired.trials.get(run.name)
    sweep = sweeps_by_member(desired).get(run.name) if desired.sweeps else None
    return RunRecord(
        run.name,
        run.type,
        digests.fingerprint,
        submitted_at=draft.now,
        commit=tried.commit if tried else desired.commit,
        waiting_since=draft.now,
        reason="it is new",
        fields=digests.fields,
        sweep=sweep,
        matrix=desired.sweeps[sweep].members[run.name] if sweep else {},
        inputs=wanted_inputs(draft, run, record) if run.inputs else (),
        trial=Trial(tried.task, draft.now, run.priority, run.stop_criteria == "master-done") if tried else None,
        owner=owner_now(draft, run, record),
    )


def _why_unwanted(record: RunRecord | None) -> str:
    if record and record.stopped:
        return "`reconciler stop` was run on it"
    return "its `reconciler try` no longer waits for it" if record and record.trial else "it is no longer wanted"


def _why_not_as_lined_up(draft: PlanDraft, run: Run | None, record: RunRecord | None) -> str | None:
    if run is None:
        return _why_unwanted(record)
    if record and record.fingerprint != digests_of(draft.desired, run.name).fingerprint:
        return "what it runs has changed"
    if record and record.inputs != wanted_inputs(draft, run, record):
        return _NEW_INPUTS
    return "a rerun was asked for" if record and record.rerun else None


def _await_withdrawal(draft: PlanDraft, name: str, why: str) -> None:
    """Its record stays as it is until then, in case the standby has started."""
    for standby in draft.standbys_of(name):
        withdraw_standby(draft, standby, why)
    for job in draft.jobs_of(name):
        stop(draft, job, why)
    reason = why_standby_stays(draft, name) or Reason("stopping", f"{why}; its standby is being withdrawn")
    draft.wait_for(f"run/{name}", reason)


def _wind_down(draft: PlanDraft, name: str, reason: str) -> bool:
    """Stops the run. True once nothing of it is left running."""
    record = draft.runs.get(name)
    was_live = record is not None and record.live
    started = any(job.is_storing or (job.live and job.phase != "assigned") for job in draft.jobs_of(name))
    for job in draft.jobs_of(name):
        stop(draft, job, reason)
    if record and record.kind != "service":
        record = conclude(draft, record, None)
    if started:
        return False
    for job in draft.jobs_of(name):
        count(draft, job)
    if record and record.live and was_live:
        withdraw(draft, record, reason, is_owed(record, draft.now))
        draft.actions.append(Action("cancel", f"run/{name}", reason))
    return True


def _why_again(record: RunRecord, submitted: RunRecord) -> str | None:
    if record.trial:
        return None  # it runs once, whatever ended it and whatever became of its inputs
    return _why_edited(record, submitted) or (_NEW_INPUTS if record.inputs != submitted.inputs else None)


def _why_edited(record: RunRecord, submitted: RunRecord) -> str | None:
    if record.fingerprint != submitted.fingerprint:
        changed = [name for name in changed_fields(record.fields, submitted.fields) if name in EXECUTED]
        return f"{', '.join(changed) if record.fields and changed else 'what it runs'} changed"
    if record.rerun:
        return "a rerun was asked for"
    return "it is wanted again" if record.withdrawn else None


def _last_run(record: RunRecord) -> RunRecord | None:
    """The finished submission of a task that a later one has yet to supersede by starting."""
    if record.kind != "task" or record.rerun:
        return None
    if record.attempts == 0 and record.last_run:
        return record.last_run
    return None if record.live or record.withdrawn else replace(record, last_run=None)


def _submit(draft: PlanDraft, run: Run, submitted: RunRecord) -> RunRecord:
    earlier = draft.runs.get(run.name)
    if earlier:
        # Jobs tell submissions apart by this time, so it has to move on even if the clock has not.
        submitted_at = max(draft.now, earlier.submitted_at + 0.001)
        reason, attempts = _why_again(earlier, submitted) or "", earlier.earlier_attempts + earlier.attempts
        submitted = replace(submitted, submitted_at=submitted_at, reason=reason, earlier_attempts=attempts)
        last_run = _last_run(earlier)
        drops_a_firing = run.schedule and is_owed(earlier, draft.now)
        if last_run and _why_again(last_run, submitted) is None and not drops_a_firing:
            draft.runs[run.name] = last_run
            draft.actions.append(Action("cancel", f"run/{run.name}", "its edit was undone before it ran"))
            return _update_in_place(draft, run, last_run, submitted)
        submitted = replace(submitted, last_run=last_run)
    owed = earlier is not None and (earlier.rerun or is_owed(earlier, draft.now))
    record = draft.runs[run.name] = replace(submitted, owed=True) if owed else submitted
    return record if owed else await_next_firing(draft, record, run, _free_since(draft, earlier, submitted))


def _free_since(draft: PlanDraft, earlier: RunRecord | None, submitted: RunRecord) -> float:
    """A firing may have come while an edit waited for the old jobs, or between their end and the pass with the edit."""
    if earlier and earlier.edited_at is not None and earlier.edited_at < draft.now:
        return earlier.edited_at
    before = draft.world.records.runs.get(submitted.name)
    if not (earlier and before and before.phase == "active" and not earlier.live):
        return draft.now
    is_same = "schedule" not in changed_fields(earlier.fields, submitted.fields)
    return (is_same and earlier.ended_at) or draft.now


def _update_in_place(draft: PlanDraft, run: Run, record: RunRecord, submitted: RunRecord) -> RunRecord:
    changed = changed_fields(record.fields, submitted.fields)
    had_fields = bool(record.fields)
    record = draft.edit_run(record, fields=submitted.fields, edited_at=None)
    if record.owner != submitted.owner and (run.owner or "owner" in changed or (record.live and not record.owner)):
        record = draft.edit_run(record, owner=submitted.owner)
    if record.sweep != submitted.sweep:
        record = draft.edit_run(record, sweep=submitted.sweep, matrix=submitted.matrix)
    owed = is_owed(record, draft.now)
    if record.scheduled and not run.schedule:
        record = unschedule(draft, record, owed)
    elif not record.live or ("schedule" in changed and record.phase != "active" and not owed):
        record = await_next_firing(draft, record, run, draft.now)
    if changed and record.live and had_fields:
        draft.actions.append(Action("update", f"run/{run.name}", f"{', '.join(changed)} changed; in place"))
    return record


def _advance_task(draft: PlanDraft, run: Run, submitted: RunRecord) -> tuple[Member, ...]:
    record = draft.runs.get(run.name)
    if record is None:
        record = _submit(draft, run, submitted)
    else:
        _stop_strays(draft, record)
        # Once it has begun it is left to finish with the inputs that it has, or it might never.
        has_begun = any(job.phase != "assigned" for job in current_jobs(draft, record))
        reason = (_why_edited if has_begun else _why_again)(record, submitted)
        for job in draft.jobs_of(run.name) if reason else ():
            stop(draft, job, reason or "")
        stop_stragglers(draft, record, run)
        give_up_queueing(draft, run)
        if _serves_a_firing(record, run):
            record = draft.edit_run(record, owed=True)
        # A firing that has a retry left has not run to an end.
        record = conclude(draft, record, run if not reason or (record.owed and run.retry) else None)
        if record.inputs != submitted.inputs and _takes_inputs_in_place(run, record, submitted):
            record = draft.edit_run(record, inputs=submitted.inputs, checkpoint=())
        if record.phase == "active" and reason:
            if any(job.live for job in current_jobs(draft, record)):
                draft.wait(f"run/{run.name}", "stopping", f"{reason}; it starts again once its jobs have stopped")
        elif record.phase != "active" and _why_again(record, submitted):
            record = _submit(draft, run, submitted)
        else:
            record = _update_in_place(draft, run, record, submitted)
    if record.phase == "unknown":
        draft.wait(f"run/{run.name}", "unknown", record.reason + how_to_rerun(run.name), stuck=True)
    if record.phase != "waiting":
        return ()
    if any(job.live for job in draft.jobs_of(run.name)):
        draft.wait(f"run/{run.name}", "stopping", "an earlier job of it is being stopped")
        return ()
    return members_of_task(run, record)


def _takes_inputs_in_place(run: Run, record: RunRecord, submitted: RunRecord) -> bool:
    """Nothing has run with other ones, as far as is known, or else its schedule says when it runs."""
    is_undone = record.last_run and not _why_again(record.last_run, submitted)
    if record.phase == "active" or record.fingerprint != submitted.fingerprint or is_undone:
        return False
    is_unstarted = record.phase == "waiting" and record.attempts == 0
    return is_unstarted or not record.inputs or bool(run.schedule)


def _serves_a_firing(record: RunRecord, run: Run) -> bool:
    """Needed for a record that an earlier release wrote, or that was read back from its jobs and has no fields."""
    had_schedule = "schedule" in record.fields or not record.fields
    return bool(run.schedule) and had_schedule and record.live and not record.scheduled


def _stop_strays(draft: PlanDraft, record: RunRecord) -> None:
    """Jobs of any attempt but the latest, such as those found on a host that has come back."""
    current = {job.id for job in current_jobs(draft, record)} if record.phase == "active" else set()
    for job in draft.jobs_of(record.name):
        if job.id not in current:
            stop(draft, job, "a later attempt replaces it")
            if not draft.jobs[job.id].live:
                count(draft, job)


def _can_roll(record: RunRecord) -> bool:
    """Whether an edit carries on the service's submission, rather than making a new one."""
    return record.kind == "service" and record.live and not (record.rerun or record.withdrawn or record.scheduled)


def _advance_service(draft: PlanDraft, service: Service, submitted: RunRecord) -> tuple[Member, ...]:
    record = draft.runs.get(service.name)
    if record and record.phase == "waiting" and not record.attempts:
        record = draft.edit_run(record, inputs=submitted.inputs)
    reason = record and _why_again(record, submitted)
    if record is None or (reason and not _can_roll(record)):
        record = _submit(draft, service, submitted)
    elif reason:
        record = roll(draft, record, submitted, reason)
        if record.phase == "active":
            message = f"{reason}; its replicas are replaced one by one"
            draft.actions.append(Action("update", f"run/{service.name}", message, replaces=True))
    else:
        record = _update_in_place(draft, service, record, submitted)
    return tend_service(draft, service, record)
