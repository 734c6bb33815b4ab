"""The deployment's security group: SSH from `ssh_from`, anything between its machines, and nothing else.

A machine with open ports is also in a second group, which is named for them and lets in only those.
"""

import ipaddress
from collections.abc import Iterable
from typing import NamedTuple

from reconciler.backends.aws.api import Item, Region, where
from reconciler.backends.aws.errors import Failure, ignoring, refusal
from reconciler.backends.aws.tags import combine, owned_by, tag_specifications, tags_of
from reconciler.backends.cloud_settings import ANYWHERE
from reconciler.backends.marks import DEPLOYMENT_LABEL
from reconciler.core.model.outcomes import Unknown
from reconciler.spec.settings import AwsSettings

_NOT_YET = ("InvalidGroup.NotFound",)
_PEER_KEYS = {
    "IpRanges": "CidrIp",
    "Ipv6Ranges": "CidrIpv6",
    "UserIdGroupPairs": "GroupId",
    "PrefixListIds": "PrefixListId",
}


class Rule(NamedTuple):
    peer_kind: str
    peer: str
    protocol: str = "-1"
    ports: tuple[int, int] | None = None

    def permission(self) -> Item:
        ports = {"FromPort": self.ports[0], "ToPort": self.ports[1]} if self.ports else {}
        return {"IpProtocol": self.protocol, self.peer_kind: [{_PEER_KEYS[self.peer_kind]: self.peer}], **ports}


def ensure_security_group(region: Region, vpc: str, deployment: str, settings: AwsSettings) -> str:
    ssh = _ssh_rules(settings)
    group = _ensure(region, vpc, _name(deployment), deployment, settings)
    _converge(region, group, ssh)
    return str(group["GroupId"])


def ensure_open_group(region: Region, vpc: str, deployment: str, settings: AwsSettings, ports: Iterable[int]) -> str:
    ports = sorted(set(ports))
    group = _ensure(region, vpc, _open_prefix(deployment) + "-".join(map(str, ports)), deployment, settings)
    _let_in(region, group, {Rule("IpRanges", ANYWHERE, "tcp", (port, port)) for port in ports})
    return str(group["GroupId"])


def tidy_security_groups(region: Region, deployment: str, settings: AwsSettings) -> None:
    """EC2 itself refuses to delete a group that a machine is in."""
    for group in _ours(region, deployment):
        if group["GroupName"] == _name(deployment):
            _converge(region, group, _ssh_rules(settings))
        else:
            with ignoring("DependencyViolation"):
                _delete(region, group)


def delete_security_groups(region: Region, deployment: str) -> None:
    for group in _ours(region, deployment):
        _delete(region, group)


def _name(deployment: str) -> str:
    return f"reconciler-{deployment}"


def _open_prefix(deployment: str) -> str:
    """No deployment's name has a colon, so this begins no other's group."""
    return f"{_name(deployment)}:open-"


def _ours(region: Region, deployment: str) -> list[Item]:
    groups = region.read_all("describe_security_groups", "SecurityGroups", Filters=[owned_by(deployment)])
    name, prefix = _name(deployment), _open_prefix(deployment)
    return [group for group in groups if group["GroupName"] == name or group["GroupName"].startswith(prefix)]


def _ensure(region: Region, vpc: str, name: str, deployment: str, settings: AwsSettings) -> Item:
    group = _find(region, vpc, name) or _create(region, vpc, name, deployment, settings)
    if tags_of(group).get(DEPLOYMENT_LABEL) != deployment:
        raise refusal("invalid", f"the security group {name} in {vpc} lacks our tags; delete it, and another is made")
    return group


def _delete(region: Region, group: Item) -> None:
    with ignoring("InvalidGroup.NotFound"):
        region.write("delete_security_group", GroupId=group["GroupId"])


def _find(region: Region, vpc: str, name: str) -> Item | None:
    filters = [where("vpc-id", vpc), where("group-name", name)]
    return next(iter(region.read_all("describe_security_groups", "SecurityGroups", Filters=filters)), None)


def _tagging(name: str, deployment: str, settings: AwsSettings) -> Item:
    return tag_specifications(combine({DEPLOYMENT_LABEL: deployment}, settings.tags or {}, name), "security-group")[0]


def try_creating(region: Region, vpc: str, deployment: str, settings: AwsSettings) -> None:
    """A dry run, so it fails one way or another."""
    name = _name(deployment)
    group = {"GroupName": name, "VpcId": vpc, "TagSpecifications": [_tagging(name, deployment, settings)]}
    with ignoring("InvalidGroup.Duplicate"):
        region.write("create_security_group", (), **group, Description="A dry run", DryRun=True)


def _create(region: Region, vpc: str, name: str, deployment: str, settings: AwsSettings) -> Item:
    tagging = _tagging(name, deployment, settings)
    with ignoring("InvalidGroup.Duplicate"):
        reply = region.write(
            "create_security_group",
            GroupName=name,
            VpcId=vpc,
            Description="Kept by reconciler, which removes inbound rules added by hand",
            TagSpecifications=[tagging],
        )
        return {"GroupId": reply["GroupId"], "Tags": tagging["Tags"]}
    if group := _find(region, vpc, name):
        return group
    raise Failure(Unknown(f"the security group {name} was just made in {region.name} and is not listed yet"))


def _converge(region: Region, group: Item, ssh: set[Rule]) -> None:
    itself = Rule("UserIdGroupPairs", group["GroupId"])
    _let_in(region, group, ssh | {itself})
    # EFA traffic is not IP, so the rule that lets everything out does not cover it.
    if itself not in _rules(group.get("IpPermissionsEgress", ())):
        _change("authorize_security_group_egress", region, group, itself)


def _let_in(region: Region, group: Item, wanted: set[Rule]) -> None:
    """A call for each rule, as one duplicate fails a whole batch. Adding comes first so that no one is locked out."""
    present = _rules(group.get("IpPermissions", ()))
    for rule in wanted - present:
        _change("authorize_security_group_ingress", region, group, rule)
    for rule in present - wanted:
        _change("revoke_security_group_ingress", region, group, rule)


def _change(operation: str, region: Region, group: Item, rule: Rule) -> None:
    with ignoring("InvalidPermission.Duplicate", "InvalidPermission.NotFound"):
        region.write(operation, _NOT_YET, GroupId=group["GroupId"], IpPermissions=[rule.permission()])


def _ssh_rules(settings: AwsSettings) -> set[Rule]:
    networks = map(ipaddress.ip_network, (ANYWHERE,) if settings.ssh_from is None else settings.ssh_from)
    ports = (settings.ssh_port, settings.ssh_port)
    return {Rule("IpRanges" if each.version == 4 else "Ipv6Ranges", str(each), "tcp", ports) for each in networks}


def _rules(permissions: Iterable[Item]) -> set[Rule]:
    return {
        Rule(kind, peer[key], permission["IpProtocol"], _ports(permission))
        for permission in permissions
        for kind, key in _PEER_KEYS.items()
        for peer in permission.get(kind, ())
    }


def _ports(permission: Item) -> tuple[int, int] | None:
    if permission["IpProtocol"] == "-1" or "FromPort" not in permission:
        return None
    return permission["FromPort"], permission["ToPort"]
