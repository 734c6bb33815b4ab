"""Volumes. A file system has no tags and no size, so its name holds our marks: the volume, the owner and the token."""

import re
import string

from reconciler.backends.digests import digest
from reconciler.backends.failures import CallFailed, not_ours, refusal
from reconciler.backends.lambda_cloud.api import Api
from reconciler.backends.lambda_cloud.errors import code_of
from reconciler.backends.lambda_cloud.facts import LONGEST_NAME
from reconciler.backends.lambda_cloud.replies import FileSystem
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import DiskReport
from reconciler.core.model.requests import VolumeRequest

_DIGITS = string.digits + string.ascii_lowercase
_TOKEN_LENGTH = 25  # in base 36


def listed(api: Api) -> list[FileSystem]:
    return api.items(FileSystem, "/file-systems")


def report_of(found: FileSystem, deployment: str) -> DiskReport:
    marks = re.fullmatch(f"(.+)-{_owner(deployment)}([0-9a-z]{{{_TOKEN_LENGTH}}})", found.name)
    name, token = (marks[1], f"{int(marks[2], 36):032x}") if marks else (None, None)
    region = found.region.name
    return DiskReport(found.id, region, region, 0, "available", name, token, device=found.mount_point)


def create(api: Api, volume: VolumeRequest) -> DiskReport:
    # A name that was cut short would not be known again after a lost state.
    if len(volume.name) > LONGEST_NAME:
        raise refusal("invalid", f"a volume's name on lambda has at most {LONGEST_NAME} characters; shorten it")
    reports = (report_of(one, volume.deployment) for one in listed(api))
    if made := next((one for one in reports if one.token == volume.token), None):
        return made
    number = int(volume.token, 16)
    token = "".join(_DIGITS[number // 36**place % 36] for place in reversed(range(_TOKEN_LENGTH)))
    body = {"name": f"{volume.name}-{_owner(volume.deployment)}{token}", "region": volume.region}
    try:
        return report_of(api.write(FileSystem, "POST", "/filesystems", body), volume.deployment)
    except CallFailed as failure:
        if code_of(failure) == "global/duplicate":
            raise CallFailed(Unknown("an earlier try made its file system, which is not listed yet")) from None
        raise


def delete(api: Api, volume: VolumeRequest) -> None:
    for found in (report_of(one, volume.deployment) for one in listed(api)):
        if found.token == volume.token:
            api.delete(f"/filesystems/{found.cloud_id}")
        elif found.cloud_id == volume.cloud_id:
            raise refusal("invalid", not_ours(found.cloud_id))


def names_of(api: Api, volumes: tuple[VolumeRequest, ...]) -> list[str]:
    """By which a launch mounts them, each in its usual folder."""
    names = {one.id: one.name for one in listed(api)}
    if missing := [volume.name for volume in volumes if volume.cloud_id not in names]:
        raise refusal("busy", f"lambda does not list the file system of volume {missing[0]}")
    return [names[volume.cloud_id or ""] for volume in volumes]


def _owner(deployment: str) -> str:
    return digest(deployment, 8)
