"""One pass: observe, then plan, store the intent, act and record, until nothing more can be done right now."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from reconciler.core.admission import commits, guards
from reconciler.core.admission.review import Review, held_by_review, stale_plan, within_review
from reconciler.core.alerts.noting import after_change, after_pass, after_sending
from reconciler.core.alerts.receivers import lacking_secrets
from reconciler.core.model.outcomes import Done, Outcome
from reconciler.core.model.plans import Action, Notice, Plan, World
from reconciler.core.model.records import CommitInfo, Event, Records
from reconciler.core.model.usage import NO_WAIT_CHANGES, WaitChanges
from reconciler.core.observe.outcomes import event_of, is_failure, settle
from reconciler.core.observe.queries import logins
from reconciler.core.usage.waits import follow_waits
from reconciler.core.views.sweeps import FEW_EVENTS, folded_events, folded_notices, sweep_targets
from reconciler.errors import GuardRefused
from reconciler.loop.adapters import Adapters
from reconciler.loop.admission import Proposal
from reconciler.loop.edits import edit_events
from reconciler.loop.execute import perform
from reconciler.loop.observe import observe, with_room_freed
from reconciler.loop.owners import with_authors
from reconciler.loop.planning import plan_with_stock
from reconciler.loop.telling import Send, tell
from reconciler.loop.usage import with_spending
from reconciler.spec.desired import Desired
from reconciler.state import Session

# Far more than a pass needs: every round but the last few makes a call that the pass has not made before.
MAX_ROUNDS = 200
# Rounds in a row that may change the records only.
MAX_QUIET_ROUNDS = 3
# Warnings about what a plan is about to make, which a later plan finds made.
_SAID_ONCE = ("ssh-open", "unpriced", "no-rank-login", "no-self-shutdown")

Operation = Callable[[Desired, Records, float], Records]


@dataclass(frozen=True, slots=True)
class PassRequest:
    """What one pass is for, besides looking after `desired`."""

    desired: Desired
    proposal: Proposal | None = None  # None: `desired` is the applied commit, and stays so
    last_good: Callable[[], Desired | None] = lambda: None
    operation: Operation | None = None  # an edit to the records, such as a `destroy`
    only_endings: bool = False
    everywhere: bool = False  # look even at the clouds that nothing on record uses
    review: Review | None = None  # refuse a plan that goes beyond it
    cost_limit: Review | None = None
    on_event: Callable[[Event], None] = lambda event: None
    send: Send | None = None  # None: what is owed is kept for a pass that can send it


@dataclass(frozen=True, slots=True)
class PassResult:
    desired: Desired
    before: Records
    world: World
    plan: Plan  # what is left
    events: tuple[Event, ...] = ()
    failed_calls: tuple[Event, ...] = ()
    passing: tuple[Notice, ...] = ()  # warnings about the commit and the first steps, which no later plan repeats
    unsent: tuple[Notice, ...] = ()  # why a receiver or the heartbeat was not reached, which fails nothing

    @property
    def errors(self) -> list[str]:
        errors = [one for one in self.plan.notices if one.severity == "error"]
        sweep_of = sweep_targets(self.desired.sweeps, self.plan.records) if errors[1:] else {}
        notices = (f"{one.target}: {one.message}" for one in folded_notices(errors, sweep_of))
        return [*notices, *(f"{event.kind} {event.target}: {event.message}" for event in self.failed_calls)]


def run_pass(session: Session, adapters: Adapters, request: PassRequest) -> PassResult:
    try:
        return _Pass(session, adapters, request).run()
    finally:
        adapters.hang_up()


def _refuse_on_error(notices: Sequence[Notice]) -> None:
    if errors := [notice.message for notice in notices if notice.severity == "error"]:
        raise GuardRefused("\n".join(errors))


@dataclass(slots=True)
class _Pass:
    session: Session
    adapters: Adapters
    request: PassRequest
    stored: Records = Records()
    commit: CommitInfo | None = None  # these two are stored with the first save
    spec: str | None = None
    events: list[Event] = field(default_factory=list)
    tried: set[Hashable] = field(default_factory=set)
    failed_calls: dict[tuple[str, str | None], Event] = field(default_factory=dict)
    under_way: list[tuple[Action, Callable[[], Outcome]]] = field(default_factory=list)  # starts that are taking long

    def run(self) -> PassResult:
        request, adapters = self.request, self.adapters
        before = self.stored = self.session.database.load(request.desired.runs)
        warnings = request.proposal.objections(before, request.last_good) if request.proposal else []
        _refuse_on_error(warnings)

        records = commits.founded(before, request.desired.settings.name, adapters.new_epoch())
        if request.proposal:
            records = request.proposal.accepted(records)
        request = self.request = replace(request, desired=adapters.with_plugins(request.desired))
        world, seen = observe(request.desired, records, adapters, request.everywhere, tend=True)
        if world.is_old_copy and not request.proposal:
            self.session.hold()  # which starts the pass again if it is another pass that has moved on
            raise GuardRefused(guards.old_copy())
        if request.operation:
            world = replace(world, records=request.operation(request.desired, world.records, adapters.now()))
        world = replace(
            world,
            secrets=adapters.secrets,
            cannot_launch=adapters.cannot_launch,
            only_endings=request.only_endings,
        )
        world, first = self._first_plan(with_authors(request.desired, world, adapters))
        if self.commit:
            seen += edit_events(first, world.records, request.desired, self.session.database, adapters.now())
        world, made = self._converge(world, first, seen)

        warnings += [one for one in first.notices if one.code in _SAID_ONCE]
        failed_calls = tuple(self.failed_calls.values())
        result = PassResult(request.desired, before, world, made, failed_calls=failed_calls)
        records, news = after_pass(request.desired, world, made, self.failed_calls, adapters.now())
        if not result.errors:
            records = commits.after_good_pass(records, adapters.now(), 0 if self.events or news else adapters.heartbeat)
        self._save(records, news)

        unsent = self._tell(is_good=not (result.errors or self.stored.deployment.attempt_error))
        lacking = lacking_secrets(request.desired.settings, adapters.secrets)
        warnings += [one for one in lacking if all(one.target != other.target for other in unsent)]
        world = replace(world, records=self.stored)
        return replace(result, world=world, events=tuple(self.events), passing=tuple(warnings), unsent=unsent)

    def _tell(self, is_good: bool) -> tuple[Notice, ...]:
        """A message is sent under the lease, and struck off only afterwards: a crash can repeat it, but not lose it."""
        if self.request.send is None:
            return ()
        settings, alerts = self.request.desired.settings, self.stored.deployment.alerts
        told = tell(settings, alerts, self.adapters.secrets, self.request.send, is_good, self.session.check)
        if told.reached:
            self._save(after_sending(self.stored, told.reached))
        return told.problems

    def _first_plan(self, world: World) -> tuple[World, Plan]:
        """The last chance to refuse: nothing has been stored or done yet."""
        request = self.request
        deployment = replace(self.stored.deployment, name=request.desired.settings.name)
        world, made = plan_with_stock(request.desired, self._with_spending(world), self.adapters)
        if request.review and (moved := stale_plan(request.review, made, deployment)):
            raise GuardRefused(f"the plan is stale: {moved}; plan again")
        if proposal := request.proposal:
            _refuse_on_error(proposal.objections_to(made, world.records, self.stored))
            if proposal.is_new_to(self.stored):
                self.commit, self.spec = proposal.history.info(made.commit), proposal.loaded.snapshot()
        return (world, made) if request.review or not request.cost_limit else self._plan(world)

    def _plan(self, world: World) -> tuple[World, Plan]:
        desired, limit, world = self.request.desired, self.request.cost_limit, self._with_spending(world)
        if limit is None or limit.commit != desired.commit:
            return plan_with_stock(desired, world, self.adapters)
        world, made = plan_with_stock(within_review(desired, limit), world, self.adapters)
        return world, held_by_review(made, desired, limit, world.spending)

    def _with_spending(self, world: World) -> World:
        return with_spending(self.request.desired, world, self.session.database, self.adapters.now())

    def _converge(self, world: World, made: Plan, seen: tuple[Event, ...]) -> tuple[World, Plan]:
        quiet = 0
        for turn in range(MAX_ROUNDS):
            calls = [action for action in made.actions if action.subject is not None and action.key not in self.tried]
            starting = {(action.kind, action.subject) for action, _ in self.under_way}
            calls = [action for action in calls if (action.kind, action.subject) not in starting]
            calls = [action for action in calls if not action.last] or calls
            self.tried |= {action.key for action in calls}
            settled = not calls and made.records == world.records
            events = (*seen, *made.events, *self._record_only_events(made))
            desired, now = self.request.desired, self.adapters.now()
            records, news = after_change(desired, self.stored, made.records, events, now, observed=turn == 0)
            waits = follow_waits(self.session.database.waits(), desired, self.stored, made, now, world.only_endings)
            # The intent is durable before any of its effects, and what is to be told with its cause.
            self._save(records, (*events, *news), waits)
            world, seen = replace(world, records=records), ()
            quiet = 0 if calls else quiet + 1
            if settled or quiet >= MAX_QUIET_ROUNDS:
                if not self.under_way:
                    break
                world, quiet = self._await_slow_starts(world), 0
            if calls:
                world = with_room_freed(self._act(world, calls), calls, self.adapters)
                asked = {action.subject or "" for action in calls if action.kind == "create-volume"}
                world = replace(world, asked_volumes=world.asked_volumes | asked)
            world, made = self._plan(world)
        return world, made

    def _record_only_events(self, made: Plan) -> list[Event]:
        actions = (action for action in made.actions if action.subject is None)
        return [event for action in actions if (event := event_of(action, Done(), made.commit, self.adapters.now()))]

    def _act(self, world: World, calls: list[Action]) -> World:
        addresses = logins(self.request.desired, world.records)

        def call(action: Action) -> Outcome | Callable[[], Outcome]:
            self.session.check()
            make = partial(perform, action, world, addresses, self.adapters)
            # A long upload need not hold up the next round: until it ends, it is a start whose outcome is unknown.
            return self.adapters.promptly(make) if action.kind in ("start", "line-up") else make()

        self.session.hold()
        results = list(zip(calls, self.adapters.each(call, calls), strict=True))
        self.under_way += [(action, result) for action, result in results if callable(result)]
        return self._settle(world, [(action, result) for action, result in results if not callable(result)])

    def _await_slow_starts(self, world: World) -> World:
        results, self.under_way = [(action, outcome()) for action, outcome in self.under_way], []
        live = {job.id for job in world.records.jobs.values() if job.live} | world.records.standbys.keys()
        return self._settle(world, [(action, outcome) for action, outcome in results if action.subject in live])

    def _settle(self, world: World, results: list[tuple[Action, Outcome]]) -> World:
        now = self.adapters.now()
        records, events = settle(self.request.desired, world.records, results, now)
        self._save(records, events)
        for action, outcome in results:
            self.failed_calls.pop((action.kind, action.subject), None)
            if is_failure(action, outcome) and (event := event_of(action, outcome, self.request.desired.commit, now)):
                self.failed_calls[action.kind, action.subject] = event
        return replace(world, records=records)

    def _save(self, records: Records, events: Sequence[Event] = (), waits: WaitChanges = NO_WAIT_CHANGES) -> None:
        self.session.save(self.stored, records, events, commit=self.commit, spec=self.spec, waits=waits)
        if records.deployment.serial != self.stored.deployment.serial:
            self.adapters.note_serial(records.deployment.epoch, records.deployment.serial)
        self.stored, self.commit, self.spec = records, None, None
        self.events += events
        sweep_of = sweep_targets(self.request.desired.sweeps, records) if len(events) > FEW_EVENTS else {}
        for event in folded_events(events, sweep_of):
            self.request.on_event(event)
