"""Our ruleset in each region, which lets SSH in. It adds to the account's global rules, which are never changed."""

from ipaddress import IPv4Network

from reconciler.backends.cloud_settings import ssh_sources
from reconciler.backends.failures import CallFailed
from reconciler.backends.lambda_cloud.api import Api
from reconciler.backends.lambda_cloud.replies import GlobalRules, Rule, Ruleset
from reconciler.spec.backend_settings import CloudSettings

NO_FIREWALL = "us-south-1"
_RULESETS = "/firewall-rulesets"


def ours(api: Api, deployment: str) -> list[Ruleset]:
    return [one for one in api.items(Ruleset, _RULESETS) if one.name == _name(deployment)]


def create(api: Api, deployment: str, region: str, settings: CloudSettings) -> Ruleset:
    body = {"name": _name(deployment), "region": region, "rules": _rules(settings)}
    return api.write(Ruleset, "POST", _RULESETS, body)


def converge(api: Api, ruleset: Ruleset, settings: CloudSettings) -> None:
    wanted = _rules(settings)
    if sorted(map(repr, ruleset.rules)) != sorted(repr(Rule.model_validate(rule)) for rule in wanted):
        api.write(object, "PATCH", f"{_RULESETS}/{ruleset.id}", {"rules": wanted})


def remove(api: Api, ruleset: Ruleset) -> None:
    api.delete(f"{_RULESETS}/{ruleset.id}")


def global_rules(api: Api) -> list[Rule]:
    return api.read(GlobalRules, f"{_RULESETS}/global").rules


def why_open(region: str, settings: CloudSettings, everywhere: list[Rule]) -> str:
    """Why `ssh_from` would not hold for a machine there; empty if it would. `everywhere` are the global rules."""
    try:
        sources, port = ssh_sources("lambda", settings), settings.ssh_port
    except CallFailed as failure:
        return str(failure)
    if region == NO_FIREWALL and not any(source.prefixlen == 0 for source in sources):
        return f"lambda has no firewall in {region}, so ssh_from cannot hold there; use another region"
    for rule in everywhere:
        low, high = rule.port_range or (1, 65535)
        is_allowed = any(IPv4Network(rule.source_network, strict=False).subnet_of(source) for source in sources)
        if rule.protocol in ("tcp", "all") and low <= port <= high and not is_allowed:
            return (
                f"a global firewall rule opens port {port} to {rule.source_network}, so ssh_from would not hold; "
                "narrow or delete that rule in Lambda's console, or remove ssh_from"
            )
    return ""


def _name(deployment: str) -> str:
    return f"reconciler-{deployment}"


def _rules(settings: CloudSettings) -> list[dict[str, object]]:
    ssh = {"protocol": "tcp", "port_range": [settings.ssh_port] * 2, "description": "SSH"}
    return [{**ssh, "source_network": str(source)} for source in ssh_sources("lambda", settings)]
