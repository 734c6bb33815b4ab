"""What an operator can ask for besides a commit: `destroy`, `stop` and `rerun`. Each only edits the records."""

from reconciler.core.derived.backends import facts_of
from reconciler.core.derived.fingerprints import document_digest
from reconciler.core.derived.sweeps import runs_named
from reconciler.core.derived.targets import resolve_target, without_destroyed
from reconciler.core.draft import Draft
from reconciler.core.fleets.health import accept_losses
from reconciler.core.fleets.transitions import mark_gone, retire
from reconciler.core.model.records import FleetRecord, Instance, Records
from reconciler.core.model.wording import some_of
from reconciler.core.volumes.edits import users_of
from reconciler.core.volumes.transitions import delete_disk
from reconciler.errors import GuardRefused, ReconcilerError
from reconciler.spec.desired import Desired

EVERYTHING = "*"


def targets_of(desired: Desired, records: Records) -> set[str]:
    return {
        *(f"fleet/{name}" for name in (*desired.fleets, *records.fleets)),
        *(f"run/{name}" for name in (*desired.runs, *desired.sweeps, *records.runs)),
        *(f"volume/{name}" for name in (*desired.volumes, *records.volumes)),
        *(f"gateway/{name}" for name in desired.gateways),
        *(f"instance/{one.name}" for one in records.instances.values() if one.phase != "terminated"),
    }


def destroy(desired: Desired, records: Records, target: str | None, now: float) -> Records:
    """With no target, ends every run and machine. A disk is deleted only when it is the target."""
    draft = Draft(without_destroyed(desired, records.deployment), records, now)
    target = EVERYTHING if target is None else resolve_target(target, targets_of(desired, records))
    kind, _, name = target.partition("/")
    doomed = [
        instance
        for instance in draft.present()
        if target in (EVERYTHING, f"fleet/{instance.fleet}", f"instance/{instance.name}")
    ]
    jobs = [job for instance in doomed for job in draft.live_jobs_on(instance)]
    if kind == "instance" and all(map(_is_silent, doomed)):
        # Giving up on a dead machine must not take down a service's other replicas.
        jobs = [job for job in jobs if job.label.kind != "service"]
    jobs += [job for job in draft.engine_jobs() if job.live and target == f"fleet/{job.label.fleet}"]
    gone = {f"run/{job.label.run}" for job in jobs if target != EVERYTHING} | (
        {target} if kind != "instance" else set()
    )
    if kind == "run":
        gone |= {f"run/{member}" for member in runs_named(desired, name)}
    for instance in doomed:
        _doom(draft, instance, by_name=kind == "instance")
    if target == EVERYTHING:
        draft.edit_deployment(swept=())
    if kind == "volume":
        _delete_volume(draft, name)
    draft.edit_deployment(destroyed=tuple(sorted({*draft.deployment.destroyed, *gone})))
    return draft.freeze()


def _is_silent(instance: Instance) -> bool:
    return instance.unreachable_since is not None or not instance.surveyed


def _doom(draft: Draft, instance: Instance, by_name: bool) -> None:
    """A machine that answers has its jobs stopped in good order first."""
    silent = _is_silent(instance)
    if instance.is_cloud and instance.in_service and silent:
        retire(draft, instance, "it was destroyed")
    elif by_name and silent:
        mark_gone(draft, draft.edit_instance(instance, end_reason="it was destroyed"))
    elif instance.is_cloud:
        draft.edit_instance(instance, recovered=False, doomed=by_name)


def _delete_volume(draft: Draft, name: str) -> None:
    if users := users_of(draft, name):
        raise GuardRefused(
            f"volume {name} is used or awaited by {some_of(users)}; `reconciler destroy run/NAME` ends each"
        )
    volume = draft.volumes.get(name)
    if volume is None:
        return
    if volume.request.cloud_id is None and volume.sent_at is not None:
        raise GuardRefused(f"volume {name} may be being created; try again once `reconciler status` shows it")
    if volume.external or volume.request.cloud_id is None:
        del draft.volumes[name]
    else:
        delete_disk(draft, volume, "it was destroyed by name")
        if not facts_of(draft.desired, volume.backend).names_account:
            # A sweep leaves what marks the account while that has a disk.
            draft.edit_deployment(swept=tuple(one for one in draft.deployment.swept if one != volume.region))


def rerun(desired: Desired, records: Records, target: str, now: float, only_failed: bool = False) -> Records:
    """Submits a run again, lets a fleet that has stopped launching try again, or takes a host as it now is."""
    draft = Draft(desired, records, now)
    known = {f"run/{name}" for name in (*desired.runs, *desired.sweeps)}
    instances = {f"instance/{one.name}": one for one in draft.present()}
    if f"run/{target}" not in known and not only_failed:
        if f"instance/{target}" in instances and target not in records.fleets:
            raise ReconcilerError(f"{target} is a machine; to take it as it now is, name it as instance/{target}")
        known |= {f"fleet/{name}" for name in records.fleets}
        known |= instances.keys() if target.startswith("instance/") else set()
    kind, _, name = resolve_target(target, known).partition("/")
    if kind == "instance":
        accept_losses(draft, instances[target])
    elif kind == "fleet":
        fleet = draft.fleets[name]
        draft.fleets[name] = FleetRecord(
            name, fleet.fields, fleet.target, fleet.filling_to, autocreated=fleet.autocreated
        )
        draft.edit_deployment(refusals=())
    elif EVERYTHING in draft.deployment.destroyed:
        raise ReconcilerError("everything was destroyed; `reconciler apply` brings it back")
    else:
        members = _failed_members(draft, name) if only_failed else runs_named(desired, name)
        for record in filter(None, map(draft.runs.get, members)):
            draft.edit_run(record, rerun=True, stopped=None)
        revived = {f"run/{one}" for one in (name, *members)}
        draft.edit_deployment(destroyed=tuple(one for one in draft.deployment.destroyed if one not in revived))
    return draft.freeze()


def _failed_members(draft: Draft, name: str) -> list[str]:
    """All that ended with no result, but for those that were stopped on purpose."""
    records = filter(None, map(draft.runs.get, runs_named(draft.desired, name)))
    ended = (one for one in records if not one.live or one.is_between_firings)
    if failed := [one.name for one in ended if not (one.has_result or one.stopped or one.withdrawn)]:
        return failed
    raise ReconcilerError(f"nothing of {name} has failed; `reconciler results {name}` shows how it stands")


def stop(desired: Desired, records: Records, target: str, now: float) -> Records:
    """Until it is edited or rerun. A finished task keeps its result, and no longer follows its inputs."""
    draft = Draft(desired, records, now)
    trials = (name for name, record in records.runs.items() if record.trial)
    name = resolve_target(target, {f"run/{one}" for one in (*desired.runs, *desired.sweeps, *trials)})[len("run/") :]
    for member in runs_named(desired, name):
        run = desired.runs.get(member)
        if run and (run.suspend or f"run/{member}" in desired.unsupported):
            raise ReconcilerError(f"{name} is left as it is while it is suspended or unsupported; edit it first")
        if record := draft.runs.get(member):
            draft.edit_run(record, stopped=document_digest(desired, member) if run else "trial", rerun=False)
    return draft.freeze()
