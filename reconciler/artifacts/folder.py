"""Objects as files in a folder of the machine that makes the passes."""

import fcntl
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

from reconciler.artifacts.archive import CHUNK, checksum_of
from reconciler.artifacts.errors import BadObject, StoreFailed
from reconciler.artifacts.objects import Advance, Listed
from reconciler.files import sync_folder


def _claimed(draft: Path) -> IO[bytes]:
    """Each key has one draft, so the next upload takes over what a killed one left."""
    while True:
        file = os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o666), "wb")
        with suppress(OSError):  # some file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        with suppress(FileNotFoundError):  # whoever had the lock has finished with this file
            if os.path.samestat(draft.stat(), os.fstat(file.fileno())):
                return file
        file.close()


def _make_folder(folder: Path) -> None:
    """A file that was synced is still lost in a power cut if the name of a new folder above it was not."""
    missing = [one for one in (folder, *folder.parents) if not one.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    for one in missing:
        sync_folder(one.parent)


class FolderObjects:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, key: str) -> bytes | None:
        with self._using("read", key) as path, suppress(FileNotFoundError):
            return path.read_bytes()
        return None

    def write(self, key: str, data: bytes) -> None:
        self.upload(key, [data], "")

    def checksum(self, key: str) -> str | None:
        with self._using("read", key) as path, suppress(FileNotFoundError), path.open("rb") as file:
            return checksum_of(iter(partial(file.read, CHUNK), b""))
        return None

    def upload(self, key: str, chunks: Iterable[bytes], checksum: str) -> None:
        """Others may share the folder, so the umask decides who can read it."""
        with self._using("write", key) as path:
            _make_folder(path.parent)
            with _claimed(draft := path.with_name(f"{path.name}.draft")) as file:
                try:
                    file.writelines(chunks)
                    file.truncate()
                    os.fsync(file.fileno())
                    draft.replace(path)
                except BaseException:
                    draft.unlink(missing_ok=True)
                    raise
            sync_folder(path.parent)

    def download(self, key: str, size: int, advance: Advance) -> Iterator[bytes]:
        with self._using("read", key) as path:
            if self._folder.is_dir() and not path.exists():
                raise BadObject("it is missing")
            with path.open("rb") as file:
                while chunk := file.read(CHUNK):
                    advance(len(chunk))
                    yield chunk

    def list(self, prefix: str) -> Iterator[Listed]:
        with self._using("list", prefix) as path, suppress(FileNotFoundError):
            for entry in os.scandir(path):
                with suppress(FileNotFoundError):
                    yield Listed(prefix + entry.name, entry.stat().st_size, entry.stat().st_mtime)

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with self._using("delete", key) as path:
                path.unlink(missing_ok=True)

    def sign_put(self, key: str, checksum: str) -> None:
        """No host can reach a folder by itself."""

    def sign_get(self, key: str) -> None:
        """The same."""

    @contextmanager
    def _using(self, verb: str, key: str) -> Iterator[Path]:
        try:
            yield self._folder / key
        except OSError as error:
            cause = error.strerror or error
            raise StoreFailed(
                f"cannot {verb} {key} in the artifact store {self._folder}: {cause}; check its room and its rights"
            ) from None
