"""What of ours is in the account. Its listings are of all regions at once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from reconciler.backends.failures import CallFailed
from reconciler.backends.memo import Memo
from reconciler.backends.runpod.api import Api, Item
from reconciler.backends.runpod.marker import Marker, names_in
from reconciler.backends.runpod.pods import marks_of, renamed, report_of, with_login
from reconciler.backends.runpod.stock import Stock
from reconciler.backends.runpod.volumes import Volumes
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import CloudQuery, CloudReport, MachineReport, RegionReport

_LOGIN_LIFETIME = 60


class Survey:
    def __init__(self, api: Api, deployment: str, marker: Marker, volumes: Volumes, stock: Stock) -> None:
        self._api, self._deployment, self._logins = api, deployment, Memo(_LOGIN_LIFETIME)
        self._marker, self._volumes, self._stock = marker, volumes, stock

    def read(self, query: CloudQuery) -> CloudReport:
        template, external = self._marker.find(), {cloud_id for _, cloud_id in query.external_disks}
        machines = self._machines(names_in(template))
        disks = [one for one in self._volumes.every() if one.token or one.cloud_id in external]
        regions = query.regions
        if regions is None:
            regions = (*self._stock.centres(), *(one.region for one in machines), *(one.region for one in disks))

        def within(region: str) -> RegionReport:
            return RegionReport(
                tuple(one for one in machines if one.region.upper() == region.upper()),
                tuple(one for one in disks if one.region.upper() == region.upper()),
            )

        is_marked = template or machines or disks
        account = f"the account with the template reconciler-{self._deployment}" if is_marked else None
        return CloudReport(account, {region: within(region) for region in regions})

    def _machines(self, names: dict[str, str]) -> list[MachineReport]:
        reports = [
            report_of(pod, renamed(marks, names.get(pod["id"], "")))
            for pod in self._api.listing("pods", "pods")
            if (marks := marks_of(pod, self._deployment))
        ]
        # Should RunPod's rate limit cut these short, it is the newest whose addresses are not on record yet.
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self._with_login, sorted(reports, key=lambda one: -(one.launched_at or 0))))

    def _with_login(self, report: MachineReport) -> MachineReport:
        """A listing may leave it out. With none, the core keeps the one that it knows."""
        if report.state == "running" and report.public_ip is None:
            with suppress(CallFailed):
                return with_login(report, self._logins.call(self._login, report.cloud_id))
        return report

    def _login(self, pod_id: str) -> Item:
        pod = self._api.find("GET", "pods", pod_id)
        direct: Item | None = pod and pod["ssh"]["direct"]
        if not direct:
            raise CallFailed(Unknown("it has no public port yet"))  # so that this is not remembered
        return direct
