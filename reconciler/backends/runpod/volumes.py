"""Network volumes. They have no tags, so our marks are in the name."""

import re

from reconciler.backends.failures import not_ours, refusal
from reconciler.backends.runpod.api import Api, Item, path_of
from reconciler.backends.runpod.pods import volumes_of
from reconciler.core.model.reports import DiskReport
from reconciler.core.model.requests import VolumeRequest

_PATH = "network-volumes"
_SMALLEST, _LARGEST = 10, 4096


def folder_of(cloud_id: str) -> str:
    return f"/reconciler-volumes/{cloud_id}"


class Volumes:
    def __init__(self, api: Api, deployment: str) -> None:
        self._api, self._deployment = api, deployment

    def every(self) -> list[DiskReport]:
        return [self._report(one) for one in self._api.listing(_PATH, "networkVolumes")]

    def create(self, volume: VolumeRequest) -> DiskReport:
        body = {"name": _name(volume), "size": _size(volume), "dataCenter": volume.region.upper()}
        made = next((one for one in self.every() if one.token == volume.token), None)
        return made or self._report(self._api.call("POST", _PATH, body))

    def grow(self, volume: VolumeRequest) -> DiskReport:
        disk = self._existing(volume)
        return self._change(disk, {"size": _size(volume)}) if volume.size > disk.size else disk

    def relabel(self, volume: VolumeRequest) -> DiskReport:
        return self._change(self._existing(volume), {"name": _name(volume)})

    def delete(self, volume: VolumeRequest) -> None:
        if disk := self._ours(volume):
            pods = self._api.listing("pods", "pods", includeClusterPods="true")
            if users := [
                pod["name"] for pod in pods if disk.cloud_id in volumes_of(pod) and pod["status"] != "TERMINATED"
            ]:
                raise refusal("busy", f"pod {users[0]} still has volume {disk.cloud_id}")
            self._api.find("DELETE", _PATH, disk.cloud_id)

    def _ours(self, volume: VolumeRequest) -> DiskReport | None:
        if volume.cloud_id is None:
            return next((one for one in self.every() if one.token == volume.token), None)
        found = self._api.find("GET", _PATH, volume.cloud_id)
        disk = self._report(found) if found else None
        if disk and disk.token != volume.token:
            raise refusal("invalid", not_ours(f"volume {disk.cloud_id}"))
        return disk

    def _existing(self, volume: VolumeRequest) -> DiskReport:
        if (disk := self._ours(volume)) is None:
            raise refusal("invalid", f"RunPod has no volume {volume.cloud_id}")
        return disk

    def _change(self, disk: DiskReport, fields: Item) -> DiskReport:
        return self._report(self._api.call("PATCH", path_of(_PATH, disk.cloud_id), fields))

    def _report(self, volume: Item) -> DiskReport:
        marks = re.fullmatch(rf"{re.escape(self._deployment)}_(.+)_([0-9a-f]{{32}})", volume["name"])
        name, token = marks.groups() if marks else (None, None)
        cloud_id, centre = volume["id"], volume["dataCenter"]
        return DiskReport(
            cloud_id, centre, centre, volume["size"], "available", name, token, device=folder_of(cloud_id)
        )


def _name(volume: VolumeRequest) -> str:
    return f"{volume.deployment}_{volume.name}_{volume.token}"


def _size(volume: VolumeRequest) -> int:
    if volume.size > _LARGEST:
        raise refusal("invalid", f"a volume on RunPod has at most {_LARGEST} GB; lower its `size`")
    return max(volume.size, _SMALLEST)
