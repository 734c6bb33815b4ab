"""Brings an ended job's outputs into the store. A call may die at any step, and the next goes on from what is there."""

import base64
import posixpath
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from reconciler.artifacts.archive import Damaged, digest_of, part_range
from reconciler.artifacts.errors import TransferFailed
from reconciler.artifacts.metrics import read_metrics
from reconciler.artifacts.mover.sending import verified
from reconciler.artifacts.objects import SignedPut
from reconciler.artifacts.places import Outbox, Packed, Part
from reconciler.artifacts.store import ArtifactStore, JobRecord, key_of
from reconciler.core.model.outputs import Moving, Output, Stored, StoreRequest

T = TypeVar("T")
R = TypeVar("R")

LONGEST_STREAM = 300  # seconds after which one call passes on no further part
_STREAMS = 3


class Runner(Protocol):
    """What a transfer needs of the pass."""

    def now(self) -> float: ...

    def each(self, call: Callable[[T], R], items: Iterable[T]) -> list[R]: ...


class _Upload(NamedTuple):
    box: int
    part: Part
    key: str
    checksum: str
    size: int


def find_stored(store: ArtifactStore, job_id: str) -> Stored | None:
    """What the job left, if all of it is there."""
    if (record := store.record(job_id)) is None:
        return None
    parts = [(key_of(digest, n), one) for digest, parts in record.checksums.items() for n, one in enumerate(parts)]
    # The last is the likeliest to be lacking.
    return record.stored if all(store.objects.checksum(key) == one for key, one in reversed(parts)) else None


def store_outputs(
    store: ArtifactStore, job_id: str, request: StoreRequest, boxes: Sequence[Outbox], runner: Runner
) -> Stored | Moving:
    packings = runner.each(lambda box: box.pack(), boxes)
    packed = [one for one in packings if not isinstance(one, Moving)]
    progress = sum(one.archive_size for outputs in packed for one in outputs)
    if len(packed) < len(boxes):
        return Moving(progress + sum(one.progress for one in packings if isinstance(one, Moving)))
    record = _record_of(store.location, request, boxes, packed)
    store.write_record(job_id, record)

    uploads = _uploads_of(packed)
    found = runner.each(lambda one: store.objects.checksum(one.key), uploads)
    lacking = [one for one, checksum in zip(uploads, found, strict=True) if checksum != one.checksum]
    shares = [(box, [one for one in lacking if one.box == number]) for number, box in enumerate(boxes)]
    left = runner.each(lambda share: _move(store, *share, runner), [share for share in shares if share[1]])
    if all(one is None for one in left):
        return record.stored
    # Packed bytes count twice, as packing may read them twice, and the count must not fall.
    return Moving(2 * progress + sum(one.size for one in uploads) - sum(filter(None, left)))


def _uploads_of(packed: Sequence[Sequence[Packed]]) -> list[_Upload]:
    uploads: dict[str, _Upload] = {}
    for box, outputs in enumerate(packed):
        for output, one in enumerate(outputs):
            digest = digest_of(one.parts)
            for number, checksum in enumerate(one.parts):
                key, (start, end) = key_of(digest, number), part_range(one.archive_size, number)
                uploads.setdefault(key, _Upload(box, Part(output, number), key, checksum, end - start))
    return list(uploads.values())


def _move(store: ArtifactStore, box: Outbox, uploads: list[_Upload], runner: Runner) -> int | None:
    """How many bytes are still to go. None if it is done."""
    urls = _signed(store, uploads) if box.keeps_packed else {}
    sending = box.send(urls) if urls else False
    if isinstance(sending, Moving):
        return max(sum(one.size for one in uploads) - sending.progress, 0)
    if urls:  # the place is not taken at its word
        found = runner.each(lambda one: store.objects.checksum(one.key), uploads)
        uploads = [one for one, checksum in zip(uploads, found, strict=True) if checksum != one.checksum]
    deadline = runner.now() + LONGEST_STREAM

    def stream(lane: list[_Upload]) -> int:
        for done, one in enumerate(lane):
            if box.keeps_packed and runner.now() > deadline:
                return sum(rest.size for rest in lane[done:])
            try:
                store.objects.upload(one.key, verified(box.read(one.part), one.checksum), one.checksum)
            except (Damaged, TransferFailed) as error:
                box.start_over(repack=True)
                raise TransferFailed(
                    f"an output could not be read as it was packed, and is packed again: {error}"
                ) from None
        return 0

    if not (left := sum(runner.each(stream, [uploads[lane::_STREAMS] for lane in range(min(_STREAMS, len(uploads)))]))):
        return None
    box.start_over(repack=False)
    return left


def _signed(store: ArtifactStore, uploads: list[_Upload]) -> dict[Part, SignedPut]:
    urls = {}
    for one in uploads:
        if (signed := store.objects.sign_put(one.key, one.checksum)) is None:
            return {}
        urls[one.part] = signed._replace(
            headers={**signed.headers, "Content-Length": str(one.size), "Content-Type": "application/x-tar"}
        )
    return urls


def _record_of(
    location: str, request: StoreRequest, boxes: Sequence[Outbox], packed: Sequence[Sequence[Packed]]
) -> JobRecord:
    found = [
        (box.rank, path, one)
        for box, outputs in sorted(zip(boxes, packed, strict=True), key=lambda pair: pair[0].rank)
        for path, one in zip(request.paths, outputs, strict=True)
    ]
    outputs = tuple(
        Output(path, digest_of(one.parts), one.size, location, rank, one.archive_size)
        for rank, path, one in found
        if one.parts
    )
    files = [
        (path if one.is_file else posixpath.join(path, "metrics.json"), one.metrics)
        for _, path, one in found
        if one.metrics is not None
    ]
    first = min(files, key=lambda file: posixpath.normpath(file[0]) != "metrics.json", default=None)
    metrics, error = read_metrics(first[0], base64.b64decode(first[1])) if first else ({}, None)
    warnings = tuple(dict.fromkeys(_left_out(path, one) for _, path, one in found if one.left_out_count))
    stored = Stored(request.provenance, outputs, metrics, error, warnings)
    return JobRecord(stored, {digest_of(one.parts): one.parts for _, _, one in found if one.parts})


def _left_out(path: str, packed: Packed) -> str:
    names = ", ".join(repr(path + name[:200]) for name in packed.left_out[:3])
    more = f" and {extra} more" if (extra := packed.left_out_count - len(packed.left_out)) > 0 else ""
    return f"not stored: {names}{more}; an output holds only files, folders and relative links that stay inside it"
