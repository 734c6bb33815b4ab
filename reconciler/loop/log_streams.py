"""One log: from its job's machine while that lasts, and after that the end that was kept."""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from reconciler.core.model.machines import SshAddress
from reconciler.core.model.records import Instance, Job, Records
from reconciler.core.model.reports import Unreadable
from reconciler.core.observe.queries import is_worth_asking, logins
from reconciler.core.views.lookup import Part
from reconciler.errors import ReconcilerError
from reconciler.hosts.masking import mask_for, masked
from reconciler.hosts.protocol import Host, LogChunk
from reconciler.loop.kept_logs import LOG_TAIL, log_name, vouched
from reconciler.loop.live_adapters import NO_KEY, LiveAdapters
from reconciler.loop.log_lines import last_lines
from reconciler.loop.observe import elsewhere
from reconciler.spec.desired import Desired

Read = Callable[[int], LogChunk | Unreadable]
Say = Callable[[str], None]

_POLL = 0.3
SLOW_POLL = 2.0
_BEHIND = 2**20  # bytes in one read, after which more are probably waiting
_FIRST_TAIL = 2**16
_OVERLAP = 4096


def with_advice(problem: Unreadable) -> str:
    return problem.advised("`reconciler status` shows its machine").message


class Logs:
    """Threads may share one."""

    def __init__(self, desired: Desired, records: Records, adapters: LiveAdapters) -> None:
        self._records, self._logins, self._adapters = records, logins(desired, records), adapters

    def machine_of(self, job: Job) -> tuple[Instance, SshAddress | None] | Unreadable:
        instance = self._records.instances.get(job.instance or "")
        if instance is None or not is_worth_asking(instance):
            return Unreadable(f"{job.where} is gone")
        return elsewhere(instance, self._adapters) or (instance, self._logins.get(instance.id))

    def host_of(self, job: Job) -> Host | Unreadable:
        machine = self.machine_of(job)
        return machine if isinstance(machine, Unreadable) else self._adapters.host(*machine) or NO_KEY

    def _reader(self, part: Part) -> Read:
        job, adapters = part.job, self._adapters
        if engine := job.engine:
            return lambda offset: adapters.engine(engine).read_log(job.id, part.number, offset)
        return lambda offset: (
            host if isinstance(host := self.host_of(job), Unreadable) else host.read_log(job.id, offset)
        )

    def read(self, part: Part, follow: bool, tail: int | None, say: Say) -> Iterator[bytes]:
        job, read, offset = part.job, self._reader(part), 0
        secrets = self._adapters.secrets_to_mask(job)
        mask = mask_for(secrets)
        chunk: LogChunk | Unreadable
        for chunk in chunks_of(job, read, follow) if tail is None else chunks_from_end(job, read, follow, tail):
            if isinstance(chunk, LogChunk):
                yield mask.feed(chunk.data) if chunk.data else mask.pause()
                offset = chunk.offset
        if rest := mask.flush():
            yield rest
        kept = self._adapters.kept_log(log_name(*part)) if offset == 0 else None
        if kept is not None:
            kept = masked(kept, secrets)
            yield kept if tail is None else last_lines(kept, tail)
            if job.log_error and job.collected:
                say(f"The end of the log may be missing: {job.log_error}.")
        elif offset == 0 and job.log_error and job.collected:
            raise ReconcilerError(f"the log of {job.label.run} was lost: {job.log_error}")
        elif isinstance(chunk, Unreadable) and not (offset and chunk.cause == "gone"):
            is_lost = job.collected and not offset
            why = f"{chunk.message}, and no copy of it is kept here" if is_lost else with_advice(chunk)
            raise ReconcilerError(f"the log of {job.label.run} cannot be read: {why}")

    def follow_to_the_end(self, part: Part, latest: Callable[[], Job | None], say: Say) -> Iterator[bytes]:
        secrets = self._adapters.secrets_to_mask(part.job)
        return outlasting(self._reader(part), latest, lambda: self._adapters.kept_log(log_name(*part)), say, secrets)


def chunks_of(job: Job, read: Read, follow: bool, offset: int = 0) -> Iterator[LogChunk | Unreadable]:
    """At least one. Without `follow` it stops where the log ended when we came, as a job may never pause."""
    end = None
    for turn in count():
        began = time.monotonic()
        chunk = read(offset) if turn else vouched(job, read(offset))
        took = time.monotonic() - began
        yield chunk
        if isinstance(chunk, Unreadable) or chunk.ended or (chunk.offset == offset and not (follow and job.live)):
            return
        offset = chunk.offset
        if not follow and job.live:
            if end is None and isinstance(last := read(-1), LogChunk):
                end = last.offset
            if end is not None and offset >= end:
                return
        elif job.live and len(chunk.data) < _BEHIND:
            time.sleep(_pause(took))


def _pause(took: float, least: float = _POLL) -> float:
    """Kubernetes gives only a whole log, so the longer that takes, the less often it is asked for."""
    return min(max(least, 4 * took), 5 * SLOW_POLL)


def chunks_from_end(job: Job, read: Read, follow: bool, lines: int) -> Iterator[LogChunk | Unreadable]:
    """Goes further and further back, until it has these lines or the start of the log."""
    for size in (_FIRST_TAIL * 4**turn for turn in count()):
        pieces = []
        for chunk in chunks_of(job, read, follow=False, offset=-size):
            if isinstance(chunk, Unreadable):
                yield chunk
                return
            pieces.append(last := chunk)
        window = b"".join(piece.data for piece in pieces)
        if len(wanted := last_lines(window, lines)) < len(window) or len(window) < size or len(window) >= last.offset:
            break
    yield last._replace(data=wanted)
    if follow and job.live and not last.ended:
        yield from chunks_of(job, read, follow, last.offset)


def outlasting(
    read: Read,
    latest: Callable[[], Job | None],
    kept: Callable[[], bytes | None],
    say: Say,
    secrets: Sequence[str] = (),
) -> Iterator[bytes]:
    """Goes on through a broken connection, and past its machine's end. `latest` gives the job as passes see it."""
    offset, given, seen, opened, mask = 0, 0, b"", time.monotonic(), mask_for(secrets)
    while job := latest():
        began = time.monotonic()
        chunk = read(offset) if offset else vouched(job, read(0))
        if isinstance(chunk, LogChunk):
            is_over = chunk.ended or not (job.live or chunk.data)
            data = (mask.feed(chunk.data) if chunk.data else mask.pause()) + (mask.flush() if is_over else b"")
            yield data
            offset, given, seen = chunk.offset, given + len(data), (seen + data[-_OVERLAP:])[-_OVERLAP:]
            if is_over:
                return
            if job.live and len(chunk.data) < _BEHIND:
                took = time.monotonic() - began
                # A first line is watched for more closely.
                time.sleep(_pause(took) if offset or began - opened > SLOW_POLL else _POLL / 6)
        elif job.collected or job.counted:
            log = kept()
            if (rest := _after(log and masked(log, secrets), given, seen)) is None:
                raise ReconcilerError(f"the end of its output may be missing: {chunk.message}")
            yield rest
            return
        else:
            say(f"its output cannot be read just now: {chunk.message}")
            time.sleep(SLOW_POLL)


def _after(kept: bytes | None, offset: int, seen: bytes) -> bytes | None:
    """What follows the `offset` bytes that ended in `seen`."""
    # Masking shortens a kept end, which may then look like a whole log.
    if kept is None or (len(kept) < LOG_TAIL and (offset < LOG_TAIL // 2 or kept[:offset].endswith(seen))):
        return kept and kept[offset:]
    at = kept.find(seen)
    return kept if at < 0 else kept[at + len(seen) :]
