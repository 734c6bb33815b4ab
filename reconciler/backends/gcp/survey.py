"""Everything of ours in a project, from a few listings that do not multiply with machines or regions."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from google.cloud.compute_v1 import Operation

from reconciler.backends.gcp import names, reports, reservations
from reconciler.backends.gcp.api import Api, Listing, each
from reconciler.backends.gcp.errors import Fault
from reconciler.backends.gcp.names import leaf, region_of
from reconciler.backends.marks import DEPLOYMENT_LABEL, own_marks
from reconciler.core.model.reports import CloudQuery, CloudReport, DiskReport, MachineReport, RegionReport, Unreadable
from reconciler.core.model.requests import Marks

log = logging.getLogger(__name__)

Zones = Mapping[str, tuple[str, ...]]  # by region


def survey(api: Api, deployment: str, query: CloudQuery, all_zones: Zones) -> CloudReport:
    asked = tuple(all_zones) if query.regions is None else query.regions
    zones = {region: all_zones[region] for region in asked if region in all_zones}
    with ThreadPoolExecutor() as pool:
        listing_disks = pool.submit(_disks, api, deployment, query, zones)
        reading = pool.submit(each, lambda written: reservations.survey(api, written), list(query.reservations))
        instances = list_zonal(api, "Instances", ours(deployment), zones)
        # After the machines, so that whatever ended one is already on record.
        operations = _operations(api, deployment)
        disks = listing_disks.result()

    machines_in: dict[str, list[MachineReport]] = defaultdict(list)
    for machine in _machines(deployment, instances, operations):
        machines_in[machine.region].append(machine)
    disks_in: dict[str, list[DiskReport]] = defaultdict(list)
    under_way = [operation for operation in operations if operation.status != Operation.Status.DONE]
    for disk in (reports.disk_report(disk, deployment, under_way) for disk in disks.items):
        if disk.token or (disk.region, disk.cloud_id) in query.external_disks:
            disks_in[disk.region].append(disk)

    def region_report(region: str) -> RegionReport | Unreadable:
        if region not in zones:
            return Unreadable(f"the GCP project {api.project} has no region {region}; correct backends.gcp.regions")
        gap = instances.gaps.get(region) or disks.gaps.get(region)
        return gap or RegionReport(tuple(machines_in[region]), tuple(disks_in[region]))

    return CloudReport(api.project, {region: region_report(region) for region in asked}, reading.result())


def ours(deployment: str) -> str:
    return f'labels.{DEPLOYMENT_LABEL} = "{deployment}"'


def list_zonal(api: Api, service: str, condition: str, zones: Zones) -> Listing:
    """If an outage in one zone fails the whole list, each zone is asked for itself."""
    try:
        return api.everywhere(service, service.lower(), filter=condition)
    except Fault as fault:
        if fault.status < 500:
            raise
    listing = Listing()
    every_zone = [zone for region in zones.values() for zone in region]
    for zone, found in each(lambda zone: api.items(f"{service}.list", zone=zone, filter=condition), every_zone).items():
        if isinstance(found, Unreadable):
            listing.gaps[region_of(zone)] = found
        else:
            listing.items += found
    return listing


def _disks(api: Api, deployment: str, query: CloudQuery, zones: Zones) -> Listing:
    listing = list_zonal(api, "Disks", ours(deployment), zones)
    # What is not a name names no disk, and must not become part of a filter.
    if external := sorted({name for _, name in query.external_disks if names.is_name(name)}):
        others = list_zonal(api, "Disks", f'name eq "{"|".join(external)}"', zones)
        listing.items += others.items
        listing.gaps |= others.gaps
    # A regional disk has no zone, and is not one that we can use.
    listing.items = list({disk.self_link: disk for disk in listing.items if disk.zone}.values())
    return listing


def _operations(api: Api, deployment: str) -> list[Operation]:
    """These only add causes to what the listings say, so a survey can do without them."""
    condition = f'targetLink eq ".*/instances/{names.stem(deployment)}-[0-9a-f]+"'
    try:
        return api.everywhere("GlobalOperations", "operations", filter=condition).items
    except Fault as fault:
        log.warning("cannot tell why GCP machines ended: %s", fault)
        return []


def _machines(deployment: str, instances: Listing, operations: list[Operation]) -> Iterator[MachineReport]:
    histories: dict[tuple[str, str], list[Operation]] = defaultdict(list)
    for operation in operations:
        histories[leaf(operation.zone), leaf(operation.target_link)].append(operation)

    # A list that changes between two pages can repeat an item.
    for place, instance in {(leaf(found.zone), found.name): found for found in instances.items}.items():
        history = histories.pop(place, [])
        if marks := own_marks(instance.labels, deployment):
            yield reports.machine_report(instance, marks, history)

    # A machine that GCP took away, or accepted and could not make, leaves only its name, which holds the token.
    for (zone, name), history in histories.items():
        cause = reports.end_cause(history)
        deleted = any(operation.operation_type == "delete" for operation in history)
        if cause in ("interrupted", "no-capacity") and not deleted:
            marks = Marks(deployment, token=name.rpartition("-")[2], fleet="", number=0, blocks=1, price=0.0)
            yield MachineReport(name, marks, region_of(zone), zone, instance_type="", state="gone", end_cause=cause)
