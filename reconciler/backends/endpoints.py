"""Where a cloud's API may be moved to. Credentials cross no network unencrypted."""

import re

_SAFE = re.compile(r"(https://[\w.-]+|http://(localhost|127(\.\d+){3}|\[::1\]))(:\d{1,5})?(/\S*)?")


def why_unsafe(variable: str, url: str) -> str | None:
    return None if _SAFE.fullmatch(url) else f"{variable} must be an https:// URL, or http:// on loopback"
