"""Sorts Lambda's errors by their codes, as its messages may change."""

import requests
from pydantic import BaseModel, ValidationError

from reconciler.backends.failures import CallFailed
from reconciler.backends.http_api import ErrorReply
from reconciler.core.model.outcomes import RefusalKind, Refused, Unknown
from reconciler.redaction import redact_keys

_KINDS: dict[str, RefusalKind] = {
    "instance-operations/launch/insufficient-capacity": "stock-out",
    "global/quota-exceeded": "quota",
    "global/account-inactive": "balance",
    "global/invalid-address": "balance",
    "filesystems/filesystem-in-use": "busy",
    "firewall-rulesets/firewall-ruleset-in-use": "busy",
}
_BY_STATUS: dict[int, RefusalKind] = {401: "denied", 403: "denied", 429: "throttled"}


class _Error(BaseModel):
    code: str = ""
    message: str = ""
    suggestion: str | None = None


class _Body(BaseModel):
    error: _Error


def explain(reply: requests.Response) -> Refused | Unknown:
    error, status = _error_in(reply), reply.status_code
    said = redact_keys(f"{error.message} {error.suggestion or ''}")
    message = f"lambda answered {error.code or status}: {said}" if error.code else f"lambda answered {status}"
    # A fault further upstream may come after the effect, whatever its status.
    if status >= 500 or status == 408 or error.code.startswith(("provider/", "global/internal-error")):
        return Unknown(message)
    kind = _KINDS.get(error.code) or _BY_STATUS.get(status, "invalid")
    return Refused(kind, message, everywhere=kind == "quota")


def code_of(failure: CallFailed) -> str:
    return _error_in(failure.reply).code if isinstance(failure, ErrorReply) else ""


def is_missing(failure: CallFailed) -> bool:
    """A bare 404 may be a proxy's, and says nothing of the thing."""
    return code_of(failure) == "global/object-does-not-exist"


def _error_in(reply: requests.Response) -> _Error:
    try:
        return _Body.model_validate_json(reply.content).error
    except ValidationError:
        return _Error()
