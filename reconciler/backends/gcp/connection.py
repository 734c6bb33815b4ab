"""Where Compute Engine is, and who we are to it."""

import json
import os
from pathlib import Path

import google.auth
from google.auth.credentials import AnonymousCredentials, Credentials

from reconciler.backends.endpoints import why_unsafe
from reconciler.backends.gcp.errors import LOG_IN, refusal

ENDPOINT_VARIABLE = "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE"
SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_GCLOUD_FILE = "application_default_credentials.json"


def endpoint() -> str | None:
    """gcloud's own override, less the path that the SDK adds by itself."""
    return os.environ.get(ENDPOINT_VARIABLE, "").rstrip("/").removesuffix("/compute/v1") or None


def credentials_for(url: str | None) -> Credentials:
    """Real credentials never travel in the clear, so plain HTTP is for an emulator on this machine only."""
    if url is None or url.startswith("https://"):
        return _default_credentials()
    if why := why_unsafe(ENDPOINT_VARIABLE, url):
        raise refusal("denied", why).advised("correct it")
    return AnonymousCredentials()  # type: ignore[no-untyped-call]


def _default_credentials() -> Credentials:
    try:
        credentials, _ = google.auth.default(scopes=[SCOPE])
    except Exception:
        # A malformed file fails in many ways, and the SDK's message can quote it.
        problem = _why_no_credentials()
        raise refusal("denied", problem).advised(LOG_IN) from None
    return credentials


def _why_no_credentials() -> str:
    named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    file = Path(named or Path(os.environ.get("CLOUDSDK_CONFIG") or "~/.config/gcloud").expanduser() / _GCLOUD_FILE)
    try:
        json.loads(file.read_bytes())
        fault = "it is not a key or a login that Google's SDK accepts"
    except OSError as error:
        if not named and isinstance(error, FileNotFoundError):
            return "no GCP credentials were found"
        fault = error.strerror or "it cannot be read"
    except ValueError:
        fault = "it is not JSON"
    # The variable may hold a key in place of its path, so its value is not repeated.
    subject = "GOOGLE_APPLICATION_CREDENTIALS names no usable file" if named else f"{file} is unusable"
    return f"{subject} ({fault})"
