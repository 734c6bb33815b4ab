"""Keeps credentials out of anything that is shown or stored."""

import re

# Up to the last `@` before the path, as people paste passwords with an unescaped one. Failing that, a password
# with a slash in it, which is told from a port by not being a number.
_CREDENTIALS = re.compile(r"://(?:[^/\s]*|[^/\s:\[]*:(?!\d+/)[^\s@]*)@")
# The search keeps to these: with no `@` ahead, each URL of a long line would be followed to the line's end.
_WORD_UP_TO_AN_AT = re.compile(r"(?<!\S)\S*@")
# As in `password=hunter2` or `export AWS_SECRET_ACCESS_KEY="..."`. A variable, a command or a path is no secret.
_SECRET_NAME = r"password|passwd|token|_secret|secret_?(?:access_?)?key|api_?key"
_ASSIGNED = re.compile(rf"""((?:{_SECRET_NAME})=["']?)[^\s"'$`/,;][^\s"',;]*""", re.IGNORECASE)
_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{40,}")


def redact_urls(text: str) -> str:
    """Hides the user name too, since that is where some forges take a token."""
    return _WORD_UP_TO_AN_AT.sub(lambda word: _CREDENTIALS.sub("://***@", word[0]), text)


def redact_assignments(text: str) -> str:
    return _ASSIGNED.sub(r"\1***", text)


def redact_keys(text: str) -> str:
    """For a cloud's error, which may quote user data that holds a private key."""
    return _KEY_LINE.sub("***", text)
