"""Our firewall rules: SSH from `ssh_from`, everything between our machines, a machine's open ports, and no more."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from google.cloud.compute_v1 import Allowed, Denied, Firewall

from reconciler.backends.cloud_settings import ANYWHERE, ssh_sources
from reconciler.backends.digests import digest
from reconciler.backends.gcp import names
from reconciler.backends.gcp.api import Api
from reconciler.backends.gcp.errors import refusal
from reconciler.spec.settings import GcpSettings

# Beats the default network's rules (65534), which open SSH to all, and yields to any that a team has written.
DENY_PRIORITY = 65000
ALLOW_PRIORITY = 1000


def converge(api: Api, deployment: str, settings: GcpSettings, network: str) -> None:
    _write(api, deployment, _rules(deployment, settings, network))


def open_ports(api: Api, deployment: str, network: str, region: str, ports: Iterable[int]) -> None:
    """Each region has its own rules, so that its clean-up takes none from a launch in another."""

    def rule(port: int) -> Firewall:
        tag, allowed = names.open_tag(deployment, port), Allowed(I_p_protocol="tcp", ports=[str(port)])
        name = f"{tag}-{digest(region, 6)}"
        return _rule(deployment, network, name, tag, ALLOW_PRIORITY, source_ranges=[ANYWHERE], allowed=[allowed])

    _write(api, deployment, [rule(port) for port in sorted(set(ports))])


def _write(api: Api, deployment: str, rules: list[Firewall]) -> None:
    existing = {rule.name: rule for rule in _named_like_ours(api, deployment)}

    def write(wanted: Firewall) -> None:
        found = existing.get(wanted.name)
        if found is None:
            api.do("Firewalls.insert", unless=409, firewall_resource=wanted)
        elif found.description != wanted.description:
            raise refusal("invalid", f"the firewall rule {found.name} is not ours; delete it or rename the deployment")
        elif _meaning(found) != _meaning(wanted):
            # A patch would keep the lists that `wanted` leaves empty, such as source ranges added by hand.
            api.do("Firewalls.update", firewall=wanted.name, firewall_resource=wanted)

    # Each takes GCP several seconds.
    with ThreadPoolExecutor() as pool:
        list(pool.map(write, rules))


def ours(api: Api, deployment: str) -> list[Firewall]:
    return [rule for rule in _named_like_ours(api, deployment) if rule.description == names.signature(deployment)]


def converge_existing(api: Api, deployment: str, settings: GcpSettings, rules: list[Firewall]) -> None:
    """On each network that has one of `rules`."""
    for network in sorted({names.path(rule.network) for rule in rules}):
        converge(api, deployment, settings, network)


def opened_for(region: str, rules: list[Firewall]) -> list[Firewall]:
    return [rule for rule in rules if re.fullmatch(rf".*-open-\d+-{digest(region, 6)}-\w+", rule.name)]


def remove(api: Api, rules: Iterable[Firewall]) -> None:
    for rule in rules:
        api.do("Firewalls.delete", unless=404, firewall=rule.name)


def _named_like_ours(api: Api, deployment: str) -> list[Firewall]:
    return api.items("Firewalls.list", filter=f'name eq "{names.stem(deployment)}-.*"')


def _rules(deployment: str, settings: GcpSettings, network: str) -> list[Firewall]:
    tag = names.stem(deployment)

    def rule(purpose: str, priority: int, **fields: object) -> Firewall:
        return _rule(deployment, network, f"{tag}-{purpose}", tag, priority, **fields)

    ssh = Allowed(I_p_protocol="tcp", ports=[str(settings.ssh_port)])
    return [
        rule("ssh", ALLOW_PRIORITY, source_ranges=sorted(map(str, ssh_sources("gcp", settings))), allowed=[ssh]),
        rule("within", ALLOW_PRIORITY, source_tags=[tag], allowed=[Allowed(I_p_protocol="all")]),
        rule("deny", DENY_PRIORITY, source_ranges=[ANYWHERE], denied=[Denied(I_p_protocol="all")]),
    ]


def _rule(deployment: str, network: str, name: str, tag: str, priority: int, **fields: object) -> Firewall:
    return Firewall(
        name=f"{name}-{digest(network, 6)}",
        description=names.signature(deployment),
        network=network,
        direction="INGRESS",
        priority=priority,
        disabled=False,
        target_tags=[tag],
        **fields,
    )


def _meaning(rule: Firewall) -> tuple[object, ...]:
    lists = (rule.source_ranges, rule.source_tags, rule.target_tags, rule.destination_ranges)
    traffic = ([(entry.I_p_protocol, sorted(entry.ports)) for entry in side] for side in (rule.allowed, rule.denied))
    return (rule.priority, rule.disabled, *map(sorted, lists), *traffic)
