"""The throw-away deployment of `doctor --launch`: its documents, and how far its one machine has got."""

from collections.abc import Sequence
from typing import Any

from reconciler.core.derived.backends import clouds_of
from reconciler.core.derived.fingerprints import digest
from reconciler.core.model.findings import Finding, advised
from reconciler.core.model.machines import Offer
from reconciler.core.model.plans import Plan, World
from reconciler.core.model.records import Event, Instance, Records
from reconciler.core.model.reports import CloudReport, Unreadable
from reconciler.core.views.progress import Progress, endings_left, progress_of
from reconciler.errors import ReconcilerError
from reconciler.spec.desired import Desired
from reconciler.spec.settings import section_of

FLEET = TASK = "doctor"
PRINTED = "the job ran"
# The cheapest machine may be out of stock, and another may then cost this many times as much.
LEEWAY = 2
# Enough to boot, and to install Docker.
_RESOURCES = {"cpu": "1..", "memory": "2GB..", "disk": "30GB..", "gpu": "0.."}
_LONGEST_NAME = 41


def name_for(deployment: str) -> str:
    """Always the same, so that a policy can name it, and a later command finds its machine by its marks."""
    name = f"{deployment}-doctor"
    return name if len(name) <= _LONGEST_NAME else f"{deployment[:27]}-{digest(deployment, 6)}-doctor"


def documents(real: Desired, backend: str, max_price: float | None) -> list[dict[str, Any]]:
    """Of the real deployment it has only this cloud's settings."""
    if backend not in (clouds := clouds_of(real)):
        known = f"they have {', '.join(sorted(clouds))}" if clouds else "add one under `backends`"
        raise ReconcilerError(f"{backend} is not a cloud that the settings turn on; {known}")
    settings: dict[str, Any] = {"type": "settings", "name": name_for(real.settings.name), "state": "local"}
    if section := section_of(real.settings, backend):
        settings["backends"] = {backend: section.model_dump(mode="json", exclude_unset=True, by_alias=True)}
    if backend in real.settings.plugins:
        settings["plugins"] = {backend: dict(real.settings.plugins[backend])}
    # With no time to idle, a machine that can shut itself down does so even if no pass ever comes.
    fleet = {"type": "fleet", "name": FLEET, "nodes": "0..1", "idle_duration": 0, "resources": dict(_RESOURCES)}
    task = {"type": "task", "name": TASK, "commands": [f"echo {PRINTED}"], "max_duration": "5m"}
    return [settings, fleet | ({"max_price": max_price} if max_price else {}), task | {"resources": dict(_RESOURCES)}]


def left_behind(world: World) -> list[Instance]:
    """The machines that a new state finds by their marks. Raises if they are a real deployment's."""
    records = world.records
    found = [one for one in records.instances.values() if one.phase != "terminated"]
    if records.volumes or any(one.fleet != FLEET for one in found):
        clash = f"another deployment is named {records.deployment.name}, so nothing was done"
        raise ReconcilerError(f"{clash}; use credentials for another account, or destroy that one")
    return found


def chosen_offer(plan: Plan) -> Offer:
    errors = [one.message for one in plan.notices if one.severity == "error"]
    offer = next((action.offer for action in plan.actions if action.kind == "launch"), None)
    if errors or offer is None:
        why = next(iter((*errors, *(one.message for one in plan.waiting))), "it has no offer")
        raise ReconcilerError(advised(f"no machine can be launched: {why}", "`reconciler doctor` says more"))
    return offer


def work_left(desired: Desired, plan: Plan, now: float) -> Progress:
    """A pass would replace a machine that failed, and one machine is all that was agreed to."""
    ended = [one for one in plan.records.instances.values() if one.cloud_id and not one.in_service]
    has_run = any(not job.live and job.exit_code is not None for job in plan.records.jobs.values())
    if ended and not has_run and plan.records.runs[TASK].live:
        return Progress(failed=(f"the machine was lost: {ended[0].end_reason or 'the cloud ended it'}",))
    if refused := [one.message for one in plan.waiting if one.code in ("no-capacity", "quota", "backoff")]:
        return Progress(stuck=(refused[0],))
    return progress_of(desired, plan, frozenset(), now, only=TASK)


def step_of(event: Event) -> Finding | None:
    if event.kind not in ("launch", "ready", "terminate", "clean-up"):
        return None
    check = {"ready": "login", "clean-up": "terminate"}.get(event.kind, event.kind)
    if event.outcome != "done":
        return Finding(check, "warning", f"{'refused' if event.outcome == 'refused' else 'no answer'}: {event.message}")
    words = {"launch": "the cloud has accepted it", "ready": "it is set up, and lets us in"}
    words |= {"terminate": "the cloud has accepted it"}
    return Finding(check, "ok", words[event.kind]) if event.kind in words else None


def next_step(steps: Sequence[Finding]) -> str:
    passed = {step.check for step in steps if step.verdict == "ok"}
    return "job" if "login" in passed else "login" if "launch" in passed else "launch"


def judge_log(log: bytes | None) -> Finding:
    if log and PRINTED.encode() in log:
        return Finding("job", "ok", "it ran, and its output came back")
    return Finding("job", "failed", "it ended well, but its output did not come back; run again with --debug")


def ending_left(desired: Desired, world: World, plan: Plan, failed: Sequence[Event], now: float) -> Progress:
    """As for `destroy`, but a machine is waited for even while its cloud does not answer."""
    refused = [call.target for call in failed if call.outcome == "refused"]
    progress = endings_left(desired, plan, now, refused)
    if any(problem.cause == "credentials" for problem in world.unreadable.values()) and not world.readable:
        return progress
    machines = {f"instance/{one.name}" for one in _live(plan.records)} - set(refused)
    return progress._replace(pending=tuple(sorted({*progress.pending, *machines})))


def _live(records: Records) -> list[Instance]:
    return [one for one in records.instances.values() if one.phase != "terminated"]


def why_not_gone(records: Records, report: CloudReport | Unreadable) -> str | None:
    """`report` is a look of its own, after the last pass."""
    if isinstance(report, Unreadable):
        return report.message
    used = {one.region.name.lower() for one in records.instances.values()}
    for region, listing in sorted(report.regions.items()):
        if isinstance(listing, Unreadable):
            if listing.cause != "credentials" or region.lower() in used:
                return f"{region} cannot be read: {listing.message}"
        elif machines := [one.cloud_id for one in listing.machines if one.state != "gone"]:
            return f"{', '.join(machines)} is still listed in {region}"
    return next((f"{one.cloud_id or 'a launch'} has not been seen to end" for one in _live(records)), None)
