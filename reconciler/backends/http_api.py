"""A cloud's plain HTTP API. Nothing is ever sent twice here, as a create that got no answer may have had its effect."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import requests
from urllib3.exceptions import MaxRetryError

from reconciler.backends.endpoints import why_unsafe
from reconciler.backends.failures import CallFailed, refusal
from reconciler.core.model.outcomes import RefusalKind, Refused, Unknown
from reconciler.environment import remote_timeout

_LONGEST_MESSAGE = 500


class ErrorReply(CallFailed):
    """The cloud answered, and the caller may know better than `explain` what that means."""

    def __init__(self, outcome: Refused | Unknown, reply: requests.Response) -> None:
        super().__init__(outcome)
        self.reply = reply


class HttpApi:
    """`explain` sorts a 4xx or 5xx reply. The key is in NAME_API_KEY, and RECONCILER_NAME_URL moves `url`."""

    def __init__(
        self,
        name: str,
        url: str,
        explain: Callable[[requests.Response], Refused | Unknown],
        remedies: Mapping[RefusalKind, str] | None = None,
    ) -> None:
        self._remedies = remedies or {}
        self._name, self._explain, self._variable = name, explain, f"{name.upper()}_API_KEY"
        self._url_variable = f"RECONCILER_{name.upper()}_URL"
        self.url = (os.environ.get(self._url_variable) or url).rstrip("/")
        self._key = os.environ.get(self._variable, "").strip()

    def json(self, method: str, path: str, **options: Any) -> Any:
        """None if the reply has no body. Raises CallFailed."""
        reply = self.send(method, path, **options)
        try:
            return reply.json() if reply.content else None
        except ValueError:
            raise CallFailed(Unknown(f"{self._name} answered {method} {path} with something other than JSON")) from None

    def send(self, method: str, path: str, **options: Any) -> requests.Response:
        """`options` are those of `requests`. Raises CallFailed."""
        if not (self._key and self._key.isascii() and self._key.isprintable()):
            raise refusal("denied", f"set {self._variable} to your API key")
        if why := why_unsafe(self._url_variable, self.url):
            raise refusal("denied", why).advised("correct it")
        options.setdefault("timeout", remote_timeout())
        try:
            reply = requests.request(method, self.url + path, allow_redirects=False, auth=self._sign, **options)
        except requests.RequestException as error:
            raise CallFailed(self._unanswered(error)) from None
        if reply.status_code >= 400:
            outcome = self._explain(reply)
            message = " ".join(outcome.message.replace(self._key, "***").split())[:_LONGEST_MESSAGE]
            failure = ErrorReply(replace(outcome, message=message), reply)
            remedy = failure.kind and self._remedies.get(failure.kind)
            raise failure.advised(remedy) if remedy else failure
        if reply.status_code >= 300:
            # A server may redirect once it has done what was asked.
            raise CallFailed(Unknown(f"{self._name} answered {method} {path} with a redirect, which is not followed"))
        return reply

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """As `auth`, since a login in ~/.netrc would replace a plain header."""
        request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _unanswered(self, error: requests.RequestException) -> Refused | Unknown:
        message = f"{self._name} gave no answer ({type(error).__name__})"
        # urllib3 wraps only what comes before the request is sent this way, but for a fault of TLS or of a proxy.
        unsent = type(error) in (requests.ConnectionError, requests.ConnectTimeout) and error.args
        return (
            Refused("unavailable", message) if unsent and isinstance(error.args[0], MaxRetryError) else Unknown(message)
        )
