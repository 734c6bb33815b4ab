"""Files that several processes use at once."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def replace_file(path: Path, data: bytes) -> None:
    """Readers, and whoever comes after a crash or a full disk, see the old content or the new. Only we can read it."""
    import tempfile  # slow, and `plan` seldom writes

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    except BaseException:
        Path(draft).unlink(missing_ok=True)
        raise
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    with suppress(OSError):  # some file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def exclusively(path: Path) -> Iterator[None]:
    """Waits for other threads and processes that name the same lock file."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def trim_folder(folder: Path, *, max_files: int, max_bytes: int) -> None:
    """Removes the oldest files beyond either limit, but never the newest or a hidden one."""
    found = []
    for entry in os.scandir(folder):
        with suppress(FileNotFoundError):
            if not entry.name.startswith("."):
                found.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for place, (_, size, path) in enumerate(sorted(found, reverse=True)):
        total += size
        if place and (place >= max_files or total > max_bytes):
            Path(path).unlink(missing_ok=True)
