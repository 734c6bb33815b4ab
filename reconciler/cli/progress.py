"""What a person sees of a pass: the question before, the lines during, and the verdict after."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from reconciler.cli.metrics import Metrics
from reconciler.cli.output import (
    confirm,
    live_progress,
    report_problems,
    say,
    say_why_it_lingers,
    say_why_it_waits,
    show,
    show_event,
)
from reconciler.core.admission.review import Review
from reconciler.core.model.plans import Notice
from reconciler.core.model.views import Status
from reconciler.core.views.progress import Progress, known_results, progress_of
from reconciler.errors import GuardRefused, LeaseLost, ReconcilerError, RunFailed, StateLocked
from reconciler.loop.admission import Proposal
from reconciler.loop.apply import Reconciled, Writer, what_went_wrong
from reconciler.loop.linger import Follower, linger
from reconciler.loop.one_pass import PassRequest, PassResult
from reconciler.loop.preview import preview


class Lingering(NamedTuple):
    duration: float
    follows: bool = False  # it applies later pushes too


def ask_about(writer: Writer, proposal: Proposal) -> Review:
    """Holds no lock while it asks, so what was agreed to is checked again afterwards."""
    from reconciler.report.terminal import plan_text

    writer.refuse_throwaway_state(proposal.desired)
    found = preview(writer.workspace, proposal, writer.address, refresh=True)
    if found.plan.actions:
        show(plan_text(found.plan))
    missing = [] if writer.create_state else [notice for notice in found.plan.notices if notice.code == "no-state"]
    if refusals := (*found.refusals, *missing):
        raise GuardRefused("\n".join(notice.message for notice in refusals))
    if found.plan.actions:
        confirm("Apply this plan?")
    return found.review


def see_through(
    writer: Writer,
    first_pass: Callable[[Writer], PassResult],
    wait: bool,
    timeout: float | None,
    metrics: Metrics | None = None,
    cost_limit: Review | None = None,
    only: str | None = None,
    lingering: Lingering | None = None,
) -> None:
    """`only` names the one run to wait for."""
    seen, started, began = metrics or Metrics(), time.monotonic(), time.time()
    with live_progress() if wait else nullcontext(lambda status: None) as draw:

        def on_status(status: Status) -> None:
            seen.see(status)
            draw(status)

        writer = replace(writer, on_event=show_event, on_status=on_status)
        first = outwait_holder(writer, first_pass, timeout) if wait else first_pass(writer)
        warn_of(first.passing)
        earlier = known_results(first.before)

        def judge(latest: PassResult) -> Progress:
            return progress_of(latest.desired, latest.plan, earlier, time.time(), only) if wait else Progress()

        left = None if timeout is None else timeout - (time.monotonic() - started)
        template = PassRequest(first.desired, cost_limit=cost_limit)
        result, progress = writer.keep_at(first, template, judge, left)
        if lingering:
            result = _linger(writer, result, began, template, lingering)
    assert seen.status is not None
    seen.ok = not result.errors
    _sum_up(seen.status, first, acted=bool(first.events) or result is not first)
    warn_of(result.unsent)
    if progress.failed or (progress.stuck and not result.errors):
        error = RunFailed("\n".join(what_went_wrong(result, progress)))
        if progress.failed:
            error.add_note("`reconciler logs RUN` prints a run's output.")
        if progress.stuck:
            error.add_note("`reconciler explain RUN` says what a run waits for.")
        raise error
    if result.errors:
        raise ReconcilerError("\n".join(what_went_wrong(result, progress)))


def _linger(writer: Writer, last: PassResult, began: float, template: PassRequest, lingering: Lingering) -> PassResult:
    follower = Follower(writer, Reconciled(last, commit=template.desired.commit))

    def make_pass() -> PassResult:
        if not lingering.follows:
            return replace(writer, lock_timeout=0, create_state=False).look_after(template)
        commit, result = follower.outcome.commit, follower.make_pass()
        report_problems(follower.outcome.warnings)
        # A later push that is broken fails the command that it starts, and not this one.
        if (outcome := follower.outcome).error and outcome.commit != commit:
            say(f"a later commit was not applied: {str(outcome.error).splitlines()[0]}", "Warning")
        return result

    on_stay = partial(say_why_it_lingers, lingering.duration)
    return linger(writer.workspace, last, began, lingering.duration, make_pass, on_stay)


def outwait_holder(writer: Writer, first_pass: Callable[[Writer], PassResult], timeout: float | None) -> PassResult:
    """Whoever waits for runs waits for the lock too, unless they said for how long."""
    try:
        return first_pass(writer)
    except StateLocked as error:
        if writer.lock_timeout is not None or isinstance(error, LeaseLost):
            raise
        say(error.problem, "Waiting")
    return first_pass(replace(writer, lock_timeout=math.inf if timeout is None else timeout))


def _sum_up(status: Status, first: PassResult, acted: bool) -> None:
    """Errors are left out, as the command ends with them."""
    from reconciler.report.sweeps import folded_status, waits_of
    from reconciler.report.terminal import status_text

    if acted:
        show("")
        notices = tuple(one for one in status.notices if one.severity != "error")
        added = {event.target for event in first.events if event.kind in ("submit", "update", "create", "launch")}
        added |= {f"run/{name}" for name in first.world.records.runs.keys() - first.before.runs.keys()}
        show(status_text(replace(status, notices=notices), added))
        return
    show("No changes.")
    for waiting in waits_of(status):
        say_why_it_waits(waiting)
    warn_of(folded_status(status).notices)


def warn_of(notices: Iterable[Notice]) -> None:
    for notice in notices:
        if notice.severity == "warning":
            say(f"{notice.target}: {notice.message}", "Warning")
