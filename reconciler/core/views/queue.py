"""The order in which the waiting runs should start, and what each owner uses of its quota."""

from collections import Counter
from collections.abc import Iterable, Iterator

from reconciler.core.derived.members import node_count
from reconciler.core.draft import Draft, PlanDraft
from reconciler.core.model.plans import Plan
from reconciler.core.model.queues import OwnerLimits, Queued
from reconciler.core.model.reasons import Trait, has_trait
from reconciler.core.runs.demands import Demand, members_of_task
from reconciler.core.runs.owners import gpus_by_owner, owner_of
from reconciler.core.runs.queue import in_turn
from reconciler.core.runs.quotas import EVERYONE, quota_of
from reconciler.core.scheduler.candidates import Gang, PendingJob
from reconciler.core.scheduler.needs import need_of
from reconciler.spec.desired import Desired
from reconciler.spec.fields.texts import owner_key, owner_spellings


def waiting_for_room(plan: Plan) -> dict[str, str]:
    """The code of each such run. One that can never start is in nobody's way, but a full fleet may be emptied."""
    held = {f"run/{one.run}" for one in plan.held}
    return {
        one.target.removeprefix("run/"): one.code
        for one in plan.waiting
        if one.target.startswith("run/")
        and (one.target in held or one.code == "max-parallel" or has_trait(one.code, Trait.FOR_ROOM))
        and (one.code == "fleet-full" or not one.stuck)
    }


def in_order(gangs: Iterable[Gang], gpus: Counter[str], now: float) -> Iterator[Queued]:
    """Each is added to its owner's `gpus` once it has been yielded, as if it had started, so owners take turns."""
    by_name = {gang.run.name: gang for gang in gangs}
    demands = (gang.jobs[0].demand for gang in by_name.values())
    for place, demand in enumerate(in_turn(demands, gpus, now), 1):
        run, record = demand.run, demand.record
        wanted = by_name[run.name].least_gpus
        yield Queued(place, run.name, record.owner, run.priority, wanted, record.submitted_at, record.sweep)
        gpus[owner_key(record.owner)] += wanted


def queue_of(desired: Desired, plan: Plan, now: float) -> tuple[Queued, ...]:
    """Of all fleets together, once the plan has been carried out."""
    if not (names := waiting_for_room(plan).keys() & desired.runs.keys() & plan.records.runs.keys()):
        return ()
    draft = Draft(desired, plan.records, now)
    gangs = (_gang(draft, name) for name in sorted(names))
    return tuple(in_order(filter(None, gangs), gpus_by_owner(draft), now))


def _gang(draft: Draft, name: str) -> Gang | None:
    """A service counts as one replica."""
    run, record = draft.desired.runs[name], draft.runs[name]
    members = members_of_task(run, record)[: node_count(run)]
    demand, multinode = Demand(run, record, members), node_count(run) > 1
    jobs = [PendingJob(demand, one, need_of(one.group, multinode, draft.desired)) for one in members]
    return Gang(jobs, run.fleets) if jobs else None


def limits_by_owner(draft: PlanDraft) -> dict[str, OwnerLimits]:
    """Of those who have a quota and either are named in it or have work, by `owner_key`."""
    desired, spending = draft.desired, draft.world.spending.by_owner
    if not desired.settings.quotas:
        return {}
    gpus, found = gpus_by_owner(draft), {}
    names = {*spending, *(one.owner for one in draft.runs.values() if one.live)}
    names.update(owner_of(draft, job) for job in draft.jobs.values() if job.live)
    spellings = owner_spellings(desired.settings.quotas) | owner_spellings(names)  # as `usage` has them
    spellings.pop(EVERYONE, None)
    for key, owner in sorted(spellings.items()):
        if quota := quota_of(desired, owner):
            spent = sum(dollars for name, dollars in spending.items() if owner_key(name) == key)
            found[key] = OwnerLimits(
                owner, gpus[key], quota.gpus, None if quota.monthly is None else spent, quota.monthly
            )
    return found
