"""Reads what a deployment has, in a few calls per region however many machines there are."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from reconciler.backends.aws.api import Api, Item, Region, where
from reconciler.backends.aws.errors import Failure
from reconciler.backends.aws.machines import list_instances
from reconciler.backends.aws.reports import disk_report, machine_report
from reconciler.backends.aws.reservations import list_reservations, locate, with_hardware
from reconciler.backends.aws.tags import owned_by, tags_of
from reconciler.backends.aws.volumes import list_volumes
from reconciler.backends.failures import or_unreadable
from reconciler.backends.marks import own_marks, read_volume_marks
from reconciler.core.model.reports import CloudQuery, CloudReport, RegionReport


def survey(api: Api, deployment: str, query: CloudQuery, preferred: Sequence[str]) -> CloudReport:
    account, answering = identify(api, query.regions or preferred)
    asked = _enabled_regions(answering) if query.regions is None else query.regions
    regions = [Region(api, name) for name in sorted({*asked, *(name for name, _ in query.external_disks)})]

    def holdings(region: Region) -> RegionReport:
        return _holdings(region, deployment, [disk for name, disk in query.external_disks if name == region.name])

    with ThreadPoolExecutor(16) as pool:
        held = {each.name: pool.submit(or_unreadable, partial(holdings, each)) for each in regions}
        searched = regions if query.reservations else []
        reserved = {each.name: pool.submit(or_unreadable, partial(list_reservations, each)) for each in searched}
    by_region = {name: future.result() for name, future in reserved.items()}
    return CloudReport(
        account,
        {name: future.result() for name, future in held.items()},
        {name: with_hardware(api, locate(name, by_region, time.time())) for name in query.reservations},
    )


def identify(api: Api, regions: Sequence[str]) -> tuple[str, Region]:
    """The account, and the region that told us. One region that is down or not enabled must not hide the rest."""
    default = api.default_region()
    candidates = list(dict.fromkeys([*regions[:2], *([default] if default else [])])) or ["us-east-1"]
    failures = []
    for name in candidates:
        region = Region(api, name)
        try:
            return region.read("get_caller_identity", service="sts")["Account"], region
        except Failure as failure:
            failures.append(failure)
    raise failures[0]


def _enabled_regions(region: Region) -> list[str]:
    return [each["RegionName"] for each in region.read_all("describe_regions", "Regions")]


def _holdings(region: Region, deployment: str, external: Sequence[str]) -> RegionReport:
    machines = {
        instance["InstanceId"]: machine_report(instance, region.name, marks)
        for instance in list_instances(region, owned_by(deployment))
        if (marks := own_marks(tags_of(instance), deployment))
    }
    # Boot disks carry the deployment's name too.
    volumes: list[Item] = [
        volume for volume in list_volumes(region, owned_by(deployment)) if read_volume_marks(tags_of(volume))
    ]
    if external:
        volumes += list_volumes(region, where("volume-id", *external))
    types = {cloud_id: machine.instance_type for cloud_id, machine in machines.items()}
    disks = {volume["VolumeId"]: disk_report(volume, region.name, deployment, types) for volume in volumes}
    return RegionReport(tuple(machines[key] for key in sorted(machines)), tuple(disks[key] for key in sorted(disks)))
