"""The calls that bring proxies and grants in line with the records, and what is worth saying of them."""

from collections.abc import Iterator

from reconciler.core.derived.gateways import gateways_by_service
from reconciler.core.draft import PlanDraft
from reconciler.core.gateways.configs import config_for, is_let_in, replicas_behind, wanted_grants
from reconciler.core.gateways.placement import edit_proxy, say_why_unplaced, why_proxy_goes
from reconciler.core.model.gateways import Proxy, ProxyConfig, RoutedPort
from reconciler.core.model.plans import Action, Kind, Request
from reconciler.core.model.records import Instance
from reconciler.core.model.timing import JOIN_PATIENCE
from reconciler.core.runs.proxies import has_joined, proxies
from reconciler.core.runs.starts import machine_out_of_reach


def _served(draft: PlanDraft) -> Iterator[tuple[Instance, Proxy]]:
    return ((host, one) for host, one in proxies(draft) if not why_proxy_goes(draft, host, one.gateway))


def _jobs_in(config: ProxyConfig) -> set[str]:
    return {server.job for route in config.routes for server in route.servers}


def record_servers(draft: PlanDraft) -> None:
    """Stored before the call: from here on these replicas may get requests. Also notes those that get none."""
    for host, proxy in list(_served(draft)):
        if not machine_out_of_reach(draft, host):
            servers = {*proxy.servers, *_jobs_in(config_for(draft, host, proxy))}
            edit_proxy(draft, host, proxy.gateway, servers=tuple(sorted(servers)))
    _note_routed_ports(draft)
    for job in [job for name in gateways_by_service(draft.desired) for job in draft.jobs_of(name)]:
        is_unreached = job.ready and not job.stop_reason and not has_joined(draft, job)
        draft.edit_job(job, unreached_since=min(job.unreached_since or draft.now, draft.now) if is_unreached else None)


def _note_routed_ports(draft: PlanDraft) -> None:
    """An old route must not lead to another service, which may ask for a token where that route does not."""
    routed = {key for _, proxy in proxies(draft) for key in proxy.servers}
    ports = {key: set(one.routed_ports) for key, one in draft.instances.items() if one.routed_ports}
    for job in filter(None, map(draft.jobs.get, routed)):
        if job.instance in draft.instances and job.label.port:
            ports.setdefault(job.instance, set()).add(RoutedPort(job.id, job.label.run, job.label.port))
    for key, noted in ports.items():
        draft.edit_instance(draft.instances[key], routed_ports=tuple(sorted(one for one in noted if one.job in routed)))


def gateway_actions(draft: PlanDraft) -> Iterator[Action]:
    say_why_unplaced(draft)
    for host, proxy in proxies(draft):
        if reason := machine_out_of_reach(draft, host):
            draft.wait(f"gateway/{proxy.gateway}", reason.code, reason.message, draft.world.is_barred(host.id))
        elif why := why_proxy_goes(draft, host, proxy.gateway):
            yield _call("stop-serving", host, proxy, why, proxy.gateway)
        else:
            yield from _serve(draft, host, proxy)


def grant_actions(draft: PlanDraft) -> Iterator[Action]:
    wanted = wanted_grants(draft)
    for instance in (one for one in draft.instances.values() if one.grants or one.id in wanted):
        grants = wanted.get(instance.id, ())
        if grants != instance.grants and not machine_out_of_reach(draft, instance):
            reason = "a gateway's tunnels lead to other replicas" if grants else "no gateway needs a tunnel to it"
            target = f"instance/{instance.name}"
            yield Action("grant", target, reason, instance.id, host=instance.id, request=grants, variant=grants)


def _call(kind: Kind, host: Instance, proxy: Proxy, reason: str, request: Request) -> Action:
    variant = request.revision if isinstance(request, ProxyConfig) else None
    target, subject = f"gateway/{proxy.gateway}", f"{proxy.gateway}@{host.id}"
    reason = f"{reason} (on {host.name})"
    return Action(kind, target, reason, subject, host=host.id, request=request, fleet=host.fleet, variant=variant)


def _serve(draft: PlanDraft, host: Instance, proxy: Proxy) -> Iterator[Action]:
    target, config = f"gateway/{proxy.gateway}", config_for(draft, host, proxy)
    for warning in proxy.warnings:
        draft.warn(target, "gateway", warning)
    if host.cordon and not host.draining:
        advice = "before you turn that off, take it out of `hosts`, which moves the gateway to another address"
        draft.warn(target, "cordoned", f"it runs on {host.name}, which is cordoned; {advice}")
    _say_what_secrets_lack(draft, proxy, config)
    reason, problem = _why_loaded(proxy, config), _why_not_taken(proxy, config)
    if reason:
        if problem:
            outlook = "it serves an old configuration" if proxy.running else "it does not run"
            draft.wait(target, "not-serving", f"{outlook} on {host.name}: {problem}", stuck=True)
        yield _call("serve", host, proxy, reason, config)
    elif proxy.awaited:
        draft.wait(target, "certificate", f"it is asking for the first certificate of {', '.join(proxy.awaited)}")
    if proxy.running and (problem or not reason):
        _say_what_is_not_reached(draft, host, proxy, is_current=not reason)


def _why_not_taken(proxy: Proxy, config: ProxyConfig) -> str | None:
    """What was wrong with another configuration says nothing of this one."""
    if proxy.refused and proxy.refused.revision == config.revision:
        return proxy.refused.cause
    return proxy.problem if proxy.revision == config.revision and not proxy.running else None


def _why_loaded(proxy: Proxy, config: ProxyConfig) -> str | None:
    if not proxy.revision:
        return "it is new"
    if proxy.revision != config.revision:
        routes = (f"{route.service} ({len(route.servers)})" for route in config.routes)
        return f"its settings or replicas changed; it serves {', '.join(routes) or 'nothing'}"
    if proxy.has_old_secrets:
        return "a token or certificate changed"
    return None if proxy.running else "it is not running"


def _say_what_secrets_lack(draft: PlanDraft, proxy: Proxy, config: ProxyConfig) -> None:
    """Routes are kept up to date all the same."""
    target, world = f"gateway/{proxy.gateway}", draft.world
    for name in config.secrets:
        if world.secrets is None or world.recalls_secrets:
            if proxy.revision == config.revision and name not in proxy.secrets:
                draft.warn(target, "missing-secret", f"no pass has had {name} to give it")
        elif name not in world.secrets:
            cause = world.secret_problems.get(name, f"{name} is not set in the environment of this command")
            if name in proxy.secrets:
                draft.warn(target, "missing-secret", f"it keeps the value that it has, which may be old: {cause}")
            else:
                draft.fail(target, "missing-secret", f"it has no value for {name}: {cause}")


def _say_what_is_not_reached(draft: PlanDraft, host: Instance, proxy: Proxy, is_current: bool) -> None:
    for replica in replicas_behind(draft, host, proxy):
        job, address, end = replica
        if job.unreached_since is None or job.id in proxy.reached:
            continue
        if not is_current:
            cause = "it has not taken its new configuration"
        elif end and not proxy.tunnel_key:
            cause = f"a tunnel to {end.name} needs OpenSSH's client on {host.name}"
        elif end and not is_let_in(replica, proxy):
            cause = f"{end.name} has yet to take its key"
        elif job.engine:
            cause = f"{address} fails its health check; {host.name} needs a route into the cluster, as a node has"
        else:
            way = f"a tunnel to {end.name}" if end else "a firewall"
            cause = f"{address} fails its health check; see that the server listens there, and look at {way}"
        message = f"gateway {proxy.gateway} sends nothing to replica {job.label.replica}: {cause}"
        draft.wait(f"run/{job.label.run}", "not-reached", message, draft.now - job.unreached_since >= JOIN_PATIENCE)
