"""The output of a gateway's proxy."""

from typing import cast

from reconciler.core.derived.targets import resolve_target
from reconciler.core.draft import Draft
from reconciler.core.gateways.placement import serving_from
from reconciler.core.model.reports import Unreadable
from reconciler.core.observe.queries import logins
from reconciler.errors import ReconcilerError
from reconciler.hosts.protocol import GatewayHost
from reconciler.loop.inspect import deployed
from reconciler.loop.live_adapters import NO_KEY
from reconciler.loop.log_streams import with_advice
from reconciler.loop.observe import elsewhere
from reconciler.loop.workspace import Workspace


def gateway_log(workspace: Workspace, target: str) -> bytes:
    """The end of it."""
    with deployed(workspace) as here:
        applied, records = here.applied, here.database.load(())
        adapters = workspace.connect_apart(applied, here.address)
    name = resolve_target(target, {f"gateway/{one}" for one in applied.gateways}).partition("/")[2]
    if (place := serving_from(Draft(applied, records, adapters.now()), applied.gateways[name])) is None:
        raise ReconcilerError(f"{target} has no machine yet; `reconciler status` says why")
    instance = place[0]
    try:
        host = adapters.host(instance, logins(applied, records).get(instance.id))
        log = elsewhere(instance, adapters) or (cast(GatewayHost, host).read_proxy_log(name) if host else NO_KEY)
    finally:
        adapters.hang_up()
    if isinstance(log, Unreadable):
        raise ReconcilerError(f"{instance.name}: {with_advice(log)}")
    return log
