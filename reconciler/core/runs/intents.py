"""Records which jobs are about to be started."""

from reconciler.core.derived.job_specs import secrets_of_job
from reconciler.core.draft import PlanDraft
from reconciler.core.model.records import Job
from reconciler.core.model.requests import JobSpec, Workload
from reconciler.core.runs.code import code_problem, left_out
from reconciler.core.runs.repos import pin_repo, why_unpinned
from reconciler.core.runs.secrets import note_missing_secrets
from reconciler.core.runs.starts import group_of, out_of_reach, spec_of, start_request
from reconciler.core.runs.transitions import send_start


def record_starts(draft: PlanDraft) -> None:
    unlaunched = {one.id for one in draft.instances.values() if one.phase == "pending"}
    for job in [
        job for job in draft.jobs.values() if job.instance not in unlaunched and job.live and awaits_start(job)
    ]:
        run = draft.desired.runs.get(job.label.run)
        if run is None or out_of_reach(draft, job) or draft.on_hold(f"run/{run.name}"):
            continue
        if (group := group_of(draft, run, job)) is None or why_unpinned(draft, run):
            continue
        pin_repo(draft, run)
        request = start_request(draft, run, group, job) if job.phase == "assigned" else None
        if not isinstance(request, JobSpec | Workload) or code_problem(draft, run, draft.runs[run.name]):
            continue
        if not note_missing_secrets(draft, run.name, secrets_of_job(spec_of(request))):
            send_start(draft, job, spec_of(request).limits)
            draft.first_starts[job.id] = request
            for warning in left_out(draft, run) if job.label.rank == 0 else ():
                draft.note("warning", f"run/{run.name}", warning)


def awaits_start(job: Job) -> bool:
    return not job.stop_reason and (job.phase in ("assigned", "starting") or job.outdated)
