"""A run waits for those in its `depends_on` and its `inputs`."""

from reconciler.core.derived.memo import once_per_plan
from reconciler.core.draft import PlanDraft
from reconciler.core.model.reasons import Reason
from reconciler.core.model.records import RunRecord
from reconciler.core.model.timing import moment
from reconciler.core.runs.inputs import has_its_inputs, why_inputs_unsettled
from reconciler.core.runs.schedules import is_behind, is_due
from reconciler.core.runs.services import is_serving
from reconciler.spec.runs import Run, Service


def why_dependent(draft: PlanDraft, run: Run, record: RunRecord) -> Reason | None:
    """A service that has been up goes on with the inputs that it has, until there are newer ones."""
    if not run.depends_on and not run.inputs:
        return None
    names = () if record.phase == "active" else run.depends_on
    takes_inputs = run.inputs and not (run.type == "service" and record.attempts and has_its_inputs(draft, run, record))
    reasons = (_wait_for(draft, name, _firing_of(record)) for name in (*names, *(run.inputs if takes_inputs else ())))
    return next(filter(None, reasons), None) or (_why_out_of_date(draft, run) if takes_inputs else None)


def unmet_dependencies(draft: PlanDraft, run: Run, record: RunRecord) -> list[str]:
    unmet = [name for name in (*run.depends_on, *run.inputs) if _wait_for(draft, name, _firing_of(record))]
    return [*unmet, *_behind_its_inputs(draft, run)]


def awaited_by(draft: PlanDraft, run: Run) -> list[str]:
    """Runs and sweeps, whether or not they are done."""
    return [*run.depends_on, *run.inputs, *_behind_its_inputs(draft, run)]


def _behind_its_inputs(draft: PlanDraft, run: Run) -> list[str]:
    return [cause.run] if run.inputs and (cause := why_inputs_unsettled(draft, run)) else []


def _why_out_of_date(draft: PlanDraft, run: Run) -> Reason | None:
    """Its inputs are done, but one of them may yet run again."""
    if (cause := why_inputs_unsettled(draft, run)) is None:
        return None
    message = f"its inputs come from {cause.run}, which {cause.standing}"
    return Reason("dependency", message) if cause.is_coming else Reason("dependency-failed", message, True)


def _firing_of(record: RunRecord) -> float | None:
    return record.not_before or 0 if record.scheduled else None


def _wait_for(draft: PlanDraft, name: str, firing: float | None) -> Reason | None:
    if name in draft.desired.sweeps:
        return _wait_for_sweep(draft, name, firing)
    other, record = draft.desired.runs.get(name), draft.runs.get(name)
    if isinstance(other, Service) and is_serving(draft, other):
        return None
    if record and is_behind(draft, record, firing):
        return Reason("dependency", f"it waits for {name}, whose schedule has fired, to be done")
    if record and record.has_result:
        return None
    if record and record.is_between_firings and not is_due(record, draft.now):
        message = f"it depends on {name}, which did not succeed and next fires at {moment(record.not_before or 0)}"
        return Reason("dependency-failed", message, True)
    if record and not record.live:
        return Reason("dependency-failed", f"it depends on {name}, which {record.standing}", True)
    return Reason("dependency", f"it waits for {name} to be {'ready' if isinstance(other, Service) else 'done'}")


@once_per_plan
def _wait_for_sweep(draft: PlanDraft, name: str, firing: float | None) -> Reason | None:
    members = draft.desired.sweeps[name].members
    if not (reasons := [one for member in members if (one := _wait_for(draft, member, firing))]):
        return None
    message = f"it waits for {name} to be done; {len(members) - len(reasons)} of its {len(members)} members are"
    return next((one for one in reasons if one.stuck), Reason("dependency", message))
