"""Finds the candidates with room for a job, without looking at each."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from reconciler.core.model.machines import Offer
from reconciler.core.scheduler.alike import Alike, in_outline, is_host
from reconciler.core.scheduler.candidates import Candidate, PendingJob
from reconciler.core.scheduler.needs import Need, blocks_on


class Likeness(NamedTuple):
    """What the candidates in a bucket have in common."""

    fleet: str
    offer: Offer  # in outline
    total: int
    reservation: str | None
    ready: bool
    runs_containers: bool
    gpu_blocks: int | None


def _likeness_of(one: Candidate) -> Likeness:
    offer = in_outline(one.offer)
    return Likeness(one.fleet, offer, one.total, one.reservation, one.is_ready, one.runs_containers, one.gpu_blocks)


class Bucket:
    """Alike candidates that have room, by how many blocks they have free. The inner mappings are ordered sets."""

    __slots__ = ("by_free", "hosts", "likeness")

    def __init__(self, likeness: Likeness) -> None:
        self.likeness = likeness
        self.by_free: dict[int, dict[Candidate, None]] = {}
        # The full ones too, as a job may leave them again.
        self.hosts: Alike[Candidate] | None = Alike([], likeness.total) if is_host(likeness.offer) else None

    def fullest(self, blocks: int, accepts: Callable[[Candidate], bool]) -> Candidate | None:
        for free in sorted(self.by_free):
            if free >= blocks and (candidate := next(filter(accepts, self.by_free[free]), None)):
                return candidate
        return None


@dataclass(slots=True)
class _Search:
    """What one need has learned so far."""

    seen: int = 0
    blocks: dict[Bucket, int | None] = field(default_factory=dict)
    by_fleet: dict[str, dict[Bucket, int]] = field(default_factory=dict)
    # Those fleets again, by where their machines come from.
    in_clouds: dict[str, None] = field(default_factory=dict)
    of_hosts: list[str] = field(default_factory=list)  # sorted


class FreeIndex:
    """Each need is matched against each bucket once, however many jobs and machines there are.

    Hosts share a bucket until a need tells them apart, which splits it.
    """

    def __init__(self) -> None:
        self._buckets: dict[Likeness, Bucket] = {}  # those that new candidates join
        self._bucket_of: dict[Candidate, Bucket] = {}
        # Those that may have room, and when each last came to have more. The latest is last.
        self._open: dict[Bucket, int] = {}
        self._openings = 0
        self.has_hosts = False
        self._searches: defaultdict[Need, _Search] = defaultdict(_Search)

    def open(self, candidate: Candidate, shrank: bool = False) -> None:
        """`shrank`: it was open with more room, so no search has anything to learn."""
        if not candidate.free:
            return
        bucket = self._bucket_of.get(candidate) or self._join(candidate)
        if not shrank and candidate.free > max(bucket.by_free, default=0):
            self._openings += 1
            self._open.pop(bucket, None)
            self._open[bucket] = self._openings
        bucket.by_free.setdefault(candidate.free, {})[candidate] = None

    def _join(self, candidate: Candidate) -> Bucket:
        likeness = _likeness_of(candidate)
        bucket = self._buckets.get(likeness) or self._buckets.setdefault(likeness, Bucket(likeness))
        if bucket.hosts:
            bucket.hosts.members.append(candidate)
            self.has_hosts = True
        self._bucket_of[candidate] = bucket
        return bucket

    def close(self, candidate: Candidate) -> bool:
        """Whether it was open."""
        bucket = self._bucket_of.get(candidate)
        if bucket is None or candidate not in (candidates := bucket.by_free.get(candidate.free, {})):
            return False
        del candidates[candidate]
        if not candidates:
            del bucket.by_free[candidate.free]
        return True

    def assign(self, job: PendingJob, candidate: Candidate, blocks: int, port: int | None) -> None:
        was_open = self.close(candidate)
        job.candidate, job.blocks, job.port = candidate, blocks, port
        candidate.jobs.append(job)
        candidate.free -= blocks
        if port:
            candidate.ports.add(port)
        self.open(candidate, shrank=was_open)

    def unassign(self, job: PendingJob) -> None:
        if candidate := job.candidate:
            self.close(candidate)
            candidate.jobs.remove(job)
            candidate.free += job.blocks
            candidate.ports -= {job.port}
            job.candidate = None
            self.open(candidate)

    def fleets_for(self, need: Need) -> list[str]:
        """The fleets that may have room for this need."""
        return list(self._search(need).by_fleet)

    def may_hold(self, need: Need, fleet: str) -> bool:
        return fleet in self._search(need).by_fleet

    def cloud_fleets_for(self, need: Need) -> list[str]:
        return list(self._search(need).in_clouds)

    def host_fleets_for(self, need: Need) -> Iterator[str]:
        """By name, and one at a time: the index may change between two."""
        names, name = self._search(need).of_hosts, ""
        while (position := bisect_right(names, name)) < len(names):
            yield (name := names[position])

    def buckets_for(self, need: Need, fleet: str) -> Iterator[tuple[Bucket, int]]:
        """The fleet's buckets that have room for this need, and the blocks it takes in each."""
        search = self._search(need)
        if (found := search.by_fleet.get(fleet)) is None:
            return
        for bucket, blocks in list(found.items()):
            if max(bucket.by_free, default=0) >= blocks:
                yield bucket, blocks
            else:
                del found[bucket]
        if not found:
            del search.by_fleet[fleet]
            if fleet in search.in_clouds:
                del search.in_clouds[fleet]
            else:
                del search.of_hosts[bisect_right(search.of_hosts, fleet) - 1]

    def _search(self, need: Need) -> _Search:
        search = self._searches[need]
        while search.seen < self._openings:  # a split adds to them
            opened, search.seen = self._opened_since(search.seen), self._openings
            for bucket in reversed(opened):
                if not bucket.by_free:
                    del self._open[bucket]
                elif search.blocks.get(bucket, True):
                    self._learn(search, bucket, need)
        return search

    def _opened_since(self, seen: int) -> list[Bucket]:
        """The latest first."""
        opened = []
        for bucket, opening in reversed(self._open.items()):
            if opening <= seen:
                break
            opened.append(bucket)
        return opened

    def _learn(self, search: _Search, bucket: Bucket, need: Need) -> None:
        likeness = bucket.likeness
        if bucket not in search.blocks:
            offer = self._split(bucket, bucket.hosts, need) if bucket.hosts else likeness.offer
            blocks = blocks_on(offer, likeness.total, likeness.reservation, need.requirement)
            search.blocks[bucket] = blocks if blocks and _could_take(likeness, need, blocks) else None
        if not (blocks := search.blocks[bucket]):
            return
        if likeness.fleet not in search.by_fleet:
            if bucket.hosts:
                insort(search.of_hosts, likeness.fleet)
            else:
                search.in_clouds[likeness.fleet] = None
        search.by_fleet.setdefault(likeness.fleet, {})[bucket] = blocks

    def _split(self, bucket: Bucket, hosts: Alike[Candidate], need: Need) -> Offer:
        """Leaves in the bucket the hosts that the need takes for its first, and returns that one's offer."""
        if self._buckets.get(bucket.likeness) is bucket:
            del self._buckets[bucket.likeness]  # what is learned now may not hold for a later host
        bucket.hosts, *others = hosts.parts(need.requirement)
        for part in others:
            apart = Bucket(bucket.likeness)
            apart.hosts = part
            for candidate in part.members:
                self.close(candidate)
                self._bucket_of[candidate] = apart
                self.open(candidate)
        return hosts.members[0].offer


def _could_take(likeness: Likeness, need: Need, blocks: int) -> bool:
    if need.has_image and not likeness.runs_containers:
        return False
    return likeness.gpu_blocks is None or not need.needs_gpus or blocks <= likeness.gpu_blocks
