"""Where we can launch, and which quotas are zero. Quotas are advice: one that is not listed is unknown."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from reconciler.backends.gcp.errors import Fault
from reconciler.backends.gcp.project import Project
from reconciler.backends.gcp.subnets import missing_in
from reconciler.backends.stock_cache import cached_stock
from reconciler.core.model.reports import RegionStock


def read(project: Project, region: str, home: Path) -> RegionStock:
    settings = project.settings
    key = (settings.project, region, settings.network, settings.subnets)
    return cached_stock(home, "gcp", key, lambda: _fetch(project, region))


def _fetch(project: Project, region: str) -> RegionStock:
    zones = project.zones_of(region)
    if project.subnet(region) is None:
        return RegionStock(message=missing_in(region))
    limits = {quota.metric: quota.limit for quota in project.regions()[region].quotas}
    return RegionStock(zones, no_quota=frozenset(_zero_quotas(limits, _project_limits(project))))


def _project_limits(project: Project) -> dict[str, float]:
    def fetch() -> dict[str, float]:
        try:
            return {quota.metric: quota.limit for quota in project.api.read("Projects.get").quotas}
        except Fault:
            return {}

    return project.memo.get("project limits", fetch)


def _zero_quotas(limits: Mapping[str, float], project_limits: Mapping[str, float]) -> Iterator[tuple[str, bool]]:
    no_gpus_anywhere = project_limits.get("GPUS_ALL_REGIONS") == 0
    for metric, limit in limits.items():
        if not (gpu := re.fullmatch(r"NVIDIA_(\w+)(?<!_VWS)_GPUS", metric)):
            continue
        if no_gpus_anywhere or limit == 0:
            yield gpu[1], False
        # Spot machines draw on the ordinary quota until a project is granted a preemptible one.
        if no_gpus_anywhere or (limit == 0 and limits.get(f"PREEMPTIBLE_{metric}") == 0):
            yield gpu[1], True

    # Many series have a CPU quota of their own, and the planner knows them all as one family.
    cpus = [limit for metric, limit in limits.items() if re.fullmatch(r"(?!PREEMPTIBLE|COMMITTED)(\w+_)?CPUS", metric)]
    if cpus and not any(cpus):
        yield "CPU", False
        if limits.get("PREEMPTIBLE_CPUS") == 0:
            yield "CPU", True
