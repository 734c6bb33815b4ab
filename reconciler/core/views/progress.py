"""Whether what `--wait` and `destroy` wait for has come about."""

from collections.abc import Collection
from typing import NamedTuple

from reconciler.core.derived.sweeps import runs_named, sweeps_by_member
from reconciler.core.derived.targets import without_destroyed
from reconciler.core.draft import Draft
from reconciler.core.model.plans import Plan, Waiting
from reconciler.core.model.reasons import Trait, has_trait
from reconciler.core.model.records import Records, RunRecord
from reconciler.core.model.wording import some_of
from reconciler.core.runs.services import is_serving
from reconciler.core.views.sweeps import few_of_each, grouped
from reconciler.spec.desired import Desired
from reconciler.spec.runs import DevEnvironment, Run, Service

# A service restarts for ever, but a wait for it does not go on that long.
SERVICE_FAILURES = 3
_MOST_NAMED = 3


Result = tuple[str, float, int]


class Progress(NamedTuple):
    pending: tuple[str, ...] = ()  # targets
    failed: tuple[str, ...] = ()  # sentences
    stuck: tuple[str, ...] = ()


def _result(record: RunRecord) -> Result:
    return record.name, record.submitted_at, record.attempts


def known_results(records: Records) -> frozenset[Result]:
    """The runs that had already ended, whose failures are no news."""
    return frozenset(_result(record) for record in records.runs.values() if not record.live or record.scheduled)


def progress_of(
    desired: Desired, plan: Plan, earlier: frozenset[Result], now: float, only: str | None = None
) -> Progress:
    """Of every run and what is under way, or else of the run or sweep named `only`."""
    draft = Draft(without_destroyed(desired, plan.records.deployment), plan.records, now)
    waiting = {one.target: one for one in plan.waiting}
    pending = {one.target for one in plan.waiting if has_trait(one.code, Trait.UNDER_WAY) and not one.stuck}
    pending |= {
        action.target for action in plan.actions if action.kind in ("launch", "attach", "detach") and action.backend
    }
    named = runs_named(desired, only) if only else desired.runs
    if only:
        pending &= {f"run/{name}" for name in named}
    failed, stuck = [], []
    for name, run in sorted(draft.desired.runs.items()):
        record, wait = draft.runs.get(name), waiting.get(f"run/{name}")
        if run.suspend or name not in named or (record and record.stopped):
            continue
        if record and (reason := _failure(draft, run, record, wait)):
            failed += [] if _result(record) in earlier else [(name, f"{name} {reason}")]
        elif wait and wait.stuck:
            stuck.append((name, f"{name} cannot {'finish' if wait.code == 'storing' else 'start'}: {wait.message}"))
        elif not record or not _has_arrived(draft, run, record, wait):
            pending.add(f"run/{name}")
    unloaded = {action.target for action in plan.actions if action.kind == "serve"}
    for target in () if only else (f"gateway/{name}" for name in draft.desired.gateways):
        if (wait := waiting.get(target)) and wait.stuck:
            stuck.append((target, f"{target} cannot serve: {wait.message}"))
        elif wait or target in unloaded:
            pending.add(target)
    sweep_of = sweeps_by_member(desired)
    return Progress(
        tuple(sorted(pending)), few_of_each(failed, sweep_of, "failed"), few_of_each(stuck, sweep_of, "cannot start")
    )


def _failure(draft: Draft, run: Run, record: RunRecord, wait: Waiting | None) -> str | None:
    if record.phase in ("failed", "unknown", "terminated"):
        return f"{record.standing}: {record.reason}"
    if wait and wait.code == "scheduled" and record.attempts and not record.succeeded:
        return f"failed: {record.reason}"
    if isinstance(run, Service) and record.failures >= SERVICE_FAILURES and not is_serving(draft, run):
        return f"keeps failing: {record.reason}"
    return None


def _has_arrived(draft: Draft, run: Run, record: RunRecord, wait: Waiting | None) -> bool:
    if wait:
        return wait.code == "scheduled"
    jobs = [job for job in draft.jobs_of(run.name) if job.live]
    if isinstance(run, Service):
        return is_serving(draft, run) and all(job.ready and not job.stop_reason for job in jobs)
    if isinstance(run, DevEnvironment) and jobs:
        return jobs[0].phase == "running"
    return not record.live


def endings_left(
    desired: Desired, plan: Plan, now: float, refused: Collection[str] = (), only: str | None = None
) -> Progress:
    """What a `destroy`, or a `stop` of the run or sweep `only`, has yet to see gone.

    What cannot be reached, or was `refused` for good, is not waited for.
    """
    draft = Draft(without_destroyed(desired, plan.records.deployment), plan.records, now)
    going = (
        one for one in draft.present() if not one.in_service or one.doomed or one.fleet not in draft.desired.fleets
    )
    left = {
        f"instance/{one.name}"
        for one in going
        if not one.in_service or (one.draining and not one.recovered and _is_emptying(draft, one.id))
    }
    left |= {f"run/{job.label.run}" for job in draft.jobs.values() if job.live and job.stop_reason}
    left |= {f"run/{job.label.run}" for job in draft.jobs.values() if job.is_storing}
    left |= {f"run/{one.label.run}" for one in draft.standbys.values() if one.withdrawn}
    left |= {f"volume/{name}" for name, volume in draft.volumes.items() if volume.phase == "deleting"}
    left |= {action.target for action in plan.actions if action.kind in ("clean-up", "stop-serving")}
    if only:
        left &= {f"run/{name}" for name in runs_named(desired, only)}
    blocked = [one for one in plan.waiting if one.target in left and _is_blocked(one)]
    pending = left - {one.target for one in blocked} - set(refused)
    alike = grouped(blocked, lambda one: one.message)
    stuck = (f"{some_of([one.target for one in group], _MOST_NAMED)}: {group[0].message}" for group in alike)
    return Progress(tuple(sorted(pending)), stuck=tuple(stuck))


def _is_blocked(wait: Waiting) -> bool:
    return has_trait(wait.code, Trait.OUT_OF_REACH) or (wait.code == "storing" and wait.stuck)


def _is_emptying(draft: Draft, instance_id: str) -> bool:
    instance = draft.instances[instance_id]
    reachable = instance.is_cloud or instance.unreachable_since is None
    if any(job.transfer and job.transfer.error for job in draft.jobs_on(instance)):
        return False
    return reachable and all(job.stop_reason for job in draft.live_jobs_on(instance))
