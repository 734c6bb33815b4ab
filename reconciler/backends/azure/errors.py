"""Sorts Resource Manager's errors into refusals and unknown outcomes."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from reconciler.backends.failures import CallFailed
from reconciler.core.model.outcomes import RefusalKind, Refused, Unknown

NO_CAPACITY = r"\w*AllocationFailed|Overconstrained\w+|SkuNotAvailable"

# The first pattern that fits the start of `CODE: message` decides.
_KINDS: tuple[tuple[str, RefusalKind], ...] = (
    (rf"({NO_CAPACITY}):|OperationNotAllowed:.*max price", "stock-out"),
    (r"\w*QuotaExceeded\w*:|\w+CountLimitReached:|OperationNotAllowed:.*quota", "quota"),
    (r"\w*DisabledSubscription:", "balance"),
    (r"(LocationNotAvailableForResourceType|RequestDisallowedByAzure):", "not-sold"),
    (r"(SubscriptionNotFound|MissingSubscriptionRegistration):", "denied"),
    (r"\w*InUse\w*:|\w+BeingDeleted:|(Conflict|Canceled|OperationPreempted|AnotherOperationInProgress):", "busy"),
    (r"(NicReservedForAnotherVm|ReferencedResourceNotProvisioned|PrincipalNotFound):", "busy"),
)
_BY_STATUS: dict[int, RefusalKind] = {401: "denied", 403: "denied", 429: "throttled"}
SIGN_IN = "run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"
_REMEDIES = (
    (r"SubscriptionNotFound|InvalidAuthenticationTokenTenant", "correct backends.azure.subscription_id or tenant_id"),
    (r"\w*Authentication\w+", SIGN_IN),
    (r"AuthorizationFailed", "grant Reader on the subscription, and Contributor on the resource group"),
    (r"MissingSubscriptionRegistration", "register it with `az provider register`"),
    (r"\w*DisabledSubscription", "settle its bill or lift its spending limit"),
)


class Fault(CallFailed):
    def __init__(self, outcome: Refused | Unknown, code: str = "", status: int = 0) -> None:
        super().__init__(outcome)
        self.code, self.status = code, status


def refusal(kind: RefusalKind, message: str) -> Fault:
    return Fault(Refused(kind, message))


def one_line(text: object) -> str:
    return " ".join(str(text).split())[:600]


def fault_of(status: int, error: Mapping[str, Any]) -> Fault:
    """`status` is 200 for an operation that was accepted and then failed."""
    code = error.get("code") or f"HTTP {status}"
    message = one_line(f"{code}: {error.get('message', 'Azure gave no reason')}")
    if status >= 500 or status == 408 or code.startswith("Internal"):
        return Fault(Unknown(message), code, status)
    fitting = (kind for pattern, kind in _KINDS if re.match(pattern, message, re.IGNORECASE))
    remedy = next((remedy for pattern, remedy in _REMEDIES if re.fullmatch(pattern, code)), None)
    fault = Fault(Refused(next(fitting, _BY_STATUS.get(status, "invalid")), message), code, status)
    return fault.advised(remedy) if remedy else fault


@contextmanager
def after_effect(what: str) -> Iterator[None]:
    """Once something may have been changed, a failure is no refusal."""
    try:
        yield
    except CallFailed as failure:
        raise Fault(Unknown(f"cannot {what}: {failure}")) from None
