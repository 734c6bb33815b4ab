"""Looks at the clouds and engines."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

from reconciler.backends.protocol import Checks, Cloud, Engine
from reconciler.background import in_background
from reconciler.catalog.loading import Catalog, gather, load_catalog
from reconciler.core.derived.backends import as_engines, clouds_of
from reconciler.core.doctor.backends import (
    CloudSeen,
    judge_account,
    judge_engine,
    judge_regions,
    judge_unreadable,
    usable_regions,
    with_rights,
)
from reconciler.core.doctor.stock import judge_stock, judge_wants
from reconciler.core.model.findings import Finding, advised
from reconciler.core.model.machines import Offer
from reconciler.core.model.records import Records
from reconciler.core.model.reports import EngineQuery, RegionStock, Unreadable
from reconciler.core.observe.queries import cloud_queries
from reconciler.core.selection.index import OfferIndex
from reconciler.loop.home import cache_folder
from reconciler.loop.live_adapters import LiveAdapters
from reconciler.spec.desired import Desired


class Backends:
    """Each is examined in a thread of its own."""

    def __init__(self, desired: Desired, adapters: LiveAdapters, records: Callable[[], Records | Unreadable]) -> None:
        self._desired, self._adapters, self._records = desired, adapters, records
        self._read: dict[str, tuple[CloudSeen, Sequence[Offer]]] = {}
        self._engines: set[str] = set()  # a plugin with no facts passes for a cloud until it is made

    def examine(self, name: str) -> Iterator[Finding]:
        backend = self._adapters.backend(name)
        if isinstance(backend, Cloud):
            yield from self._examine_cloud(name, backend)
        else:
            self._engines.add(name)
            with closing(backend):
                yield from self._examine_engine(name, backend)

    def lacking(self) -> list[Finding]:
        """What no cloud has, going by those that have been examined."""
        desired, read = as_engines(self._desired, self._engines), dict(self._read)
        offers = (offer for _, found in read.values() for offer in found)
        index = OfferIndex(offers, desired.backends, sorted(clouds_of(desired).keys() - read.keys()))
        return [*judge_wants(desired, {name: seen for name, (seen, _) in read.items()}, index, time.time())]

    def _examine_engine(self, name: str, engine: Engine) -> Iterator[Finding]:
        if isinstance(report := engine.survey(EngineQuery()), Unreadable):
            yield judge_unreadable(report)
            return
        desired = as_engines(self._desired, {name})
        yield judge_account(desired, name, report, self._records())
        yield from judge_engine(desired, name, report)
        yield from with_rights(engine.check(()) if isinstance(engine, Checks) else [])

    def _examine_cloud(self, name: str, cloud: Cloud) -> Iterator[Finding]:
        desired, prices = self._desired, in_background(partial(self._prices, name))
        if isinstance(report := cloud.survey(cloud_queries(desired, Records(), everywhere=True)[name]), Unreadable):
            yield judge_unreadable(report)
            return
        yield judge_account(desired, name, report, self._records())

        def stock_in(region: str) -> RegionStock | Unreadable:
            return listing if isinstance(listing := report.regions[region], Unreadable) else cloud.stock(region.lower())

        seen = CloudSeen(report, dict(zip(report.regions, self._adapters.each(stock_in, report.regions), strict=True)))
        yield from judge_regions(desired, name, seen)
        if regions := tuple(map(str.lower, usable_regions(seen))):
            checked = cloud.check(regions) if isinstance(cloud, Checks) else []
            yield from with_rights(checked, f"`doctor --launch {name}` tries them")
        catalog = prices.result()
        for text in catalog.warnings:
            yield Finding("prices", "warning", text)
        if catalog.unread:
            yield Finding("prices", "failed", advised(catalog.unread[name], "nothing is launched without them"))
            return
        self._read[name] = seen, catalog.offers
        if regions:
            yield from judge_stock(desired, name, seen, OfferIndex(catalog.offers, desired.backends), time.time())

    def _prices(self, name: str) -> Catalog:
        facts = self._desired.backends[name]
        return gather({name: partial(load_catalog, [facts], cache_folder(), os.environ, time.time())})
