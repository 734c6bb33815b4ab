"""A state in the home folder: one SQLite file, replaced whole, behind a lock that dies with its holder."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reconciler.errors import LeaseLost
from reconciler.files import replace_file
from reconciler.state.codec import decode, encode
from reconciler.state.errors import StoreError, file_error
from reconciler.state.holder import WAIT, Holder, locked, this_process


def read_file(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        if dangling := next((link for link in (path, *path.parents) if link.is_symlink() and not link.exists()), None):
            raise StoreError(
                f"cannot read {path}: {dangling} is a link to something that is not there",
                "mount the disk that it leads to, or mend the link",
            ) from None
        return None
    except OSError as error:
        raise file_error("read", path, error) from None


class LockedFile:
    def __init__(self, path: Path, lock: Path, descriptor: int) -> None:
        self.where = str(path)
        self.released = False
        self._path = path
        self._lock = lock
        self._locked = os.fstat(descriptor)

    def read(self) -> bytes | None:
        return read_file(self._path)

    def write(self, data: bytes) -> None:
        self.check()
        try:
            replace_file(self._path.resolve(), data)
        except OSError as error:
            raise _unwritable(self._path, error) from None

    def hold(self) -> None:
        self.check()

    def check(self) -> None:
        # Once the file is deleted, another pass can lock a new one of the same name.
        with suppress(OSError):
            if not self.released and os.path.samestat(self._locked, self._lock.stat()):
                return
        raise LeaseLost(f"this pass no longer holds {self._lock}, so it changes nothing more")


@contextmanager
def lock_file(path: Path, operation: str, timeout: float, advice: str = WAIT) -> Iterator[LockedFile]:
    """`advice` is for when another process has it."""
    lock = path.with_suffix(".lock")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise _unwritable(path, error) from None
    keeper = LockedFile(path, lock, descriptor)
    try:
        _acquire(descriptor, path, timeout, advice)
        with suppress(OSError):  # neither is worth failing for
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, encode(Holder(this_process(), operation, time.time())).encode(), 0)
            for draft in path.parent.glob(f".{path.name}.*"):  # left by a pass that was killed while saving
                draft.unlink()
        yield keeper
    finally:
        keeper.released = True
        os.close(descriptor)


def _acquire(descriptor: int, path: Path, timeout: float, advice: str) -> None:
    deadline = time.monotonic() + timeout
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                raise locked(str(path), _holder(descriptor), time.time(), advice) from None
        except OSError as error:
            raise StoreError(f"cannot lock {path}: {error.strerror}", "put RECONCILER_HOME on a local disk") from None
        time.sleep(0.05)


def _holder(descriptor: int) -> Holder | None:
    try:
        return decode(Holder, [os.pread(descriptor, 4096, 0).decode()])[0]
    except (OSError, ValueError):
        return None


def _unwritable(path: Path, error: OSError) -> StoreError:
    return StoreError(f"{file_error('write', path, error)}. What was saved before is intact")
