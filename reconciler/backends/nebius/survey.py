"""Everything of ours, from each region's project. Nebius cannot filter a listing by label."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from reconciler.backends.failures import or_unreadable
from reconciler.backends.marks import own_marks
from reconciler.backends.nebius import reports, reservations
from reconciler.backends.nebius.tenant import Tenant
from reconciler.core.model.reports import CloudQuery, CloudReport, RegionReport


def survey(tenant: Tenant, query: CloudQuery) -> CloudReport:
    account = tenant.id
    asked = tuple(tenant.regions) if query.regions is None else query.regions
    with ThreadPoolExecutor(16) as pool:
        regions = pool.map(or_unreadable, [partial(_region, tenant, query, name) for name in asked])
        held = pool.map(or_unreadable, [partial(reservations.survey, tenant, name) for name in query.reservations])
    return CloudReport(
        account, dict(zip(asked, regions, strict=True)), dict(zip(query.reservations, held, strict=True))
    )


def _region(tenant: Tenant, query: CloudQuery, region: str) -> RegionReport:
    project = tenant.project_id(region)
    # A list that changes between two pages can repeat an item.
    instances = {one.metadata.id: one for one in tenant.instances.all(project)}.values()
    disks = {one.metadata.id: one for one in tenant.disks.all(project)}.values()
    ours = [(one, marks) for one in instances if (marks := own_marks(one.metadata.labels, tenant.deployment))]
    seen = (reports.disk_report(one, tenant.deployment, region, (one for one, _ in ours)) for one in disks)
    return RegionReport(
        tuple(reports.machine_report(tenant, one, marks, region) for one, marks in ours),
        tuple(one for one in seen if one.token or (region, one.cloud_id) in query.external_disks),
        project,
    )
