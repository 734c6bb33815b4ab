"""Gateways, and the services behind them, as people read them."""

from reconciler.core.derived.gateways import gateways_by_service
from reconciler.core.derived.targets import without_destroyed
from reconciler.core.draft import Draft, PlanDraft
from reconciler.core.gateways.network import gateway_url, name_of, service_url
from reconciler.core.gateways.placement import serving_from
from reconciler.core.model.timing import MINUTE
from reconciler.core.model.views import GatewayView, Served
from reconciler.core.runs.proxies import proxies
from reconciler.core.runs.services import groups_by_fingerprint, replicas_in, replicas_of
from reconciler.core.selection.scaling import Requests
from reconciler.spec.gateways import Gateway
from reconciler.spec.runs import Service


def gateway_view(draft: Draft, gateway: Gateway) -> GatewayView:
    url = gateway_url(draft, gateway)
    if (place := serving_from(draft, gateway)) is None:
        if gateway.name not in without_destroyed(draft.desired, draft.deployment).gateways:
            return GatewayView(gateway.name, "terminated", url, domain=gateway.domain)
        is_coming = any(one.fleet == gateway.fleet_name and one.phase != "ready" for one in draft.present())
        return GatewayView(gateway.name, "provisioning" if is_coming else "submitted", url, domain=gateway.domain)
    host, proxy = place
    if host.unreachable_since is not None:
        status = "unreachable"
    elif proxy.running:
        status = "running"
    else:
        status = "failed" if proxy.revision or proxy.refused else "provisioning"
    return GatewayView(gateway.name, status, url, host.name, name_of(host, gateway), gateway.domain)


def served(draft: PlanDraft, name: str) -> Served | None:
    gateway, service = gateways_by_service(draft.desired).get(name), draft.desired.runs.get(name)
    if gateway is None or not isinstance(service, Service):
        return None
    reached = {job for _, proxy in proxies(draft) if proxy.running for job in proxy.reached}
    traffic = draft.world.traffic.get(name)
    return Served(
        gateway.name,
        service_url(draft, gateway, service),
        auth=service.auth is not False,
        replicas=sum(group.size for group in groups_by_fingerprint(draft, service).values()),
        reached=sum(replicas_in(job) for job in replicas_of(draft, service) if job.id in reached),
        rps=Requests(traffic.readings).within(MINUTE) / MINUTE if traffic and traffic.readings else None,
    )
