"""Gives up launches that the cloud has yet to confirm, and that are no longer wanted or of use."""

from reconciler.core.derived.backends import facts_of
from reconciler.core.derived.fleet_kinds import fleet_named, nodes_of
from reconciler.core.draft import PlanDraft
from reconciler.core.fleets.release import forgetting, is_changeable
from reconciler.core.fleets.transitions import retire
from reconciler.core.model.locations import Region
from reconciler.core.model.records import Instance, Refusal


def release_over_limits(draft: PlanDraft) -> None:
    """Gives up launches that have yet to be confirmed, if an edit or a machine found since leaves no room for them."""
    instances = draft.instances_by_fleet()
    everything = [one for siblings in instances.values() for one in siblings]
    spent, budget = sum(one.offer.price for one in everything), draft.desired.settings.budget.hourly
    pending = [one for one in everything if one.is_cloud and one.phase == "pending" and is_changeable(draft, one)]
    for instance in sorted(pending, key=lambda one: (bool(one.sent_at or one.doubted_at), -one.number)):
        fleet = fleet_named(draft.desired, instance.fleet)
        most = nodes_of(fleet).max if fleet else None
        if most is not None and len(instances[instance.fleet]) > most:
            reason = f"nodes.max is {most}"
        elif budget is not None and instance.offer.price > 0 and round(spent - budget, 6) > 0:
            reason = f"the budget is ${budget:.2f} an hour"
        else:
            continue
        if retire(draft, instance, reason).phase == "terminated":
            draft.actions.append(forgetting(instance, reason))
            instances[instance.fleet].remove(instance)
            spent -= instance.offer.price


def release_unsendable(draft: PlanDraft) -> None:
    """Drops launches that were never sent and are now of no use, so that their runs go elsewhere."""
    if not draft.world.refreshed or draft.deployment.origin == "undecided" or draft.deployment.unread:
        return  # the state may be an old copy, whose launch has been sent since
    for instance in draft.present():
        if not instance.is_cloud or instance.state not in ("planned", "prepared"):
            continue
        if not draft.world.can_read(instance.region):
            retire(draft, instance, f"{' '.join(instance.region)} cannot be read")
        elif refusal := _refusal_while_it_waited(draft, instance):
            retire(draft, instance, f"a launch like it was refused: {refusal.message}")


def _refusal_while_it_waited(draft: PlanDraft, instance: Instance) -> Refusal | None:
    """Where launches are paced, each that is refused costs the rest a turn."""
    offer = instance.offer
    for one in draft.deployment.refusals if facts_of(draft.desired, offer.backend).launch_interval else ():
        is_alike = Region(one.backend, one.region or offer.region) == instance.region
        is_alike &= one.instance_type in (None, offer.instance_type) and one.spot in (None, offer.spot)
        is_for_any_fleet = one.kind in ("stock-out", "balance") and one.fleet is None
        if is_alike and is_for_any_fleet and one.zone in (None, instance.zone) and one.until > draft.now:
            return None if instance.reservation else one
    return None


def release_unneeded(draft: PlanDraft) -> None:
    """Drops launches that were planned for a run, and not sent, once the run no longer waits on them."""
    for instance in draft.present():
        if instance.for_run and instance.state in ("planned", "prepared") and not draft.live_jobs_on(instance):
            retire(draft, instance, "no run needs it")
