"""Calls through the SDK, each with a time limit. A write is sent again only if it was throttled."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Generic, TypeVar

from grpc import StatusCode
from nebius.aio.service_error import RequestError
from nebius.aio.token.options import OPTION_REPORT_ERROR
from nebius.api.nebius.common import v1 as common
from nebius.sdk import SDK

from reconciler.backends.nebius.connection import REMEDY, connect
from reconciler.backends.nebius.errors import Fault, fault_of, operation_fault, refusal
from reconciler.backends.pacing import Clock, Pacer
from reconciler.core.model.outcomes import Unknown
from reconciler.environment import remote_timeout

T = TypeVar("T")

PAGE_SIZE = 100  # some services refuse more than 200, and a page of machines has to fit in 4 MB
_THROTTLE_PAUSES = (1, 2, 4)


@dataclass(frozen=True)
class Patience:
    pause: float = 1  # between two looks at an operation
    looks: int = 30  # after which it is left to a later pass
    clock: Clock = field(default_factory=Clock)


class Api:
    def __init__(self, patience: Patience) -> None:
        self.patience = patience
        self._pacer = Pacer(_THROTTLE_PAUSES, clock=patience.clock)
        self._lock = threading.Lock()
        self._sdk: SDK | None = None

    @property
    def sdk(self) -> SDK:
        with self._lock:
            self._sdk = self._sdk or connect()
            return self._sdk

    def read(self, method: Callable[..., Any], request: object, doing: str) -> Any:
        """A read has no effect, so whatever ends one is a refusal."""
        try:
            return self._pacer.call(lambda: _send(method, request, doing, retries=3))
        except Fault as fault:
            raise refusal("unavailable", str(fault)) if fault.kind is None else fault from None

    def write(self, method: Callable[..., Any], request: object, doing: str, key: str | None) -> common.Operation:
        metadata = [("x-idempotency-key", key)] if key else []
        # To the SDK, one retry is one attempt. With more, the last one's refusal could hide the first one's effect.
        sent = self._pacer.call(lambda: _send(method, request, doing, retries=1, metadata=metadata))
        operation: common.Operation = sent.raw()
        return operation


def _send(method: Callable[..., Any], request: object, doing: str, **options: Any) -> Any:
    """`wait` is safe on any thread but the SDK's own, where nothing of ours runs."""
    seconds = remote_timeout()
    limits = {"timeout": seconds, "per_retry_timeout": seconds, "auth_timeout": 2 * seconds}
    # Otherwise a key that Nebius rejects shows only as a timeout, and so does an endpoint that is down.
    call = method(request, auth_options={OPTION_REPORT_ERROR: "true"}, **limits, **options)
    call.wait_for_ready = False
    try:
        return call.wait()
    except RequestError as error:
        if error.status.code == StatusCode.UNAUTHENTICATED:
            raise refusal("denied", str(fault_of(error.status, doing))).advised(REMEDY) from None
        raise fault_of(error.status, doing) from None
    except Exception as error:
        raise Fault(Unknown(f"Nebius could not {doing} ({type(error).__name__})")) from None


@contextmanager
def after_effect() -> Iterator[None]:
    """Failing to see what came of a write is no refusal."""
    try:
        yield
    except Fault as fault:
        raise Fault(Unknown(str(fault))) from None


class Service(Generic[T]):
    """One kind of resource. Nebius names the calls and requests of every kind alike."""

    def __init__(self, api: Api, package: ModuleType, kind: type[T]) -> None:
        self._api, self._package, self._kind = api, package, kind.__name__
        self._noun = re.sub(r"(?<=.)(?=[A-Z])", " ", self._kind).lower()

    def get(self, resource_id: str) -> T | None:
        return self._find(self._client.get, self._request("Get")(id=resource_id), resource_id)

    def named(self, parent_id: str, name: str) -> T | None:
        request = getattr(self._package, f"Get{self._kind}ByNameRequest", common.GetByNameRequest)
        return self._find(self._client.get_by_name, request(parent_id=parent_id, name=name), name)

    def all(self, parent_id: str | None = None) -> list[T]:
        request = getattr(self._package, f"List{self._kind}sRequest", None) or self._request("List")
        parent = {"parent_id": parent_id} if parent_id else {}
        pages = self._pages(self._client.list, request, f"list each {self._noun} of {parent_id or 'yours'}", **parent)
        return [item for page in pages for item in page.items]

    def create(self, metadata: common.ResourceMetadata, spec: object, key: str | None = None) -> common.Operation:
        request = self._request("Create")(metadata=metadata, spec=spec)
        return self._api.write(self._client.create, request, f"create the {self._noun} {metadata.name}", key)

    def make(self, metadata: common.ResourceMetadata, spec: object) -> str:
        """For what is free, and was just looked for. Gives its id."""
        try:
            operation = self.create(metadata, spec)
        except Fault as fault:
            raise refusal("busy", str(fault)) if fault.code == StatusCode.ALREADY_EXISTS else fault from None
        self.finish(operation)
        return operation.resource_id

    def update(self, resource: Any) -> common.Operation:
        """Replaces it whole. Its version makes Nebius refuse if it has changed since it was read."""
        request = self._request("Update")(metadata=resource.metadata, spec=resource.spec)
        return self._api.write(self._client.update, request, f"update the {self._noun} {resource.metadata.id}", None)

    def delete(self, resource_id: str) -> common.Operation | None:
        """None if it was not there."""
        request, doing = self._request("Delete")(id=resource_id), f"delete the {self._noun} {resource_id}"
        try:
            operation = self._api.write(self._client.delete, request, doing, None)
        except Fault as fault:
            if fault.code == StatusCode.NOT_FOUND:
                return None
            raise
        if failure := operation_fault(operation, doing):
            raise failure
        return operation

    def history(self, resource_id: str) -> list[common.Operation]:
        """Oldest first."""
        method, doing = self._client.operation_service().list, f"list the operations on {resource_id}"
        pages = self._pages(method, common.ListOperationsRequest, doing, resource_id=resource_id)
        return sorted((one for page in pages for one in page.operations), key=lambda one: one.created_at or 0)

    def wait(self, operation: common.Operation) -> common.Operation:
        """It may still be running afterwards."""
        patience, method = self._api.patience, self._client.operation_service().get
        for _ in range(patience.looks):
            if operation.status is not None:
                break
            patience.clock.sleep(patience.pause)
            with after_effect():
                request = common.GetOperationRequest(id=operation.id)
                operation = self._api.read(method, request, f"read the operation {operation.id}").raw()
        return operation

    def finish(self, operation: common.Operation | None) -> None:
        """Raises unless it ends well in time."""
        if operation is None:
            return
        operation = self.wait(operation)
        if operation.status is None:
            raise Fault(Unknown(f"Nebius is still at work on the {self._noun} {operation.resource_id}"))
        if fault := operation_fault(operation, f"change the {self._noun} {operation.resource_id}"):
            raise fault

    @property
    def _client(self) -> Any:
        return getattr(self._package, f"{self._kind}ServiceClient")(self._api.sdk)

    def _request(self, verb: str) -> Any:
        return getattr(self._package, f"{verb}{self._kind}Request")

    def _find(self, method: Callable[..., Any], request: object, name: str) -> T | None:
        try:
            found: T = self._api.read(method, request, f"read the {self._noun} {name}")
        except Fault as fault:
            if fault.code == StatusCode.NOT_FOUND:
                return None
            raise
        return found

    def _pages(self, method: Callable[..., Any], request: Any, doing: str, **fields: str) -> Iterator[Any]:
        token = ""
        while True:
            page = self._api.read(method, request(page_size=PAGE_SIZE, page_token=token, **fields), doing)
            yield page
            if not (token := page.next_page_token):
                return
