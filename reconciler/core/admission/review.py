"""Holds a pass to the plan that somebody agreed to."""

from collections import Counter
from dataclasses import dataclass, replace

from reconciler.core.model.plans import Action, Plan, Spending
from reconciler.core.model.records import Deployment
from reconciler.core.model.requests import AttachRequest
from reconciler.core.model.wording import some_of
from reconciler.spec.desired import Desired

_DESTRUCTIVE = ("terminate", "stop", "drain", "delete-volume", "stop-serving")
_CENT = 0.004  # under half of one, so that it never shows
_MOST_NAMED = 5


@dataclass(frozen=True, slots=True)
class Review:
    """What somebody agreed to."""

    deployment: str
    commit: str
    applied_commit: str | None
    destroys: tuple[tuple[str, str, str], ...]  # kind, target, and the record it concerns
    launches: tuple[tuple[str, int], ...]  # by fleet
    cost_limit: float
    stuck: tuple[str, ...] = ()  # the targets that were known to be going nowhere


def _destroyed_by(plan: Plan) -> set[tuple[str, str, str]]:
    return {(one.kind, one.target, one.subject or "") for one in plan.actions if _is_destructive(one)}


def _is_destructive(action: Action) -> bool:
    return action.kind in _DESTRUCTIVE or (isinstance(action.request, AttachRequest) and action.request.force)


def _launches(plan: Plan) -> Counter[str]:
    return Counter(action.fleet or "" for action in plan.actions if action.kind == "launch" and action.backend)


def _peak_cost(plan: Plan) -> float:
    """Machines on their way out are paid for until they are gone."""
    return sum(one.offer.price for one in plan.records.instances.values() if one.phase != "terminated")


def review_of(plan: Plan, before: Deployment) -> Review:
    return Review(
        deployment=before.name,
        commit=plan.commit,
        applied_commit=before.applied_commit,
        destroys=tuple(sorted(_destroyed_by(plan))),
        launches=tuple(sorted(_launches(plan).items())),
        cost_limit=_peak_cost(plan),
        stuck=tuple(one.target for one in plan.waiting if one.stuck),
    )


def stale_plan(review: Review, fresh: Plan, before: Deployment) -> str | None:
    """Fresh timestamps, and steps that follow from the reviewed ones, do not make a plan stale."""
    if review.deployment != before.name:
        return f"it was made for the deployment {review.deployment}, not {before.name}"
    if review.commit != fresh.commit:
        return f"it was made for commit {review.commit[:8]}, not {fresh.commit[:8]}"
    if before.applied_commit not in (review.applied_commit, review.commit):
        if before.applied_commit is None:
            return "the state no longer records the commit that was applied when it was made"
        return f"commit {before.applied_commit[:8]} has been applied since it was made"
    return _more_destroyed(review, fresh) or _other_launches(review, fresh)


def _more_destroyed(review: Review, fresh: Plan) -> str | None:
    agreed = {target for kind, target, _ in review.destroys if kind == "drain" or target.startswith("instance/")}
    unseen = sorted(_destroyed_by(fresh) - set(review.destroys))
    extra = [f"{kind} {target}" for kind, target, _ in unseen if target not in agreed]
    return f"it would now also {some_of(extra, _MOST_NAMED)}" if extra else None


def _other_launches(review: Review, fresh: Plan) -> str | None:
    agreed, launches, cost = Counter(dict(review.launches)), _launches(fresh), _peak_cost(fresh)
    more = some_of(sorted(launches - agreed), _MOST_NAMED)
    if launches and cost > review.cost_limit + _CENT:
        added = f", with more launches in {more}" if more else ""
        return f"it would now cost ${cost:.2f} an hour, not ${review.cost_limit:.2f}{added}"
    if more:
        return f"it would now launch more machines in {more}"
    # Fewer launches alone are no fault: a plan that has been applied already has none left.
    stuck = [one for one in fresh.waiting if one.code == "no-offers" and one.target not in review.stuck]
    if stuck and agreed - launches:
        return f"{stuck[0].target} would now wait: {stuck[0].message}"
    return None


def within_review(desired: Desired, review: Review) -> Desired:
    """Failing over is fine for as long as it costs no more than was agreed."""
    budget = desired.settings.budget.hourly
    limit = review.cost_limit + _CENT if budget is None else min(budget, review.cost_limit + _CENT)
    limited = desired.settings.budget.model_copy(update={"hourly": limit})
    return replace(desired, settings=desired.settings.model_copy(update={"budget": limited}))


def held_by_review(plan: Plan, desired: Desired, review: Review, spending: Spending | None = None) -> Plan:
    """Says so where launches wait for the review's limit, and not for the budget in the settings."""
    budget = desired.settings.budget
    month_is_spent = budget.monthly is not None and spending and spending.total >= budget.monthly
    if month_is_spent or within_review(desired, review).settings.budget == budget:
        return plan
    why = "; that is what the plan was agreed to cost, so plan again to go beyond it"
    waiting = (one._replace(message=one.message + why) if one.code == "budget" else one for one in plan.waiting)
    return replace(plan, waiting=tuple(waiting))
