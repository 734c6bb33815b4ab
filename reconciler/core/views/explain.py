"""Why a run goes where it does, or goes nowhere."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from itertools import islice
from math import inf
from operator import and_

from reconciler.core.derived.targets import resolve_target
from reconciler.core.model.plans import Plan, World
from reconciler.core.model.views import Explanation, FleetVerdict, NearMiss
from reconciler.core.plan import before_scheduling, plan
from reconciler.core.runs.demands import Demand, members_of_task
from reconciler.core.scheduler import Scheduler, gang_of
from reconciler.core.scheduler.availability import Availability, OfferQuery
from reconciler.core.scheduler.candidates import Gang
from reconciler.core.scheduler.fleet_capacity import FleetCapacity
from reconciler.core.scheduler.misfits import disks_taken
from reconciler.core.scheduler.why_not import why_not_fleet, why_not_instance
from reconciler.core.selection.index import OfferIndex
from reconciler.core.selection.match import failures
from reconciler.core.views.queue import limits_by_owner, queue_of
from reconciler.core.views.sweeps import members
from reconciler.core.views.turn import turn_of
from reconciler.errors import ReconcilerError
from reconciler.spec.desired import Desired
from reconciler.spec.fields.texts import owner_key

_OFFERS_SHOWN = 3
# The order in which someone would give things up: the GPU model last.
_EASIEST_FIRST = (
    *("max_price", "spot_policy", "availability_zones", "regions", "instance_types", "backends", "reservation", "disk"),
    *("gpu.memory", "memory", "cpu", "cpu.arch", "blocks", "gpu.total_memory", "gpu.count", "gpu.compute_capability"),
    *("volumes", "placement", "gpu.vendor", "gpu.name"),
)


def explain(desired: Desired, world: World, offers: OfferIndex, now: float, name: str) -> Explanation:
    """Each fleet is judged for this run alone; the summary is what the whole plan does with it."""
    runs = {f"run/{one}" for one in (*desired.runs, *desired.sweeps)}
    others = {"gateway": desired.gateways, "fleet": desired.fleets, "volume": desired.volumes}
    for kind, names in others.items() if f"run/{name}" not in runs else ():
        if (bare := name.removeprefix(f"{kind}/")) in names:
            logs = f", or `reconciler logs gateway/{bare}`" if kind == "gateway" else ""
            raise ReconcilerError(f"only runs are explained, and {bare} is a {kind}; see `reconciler status`{logs}")
    name = resolve_target(name, runs).removeprefix("run/")
    whole = plan(desired, world, offers, now)
    if name not in desired.sweeps:
        return _of_run(desired, world, offers, now, whole, name)
    standings = _standings(whole, desired.sweeps[name].members)
    places = {one.run: one.place for one in queue_of(desired, whole, now)}
    member = min(standings, key=lambda one: (standings[one][0], places.get(one, inf), standings[one]))
    counts = ", ".join(f"{count:,} {words}" for (_, words), count in sorted(Counter(standings.values()).items()))
    values = ", ".join(f"{key}={value}" for key, value in desired.sweeps[name].members[member].items())
    one = _of_run(desired, world, offers, now, whole, member)
    summary = f"It has {members(len(standings))}: {counts}. One of them is {member} ({values}). {one.summary}"
    return replace(one, run=name, summary=summary, member=member)


def _standings(whole: Plan, names: Iterable[str]) -> dict[str, tuple[int, str]]:
    """Each in a few words, after a number that is lower the more it needs explaining."""
    waiting = {one.target: one for one in whole.waiting}

    def standing(name: str) -> tuple[int, str]:
        record = whole.records.runs.get(name)
        if wait := waiting.get(f"run/{name}"):
            return (0, f"stuck ({wait.code})") if wait.stuck else (1, f"waiting ({wait.code})")
        if record is None:
            return 5, "destroyed"
        return (2, "placed") if record.live else (4 if record.phase == "done" else 3, record.phase)

    return {name: standing(name) for name in names}


def _of_run(desired: Desired, world: World, offers: OfferIndex, now: float, whole: Plan, name: str) -> Explanation:
    owner = record.owner if (record := whole.records.runs.get(name)) else ""
    jobs = [job for job in whole.records.jobs.values() if job.label.run == name and not job.counted]
    has_ended = record and record.phase == "active" and not any(job.live for job in jobs)
    if (has_ended and any(job.is_storing for job in jobs)) or (record and record.phase == "done"):
        return Explanation(name, _summary(whole, name), (), owner=owner)
    found = Explanation(name, _summary(whole, name), _verdicts(desired, world, offers, now, whole, name), owner=owner)
    if all(one.target != f"run/{name}" for one in whole.waiting):
        return found
    draft, demands, capacity = before_scheduling(desired, replace(world, records=whole.records), offers, now)
    quota = limits_by_owner(draft).get(owner_key(owner))
    return replace(found, turn=turn_of(capacity, demands, whole, name), quota=quota)


def _verdicts(
    desired: Desired, world: World, offers: OfferIndex, now: float, whole: Plan, name: str
) -> tuple[FleetVerdict, ...]:
    draft, demands, capacity = before_scheduling(desired, world, offers, now)
    run = draft.desired.runs.get(name)
    demand = next((one for one in demands if one.run.name == name), None)
    if run and demand is None and name in draft.runs and (jobs := members_of_task(run, draft.runs[name])):
        demand = Demand(run, draft.runs[name], jobs)
    if demand is None:
        return ()
    scheduler, gang = Scheduler(capacity), gang_of(capacity, demand)
    scheduler.precondition(gang)
    chosen = {job.label.fleet for job in whole.records.jobs.values() if job.live and job.label.run == name}
    fleets = filter(None, (*scheduler.chooser.fleets_for(gang), scheduler.own_fleet(gang)))
    held = {machine: f"; it is held for {one.run}" for one in whole.held for machine in one.instances}
    verdicts = [_verdict(scheduler, fleet, gang, chosen, held) for fleet in fleets]
    verdicts.sort(
        key=lambda one: (
            one.code != "chosen",
            one.code != "outranked",
            [offer.price for offer in one.offers[:1]],
            one.fleet,
        )
    )
    return tuple(verdicts)


def _summary(whole: Plan, name: str) -> str:
    if waiting := next((one for one in whole.waiting if one.target == f"run/{name}"), None):
        return f"It waits ({waiting.code}): {waiting.message}"
    jobs = [job for job in whole.records.jobs.values() if job.live and job.label.run == name]
    if jobs:
        verb = "goes to" if any(one.run == name for one in whole.placements) else "is on"
        instances = [whole.records.instances[job.instance] for job in jobs if job.instance]
        where = [f"{one.name} ({one.offer.instance_type}, ${one.offer.price:.2f} an hour)" for one in instances]
        return f"It {verb} fleet {jobs[0].label.fleet}: {', '.join(dict.fromkeys(where)) or jobs[0].where}"
    record = whole.records.runs.get(name)
    if record and record.live and record.scaled and not any(one.replicas for one in record.scaled.values()):
        return "It is scaled to zero, and a request wakes it"
    return f"It {record.standing}: {record.reason}" if record else "It was destroyed; `reconciler apply` brings it back"


def _verdict(
    scheduler: Scheduler, fleet: FleetCapacity, gang: Gang, chosen: set[str], held: dict[str, str]
) -> FleetVerdict:
    capacity, lead = scheduler.capacity, gang.jobs[0]
    found = ((one.name, why_not_instance(capacity, one, lead)) for one in fleet.instances)
    instances = tuple(
        (name, (reason.message if reason else "it has room") + held.get(name, "")) for name, reason in found
    )
    reason = why_not_fleet(scheduler.chooser, fleet, gang)
    if fleet.name in chosen:
        code, message = "chosen", "it ranks first: room on a machine we have beats a launch, then the lower price wins"
    elif reason:
        code, message = reason.code, reason.message
    elif fleet.kind == "engine" and not scheduler.chooser.engines.has_room(fleet.document, gang.run, len(gang.jobs)):
        code, message = "fleet-full", "it has no room free, and queues a run only if no other fleet can take it"
    elif chosen:
        code, message = "outranked", "it could host the run"
    else:
        code, message = "eligible", "it could host the run, if nothing else stood in the way"
    availability = capacity.availability
    query = availability.query(fleet, lead.need) if fleet.kind == "cloud" else None
    if not isinstance(query, OfferQuery):
        return FleetVerdict(fleet.name, code, message, instances)
    launches = availability.launches(fleet, query, lead.locations)
    distinct = dict.fromkeys(offer._replace(zones=()) for offer in islice(launches, 20 * _OFFERS_SHOWN))
    filters = _filters(availability, query)
    return FleetVerdict(
        fleet.name,
        code,
        message,
        instances,
        considered=availability.configured.bit_count(),
        removed=_removed(availability, filters),
        offers=tuple(distinct)[:_OFFERS_SHOWN],
        nearest_miss=None if query.mask & availability.configured else _nearest_miss(availability, query, filters),
    )


def _filters(availability: Availability, query: OfferQuery) -> dict[str, int]:
    filters = dict(availability.index.filters(query.machine))
    return filters | {"blocks": availability.splitting(query.blocks, query.share)}


def _removed(availability: Availability, filters: dict[str, int]) -> tuple[tuple[str, int], ...]:
    left, removed = availability.configured, []
    for_now = {"unreadable": availability.readable, "no capacity or quota": availability.available}
    for name, mask in (filters | for_now).items():
        if count := (left & ~mask).bit_count():
            removed.append((name, count))
        left &= mask
    return tuple(removed)


def _nearest_miss(availability: Availability, query: OfferQuery, filters: dict[str, int]) -> NearMiss | None:
    """The cheapest offer that giving up one filter would allow, or else the fewest of the easiest."""
    order = [name for name in _EASIEST_FIRST if name in filters]
    singly, together = ([name] for name in order[:-1]), (order[: count + 1] for count in range(len(order)))
    for given_up in (*singly, *together):
        mask = reduce(and_, (mask for name, mask in filters.items() if name not in given_up), availability.configured)
        if not mask:
            continue
        offers = availability.index.cheapest_first(mask)
        offer = max(offers, key=lambda one: one.hardware.gpu_memory) if given_up == ["gpu.memory"] else next(offers)
        failed = (
            *failures(offer, query.machine, availability.backends),
            *(() if query.splits(offer.hardware) else ("blocks",)),
        )
        disks = disks_taken(query.machine)
        hints = {
            "max_price": f"`max_price: {str(offer.price).removesuffix('.0')}` would allow it",
            "spot_policy": "`spot_policy: auto`, on the fleet and the run, would allow it",
            "volumes": f"it takes only {disks}: make such a disk, and register it with `volume_id`",
            "gpu.memory": f"its GPUs have {offer.hardware.gpu_memory:.4g} GB each",
        }
        return NearMiss(offer, failed, hints.get(failed[0], "") if len(failed) == 1 else "")
    return None
