"""Short digests for names. They are part of the names of what users have on their clouds, so they can never change."""

import hashlib


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]
