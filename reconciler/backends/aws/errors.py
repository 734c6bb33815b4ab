"""Sorts failures by AWS's error code. The HTTP status is no guide: a stock-out is a 500."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions as sdk

from reconciler.backends.failures import CallFailed
from reconciler.core.model.outcomes import RefusalKind, Refused, Unknown

_CODES: dict[RefusalKind, tuple[str, ...]] = {
    "stock-out": (
        "InsufficientCapacity",
        "InsufficientFreeAddressesInSubnet",
        "InsufficientHostCapacity",
        "InsufficientInstanceCapacity",
        "InsufficientVolumeCapacity",
        "SpotMaxPriceTooLow",
        "UnfulfillableCapacity",
    ),
    "not-sold": ("Unsupported",),
    "quota": (
        "AddressLimitExceeded",
        "InstanceLimitExceeded",
        "MaxSpotInstanceCountExceeded",
        "NetworkInterfaceLimitExceeded",
        "VcpuLimitExceeded",
        "VolumeLimitExceeded",
    ),
    "reservation": (
        "InvalidCapacityReservationId.Malformed",
        "InvalidCapacityReservationId.NotFound",
        "ReservationCapacityExceeded",
    ),
    "throttled": ("RequestLimitExceeded", "Throttling", "ThrottlingException", "TooManyRequestsException"),
    "busy": (
        "DependencyViolation",
        "IncorrectInstanceState",
        "IncorrectModificationState",
        "IncorrectState",
        "InvalidIPAddress.InUse",
        "InvalidNetworkInterface.InUse",
        "InvalidPlacementGroup.InUse",
        "VolumeInUse",
        "VolumeModificationRateExceeded",
    ),
    "denied": (
        "AccessDenied",
        "AccessDeniedException",
        "AuthFailure",
        "Blocked",
        "ExpiredToken",
        "ExpiredTokenException",
        "InvalidClientTokenId",
        "OptInRequired",
        "PendingVerification",
        "RequestExpired",
        "SignatureDoesNotMatch",
        "UnauthorizedOperation",
        "UnrecognizedClientException",
    ),
}
_KINDS = {code: kind for kind, codes in _CODES.items() for code in codes}
_UNCERTAIN = {"InternalError", "InternalFailure", "RequestTimeout", "ServiceUnavailable", "Unavailable"}
_SIGN_IN = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run `aws sso login`"


class Failure(CallFailed):
    def __init__(self, outcome: Refused | Unknown, code: str = "") -> None:
        super().__init__(outcome)
        self.code = code  # AWS's own; empty if it gave none


def refusal(kind: RefusalKind, message: str) -> Failure:
    return Failure(Refused(kind, message))


def no_credentials(cause: object) -> Failure:
    return refusal("denied", f"no usable AWS credentials: {_one_line(cause)}").advised(_SIGN_IN)


def classify(error: Exception, call: str) -> Failure:
    if isinstance(error, sdk.ParamValidationError | sdk.InvalidRegionError):
        return refusal("invalid", f"{call}: {_one_line(error)}")
    if not isinstance(error, sdk.ClientError):
        return Failure(Unknown(f"{call}: {_one_line(error)}"))

    details = error.response.get("Error", {})
    code = details.get("Code", "")
    # The encoded part runs to a thousand characters that only another API call can read.
    text = re.sub(r" Encoded authorization failure message:.*", "", _one_line(details.get("Message", "")))
    message = f"{call}: {code}: {text}"
    if code in _KINDS:
        return Failure(Refused(_KINDS[code], message), code)
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
    # With no code of AWS's own, the answer came from something in between.
    if status >= 500 or code in _UNCERTAIN or not code or code.isdigit():
        return Failure(Unknown(message), code)
    return Failure(Refused("invalid", message), code)


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        if failure.code not in codes:
            raise


def _one_line(text: object) -> str:
    return " ".join(str(text).split())
