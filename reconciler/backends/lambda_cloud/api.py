"""Calls to Lambda, within the one a second that it allows."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from reconciler.backends.failures import CallFailed, refusal
from reconciler.backends.http_api import HttpApi
from reconciler.backends.lambda_cloud.errors import explain, is_missing
from reconciler.backends.lambda_cloud.replies import Launched
from reconciler.backends.pacing import Clock, Pacer, Rate
from reconciler.core.model.outcomes import Unknown
from reconciler.environment import remote_timeout

T = TypeVar("T")

URL = "https://cloud.lambda.ai/api/v1"
_RATE = Rate(burst=1, per_second=0.8)  # calls that are sent a second apart may arrive closer
_PAUSES = (1, 2, 4)
_LAUNCH_SECONDS = 60  # giving up early leaves the launch in doubt


class _Reply(BaseModel, Generic[T]):
    data: T
    page_token: str | None = None


class Api:
    """Raises CallFailed."""

    def __init__(self, clock: Clock | None = None) -> None:
        self._http = HttpApi("lambda", URL, explain)
        self._in_turn = Pacer((), _RATE, clock)
        self._until_admitted = Pacer(_PAUSES, clock=clock)

    def read(self, shape: type[T], path: str) -> T:
        return self._page(shape, path, None).data

    def items(self, shape: type[T], path: str) -> list[T]:
        found: list[T] = []
        tokens: list[str | None] = [None]
        while True:
            page = self._page(list[shape], path, tokens[-1])  # type: ignore[valid-type]
            found += page.data
            if not page.page_token:
                return found
            if page.page_token in tokens:
                raise refusal("unavailable", f"lambda's listing of {path} goes round in a circle")
            tokens.append(page.page_token)

    def write(self, shape: type[T], method: str, path: str, body: object = None) -> T:
        return self._until_admitted.call(self._sender(shape, method, path, json=body)).data

    def delete(self, path: str) -> None:
        try:
            self.write(object, "DELETE", path)
        except CallFailed as failure:
            if not is_missing(failure):
                raise

    def launch(self, body: object) -> str:
        """Sent once, even if it is throttled. Gives the machine's id."""
        path, seconds = "/instance-operations/launch", remote_timeout(_LAUNCH_SECONDS)
        return self._sender(Launched, "POST", path, json=body, timeout=seconds)().data.instance_ids[0]

    def _page(self, shape: type[T], path: str, token: str | None) -> _Reply[T]:
        try:
            return self._until_admitted.call(self._sender(shape, "GET", path, params={"page_token": token}))
        except CallFailed as failure:
            if failure.kind is None:
                raise refusal("unavailable", str(failure)) from None
            raise

    def _sender(self, shape: type[T], method: str, path: str, **options: Any) -> Callable[[], _Reply[T]]:
        def send() -> _Reply[T]:
            body = self._in_turn.call(lambda: self._http.json(method, path, **options))
            try:
                return _Reply[shape].model_validate(body)  # type: ignore[valid-type]
            except ValidationError as error:
                # Its own text would quote the reply.
                field = ".".join(map(str, error.errors()[0]["loc"])) or "data"
                raise CallFailed(Unknown(f"lambda's answer to {method} {path} has no usable {field}")) from None

        return send
