"""Calls to Resource Manager. Every resource is a path, so one client serves compute, network and authorization."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from azure.core.credentials import TokenCredential
from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.core.rest import HttpRequest, HttpResponse

from reconciler.backends.azure.connection import connect, endpoint
from reconciler.backends.azure.errors import SIGN_IN, Fault, after_effect, fault_of, one_line, refusal
from reconciler.backends.pacing import Clock, Pacer
from reconciler.core.model.outcomes import Unknown
from reconciler.spec.backend_settings import AzureSettings

Json = dict[str, Any]

# The first pattern that is found in a path gives its version.
_VERSIONS = (
    (r"/providers/Microsoft\.Authorization/", "2022-04-01"),
    (r"/providers/Microsoft\.Network/", "2024-05-01"),
    (r"/providers/Microsoft\.Compute/skus", "2021-07-01"),
    (r"/providers/Microsoft\.Compute/disks", "2026-03-02"),
    (r"/providers/Microsoft\.Compute/", "2026-04-01"),
    (r"^/subscriptions/[^/]+$", "2022-12-01"),
    (r"", "2021-04-01"),
)
# Any other 404, such as that of a subscription, says nothing of what exists.
_ABSENT = ("ResourceNotFound", "ResourceGroupNotFound", "ParentResourceNotFound", "NotFound")


@dataclass(frozen=True)
class Patience:
    pauses: tuple[float, ...] = (1, 1, 2, 3, 5, 8, 10, 15)  # between looks at what is under way
    throttled: tuple[float, ...] = (1, 2, 5, 10)
    clock: Clock = field(default_factory=Clock)


def address(path: str, query: Mapping[str, str] | None = None) -> str:
    version = next(version for pattern, version in _VERSIONS if re.search(pattern, path, re.IGNORECASE))
    return f"{quote(path)}?{urlencode({'api-version': version, **(query or {})}, quote_via=quote)}"


class Api:
    """Raises Fault. A write is sent again only if it was throttled."""

    def __init__(self, settings: AzureSettings, patience: Patience, credential: TokenCredential | None) -> None:
        self.url = endpoint()
        self._client = connect(settings, self.url, credential)
        self._patience = patience
        self._pacer = Pacer(patience.throttled, clock=patience.clock)

    def get(self, path: str, query: Mapping[str, str] | None = None) -> Json:
        return self._read(address(path, query))

    def find(self, path: str, query: Mapping[str, str] | None = None) -> Json | None:
        try:
            return self.get(path, query)
        except Fault as fault:
            if fault.code in _ABSENT:
                return None
            raise

    def items(self, path: str, query: Mapping[str, str] | None = None) -> list[Json]:
        """All of them, or a Fault. A resource group that is not there holds none."""
        page = self.find(path, query) if "/resourcegroups/" in path.lower() else self.get(path, query)
        found: list[Json] = []
        while page is not None:
            if "value" not in page:
                raise refusal("unavailable", f"Azure answered with something other than a list of {path}")
            found += page["value"]
            page = self._read(_relative(page["nextLink"])) if page.get("nextLink") else None
        return found

    def start(self, method: str, path: str, body: Json | None = None, headers: Mapping[str, str] | None = None) -> Json:
        """Returns once Azure has accepted it."""
        return _json(self._send(HttpRequest(method, address(path), json=body, headers=dict(headers or {}))))

    def do(self, method: str, path: str, body: Json | None = None) -> bool:
        """Whether it has finished, after a while of waiting for that."""
        reply = self._send(HttpRequest(method, address(path), json=body))
        if not (link := reply.headers.get("Azure-AsyncOperation")):
            return reply.status_code != 202
        for _ in self.looks():
            with after_effect(f"tell how the change to {path.rpartition('/')[2]} ended"):
                operation = self._read(_relative(link))
            if operation.get("status") == "Succeeded":
                return True
            if operation.get("status") in ("Failed", "Canceled"):
                raise fault_of(200, operation.get("error") or {"code": operation["status"]})
        return False

    def finish(self, method: str, path: str, body: Json | None = None) -> None:
        if not self.do(method, path, body):
            raise refusal("busy", f"Azure is still at work on {path.rpartition('/')[2]}")

    def looks(self) -> Iterator[None]:
        yield
        for pause in self._patience.pauses:
            self._patience.clock.sleep(pause)
            yield

    def _read(self, url: str) -> Json:
        try:
            return _json(self._send(HttpRequest("GET", url)))
        except Fault as fault:
            raise fault if fault.kind else refusal("unavailable", str(fault)) from None

    def _send(self, request: HttpRequest) -> HttpResponse:
        return self._pacer.call(lambda: self._send_once(request))

    def _send_once(self, request: HttpRequest) -> HttpResponse:
        try:
            reply = self._client.send_request(request, enforce_https=False)  # `endpoint` has seen to that
        except ClientAuthenticationError as error:
            raise refusal("denied", f"cannot sign in to Azure ({one_line(error.message)})").advised(SIGN_IN) from None
        except AzureError as error:
            raise Fault(Unknown(f"Azure gave no answer ({type(error).__name__})")) from None
        if reply.status_code < 300:
            return reply
        try:
            stated = dict(reply.json()["error"])
        except (ValueError, KeyError, TypeError):
            stated = {}
        raise fault_of(reply.status_code, stated)


def _json(reply: HttpResponse) -> Json:
    try:
        return {} if reply.request.method == "DELETE" else dict(reply.json())
    except (ValueError, TypeError):
        raise Fault(Unknown("Azure answered with something other than JSON")) from None


def _relative(link: str) -> str:
    """So that the token goes to our endpoint, whatever host a link names."""
    parts = urlsplit(link)
    return f"/{parts.path.lstrip('/')}?{parts.query}"
