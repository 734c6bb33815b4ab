"""The id of an intent. It shows which state made it and how many that had made, so a mark can date a state."""

from functools import lru_cache
from hashlib import sha256


def make_token(name: str, epoch: str, serial: int, now: float) -> str:
    """32 hex digits. The time goes in so that a state restored from a backup does not spend a token twice."""
    return f"{_digest(f'{name} {epoch} {serial} {_spelt(now)}')[:16]}{_of_epoch(epoch)}{serial:08x}"


def serial_of(token: str | None, epoch: str) -> int:
    """0 for a token that no state of this epoch made."""
    try:
        return int(token[24:], 16) if token and len(token) == 32 and token[16:24] == _of_epoch(epoch) else 0
    except ValueError:
        return 0


_spelt = lru_cache(maxsize=1, typed=True)(str)  # a float takes as long to write out as the rest does to hash


@lru_cache(maxsize=8)
def _of_epoch(epoch: str) -> str:
    return _digest(epoch)[:8]


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
