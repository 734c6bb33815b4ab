"""The last output of finished jobs, and their samples, kept after their machines are gone."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from reconciler.files import replace_file, trim_folder
from reconciler.state.address import StateAddress
from reconciler.state.errors import file_error
from reconciler.state.local import read_file

if TYPE_CHECKING:
    from reconciler.state.stores.protocol import Bucket

KEPT_FILES = 5000
KEPT_BYTES = 512 * 2**20
TRIM_EVERY = 100


class LogArchive:
    """Beside a state in a bucket, else in the home folder: everyone who can clone could read it in git."""

    def __init__(self, address: StateAddress, kind: str = "log") -> None:
        self._address, self._kind = address, kind
        self._puts = 0

    def put(self, job_id: str, data: bytes) -> None:
        if self._bucket:
            self._bucket.put(self._suffix(job_id), data)
            return
        path = self._path(job_id)
        try:
            replace_file(path, data)
            if self._puts % TRIM_EVERY == 0:
                trim_folder(path.parent, max_files=KEPT_FILES, max_bytes=KEPT_BYTES)
        except OSError as error:
            raise file_error("write", path, error) from None
        self._puts += 1

    def get(self, job_id: str) -> bytes | None:
        if self._bucket is None:
            return read_file(self._path(job_id))
        found = self._bucket.read(self._suffix(job_id))
        return found.data if found else None

    @cached_property
    def _bucket(self) -> "Bucket | None":
        from reconciler.state.stores import open_bucket

        return open_bucket(self._address)

    def _suffix(self, job_id: str) -> str:
        """Under one prefix, which is what a bucket's policy allows."""
        return f".logs/{self._file_name(job_id)}"

    def _path(self, job_id: str) -> Path:
        return self._address.home / f"{self._kind}s" / self._file_name(job_id)

    def _file_name(self, job_id: str) -> str:
        return f"{quote(job_id, safe='')}.{self._kind}"
