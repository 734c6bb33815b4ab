"""What the commands that show a deployment do: status, explain, history and report. None takes a lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from reconciler.core.admission import commits, guards
from reconciler.core.admission.guards import Overrides
from reconciler.core.model.plans import Notice, Plan, World
from reconciler.core.model.views import Explanation, Overview, Status
from reconciler.core.plan.failures import with_last_failures
from reconciler.core.views.status import Past, job_view, status
from reconciler.errors import ReconcilerError
from reconciler.loop.admission import BrokenCommit, describe_errors
from reconciler.loop.edits import since_applied
from reconciler.loop.live_adapters import LiveAdapters
from reconciler.loop.no_state import why_no_state
from reconciler.loop.one_pass import Operation
from reconciler.loop.owners import with_authors
from reconciler.loop.planning import plan_with_stock
from reconciler.loop.preview import look, preview_on, state_has_moved
from reconciler.loop.usage import usage_by_day, with_spending
from reconciler.loop.workspace import Workspace
from reconciler.spec.desired import Desired
from reconciler.spec.loaded import Loaded
from reconciler.state import Database, StateAddress, read_state

JOBS_IN_REPORT = 500
COMMITS_IN_REPORT = 20
DAYS_IN_REPORT = 14


@dataclass(frozen=True, slots=True)
class Deployed:
    """A deployment as it stands, whatever the state of the newest commit."""

    workspace: Workspace
    address: StateAddress
    database: Database
    newest_commit: str
    newest: Loaded
    missing: str | None = None  # why there is no state, where that needs saying

    @property
    def _is_behind(self) -> bool:
        """As a timer's checkout always is, since `reconcile` fetches without moving the branch."""
        return commits.is_ancestor(self.database.deployment(), self.newest_commit)

    @property
    def desired(self) -> Desired:
        """The newest commit, or the last good one while that is broken or older."""
        if desired := (None if self._is_behind else self.newest.desired) or self.workspace.last_good(self.database):
            return desired
        raise BrokenCommit(describe_errors(self.newest))

    @property
    def applied(self) -> Desired:
        return self.workspace.last_good(self.database) or self.desired

    def world(self, desired: Desired, refresh: bool, everywhere: bool = False) -> tuple[Desired, World, LiveAdapters]:
        adapters = self.workspace.connect(desired, self.address)
        stored = self.database.load(desired.runs)
        if other := guards.other_name(stored.deployment, self.address.name):
            raise ReconcilerError(other)
        desired = adapters.with_plugins(desired)
        world = look(
            desired, stored, adapters, refresh, partial(state_has_moved, self.address, self.database), everywhere
        )
        world = with_spending(desired, with_authors(desired, world, adapters), self.database, adapters.now())
        return desired, replace(world, secrets=adapters.secrets, recalls_secrets=True), adapters

    def preview_operation(self, operation: Operation, everywhere: bool) -> Plan:
        desired, world, adapters = self.world(self.applied, refresh=True, everywhere=everywhere)
        world = replace(world, records=operation(desired, world.records, adapters.now()), only_endings=True)
        return plan_with_stock(desired, world, adapters)[1]

    def _refusal(self) -> str | None:
        """Why the newest commit would not be applied, going by the state alone."""
        if self._is_behind or self.database.applied_commit() in (None, self.newest_commit):
            return None
        try:
            proposal = self.workspace.propose(self.newest, Overrides(), revive=False)
            refusals = preview_on(self.workspace, proposal, self.address, self.database, refresh=False).refusals
        except BrokenCommit as error:
            return str(error)
        return "\n".join(notice.message for notice in refusals) or None

    def status(self, refresh: bool) -> Status:
        return self._status_and_world(refresh)[0]

    def _status_and_world(self, refresh: bool) -> tuple[Status, World]:
        refusal = self._refusal()
        desired, world, adapters = self.world(self.applied if refusal else self.desired, refresh)
        if refusal:
            world = replace(world, records=commits.refused(world.records, self.newest_commit, refusal))
        world, made = plan_with_stock(desired, world, adapters)
        made = with_last_failures(made, world.records, self.database.last_failures())
        if desired.commit != self.database.applied_commit():
            made = since_applied(made, world.records, desired, self.database)
        if self.missing:
            made = replace(made, notices=(Notice("state", "no-state", self.missing), *made.notices))
        return status_of(desired, world, made, self.database, adapters.now()), world

    def explain(self, run: str, refresh: bool) -> Explanation:
        from reconciler.core.views.explain import explain

        desired, world, adapters = self.world(self.desired, refresh)
        world, _ = plan_with_stock(desired, world, adapters)
        return explain(desired, world, adapters.offers()[0], adapters.now(), run)

    def overview(self, refresh: bool) -> Overview:
        from reconciler.loop.results import sweep_results

        now, world = self._status_and_world(refresh)
        current = {job.id: job for run in now.runs for job in run.jobs}
        stored = {job.id: job_view(job) for job in self.database.recent_jobs(JOBS_IN_REPORT)}
        history = self.database.history(COMMITS_IN_REPORT)
        sweeps = sweep_results(self.desired, self.database, now.runs, now.now)
        jobs, rentals = tuple((stored | current).values()), tuple(self.database.rentals())
        days = usage_by_day(self.database, now.now, DAYS_IN_REPORT, world.records)
        return Overview(now, jobs, rentals, tuple(history), sweeps, days)


def status_of(desired: Desired, world: World, made: Plan, database: Database, now: float) -> Status:
    past = Past(database.latest_jobs([*desired.runs]), database.rentals(), database.spend_by_run(now))
    return status(desired, world, made, past, now)


def state_address_of(workspace: Workspace) -> StateAddress:
    commit = workspace.repository.resolve(workspace.ref)
    if address := next(workspace.state_addresses(commit), None):
        return address
    raise BrokenCommit(describe_errors(workspace.read(commit)))


@contextmanager
def deployed(workspace: Workspace) -> Iterator[Deployed]:
    try:
        address, commit = state_address_of(workspace), workspace.repository.resolve(workspace.ref)
    except ReconcilerError:
        # A `try` needs no commit, and what it began has to be found again.
        tried = workspace.tried_state_address() if workspace.ref == "HEAD" else None
        if tried is None or (found := read_state(tried)) is None:
            raise
        with found:
            yield Deployed(workspace, tried, found, "", Loaded(None, (), (), None))
        return
    found = read_state(address)
    with found or Database() as database:
        missing = None if found else why_no_state(workspace, address)
        yield Deployed(workspace, address, database, commit, workspace.read(commit), missing)
