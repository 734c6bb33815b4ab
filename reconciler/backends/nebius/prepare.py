"""Turns a launch request into the very machine to ask for, making the free things that it needs."""

from collections.abc import Callable
from dataclasses import replace

from nebius.api.nebius.common.v1 import ResourceMetadata
from nebius.api.nebius.compute import v1 as compute

from reconciler.backends.cloud_settings import chosen_image
from reconciler.backends.marks import machine_labels
from reconciler.backends.nebius import clusters, firewall, names, reservations, stock
from reconciler.backends.nebius.errors import refusal
from reconciler.backends.nebius.tenant import Tenant, no_subnet
from reconciler.backends.user_data import cloud_config
from reconciler.core.model.machines import Offer
from reconciler.core.model.requests import LaunchRequest
from reconciler.spec.backend_settings import NebiusSettings

BODY = "instance"  # the key in `resolved`: the whole create but for the host key, so no later change alters a replay
GPU_IMAGE, CPU_IMAGE = "ubuntu24.04-cuda13.0", "ubuntu24.04-driverless"
# Nebius's images turn it off, and services are reached through SSH.
_FORWARDING = """
echo 'AllowTcpForwarding yes' >/etc/ssh/sshd_config.d/00-reconciler-forwarding.conf
systemctl try-reload-or-restart ssh.service
"""


def prepare(tenant: Tenant, request: LaunchRequest, public_key: Callable[[], str]) -> LaunchRequest:
    offer, settings = request.offer, tenant.settings
    metadata = ResourceMetadata(
        parent_id=tenant.project_id(offer.region),
        name=names.name_of(tenant.deployment, request.marks.token),
        labels=names.with_tags(machine_labels(request.marks), request.tags),
    )
    reserved, fabric = None, ""
    if request.reservation:
        reserved, fabric = tenant.memo.call(reservations.look_up, tenant, request.reservation, offer)
    else:
        stock.require_room(stock.rooms(tenant, offer.region, offer.instance_type, offer.spot), offer)
    platform, preset = stock.preset_of(tenant, offer)

    spec = compute.InstanceSpec(
        resources=compute.ResourcesSpec(platform=platform, preset=preset.name),
        boot_disk=_boot_disk(request, metadata, settings),
        network_interfaces=[_interface(tenant, request, metadata.parent_id)],
        cloud_init_user_data=cloud_config(
            request, settings.ssh_user, public_key(), settings.ssh_port, local_disks=False, network=_FORWARDING
        ),
        # By default a machine that shuts itself down is started again, and billed.
        recovery_policy=compute.InstanceRecoveryPolicy.FAIL,
    )
    policy = compute.ReservationPolicy
    if offer.spot:
        spec.preemptible = compute.PreemptibleSpec(on_preemption=compute.PreemptibleSpec.PreemptionPolicy.STOP)
        spec.follows_spot_price = compute.FollowsSpotPriceSpec()
    elif reserved:
        spec.reservation_policy = policy(policy=policy.Policy.STRICT, reservation_ids=[reserved])
    elif preset.resources.gpu_count:
        # By default it would take its GPUs from any reservation in the tenant.
        spec.reservation_policy = policy(policy=policy.Policy.FORBID)
    if request.cluster and preset.allow_gpu_clustering:
        spec.gpu_cluster = compute.InstanceGpuClusterSpec(id=clusters.ensure(tenant, request, platform, fabric))
    return replace(request, resolved={BODY: compute.CreateInstanceRequest(metadata=metadata, spec=spec).to_json()})


def _interface(tenant: Tenant, request: LaunchRequest, project: str) -> compute.NetworkInterfaceSpec:
    if (subnet := tenant.subnet(request.offer.region)) is None:
        raise refusal("invalid", no_subnet(request.offer.region))
    network = subnet.spec.network_id
    groups = [tenant.memo.call(firewall.base_group, tenant, project, network)]
    if request.open_ports:
        groups.append(tenant.memo.call(firewall.open_group, tenant, project, network, request.open_ports))
    return compute.NetworkInterfaceSpec(
        name="eth0",
        subnet_id=subnet.metadata.id,
        ip_address=compute.IPAddress(),
        # Not a static one, so a machine that stops gives it back.
        public_ip_address=compute.PublicIPAddress() if tenant.settings.public_ips else None,
        security_groups=[compute.SecurityGroup(id=group) for group in groups],
    )


def _boot_disk(request: LaunchRequest, machine: ResourceMetadata, settings: NebiusSettings) -> compute.AttachedDiskSpec:
    """A managed disk is made and deleted with its machine."""
    spec = compute.DiskSpec(size_gibibytes=request.disk, type=compute.DiskSpec.DiskType.NETWORK_SSD)
    image = _image(settings, request.offer)
    if image.startswith("computeimage-"):
        spec.source_image_id = image
    else:
        owner, _, family = image.rpartition("/")
        spec.source_image_family = compute.SourceImageFamily(image_family=family, parent_id=owner)
    disk = compute.ManagedDisk(name=f"{machine.name}-boot", labels=dict(machine.labels), spec=spec)
    return compute.AttachedDiskSpec(attach_mode=compute.AttachedDiskSpec.AttachMode.READ_WRITE, managed_disk=disk)


def _image(settings: NebiusSettings, offer: Offer) -> str:
    if image := chosen_image(settings, offer.hardware):
        return image
    if offer.hardware.arch == "arm":
        raise refusal("invalid", f"{offer.instance_type} is an Arm machine; set backends.nebius.arm_image")
    return GPU_IMAGE if offer.hardware.gpu_count else CPU_IMAGE
