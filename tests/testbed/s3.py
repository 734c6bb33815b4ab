"""moto's S3 on loopback."""

import threading
import uuid

from werkzeug.wrappers import Response

from tests.testbed.web import WebServer


class S3(WebServer):
    """`env` sends only S3 calls here, so it combines with another endpoint for EC2."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app

        self._moto = create_backend_app("s3")
        self._lock = threading.Lock()  # moto checks a condition and writes in two steps; S3 does it in one
        super().__init__()
        self.env = {
            "AWS_ENDPOINT_URL_S3": self.url,
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def create(self):
        """The location of a state in a new bucket."""
        bucket = f"state-{uuid.uuid4().hex}"
        assert self._moto.test_client().put(f"/{bucket}").status_code == 200
        return f"s3://{bucket}/team/state"

    def answer(self, request):
        with self._lock:
            return Response.from_app(self._moto, request.environ, buffered=True)
