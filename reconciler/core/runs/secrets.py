"""A run waits for the secrets that the pass lacks.

A plan takes it that those in the settings' file can be decrypted. The pass then tries what that plan needs.
"""

from reconciler.core.derived.gateways import gateway_secrets
from reconciler.core.derived.job_specs import env_of, secret_names, secrets_in, secrets_of_job
from reconciler.core.draft import PlanDraft
from reconciler.core.model.plans import Plan, Waiting
from reconciler.core.model.requests import JobSpec, LineUp, Workload
from reconciler.core.runs.code import about_to_start
from reconciler.spec.desired import Desired


def secrets_needed(desired: Desired, plan: Plan) -> set[str]:
    """No machine should be held, either, for a run that could not start on it."""
    runs = about_to_start(desired, plan) | {one.run for one in plan.held}
    names = {name for run in runs & desired.runs.keys() for name in secret_names(desired.runs[run])}
    for fleet in {placement.fleet for placement in plan.placements} & desired.fleets.keys():
        names |= secrets_in(env_of(desired.fleets[fleet].env).values())
    for request in (action.request for action in plan.actions if action.kind in ("start", "line-up")):
        if isinstance(request, JobSpec | LineUp | Workload):
            names |= secrets_of_job(request if isinstance(request, JobSpec) else request.job)
    return names | gateway_secrets(desired)


def _is_recalled(draft: PlanDraft, run: str) -> bool:
    return draft.world.recalls_secrets and run in draft.world.records.runs


def missing_secrets(draft: PlanDraft, run: str, names: set[str]) -> tuple[str, ...]:
    if _is_recalled(draft, run):
        return tuple(name for name in draft.world.records.runs[run].missing_secrets if name in names)
    return () if draft.world.secrets is None else tuple(sorted(names - draft.world.secrets))


def note_missing_secrets(draft: PlanDraft, run: str, names: set[str]) -> tuple[str, ...]:
    """Kept for `status`, which may not be run where the passes are."""
    missing = missing_secrets(draft, run, names)
    if draft.world.secrets is not None:
        draft.edit_run(draft.runs[run], missing_secrets=missing, secret_problem=_problem(draft, run, missing))
    return missing


def _problem(draft: PlanDraft, run: str, missing: tuple[str, ...]) -> str:
    if _is_recalled(draft, run):
        return draft.world.records.runs[run].secret_problem if missing else ""
    return "; ".join(dict.fromkeys(filter(None, map(draft.world.secret_problems.get, missing))))


def why_no_secrets(draft: PlanDraft, run: str, names: set[str]) -> Waiting | None:
    if not (lacking := missing_secrets(draft, run, names)):
        return None
    missing, file = ", ".join(lacking), draft.desired.settings.secrets
    or_in_file = f", or in {file}" if file else ""
    if problem := _problem(draft, run, lacking):
        message = f"it needs {missing}{', which the last pass could not have' * _is_recalled(draft, run)}: {problem}"
    elif _is_recalled(draft, run):
        message = f"it needs {missing}, which the last pass did not have; set it wherever passes run{or_in_file}"
    else:
        message = f"it needs {missing} to be set in the environment of this command{or_in_file}"
    draft.fail(f"run/{run}", "missing-secret", message)
    return Waiting(f"run/{run}", "missing-secret", message, True)
