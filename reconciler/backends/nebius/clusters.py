"""GPU clusters, which put machines on one InfiniBand fabric."""

from nebius.api.nebius.compute import v1 as compute

from reconciler.backends.digests import digest
from reconciler.backends.nebius import names, stock
from reconciler.backends.nebius.errors import Fault, refusal
from reconciler.backends.nebius.tenant import Tenant
from reconciler.core.model.outcomes import Refused
from reconciler.core.model.requests import LaunchRequest


def ensure(tenant: Tenant, request: LaunchRequest, platform: str, reserved_fabric: str) -> str:
    """Its id. One that exists is kept, as its machines cannot move to another fabric."""
    project = tenant.project_id(request.offer.region)
    ending = "ib-" + digest(f"{request.cluster} {platform} {reserved_fabric}", 12)
    metadata = names.shared_metadata(tenant.deployment, project, ending)

    def find_or_make() -> str:
        cluster = tenant.gpu_clusters.named(project, metadata.name)
        if cluster is None:
            spec = compute.GpuClusterSpec(infiniband_fabric=reserved_fabric or _choose(tenant, request, platform))
            return tenant.gpu_clusters.make(metadata, spec)
        return names.require_ours(cluster.metadata, tenant.deployment)

    return tenant.memo.get((project, ending), find_or_make)


def remove_unused(tenant: Tenant, project: str, instances: list[compute.Instance]) -> None:
    used = {one.spec.gpu_cluster.id for one in instances}
    for cluster in tenant.gpu_clusters.all(project):
        is_unused = cluster.metadata.id not in used and not cluster.status.instances
        if is_unused and names.is_ours(cluster.metadata, tenant.deployment):
            tenant.gpu_clusters.finish(tenant.gpu_clusters.delete(cluster.metadata.id))


def _choose(tenant: Tenant, request: LaunchRequest, platform: str) -> str:
    """The fabric with the most room. Of those whose room is unknown, each try takes one by chance."""
    offer, allowed = request.offer, tenant.settings.fabrics
    advised = stock.rooms(tenant, offer.region, offer.instance_type, offer.spot)
    there = {one.fabric: one.machines for one in advised if one.fabric} or _listed(platform, offer.region)
    room = {fabric: machines for fabric, machines in there.items() if not allowed or fabric in allowed}
    if not room:
        known = ", ".join(sorted(there)) or "none that is known"
        message = f"no InfiniBand fabric may be used for {platform} in {offer.region}, which has {known}"
        raise refusal("invalid", f"{message}; check backends.nebius.fabrics, and run `reconciler doctor`")
    fitting = [fabric for fabric, machines in room.items() if machines is None or machines >= request.together]
    if not fitting:
        most = max(machines or 0 for machines in room.values())
        message = f"no fabric in {offer.region} has room for {request.together} of {offer.instance_type}, only {most}"
        raise Fault(Refused("stock-out", message, room=most))
    return max(fitting, key=lambda fabric: (room[fabric] or 0, digest(request.marks.token + fabric, 8)))


def _listed(platform: str, region: str) -> dict[str, int | None]:
    """The advisor is the only call that names fabrics."""
    from gpuhunt.providers.nebius import INFINIBAND_FABRICS

    return {one.name: None for one in INFINIBAND_FABRICS if (one.platform, one.region) == (platform, region)}
