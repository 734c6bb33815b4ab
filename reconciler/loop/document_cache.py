"""What recent commits' documents came to, kept on disk. Losing it costs only time."""

import hashlib
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from reconciler.backends.registry import BUILT_IN
from reconciler.files import trim_folder
from reconciler.spec.loaded import Loaded
from reconciler.spec.parsed import dump_parsed, load_parsed

_MOST_FILES, _MOST_BYTES = 16, 64 * 2**20


def _sources(folder: str) -> Iterator[str]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                yield entry.path
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)


def _installed_packages() -> Iterator[str]:
    """Each has a folder of metadata, which an upgrade makes anew."""
    for folder in filter(os.path.isdir, sys.path):
        yield from sorted(os.path.join(folder, name) for name in os.listdir(folder) if name.endswith("-info"))


def code_stamp(package: Path) -> str | None:
    """Changes with any edit of our code, and with any package that comes or goes. None if that cannot be told."""
    try:
        files = [(path, os.stat(path)) for path in (*sorted(_sources(str(package))), *_installed_packages())]
    except OSError:
        return None
    seen = [(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for path, status in files]
    return hashlib.sha256(repr((sys.version, seen)).encode()).hexdigest()


# Taken at the start, as a `watch` goes on with its old code after an upgrade.
_CODE = code_stamp(Path(__file__).parents[1])


class DocumentCache:
    """For one commit, read from one folder. `state` is the location chosen in place of the settings' own."""

    def __init__(self, cache: Path, commit: str, folder: str, state: str | None) -> None:
        self._key = hashlib.sha256(ascii((_CODE, commit, folder, state)).encode()).hexdigest().encode()
        self._path = cache / "documents" / self._key[:32].decode()

    def read(self) -> Loaded | None:
        try:
            checksum, _, body = self._path.read_bytes().partition(b"\n")
            return load_parsed(body, dict(BUILT_IN)) if checksum == self._checksum(body) else None
        except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
            return None

    def write(self, loaded: Loaded) -> None:
        has_secret = any(problem.code == "literal-secret" for problem in loaded.problems)
        if _CODE is None or (desired := loaded.desired) is None or has_secret:
            return
        # A plugin has a say in how documents are read, and can change unseen. Its options may be secrets, too.
        if desired.settings.plugins or desired.backends != BUILT_IN:
            return
        with suppress(OSError, TypeError):
            body = dump_parsed(loaded, desired)
            # In place, and with no wait for the disk, as the checksum tells of a file that is not whole.
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(self._path, "wb", opener=partial(os.open, mode=0o600)) as file:
                file.writelines((self._checksum(body), b"\n", body))
            trim_folder(self._path.parent, max_files=_MOST_FILES, max_bytes=_MOST_BYTES)

    def _checksum(self, body: bytes) -> bytes:
        return b"%s %d" % (self._key, zlib.crc32(body))
