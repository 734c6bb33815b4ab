"""Which machine has each gateway's proxy. It stays there for as long as it can, as its address goes with it."""

from dataclasses import replace
from typing import Any

from reconciler.core.derived.gateways import config_without_replicas, gateways_by_service
from reconciler.core.draft import Draft, PlanDraft
from reconciler.core.fleets.health import barring_fault
from reconciler.core.fleets.static import key_of, listed_hosts
from reconciler.core.model.gateways import Proxy
from reconciler.core.model.records import Instance
from reconciler.core.runs.proxies import proxies
from reconciler.spec.gateways import Gateway


def put_proxy(draft: Draft, instance: Instance, proxy: Proxy) -> None:
    others = (one for one in draft.instances[instance.id].proxies if one.gateway != proxy.gateway)
    draft.edit_instance(instance, proxies=tuple(sorted((*others, proxy), key=lambda one: one.gateway)))


def edit_proxy(draft: Draft, instance: Instance, gateway: str, **changes: Any) -> None:
    for proxy in draft.instances[instance.id].proxies:
        if proxy.gateway == gateway:
            put_proxy(draft, instance, replace(proxy, **changes))


def drop_proxy(draft: Draft, instance: Instance, gateway: str) -> None:
    others = tuple(one for one in draft.instances[instance.id].proxies if one.gateway != gateway)
    draft.edit_instance(instance, proxies=others)


def _suits(draft: Draft, instance: Instance, gateway: Gateway) -> bool:
    """A listed host stays, even while its blocks or GPUs keep it from new jobs."""
    is_leaving = instance.draining and key_of(instance) not in listed_hosts(draft.desired)
    has_ports = instance.offer.image is None  # a container has only the one for SSH
    return instance.fleet == gateway.fleet_name and instance.in_service and has_ports and not is_leaving


def home_of(draft: Draft, gateway: Gateway) -> tuple[Instance, Proxy] | None:
    """Where it is meant to be. A lost state can leave it in two such places."""
    there = [
        (host, one) for host, one in proxies(draft) if one.gateway == gateway.name and _suits(draft, host, gateway)
    ]
    return min(there, key=lambda place: not place[1].running, default=None)


def serving_from(draft: Draft, gateway: Gateway) -> tuple[Instance, Proxy] | None:
    """Where clients find it, or are about to. During a move that is the old machine."""
    home = home_of(draft, gateway)
    running = (place for place in proxies(draft) if place[1].gateway == gateway.name and place[1].running)
    return home if home and home[1].running else next(running, home)


def place_gateways(draft: PlanDraft) -> None:
    """Needs the edits followed, and comes before scheduling, so that no service is given a gateway's port."""
    for gateway in () if draft.world.only_endings else draft.desired.gateways.values():
        if home_of(draft, gateway) is None:
            _place(draft, gateway)


def _place(draft: PlanDraft, gateway: Gateway) -> None:
    target, fleet = f"gateway/{gateway.name}", gateway.fleet_name
    if hold := draft.on_hold(f"fleet/{fleet}"):
        draft.wait(target, hold.code, f"fleet {fleet}: {hold.message}", stuck=True)
        return

    def drawbacks(instance: Instance) -> tuple[bool, bool, int]:
        has_its_port = any(job.label.port in gateway.ports for job in draft.live_jobs_on(instance))
        return has_its_port, bool(instance.cordon or instance.draining or barring_fault(instance)), instance.number

    suitable = (one for one in draft.present() if _suits(draft, one, gateway))
    ready = (one for one in suitable if one.phase == "ready" and not one.problem)
    if instance := min(ready, key=drawbacks, default=None):
        put_proxy(draft, instance, Proxy(gateway.name))


def say_why_unplaced(draft: PlanDraft) -> None:
    """Needs the launches decided."""
    for gateway in (one for one in draft.desired.gateways.values() if home_of(draft, one) is None):
        target, fleet = f"gateway/{gateway.name}", gateway.fleet_name
        machines = [one for one in draft.present() if _suits(draft, one, gateway)]
        if coming := next((one for one in machines if one.is_cloud and one.phase != "ready"), None):
            draft.wait(target, "provisioning", f"{coming.name} is starting")
        elif short := draft.waiting.get(f"fleet/{fleet}"):
            draft.wait(target, "no-machine", f"fleet {fleet}: {short.message}", short.stuck)
        elif machines and not draft.world.refreshed:
            draft.wait(target, "unprobed", f"no machine of fleet {fleet} has been probed yet")
        elif draft.world.only_endings and any(not one.problem for one in machines):
            draft.wait(target, "not-serving", "the next pass gives it another machine")
        else:
            why = "give it a `nodes.min` of 1"
            why = f"{machines[0].name}: {machines[0].problem or 'it is not ready'}" if machines else why
            draft.wait(target, "no-machine", f"fleet {fleet} has no machine to run it on; {why}", stuck=True)


def _has_taken_over(draft: Draft, successor: Proxy, instance: Instance) -> bool:
    """It has every secret, and reaches every service, that the proxy on `instance` does."""
    secrets = set(config_without_replicas(draft.desired, successor.gateway).secrets)
    behind = {name for name, one in gateways_by_service(draft.desired).items() if one.name == successor.gateway}

    def services(proxy: Proxy) -> set[str]:
        jobs = filter(None, map(draft.jobs.get, proxy.reached))
        return {job.label.run for job in jobs if job.live and not job.stop_reason} & behind

    old = (one for one in instance.proxies if one.gateway == successor.gateway)
    return successor.running and all(
        services(one) <= services(successor) and secrets & set(one.secrets) <= set(successor.secrets) for one in old
    )


def _has_room_to_move(draft: Draft, gateway: Gateway) -> bool:
    """Its fleet has another machine for it, or may launch one."""
    fleet = draft.desired.fleets.get(gateway.fleet_name)
    machines = [one for one in draft.present() if one.fleet == gateway.fleet_name and one.in_service]
    may_grow = fleet and fleet.nodes and (fleet.nodes.max is None or len(machines) < fleet.nodes.max)
    return bool(may_grow) or any(_suits(draft, one, gateway) for one in machines)


def why_proxy_goes(draft: Draft, instance: Instance, name: str) -> str | None:
    """One that has to move serves until its successor does, unless its machine may be in that one's way."""
    if (gateway := draft.desired.gateways.get(name)) is None:
        return "it is no longer wanted"
    home = home_of(draft, gateway)
    if home and home[0].id != instance.id and _has_taken_over(draft, home[1], instance):
        return f"it has moved to {home[0].name}"
    # A machine that a job keeps would not go with the proxy, and so would make no room.
    is_in_the_way = home is None and instance.fleet == gateway.fleet and not draft.live_jobs_on(instance)
    is_in_the_way = is_in_the_way and not _has_room_to_move(draft, gateway)
    return instance.draining if instance.doomed or is_in_the_way else None
