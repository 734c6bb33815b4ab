"""An object in S3, versioned by its ETag."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from reconciler.state.errors import StoreError
from reconciler.state.stores.protocol import BUCKET_ADVICE, Stored

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_LOG_IN = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


class S3Store:
    def __init__(self, bucket: str, key: str) -> None:
        self.where = f"s3://{bucket}/{key}"
        self._bucket = bucket
        self._key = key

    def read(self, suffix: str = "") -> Stored | None:
        with self._calling("read", suffix) as client:
            try:
                reply = client.get_object(Bucket=self._bucket, Key=self._key + suffix)
            except client.exceptions.NoSuchKey:
                return None
            return Stored(reply["Body"].read(), reply["ETag"])

    def write(self, data: bytes, expected: str | None) -> str:
        with self._calling("write", "") as client:
            if expected is None:
                return client.put_object(Bucket=self._bucket, Key=self._key, Body=data, IfNoneMatch="*")["ETag"]
            return client.put_object(Bucket=self._bucket, Key=self._key, Body=data, IfMatch=expected)["ETag"]

    def put(self, suffix: str, data: bytes) -> None:
        with self._calling("write", suffix) as client:
            client.put_object(Bucket=self._bucket, Key=self._key + suffix, Body=data)

    @contextmanager
    def _calling(self, verb: str, suffix: str) -> Iterator["S3Client"]:
        from botocore.exceptions import NoCredentialsError

        try:
            yield self._client
        except Exception as error:  # botocore, urllib3 and each credential provider have families of their own
            advice = _LOG_IN if isinstance(error, NoCredentialsError) else BUCKET_ADVICE
            raise StoreError(f"cannot {verb} {self.where}{suffix}: {error}", advice) from None

    @cached_property
    def _client(self) -> "S3Client":
        import boto3
        from botocore.config import Config

        config = Config(connect_timeout=10, read_timeout=20, retries={"mode": "standard", "total_max_attempts": 2})
        return boto3.Session().client("s3", config=config)
