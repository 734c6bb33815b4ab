"""Passes that one process makes one after another, holding nothing in between."""

import gc
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from reconciler.errors import ReconcilerError, StateLocked
from reconciler.loop.one_pass import PassResult
from reconciler.loop.workspace import Workspace
from reconciler.state.errors import StoreError

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 15.0
# Passes in a row that it outlasts without its store: a minute's worth, or five once it has slowed down.
_OUTAGES = 20
# In passes. To free memory takes about as long as one.
_FREE_EVERY = 5


@dataclass(slots=True)
class Series:
    workspace: Workspace
    result: PassResult  # of the last pass that could be made
    pause: float = FIRST_PAUSE  # before the next: short after a change, and longer while there is none
    missed: ReconcilerError | None = None  # why the last pass could not be made
    _outages: int = 0
    _passes: int = 0

    def add(self, make_pass: Callable[[], PassResult]) -> None:
        commit = self.result.desired.commit
        try:
            self.result, self.missed, self._outages = make_pass(), None, 0
        except StateLocked as error:
            self.missed = error
        except StoreError as error:
            self.missed, self._outages = error, self._outages + 1
            if self._outages > _OUTAGES:
                raise
        # A call that fails is no change, or it would be made again ten times a second.
        changed = not self.missed and any(event.outcome == "done" for event in self.result.events)
        self.pause = FIRST_PAUSE if changed else min(self.pause * 1.3, LONGEST_PAUSE)
        if self.result.desired.commit != commit:
            self.workspace.forget()
        self._passes += 1
        if self._passes % _FREE_EVERY == 0:
            free_memory()


def free_memory() -> None:
    """The command lets the collector run very seldom, and SDK clients and connections are cycles."""
    import ctypes

    gc.collect()
    # glibc keeps what each thread has freed for that thread, and every pass has new ones.
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)
