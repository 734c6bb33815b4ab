"""What a plan points out besides its actions."""

from collections import defaultdict
from difflib import get_close_matches
from functools import cache, partial

from reconciler.core.derived.backends import clouds_of, ends_itself, facts_of
from reconciler.core.derived.fleet_kinds import engine_of, kind_of
from reconciler.core.derived.images import image_of
from reconciler.core.derived.members import groups_of, node_count
from reconciler.core.draft import PlanDraft
from reconciler.core.fleets.regions import is_untouched
from reconciler.core.model.locations import Region
from reconciler.core.model.machines import LOCAL, REMOTE
from reconciler.core.model.reasons import Trait, has_trait
from reconciler.core.model.reports import Unreadable
from reconciler.core.model.timing import moment
from reconciler.core.runs.code import left_out
from reconciler.core.scheduler.reservations import warn_of_endings, warn_of_unpriced
from reconciler.core.selection.gpus import vendor_of
from reconciler.core.selection.index import OfferIndex
from reconciler.core.selection.match import listed
from reconciler.spec.desired import Desired
from reconciler.spec.fleets import Fleet
from reconciler.spec.runs import Run, Task

# A card this close under a minimum is probably the one that was meant.
_NEARLY = 0.9


def add_notices(draft: PlanDraft, index: OfferIndex, committed: Desired) -> None:
    """Needs every wait known, the actions' too. `committed` still has what was destroyed."""
    no_stock = {region: stock for region, stock in draft.world.stock.items() if isinstance(stock, Unreadable)}
    for (backend, region), problem in {**draft.world.unreadable, **no_stock}.items():
        where = "" if region == "*" or region in problem.message else f"{region}: "
        if problem.cause == "credentials" and _can_do_without(draft, Region(backend, region), committed):
            message = f"{region} is passed over, as it denies us and no launch there is on record: {problem.message}"
            draft.warn(f"backend/{backend}", "region-denied", message)
        else:
            draft.fail(f"backend/{backend}", "backend-unreadable", where + problem.message)
    for waiting in draft.waiting.values():
        if has_trait(waiting.code, Trait.FAILS_PASS):
            draft.fail(waiting.target, waiting.code, waiting.message)
    _blame_missing_prices(draft, index)
    warn_of_endings(draft)
    warn_of_unpriced(draft)
    _warn_of_unread_engines(draft)
    _warn_of_open_ssh(draft)
    _warn_of_new_machines(draft)
    _warn_of_refusing_clouds(draft)
    _warn_of_new_jobs(draft)
    if index.offers:
        _hint_at_settings(draft, index)
    if index.offers and not index.unread:
        _hint_at_slips(draft, index)


def _blame_missing_prices(draft: PlanDraft, index: OfferIndex) -> None:
    """That no offer matches is not known while a cloud that could be used has none to show."""
    for target, waiting in draft.waiting.items():
        if waiting.code == "no-offers" and (unread := [one for one in index.unread if _may_use(draft, target, one)]):
            message = f"{waiting.message}, but the {' and '.join(unread)} prices cannot be read"
            draft.waiting[target] = waiting._replace(message=message, stuck=False)


def _may_use(draft: PlanDraft, target: str, cloud: str) -> bool:
    kind, _, name = target.partition("/")
    fleets = [one.name for one in draft.desired.fleets.values() if listed(cloud, one.backends)]
    if kind != "run" or (run := draft.desired.runs.get(name)) is None:
        return name in fleets
    has_fleet = draft.desired.settings.autocreate_fleets or any(listed(one, run.fleets) for one in fleets)
    return has_fleet and listed(cloud, run.backends)


def _can_do_without(draft: PlanDraft, region: Region, desired: Desired) -> bool:
    """Many accounts have a policy that denies most regions. Where all deny us, the credentials are at fault."""
    world = draft.world
    usable = {one.backend for one in world.readable if not isinstance(world.stock.get(one), Unreadable)}
    if region.backend not in usable or not is_untouched(draft, region):
        return False
    named = [name for fleet in desired.fleets.values() for name in fleet.regions or ()]
    named += [name for run in desired.runs.values() for name in run.regions or ()]
    named += [volume.region or "" for volume in desired.volumes.values()]
    named += clouds_of(desired)[region.backend].regions or ()
    # A state that has yet to read every region may be a lost one's successor, and a named region then holds machines.
    decided, unnamed = draft.deployment.origin != "undecided", not listed(region.name, tuple(named))
    return (decided or unnamed) if "*" in draft.deployment.destroyed else (decided and unnamed)


def _warn_of_unread_engines(draft: PlanDraft) -> None:
    """Without a refresh an engine is taken to be full, so that the plan shows the most it could cost."""
    if draft.world.refreshed or draft.jobs.keys() <= draft.world.records.jobs.keys():
        return
    for fleet in draft.desired.fleets.values():
        if engine := engine_of(fleet, draft.desired):
            message = (
                f"{engine} was not contacted, so it is taken to be full; runs that suit it go there if it has room"
            )
            draft.warn(f"fleet/{fleet.name}", "not-refreshed", message)


def _warn_of_open_ssh(draft: PlanDraft) -> None:
    clouds = clouds_of(draft.desired)
    new_regions = set(draft.deployment.footprint) - set(draft.world.records.deployment.footprint)
    for backend, _ in new_regions:
        if backend in clouds and clouds[backend].ssh_from is None and draft.desired.backends[backend].firewall:
            message = "SSH (keys only) will be open to any address; `ssh_from` in the settings narrows it"
            draft.warn(f"backend/{backend}", "ssh-open", message)


def _warn_of_new_machines(draft: PlanDraft) -> None:
    new = (one for key, one in draft.instances.items() if one.request and key not in draft.world.records.instances)
    for backend in sorted({one.offer.backend for one in new}):
        if not ends_itself(draft.desired, backend):
            message = "its machines cannot end themselves, so an idle one is billed until a pass ends it"
            draft.warn(f"backend/{backend}", "no-self-shutdown", message)


def _warn_of_refusing_clouds(draft: PlanDraft) -> None:
    """Work goes on elsewhere, at a higher price."""
    for one in draft.deployment.refusals:
        if one.kind in ("balance", "unavailable") and one.until > draft.now:
            message = f"{one.region or 'it'} is passed over until {moment(one.until)}: {one.message}"
            draft.warn(f"backend/{one.backend}", "no-credit" if one.kind == "balance" else "cloud-down", message)


def _warn_of_new_jobs(draft: PlanDraft) -> None:
    """What the jobs that this plan places will lack, or may."""
    new = {job.label.run: job for job in draft.jobs.values() if job.id not in draft.world.records.jobs}
    pythons: defaultdict[str, list[str]] = defaultdict(list)
    for name in sorted(new):
        run, job = draft.desired.runs[name], new[name]
        for warning in left_out(draft, run) if draft.world.code else ():
            draft.warn(f"run/{name}", "submodule", warning)
        if job.engine and _lacks_logins(draft, run, job.engine):
            message = (
                f"it uses DSTACK_MPI_HOSTFILE, but ranks in containers on {job.engine} cannot log in to one another, "
                "so mpirun, pdsh and DeepSpeed's own launcher will not reach them; torchrun needs no login"
            )
            draft.warn(f"run/{name}", "no-rank-login", message)
        naming = [group.run for group in groups_of(run) if group.run.python] if job.instance else ()
        for version in {one.python or "" for one in naming if not image_of(one, draft.desired)}:
            pythons[version].append(name)
    for version, (first, *others) in pythons.items():
        also = f", here and for {len(others):,} more" if others else ""
        draft.warn(f"run/{first}", "python-download", f"Python {version} is downloaded if the host lacks it{also}")


def _lacks_logins(draft: PlanDraft, whole: Run, engine: str) -> bool:
    run = groups_of(whole)[0].run
    if not isinstance(run, Task) or node_count(whole) < 2 or facts_of(draft.desired, engine).container_logins:
        return False
    texts = (*run.commands, run.entrypoint or "")
    return bool(image_of(run, draft.desired)) and any("DSTACK_MPI_HOSTFILE" in text for text in texts)


def _hint_at_settings(draft: PlanDraft, index: OfferIndex) -> None:
    for backend, cloud in clouds_of(draft.desired).items():
        known = [name for name, mask in index.by_region.items() if mask & index.by_backend.get(backend, 0)]
        for region in cloud.regions or ():
            if known and not index.in_region(Region(backend, region)):
                message = f"the catalog has no region {region}{_nearest(region, known)}"
                draft.warn(f"backend/{backend}", "unknown-region", message)


def _hint_at_slips(draft: PlanDraft, index: OfferIndex) -> None:
    """Looks at cloud fleets and at the runs that wait, where a slip shows as nothing but a missing offer."""
    fleets = [fleet for fleet in draft.desired.fleets.values() if kind_of(fleet, draft.desired) == "cloud"]
    runs = [run for run in draft.desired.runs.values() if f"run/{run.name}" in draft.waiting]
    cards = {(one.gpu_name or "", one.gpu_memory) for one in index.by_hardware if one.gpu_count}
    documents: list[Fleet | Run] = [*fleets, *runs]
    hints_at_gpu = cache(partial(_hints_at_gpu, cards))
    for document in documents:
        target = f"{'fleet' if document.type == 'fleet' else 'run'}/{document.name}"
        for region in document.regions or ():
            if not index.in_any_region([region]) and region not in (LOCAL, REMOTE):
                hint = _nearest(region, list(index.by_region))
                draft.warn(target, "unknown-region", f"the catalog has no region {region}{hint}")
        for name in document.instance_types or ():
            if name.lower() not in index.by_type and not document.reservation:
                hint = _nearest(name, list(index.by_type))
                draft.warn(target, "unknown-type", f"the catalog has no instance type {name}{hint}")
        if document.resources and (gpu := document.resources.gpu):
            for code, message in hints_at_gpu(gpu.name, gpu.memory and gpu.memory.min):
                draft.warn(target, code, message)


def _hints_at_gpu(
    cards: set[tuple[str, float]], names: tuple[str, ...] | None, minimum: float | None
) -> list[tuple[str, str]]:
    """Codes and messages."""
    models, hints = sorted({name for name, _ in cards}), []
    for name in names or ():
        if name.lower() not in map(str.lower, models) and not vendor_of(name):
            hints.append(("unknown-gpu", f"the catalog has no GPU named {name}{_nearest(name, models)}"))
        elif vendor_of(name) == "google":
            hints.append(("unsupported", f"{name} is a TPU, and those cannot be launched"))
    named = {name.lower() for name in names or models}
    for name, memory in sorted(cards):
        if minimum and _NEARLY * minimum <= memory < minimum and name.lower() in named:
            hints.append(("near-miss", f"`{minimum:g}GB..` just misses the {name}, which has {memory:.4g} GB"))
    return hints


def _nearest(word: str, known: list[str]) -> str:
    spelled = {name.lower(): name for name in known}
    close = get_close_matches(word.lower(), spelled, n=1)
    return f"; did you mean {spelled[close[0]]}?" if close else ""
