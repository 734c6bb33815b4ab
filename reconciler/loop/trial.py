"""The passes of a `try`. They are ordinary ones, under the applied commit with one more task."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue

from reconciler.core.admission import operations
from reconciler.core.derived.fleet_kinds import AUTO_PREFIX
from reconciler.core.derived.trials import with_trial
from reconciler.core.draft import Draft
from reconciler.core.model.plans import Waiting
from reconciler.core.model.records import Instance, Job, Records, RunRecord
from reconciler.core.runs.trials import has_started
from reconciler.errors import GuardRefused, LeaseLost, ReconcilerError, StateLocked
from reconciler.loop.apply import Writer
from reconciler.loop.one_pass import PassRequest, PassResult
from reconciler.loop.series import FIRST_PAUSE, Series
from reconciler.loop.trial_task import Prepared
from reconciler.loop.workspace import TRIED_SPEC
from reconciler.spec.desired import Desired
from reconciler.state import Session

# For the lock. It is then asked for again, after a look at whether to go on.
_ONE_WAIT = 1.0


class TrialPasses:
    def __init__(self, writer: Writer, prepared: Prepared, on_locked: Callable[[StateLocked], None]) -> None:
        self.writer, self.prepared, self.name = writer, prepared, prepared.trial.task.name
        self.is_called_off = False  # from the next pass on
        self.jobs: dict[str, Job] = {}  # replaced whole, as other threads read it
        self._on_locked = on_locked
        self._record: RunRecord | None = None
        self._settled: list[Job] = []
        self._machines: set[str | None] = set()  # those that it was ever given
        self._series: Series | None = None
        self._desired: tuple[Desired, Desired] | None = None  # the applied commit, without the trial and with it
        self._wakes: SimpleQueue[None] = SimpleQueue()

    @property
    def result(self) -> PassResult:
        assert self._series
        return self._series.result

    @property
    def record(self) -> RunRecord:
        assert self._record
        return self._record

    @property
    def wait(self) -> Waiting | None:
        return next((one for one in self.result.plan.waiting if one.target == f"run/{self.name}"), None)

    @property
    def has_started(self) -> bool:
        return has_started(Draft(self.result.desired, self.result.world.records, time.time()), self.record)

    @property
    def may_go_on(self) -> bool:
        """With no command to watch it."""
        is_over = self.jobs and not any(job.live for job in self.jobs.values())
        return self._record is not None and self._record.live and not (self._record.stopped or is_over)

    def idle_machines(self) -> list[Instance]:
        """The rented ones that it has left."""
        records = self.result.world.records
        busy = {job.instance for job in records.jobs.values() if job.live}
        return [one for key, one in records.instances.items() if key in self._machines - busy and one.serves]

    def call_off(self) -> None:
        """A signal handler may call this, and `wake`."""
        self.is_called_off = True
        self.wake()

    def wake(self) -> None:
        self._wakes.put(None)

    def submit(self) -> bool:
        """The first pass, whenever the lock is free. False if it was called off before that."""
        may_have_begun = False
        while may_have_begun or not self.is_called_off:
            try:
                self._series = Series(self.writer.workspace, self._make_pass())
                return True
            except StateLocked as error:
                may_have_begun |= isinstance(error, LeaseLost)
                self._on_locked(error)
        return False

    def go_on(self, least_pause: float = 0) -> None:
        """Pauses until `wake` at the longest, and makes a pass unless the lock or the store is not to be had."""
        series = self._series
        assert series
        is_locked_out = isinstance(series.missed, StateLocked)
        with suppress(Empty):
            self._wakes.get(timeout=FIRST_PAUSE if is_locked_out else max(series.pause, least_pause))
            series.pause = FIRST_PAUSE
            while True:
                self._wakes.get_nowait()
        series.add(self._make_pass)
        if isinstance(series.missed, StateLocked) and not least_pause:
            self._on_locked(series.missed)

    def release_own_fleet(self) -> None:
        """Once it has ended, nothing else can use what was autocreated for it. That goes in a pass without it."""
        fleet = AUTO_PREFIX + self.name
        while self.result.desired.trials and fleet in self.result.world.records.fleets:
            self.go_on()

    def _make_pass(self) -> PassResult:
        result = replace(self.writer, lock_timeout=_ONE_WAIT).run(self._request)
        records = result.world.records
        self._record = records.runs.get(self.name, self._record)
        self.jobs = {job.id: job for job in (*self._settled, *records.jobs.values()) if job.label.run == self.name}
        self._machines |= {job.instance for job in self.jobs.values()}
        return result

    def _request(self, session: Session) -> PassRequest:
        self.writer.refuse_other_state(session)
        database, name = session.database, self.name
        applied = self.writer.workspace.last_good(database) if database.applied_commit() else None
        is_known = name in database.load([name]).runs
        if self._record and not is_known:
            raise ReconcilerError(f"the state has no {name}, so it was lost or put back; run `reconciler apply`")
        self._settled = [job for job in database.jobs_of(name) if job.settled]  # a pass loads none of these
        if not is_known and database.deployment().has_destroyed(f"run/{name}"):
            raise ReconcilerError("everything was destroyed; `reconciler apply` brings it back")
        if applied is None and not is_known:
            from reconciler.spec.snapshot import dump_snapshot

            database.set_note(TRIED_SPEC, dump_snapshot(self.prepared.stand_in))  # stored with the pass's first save
        base = applied or self.prepared.stand_in
        if self._record and not self._record.live:
            return PassRequest(base)
        if self._desired is None or self._desired[0] is not base:
            self._desired = base, with_trial(base, self.prepared.trial)
        return PassRequest(self._desired[1], operation=self._operation)

    def _operation(self, desired: Desired, records: Records, now: float) -> Records:
        if records.deployment.applied_commit is None and records.deployment.origin == "recovered":
            # With no commit to go by, the pass would stop what it finds, and forget which tasks may have run.
            raise GuardRefused("a state that was lost has left its marks on these hosts; run `reconciler apply` first")
        is_live = self.name in records.runs and records.runs[self.name].live
        return operations.stop(desired, records, self.name, now) if self.is_called_off and is_live else records
