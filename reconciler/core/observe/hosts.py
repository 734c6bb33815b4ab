"""Brings a machine's record up to date with what its own shell said."""

from collections.abc import Mapping
from dataclasses import replace

from reconciler.core.draft import Draft
from reconciler.core.fleets.static import ListedHost, key_of, listed_hosts, mig_refusal
from reconciler.core.fleets.transitions import mark_up, retire
from reconciler.core.model.machines import Hardware, SshAddress
from reconciler.core.model.records import Instance
from reconciler.core.model.reports import HostReport, Unreadable
from reconciler.core.observe.addresses import fleets_elsewhere, internal_ip
from reconciler.core.observe.gateways import absorb_gateways
from reconciler.core.observe.health import gpu_error_of, move_what_cannot_start, see_health
from reconciler.core.observe.jobs import absorb_jobs
from reconciler.core.runs.standbys import drop_standby

# Measured memory and disk wobble from one boot to the next.
_SAME_SIZE = 0.02


def absorb_hosts(
    draft: Draft, reports: Mapping[str, HostReport | Unreadable], digests: Mapping[str, str]
) -> dict[str, Unreadable | None]:
    """Returns, for each instance asked, why it gave no answer. `digests` are of the gateways' secrets."""
    listed = listed_hosts(draft.desired)
    reports = _follow_respellings(draft, reports, listed)
    owners = _owners(draft, reports)
    answers = {key_of(draft.instances[key]) or "": one for key, one in reports.items() if isinstance(one, HostReport)}
    elsewhere = fleets_elsewhere(listed, answers)
    for key, report in sorted(reports.items()):
        instance = draft.instances[key]
        if isinstance(report, Unreadable):
            counts = instance.phase == "ready" or not instance.is_cloud
            since = instance.unreachable_since or draft.now if counts else None
            draft.edit_instance(instance, problem=report.message, unreachable_since=since)
        elif instance.is_cloud:
            _see_cloud_machine(draft, instance, report)
        elif (owner := owners[key]).id != key:
            draft.edit_instance(instance, problem=f"it is the same machine as {owner.name}", unreachable_since=None)
        else:
            _see_own_host(draft, instance, report, listed.get(key_of(instance) or ""), elsewhere)
    for key in sorted(owners):
        move_what_cannot_start(draft, draft.instances[key])
        if owners[key].id == key and isinstance(report := reports[key], HostReport):
            absorb_gateways(draft, draft.instances[key], report, digests)
    return {key: report if isinstance(report, Unreadable) else None for key, report in reports.items()}


def _follow_respellings(
    draft: Draft, reports: Mapping[str, HostReport | Unreadable], listed: Mapping[str, ListedHost]
) -> dict[str, HostReport | Unreadable]:
    """A host listed under a new name bears the mark of the instance that it already is."""
    followed = dict(reports)
    for key, report in sorted(reports.items()):
        newcomer = draft.instances.get(key)
        old = draft.instances.get(report.mark or "") if isinstance(report, HostReport) else None
        if newcomer and old and old.in_service and not (old.is_cloud or newcomer.surveyed or key_of(old) in listed):
            draft.edit_instance(
                old,
                host=newcomer.host,
                address=newcomer.address,
                offer=old.offer._replace(instance_type=newcomer.offer.instance_type),
            )
            del draft.instances[key]
            followed[old.id] = followed.pop(key)
    return followed


def _owners(draft: Draft, reports: Mapping[str, HostReport | Unreadable]) -> dict[str, Instance]:
    """The instance that each answer is about. A machine under two names is the one that marked it, else the first."""
    owners = {}
    first_at: dict[str, Instance] = {}
    for instance in draft.present():
        if isinstance(report := reports.get(instance.id), HostReport):
            marker = draft.instances.get(report.mark or "")
            first = first_at.setdefault(report.place or instance.id, instance)
            owners[instance.id] = marker if marker and marker.in_service else first
    return owners


def _see_own_host(
    draft: Draft, instance: Instance, report: HostReport, listed: ListedHost | None, elsewhere: set[str]
) -> None:
    draft.found_marks |= report.mark not in (None, instance.id)
    draft.found_clean_host |= report.mark is None and instance.address is not None
    problem = _see_address(draft, instance, report, listed, elsewhere)
    problem = _see_gpus(draft, instance, report) or problem
    see_health(draft, instance, report)
    mark_up(draft, instance)
    draft.edit_instance(
        instance,
        other_deployments=report.other_deployments,
        joined=report.mark == instance.id,
        surveyed=True,
        address=_learn_keys(instance.address, report),
        problem=problem,
        unreachable_since=None,
    )
    absorb_jobs(draft, draft.jobs_on(instance), report.jobs, draft.instances[instance.id])


def _learn_keys(address: SshAddress | None, report: HostReport) -> SshAddress | None:
    if address is None:
        return None
    jump = address.jump and replace(address.jump, learned_key=report.jump_key or address.jump.learned_key)
    return replace(address, learned_key=report.host_key or address.learned_key, jump=jump)


def _see_address(
    draft: Draft, instance: Instance, report: HostReport, listed: ListedHost | None, elsewhere: set[str]
) -> str | None:
    """Returns what is wrong with it."""
    if listed is None:
        return None
    address, problem = internal_ip(listed, report, elsewhere)
    if address != instance.internal_ip:
        for job in draft.live_jobs_on(instance):
            if job.phase != "assigned":
                draft.edit_job(job, former_address=job.former_address or instance.internal_ip)
        draft.edit_instance(instance, internal_ip=address)
    return problem


def _see_gpus(draft: Draft, instance: Instance, report: HostReport) -> str | None:
    """Returns why they cannot be used."""
    if gpu_error_of(instance, report) and instance.gpu_ids:
        return None  # they are unknown, which is a matter of its health
    draft.edit_instance(instance, mig_gpus=report.mig_gpus)
    # With fewer GPUs its blocks would change, which would move the services on it.
    if report.mig_gpus and set(instance.gpu_ids) > set(report.gpu_ids) and draft.live_jobs_on(instance):
        return mig_refusal(report.mig_gpus)
    _see_hardware(draft, instance, report)
    return mig_refusal(report.mig_gpus) if set(report.mig_gpus) & set(report.gpu_numbers) else None


def _see_hardware(draft: Draft, instance: Instance, report: HostReport) -> None:
    known, seen = instance.offer.hardware, report.hardware
    if seen.disk is None:
        seen = seen._replace(disk=known.disk)
    same_gpus = set(instance.gpu_ids) == set(report.gpu_ids)
    draft.edit_instance(instance, gpu_ids=report.gpu_ids, gpu_numbers=report.gpu_numbers)
    if _is_same(known, seen) and same_gpus:
        return
    if instance.surveyed:
        draft.note("drift", f"instance/{instance.name}", _change(known, seen))
    draft.edit_instance(instance, offer=instance.offer._replace(hardware=seen))


def _is_same(known: Hardware, seen: Hardware) -> bool:
    sizes = ((known.memory, seen.memory), (known.disk or 0, seen.disk or 0))
    alike = all(abs(before - after) <= _SAME_SIZE * after for before, after in sizes)
    return alike and known._replace(memory=0, disk=0) == seen._replace(memory=0, disk=0)


def _change(known: Hardware, seen: Hardware) -> str:
    if (before := _describe(known)) != (after := _describe(seen)):
        return f"its hardware changed from {before} to {after}"
    if not _is_same(known, known._replace(disk=seen.disk)):
        return f"its disk changed from {known.disk or 0:.0f} GB to {seen.disk or 0:.0f} GB"
    return f"its hardware changed, and is still {after}"


def _describe(hardware: Hardware) -> str:
    gpus = f", {hardware.gpu_count} x {hardware.gpu_name}" if hardware.gpu_count else ""
    return f"{hardware.cpus} CPUs, {hardware.memory:.0f} GB{gpus}"


def _see_cloud_machine(draft: Draft, instance: Instance, report: HostReport) -> None:
    hardware = instance.offer.hardware
    disk_unknown = any(fault.code == "disk-error" for fault in report.unhealthy) and report.hardware.disk is None
    if hardware.cpus == 0 or hardware.disk is None:
        # Found by its marks, which do not say everything. A filesystem is a little smaller than its disk.
        hardware = report.hardware if hardware.cpus == 0 else hardware
        hardware = hardware._replace(disk=None if disk_unknown else _disk_of(draft, instance, report))
    if (address := instance.address) and (address.host_key is None or address.first_key):
        pinned = replace(address, host_key=address.host_key or report.host_key, first_key=None)
        draft.edit_instance(instance, address=pinned)
    problem = _why_not_set_up(report)
    # The driver of a machine that we launched has until the boot_timeout to load.
    if instance.phase == "provisioning" and instance.request:
        problem = problem or _why_no_gpus_yet(hardware, report)
    instance = draft.edit_instance(
        instance,
        offer=instance.offer._replace(hardware=hardware),
        gpu_ids=tuple(map(str, range(hardware.gpu_count))),
        surveyed=True,
        idle_limit=report.idle_limit,
        boot_failed=report.boot_error is not None,
        problem=problem,
        unreachable_since=None,
    )
    if not problem:
        see_health(draft, instance, report)
    if any(
        job.ending == "exited" and job.exit_code == 0 and job.label and job.label.kind == "task" for job in report.jobs
    ):
        draft.edit_instance(instance, finished_a_task=True)
    if instance.phase == "provisioning" and not problem:
        mark_up(draft, draft.edit_instance(instance, idle_since=draft.now))
        draft.note("ready", f"instance/{instance.name}", "it is up")
        if fleet := draft.fleets.get(instance.fleet):
            draft.edit_fleet(fleet, boot_failures=0)
    absorb_jobs(draft, draft.jobs_on(instance), report.jobs, instance)
    if report.closing:
        for standby in draft.standbys_on(instance):
            drop_standby(draft, standby)
        retire(draft, instance, "it is shutting itself down")


def _disk_of(draft: Draft, instance: Instance, report: HostReport) -> float:
    """The size it was launched with is the fleet's minimum at the least, so that is never held against it."""
    fleet = draft.desired.fleets.get(instance.fleet)
    wanted = (fleet and fleet.resources and fleet.resources.disk) or None
    measured = round((report.hardware.disk or 0) / 0.96, -1)
    low, high = wanted or (None, None)
    return min(max(measured, low or 0), high or float("inf"))


def _why_not_set_up(report: HostReport) -> str | None:
    if report.boot_error is not None:
        return report.boot_error
    if report.booting:
        return "its first-boot set-up has not finished" + (f" ({report.boot_step})" if report.boot_step else "")
    return None


def _why_no_gpus_yet(hardware: Hardware, report: HostReport) -> str | None:
    if report.mig_gpus:
        return mig_refusal(report.mig_gpus)
    if hardware.gpu_count and (report.gpu_error or report.hardware.gpu_count < hardware.gpu_count):
        detail = f": {report.gpu_error}" if report.gpu_error else ""
        return f"it shows {report.hardware.gpu_count} of its {hardware.gpu_count} GPUs{detail}"
    return None
