"""Looks after what launches leave in a region: placement groups, addresses and network rules."""

from collections.abc import Iterator
from dataclasses import replace

from reconciler.core.derived.backends import clouds_of, facts_of
from reconciler.core.derived.fingerprints import digest
from reconciler.core.draft import Draft, PlanDraft
from reconciler.core.fleets.nat import awaiting_nat
from reconciler.core.model.locations import Region, regions_of
from reconciler.core.model.plans import Action
from reconciler.core.model.records import Instance


def clean_up_actions(draft: PlanDraft) -> Iterator[Action]:
    instances = [instance for instance in draft.present() if instance.is_cloud]
    if "*" in draft.deployment.destroyed and not instances:
        for region in _unswept(draft):
            call = _call(region, f"nothing of ours is to stay in {region.name}", everything=True)
            yield replace(call, precaution=draft.deployment.origin != "recovered" and is_untouched(draft, region))
        return
    # A placement group is empty, and so would be removed, between a launch's two calls.
    launching = regions_of(one.offer for one in instances if one.phase == "pending") | awaiting_nat(draft)
    # So would the rule for a machine's open ports, until a listing shows the machine.
    launching |= {one.region for one in instances if one.phase == "provisioning" and _opens_unseen(one)}
    for region in draft.deployment.footprint:
        if region not in launching and draft.world.can_read(region) and (reason := _why_due(draft, region)):
            # Each cause gets its own call: a machine may go after this pass has rewritten the rules.
            cause = region in draft.deployment.littered, _is_occupied(draft, region)
            yield replace(_call(region, reason, everything=False), variant=cause)


def _opens_unseen(instance: Instance) -> bool:
    return instance.seen_at is None and bool(instance.request and instance.request.open_ports)


def _call(region: Region, reason: str, everything: bool) -> Action:
    return Action(
        "clean-up",
        f"backend/{region.backend}",
        reason,
        region.name,
        region.backend,
        request=everything,
        variant=everything,
    )


def _unswept(draft: PlanDraft) -> list[Region]:
    """A lost state forgets where rules were made, and the settings may have dropped a region that has some."""
    world, deployment, clouds = draft.world, draft.deployment, clouds_of(draft.desired)
    listed = {region for region in world.readable if region.backend not in world.engines}
    answering = {backend for backend, _ in listed} if world.refreshed else clouds.keys()
    known = {
        region for region in deployment.footprint if region.backend in answering and region not in world.unreadable
    }
    # A cloud that names no account is known by what we left in it, until the last disk is seen to be gone.
    going = {one.backend for one in draft.volumes.values() if one.phase == "deleting"}
    awaited = {backend for backend in going if not facts_of(draft.desired, backend).names_account}
    unswept = {region for region in known | (listed - set(deployment.swept)) if region.backend not in awaited}
    return sorted(region for region in unswept if facts_of(draft.desired, region.backend).firewall)


def is_untouched(draft: Draft, region: Region) -> bool:
    """Nothing on record was made there, and there is no sign of a lost state that may have known better."""
    deployment = draft.deployment
    if region in deployment.footprint or any(one.region == region for one in draft.volumes.values()):
        return False
    if deployment.origin == "undecided":
        return deployment.applied_commit is not None  # or else this state was made just to find what another left
    return region not in deployment.unread and Region(region.backend, "*") not in deployment.unread


def _why_due(draft: Draft, region: Region) -> str | None:
    if (wanted := _rules_wanted(draft, region.backend)) is None:
        return None
    if region in draft.deployment.littered:
        which = "a machine" if _is_occupied(draft, region) else "our last machine"
        return f"{which} in {region.name} is gone"
    if draft.deployment.rules.get(_key(region)) != wanted:
        return f"the network rules in {region.name} are brought in line with ssh_from"
    return None


def _is_occupied(draft: Draft, region: Region) -> bool:
    return any(one.region == region and one.phase != "terminated" for one in draft.instances.values())


def _rules_wanted(draft: Draft, backend: str) -> str | None:
    cloud = clouds_of(draft.desired).get(backend)
    return (
        digest(cloud.ssh_from and sorted(cloud.ssh_from), 8)
        if cloud and draft.desired.backends[backend].firewall
        else None
    )


def _key(region: Region) -> str:
    return "/".join(region).lower()


def note_litter(draft: Draft, gone: Instance) -> None:
    """Only a machine in a cluster or with open ports has things of its own. A recovered one may be such."""
    if not facts_of(draft.desired, gone.offer.backend).firewall:
        return
    region, littered = gone.region, draft.deployment.littered
    has_own = gone.request is None or gone.request.cluster or gone.request.open_ports
    if region not in littered and (has_own or not _is_occupied(draft, region)):
        draft.edit_deployment(littered=tuple(sorted((*littered, region))))


def note_rules_written(draft: Draft, region: Region) -> None:
    """Preparing a launch writes them, and so does a clean-up."""
    if wanted := _rules_wanted(draft, region.backend):
        draft.edit_deployment(rules={**draft.deployment.rules, _key(region): wanted})


def note_cleaned_up(draft: Draft, region: Region, everything: bool) -> None:
    draft.edit_deployment(littered=tuple(other for other in draft.deployment.littered if other != region))
    note_rules_written(draft, region)
    if everything:
        footprint = tuple(other for other in draft.deployment.footprint if other != region)
        draft.edit_deployment(footprint=footprint, swept=tuple(sorted({*draft.deployment.swept, region})))
