"""Offers from the cache where it is current, and from gpuhunt where it is not."""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import field
from functools import partial
from operator import attrgetter
from pathlib import Path

from reconciler.background import in_background
from reconciler.catalog.rows import provider_of
from reconciler.catalog.store import Slot, Snapshot
from reconciler.core.model.frozen import immutable
from reconciler.core.model.machines import Offer
from reconciler.core.selection.table import OfferTable
from reconciler.errors import ReconcilerError
from reconciler.spec.facts import BackendFacts

MAX_AGE = 3600  # seconds before asking whether a newer catalog has been published
ONLINE_MAX_AGE = 300


@immutable
class Catalog:
    offers: Sequence[Offer] = ()  # cheapest first
    warnings: tuple[str, ...] = ()
    unread: Mapping[str, str] = field(default_factory=dict)  # why, for each cloud whose offers are missing


def load_catalog(clouds: Iterable[BackendFacts], cache: Path, environ: Mapping[str, str], now: float) -> Catalog:
    """Every offer of these clouds. Raises ReconcilerError if one can be neither read nor found in the cache."""
    folder, url = environ.get("GPUHUNT_CATALOG_DIR"), environ.get("GPUHUNT_CATALOG_URL")
    parts = [
        _from_folder(cloud, Path(folder), cache, now) if folder else _published(cloud, url, cache, now)
        for cloud in sorted(set(clouds), key=attrgetter("name"))
    ]
    return _joined(parts, {})


def gather(sources: Mapping[str, Callable[[], Catalog]], patience: float = 60) -> Catalog:
    """The offers of each cloud that can be read. One that cannot costs the others nothing."""
    parts, unread = [], {}
    loading = {name: in_background(load) for name, load in sorted(sources.items())}
    wait(loading.values(), patience)
    for name, future in loading.items():
        try:
            parts.append(future.result(0))
        except TimeoutError:
            unread[name] = f"The {name} prices did not come within {patience:g} s. Check the network."
        except ReconcilerError as error:
            unread[name] = str(error)
    return _joined(parts, unread)


def _joined(parts: list[Catalog], unread: Mapping[str, str]) -> Catalog:
    return Catalog(
        OfferTable.joined([OfferTable.of(part.offers) for part in parts]),
        tuple(warning for part in parts for warning in part.warnings),
        unread,
    )


def offline_providers() -> tuple[str, ...]:
    """Those with a published catalog, for `load_catalog`."""
    from reconciler.catalog import upstream

    return upstream.OFFLINE_PROVIDERS


def online_providers() -> tuple[str, ...]:
    """Those that have to be asked, with `query_online`."""
    from reconciler.catalog import upstream

    return upstream.ONLINE_PROVIDERS


def query_online(provider: str, query: Mapping[str, object], cache: Path, now: float) -> Catalog:
    """`query` holds keywords of gpuhunt's `Catalog.query`, such as `gpu_name`, `min_cpu` and `max_price`."""
    query = {keyword: value for keyword, value in query.items() if value is not None}

    def refresh(cached: Snapshot | None) -> Snapshot:
        if cached and cached.is_fresh(now, ONLINE_MAX_AGE):
            return cached
        from reconciler.catalog import upstream

        if provider not in upstream.ONLINE_PROVIDERS:
            raise LookupError(f"the online providers are {', '.join(upstream.ONLINE_PROVIDERS)}")
        return Snapshot("", now, upstream.ask(provider, query))

    slot = Slot(cache, BackendFacts(provider), json.dumps(query, sort_keys=True))
    return _through_cache(slot, refresh, now, provider, "Check the network and that provider's credentials.")


def _from_folder(cloud: BackendFacts, folder: Path, cache: Path, now: float) -> Catalog:
    provider = provider_of(cloud)
    path = folder / f"{provider}.csv"

    def refresh(cached: Snapshot | None) -> Snapshot:
        if not folder.is_dir():
            raise NotADirectoryError(f"{folder} is not a folder")
        if not path.exists():
            return Snapshot("absent", now, (), (f"There are no {provider} prices: {path} does not exist.",))
        with path.open("rb") as file:
            if cached and cached.version == _version_of(iter(partial(file.read, 2**16), b"")):
                return cached
        from reconciler.catalog import upstream

        content = path.read_bytes()
        return Snapshot(_version_of([content]), now, *upstream.parse(cloud, content))

    slot = Slot(cache, cloud, str(folder.absolute()))
    return _through_cache(slot, refresh, now, provider, f"Check {path}, or unset GPUHUNT_CATALOG_DIR.")


def _version_of(chunks: Iterable[bytes]) -> str:
    size = checksum = 0
    for chunk in chunks:
        size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
    return f"{size}-{checksum}"


def _published(cloud: BackendFacts, url: str | None, cache: Path, now: float) -> Catalog:
    provider = provider_of(cloud)

    def refresh(cached: Snapshot | None) -> Snapshot:
        if cached and cached.is_fresh(now, MAX_AGE):
            return cached
        from reconciler.catalog import upstream

        if provider not in upstream.OFFLINE_PROVIDERS:
            return Snapshot("absent", now, (), (f"There are no {provider} prices: gpuhunt does not publish any.",))
        version = upstream.latest_version(url, provider)
        if cached and cached.version == version:
            return cached._replace(checked_at=now)
        return Snapshot(version, now, *upstream.parse(cloud, upstream.download(url, provider, version)))

    advice = f"Check {'GPUHUNT_CATALOG_URL' if url else 'the network'}, or set GPUHUNT_CATALOG_DIR to a local copy."
    return _through_cache(Slot(cache, cloud, url or ""), refresh, now, provider, advice)


def _through_cache(
    slot: Slot, refresh: Callable[[Snapshot | None], Snapshot], now: float, provider: str, advice: str
) -> Catalog:
    cached = slot.read()
    try:
        latest = refresh(cached)
    except Exception as error:  # HTTP, zip, CSV and each provider's client all have errors of their own
        problem = f"Cannot read the {provider} prices ({str(error) or type(error).__name__})"
        if cached is None:
            raise ReconcilerError(f"{problem}, and none are cached. {advice}") from None
        warning = f"{problem}; using a cached copy that is {_age(now - cached.checked_at)} old."
        return Catalog(cached.offers, (*cached.warnings, warning))
    if latest is not cached:
        slot.write(latest)
    return Catalog(OfferTable.of(latest.offers), latest.warnings)


def _age(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return "under 2 minutes"
