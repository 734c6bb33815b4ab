"""What follows for gateways from the commit alone."""

from reconciler.core.derived.memo import once_per_commit
from reconciler.core.model.gateways import MODELS_HOST, Acme, Pem, ProxyConfig, RequestLimit, Route, Supplied
from reconciler.spec.desired import Desired
from reconciler.spec.fleets import Fleet
from reconciler.spec.gateways import Gateway, gateway_of, secret_in
from reconciler.spec.runs import Service


@once_per_commit
def gateways_by_service(desired: Desired) -> dict[str, Gateway]:
    services = (run for run in desired.runs.values() if isinstance(run, Service)) if desired.gateways else ()
    return {one.name: gateway for one in services if (gateway := gateway_of(one, desired.gateways))}


def owner_of_fleet(desired: Desired, fleet: str) -> Gateway | None:
    """The gateway whose own machine the fleet is for."""
    for gateway in desired.gateways.values():
        if not gateway.fleet and gateway.fleet_name == fleet:
            return gateway
    return None


@once_per_commit
def fleets_for_runs(desired: Desired) -> dict[str, Fleet]:
    return {name: fleet for name, fleet in desired.fleets.items() if not owner_of_fleet(desired, name)}


def uses_tls(service: Service, gateway: Gateway) -> bool:
    return gateway.has_tls and (service.https is not False or gateway.plain_port is None)


def gateway_secrets(desired: Desired) -> set[str]:
    return {secret for name in desired.gateways for secret in config_without_replicas(desired, name).secrets}


@once_per_commit
def config_without_replicas(desired: Desired, name: str) -> ProxyConfig:
    gateway = desired.gateways[name]
    behind = (desired.runs[run] for run, one in sorted(gateways_by_service(desired).items()) if one.name == name)
    routes = tuple(_route(service, gateway) for service in behind if isinstance(service, Service))
    certificate, supplied, acme = gateway.certificate, None, None
    if certificate and certificate.chain and certificate.key:
        supplied = Supplied(_pem(certificate.chain), _pem(certificate.key))
    elif certificate and gateway.domain:
        labels = [route.service for route in routes if route.tls]
        labels += [MODELS_HOST] * any(route.model for route in routes if route.tls)
        names = tuple(f"{label}.{gateway.domain}" for label in labels)
        acme = Acme(certificate.directory, names, certificate.email, certificate.ca_file)
    tokens = tuple(sorted(set(filter(None, map(secret_in, gateway.tokens)))))
    return ProxyConfig(name, "", gateway.tls_port, gateway.plain_port, gateway.domain, tokens, supplied, acme, routes)


def _pem(written: str) -> Pem:
    return Pem("secret", name) if (name := secret_in(written)) else Pem("file", written)


def _route(service: Service, gateway: Gateway) -> Route:
    limits = (
        RequestLimit(one.prefix, one.rps, one.burst, one.key.header if one.key else None) for one in service.rate_limits
    )
    # The proxy's checks are frequent and hold no secret, so only the plainest kind of probe will do for one.
    plain = (one for one in service.probes or () if one.method == "get" and not (one.headers or one.until_ready))
    return Route(
        service.name,
        auth=service.auth is not False,
        tls=uses_tls(service, gateway),
        strip_prefix=service.strip_prefix is not False,
        model=service.model.name if service.model else None,
        model_prefix=service.model.prefix if service.model else "/v1",
        limits=tuple(limits),
        check_path=next((one.url for one in plain if "${{" not in one.url and not one.body), None),
    )
