"""What a person sees of `destroy` and `stop`."""

import time
from dataclasses import replace

from reconciler.cli.output import (
    confirm,
    say,
    show,
    show_event,
    warn_of_idle_timeout,
)
from reconciler.cli.progress import outwait_holder, warn_of
from reconciler.core.admission import commits, operations
from reconciler.core.fleets.static import listed_hosts
from reconciler.core.model.plans import Plan
from reconciler.core.model.records import Records
from reconciler.core.model.wording import some_of
from reconciler.core.views.progress import Progress, endings_left
from reconciler.errors import ReconcilerError, RunFailed
from reconciler.loop.apply import Writer, stops_left
from reconciler.loop.inspect import Deployed
from reconciler.loop.one_pass import PassRequest, PassResult
from reconciler.loop.workspace import TRIED_SPEC
from reconciler.report.terminal import plan_text
from reconciler.spec.desired import Desired

_TIMEOUT = 900
_NOTHING_TO_DESTROY = "There is nothing to destroy: nothing has been applied yet."


def patience(wait: bool, timeout: float | None) -> float | None:
    """How long to wait, or None not to."""
    warn_of_idle_timeout(wait, timeout)
    return (_TIMEOUT if timeout is None else timeout) if wait else None


def tear_down(writer: Writer, here: Deployed, target: str | None, yes: bool, timeout: float | None) -> None:
    """With no timeout, makes one pass and does not wait."""

    def operation(desired: Desired, records: Records, now: float) -> Records:
        return commits.destroyed_at(operations.destroy(desired, records, target, now), here.newest_commit)

    never_applied = not (here.database.applied_commit() or here.database.note(TRIED_SPEC) or here.missing)
    found = here.preview_operation(operation, everywhere=target is None) if never_applied or not yes else None
    is_empty = never_applied and found is not None and _finds_nothing(found)
    if found and is_empty and not any(action.kind == "clean-up" for action in found.actions):
        for one in found.records.instances.values():
            if one.problem and not one.surveyed:
                say(f"{one.name} was not looked at for jobs that a lost state left: {one.problem}", "Warning")
        show(_NOTHING_TO_DESTROY)
        return
    if found and not yes:
        show(plan_text(found))
        confirm(f"Destroy {target or 'every run and machine'}?")
    writer = replace(writer, on_event=show_event)
    afterwards = PassRequest(here.applied, only_endings=True, everywhere=target is None)

    def judge(latest: PassResult) -> Progress:
        refused = [call.target for call in latest.failed_calls if call.outcome == "refused"]
        return endings_left(latest.desired, latest.plan, time.time(), refused)

    result = first = writer.look_after(replace(afterwards, operation=operation))
    if timeout is None:
        progress = judge(result)
    else:
        try:
            result, progress = writer.keep_at(result, afterwards, judge, timeout)
        except RunFailed as error:
            error.add_note("Later passes go on with it; give the same command again to see it through.")
            raise
    warn_of(notice for notice in result.plan.notices if notice.code == "region-denied")
    warn_of(result.unsent)
    _say_if_still_listed(first, target)
    if problems := (*progress.stuck, *result.errors):
        raise ReconcilerError("\n".join(problems))
    over = _NOTHING_TO_DESTROY if is_empty else "Destroyed."
    show(f"Still going: {some_of(progress.pending)}." if progress.pending else over)
    for name, volume in () if target else result.world.records.volumes.items():
        if volume.request.cloud_id and not volume.external and volume.phase != "deleting":
            say(f"The disk of volume {name} is kept, and billed; `reconciler destroy volume/{name}` deletes it.")


def _say_if_still_listed(result: PassResult, target: str | None) -> None:
    listed = listed_hosts(result.desired)
    for one in result.before.instances.values():
        if one.in_service and target in (one.name, f"instance/{one.name}") and one.host in listed:
            advice = "take it out of `hosts` if it is gone for good"
            say(f"{one.name} is still listed in fleet {one.fleet}, and is used again once it answers; {advice}.")


def stop_run(writer: Writer, applied: Desired, run: str, timeout: float | None) -> None:
    """With no timeout, makes one pass and does not wait. What goes wrong with anything else is for other commands."""
    writer, afterwards = replace(writer, on_event=show_event), PassRequest(applied, only_endings=True)
    request = replace(afterwards, operation=lambda desired, records, now: operations.stop(desired, records, run, now))

    def judge(latest: PassResult) -> Progress:
        return stops_left(latest, run)

    result = outwait_holder(writer, lambda writer: writer.look_after(request), timeout)
    result, progress = (
        (result, judge(result)) if timeout is None else writer.keep_at(result, afterwards, judge, timeout)
    )
    warn_of(result.unsent)
    if progress.stuck:
        raise ReconcilerError("\n".join((*progress.stuck, "the stop is on record, and later passes go on with it")))
    if progress.pending:
        show(f"Still going: {some_of(progress.pending)}.")
    elif (record := result.world.records.runs.get(run)) and record.trial:
        show(f"Stopped {run}.")
    else:
        show(f"Stopped {run}. An edit to it, or `reconciler rerun {run}`, starts it again.")


def _finds_nothing(plan: Plan) -> bool:
    """With no state there may still be machines and jobs, left by one that was lost."""
    deployment = plan.records.deployment
    has_errors = any(one.severity == "error" for one in plan.notices)
    return deployment.origin != "recovered" and not deployment.unread and not has_errors
