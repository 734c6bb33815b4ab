"""Objects in S3, or in anything that speaks its API."""

import base64
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import ClientError

from reconciler.artifacts.archive import CHUNK, PART
from reconciler.artifacts.bucket import SMALL, Bucket, chunks_from
from reconciler.artifacts.errors import BadObject, StoreFailed
from reconciler.artifacts.objects import URL_LIFETIME, Advance, Listed, SignedPut

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_CONFIG = Config(
    connect_timeout=10,
    read_timeout=60,
    retries={"mode": "standard", "total_max_attempts": 2},
    signature_version="s3v4",
    max_pool_connections=64,
)
_DELETES_AT_ONCE = 1000
# Ranges that come side by side wait in memory for their turn, so only one download at a time has them.
_RANGES = TransferConfig(io_chunksize=CHUNK, max_io_queue=8)
_in_ranges = threading.Lock()


class S3Objects(Bucket):
    _made: "S3Client | None" = None
    _signing: "S3Client | None" = None

    def read(self, key: str) -> bytes | None:
        with self._calling("read", key) as name:
            try:
                return self._client().get_object(Bucket=self._name, Key=name)["Body"].read()
            except self._client().exceptions.NoSuchKey:
                return None

    def write(self, key: str, data: bytes) -> None:
        with self._calling("write", key) as name:
            self._client().put_object(Bucket=self._name, Key=name, Body=data)

    def checksum(self, key: str) -> str | None:
        with self._calling("read", key) as name:
            try:
                metadata = self._client().head_object(Bucket=self._name, Key=name)["Metadata"]
            except ClientError as error:
                if error.response["Error"]["Code"] == "404":
                    return None
                raise
        return {name.lower(): value for name, value in metadata.items()}.get("sha256")

    def upload(self, key: str, chunks: Iterable[bytes], checksum: str) -> None:
        # In one request, as a multipart upload that a crash cut short would be paid for and never seen.
        whole = TransferConfig(multipart_threshold=2 * PART, use_threads=False)
        with self._spooled(chunks) as file, self._calling("write", key) as name:
            self._client().upload_fileobj(file, self._name, name, {"Metadata": {"sha256": checksum}}, Config=whole)

    def download(self, key: str, size: int, advance: Advance) -> Iterator[bytes]:
        # Only a GET tells a missing object from a missing bucket.
        in_ranges = size > SMALL and self.checksum(key) is not None and _in_ranges.acquire(blocking=False)
        with self._calling("read", key) as name:
            try:
                if in_ranges:
                    fetch = partial(self._client().download_fileobj, self._name, name, Config=_RANGES)
                    yield from chunks_from(fetch, advance)
                    return
                with closing(self._client().get_object(Bucket=self._name, Key=name)["Body"]) as body:
                    for chunk in body.iter_chunks(CHUNK):
                        advance(len(chunk))
                        yield chunk
            except self._client().exceptions.NoSuchKey:
                raise BadObject("it is missing") from None
            finally:
                if in_ranges:
                    _in_ranges.release()

    def list(self, prefix: str) -> Iterator[Listed]:
        with self._calling("list", prefix) as name:
            for page in self._client().get_paginator("list_objects_v2").paginate(Bucket=self._name, Prefix=name):
                for one in page.get("Contents", ()):
                    yield Listed(one["Key"].removeprefix(self._prefix), one["Size"], one["LastModified"].timestamp())

    def delete(self, keys: Sequence[str]) -> None:
        for start in range(0, len(keys), _DELETES_AT_ONCE):
            batch = keys[start : start + _DELETES_AT_ONCE]
            with self._calling("delete", batch[0]):
                reply = self._client().delete_objects(
                    Bucket=self._name, Delete={"Objects": [{"Key": self._prefix + key} for key in batch]}
                )
            for error in reply.get("Errors", ()):
                raise StoreFailed(
                    f"cannot delete s3://{self._name}/{error['Key']}: {error['Message']}; check the rights"
                )

    def sign_put(self, key: str, checksum: str) -> SignedPut:
        encoded = base64.b64encode(bytes.fromhex(checksum)).decode()
        url = self._sign("put_object", key, ChecksumSHA256=encoded, Metadata={"sha256": checksum})
        return SignedPut(url, {"x-amz-checksum-sha256": encoded, "x-amz-meta-sha256": checksum})

    def _sign_get(self, key: str) -> str:
        return self._sign("get_object", key)

    def _sign(self, method: str, key: str, **more: object) -> str:
        with self._calling("sign a URL for", key) as name:
            return self._signer().generate_presigned_url(
                method, {"Bucket": self._name, "Key": name, **more}, URL_LIFETIME
            )

    def _client(self) -> "S3Client":
        with self._lock:
            self._made = self._made or boto3.Session().client("s3", config=_CONFIG)
            return self._made

    def _signer(self) -> "S3Client":
        """The SDK follows a bucket to its region, but a host with a URL cannot."""
        with self._lock:
            if self._signing is None:
                try:
                    headers = self._client().head_bucket(Bucket=self._name)["ResponseMetadata"]["HTTPHeaders"]
                except ClientError as error:
                    headers = error.response["ResponseMetadata"]["HTTPHeaders"]
                region = headers.get("x-amz-bucket-region")
                is_elsewhere = region and region != self._client().meta.region_name
                self._signing = boto3.Session().client("s3", region, config=_CONFIG) if is_elsewhere else self._client()
            return self._signing
