"""Searches gpuhunt's prices, for any provider that it knows."""

import os
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from reconciler.backends.registry import BUILT_IN
from reconciler.catalog.loading import Catalog, gather, load_catalog, offline_providers, online_providers, query_online
from reconciler.catalog.rows import provider_of
from reconciler.core.selection.index import OfferIndex
from reconciler.core.selection.requirements import Requirement, Shape, shape_of
from reconciler.errors import ReconcilerError
from reconciler.loop.home import cache_folder
from reconciler.spec.facts import BackendFacts
from reconciler.spec.fields.base import did_you_mean
from reconciler.spec.fields.ranges import Range
from reconciler.spec.resources import Resources

# The built-in clouds, by our names and by gpuhunt's. An offer bears the one that was asked for, or else gpuhunt's.
LAUNCHABLE = {
    name: replace(facts, name=name)
    for facts in BUILT_IN.values()
    if facts.kind == "cloud"
    for name in (facts.name, provider_of(facts))
}


def search(requirement: Requirement) -> Catalog:
    """Providers that have to be asked are asked only when the requirement names them."""
    named = requirement.backends
    online = [] if named is None or set(named) <= LAUNCHABLE.keys() else _online_among(named)
    listed = _published() if named is None else [name for name in named if name not in online]
    clouds = [LAUNCHABLE.get(provider) or BackendFacts(provider) for provider in listed]
    cache, now = cache_folder(), time.time()
    sources = {cloud.name: partial(load_catalog, [cloud], cache, os.environ, now) for cloud in clouds}
    sources |= {name: partial(query_online, name, _query(requirement), cache, now) for name in online}
    catalog = gather(sources)
    if sources and catalog.unread.keys() == sources.keys():
        raise ReconcilerError("\n".join(catalog.unread.values()))
    index = OfferIndex(catalog.offers)
    return replace(catalog, offers=tuple(index.cheapest_first(index.matching(requirement._replace(disk=Range(0))))))


def _published() -> list[str]:
    folder = os.environ.get("GPUHUNT_CATALOG_DIR")
    present = sorted(file.stem for file in Path(folder).glob("*.csv")) if folder else []
    if present and set(present) <= LAUNCHABLE.keys():
        return present  # which spares importing gpuhunt
    return [name for name in offline_providers() if not present or name in present]


def _online_among(names: tuple[str, ...]) -> list[str]:
    online, known = online_providers(), {*offline_providers(), *online_providers(), *LAUNCHABLE}
    if unknown := sorted(set(names) - known):
        advice = did_you_mean(unknown[0], sorted(known), f"it has {', '.join(sorted(known))}")
        raise ReconcilerError(f"gpuhunt has no provider {', '.join(unknown)}; {advice}")
    return [name for name in names if name in online]


def _query(requirement: Requirement) -> dict[str, object]:
    shape = requirement.shape
    return {
        "gpu_name": list(shape.gpu_names) if shape.gpu_names else None,
        "min_gpu_count": int(shape.gpu_count.min or 0) or None,
        "max_price": requirement.max_price,
        "spot": requirement.spot,
    }


def shape_from(gpu: str | None, cpu: str | None, memory: str | None) -> Shape:
    """Reads the options as the same fields are read in YAML, but with no default minimums."""
    written = {"cpu": cpu or "1..", "memory": memory or "0GB.."} | ({"gpu": gpu} if gpu else {})
    try:
        return shape_of(Resources.model_validate(written))
    except ValidationError as error:
        fault = error.errors()[0]
        raise ReconcilerError(f"--{fault['loc'][0]}: {fault['msg'].removeprefix('Value error, ')}") from None
