"""What `doctor` cannot learn from a survey or the stock."""

from collections.abc import Callable, Iterator
from functools import partial

from nebius.api.nebius.iam import v2 as iam
from nebius.api.nebius.quotas import v1 as quotas

from reconciler.backends.cloud_settings import ssh_sources
from reconciler.backends.failures import CallFailed
from reconciler.backends.nebius import names, stock
from reconciler.backends.nebius.api import Service
from reconciler.backends.nebius.errors import Fault
from reconciler.backends.nebius.tenant import Tenant
from reconciler.core.model.findings import Finding

# Those that every machine draws on, whatever its GPUs.
_QUOTAS = ("compute.instance.count", "compute.disk.count", "compute.disk.size.network-ssd", "vpc.allocation.count")
_PUBLIC_ADDRESSES = "vpc.ipv4-address.public.count"
_VIEWER = "give the credentials the role viewer in the tenant"


def check(tenant: Tenant, regions: tuple[str, ...]) -> list[Finding]:
    findings = [*_settings(tenant)]

    def attempt(read: Callable[[], Iterator[Finding]], if_denied: Finding) -> None:
        try:
            findings.extend(read())
        except Fault as fault:
            if fault.kind == "denied":
                findings.append(if_denied._replace(message=f"{fault}; {if_denied.message}"))
            else:
                findings.append(Finding(if_denied.check, "unknown", f"{fault}; try again later"))

    for region in regions:
        remedy = "give the credentials the role editor in that project"
        attempt(partial(_project, tenant, region), Finding("rights", "failed", remedy))
    attempt(partial(_quotas, tenant, regions), Finding("quota", "unknown", _VIEWER))
    attempt(partial(_advisor, tenant), Finding("stock", "warning", f"a stock-out will take minutes to show; {_VIEWER}"))
    untried = "Nebius has no dry run, so the right to launch is untried; run `reconciler doctor --launch nebius`"
    return [*findings, Finding("rights", "unknown", untried)]


def _settings(tenant: Tenant) -> Iterator[Finding]:
    """What `prepare` would refuse before it makes a call."""
    try:
        names.with_tags({}, tenant.settings.tags or {})
        ssh_sources("nebius", tenant.settings)
    except CallFailed as fault:
        yield Finding("settings", "failed", str(fault))


def _project(tenant: Tenant, region: str) -> Iterator[Finding]:
    project = tenant.project(region)
    if (state := project.status.project_state) != iam.ProjectStatus.ProjectState.ACTIVE:
        message = f"the project {project.metadata.id} is {state.name}; see to it in Nebius's console"
        yield Finding("project", "failed", message)
    tenant.groups.all(project.metadata.id)
    tenant.gpu_clusters.all(project.metadata.id)


def _quotas(tenant: Tenant, regions: tuple[str, ...]) -> Iterator[Finding]:
    needed = (*_QUOTAS, _PUBLIC_ADDRESSES) if tenant.settings.public_ips else _QUOTAS
    full = []
    for quota in Service(tenant.api, quotas, quotas.QuotaAllowance).all(tenant.id):
        name, region, limit = quota.metadata.name, quota.spec.region, quota.spec.limit
        if name in needed and region in regions and limit is not None and quota.status.usage >= limit:
            full.append((name, region, limit))
    nowhere = {region for _, region, limit in full if not limit} == set(regions)
    for name, region, limit in full:
        message = f"{name} in {region} is at its limit of {limit}; ask for more in Nebius's console"
        yield Finding("quota", "failed" if nowhere and not limit else "warning", message)


def _advisor(tenant: Tenant) -> Iterator[Finding]:
    known = {room.fabric for rooms in stock.read_advice(tenant).values() for room in rooms}
    for fabric in tenant.settings.fabrics or ():
        if fabric not in known:
            yield Finding("network", "warning", f"Nebius shows no fabric {fabric}; correct backends.nebius.fabrics")
