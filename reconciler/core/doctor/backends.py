"""A cloud's or an engine's credentials, network and nodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from reconciler.core.derived.backends import clouds_of, facts_of
from reconciler.core.derived.fleet_kinds import engine_of
from reconciler.core.derived.images import image_of
from reconciler.core.derived.members import groups_of
from reconciler.core.model.findings import Finding, Verdict, advised
from reconciler.core.model.records import Records
from reconciler.core.model.reports import CloudReport, EngineReport, RegionStock, Unreadable
from reconciler.core.model.wording import some_of
from reconciler.core.observe.observation import Observation
from reconciler.core.selection.index import OfferIndex
from reconciler.core.selection.match import listed
from reconciler.spec.desired import Desired
from reconciler.spec.settings import section_of


class CloudSeen(NamedTuple):
    report: CloudReport
    stock: Mapping[str, RegionStock | Unreadable]  # of every region; one that could not be listed has that fault


def backends_to_check(desired: Desired) -> list[str]:
    """Those that the settings turn on, and the engines that documents use with no settings at all."""
    settings = desired.settings
    used = {engine_of(fleet, desired) for fleet in desired.fleets.values()}
    used |= {volume.backend for volume in desired.volumes.values()} - {
        name for name, facts in desired.backends.items() if facts.kind == "cloud"
    }
    return sorted(name for name in desired.backends if name in (*used, *settings.plugins) or section_of(settings, name))


def judge_unreadable(problem: Unreadable) -> Finding:
    if problem.cause == "credentials":
        return Finding("credentials", "failed", problem.advised("run `doctor` again once that is mended").message)
    if problem.cause == "host-key":
        return Finding("keys", "failed", problem.message)
    return Finding("network", "failed", problem.advised("check the settings, and the way there from here").message)


def with_rights(checked: Sequence[Finding], remedy: str = "the first real call shows them") -> list[Finding]:
    """Credentials that may only read pass every other check, so silence about rights must not look like an `ok`."""
    is_told = any(finding.check == "rights" for finding in checked)
    return [*checked] if is_told else [*checked, Finding("rights", "unknown", f"this backend has no dry run; {remedy}")]


def judge_account(
    desired: Desired, name: str, report: CloudReport | EngineReport, records: Records | Unreadable
) -> Finding:
    accepted = "they are accepted" + (f", for {report.account}" if report.account else "")
    if isinstance(records, Unreadable):
        return Finding("credentials", "unknown", f"{accepted}; only the state can say if that is the right account")
    observation = Observation(desired, records, 0, "")
    if isinstance(report, CloudReport):
        observation.see_cloud(name, replace(report, regions={}), OfferIndex())
    else:
        observation.see_engine(name, replace(report, jobs=(), disks=()))
    for problem in observation.world()[0].unreadable.values():
        return Finding("credentials", "failed", advised(problem.message, "use those of the account that has them"))
    return Finding("credentials", "ok", accepted)


def usable_regions(seen: CloudSeen) -> tuple[str, ...]:
    return tuple(name for name, stock in sorted(seen.stock.items()) if isinstance(stock, RegionStock) and stock.zones)


def judge_regions(desired: Desired, name: str, seen: CloudSeen) -> Iterator[Finding]:
    """A pass does without a region that has no network, and one that denies us unless something names it."""
    usable, cloud = usable_regions(seen), clouds_of(desired)[name]
    documents = (*desired.fleets.values(), *desired.runs.values())
    named = (*(cloud.regions or ()), *(region for one in documents for region in one.regions or ()))
    named += tuple(volume.region or "" for volume in desired.volumes.values())
    troubles: dict[tuple[str, Verdict], dict[str, str]] = {}
    for region, stock in sorted(seen.stock.items()):
        if isinstance(stock, Unreadable):
            is_denied = stock.cause == "credentials"
            can_wait = bool(usable) and is_denied and not listed(region, named)
            kind = "rights" if is_denied else "network"
            troubles.setdefault((kind, "warning" if can_wait else "failed"), {})[region] = stock.message
        elif not stock.zones:
            troubles.setdefault(("network", "warning" if usable else "failed"), {})[region] = stock.message
    for (check, verdict), messages in troubles.items():
        problem = f"{some_of([*messages])} cannot be used: {next(iter(messages.values())) or 'it has no zone for us'}"
        yield Finding(check, verdict, advised(problem, f"backends.{name}.regions can leave a region out"))
    if not seen.stock:
        yield Finding("network", "failed", f"the account has no region to use; see backends.{name} in the settings")
    if not usable:
        return
    yield Finding("network", "ok", f"machines can be placed in {some_of(usable)}")
    if not cloud.public_ips:
        yield Finding("network", "unknown", f"machines get private addresses; `doctor --launch {name}` tries a login")
    elif cloud.ssh_from is not None:
        yield Finding(
            "network", "unknown", f"this machine may be outside `ssh_from`; `doctor --launch {name}` tries it"
        )
    elif facts_of(desired, name).firewall:
        yield Finding("network", "warning", "SSH (keys only) will be open to any address; `ssh_from` narrows it")


def judge_engine(desired: Desired, name: str, report: EngineReport) -> Iterator[Finding]:
    if report.nodes:
        gpus = sum(node.hardware.gpu_count for node in report.nodes)
        free = f"{sum(node.free_gpus for node in report.nodes)} of their {gpus} GPUs are free"
        yield Finding("stock", "ok", f"{len(report.nodes)} of its nodes can be used; {free}")
        if not gpus:
            yield Finding("driver", "warning", "no node offers a GPU; if any has one, have the cluster declare it")
    else:
        problem = "it has no node that can be used" + (f" ({report.left_out})" if report.left_out else "")
        yield Finding("stock", "warning", f"{problem}; add one, or see backends.{name} in the settings")
    fleets = [fleet.name for fleet in desired.fleets.values() if engine_of(fleet, desired) == name]
    runs = (run for run in desired.runs.values() if any(listed(fleet, run.fleets) for fleet in fleets))
    with_images = [run.name for run in runs if any(image_of(group.run, desired) for group in groups_of(run))]
    if "image" in report.features:
        yield Finding("containers", "ok", "it runs images")
    elif with_images:
        message = (
            f"it runs no images, which rules it out for {some_of(with_images)}; have a container runtime installed"
        )
        yield Finding("containers", "warning", message)
