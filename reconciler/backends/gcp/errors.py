"""GCP's failures, sorted by their codes: one HTTP status can be a stock-out or a passing fault."""

from collections.abc import Collection

from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.compute_v1 import Operation

from reconciler.backends.failures import CallFailed
from reconciler.core.model.outcomes import RefusalKind, Refused, Unknown

LOG_IN = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a credentials file"

# A request's errors are spelt `quotaExceeded`, and an operation's `QUOTA_EXCEEDED`.
_KINDS: dict[RefusalKind, tuple[str, ...]] = {
    "stock-out": ("ZONE_RESOURCE_POOL_EXHAUSTED", "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"),
    "quota": ("QUOTA_EXCEEDED", "quotaExceeded"),
    "throttled": ("RESOURCE_OPERATION_RATE_EXCEEDED", "rateLimitExceeded", "userRateLimitExceeded"),
    "busy": (
        *("RESOURCE_NOT_READY", "resourceNotReady", "CONDITION_NOT_MET", "conditionNotMet"),
        *("RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", "resourceInUseByAnotherResource"),
    ),
}
_KINDS_BY_STATUS: dict[int, RefusalKind] = {401: "denied", 403: "denied", 429: "throttled"}


class Fault(CallFailed):
    def __init__(self, outcome: Refused | Unknown, status: int = 0) -> None:
        super().__init__(outcome)
        self.status = status  # HTTP; 0 if GCP did not answer


def refusal(kind: RefusalKind, message: str) -> Fault:
    return Fault(Refused(kind, message))


def request_fault(error: Exception) -> Fault:
    if isinstance(error, GoogleAPICallError):
        return _answered(error)
    if isinstance(error, GoogleAuthError) and not isinstance(error, TransportError) and not error.retryable:
        reason = _one_line(str(next(iter(error.args), "no reason given")))
        return refusal("denied", f"GCP did not accept the credentials ({reason})").advised(LOG_IN)
    return Fault(Unknown(f"no usable answer from GCP: {_one_line(str(error))}"))


def operation_fault(operation: Operation) -> Fault | None:
    """Why a finished operation failed, if it did."""
    errors = operation.error.errors
    if not errors:
        return None
    codes = [error.code for error in errors]
    message = " ".join(error.message for error in errors)
    if "UNSUPPORTED_OPERATION" in codes and "preempted" in message.lower():
        return Fault(Refused("stock-out", _one_line(message)), operation.http_error_status_code)
    return _refused(codes, operation.http_error_status_code, message)


def _answered(error: GoogleAPICallError) -> Fault:
    status = int(error.code or 0)
    codes = [item.get("reason", "") for item in error.errors if isinstance(item, dict)]
    # The SDK puts the method and the URL first.
    message = error.message.partition(": ")[2] or error.message
    fault = _refused(codes, status, message)
    if fault.kind != "stock-out" and (status >= 500 or status in (408, 499)):
        return Fault(Unknown(f"GCP answered {status}: {_one_line(message)}"), status)
    return fault


def _refused(codes: Collection[str], status: int, message: str) -> Fault:
    known = (kind for kind, spellings in _KINDS.items() if any(code in spellings for code in codes))
    kind = next(known, _KINDS_BY_STATUS.get(status, "invalid"))
    text = f"{_one_line(message)} ({', '.join(codes) or f'HTTP {status}'})"
    return Fault(Refused(kind, text, everywhere=kind == "quota" and "_ALL_REGIONS" in message), status)


def _one_line(text: str) -> str:
    return " ".join(text.split())[:600]
