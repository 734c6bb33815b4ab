"""How keeping or moving an output can fail."""

import re

from reconciler.errors import ReconcilerError
from reconciler.redaction import redact_urls

# That of a URL may be a signature, or the id of an upload. A match is tried once for each word, not for each slash.
_QUERY = re.compile(r"(?<![^\s?])([^\s?/]*/[^\s?]*)\?[\w-]+=\S+")


class ArtifactError(ReconcilerError):
    def __init__(self, message: str) -> None:
        super().__init__(_QUERY.sub(r"\1", redact_urls(" ".join(message.split()))))


class StoreFailed(ArtifactError):
    """The store is full, out of reach or refuses. That says nothing of what it holds."""


class BadObject(ArtifactError):
    """The store certainly lacks these bytes, or has them wrong."""


class TransferFailed(ArtifactError):
    """Something went wrong where the job ran. Another try may do better."""


class OutputsGone(ArtifactError):
    """Where the job ran, no copy is left."""
