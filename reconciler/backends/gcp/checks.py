"""What `doctor` is told of a project: the permissions that we lack there, its images, its quotas and the clock."""

import os
import re
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime

from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import AuthorizedSession

from reconciler.backends.gcp import connection, images
from reconciler.backends.gcp.errors import Fault
from reconciler.backends.gcp.project import Project
from reconciler.core.model.findings import Finding, Verdict, advised, clock_finding
from reconciler.core.model.machines import Hardware, Offer

ENDPOINT_VARIABLE = "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER"
_ENDPOINT = "https://cloudresourcemanager.googleapis.com"


def _of_compute(**verbs: str) -> frozenset[str]:
    return frozenset(f"compute.{resource}.{verb}" for resource, words in verbs.items() for verb in words.split())


# Those on images and reservations are left out, as they are granted in the project that has the one or the other.
FOR_MACHINES = _of_compute(
    disks="create list setLabels",
    firewalls="create delete list update",
    globalOperations="get list",
    instances="create delete get getGuestAttributes list setLabels setMetadata setTags",
    machineTypes="get",
    networks="updatePolicy",
    projects="get",
    regions="list",
    resourcePolicies="list",
    subnetworks="list use useExternalIp",
    zoneOperations="get list",
)
FOR_VOLUMES_AND_CLUSTERS = _of_compute(
    disks="delete get resize use",
    instances="attachDisk detachDisk",
    regionOperations="get",
    resourcePolicies="create delete use",
)
_SMALL = Offer(0, "gcp", "", "e2-standard-2", False, Hardware(2, 8))
_WITH_GPU = _SMALL._replace(instance_type="g2-standard-4", hardware=Hardware(4, 16, "x86", 1, "L4", 24, "nvidia"))


def check(project: Project, regions: tuple[str, ...]) -> list[Finding]:
    findings: list[Finding] = []
    for name, part in (("rights", _rights), ("image", _images), ("quota", _quotas)):
        try:
            findings += part(project, regions)
        except Fault as fault:
            verdict: Verdict = "failed" if name == "image" and fault.kind in ("invalid", "denied") else "unknown"
            findings.append(
                Finding(name, verdict, advised(str(fault), "docs/backends/gcp.md has the settings and permissions"))
            )
    return findings


def _needed(project: Project, regions: tuple[str, ...]) -> frozenset[str]:
    needed = set(FOR_MACHINES)
    if project.settings.service_account:
        needed.add("compute.instances.setServiceAccount")
    if not project.settings.public_ips:
        needed.remove("compute.subnetworks.useExternalIp")
    if any(subnet and subnet.shared for subnet in map(project.subnet, regions)):
        needed -= {one for one in needed if re.match(r"compute\.(subnetworks|networks|firewalls)\.", one)}
    return frozenset(needed)


def _rights(project: Project, regions: tuple[str, ...]) -> Iterator[Finding]:
    """Compute Engine has no dry run, and only Resource Manager answers for a whole project."""
    endpoint = os.environ.get(ENDPOINT_VARIABLE, "").rstrip("/") or None
    if connection.endpoint() and not endpoint:
        yield Finding("rights", "unknown", f"Compute Engine's endpoint is moved; set {ENDPOINT_VARIABLE} as well")
        return
    needed, name = _needed(project, regions), project.api.project
    url = f"{endpoint or _ENDPOINT}/v1/projects/{name}:testIamPermissions"
    try:
        with AuthorizedSession(connection.credentials_for(endpoint)) as session:  # type: ignore[no-untyped-call]
            asked = {"permissions": sorted(needed | FOR_VOLUMES_AND_CLUSTERS)}
            reply = session.post(url, json=asked, timeout=project.api.patience.call)
        reply.raise_for_status()
        granted = set(reply.json().get("permissions", ()))
        ahead = parsedate_to_datetime(reply.headers.get("Date", "")).timestamp() - time.time()
    except (GoogleAuthError, OSError, ValueError) as error:
        remedy = "see that cloudresourcemanager.googleapis.com is enabled and can be reached"
        yield Finding("rights", "unknown", advised(f"GCP did not say which permissions we have: {error}", remedy))
        return
    remedy = f"grant them in the project {name}"
    if lacking := ", ".join(sorted(needed - granted)):
        yield Finding("rights", "failed", f"machines need {lacking}; {remedy}")
    if rest := ", ".join(sorted(FOR_VOLUMES_AND_CLUSTERS - granted)):
        yield Finding("rights", "warning", f"volumes and clusters need {rest}; {remedy}")
    if not lacking:
        yield Finding("rights", "ok", f"the project grants the {len(needed)} permissions that machines need of it")
    yield clock_finding("GCP's", ahead)


def _images(project: Project, regions: tuple[str, ...]) -> Iterator[Finding]:
    chosen = dict.fromkeys(images.choose(project.settings, offer) for offer in (_SMALL, _WITH_GPU))
    names = [images.look_up(project.api, written, "x86").name for written in chosen]
    yield Finding("image", "ok", f"machines boot {' or '.join(names)}")


def _quotas(project: Project, regions: tuple[str, ...]) -> Iterator[Finding]:
    remedy = "ask for more under IAM & Admin, Quotas"
    if any(one.metric == "GPUS_ALL_REGIONS" and not one.limit for one in project.api.read("Projects.get").quotas):
        yield Finding("quota", "warning", f"GPUS_ALL_REGIONS is 0, which rules out every GPU; {remedy}")
        return
    free: dict[str, float] = {}
    for quota in (quota for region in regions for quota in project.regions()[region].quotas):
        if quota.limit > quota.usage and (gpu := re.fullmatch(r"NVIDIA_(\w+)(?<!_VWS)_GPUS", quota.metric)):
            free[gpu[1]] = max(free.get(gpu[1], 0), quota.limit - quota.usage)
    if free:
        listed = ", ".join(f"{model} {count:g}" for model, count in sorted(free.items()))
        yield Finding("quota", "ok", f"GPUs left in the best region: {listed}; GCP does not list the newest models")
    else:
        yield Finding("quota", "warning", f"no GPU quota that GCP lists has any left; {remedy}")
