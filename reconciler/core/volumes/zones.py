"""Picks the zone of a new volume. It fixes where its runs can go for good, so their machines decide."""

from reconciler.core.model.reports import RegionStock, ReservationReport
from reconciler.core.placement.floor import Floor
from reconciler.core.placement.market import Terms
from reconciler.core.placement.needs import Place, blocks_on, need_of
from reconciler.core.runs.members import groups_of, node_count, runs_by_volume, volume_names
from reconciler.spec.runs import Run
from reconciler.spec.volumes import Volume


def choose_zone(floor: Floor, volume: Volume) -> str | None:
    draft, region = floor.draft, Place(volume.backend, volume.region or "", None)
    runs = runs_by_volume(draft.desired).get(volume.name, [])
    companions = (draft.volumes.get(name) for run in runs for name in sorted(volume_names(run)))
    zones = [one.request.zone for one in companions if one and (one.backend, one.request.region) == region[:2]]
    zones += [_zone_for(floor, run, region) for run in runs[:1]]
    if isinstance(stock := draft.world.stock.get(region[:2]), RegionStock):
        zones += sorted(stock.zones)
    return next(filter(None, zones), None)


def _zone_for(floor: Floor, run: Run, region: Place) -> str | None:
    need = need_of(groups_of(run)[0], node_count(run) > 1, floor.draft.desired)
    pools = [pool for pool in floor.pools.values() if pool.kind == "cloud" and pool.name in (run.fleets or floor.pools)]
    for instance in (instance for pool in pools for instance in pool.machines if not floor.why_shut(instance)):
        here = (instance.offer.backend, instance.offer.region) == region[:2]
        if here and blocks_on(instance.offer, instance.total_blocks, instance.reservation, need.requirement):
            return instance.zone
    terms = [(pool, one) for pool in pools if isinstance(one := floor.market.terms(pool, need), Terms)]
    # A reservation that is full, or yet to open, has no offer today and is still where the run will go.
    for _, one in terms:
        held = floor.draft.world.reservations.get((region.backend, one.machine.reservation or ""))
        if isinstance(held, ReservationReport) and held.region == region.region:
            return held.zone
    offers = (next(floor.market.launches(pool, one, pool.anchor or (region,)), None) for pool, one in terms)
    cheapest = min((offer for offer in offers if offer and offer.region == region.region), default=None)
    return cheapest.zones[0] if cheapest and cheapest.zones else None
