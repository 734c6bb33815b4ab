"""Keeps the schedule within the caps and the monthly limits."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from reconciler.core.draft import PlanDraft
from reconciler.core.model.reasons import Reason
from reconciler.core.model.records import Job
from reconciler.core.model.timing import HOLD_AFTER
from reconciler.core.runs.caps import Cap, caps_of, caps_on, has_caps, live_jobs
from reconciler.core.runs.quotas import why_past_monthly_limit
from reconciler.core.runs.readiness import firm_claims
from reconciler.core.runs.services import groups_by_fingerprint, is_current
from reconciler.core.scheduler.candidates import Gang
from reconciler.spec.runs import Service


class _Kept(NamedTuple):
    """A part of a cap that is kept for waiting runs, as machines are."""

    first: str  # the run
    amount: int
    largest: int  # the GPUs that the largest needs


class Caps:
    def __init__(self, draft: PlanDraft) -> None:
        self._draft, self._claims = draft, firm_claims(draft, unsent=True)
        self._has_limits = has_caps(draft.desired) or draft.desired.settings.budget.monthly is not None
        self._assigned: Counter[Cap] = Counter()
        self._kept: defaultdict[Cap, dict[int, _Kept]] = defaultdict(dict)  # from the priorities below each
        self._turned_away: dict[Cap, tuple[str, dict[int, _Kept]]] = {}  # a run, and what was kept ahead of it
        self._lasting: Counter[Cap] = Counter()  # the GPUs that no task's end gives back
        for job in live_jobs(draft) if has_caps(draft.desired) else ():
            if job.label.kind != "task" and not job.stop_reason and not self._is_outdated(job):
                self._lasting.update({cap: job.label.gpu_count for cap in caps_on(draft, job) if cap.counts_gpus})

    def why_not(self, gang: Gang) -> Reason | None:
        """Also sets the most GPUs that the gang may be given."""
        if not self._has_limits:
            return None
        if reason := why_past_monthly_limit(self._draft, gang.record):
            return reason
        for cap in caps_of(self._draft, gang.record):
            wanted, left = _amount(cap, gang.least_gpus), self._left(cap)
            kept = self._kept_from(cap, gang)
            room = left - sum(one.amount for one in kept)
            for job in gang.jobs if cap.counts_gpus else ():
                job.most_gpus = max(room, 0)
            if wanted > max(room, 0):
                return self._reason(cap, wanted, kept[0].first if kept and wanted <= left else None)
        return None

    def _reason(self, cap: Cap, wanted: int, kept_for: str | None) -> Reason:
        if not cap.counts_gpus:
            return Reason(cap.code, cap.described)
        if wanted > cap.most - self._lasting[cap]:
            needs = f"it needs {wanted} GPU{'' if wanted == 1 else 's'}, and {cap.described}"
            lasting = f", with {self._lasting[cap]} in use by services or dev environments" * (wanted <= cap.most)
            return Reason(cap.code, f"{needs}{lasting}; raise `quotas` in the settings", True)
        rest = f"the rest is kept for {kept_for}" if kept_for else f"it needs {wanted}"
        return Reason(cap.code, f"{cap.described}, with {cap.most - self._left(cap)} in use, and {rest}")

    def why_too_many_gpus(self, gang: Gang) -> Reason:
        cap = next(cap for cap in caps_of(self._draft, gang.record) if cap.counts_gpus)
        message = f"{cap.described}, and the machines that suit it would give it more than the {gang.most_gpus} left"
        advice = "a job holds all the GPUs of its `blocks`, or of a machine that has none"
        return Reason("quota", f"{message}; {advice}", gang.most_gpus >= cap.most - self._lasting[cap])

    def is_behind_another(self, gang: Gang) -> bool:
        """Its standby would take what is kept."""
        ahead = (one for cap in caps_of(self._draft, gang.record) for one in self._kept_from(cap, gang))
        return any(one.largest > gang.least_gpus > 0 for one in ahead)

    def is_cured_by_update(self, gang: Gang) -> bool:
        """Whether the GPUs of a service's old replicas would do for the new."""
        if not isinstance(gang.run, Service) or why_past_monthly_limit(self._draft, gang.record):
            return False
        old = [job.label.gpu_count for job in self._draft.jobs_of(gang.run.name) if job.live and self._is_outdated(job)]
        # One that takes any number may be given as many as the last.
        most, last = gang.jobs[0].need.requirement.shape.gpu_count.max, max(old, default=0)
        needed = max(gang.least_gpus, min(most or last, last))
        return all(needed <= max(self._left(cap) + sum(old), 0) for cap in caps_of(self._draft, gang.record))

    def could_start(self, gang: Gang) -> bool:
        """Even once all have started that machines are held for."""
        return all(
            _amount(cap, gang.least_gpus)
            <= max(self._left(cap) - sum(one.amount for one in self._kept[cap].values()), 0)
            for cap in caps_of(self._draft, gang.record)
        )

    def take(self, gang: Gang, gpus: int) -> None:
        for cap in caps_of(self._draft, gang.record) if self._has_limits else ():
            self._assigned[cap] += _amount(cap, gpus)

    def keep(self, gang: Gang, gpus: int, against_equals: bool) -> None:
        for cap in caps_of(self._draft, gang.record):
            self._keep(cap, gang, _amount(cap, gpus), against_equals)

    def turn_away(self, gang: Gang, could_fit: Callable[[Gang], bool]) -> None:
        """The first large run that a quota has no room for is not overtaken for ever by its owner's small ones."""
        record = gang.record
        for cap in caps_of(self._draft, record):
            is_first = cap.counts_gpus and cap not in self._turned_away and max(self._left(cap), 1) < gang.least_gpus
            if is_first and gang.least_gpus <= cap.most - self._lasting[cap] and could_fit(gang):
                self._turned_away[cap] = gang.run.name, dict(self._kept[cap])
                waited = self._draft.now - max(record.submitted_at, record.not_before or 0)
                self._keep(cap, gang, gang.least_gpus, waited >= HOLD_AFTER)

    def _keep(self, cap: Cap, gang: Gang, amount: int, against_equals: bool) -> None:
        below = gang.run.priority + against_equals
        first, so_far, largest = self._kept[cap].get(below, (gang.run.name, 0, 0))
        self._kept[cap][below] = _Kept(first, so_far + amount, max(largest, gang.least_gpus))

    def _is_outdated(self, job: Job) -> bool:
        run = self._draft.desired.runs.get(job.label.run) if job.label.run in self._draft.runs else None
        return isinstance(run, Service) and not is_current(self._draft, job, groups_by_fingerprint(self._draft, run))

    def _left(self, cap: Cap) -> int:
        return self._claims.left(cap) - self._assigned[cap]

    def _kept_from(self, cap: Cap, gang: Gang) -> list[_Kept]:
        name, ahead = self._turned_away.get(cap, (None, {}))
        kept = ahead if name == gang.run.name else self._kept[cap]
        return [one for below, one in kept.items() if gang.run.priority < below]


def _amount(cap: Cap, gpus: int) -> int:
    return gpus if cap.counts_gpus else 1
