"""What must hold for gateways, and for the services behind them.

Earlier releases read neither, so a rule here applies only once a gateway has `tokens`.
"""

from collections.abc import Iterable, Iterator, Mapping

from reconciler.spec.checks.links import unknown
from reconciler.spec.checks.rules import check_backend, conflict
from reconciler.spec.desired import Problem
from reconciler.spec.facts import Facts
from reconciler.spec.fields.base import Where, nearest, shown
from reconciler.spec.fleets import Fleet
from reconciler.spec.gateways import Gateway, gateway_of
from reconciler.spec.parse.documents import Document, Finding, warning
from reconciler.spec.runs import Run, Service

NO_GATEWAY = "no-gateway"
_LONGEST_WINDOW = 1800  # seconds; half of what a gateway keeps

_ADD_TOKENS = 'add the line `tokens: ["${{ secrets.TEAM_TOKEN }}"]`'
_OF_ITS_OWN_MACHINE = ("backend", "region", "instance_type", "tags")


def without_tokens(written: Iterable[str]) -> Finding:
    """`written` are its fields."""
    misspelt = next((key for key in written if nearest(key, ("tokens",))), None)
    advice = "did you mean `tokens`?" if misspelt else _ADD_TOKENS
    message = f"a gateway is applied only once it has `tokens`, so this one is not; {advice}"
    return warning((misspelt or "type",), message, "no-tokens")


def check_gateway(gateway: Gateway, backends: Facts) -> Iterator[Finding]:
    if gateway.fleet:
        for field in (one for one in _OF_ITS_OWN_MACHINE if getattr(gateway, one)):
            yield conflict((field,), "is for a machine of its own, and cannot go with `fleet`; remove one of the two")
    elif gateway.backend:
        yield from _check_cloud(gateway, gateway.backend, backends)
    else:
        yield Finding((), "a gateway needs a `fleet` to run on, or `backend` and `region`", "missing-field")
    if not gateway.public_ip:
        yield Finding(("public_ip",), "cannot be set for one machine; use `public_ips: false` on the backend")
    if gateway.replicas > 1:
        yield Finding(("replicas",), "a gateway is one machine; remove it")
    if gateway.certificate and not gateway.has_tls and "certificate" in gateway.model_fields_set:
        yield Finding(("certificate",), "ACME needs a `domain`; add one, or write `null`", "missing-field")
    elif gateway.backend and not gateway.has_tls:
        advice = "remove the empty `certificate`" if gateway.domain else "add a `domain`"
        yield warning(("tokens",), f"with no certificate they cross the internet unencrypted; {advice}")
    if gateway.http_port and not gateway.has_tls:
        yield conflict(("http_port",), "with no certificate `port` is the one for HTTP; remove it")
    elif gateway.tls_port == gateway.plain_port:
        yield conflict(("port", "http_port"), f"HTTP and HTTPS cannot both have port {gateway.tls_port}; change one")


def _check_cloud(gateway: Gateway, backend: str, backends: Facts) -> Iterator[Finding]:
    facts = backends.get(backend)
    if misspelt := list(check_backend(backend, backends, "backend")):
        yield from misspelt
    elif not (facts and facts.opens_ports and facts.runs_setup):
        able = ", ".join(sorted(name for name, one in backends.items() if one.opens_ports and one.runs_setup))
        yield Finding(("backend",), f"a gateway's own machine can be on {able}; or name a `fleet` in its place")
    elif not gateway.region:
        yield Finding((), "`region` is missing; add the one that its services are in", "missing-field")


def check_gateways(
    gateways: Mapping[str, Document[Gateway]], fleets: Mapping[str, Document[Fleet]], names: set[str], backends: Facts
) -> Iterator[Problem]:
    """`names` has the broken fleets too."""
    defaults = [each for each in gateways.values() if each.model.default]
    if len(gateways) > 1 and len(defaults) != 1:
        message = f"{len(defaults) or 'none'} of the gateways say `default: true`; exactly one has to"
        yield (defaults or list(gateways.values()))[-1].source.problem(Finding(("default",), message))
    listening: dict[tuple[str, int], str] = {}
    for name, each in gateways.items():
        gateway = each.model
        findings = list(_check_fleet(gateway, fleets, names, backends))
        for port in gateway.ports:
            if (other := listening.setdefault((gateway.fleet_name, port), name)) != name:
                message = f"gateway {other} has port {port} on that fleet; choose another"
                findings.append(Finding(("port",), message, "duplicate"))
        yield from map(each.source.problem, findings)


def _check_fleet(
    gateway: Gateway, fleets: Mapping[str, Document[Fleet]], names: set[str], backends: Facts
) -> Iterator[Finding]:
    name = gateway.fleet_name
    if not gateway.fleet:
        if name in names:
            yield Finding(("name",), f"its machine's fleet would be {name}, which is taken; rename one", "duplicate")
    elif name not in names:
        yield Finding(("fleet",), unknown("fleet", name, names, "define it"), "unknown-reference")
    elif name in fleets and not (fleet := fleets[name].model).ssh_config and fleet.backends != ("local",):
        if any(one in backends and backends[one].kind == "engine" for one in fleet.backends or ()):
            yield Finding(("fleet",), f"{name} has no machine of ours; name an SSH fleet that can reach its services")
        else:
            message = f"{name} is in a cloud, where only its own network reaches it; `backend` gives a public machine"
            yield warning(("fleet",), message)


def needs_a_gateway(service: Service, gateways: Mapping[str, Gateway]) -> Iterator[Finding]:
    """The fields for which the service will wait."""
    if gateway_of(service, gateways):
        return
    if gateway := gateway_of(service.model_copy(update={"https": None}), gateways):
        message = f"gateway {gateway.name} has no certificate, so this service will wait; give it one, or remove this"
        yield warning(("https",), message, NO_GATEWAY)
        return
    if service.gateway is False:
        advice = "remove `gateway: false`"
    elif gateways:
        advice = unknown("gateway", str(service.gateway), gateways, "name one that has `tokens`")
    else:
        advice = "add a `gateway` document with `tokens`"
    places: list[Where] = [(one,) for one in ("gateway", "auth", "rate_limits", "scaling") if getattr(service, one)]
    places += [("https",)] * (service.https is True)
    places += [("groups", index, "scaling") for index, group in enumerate(service.groups or ()) if group.scaling]
    for where in places:
        yield warning(where, f"this needs a gateway, so the service will wait; {advice}", NO_GATEWAY)


def check_routes(runs: Mapping[str, Document[Run]], gateways: Mapping[str, Gateway]) -> Iterator[Problem]:
    served: dict[tuple[str, str], str] = {}
    for name, each in sorted(runs.items()) if gateways else ():
        if isinstance(service := each.model, Service) and (gateway := gateway_of(service, gateways)):
            findings = [*_check_limits(service), *_check_windows(service)]
            if service.model and (first := served.setdefault((gateway.name, service.model.name), name)) != name:
                message = f"{first} serves {shown(service.model.name)} too, and gets the requests that choose by model"
                findings.append(warning(("model",), f"{message}; give this one another name", "duplicate"))
            if service.auth is not False and not gateway.tokens:
                message = f"gateway {gateway.name} has no token, so it lets nobody in; add one, or `auth: false` here"
                findings.append(warning(("auth",), message))
            if name == "gateway" and gateway.domain:
                findings.append(Finding(("name",), f"gateway.{gateway.domain} is for all models; rename the service"))
            yield from map(each.source.problem, findings)


def _check_limits(service: Service) -> Iterator[Finding]:
    prefixes = [limit.prefix for limit in service.rate_limits]
    for index, limit in enumerate(service.rate_limits):
        if limit.prefix in prefixes[:index]:
            yield Finding(("rate_limits", index), "repeats an earlier limit's `prefix`; keep one", "duplicate")
        header = limit.key.header if limit.key else None
        if limit.key and limit.key.type == "header":
            if not (header and header.isascii() and header.replace("-", "").replace("_", "").isalnum()):
                yield Finding(("rate_limits", index, "key"), "`header` has to name one, such as Authorization")
        elif header:
            yield conflict(("rate_limits", index, "key", "header"), "needs `type: header`")


def _check_windows(service: Service) -> Iterator[Finding]:
    in_groups = ((("groups", index), group.scaling) for index, group in enumerate(service.groups or ()))
    for where, scaling in (((), service.scaling), *in_groups):
        if scaling and scaling.window is not None and not 1 <= scaling.window <= _LONGEST_WINDOW:
            yield Finding((*where, "scaling", "window"), "must be from 1s to 30m")
