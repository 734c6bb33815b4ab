"""One object that can be replaced only by someone who knows its current version."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from reconciler.state.errors import StoreError

# Long enough to outlast Google's limit of one write a second to an object.
_PAUSES = (0.2, 1.0, 2.0)
BUCKET_ADVICE = "check `state` in the settings, the credentials' rights and the network"


class Stored(NamedTuple):
    data: bytes
    version: str


class Store(Protocol):
    @property
    def where(self) -> str:
        """Names it in messages."""

    def read(self) -> Stored | None:
        """None only if it definitely does not exist. Any other failure is a StoreError."""

    def write(self, data: bytes, expected: str | None) -> str:
        """Replaces version `expected`, or creates the object if that is None, and returns the new version.

        Raises StoreError for a lost race and a lost reply alike; `swap` tells them apart. No two writers may send the
        same `data`.
        """


class Bucket(Store, Protocol):
    """Also keeps plain objects beside its own, named by what they add to its key."""

    def read(self, suffix: str = "") -> Stored | None: ...

    def put(self, suffix: str, data: bytes) -> None: ...


class Conflict(Exception):
    """Someone else's write came first."""

    def __init__(self, found: Stored | None) -> None:
        super().__init__()
        self.found = found


def swap(store: Store, data: bytes, expected: str | None, sleep: Callable[[float], None]) -> str:
    """Writes, and after any failure reads back to learn what really happened."""
    pauses = list(_PAUSES)
    while True:
        try:
            return store.write(data, expected)
        except StoreError:
            with suppress(StoreError):
                found = store.read()
                if found and found.data == data:
                    return found.version
                if (found.version if found else None) != expected:
                    raise Conflict(found) from None
            if not pauses:
                raise
        sleep(pauses.pop(0))
