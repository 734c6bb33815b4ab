"""The fake's resources, their listings, and the operations that change them."""

import itertools
import re
import uuid
from collections import Counter
from datetime import UTC, datetime

from tests.testbed.gcp.wire import LINK, NAME, ApiError, matches, not_found, require


class Store:
    def __init__(self):
        self.resources = {}  # by path, as GCP would show them
        self.page_size = 500
        self.honours_request_ids = True  # for how long the real one does is not documented
        self.held = set()  # types of operation that do not finish until they are taken out of here
        self.failing = {}  # by operation type: the ApiError in which the next one ends
        self.hidden = Counter()  # by path: how many more listings leave it out
        self._unfinished = []
        self._serial = itertools.count(1)

    def add(self, path, **fields):
        parts = path.split("/")
        resource = fields | {
            "name": parts[-1],
            "selfLink": LINK + path,
            "creationTimestamp": datetime.now(UTC).isoformat(timespec="milliseconds"),
        }
        if parts[2] in ("zones", "regions") and len(parts) > 4:
            resource[parts[2][:-1]] = LINK + "/".join(parts[:4])
        self.resources[path] = resource
        return resource

    def get(self, path):
        path = path.removeprefix(LINK)
        if path not in self.resources:
            raise not_found(path)
        return self.resources[path]

    def remove(self, link):
        self.resources.pop(link.removeprefix(LINK), None)

    def all(self, collection):
        return [resource for path, resource in self.resources.items() if path.split("/")[-2] == collection]

    def require_new(self, call):
        require(re.fullmatch(NAME, call.body.get("name", "")), "Invalid value for field 'resource.name'")
        if call.path in self.resources:
            raise ApiError(409, "alreadyExists", f"The resource '{call.path}' already exists")

    def fingerprint(self):
        return f"print{next(self._serial)}"

    def pages(self, call, skip=lambda resource: False):
        prefix = f"{LINK}projects/{call.project}/" if call.scope == "aggregated" else f"{LINK}{call.folder}/"
        found = [
            resource
            for resource in self.all(call.collection)
            if resource["selfLink"].startswith(prefix) and matches(resource, call.query.get("filter"))
        ]
        shown = [resource for resource in found if self.hidden[resource["selfLink"]] <= 0 and not skip(resource)]
        if "pageToken" not in call.query:
            self.hidden.subtract(resource["selfLink"] for resource in found if self.hidden[resource["selfLink"]] > 0)
        chunks = [shown[start : start + self.page_size] for start in range(0, len(shown), self.page_size)] or [[]]
        return [{"items": _by_scope(call, chunk) if call.scope == "aggregated" else chunk} for chunk in chunks]

    def earlier(self, call):
        request_id = call.query.get("requestId")
        if request_id is None:
            return None
        require(_is_uuid(request_id), "Invalid value for field 'requestId'")
        same = (found for found in self.all("operations") if found.get("clientOperationId") == request_id)
        return next(same, None) if self.honours_request_ids else None

    def note(self, path, kind):
        """Records an operation on the resource at `path`."""
        scope = "/".join(path.split("/")[:-2])
        name = f"operation-{next(self._serial)}"
        return self.add(f"{scope}/operations/{name}", operationType=kind, targetLink=LINK + path, status="DONE")

    def operate(self, call, kind, work):
        """The answer always says RUNNING, so a failure shows only to a client that asks again."""
        operation = self.note(call.path, kind)
        operation["status"] = "RUNNING"
        if "requestId" in call.query:
            operation["clientOperationId"] = call.query["requestId"]
        self._unfinished.append((operation, work))
        return dict(operation)

    def advance(self, also_held=()):
        for operation, work in list(self._unfinished):
            if operation["operationType"] in {*self.held, *also_held}:
                continue
            self._unfinished.remove((operation, work))
            try:
                if error := self.failing.pop(operation["operationType"], None):
                    raise error
                work()
            except ApiError as error:
                code = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", error.reason).upper()
                operation["error"] = {"errors": [{"code": code, "message": error.message}]}
                operation["httpErrorStatusCode"] = error.status
            operation["status"] = "DONE"


def page_of(pages, call):
    number = int(call.query.get("pageToken", 0))
    page = pages[number] if number < len(pages) else {}
    return page | ({"nextPageToken": str(number + 1)} if number + 1 < len(pages) else {})


def _by_scope(call, resources):
    scopes = {"zones/asia-east1-a": {"warning": {"code": "NO_RESULTS_ON_PAGE"}}}
    for resource in resources:
        scope = "/".join(resource["selfLink"].removeprefix(LINK).split("/")[2:-2])
        scopes.setdefault(scope, {}).setdefault(call.collection, []).append(resource)
    return scopes


def _is_uuid(text):
    try:
        return uuid.UUID(text).int != 0 and str(uuid.UUID(text)) == text
    except ValueError:
        return False
