"""As much of Google Cloud Storage's JSON API as the real client needs to download and upload."""

import base64
import itertools
import json
import re
import threading
import uuid

import google_crc32c
from werkzeug.wrappers import Response

from tests.testbed.web import WebServer


class Gcs(WebServer):
    def __init__(self):
        self.buckets = {}  # bucket, then object name, to data and generation
        self._uploads = {}
        self._generations = itertools.count(1_700_000_000_000_000)
        self._lock = threading.Lock()
        super().__init__()
        self.env = {"STORAGE_EMULATOR_HOST": self.url}

    def create(self):
        """The location of a state in a new bucket."""
        bucket = f"state-{uuid.uuid4().hex}"
        self.buckets[bucket] = {}
        return f"gs://{bucket}/team/state"

    def answer(self, request):
        route = re.fullmatch(r"/(download|upload)/storage/v1/b/([^/]+)/o/?(.*)", request.path)
        if not route:
            return _error(403, "Only objects may be read and written.")
        direction, bucket, name = route.groups()
        if bucket not in self.buckets:
            return _error(404, "The specified bucket does not exist.")
        with self._lock:
            return self._download(bucket, name) if direction == "download" else self._upload(bucket, request)

    def _download(self, bucket, name):
        if name not in self.buckets[bucket]:
            return Response(f"No such object: {bucket}/{name}", 404)
        data, generation = self.buckets[bucket][name]
        return Response(data, headers={"X-Goog-Generation": generation, "X-Goog-Hash": f"crc32c={_checksum(data)}"})

    def _upload(self, bucket, request):
        condition = request.args.get("ifGenerationMatch", type=int)
        if upload := request.args.get("upload_id"):
            return self._store(bucket, *self._uploads.pop(upload), request.get_data())
        if request.args["uploadType"] == "resumable":
            upload = uuid.uuid4().hex
            self._uploads[upload] = request.json["name"], condition
            return Response(headers={"Location": f"{request.base_url}?upload_id={upload}"})
        parts = request.get_data().split(b"--" + re.search(r'boundary="(.*)"', request.content_type)[1].encode())
        details, data = (part.partition(b"\r\n\r\n")[2][:-2] for part in parts[1:3])
        return self._store(bucket, json.loads(details)["name"], condition, data)

    def _store(self, bucket, name, condition, data):
        if condition not in (None, self.buckets[bucket].get(name, (b"", 0))[1]):
            return _error(412, "At least one of the pre-conditions you specified did not hold.")
        generation = next(self._generations)
        self.buckets[bucket][name] = data, generation
        return _json(200, {"bucket": bucket, "name": name, "generation": str(generation), "crc32c": _checksum(data)})


def _checksum(data):
    return base64.b64encode(google_crc32c.Checksum(data).digest()).decode()


def _json(status, body):
    return Response(json.dumps(body), status, content_type="application/json")


def _error(status, message):
    return _json(status, {"error": {"code": status, "message": message}})
