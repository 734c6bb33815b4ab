"""Says why a run found no place."""

from reconciler.core.blocks import blocks_to_cover, share_of
from reconciler.core.fleets.kinds import nodes_of
from reconciler.core.matching import shape_failures
from reconciler.core.model.records import Instance
from reconciler.core.placement.floor import PORT_TAKEN, Floor, is_selected, port_in
from reconciler.core.placement.needs import Obstacle, blocks_on, terms_unmet, within
from reconciler.core.placement.placer import Party, Placer
from reconciler.core.placement.pools import Pool
from reconciler.core.placement.rooms import Tenant

_FLEETS_NAMED = 3


def why_not_machine(floor: Floor, instance: Instance, tenant: Tenant) -> Obstacle | None:
    """Why this machine cannot take the job as the records stand. `no-fit` means that it never could."""
    wanted, hardware = tenant.need.requirement, instance.offer.hardware
    if hardware.cpus == 0 or instance.total_blocks == 0:
        stuck = instance.draining is not None or not instance.is_cloud
        return Obstacle(
            "unreachable" if instance.problem else "no-fit" if instance.draining else "unprobed",
            floor.why_shut(instance) or "",
            stuck,
        )
    room = floor.room_of(instance)
    blocks = blocks_on(room.offer, room.total, room.reservation, wanted)
    if blocks is None:
        return Obstacle("no-fit", _misfit(instance, tenant), stuck=True)
    selectors = tenant.demand.run.instances
    if selectors and not is_selected(instance, selectors):
        return Obstacle("no-fit", "the run's `instances` does not name it", stuck=True)
    if not within(room.place, tenant.places):
        return Obstacle("no-fit", "it is not in the zone of the run's volumes", stuck=True)
    if shut := floor.why_shut(instance):
        return Obstacle("fleet-full" if instance.unreachable_since is None else "unreachable", shut)
    if room.free < blocks:
        return Obstacle("fleet-full", f"it has {room.free} of {room.total} blocks free and the job needs {blocks}")
    if port_in(room, tenant) == PORT_TAKEN:
        return Obstacle("fleet-full", "the service's port is taken there; a command that reads $PORT can use another")
    return None


def _misfit(instance: Instance, tenant: Tenant) -> str:
    wanted, hardware, total = tenant.need.requirement, instance.offer.hardware, instance.total_blocks
    shape = wanted.shape
    blocks = total if wanted.multinode else blocks_to_cover(hardware, total, shape)
    share = share_of(hardware, total, blocks)
    amounts = {
        "cpu": (f"{share.cpus}", shape.cpus.describe()),
        "memory": (f"{share.memory:.1f}GB", shape.memory.describe("GB")),
        "gpu.count": (f"{share.gpu_count}", shape.gpu_count.describe()),
        "gpu.name": (share.gpu_name or "none", ",".join(shape.gpu_names or ())),
        "gpu.memory": (f"{share.gpu_memory:g}GB", shape.gpu_memory.describe("GB") if shape.gpu_memory else ""),
        "disk": (f"{share.disk or 0:.0f}GB", wanted.disk.describe("GB") if wanted.disk else ""),
    }
    unmet = [*shape_failures(share, shape), *terms_unmet(instance.offer, blocks / total, instance.reservation, wanted)]
    told = [
        f"{name} is {amounts[name][0]}, not {amounts[name][1]}" if name in amounts else f"{name} differs"
        for name in unmet
    ]
    message = "; ".join(told) + (f" (in {blocks} of its {total} blocks)" if total > 1 else "")
    for name, field, asked, given in (
        ("gpu.count", "gpu", shape.gpu_count, share.gpu_count),
        ("cpu", "cpu", shape.cpus, share.cpus),
    ):
        if unmet == [name] and asked.max is not None and given > asked.max and asked.min:
            message += f"; `{field}: {asked.min:g}..` would accept more"
    return message


def why_not_fleet(placer: Placer, pool: Pool, party: Party) -> Obstacle | None:
    """Tries the fleet for real, and takes the jobs out again. None if it could host the run."""
    size = len(party.tenants)
    if pool.closed:
        return pool.closed
    if pool.kind == "engine":
        return placer.engines.obstacle(pool.fleet, party.run, size)
    if party.multinode and not pool.requirement.multinode:
        return Obstacle("conflict", "a run on several nodes needs a fleet with `placement: cluster`", stuck=True)
    launching = pool.kind == "cloud" and party.may_launch
    obstacle = placer.seat_all(pool, party, launching)
    for tenant in party.tenants:
        placer.floor.unseat(tenant)
    if obstacle is None:
        return None
    most = nodes_of(pool.fleet).max if pool.kind == "cloud" else len(pool.machines)
    if (
        most is not None
        and (most == 0 or (most < size and (party.multinode or not pool.shares_machines)))
        and obstacle.code == "fleet-full"
    ):
        return Obstacle("fleet-full", f"it can have {most} machines and the run needs {size}", stuck=True)
    if launching and (not obstacle.stuck or not pool.machines):
        return obstacle
    among_machines = _why_not_machines(placer.floor, pool, party)
    return obstacle if launching and among_machines.stuck else among_machines


def _why_not_machines(floor: Floor, pool: Pool, party: Party) -> Obstacle:
    found = [(one.name, why_not_machine(floor, one, party.tenants[0])) for one in pool.machines]
    if not found:
        return Obstacle("no-fit", "it has no machine, and the run may not launch one", stuck=not pool.planned)
    suited = [(name, obstacle) for name, obstacle in found if obstacle is None or obstacle.code != "no-fit"]
    if party.multinode and 0 < len(suited) < len(party.tenants):
        return Obstacle("no-fit", f"{len(suited)} of its machines suit the run, which needs {len(party.tenants)}", True)
    name, obstacle = min(suited or found, key=lambda one: one[1] is not None and one[1].code != "fleet-full")
    if obstacle is None:
        return Obstacle("fleet-full", "the room it has is not enough, or goes to runs ahead of this one")
    return obstacle._replace(message=f"{name}: {obstacle.message}")


def why_waiting(placer: Placer, party: Party) -> Obstacle:
    """The likeliest fleets' reasons, led by the one most likely to pass."""
    pools = placer.candidates(party)
    if not pools:
        named = f"no fleet named {', '.join(party.fleets)}" if party.fleets else "no fleet"
        return Obstacle("no-fleets", f"there is {named} to run it on", stuck=True)
    likely = pools
    if len(pools) > _FLEETS_NAMED:
        offering = placer.ranking(party).everyone()[:_FLEETS_NAMED] if party.may_launch else []
        likely = (
            offering
            or [pool for pool in pools if pool.kind != "cloud" or pool.machines or pool.paused][:20]
            or pools[:_FLEETS_NAMED]
        )
    crowded = Obstacle("fleet-full", "its room goes to runs ahead of this one")
    found = sorted(((why_not_fleet(placer, pool, party) or crowded, pool.name) for pool in likely), key=_promise)
    message = "; ".join(f"fleet {name}: {obstacle.message}" for obstacle, name in found[:_FLEETS_NAMED])
    if len(pools) > _FLEETS_NAMED:
        message += f"; and {len(pools) - min(len(found), _FLEETS_NAMED)} more fleets"
    return found[0][0]._replace(message=message)


def _promise(found: tuple[Obstacle, str]) -> tuple[bool, bool, bool, str]:
    obstacle, fleet = found
    return obstacle.stuck, obstacle.code in ("conflict", "no-offers", "no-fit"), obstacle.code == "conflict", fleet
