"""What `prune` may delete: what this state put in the artifact store, and nothing in git refers to any more."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from reconciler.core.admission.guards import old_copy
from reconciler.core.model.outputs import Output, Provenance, Stored
from reconciler.core.model.records import Deployment, Job, Records, RunRecord
from reconciler.core.model.timing import DAY
from reconciler.core.model.tokens import serial_of
from reconciler.core.runs.outputs import outputs_of
from reconciler.core.runs.verdicts import has_succeeded

TRIAL_KEPT = 7 * DAY
# Of bytes that no job's record names, as when a job's outputs changed while they were sent.
UNNAMED_KEPT = DAY


class StoreContents(NamedTuple):
    """Objects are listed first. A job's record is written before its objects, so none of them can lack its own."""

    objects: Mapping[str, float]  # when each was written, by digest
    jobs: Mapping[str, Stored | None]  # by id; None: its record cannot be read


class Source(NamedTuple):
    provenance: Provenance
    path: str


@dataclass(frozen=True, slots=True)
class Unused:
    objects: Mapping[str, Source | None]  # by digest, with the newest thing that each was
    jobs: Mapping[str, frozenset[str]]  # the digests that each names, by the id of its record in the store
    foreign: int = 0  # objects that are spared only as another state made them


def why_not_to_prune(deployment: Deployment, noted_serial: int, stores: Iterable[StoreContents]) -> str | None:
    """To a state that does not know all that has run, results would look unused."""
    if deployment.applied_commit is None:
        return "nothing has been applied with this state, so it cannot tell which outputs are in use"
    if deployment.origin == "undecided" or deployment.unread:
        return "this state may have replaced a lost one, and not every backend and host has been read since"
    tokens = (stored.provenance.token for store in stores for stored in store.jobs.values() if stored)
    if max([noted_serial, *(serial_of(token, deployment.epoch) for token in tokens)]) > deployment.serial:
        return old_copy()
    return None


def find_unused(records: Records, in_git: Collection[str], stores: Sequence[StoreContents], now: float) -> Unused:
    """`records` has the finished runs and jobs too. What is needed from one store is spared in all."""
    wanted = {name: record for name, record in records.runs.items() if name in in_git or _is_in_use(record, now)}
    kept_jobs = {job.id: job for job in _kept_jobs(records, wanted)}
    needed = {one.digest for one in _held_outputs(records, wanted.values(), kept_jobs.values())}
    foreign: set[str] = set()
    spare: dict[str, Stored] = {}
    for job_id, stored in (one for store in stores for one in store.jobs.items()):
        if stored is None:
            continue
        name, is_known = stored.provenance.run, job_id in records.jobs
        # A job that is not on record may have run since the copy that this state was restored from.
        may_be_the_result = not is_known and name in in_git and not (name in wanted and wanted[name].outputs)
        if job_id in kept_jobs or may_be_the_result:
            needed |= _digests(stored)
        elif is_known or serial_of(stored.provenance.token, records.deployment.epoch):
            spare[job_id] = stored
        else:
            foreign |= _digests(stored)

    newest_last = sorted(spare.values(), key=lambda stored: stored.provenance.attempt)
    sources = {one.digest: Source(stored.provenance, one.path) for stored in newest_last for one in stored.outputs}
    all_read = all(stored for store in stores for stored in store.jobs.values())
    present = {digest: at for store in stores for digest, at in store.objects.items()}
    objects = {
        digest: sources.get(digest)
        for digest, at in present.items()
        if digest not in needed and digest not in foreign
        if digest in sources or (all_read and now - at > UNNAMED_KEPT)
    }
    staying = present.keys() - objects.keys()
    jobs = {job_id: _digests(stored) for job_id, stored in spare.items() if not _digests(stored) <= staying}
    return Unused(objects, jobs, len((foreign - needed) & present.keys()))


def _digests(stored: Stored) -> frozenset[str]:
    return frozenset(one.digest for one in stored.outputs)


def _is_in_use(record: RunRecord, now: float) -> bool:
    return record.live or (record.trial is not None and now - (record.ended_at or record.submitted_at) < TRIAL_KEPT)


def _submissions(record: RunRecord) -> tuple[RunRecord, ...]:
    """The one before can stand again for as long as no attempt of the present one is sure to count."""
    may_be_undone = record.attempts == 0 or (record.attempts == 1 and record.phase == "active")
    return (record, record.last_run) if record.last_run and may_be_undone else (record,)


def _kept_jobs(records: Records, wanted: Mapping[str, RunRecord]) -> Iterator[Job]:
    attempts: defaultdict[str, defaultdict[tuple[float, int], list[Job]]] = defaultdict(lambda: defaultdict(list))
    for job in records.jobs.values():
        if not job.settled or job.is_storing:
            yield job
        attempts[job.label.run][job.label.submitted_at, job.label.attempt].append(job)
    for name, record in wanted.items():
        submissions = {one.submitted_at for one in _submissions(record)}
        # An edit that fails does not cost the last good result.
        last_done = max((key for key, jobs in attempts[name].items() if has_succeeded(jobs)), default=None)
        for key, jobs in attempts[name].items():
            yield from jobs if key[0] in submissions or key == last_done else ()


def _held_outputs(records: Records, runs: Iterable[RunRecord], jobs: Iterable[Job]) -> Iterator[Output]:
    for record in runs:
        for one in _submissions(record):
            yield from (*one.outputs, *one.checkpoint)
    yield from outputs_of(list(jobs))
    yield from (placed.output for one in records.input_sets.values() for placed in one.placed)


def within(unused: Unused, agreed: Collection[str]) -> Unused:
    """Less what has become unused since someone agreed to these digests."""
    later = unused.objects.keys() - set(agreed)
    objects = {digest: source for digest, source in unused.objects.items() if digest not in later}
    return replace(unused, objects=objects, jobs={key: one for key, one in unused.jobs.items() if not one & later})


def without_outputs(records: Records, digests: Collection[str]) -> Records:
    """Stored before they are deleted, so that no task is started with an input that is gone."""

    def is_hit(outputs: Iterable[Output]) -> bool:
        return any(one.digest in digests for one in outputs)

    def emptied(record: RunRecord) -> RunRecord:
        return replace(
            record,
            outputs=() if is_hit(record.outputs) else record.outputs,
            checkpoint=() if is_hit(record.checkpoint) else record.checkpoint,
            last_run=record.last_run and emptied(record.last_run),
        )

    hit = {key: replace(job, outputs_pruned=True) for key, job in records.jobs.items() if is_hit(outputs_of([job]))}
    return replace(
        records, runs={name: emptied(one) for name, one in records.runs.items()}, jobs={**records.jobs, **hit}
    )
