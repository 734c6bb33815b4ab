"""Bytes that may be too many to hold in memory, such as a job's checkout."""

import hashlib
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import IO

SMALL = 2**20  # bytes that are not worth a file of their own
_CHUNK = 2**18
_loading = threading.Lock()


class Content(ABC):
    """Any thread may read it, any number of times."""

    id: str  # the same only for contents that can stand in for each other

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[bytes]:
        """Its bytes, a chunk at a time."""

    def __bytes__(self) -> bytes:
        return b"".join(self)

    def loaded(self) -> bytes:
        """One copy in memory, however many ask for it."""
        with _loading:
            return self._loaded

    @cached_property
    def _loaded(self) -> bytes:
        return bytes(self)


class InMemory(Content):
    def __init__(self, data: bytes, known_as: str | None = None) -> None:
        self._data, self.id = data, known_as or hashlib.sha256(data).hexdigest()

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[bytes]:
        return (self._data[start : start + _CHUNK] for start in range(0, len(self._data), _CHUNK))


class Spool:
    """An open file that holds contents. It is closed once none of them is in use, and may be deleted before."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = file.fileno()
        weakref.finalize(self, file.close)

    def end(self) -> int:
        return os.fstat(self._descriptor).st_size

    def write(self, data: bytes) -> None:
        """One thread at a time. A write that fails harms nothing that was there."""
        while data:
            data = data[os.pwrite(self._descriptor, data, self.end()) :]

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, start)


class Spooled(Content):
    def __init__(self, spool: Spool, start: int, size: int, known_as: str) -> None:
        self._spool, self._start, self._size, self.id = spool, start, size, known_as

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[bytes]:
        for done in range(0, self._size, _CHUNK):
            size = min(_CHUNK, self._size - done)
            if len(chunk := self._spool.read(self._start + done, size)) < size:
                raise OSError("a file in the cache was cut short while it was read")
            yield chunk


def scratch_file(folder: Path) -> IO[bytes]:
    """In the folder if that can be written, as the system's own for temporary files may be in memory."""
    import tempfile  # slow, and `plan` has no use for it

    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=folder)
    except OSError:
        return tempfile.TemporaryFile()


def new_spool(folder: Path) -> Spool:
    return Spool(scratch_file(folder))


def open_content(path: Path, known_as: str) -> Content:
    """What the file holds now, even if it is then deleted or replaced."""
    spool = Spool(path.open("rb"))
    content = Spooled(spool, 0, spool.end(), known_as)
    # A process may have few files open, and a pass may take many small checkouts.
    return content if len(content) > SMALL else InMemory(bytes(content), known_as)
