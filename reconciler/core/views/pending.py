"""Where each thing that a wait has not seen through has got to."""

from collections import defaultdict
from collections.abc import Sequence

from reconciler.core.model.plans import Plan
from reconciler.core.model.records import Job

_MOST_TOLD = 20
_PHASES = {
    "assigned": "has its place",
    "starting": "is being started",
    "queued": "is queued",
    "pulling": "is being set up",
}


def why_pending(plan: Plan, targets: Sequence[str]) -> list[str]:
    """A sentence for each, or for the first few of many."""
    jobs: defaultdict[str, list[Job]] = defaultdict(list)
    for job in plan.records.jobs.values():
        jobs[f"run/{job.label.run}"] += [job] if job.live else []
    known = {one.target: f"its `{one.kind}` is still to be done: {one.reason}" for one in plan.actions}
    known |= {target: _of_job(plan, min(live, key=lambda job: job.ready)) for target, live in jobs.items() if live}
    known |= {one.target: one.message for one in plan.waiting}
    # What runs is what the rest is usually waiting for.
    told = sorted(targets, key=lambda target: target.startswith("run/") and not jobs[target])[:_MOST_TOLD]
    more = [f"and {len(targets) - len(told):,} more"] if len(targets) > len(told) else []
    return [f"{target}: {known.get(target, 'it has yet to be seen gone')}" for target in told] + more


def _of_job(plan: Plan, job: Job) -> str:
    state = "is being stopped" if job.stop_reason else _PHASES.get(job.phase, "is running")
    is_unready = job.label.kind == "service" and job.phase == "running" and not (job.ready or job.stop_reason)
    words = f"it {state} on {job.where}" + (", and is not ready" if is_unready else "")
    record = plan.records.runs.get(job.label.run)
    earlier = f" (before that, {record.reason})" if record and record.failures else ""
    return words + (f": {job.message}" if job.message else "") + earlier
