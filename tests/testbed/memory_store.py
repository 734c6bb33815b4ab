"""A store and a clock for running the real lease with no server, thread or waiting."""

from contextlib import contextmanager

from reconciler.state.errors import StoreError
from reconciler.state.lease import Lease, Timing
from reconciler.state.session import Session
from reconciler.state.stores.protocol import Stored


class Clock:
    def __init__(self, time=1_000_000.0):
        self.time = time

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds

    def timing(self, skew=0):
        return Timing(60, lambda: self.time + skew, self.sleep)


class MemoryStore:
    where = "memory"

    def __init__(self):
        self.stored = None
        self.writes = 0
        self.mend()

    def mend(self):
        self.refuse_with, self.refuse_writes_with, self.replies_to_lose = None, None, 0

    def read(self):
        if self.refuse_with:
            raise StoreError("the store is down")
        return self.stored

    def write(self, data, expected):
        if self.refuse_with or self.refuse_writes_with:
            raise StoreError("the write was refused")
        if expected != (self.stored and self.stored.version):
            raise StoreError("the condition did not hold")
        self.writes += 1
        self.stored = Stored(data, str(self.writes))
        if self.replies_to_lose:
            self.replies_to_lose -= 1
            raise StoreError("no reply")
        return self.stored.version

    @contextmanager
    def session(self, clock, operation="apply"):
        """Like `write_state`. To play a pass that dies, use `Session(Lease(...))` and drop it."""
        lease = Lease(self, operation, clock.timing())
        try:
            yield Session(lease)
        finally:
            lease.release()
