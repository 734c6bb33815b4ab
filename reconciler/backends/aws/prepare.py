"""Looks up and makes what launches need, once for each distinct need however many ask at a time."""

import threading
import time
from dataclasses import asdict, replace

from reconciler.backends.aws import addresses, boot, clusters, nat, quotas, reservations
from reconciler.backends.aws.api import Item, Region
from reconciler.backends.aws.errors import Failure, refusal
from reconciler.backends.aws.images import find_image, image_source
from reconciler.backends.aws.instance_types import describe_type
from reconciler.backends.aws.resolved import Resolved, machine_tags
from reconciler.backends.aws.security_groups import ensure_open_group, ensure_security_group
from reconciler.backends.aws.subnets import Network, find_network
from reconciler.backends.memo import Memo
from reconciler.backends.protocol import BackendContext
from reconciler.backends.quotas import Promises
from reconciler.backends.user_data import cloud_config
from reconciler.core.model.outcomes import RefusalKind, Refused
from reconciler.core.model.requests import LaunchRequest
from reconciler.spec.settings import AwsSettings


class Preparer:
    def __init__(self, context: BackendContext, settings: AwsSettings) -> None:
        self._deployment = context.settings.name
        self._public_key = context.public_key
        self._settings = settings
        self._memo = Memo(lifetime=60)
        self._usage = Memo(lifetime=60)  # what any launch changes
        self._promises = Promises()
        self._addressing = threading.Lock()

    def forget(self) -> None:
        self._memo.forget()
        self._usage.forget()

    def note_launch(self, request: LaunchRequest) -> None:
        self._promises.forget(request)
        self._usage.forget()

    def prepare(self, region: Region, request: LaunchRequest) -> LaunchRequest:
        """Everything that can refuse the request comes before anything is made."""
        once, settings, offer = self._memo.call, self._settings, request.offer
        machine_tags(request)
        user_data = self._user_data(request)
        image = once(find_image, region, image_source(offer, settings), offer.hardware.arch)
        reservation = once(self._reservation, region, request.reservation) if request.reservation else {}
        if reservation:
            reservations.check_fit(reservation, request, image.platform)
        network = once(self._network, region)
        if request.zone not in network.subnets:
            problem = f"{network.vpc} has no usable subnet in {request.zone}"
            if reservation:
                raise refusal("invalid", f"{problem}; one in a Local Zone has to be listed in backends.aws.subnets")
            raise refusal("not-sold", problem)
        description = once(describe_type, region, offer.instance_type) if request.cluster else None
        interfaces = clusters.interface_types(description) if description else ["interface"]
        if request.open_ports and len(interfaces) > 1:
            raise refusal("invalid", f"a cluster's {offer.instance_type} has several interfaces, and opens no ports")
        if request.together > 1 and not reservation:
            self._promises.require(request, self._usage.call(quotas.cpu_quotas, region, offer))
        arn = reservation.get("PlacementGroupArn")
        resolved = Resolved(
            image=image.id,
            root_device=image.root_device,
            disk=str(boot.disk_size(max(request.disk, image.min_disk), settings)),
            disk_throughput=str(settings.disk_throughput or ""),
            disk_iops=str(boot.disk_iops(settings) or ""),
            subnet=network.subnets[request.zone],
            **user_data,
            interfaces=",".join(interfaces),
            address=self._kind_of_address(interfaces),
            market=reservations.market_type(reservation),
            tenancy=reservation.get("Tenancy", ""),
            instance_profile=settings.instance_profile or "",
            placement_group_id=once(reservations.placement_group_id, region, arn) if arn else "",
            security_group=once(self._security_group, region, network.vpc),
            open_group=once(self._open_group, region, network.vpc, request.open_ports) if request.open_ports else "",
        )
        if description and clusters.can_be_grouped(description) and not arn and not reservations.is_block(reservation):
            name = once(self._placement_group, region, request.cluster, request.zone)
            resolved = replace(resolved, placement_group=name)
        if resolved.address == "elastic" and (nat_address := self._nat_address(region, request, resolved)):
            machine_tags(request, nat_address)
            user_data = self._user_data(request, nat.boot_script(nat_address))
            resolved = replace(resolved, address="shared", nat_address=nat_address, **user_data)
        return replace(request, resolved=asdict(resolved))

    def _nat_address(self, region: Region, request: LaunchRequest, resolved: Resolved) -> str:
        """Empty if each machine can have an Elastic IP of its own."""

        def choose() -> str:
            with self._addressing:
                return self._choose_addressing(region, request, resolved)

        return self._usage.get((region, request.cluster, resolved.subnet, request.together), choose)

    def _choose_addressing(self, region: Region, request: LaunchRequest, resolved: Resolved) -> str:
        tags = nat.cluster_tags(self._deployment, request.cluster or "", resolved.subnet, self._settings)
        listed = addresses.list_addresses(region, [])
        if found := nat.find_address(region, tags, listed):
            return found
        quota = quotas.address_quota(region, listed)
        # One is left over for a cluster that has to share it.
        if self._promises.take(request, [quota._replace(limit=quota.limit - 1)]):
            return ""
        try:
            return nat.reserve_address(region, tags, resolved.subnet, resolved.security_group)
        except Failure as failure:
            if failure.kind != "denied":
                raise
            if self._promises.take(request, [quota]):
                return ""  # which takes fewer rights
            # An address may yet come free, such as that of the machine which this one replaces.
            kind: RefusalKind = "invalid" if request.together > quota.limit else "quota"
            message = f"the cluster has to share an Elastic IP, and may not: {failure}"
            raise Failure(Refused(kind, message, room=0)) from None

    def _kind_of_address(self, interfaces: list[str]) -> str:
        if not self._settings.public_ips:
            return "private"
        return "elastic" if len(interfaces) > 1 else "automatic"

    def _user_data(self, request: LaunchRequest, network: str = "") -> dict[str, str]:
        """As fields of `Resolved`."""
        key, settings = self._memo.call(self._public_key), self._settings
        text = cloud_config(request, settings.ssh_user, key, settings.ssh_port, settings.local_disks, network)
        packed = boot.packed_user_data(text)
        return {"user_data": "" if packed else text, "packed_user_data": packed}

    def _reservation(self, region: Region, name: str) -> Item:
        return reservations.active_reservation(region, name, time.time())

    def _network(self, region: Region) -> Network:
        network = find_network(region, self._settings)
        if network.problem:
            raise refusal("invalid", network.problem)
        return network

    def _security_group(self, region: Region, vpc: str) -> str:
        return ensure_security_group(region, vpc, self._deployment, self._settings)

    def _open_group(self, region: Region, vpc: str, ports: tuple[int, ...]) -> str:
        return ensure_open_group(region, vpc, self._deployment, self._settings, ports)

    def _placement_group(self, region: Region, cluster: str, zone: str) -> str:
        name = clusters.placement_group_name(self._deployment, cluster, zone)
        clusters.ensure_placement_group(region, name, self._deployment, self._settings)
        return name
