"""Finds the credentials and the endpoint."""

import logging
import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nebius.aio.cli_config import Config
from nebius.base.error import SDKError
from nebius.base.options import INSECURE
from nebius.base.resolver import Constant
from nebius.sdk import SDK

from reconciler.backends.endpoints import why_unsafe
from reconciler.backends.nebius.errors import refusal

REMEDY = "set NEBIUS_CREDENTIALS_FILE to a service account's key file, or NEBIUS_IAM_TOKEN to an access token"
_PROFILES = "~/.nebius/config.yaml"

# It logs a traceback for each failure that it also raises.
logging.getLogger("nebius").setLevel(logging.CRITICAL)


def connect() -> SDK:
    """The SDK gathers metrics only for a caller that gives it somewhere to put them."""
    endpoint = _endpoint()
    try:
        return SDK(user_agent_prefix="reconciler", **endpoint, **_credentials())
    except Exception as error:  # any other may quote a key
        cause = error if isinstance(error, SDKError | OSError) else type(error).__name__
        raise refusal("denied", f"Nebius has no usable credentials ({cause})").advised(REMEDY) from None


def _credentials() -> dict[str, Any]:
    if token := os.environ.get("NEBIUS_IAM_TOKEN", "").strip():
        if not (token.isascii() and token.isprintable()):
            raise SDKError("NEBIUS_IAM_TOKEN holds more than a token")
        return {"credentials": token}
    if file := os.environ.get("NEBIUS_CREDENTIALS_FILE"):
        return {"credentials_file_name": Path(file).expanduser()}
    # With no client id, a profile that would open a browser is an error.
    return {"config_reader": Config(config_file=_PROFILES, no_parent_id=True)}


def _endpoint() -> dict[str, Any]:
    if not (written := os.environ.get("RECONCILER_NEBIUS_URL")):
        return {"domain": os.environ.get("NEBIUS_ENDPOINT") or None}
    if why := why_unsafe("RECONCILER_NEBIUS_URL", written):
        raise refusal("denied", why).advised("correct it")
    scheme, address, *_ = urlsplit(written)
    plain = [(INSECURE, True), ("grpc.enable_http_proxy", 0)]
    return {"resolver": Constant(address), "options": plain if scheme == "http" else []}
