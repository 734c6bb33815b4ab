"""Machines and their marks. Tags are fixed at launch, so the fleet and number that count are in the name."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from reconciler.backends.failures import CallFailed, not_ours, refusal
from reconciler.backends.lambda_cloud.api import Api
from reconciler.backends.lambda_cloud.errors import is_missing
from reconciler.backends.lambda_cloud.replies import Instance, Terminated
from reconciler.backends.marks import LABEL_PREFIX, machine_labels, own_marks
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import MachineReport
from reconciler.core.model.requests import LaunchRequest, MachineRef, Marks

_LAUNCHED_TAG = "reconciler-launched"  # Lambda does not say when
_STATES: dict[str, Literal["running", "stopped", "ending", "gone"]] = {
    "active": "running",
    "unhealthy": "running",  # it may mend, and its jobs may be running still; whether it answers decides
    "preempted": "stopped",
    "terminating": "ending",
    "terminated": "gone",
}


def check_tags(tags: Mapping[str, str]) -> None:
    for key, value in tags.items():
        if key.startswith(LABEL_PREFIX):
            raise refusal("invalid", f"tags that begin with {LABEL_PREFIX} are our marks; rename {key}")
        if not re.fullmatch(r"[a-z][a-z0-9:-]{1,54}", key) or len(value) > 128:
            rule = "2 to 55 lower-case letters, digits and `-`, a letter first, and a value of up to 128 characters"
            raise refusal("invalid", f"change the tag {key}: lambda takes a key of {rule}")


def report_of(instance: Instance, deployment: str) -> MachineReport | None:
    """None if it is not this deployment's."""
    tags = {tag.key: tag.value for tag in instance.tags or ()}
    marks = own_marks(tags, deployment)
    if marks is None:
        return None
    if name := re.fullmatch(r"reconciler-(.+)-([0-9]+)", instance.name or ""):
        marks = replace(marks, fleet=name[1], number=int(name[2]))
    launched = tags.get(_LAUNCHED_TAG, "")
    return MachineReport(
        cloud_id=instance.id,
        marks=marks,
        region=instance.region.name,
        zone=instance.region.name,
        instance_type=instance.instance_type.name,
        state=_STATES.get(instance.status, "booting"),
        public_ip=instance.ip or None,
        private_ip=instance.private_ip or None,
        end_cause="interrupted" if instance.status == "preempted" else None,
        launched_at=float(launched) if launched.isdecimal() else None,
        volumes=tuple(mount.file_system_id for mount in instance.file_system_mounts or ()),
    )


def launch(api: Api, request: LaunchRequest, prepared: Mapping[str, object]) -> MachineReport:
    offer, now = request.offer, int(time.time())
    tags = {**request.tags, **machine_labels(request.marks), _LAUNCHED_TAG: str(now)}
    body = {
        "region_name": offer.region,
        "instance_type_name": offer.instance_type,
        "name": _name(request.marks),
        "tags": [{"key": key, "value": value} for key, value in tags.items()],
        **prepared,
    }
    return MachineReport(
        cloud_id=api.launch(body),
        marks=request.marks,
        region=offer.region,
        zone=offer.region,
        instance_type=offer.instance_type,
        state="booting",
        launched_at=now,
        volumes=tuple(volume.cloud_id or "" for volume in request.volumes),
    )


def terminate(api: Api, machine: MachineRef) -> MachineReport | None:
    try:
        found = _owned(api, machine)
        if found.state in ("ending", "gone"):
            return found
        reply = api.write(Terminated, "POST", "/instance-operations/terminate", {"instance_ids": [machine.cloud_id]})
    except CallFailed as failure:
        if is_missing(failure):
            return None
        raise
    if machine.cloud_id not in (instance.id for instance in reply.terminated_instances):
        raise CallFailed(Unknown(f"lambda did not say that it terminated {machine.cloud_id}"))
    return replace(found, state="ending")


def relabel(api: Api, machine: MachineRef) -> None:
    _owned(api, machine)
    api.write(object, "POST", f"/instances/{machine.cloud_id}", {"name": _name(machine.marks)})


def _owned(api: Api, machine: MachineRef) -> MachineReport:
    found = report_of(api.read(Instance, f"/instances/{machine.cloud_id}"), machine.marks.deployment)
    if found is None or found.marks.token != machine.marks.token:
        raise refusal("invalid", not_ours(machine.cloud_id))
    return found


def _name(marks: Marks) -> str:
    return f"reconciler-{marks.fleet}-{marks.number}"
