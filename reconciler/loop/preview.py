"""What applying a commit would do. It changes nothing, and takes no lock."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from reconciler.core.admission import commits
from reconciler.core.admission.review import Review, review_of
from reconciler.core.model.frozen import immutable
from reconciler.core.model.plans import Notice, Plan, World
from reconciler.core.model.records import Records
from reconciler.core.plan.failures import with_last_failures
from reconciler.loop.admission import Proposal
from reconciler.loop.edits import since_applied
from reconciler.loop.live_adapters import LiveAdapters
from reconciler.loop.no_state import why_no_state
from reconciler.loop.observe import observe, remembered
from reconciler.loop.owners import with_authors
from reconciler.loop.planning import plan_with_stock
from reconciler.loop.usage import with_spending
from reconciler.loop.workspace import Workspace
from reconciler.spec.desired import Desired
from reconciler.state import Database, StateAddress, read_state


@immutable
class Preview:
    world: World
    plan: Plan
    review: Review
    refusals: tuple[Notice, ...] = ()


def look(
    desired: Desired,
    stored: Records,
    adapters: LiveAdapters,
    refresh: bool,
    has_moved: Callable[[], bool],
    everywhere: bool = False,
) -> World:
    records = commits.founded(stored, desired.settings.name, adapters.new_epoch())
    try:
        if refresh:
            return observe(desired, records, adapters, everywhere, has_moved=has_moved)[0]
        return remembered(records, adapters)
    finally:
        adapters.hang_up()


def state_has_moved(address: StateAddress, database: Database | None) -> bool:
    """A reader holds no lock, so a pass may have started jobs since it read the state."""
    with read_state(address) or Database() as newest:
        return database is None or newest.to_bytes() != database.to_bytes()


def preview(workspace: Workspace, proposal: Proposal, address: StateAddress, refresh: bool) -> Preview:
    """What applying the proposal would do, and what the guards would say."""
    return preview_on(workspace, proposal, address, read_state(address), refresh)


def preview_on(
    workspace: Workspace, proposal: Proposal, address: StateAddress, database: Database | None, refresh: bool
) -> Preview:
    desired, adapters = proposal.desired, workspace.connect(proposal.desired, address)
    stored = database.load(desired.runs) if database else Records()
    notices = proposal.objections(stored, lambda: workspace.last_good(database) if database else None)
    if database is None and (why := why_no_state(workspace, address)):
        notices.append(Notice("state", "no-state", why))
    if (named := workspace.state_address(desired.settings)) != address:
        message = f"the commit names the state at {named}, where apply will look; this plan is made from {address}"
        notices.append(Notice("state", "other-state", message))

    # Under another name than the state's, a look would find everything gone.
    refresh = refresh and desired.settings.name == address.name == (stored.deployment.name or address.name)
    desired = adapters.with_plugins(desired)
    world = look(desired, proposal.accepted(stored), adapters, refresh, partial(state_has_moved, address, database))
    world = with_spending(desired, world, database, adapters.now())
    edited = workspace.repository.uncommitted_authors() if proposal.uncommitted else {}
    world, made = plan_with_stock(desired, with_authors(desired, world, adapters, edited), adapters)
    made = with_last_failures(made, world.records, database.last_failures() if database else ())
    if proposal.is_new_to(stored):
        made = since_applied(made, world.records, desired, database)
    notices += proposal.objections_to(made, world.records, stored)
    review = review_of(made, replace(stored.deployment, name=desired.settings.name))
    refusals = tuple(notice for notice in notices if notice.severity == "error")
    return Preview(world, replace(made, notices=(*notices, *made.notices)), review, refusals)
