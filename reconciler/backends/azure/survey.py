"""Everything of ours in a resource group, from listings that do not multiply with machines."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from reconciler.backends.azure import disks, names, reports, reservations
from reconciler.backends.azure.account import Account, tags_of
from reconciler.backends.azure.api import Json
from reconciler.backends.failures import or_unreadable
from reconciler.backends.marks import own_marks
from reconciler.backends.memo import Memo
from reconciler.core.model.reports import CloudQuery, CloudReport, DiskReport, MachineReport, RegionReport, Unreadable


def survey(account: Account, query: CloudQuery) -> CloudReport:
    known, reading = account.regions(), _Survey(account, query)

    def read(region: str) -> RegionReport | Unreadable:
        if region not in known:
            return Unreadable(f"the Azure subscription has no region {region}; correct backends.azure.regions")
        return or_unreadable(lambda: reading.region(region))

    asked = known if query.regions is None else query.regions
    with ThreadPoolExecutor(8) as pool:
        regions = dict(zip(asked, pool.map(read, asked), strict=True))
    reserved = {name: reservations.survey(account, name) for name in query.reservations}
    # With the group, or a change of it in the settings would read as the loss of every machine.
    return CloudReport(f"{account.settings.subscription_id}/{names.leaf(account.group)}".lower(), regions, reserved)


class _Survey:
    def __init__(self, account: Account, query: CloudQuery) -> None:
        self._account, self._query = account, query
        self._once = Memo(lifetime=float("inf"))

    def region(self, region: str) -> RegionReport:
        """Each region answers for its own machines, so that an outage in one hides no other's."""
        account = self._account
        listed = account.api.items(account.regional(region, "virtualMachines"))
        # A list that changes between two pages can repeat an item.
        ours = {one["name"]: one for one in listed if names.same(one["id"], account.path(names.MACHINES, one["name"]))}
        marked = [(one, marks) for one in ours.values() if (marks := own_marks(tags_of(one), account.deployment))]
        machines = (
            self._with_addresses(reports.machine_report(self._with_status(one), marks)) for one, marks in marked
        )
        return RegionReport(tuple(machines), self._disks(region, [one for one, _ in marked]))

    def _with_status(self, machine: Json) -> Json:
        """Azure lists either tags or power states."""
        path = f"{self._account.subscription}/providers/{names.MACHINES}"
        statuses = self._once.get("statuses", lambda: _by_id(self._account.api.items(path, {"statusOnly": "true"})))
        view = statuses.get(machine["id"].lower(), {}).get("properties", {}).get("instanceView", {})
        return machine | {"properties": machine["properties"] | {"instanceView": view}}

    def _with_addresses(self, report: MachineReport) -> MachineReport:
        machine = self._account.path(names.MACHINES, report.cloud_id)
        if (interface := self._once.call(self._interfaces).get(machine.lower())) is None:
            return report
        own = interface["ipConfigurations"][0]["properties"]
        public = self._all(names.ADDRESSES).get(own.get("publicIPAddress", {}).get("id", "").lower(), {})
        public_ip = public.get("properties", {}).get("ipAddress")
        return replace(report, private_ip=own.get("privateIPAddress"), public_ip=public_ip)

    def _interfaces(self) -> dict[str, Json]:
        """Their properties, by the id of their machine. Its first counts."""
        listed = (one["properties"] for one in reversed(self._all(names.INTERFACES).values()))
        return {one.get("virtualMachine", {}).get("id", "").lower(): one for one in listed}

    def _disks(self, region: str, machines: list[Json]) -> tuple[DiskReport, ...]:
        account = self._account
        found = {disk["name"]: disk for disk in self._all(names.DISKS).values() if account.is_ours(disk)}
        external = {name for place, name in self._query.external_disks if place == region}
        found |= {name: disk for name in external if (disk := disks.find(account, name))}
        seen = (reports.disk_report(disk, name, account.deployment, machines) for name, disk in found.items())
        return tuple(one for one in seen if one.region == region and (one.token or one.cloud_id in external))

    def _all(self, kind: str) -> dict[str, Json]:
        return self._once.get(kind, lambda: _by_id(self._account.all(kind)))


def _by_id(resources: list[Json]) -> dict[str, Json]:
    return {one["id"].lower(): one for one in resources}
