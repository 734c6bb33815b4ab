"""An object in Google Cloud Storage, versioned by its generation."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from reconciler.state.errors import StoreError
from reconciler.state.stores.protocol import BUCKET_ADVICE, Stored

_TIMEOUT = (10, 20)  # to connect, and to hear back
_RETRY_SECONDS = 5
_LOG_IN = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"


class GcsStore:
    def __init__(self, bucket: str, key: str) -> None:
        self.where = f"gs://{bucket}/{key}"
        self._bucket_name = bucket
        self._key = key

    def read(self, suffix: str = "") -> Stored | None:
        from google.api_core.exceptions import NotFound

        with self._calling("read", suffix) as blob:
            try:
                data = blob.download_as_bytes(timeout=_TIMEOUT, retry=_brief_retry())
            except NotFound as error:
                if "No such object" in str(error):  # a missing bucket is a 404 too
                    return None
                raise
            return Stored(data, str(int(blob.generation)))

    def write(self, data: bytes, expected: str | None) -> str:
        with self._calling("write", "") as blob:
            _upload(blob, data, if_generation_match=int(expected or 0), retry=None)
            return str(blob.generation)

    def put(self, suffix: str, data: bytes) -> None:
        with self._calling("write", suffix) as blob:
            _upload(blob, data, retry=_brief_retry())

    @contextmanager
    def _calling(self, verb: str, suffix: str) -> Iterator[Any]:
        from google.auth.exceptions import DefaultCredentialsError

        try:
            yield self._bucket.blob(self._key + suffix)
        except Exception as error:  # the client, its auth library and requests have families of their own
            cause = str(error).partition(": ('Request failed")[0]
            advice = _LOG_IN if isinstance(error, DefaultCredentialsError) else BUCKET_ADVICE
            raise StoreError(f"cannot {verb} {self.where}{suffix}: {cause}", advice) from None

    @cached_property
    def _bucket(self) -> Any:
        from google.cloud.storage import Client

        return Client(project=None).bucket(self._bucket_name)


def _upload(blob: Any, data: bytes, **options: object) -> None:
    blob.cache_control = "no-store"
    blob.upload_from_string(data, content_type="application/octet-stream", timeout=_TIMEOUT, **options)


def _brief_retry() -> Any:
    """The client's own policy goes on for two minutes, which is longer than a lease."""
    from google.cloud.storage.retry import DEFAULT_RETRY

    return DEFAULT_RETRY.with_timeout(_RETRY_SECONDS)
