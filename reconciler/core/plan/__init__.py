"""The plan: what has to be done to make the world match a commit."""

from functools import partial

from reconciler.core.derived.targets import without_destroyed
from reconciler.core.draft import PlanDraft
from reconciler.core.fleets.actions import machine_actions
from reconciler.core.fleets.broken import release_broken, release_unhealthy
from reconciler.core.fleets.edits import follow_fleet_edits, rename_fleets
from reconciler.core.fleets.intents import record_launches
from reconciler.core.fleets.rates import follow_rates
from reconciler.core.fleets.regions import clean_up_actions
from reconciler.core.fleets.release import release_drained, release_empty_fleets, release_idle_instances
from reconciler.core.fleets.static import enlist, follow_host_edits
from reconciler.core.fleets.unsent import release_over_limits, release_unneeded, release_unsendable
from reconciler.core.gateways.actions import gateway_actions, grant_actions, record_servers
from reconciler.core.gateways.placement import place_gateways
from reconciler.core.model.plans import Cost, Held, Placement, Plan, World
from reconciler.core.model.timing import finite
from reconciler.core.plan.causes import add_causes, with_standby
from reconciler.core.plan.notices import add_notices
from reconciler.core.plan.stuck import mark_stuck
from reconciler.core.plan.submissions import show_submissions
from reconciler.core.runs.actions import job_actions
from reconciler.core.runs.advance import advance_runs
from reconciler.core.runs.demands import Demand
from reconciler.core.runs.inputs import followers
from reconciler.core.runs.intents import record_starts
from reconciler.core.runs.outputs import record_transfers
from reconciler.core.runs.proxies import record_drains
from reconciler.core.runs.quotas import warn_of_no_quota
from reconciler.core.runs.readiness import take_back_over_caps, take_back_unstartable
from reconciler.core.scheduler import Scheduler as Scheduler
from reconciler.core.scheduler import schedule
from reconciler.core.scheduler.capacity import Capacity, hourly_cost
from reconciler.core.scheduler.holds import Hold, Holds
from reconciler.core.scheduler.volumes import choose_zone
from reconciler.core.selection.index import OfferIndex
from reconciler.core.standby import number_new_blocks, tend_standbys
from reconciler.core.standby.requests import lined_up, standby_actions
from reconciler.core.volumes.actions import volume_actions
from reconciler.core.volumes.edits import follow_volume_edits, rename_volumes
from reconciler.core.volumes.intents import record_volume_calls
from reconciler.core.volumes.mounts import cancel_for_broken_volumes
from reconciler.spec.desired import Desired


def plan(desired: Desired, world: World, offers: OfferIndex, now: float) -> Plan:
    """Decides in the records first, and then reads the calls off them, so a replay needs no code of its own."""
    draft, demands, capacity = before_scheduling(desired, world, offers, now)
    placements = [] if world.only_endings else schedule(capacity, demands)
    release_idle(draft)
    record_intents(draft)
    tend_standbys(capacity, demands)
    read_off_actions(draft)
    show_submissions(draft)
    add_notices(draft, offers, desired)
    warn_of_no_quota(draft)
    add_causes(draft)
    return _finished(draft, placements, capacity.holds)


def before_scheduling(
    desired: Desired, world: World, offers: OfferIndex, now: float
) -> tuple[PlanDraft, list[Demand], Capacity]:
    """The stages that `explain` shares. Returns the jobs that need an instance, and the capacity there is for them."""
    draft = PlanDraft(without_destroyed(desired, world.records.deployment), world, now)
    identify(draft)
    follow_edits(draft)
    place_gateways(draft)
    demands = advance_runs(draft)
    release_vacated(draft)
    capacity = Capacity(draft, offers)
    create_volumes(draft, capacity)
    return draft, demands, capacity


def identify(draft: PlanDraft) -> None:
    """Matches records to documents. Renames go first, or a renamed thing would look like one removed and one new."""
    draft.actions += rename_fleets(draft)
    rename_volumes(draft)
    enlist(draft, draft.world.local_host)


def follow_edits(draft: PlanDraft) -> None:
    """Needs each record under its present name. Takes back the unsent jobs of what no longer takes work."""
    follow_fleet_edits(draft)
    follow_host_edits(draft)
    follow_rates(draft)
    release_broken(draft)
    release_unsendable(draft)
    release_over_limits(draft)
    cancel_for_broken_volumes(draft)
    take_back_unstartable(draft)
    take_back_over_caps(draft)


def release_vacated(draft: PlanDraft) -> None:
    """Needs the runs advanced, which is when the jobs that held these instances end."""
    release_unhealthy(draft)
    release_drained(draft)
    release_unneeded(draft)


def create_volumes(draft: PlanDraft, capacity: Capacity) -> None:
    """Needs the capacity that releasing left, as a new disk goes to the zone where its runs could."""
    follow_volume_edits(draft, partial(choose_zone, capacity))


def release_idle(draft: PlanDraft) -> None:
    """Needs the jobs scheduled, so that a waiting one can still claim an idle instance."""
    release_idle_instances(draft)
    release_empty_fleets(draft)


def record_intents(draft: PlanDraft) -> None:
    """Needs every decision made. Marks what is about to be sent, so that a crash leaves no effect off the record."""
    record_launches(draft)
    record_volume_calls(draft)
    number_new_blocks(draft)
    record_starts(draft)
    record_transfers(draft)
    record_servers(draft)
    record_drains(draft)


def read_off_actions(draft: PlanDraft) -> None:
    """Needs the intents recorded, and changes no record."""
    draft.actions += machine_actions(draft)
    draft.actions += volume_actions(draft)
    draft.actions += job_actions(draft)
    draft.actions += gateway_actions(draft)
    draft.actions += grant_actions(draft)
    draft.actions += standby_actions(draft)
    draft.actions += clean_up_actions(draft)


def _finished(draft: PlanDraft, placements: list[Placement], holds: Holds) -> Plan:
    before = [one for one in draft.world.records.instances.values() if one.phase != "terminated"]
    already_going = {one.id for one in before if not one.in_service}
    after = [one for one in draft.present() if one.in_service or one.id in already_going]
    standby = lined_up(draft)
    return Plan(
        commit=draft.desired.commit,
        actions=tuple(draft.actions),
        placements=tuple(sorted(placements, key=lambda one: (one.run, one.replica, one.rank))),
        waiting=with_standby(mark_stuck(draft), standby),
        notices=tuple(sorted(set(draft.notices))),
        cost=Cost(round(hourly_cost(before), 6), round(hourly_cost(after), 6)),
        events=tuple(draft.events),
        records=draft.freeze(),
        standby=tuple(standby),
        may_follow=followers(draft),
        sweeps=draft.desired.sweeps,
        held=tuple(_held(draft, hold) for hold in holds.by_run.values()),
        preempted=tuple(sorted(draft.preempted)),
    )


def _held(draft: PlanDraft, hold: Hold) -> Held:
    names = tuple(sorted(draft.instances[key].name for key in hold.blocks))
    return Held(hold.run, names, finite(hold.starts_by), hold.against_equals)
