"""The `--json` documents. Their keys are a public interface, so each is spelt out here and not taken from a class."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import islice
from json.encoder import encode_basestring_ascii as _quoted
from typing import TYPE_CHECKING, Any, NamedTuple

from reconciler.core.model.machines import Hardware, Offer
from reconciler.core.model.plans import Action, Held, Notice, Placement, Plan, Waiting
from reconciler.core.model.records import Event
from reconciler.core.model.standby import LinedUp
from reconciler.report.changes import tally
from reconciler.report.wording import moment
from reconciler.spec.desired import Problem

if TYPE_CHECKING:  # `plan` has no use for these, and they are slow to import
    from reconciler.core.model.findings import Finding
    from reconciler.core.model.queues import OwnerLimits, Queued, Turn
    from reconciler.core.model.views import (
        CommitHistory,
        Explanation,
        FleetVerdict,
        InstanceView,
        JobView,
        RunView,
        Status,
        VolumeView,
    )
    from reconciler.report.offer_groups import OfferGroup

FORMAT_VERSION = 1

Document = dict[str, Any]

_RECORDS_IN_A_PIECE = 100
_encode = json.JSONEncoder(sort_keys=True, allow_nan=False, check_circular=False).encode


class _Encoded(NamedTuple):
    """A list whose records are JSON already, each made as it is written."""

    records: Iterator[str]


def dumps(document: Mapping[str, Any]) -> str:
    """ASCII with sorted keys, and no final line break.

    A record to a line suits grep and diff, and keeps to the C encoder, which `indent` would switch off.
    """
    return "".join(pieces(document))


def pieces(document: Mapping[str, Any]) -> Iterator[str]:
    """What `dumps` joins, for a document that is too large to hold twice."""
    for position, (key, value) in enumerate(sorted(document.items())):
        yield f"{',' if position else '{'}\n  {_encode(key)}: "
        if isinstance(value, list | _Encoded):
            yield from _lines(map(_encode, value) if isinstance(value, list) else value.records)
        else:
            yield _encode(value)
    yield "\n}"


def _lines(records: Iterator[str]) -> Iterator[str]:
    before = "["
    while piece := ",\n    ".join(islice(records, _RECORDS_IN_A_PIECE)):
        yield f"{before}\n    {piece}"
        before = ","
    yield "[]" if before == "[" else "\n  ]"


def plan_document(plan: Plan) -> Document:
    document: Document = json.loads(dumps(plan_to_print(plan)))
    return document


def plan_to_print(plan: Plan) -> Document:
    """For one use by `pieces`. A large plan is nearly all actions and placements, so those go straight to text."""
    return _versioned(
        commit=plan.commit,
        actions=_Encoded(map(_action, plan.actions)),
        placements=_Encoded(map(_placement, plan.placements)),
        standby=[_standby(one) for one in plan.standby],
        held=[_held(one) for one in plan.held],
        preempted=[_pick(one, "run by") for one in plan.preempted],
        may_follow=[_pick(one, "run after") for one in plan.may_follow],
        waiting=[_waiting(waiting) | {"new": waiting.target in plan.new_waits} for waiting in plan.waiting],
        notices=[_notice(notice) for notice in plan.notices],
        cost={"before": _money(plan.cost.before), "after": _money(plan.cost.after)},
        summary={change.name.lower(): count for change, count in tally(plan.actions).items()},
    )


def status_document(status: Status) -> Document:
    from reconciler.report.sweeps import folded_status
    from reconciler.report.usage import gpu_count, total_spend

    return _versioned(
        deployment=status.deployment,
        commit=status.commit,
        attempted_commit=status.attempted_commit,
        attempt_error=status.attempt_error,
        last_good_pass=_time(status.last_good_pass),
        instances=[_instance(one) | {"gpu_count": gpu_count(one)} for one in status.instances],
        runs=[_run(run) for run in status.runs],
        sweeps=[_sweep(run) for run in folded_status(status).runs if run.counts],
        volumes=[_volume(volume) for volume in status.volumes],
        gateways=[_pick(one, "name status url instance address domain") for one in status.gateways],
        drift=[json.loads(_action(action)) for action in status.drift],
        waiting=[_waiting(waiting) for waiting in status.waiting],
        notices=[_notice(notice) for notice in status.notices],
        hourly_cost=_money(status.hourly_cost),
        budget=status.budget,
        queue=[_queued(one) for one in status.queue],
        held=[_held(one) for one in status.held],
        preempted=[_pick(one, "run by") for one in status.preempted],
        quotas=[_quota(one) for one in status.quotas],
        monthly_budget=_monthly(status.spent_this_month, status.monthly_budget),
        spend={
            "total": _money(total_spend(status)),
            "by_fleet": {fleet: _money(spent) for fleet, spent in status.spend_by_fleet},
        },
    )


def problems_document(problems: Iterable[Problem]) -> Document:
    return _versioned(problems=[_pick(problem, "severity code file line message") for problem in problems])


def findings_document(findings: Iterable[Finding]) -> Document:
    return _versioned(findings=[_pick(finding, "target check verdict message") for finding in findings])


def explanation_document(explanation: Explanation) -> Document:
    fleets = [_verdict(verdict) for verdict in explanation.fleets]
    queue, quota = explanation.turn and _turn(explanation.turn), explanation.quota and _quota(explanation.quota)
    return _versioned(**_pick(explanation, "run summary member owner"), fleets=fleets, queue=queue, quota=quota)


def history_document(commits: Iterable[CommitHistory]) -> Document:
    return _versioned(commits=[_commit(history) for history in commits])


def offers_document(offers: Iterable[Offer], launchable: Collection[str]) -> Document:
    return _versioned(offers=[_offer(offer) | {"launchable": offer.backend in launchable} for offer in offers])


def groups_document(groups: Iterable[OfferGroup]) -> Document:
    return _versioned(groups=[_group(group) for group in groups])


def log_document(run: str, rank: int, log: bytes) -> Document:
    return _versioned(run=run, rank=rank, log=log.decode(errors="replace"))


def _versioned(**members: Any) -> Document:
    return {"format_version": FORMAT_VERSION, **members}


_words = cache(str.split)


def _pick(value: object, names: str, **more: Any) -> Document:
    for name in _words(names):
        more.setdefault(name, getattr(value, name))
    return more


def _money(amount: float) -> float:
    """Sums differ in their last bits with the order of their terms."""
    return round(amount, 6) + 0.0  # and -0.0 becomes 0.0


def _time(at: float | None) -> str | None:
    return None if at is None else moment(at, "%Y-%m-%dT%H:%M:%SZ")


def _hardware(hardware: Hardware) -> Document:
    return _pick(hardware, "cpus memory arch gpu_count gpu_name gpu_memory gpu_vendor disk")


def _offer(offer: Offer) -> Document:
    return {
        "backend": offer.backend,
        "hardware": _hardware(offer.hardware),
        "instance_type": offer.instance_type,
        "needs_reservation": offer.needs_reservation,
        "price": offer.price,
        "region": offer.region,
        "spot": offer.spot,
        "zones": list(offer.zones),
    }


def _action(action: Action) -> str:
    fleet = "" if action.fleet is None else f'"fleet": {_quoted(action.fleet)}, '
    launched = ""
    if offer := action.offer:
        launched = f'"offer": {_launched(offer, action.reservation, action.zone, offer.price, *offer.hardware)}, '
    return (
        f'{{{fleet}"kind": {_quoted(action.kind)}, {launched}"reason": {_quoted(action.reason)}, '
        f'"replaces": {"true" if action.replaces else "false"}, "target": {_quoted(action.target)}}}'
    )


@lru_cache(maxsize=4096, typed=True)
def _launched(offer: Offer, reservation: str | None, zone: str | None, *_figures: object) -> str:
    """Its figures are given again for their types, as equal offers may have `100` and `100.0`."""
    return _encode(_offer(offer) | {"reservation": reservation, "zone": zone})


def _placement(placement: Placement) -> str:
    gpus = ", ".join(map(_quoted, placement.gpus))
    instance = "null" if placement.instance is None else _quoted(placement.instance)
    return (
        f'{{"blocks": {placement.blocks}, "fleet": {_quoted(placement.fleet)}, "gpus": [{gpus}], '
        f'"instance": {instance}, "rank": {placement.rank}, "replica": {placement.replica}, '
        f'"run": {_quoted(placement.run)}}}'
    )


def _standby(standby: LinedUp) -> Document:
    return _pick(standby, "run fleet instance blocks", gpus=list(standby.gpus), follows=list(standby.follows))


def _held(held: Held) -> Document:
    return _pick(held, "run against_equals", instances=list(held.instances), starts_by=_time(held.starts_by))


def _queued(queued: Queued) -> Document:
    return _pick(queued, "place run owner priority gpus sweep", since=_time(queued.since))


def _turn(turn: Turn) -> Document:
    return _pick(
        turn.queued,
        "place priority",
        length=turn.length,
        fleets=list(turn.fleets),
        ahead=[_queued(one.queued) | {"why": one.why} for one in turn.ahead],
        held=turn.held and _held(turn.held),
        held_against=[_held(one) for one in turn.held_against],
        preempts=list(turn.preempts),
        starts_by=_time(turn.starts_by),
    )


def _quota(limits: OwnerLimits) -> Document:
    gpus = {"used": limits.gpus, "limit": limits.most_gpus}
    return {"owner": limits.owner, "gpus": gpus, "monthly": _monthly(limits.spent, limits.most_spent)}


def _monthly(spent: float | None, limit: float | None) -> Document | None:
    return None if limit is None else {"used": _money(spent or 0), "limit": limit}


def _waiting(waiting: Waiting) -> Document:
    return _pick(waiting, "target code message stuck")


def _notice(notice: Notice) -> Document:
    return _pick(notice, "target code message severity")


def _instance(instance: InstanceView) -> Document:
    return _pick(
        instance,
        "name fleet status total_blocks busy_blocks zone address note cordon",
        gpus=[{"id": device, "run": run} for device, run in instance.gpus],
        runs=list(instance.runs),
        offer=_offer(instance.offer),
        unhealthy=instance.unhealthy
        and _pick(instance.unhealthy, "code message", since=_time(instance.unhealthy_since)),
        other_deployments=[{"name": other.name, "gpus": list(other.gpu_ids)} for other in instance.other_deployments],
    )


def _job(job: JobView) -> Document:
    return _pick(
        job,
        "id replica rank attempt status fleet where exit_code reason gpu_use",
        gpus=list(job.gpus),
        created_at=_time(job.created_at),
        started_at=_time(job.started_at),
        ended_at=_time(job.ended_at),
    )


def _run(run: RunView) -> Document:
    return {"try": run.tries} | _pick(
        run,
        "name kind status attempts exit_code reason sweep stopped owner preempted",
        matrix=dict(run.matrix),
        outputs=[_pick(output, "path digest size rank") for output in run.outputs],
        jobs=[_job(job) for job in run.jobs],
        endpoints=[_pick(endpoint, "url replica ready") for endpoint in run.endpoints],
        url=run.served and run.served.url,
        served=run.served and _pick(run.served, "gateway auth replicas reached rps"),
        spend=_money(run.spend),
        standby=run.standby and _standby(run.standby),
    )


def _sweep(sweep: RunView) -> Document:
    counts = dict(sweep.counts)
    return _pick(sweep, "name status", members=sum(counts.values()), counts=counts, spend=_money(sweep.spend))


def _volume(volume: VolumeView) -> Document:
    return _pick(volume, "name status backend region zone size attached_to monthly_cost note")


def _verdict(verdict: FleetVerdict) -> Document:
    miss = verdict.nearest_miss
    return _pick(
        verdict,
        "fleet code message considered",
        machines=[{"name": name, "verdict": fit} for name, fit in verdict.machines],
        removed=[{"filter": name, "count": count} for name, count in verdict.removed],
        offers=[_offer(offer) for offer in verdict.offers],
        nearest_miss=miss and {"offer": _offer(miss.offer), "failed": list(miss.failed), "hint": miss.hint},
    )


def _event(event: Event) -> Document:
    return _pick(event, "kind target reason outcome message", at=_time(event.at))


def _commit(history: CommitHistory) -> Document:
    commit = history.commit
    events = [_event(event) for event in history.events]
    return _pick(commit, "author subject", commit=commit.id, committed_at=_time(commit.committed_at), events=events)


def _group(group: OfferGroup) -> Document:
    return _pick(
        group,
        "offers spot_offers min_price max_price",
        gpus=[{"name": name, "memory": memory} for name, memory in group.gpus],
        gpu_counts=list(group.gpu_counts),
        backends=list(group.backends),
        regions=list(group.regions),
        min_price_per_gpu=None if group.min_price_per_gpu is None else _money(group.min_price_per_gpu),
    )
