"""What `doctor` cannot tell from a survey and the stock."""

from collections.abc import Callable, Iterator
from functools import partial

from reconciler.backends.azure import images, names, network, rights, self_shutdown
from reconciler.backends.azure.account import Account
from reconciler.backends.cloud_settings import ssh_sources
from reconciler.backends.failures import CallFailed
from reconciler.core.model.findings import Finding

_MADE = (
    names.MACHINES,
    names.DISKS,
    names.PROXIMITY_GROUPS,
    names.AVAILABILITY_SETS,
    names.SECURITY_GROUPS,
    names.INTERFACES,
    names.ADDRESSES,
)
_ACTIONS = (
    f"{names.MACHINES}/retrieveBootDiagnosticsData/action",
    *(f"{kind}/join/action" for kind in (names.SECURITY_GROUPS, names.INTERFACES, names.ADDRESSES)),
)
_JOIN_SUBNET = f"{names.NETWORKS}/subnets/join/action"


def check(account: Account, regions: tuple[str, ...]) -> list[Finding]:
    looks: list[tuple[str, Callable[[Account], Iterator[Finding]]]] = [
        ("account", _subscription),
        ("providers", _providers),
        ("rights", partial(_rights, region=regions[0])),
        ("rights", partial(_users_subnets, regions=regions)),
    ]
    findings = [*_settings(account)]
    for name, look in looks:
        try:
            findings.extend(look(account))
        except CallFailed as failure:
            findings.append(Finding(name, "unknown", f"it cannot be read: {failure}"))
    return findings


def _settings(account: Account) -> Iterator[Finding]:
    """What `prepare` would refuse before it makes a call."""
    settings = account.settings
    try:
        for image in filter(None, (settings.image, settings.cpu_image, settings.arm_image)):
            images.reference(image)
        account.described("")
        ssh_sources("azure", settings)
    except CallFailed as failure:
        yield Finding("settings", "failed", str(failure))


def _subscription(account: Account) -> Iterator[Finding]:
    state = account.api.get(account.subscription)["state"]
    if state == "Enabled":
        yield Finding("account", "ok", "the subscription is enabled")
    else:
        message = f"the subscription is {state}; settle its bill or lift its spending limit"
        yield Finding("account", "warning" if state == "PastDue" else "failed", message)


def _providers(account: Account) -> Iterator[Finding]:
    for name in "Microsoft.Compute", "Microsoft.Network":
        if account.api.get(f"{account.subscription}/providers/{name}")["registrationState"] == "Registered":
            yield Finding("providers", "ok", f"{name} is registered")
        else:
            yield Finding("providers", "failed", f"{name} is not registered; run `az provider register -n {name}`")


def _rights(account: Account, region: str) -> Iterator[Finding]:
    group = names.leaf(account.group)
    if account.api.find(account.group) is None:
        make = f"az group create -n {group} -l {region}"
        yield Finding("rights", "unknown", f"they show only once the resource group is there; run `{make}`")
        return
    has_own_network = not network.is_the_users(account)
    kinds = (*_MADE, names.NETWORKS) if has_own_network else _MADE
    needed = [f"{kind}/{verb}" for kind in kinds for verb in ("read", "write", "delete")]
    if lacking := rights.lacking(account, [*needed, *_ACTIONS, *[_JOIN_SUBNET] * has_own_network]):
        more = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
        yield Finding("rights", "failed", f"the credentials lack {lacking[0]}{more}; grant Contributor on {group}")
    else:
        yield Finding("rights", "ok", f"the credentials may make machines and disks in {group}")
    if account.settings.self_shutdown and rights.lacking(account, [rights.ASSIGN_ROLES]):
        yield Finding("rights", "failed", f"the credentials lack {rights.ASSIGN_ROLES}; {self_shutdown.REMEDY}")


def _users_subnets(account: Account, regions: tuple[str, ...]) -> Iterator[Finding]:
    """They are often in another group, which the rights on ours say nothing of."""
    for subnet in filter(None, (network.users_subnet(account, region) for region in regions)):
        if rights.lacking(account, [_JOIN_SUBNET], subnet):
            name = subnet.split("/")[-3]
            yield Finding("rights", "failed", f"no machine may join {name}; grant Network Contributor on it")
