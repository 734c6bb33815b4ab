"""RunPod's REST API, version 2."""

import re
from typing import Any
from urllib.parse import quote

import requests

from reconciler.backends.failures import CallFailed
from reconciler.backends.http_api import ErrorReply, HttpApi
from reconciler.backends.pacing import Clock, Pacer
from reconciler.core.model.outcomes import RefusalKind, Refused, Unknown

Item = dict[str, Any]

_PAUSES = (1, 3, 8)
_KINDS: dict[int, RefusalKind] = {401: "denied", 402: "balance", 403: "denied", 409: "busy", 429: "throttled"}
_NO_STOCK = "no (longer any )?instances|not have the resources|not enough free|could not find any pods"
# A 400 has no code, so only its words tell these from a broken rule.
_WORDS: dict[RefusalKind, str] = {
    "balance": "balance|funds|spend(ing)? limit",
    "quota": "quota|concurrency",
    "stock-out": f"{_NO_STOCK}|capacity|could not be placed",
}
_REMEDIES: dict[RefusalKind, str] = {
    "denied": "check RUNPOD_API_KEY and its permissions",
    "balance": "add credit, or raise the spending limit",
}


class Api:
    def __init__(self, clock: Clock | None = None) -> None:
        self.http = HttpApi("runpod", "https://api.runpod.io", _explain, _REMEDIES)
        self._pacer = Pacer(_PAUSES, clock=clock)

    def call(self, method: str, path: str, body: Item | None = None, **query: object) -> Any:
        return self._pacer.call(lambda: self.http.json(method, f"/v2/{path}", json=body, params=query))

    def find(self, method: str, collection: str, cloud_id: str) -> Any:
        """None if there is no such thing."""
        try:
            return self.call(method, path_of(collection, cloud_id))
        except ErrorReply as failure:
            if failure.kind is not None and failure.reply.status_code == 404:
                return None
            raise

    def listing(self, path: str, key: str, **query: object) -> list[Item]:
        """Every page, or none."""
        items: list[Item] = []
        cursors = set()
        while True:
            page = self.call("GET", path, None, **query)
            items += page[key]
            if not (paging := page.get("pagination") or {}).get("hasNextPage"):
                return items
            query["cursor"] = cursor = paging.get("nextCursor")
            if not cursor or cursor in cursors:
                raise CallFailed(Unknown(f"RunPod's listing of {path} has more pages, and no way to them"))
            cursors.add(cursor)


def path_of(collection: str, cloud_id: str) -> str:
    return f"{collection}/{quote(cloud_id, safe='')}"


def _explain(reply: requests.Response) -> Refused | Unknown:
    status = reply.status_code
    try:
        problem = reply.json()
        detail = " ".join(" ".join([problem["detail"], *(problem.get("errors") or ())]).split())[:400]
    except (ValueError, KeyError, TypeError):
        # Something in between answered, and its 404 must not pass for a pod that is gone.
        message = f"something other than RunPod's API answered {status}"
        return Refused(_KINDS[status], message) if status in (401, 403, 429) else Unknown(message)
    message = f"RunPod answered {status}: {detail.rstrip('.')}"
    is_launch = reply.request.method == "POST" and reply.request.path_url.endswith("/pods")
    # RunPod also answers a stock-out with 500. Taken as unknown, it would keep the run from every other offer.
    if is_launch and status == 500 and re.search(_NO_STOCK, detail, re.IGNORECASE):
        return Refused("stock-out", message)
    if not 400 <= status < 500 or status == 408:
        return Unknown(message)
    kind = _KINDS.get(status, "invalid")
    if status == 400:
        kind = next((kind for kind, words in _WORDS.items() if re.search(words, detail, re.IGNORECASE)), kind)
    if status == 403 and is_launch:
        # As `denied`, it would rule out the data centre's other GPUs too.
        return Refused("invalid", f"{message}; either the account may not use this GPU, or the key may not create pods")
    return Refused(kind, message, everywhere=kind == "quota")
