"""What S3 and Google Cloud Storage share: their SDKs upload from a file, and download into one."""

import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from reconciler.artifacts.archive import CHUNK
from reconciler.artifacts.errors import ArtifactError, StoreFailed
from reconciler.artifacts.objects import URL_LIFETIME, Advance
from reconciler.background import in_background
from reconciler.content import scratch_file
from reconciler.errors import ReconcilerError

SMALL = 8 * 2**20  # bytes that go in one request
_uploads = threading.BoundedSemaphore(4)


class Bucket(ABC):
    def __init__(self, location: str, scratch: Path) -> None:
        self.location, self._scratch = location, scratch
        self._name, _, prefix = location.partition("://")[2].partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._lock = threading.RLock()
        self._urls: dict[str, str | None] = {}
        self._urls_since = 0.0

    def sign_get(self, key: str) -> str | None:
        """Jobs that start together share them, as one input may be thousands of objects."""
        with self._lock:
            if abs(time.time() - self._urls_since) > URL_LIFETIME / 12:
                self._urls, self._urls_since = {}, time.time()
            if key not in self._urls:
                self._urls[key] = self._sign_get(key)
            return self._urls[key]

    @abstractmethod
    def _sign_get(self, key: str) -> str | None: ...

    @contextmanager
    def _calling(self, verb: str, key: str) -> Iterator[str]:
        """Gives the key in the bucket."""
        try:
            yield self._prefix + key
        except ReconcilerError:
            raise
        except Exception as error:  # each SDK, its HTTP client and its credential providers have families of their own
            cause = str(error).partition(": ('Request failed")[0].rstrip(". ")
            raise StoreFailed(
                f"cannot {verb} {key} in the artifact store {self.location}: {cause}; "
                "check the bucket in the settings, and the credentials"
            ) from None

    @contextmanager
    def _spooled(self, chunks: Iterable[bytes]) -> Iterator[IO[bytes]]:
        with _uploads, scratch_file(self._scratch) as file:
            try:
                file.writelines(chunks)
                file.flush()
            except OSError as error:
                raise ArtifactError(
                    f"cannot write in {self._scratch}, on the way to {self.location}: {error}; make room there"
                ) from None
            file.seek(0)
            yield file


class _Pipe:
    """A file whose writer waits for its reader."""

    def __init__(self) -> None:
        self.chunks: queue.Queue[bytes] = queue.Queue(4)
        self.is_abandoned = False
        self._pending = bytearray()

    def write(self, data: bytes) -> int:
        self._pending += data
        if len(self._pending) >= CHUNK:
            self.pass_on()
        return len(data)

    def pass_on(self) -> None:
        chunk, self._pending = bytes(self._pending), bytearray()
        while not self.is_abandoned:
            with suppress(queue.Full):
                return self.chunks.put(chunk, timeout=0.1)
        raise BrokenPipeError


def chunks_from(download_into: Callable[[Any], None], advance: Advance) -> Iterator[bytes]:
    pipe = _Pipe()

    def download() -> None:
        try:
            download_into(pipe)
        finally:
            pipe.pass_on()
            pipe.pass_on()  # an empty one marks the end

    done = in_background(download)
    try:
        while chunk := pipe.chunks.get():
            advance(len(chunk))
            yield chunk
        done.result()
    finally:
        pipe.is_abandoned = True
