"""The subnet that a machine joins, and the security group that says who reaches it."""

from ipaddress import collapse_addresses

from reconciler.backends.azure import names
from reconciler.backends.azure.account import Account, tags_of
from reconciler.backends.azure.api import Json
from reconciler.backends.azure.errors import refusal
from reconciler.backends.cloud_settings import ANYWHERE, ssh_sources
from reconciler.backends.digests import digest

_OPEN = "open-ports"  # the name of that rule
_OWN_NETWORK = {
    "addressSpace": {"addressPrefixes": ["10.0.0.0/16"]},
    "subnets": [{"name": "machines", "properties": {"addressPrefix": "10.0.0.0/16"}}],
}


def is_the_users(account: Account) -> bool:
    return bool(account.settings.vpc_ids or account.settings.subnet_ids)


def missing_in(region: str) -> str:
    return f"no network of backends.azure.vpc_ids or subnet_ids is in {region} and has the subnet; add or correct one"


def users_subnet(account: Account, region: str) -> str | None:
    settings = account.settings
    if (written := ((settings.vpc_ids or {}) | (settings.subnet_ids or {})).get(region)) is None:
        return None
    group, name, *wanted = written.split("/")
    network = account.api.find(f"{account.subscription}/resourceGroups/{group}/providers/{names.NETWORKS}/{name}")
    if network is None or not names.same(network["location"], region):
        return None
    subnets = network["properties"].get("subnets", ())
    return next((one["id"] for one in subnets if (names.same(one["name"], *wanted) if wanted else _is_free(one))), None)


def _is_free(subnet: Json) -> bool:
    """Not set aside for one of Azure's services."""
    is_reserved = subnet["name"].startswith(("GatewaySubnet", "AzureFirewall", "AzureBastion", "RouteServerSubnet"))
    return not (is_reserved or subnet["properties"].get("delegations"))


def subnet(account: Account, region: str) -> str:
    if not is_the_users(account):
        own = account.ensure(names.NETWORKS, f"{account.stem}-{region}", region, properties=_OWN_NETWORK)
        return f"{own}/subnets/machines"
    if (found := account.memo.call(users_subnet, account, region)) is None:
        raise refusal("invalid", missing_in(region))
    return found


def security_group(account: Account, region: str, open_ports: tuple[int, ...]) -> str:
    """An interface has only one, so there is one for each set of open ports."""
    ports = [str(port) for port in sorted(set(open_ports))]
    name = f"{account.stem}-{region}" + (f"-open-{digest(' '.join(ports), 8)}" if ports else "")
    path = account.path(names.SECURITY_GROUPS, name)
    account.memo.get(path, lambda: _write(account, path, region, ports, account.find_ours(path)))
    return path


def converge(account: Account, group: Json) -> None:
    _write(account, group["id"], group["location"], ports_opened_by(group), group)


def ports_opened_by(group: Json) -> list[str]:
    rules = (rule["properties"] for rule in group["properties"].get("securityRules", ()) if rule["name"] == _OPEN)
    return [port for rule in rules for port in _all_of(rule, "destinationPortRange", "s")]


def _write(account: Account, path: str, region: str, ports: list[str], existing: Json | None) -> None:
    """Azure's default rules let in the rest of the virtual network, and nothing else."""
    sources = collapse_addresses(ssh_sources("azure", account.settings))  # Azure refuses ranges that overlap
    rules = [_rule("ssh", 1000, list(map(str, sources)), [str(account.settings.ssh_port)])]
    rules += [_rule(_OPEN, 1010, [ANYWHERE], ports)] if ports else []
    body = account.described(region) | {"properties": {"securityRules": rules}}
    if existing is not None:
        present = existing["properties"]
        if present["provisioningState"] != "Failed" and _meaning(present.get("securityRules", [])) == _meaning(rules):
            return
        body["tags"] = tags_of(existing)
    account.api.finish("PUT", path, body)


def _rule(name: str, priority: int, sources: list[str], ports: list[str]) -> Json:
    properties = {
        "priority": priority,
        "direction": "Inbound",
        "access": "Allow",
        "protocol": "Tcp",
        "sourceAddressPrefixes": sources,
        "sourcePortRange": "*",
        "destinationAddressPrefix": "*",
        "destinationPortRanges": ports,
    }
    return {"name": name, "properties": properties}


def _meaning(rules: list[Json]) -> dict[str, object]:
    def meaning(rule: Json) -> object:
        lists = _all_of(rule, "sourceAddressPrefix", "es"), _all_of(rule, "destinationPortRange", "s")
        return rule["direction"], rule["access"], rule["protocol"], lists

    return {rule["name"]: meaning(rule["properties"]) for rule in rules}


def _all_of(rule: Json, key: str, plural: str) -> list[str]:
    return sorted(rule.get(key + plural) or filter(None, [rule.get(key)]))
