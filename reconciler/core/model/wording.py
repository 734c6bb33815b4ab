"""How messages list things."""

from collections.abc import Sequence


def some_of(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def how_to_rerun(run: str) -> str:
    return f"; `reconciler rerun {run}` runs it"
