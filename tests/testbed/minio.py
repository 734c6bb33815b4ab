"""A real S3 server, which checks signatures and the conditions on a write."""

import os
import uuid

import boto3

from tests.programs import program
from tests.testbed.processes import Daemon, eventually, free_port


class Minio(Daemon):
    """`env` sends only S3 calls here, with the keys that it accepts."""

    secret = "s3cret-of-the-bucket"

    def __init__(self, folder, host="127.0.0.1"):
        address = f"{host}:{free_port(host)}"
        self.url = f"http://{address}"
        self.env = {"AWS_ENDPOINT_URL_S3": self.url, "AWS_ACCESS_KEY_ID": "team", "AWS_SECRET_ACCESS_KEY": self.secret}
        variables = {
            "HOME": str(folder),
            "PATH": os.environ["PATH"],
            "MINIO_ROOT_USER": "team",
            "MINIO_ROOT_PASSWORD": self.secret,
            **dict.fromkeys(("MINIO_UPDATE", "MINIO_CALLHOME_ENABLE", "MINIO_BROWSER"), "off"),
        }
        super().__init__([program("minio"), "server", folder / "data", "--address", address], folder / "log", variables)
        self._client = boto3.Session("team", self.secret).client("s3", endpoint_url=self.url)
        eventually(lambda: f"API: {self.url}" in self.output(), self.output)

    def create(self):
        """The location of a state in a new bucket."""
        bucket = f"state-{uuid.uuid4().hex}"
        self._client.create_bucket(Bucket=bucket)
        return f"s3://{bucket}/team/state"
