"""Keeps the credentials in URLs out of anything that is shown or stored."""

import re

# Up to the last `@` before the path, as people paste passwords with an unescaped one. Failing that, a password
# with a slash in it, which is told from a port by not being a number.
_CREDENTIALS = re.compile(r"://(?:[^/\s]*|[^/\s:\[]*:(?!\d+/)[^\s@]*)@")


def redact_urls(text: str) -> str:
    """Hides the user name too, since that is where some forges take a token."""
    return _CREDENTIALS.sub("://***@", text)
