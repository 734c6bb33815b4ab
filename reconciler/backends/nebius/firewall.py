"""Our security groups. One lets in SSH from `ssh_from` and our other machines, and one a machine's open ports."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from nebius.api.nebius.compute import v1 as compute
from nebius.api.nebius.vpc import v1 as vpc

from reconciler.backends.cloud_settings import ANYWHERE, ssh_sources
from reconciler.backends.digests import digest
from reconciler.backends.nebius import names
from reconciler.backends.nebius.errors import refusal
from reconciler.backends.nebius.tenant import Tenant

T = TypeVar("T")

_MOST_IN_A_RULE = 8  # ranges, or ports
Rules = dict[str, vpc.SecurityRuleSpec]  # by a name that follows from the rule, as a rule cannot be edited


def base_group(tenant: Tenant, project: str, network: str) -> str:
    sources = sorted(map(str, ssh_sources("nebius", tenant.settings)))
    group = _group(tenant, project, network, _base_ending(network))
    port = tenant.settings.ssh_port
    rules = {
        "within": _allow(ingress=vpc.RuleIngress(source_security_group_id=group)),
        "out": _allow(egress=vpc.RuleEgress(destination_cidrs=[ANYWHERE])),
        **{f"ssh-{digest(f'{part} {port}', 12)}": _tcp(part, [port]) for part in _parts(sources)},
    }
    _converge(tenant, group, rules)
    return group


def open_group(tenant: Tenant, project: str, network: str, ports: tuple[int, ...]) -> str:
    wanted = sorted(set(ports))
    group = _group(tenant, project, network, "open-" + digest(f"{network} {wanted}", 12))
    _converge(tenant, group, {f"from-{part[0]}": _tcp([ANYWHERE], part) for part in _parts(wanted)})
    return group


def clean_up(tenant: Tenant, project: str, instances: list[compute.Instance], everything: bool) -> None:
    """A group is emptied before it is deleted, so one that any machine has must not be touched."""
    used = {group.id for one in instances for card in one.spec.network_interfaces for group in card.security_groups}
    ours = [one for one in tenant.groups.all(project) if names.is_ours(one.metadata, tenant.deployment)]
    for group in ours:
        network = group.spec.network_id
        if group.metadata.name == names.name_of(tenant.deployment, _base_ending(network)) and not everything:
            base_group(tenant, project, network)
        elif group.metadata.id not in used:
            _converge(tenant, group.metadata.id, {})
            tenant.groups.finish(tenant.groups.delete(group.metadata.id))
    if everything and (kept := [one.metadata.name for one in ours if one.metadata.id in used]):
        raise refusal("busy", f"the security group {kept[0]} is still in use by a machine")


def _base_ending(network: str) -> str:
    return f"ssh-{digest(network, 12)}"


def _group(tenant: Tenant, project: str, network: str, ending: str) -> str:
    metadata = names.shared_metadata(tenant.deployment, project, ending)
    if (group := tenant.groups.named(project, metadata.name)) is None:
        return tenant.groups.make(metadata, vpc.SecurityGroupSpec(network_id=network))
    return names.require_ours(group.metadata, tenant.deployment)


def _converge(tenant: Tenant, group: str, rules: Rules) -> None:
    """New rules come first, so that an address in both the old and the new is never shut out."""
    stale = {one.metadata.name: one.metadata.id for one in tenant.rules.all(group)}
    for ending, spec in rules.items():
        metadata = names.shared_metadata(tenant.deployment, group, ending)
        if stale.pop(metadata.name, None) is None:
            tenant.rules.make(metadata, spec)
    for rule in stale.values():
        tenant.rules.finish(tenant.rules.delete(rule))


def _allow(protocol: vpc.RuleProtocol = vpc.RuleProtocol.ANY, **match: Any) -> vpc.SecurityRuleSpec:
    allow, stateful = vpc.RuleAccessAction.ALLOW, vpc.RuleType.STATEFUL
    return vpc.SecurityRuleSpec(access=allow, protocol=protocol, type=stateful, **match)


def _tcp(sources: Sequence[str], ports: Sequence[int]) -> vpc.SecurityRuleSpec:
    return _allow(vpc.RuleProtocol.TCP, ingress=vpc.RuleIngress(source_cidrs=sources, destination_ports=ports))


def _parts(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + _MOST_IN_A_RULE] for start in range(0, len(items), _MOST_IN_A_RULE))
