"""Lets go of machines that are drained or idle, and says when one is."""

from reconciler.core.derived.fleet_kinds import fleet_named, nodes_of
from reconciler.core.draft import PlanDraft
from reconciler.core.fleets.static import key_of, listed_hosts
from reconciler.core.fleets.transitions import retire
from reconciler.core.model.plans import Action
from reconciler.core.model.records import Instance, Job
from reconciler.core.model.timing import FLEET_IDLE, MINUTE, RUN_IDLE, finite, span
from reconciler.core.runs.outputs import holds_machine
from reconciler.spec.fleets import Fleet


def idle_duration(fleet: Fleet, for_run: bool, asked_by_run: float | None) -> float | None:
    """None is never."""
    written = [duration for duration in (fleet.idle_duration, asked_by_run) if duration is not None]
    return finite(min(written) if written else RUN_IDLE if for_run else FLEET_IDLE)


def self_shutdown_after(fleet: Fleet, idle: float | None, expects_work: bool) -> float | None:
    """A machine that is booting, or whose job waits for other machines, gets the time that may take."""
    return None if idle is None else max(idle, MINUTE) + (fleet.boot_timeout if expects_work else 0)


def nodes_to_keep(draft: PlanDraft, fleet: Fleet) -> int:
    """Its minimum, or its target until that has been reached: any that idled out would only be launched again."""
    record = draft.fleets.get(fleet.name)
    return max(nodes_of(fleet).min, record.filling_to if record else 0)


def is_changeable(draft: PlanDraft, instance: Instance) -> bool:
    readable = not instance.is_cloud or draft.world.can_read(instance.region)
    return instance.in_service and readable and not draft.on_hold(f"fleet/{instance.fleet}")


def is_vacant(draft: PlanDraft, instance: Instance) -> bool:
    """Nothing runs on it, and no result is left to fetch from it, nor disk to let go of."""
    if instance.is_cloud and instance.request is None and not instance.surveyed:
        return False  # found by its marks: it may be running anything
    if draft.standbys_on(instance) or instance.proxies:
        return False
    out_of_reach = instance.unreachable_since is not None
    if instance.grants and not (instance.is_cloud or out_of_reach):
        return False  # a host that we leave must not keep a key of ours
    disks = (one for one in draft.volumes.values() if one.attached_to and one.attached_to == instance.cloud_id)
    if not out_of_reach and any(disk.detaching_since is None for disk in disks):
        return False  # a run that waits for the disk may want this machine too
    return not any(job.live or _has_more_to_give(draft, instance, job) for job in draft.jobs_on(instance))


def _has_more_to_give(draft: PlanDraft, instance: Instance, job: Job) -> bool:
    if job.is_storing:
        return holds_machine(draft, instance, job)
    return not job.collected and instance.unreachable_since is None


def release_drained(draft: PlanDraft) -> None:
    hosts = listed_hosts(draft.desired)
    for instance in draft.present():
        if not instance.draining or not is_changeable(draft, instance):
            continue
        target = f"instance/{instance.name}"
        if key_of(instance) in hosts:
            continue
        if is_vacant(draft, instance):
            if retire(draft, instance, instance.draining).phase == "terminated":
                draft.actions.append(forgetting(instance, instance.draining))
            continue
        users = {job.label.run for job in draft.jobs_on(instance)}
        users |= {f"gateway {one.gateway}" for one in instance.proxies}
        runs = ", ".join(sorted(users)) or "whatever it runs"
        draft.wait(target, "draining", f"{instance.draining}; it goes after {runs}")
        before = draft.world.records.instances.get(instance.id)
        if before and not before.draining:
            draft.actions.append(Action("drain", target, f"{instance.draining}; it takes no new work"))


def forgetting(instance: Instance, reason: str) -> Action:
    target = f"instance/{instance.name}"
    if instance.is_cloud:
        return Action("cancel", target, f"{reason}; it had not been launched")
    return Action(
        "terminate", target, f"{reason}; the host is left as it is", fleet=instance.fleet, offer=instance.offer
    )


def release_idle_instances(draft: PlanDraft) -> None:
    if all(one.idle_since is None for one in draft.instances.values()):
        return
    for name, instances in draft.instances_by_fleet().items():
        if (fleet := fleet_named(draft.desired, name)) is None:
            continue
        serving = [one for one in instances if one.serves]
        spare = len(serving) - nodes_to_keep(draft, fleet)
        ready = (one for one in serving if one.phase == "ready")
        for instance in sorted(ready, key=lambda one: (not one.unhealthy, one.nat_since is not None, -one.number)):
            limit = idle_duration(fleet, instance.for_run, instance.idle_duration)
            if spare <= 0 or limit is None or instance.idle_since is None:
                continue
            if (
                draft.now - instance.idle_since >= limit
                and is_changeable(draft, instance)
                and is_vacant(draft, instance)
            ):
                retire(draft, instance, f"it has been idle for its idle_duration of {span(limit)}")
                spare -= 1


def release_empty_fleets(draft: PlanDraft) -> None:
    """An autocreated fleet goes with its last machine, unless its run still needs the back-off that it holds."""
    occupied = {instance.fleet for instance in draft.instances.values() if instance.phase != "terminated"}
    for name, record in sorted(draft.fleets.items()):
        if record.autocreated and name not in draft.desired.fleets and name not in occupied:
            run = draft.runs.get(name.partition("-")[2])
            if run is None or not run.live:
                del draft.fleets[name]
                draft.actions.append(Action("remove", f"fleet/{name}", "it was autocreated and is empty"))
