"""Places all waiting runs, most urgent first, and refills the fleets."""

from reconciler.core.draft import PlanDraft
from reconciler.core.fleets.edits import record_fleet
from reconciler.core.fleets.kinds import AUTO_PREFIX, autocreated_fleet
from reconciler.core.model.plans import Placement
from reconciler.core.placement.booking import book_jobs, book_launches
from reconciler.core.placement.floor import Floor
from reconciler.core.placement.needs import Obstacle, need_of
from reconciler.core.placement.obstacles import why_not_fleet, why_waiting
from reconciler.core.placement.placer import Party, Placer
from reconciler.core.placement.pools import Pool, blind_spot, pool_of
from reconciler.core.placement.refill import drop_spares, note_target_reached, refill
from reconciler.core.placement.repacking import can_repack, make_cheaper
from reconciler.core.placement.rolling import make_room
from reconciler.core.placement.rooms import Tenant
from reconciler.core.runs.demands import Demand, urgency
from reconciler.core.runs.members import node_count
from reconciler.core.runs.readiness import give_up_waiting
from reconciler.core.runs.services import replicas_of
from reconciler.core.volumes.mounts import Claims
from reconciler.spec.runs import Service

_NEVER_SUITS = ("conflict", "no-offers", "no-fit", "engine-unsupported")


def party_of(floor: Floor, demand: Demand) -> Party:
    draft, multinode = floor.draft, node_count(demand.run) > 1
    tenants = [Tenant(demand, member, need_of(member.group, multinode, draft.desired)) for member in demand.members]
    tenants.sort(key=_appetite, reverse=True)
    fleets = demand.run.fleets
    if isinstance(demand.run, Service):
        # Replicas stay together, for as long as their fleet is one that the service may use.
        homes = (draft.instances[job.instance] for job in replicas_of(draft, demand.run) if job.instance)
        home = next((one.fleet for one in homes if not one.draining and (fleets is None or one.fleet in fleets)), None)
        if home and all(
            job.label.fingerprint in {m.fingerprint for m in demand.members} for job in replicas_of(draft, demand.run)
        ):
            fleets = (home,)
    return Party(tenants, fleets)


def _appetite(tenant: Tenant) -> tuple[float, bool, float, float]:
    shape = tenant.need.requirement.shape
    return shape.gpu_count.min or 0, shape.gpu_names is not None, shape.memory.min or 0, shape.cpus.min or 0


class Seating:
    def __init__(self, draft: PlanDraft, floor: Floor) -> None:
        self.draft, self.floor = draft, floor
        self.placer = Placer(floor)
        self.claims = Claims(draft)
        self.seated: list[tuple[Party, Pool]] = []
        self._blind = {name: spot for name, pool in floor.pools.items() if (spot := blind_spot(draft, pool))}

    def place_all(self, demands: list[Demand]) -> list[Party]:
        """Returns the runs that found no place."""
        pools = self.floor.pools
        for pool in pools.values():
            note_target_reached(self.floor, pool)
            refill(self.floor, pool, paying=False)
        waiting = [party_of(self.floor, demand) for demand in sorted(demands, key=urgency)]
        while True:
            seated_before = len(self.seated)
            waiting = [party for party in waiting if not self._place(party)]
            changed = dict.fromkeys(pool for _, pool in self.seated[seated_before:])
            # Cheaper machines can leave room, or money, for a run that was turned away.
            if not [pool for pool in changed if can_repack(pool) and make_cheaper(self.floor, pool)] or not waiting:
                return waiting
            self.placer.start_over()

    def precondition(self, party: Party) -> Obstacle | None:
        """What stops the run whatever the fleets have free. Also fixes the zones that its volumes allow."""
        if self._blind and self.draft.deployment.origin == "undecided":
            spots = (self._blind.get(pool.name) for pool in self.placer.candidates(party))
            if spot := next(filter(None, spots), None):
                return spot
        return self.claims.locate(party.tenants)

    def _place(self, party: Party) -> bool:
        if self.precondition(party):
            return False
        pool = self.placer.place(party) or self._autocreate(party)
        if pool:
            self.seated.append((party, pool))
            self.claims.take(party.tenants)
        return pool is not None

    def _autocreate(self, party: Party) -> Pool | None:
        draft, name = self.draft, AUTO_PREFIX + party.run.name
        if not draft.desired.settings.autocreate_fleets or party.run.fleets is not None or name in draft.desired.fleets:
            return None
        reasons = (why_not_fleet(self.placer, pool, party) for pool in self.placer.candidates(party))
        if name not in self.floor.pools:
            if not party.may_launch or not all(reason and reason.code in _NEVER_SUITS for reason in reasons):
                return None
            self.floor.pools[name] = pool_of(draft, autocreated_fleet(party.run), [])
        return self.placer.place(party._replace(fleets=(name,)))

    def book(self, waiting: list[Party]) -> list[Placement]:
        draft, floor = self.draft, self.floor
        for pool in floor.pools.values():
            drop_spares(floor, pool)
        self._explain(waiting)
        for pool in floor.pools.values():
            if obstacle := refill(floor, pool, paying=True):
                draft.wait(
                    f"fleet/{pool.name}", obstacle.code, f"it has too few nodes: {obstacle.message}", obstacle.stuck
                )
            if pool.planned and pool.name not in draft.fleets:
                record_fleet(draft, pool.fleet)
            book_launches(draft, pool)
        return [
            placement
            for party, pool in self.seated
            for placement in book_jobs(draft, pool, party.tenants, self.placer.engines.engine(pool.fleet) or None)
        ]

    def _explain(self, waiting: list[Party]) -> None:
        known: dict[object, Obstacle] = {}
        for party in waiting:
            demand, auto = party.tenants[0].demand, AUTO_PREFIX + party.run.name
            if auto in self.floor.pools and auto not in self.draft.desired.fleets:
                party = party._replace(fleets=(auto,))
            obstacle = self.precondition(party)
            if obstacle is None:
                # Alike runs wait for the same reason, unless that names one of their files.
                run = party.run
                kind = (
                    *((one.need, one.places) for one in party.tenants),
                    party.fleets,
                    party.may_launch,
                    run.instances,
                )
                cacheable = not isinstance(run, Service) and not self.draft.world.engines
                obstacle = known.get(kind) if cacheable else None
                obstacle = obstacle or why_waiting(self.placer, party)
                if cacheable and str(self.draft.desired.origins.get(demand.target)) not in obstacle.message:
                    known[kind] = obstacle
            if make_room(self.floor, party, obstacle) or not give_up_waiting(self.draft, demand, obstacle.message):
                self.draft.wait(demand.target, *obstacle)
