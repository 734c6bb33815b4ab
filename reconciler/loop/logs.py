"""Prints the output of a run, or of all the members of a sweep."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from functools import partial
from itertools import count

from reconciler.background import in_background
from reconciler.core.model.records import Job, Records, RunRecord
from reconciler.core.model.wording import some_of
from reconciler.core.views.lookup import Part
from reconciler.errors import ReconcilerError
from reconciler.loop.inspect import Deployed, deployed
from reconciler.loop.log_lines import Lines
from reconciler.loop.log_streams import SLOW_POLL, Logs, Say
from reconciler.loop.lookup import (
    Wanted,
    is_next_attempt,
    members_named,
    parts_wanted,
    sent_parts,
    started_from_standby,
)
from reconciler.loop.workspace import Workspace


class LogPrinter:
    def __init__(self, workspace: Workspace, wanted: Wanted, write: Callable[[bytes], object], say: Say) -> None:
        self._workspace, self._wanted, self._lines, self._say = workspace, wanted, Lines(write), say
        self._is_sweep = False
        self._streams: list[Future[None]] = []
        self._problems: list[str] = []
        self.is_marked = False  # there are several logs, so each line says whose it is

    def run(self) -> None:
        run = self._wanted.run
        with ExitStack() as stack:
            for turn in count():
                with deployed(self._workspace) as here:
                    if turn == 0:
                        members = members_named(here, run)
                        left, self._is_sweep = members or [run], members is not None
                        adapters = self._workspace.connect_apart(here.applied, here.address)
                        stack.callback(adapters.hang_up)
                        stack.enter_context(closing(self._lines))
                    records = here.database.load(left)
                    found, logs = self._find(here, records, left), Logs(here.applied, records, adapters)
                left = [name for name, parts in found.items() if parts is None]
                for parts in filter(None, found.values()):
                    # All of one that has started since we came is new.
                    self._print(logs, parts, None if turn else self._wanted.tail)
                if not left:
                    break
                if turn == 0:
                    self._say(
                        f"Waiting for a pass to start {some_of(left)}; `reconciler explain {run}` says why none has."
                    )
                time.sleep(SLOW_POLL)
                for stream in filter(Future.done, self._streams):
                    stream.result()  # nobody may be reading any more
            for stream in self._streams:
                stream.result()
        if self._problems:
            raise ReconcilerError("\n".join(self._problems))

    def _find(self, here: Deployed, records: Records, names: list[str]) -> dict[str, list[Part] | None]:
        """None for a run that has yet to start, and is waited for."""
        started, found, lacking = started_from_standby(here, records, set(names)), {}, {}
        for name in names:
            try:
                found[name] = self._parts_of(here, records, name, started.get(name, []))
            except ReconcilerError as error:
                if not self._is_sweep:
                    raise
                lacking[name] = str(error)
        if lacking and not (found or self.is_marked):
            raise ReconcilerError(f"no member of {self._wanted.run} has such a log: {next(iter(lacking.values()))}")
        if lacking:
            self._say(f"There is no such log of {some_of([*lacking])}.")
        return found

    def _parts_of(self, here: Deployed, records: Records, run: str, started: list[Job]) -> list[Part] | None:
        wanted = self._wanted._replace(run=run, all_ranks=self._wanted.all_ranks or self._is_sweep)
        record, may_wait = records.runs.get(run), wanted.follow and not started
        if may_wait and record and record.phase == "waiting" and is_next_attempt(wanted.attempt, record):
            return None
        parts, every = parts_wanted(here, records, wanted, started)
        if may_wait and _is_starting(None if wanted.attempt else record, parts):
            return None
        sent = sent_parts(here, records, run, started, parts)
        if len(parts) < len(every) and not wanted.is_of_one:
            self._say(f"This is one of {len(every)} logs; --all-ranks prints them all.")
        return sent

    def _print(self, logs: Logs, parts: list[Part], tail: int | None) -> None:
        for part in parts:
            words = (self._is_sweep and part.job.label.run, len(parts) > 1 and part.name)
            mark = " ".join(word for word in words if word)
            self.is_marked |= bool(mark)
            copy = partial(self._copy, logs, part, tail, mark)
            if mark and self._wanted.follow and part.job.live:
                self._streams.append(in_background(copy))
            else:
                copy()

    def _copy(self, logs: Logs, part: Part, tail: int | None, mark: str) -> None:
        """One that cannot be read does not keep back the others."""
        try:
            self._lines.copy(logs.read(part, self._wanted.follow, tail, self._say), mark)
        except ReconcilerError as error:
            self._problems.append(f"{mark}: {error}" if mark else str(error))


def _is_starting(record: RunRecord | None, parts: list[Part]) -> bool:
    if record and record.phase == "waiting":
        return not (parts and record.scheduled)
    return any(part.job.phase == "assigned" for part in parts)
