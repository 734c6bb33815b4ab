"""What `doctor` is told of an account: dry runs of what a launch does, the vCPU quotas, and the clock."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from email.utils import parsedate_to_datetime
from functools import partial

from reconciler.backends.aws import boot
from reconciler.backends.aws.api import Api, Region
from reconciler.backends.aws.errors import Failure, ignoring
from reconciler.backends.aws.images import find_image, image_source
from reconciler.backends.aws.quotas import QUOTA_CODES, limit_of
from reconciler.backends.aws.resolved import Resolved, run_parameters
from reconciler.backends.aws.security_groups import try_creating
from reconciler.backends.aws.subnets import find_network
from reconciler.core.model.findings import Finding, Verdict, advised, clock_finding
from reconciler.core.model.machines import Hardware, Offer
from reconciler.core.model.requests import LaunchRequest, Marks
from reconciler.core.model.wording import some_of
from reconciler.spec.settings import AwsSettings

# What the dry runs are for. Nearly every region sells it.
_SMALL = Offer(0, "aws", "", "t3.medium", False, Hardware(2, 4))
_WITH_GPU = _SMALL._replace(instance_type="g6.xlarge", hardware=Hardware(4, 16, "x86", 1, "L4", 24, "nvidia"))
_FAMILIES = ("Standard", "G and VT", "P")


def check(api: Api, deployment: str, settings: AwsSettings, names: tuple[str, ...]) -> list[Finding]:
    regions = [Region(api, name) for name in names]
    with ThreadPoolExecutor(16) as pool:
        tried = pool.map(lambda region: _try_region(region, deployment, settings), regions)
        limits = pool.map(lambda region: [limit_of(region, QUOTA_CODES[one, False]) for one in _FAMILIES], regions)
        rights = _rights(dict(zip(names, tried, strict=True)), settings)
        return [*rights, _quotas([*limits]), _clock(regions[0])]


def _try_region(region: Region, deployment: str, settings: AwsSettings) -> list[Failure]:
    """To end a machine has no dry run without a machine, and none is risked on a real one."""
    failures = []
    attempts: tuple[Callable[[], object], ...] = (
        partial(_try_launching, region, deployment, settings),
        lambda: try_creating(region, find_network(region, settings).vpc, deployment, settings),
        lambda: find_image(region, image_source(_WITH_GPU, settings), "x86"),
    )
    for attempt in attempts:
        try:
            with ignoring("DryRunOperation"):
                attempt()
        except Failure as failure:
            failures.append(failure)
    return failures


def _try_launching(region: Region, deployment: str, settings: AwsSettings) -> None:
    image, network = find_image(region, image_source(_SMALL, settings), "x86"), find_network(region, settings)
    zone = min(network.subnets, default="")
    marks = Marks(deployment, "0" * 32, "doctor", 0, 1, 0)
    request = LaunchRequest(marks, _SMALL._replace(region=region.name), zone, 0, tags=settings.tags or {})
    resolved = Resolved(
        image=image.id,
        root_device=image.root_device,
        disk=str(boot.disk_size(image.min_disk, settings)),
        subnet=network.subnets.get(zone, ""),
        security_group="",
        user_data="",
        interfaces="interface",
        address="automatic" if settings.public_ips else "private",
        instance_profile=settings.instance_profile or "",
    )
    region.write("run_instances", **run_parameters(request, resolved, None), DryRun=True)


def _rights(tried: dict[str, list[Failure]], settings: AwsSettings) -> Iterator[Finding]:
    """A region that refuses is passed over, so that fails only if all do, or the settings name it."""
    passed = [name for name, failures in tried.items() if not failures]
    alike: dict[tuple[str | None, str], dict[str, Failure]] = {}
    for name, failures in tried.items():
        for failure in failures:
            call = str(failure).partition(f" in {name}")[0]
            alike.setdefault((failure.kind, call), {}).setdefault(name, failure)
    for (kind, _), by_region in alike.items():
        first, *others = by_region
        problem = str(by_region[first]).rstrip(".") + (f" (also in {some_of(others)})" if others else "")
        verdict: Verdict = "warning" if passed and not settings.regions else "failed"
        if kind == "denied":
            yield Finding(
                "rights", verdict, advised(problem, "allow it, as in the policy for `apply` in docs/backends/aws.md")
            )
        elif kind in ("invalid", "quota"):
            yield Finding("launch", verdict, advised(problem, "see backends.aws in the settings"))
        else:
            yield Finding("rights", "unknown", advised(problem, "`doctor --launch aws` tries a real launch"))
    if passed:
        yield Finding("rights", "ok", f"dry runs of a launch and of a security group pass in {some_of(passed)}")


def _quotas(limits: list[list[float | None]]) -> Finding:
    if any(None in of_region for of_region in limits):
        return Finding("quota", "unknown", "not all quotas can be read; allow servicequotas:GetServiceQuota")
    most = [max(limit or 0 for limit in of_family) for of_family in zip(*limits, strict=True)]
    said = "on-demand vCPUs in the best region: " + ", ".join(map("{} {:g}".format, _FAMILIES, most))
    if any(most[1:]):
        return Finding("quota", "ok", said)
    return Finding("quota", "warning", f"{said}; GPUs need G and VT, or P, raised in Service Quotas")


def _clock(region: Region) -> Finding:
    try:
        date = region.read("get_caller_identity", service="sts")["ResponseMetadata"]["HTTPHeaders"]["date"]
        return clock_finding("AWS's", parsedate_to_datetime(date).timestamp() - time.time())
    except (Failure, KeyError, ValueError):
        return Finding("clock", "unknown", "AWS did not say what time it is; try again")
