"""The account: its services, and which project and subnet serve each region."""

from collections import defaultdict
from typing import TypeVar

from nebius.api.nebius.capacity import v1 as capacity
from nebius.api.nebius.compute import v1 as compute
from nebius.api.nebius.iam import v2 as iam
from nebius.api.nebius.vpc import v1 as vpc

from reconciler.backends.memo import Memo
from reconciler.backends.nebius.api import Api, Service
from reconciler.backends.nebius.errors import refusal
from reconciler.spec.backend_settings import NebiusSettings

T = TypeVar("T", iam.Project, vpc.Subnet)


class Tenant:
    def __init__(self, api: Api, deployment: str, settings: NebiusSettings) -> None:
        self.api, self.deployment, self.settings = api, deployment, settings
        self.instances = Service(api, compute, compute.Instance)
        self.disks = Service(api, compute, compute.Disk)
        self.gpu_clusters = Service(api, compute, compute.GpuCluster)
        self.groups = Service(api, vpc, vpc.SecurityGroup)
        self.rules = Service(api, vpc, vpc.SecurityRule)
        self.blocks = Service(api, capacity, capacity.CapacityBlockGroup)
        # A survey begins a pass, and forgets these.
        self.memo = Memo(lifetime=60)

    @property
    def id(self) -> str:
        return self._projects[0].metadata.parent_id

    @property
    def regions(self) -> dict[str, list[iam.Project]]:
        found = defaultdict(list)
        for project in self._projects:
            found[project.spec.region.lower()].append(project)
        return dict(found)

    def project(self, region: str) -> iam.Project:
        candidates = self.regions.get(region.lower(), [])
        chosen = candidates if self.settings.projects else _default(candidates, "default-project")
        if len(chosen) == 1:
            return chosen[0]
        names = ", ".join(one.metadata.id for one in candidates)
        has = f"several projects ({names})" if candidates else "no project"
        raise refusal("denied", f"Nebius has {has} for {region}").advised("name one for it in backends.nebius.projects")

    def project_id(self, region: str) -> str:
        return self.project(region).metadata.id

    def subnet(self, region: str) -> vpc.Subnet | None:
        found = self.memo.call(self._subnets, self.project_id(region))
        if named := self.settings.subnets:
            chosen = [one for name in named for one in found if name in (one.metadata.id, one.metadata.name)]
        else:
            chosen = _default(found, "default-subnet")
        return next(iter(chosen), None)

    def platforms(self, region: str) -> dict[str, compute.Platform]:
        return self.memo.call(self._platforms, self.project_id(region))

    @property
    def _projects(self) -> list[iam.Project]:
        return self.memo.call(self._read_projects)

    def _read_projects(self) -> list[iam.Project]:
        """Those that are named are read one by one, which takes no right in the tenant."""
        service = Service(self.api, iam, iam.Project)
        if named := self.settings.projects:
            projects = {name: service.get(name) for name in named}
            if missing := [name for name, project in projects.items() if project is None]:
                raise refusal("denied", f"Nebius has no project {missing[0]}").advised(
                    "correct backends.nebius.projects"
                )
            found = [project for project in projects.values() if project is not None]
        else:
            tenants = Service(self.api, iam, iam.Tenant).all()
            found = [project for tenant in tenants for project in service.all(tenant.metadata.id)]
        if (count := len({project.metadata.parent_id for project in found})) != 1:
            message = f"Nebius shows projects of {count} tenants"
            raise refusal("denied", message).advised("name those of one in backends.nebius.projects")
        return found

    def _subnets(self, project: str) -> list[vpc.Subnet]:
        return Service(self.api, vpc, vpc.Subnet).all(project)

    def _platforms(self, project: str) -> dict[str, compute.Platform]:
        return {one.metadata.name: one for one in Service(self.api, compute, compute.Platform).all(project)}


def no_subnet(region: str) -> str:
    return f"the project for {region} has no subnet to use; name one of its own in backends.nebius.subnets"


def _default(candidates: list[T], prefix: str) -> list[T]:
    """The only one, or those that Nebius made with the account."""
    return candidates if len(candidates) == 1 else [one for one in candidates if one.metadata.name.startswith(prefix)]
