"""The command line: a verb, a box, and the verb's own arguments."""

from __future__ import annotations

import sys
from collections.abc import Callable

from reconciler.artifacts.mover.box import Box
from reconciler.artifacts.mover.fetching import fetch, place
from reconciler.artifacts.mover.sending import cat, pack, send

if __name__ == "__main__":
    verbs: dict[str, Callable[..., None]] = {"pack": pack, "send": send, "cat": cat, "fetch": fetch, "place": place}
    verbs[sys.argv[1]](Box(sys.argv[2]), *sys.argv[3:])
