"""What a region sells changes seldom, so passes share it through a file."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from reconciler.backends.digests import digest
from reconciler.core.model.reports import RegionStock
from reconciler.files import replace_file

CACHE_SECONDS = 1800
_JSON = TypeAdapter(RegionStock)


def cached_stock(home: Path, backend: str, key: object, fetch: Callable[[], RegionStock]) -> RegionStock:
    """`key` is all that the answer depends on. The file is only ever a saving: a bad one is fetched again."""
    file = home / "cache" / backend / f"stock-{digest(repr(key), 16)}.json"
    with suppress(OSError, ValidationError):
        if abs(time.time() - file.stat().st_mtime) < CACHE_SECONDS:
            return _JSON.validate_json(file.read_bytes())
    stock = fetch()
    # Whoever mends their network should not have to wait for a cache.
    if stock.zones:
        with suppress(OSError):
            replace_file(file, _JSON.dump_json(stock))
    return stock
