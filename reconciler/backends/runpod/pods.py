"""Reads a pod. It has no tags, so our marks and what its launch asked for are in two of its variables."""

from dataclasses import replace
from datetime import datetime
from typing import Literal
from urllib.parse import parse_qsl

from reconciler.backends.marks import own_marks
from reconciler.backends.runpod.api import Item
from reconciler.core.model.reports import MachineReport
from reconciler.core.model.requests import Marks

LABELS, ASKED = "RECONCILER_LABELS", "RECONCILER_ASKED"
_STATES: dict[str, Literal["running", "stopped", "gone"]] = {
    "RUNNING": "running",
    "EXITED": "stopped",
    "ERROR": "stopped",
    "TERMINATED": "gone",
}


def marks_of(pod: Item, deployment: str) -> Marks | None:
    return own_marks(_variable(pod, LABELS), deployment)


def volumes_of(pod: Item) -> tuple[str, ...]:
    return tuple(mount["volumeId"] for mount in (pod.get("mounts") or {}).get("network") or ())


def renamed(marks: Marks, name: str) -> Marks:
    fleet, _, number = name.rpartition("-")
    return replace(marks, fleet=fleet, number=int(number)) if number.isdecimal() else marks


def report_of(pod: Item, marks: Marks) -> MachineReport:
    """It is reported in the region that it was launched for, which is where its record is."""
    asked, landed, gpu = _variable(pod, ASKED), pod["dataCenterId"], pod.get("gpu") or {}
    region = asked.get("region") or landed or ""
    report = MachineReport(
        cloud_id=pod["id"],
        marks=marks,
        region=region,
        zone=region,
        instance_type=asked.get("type") or gpu.get("id", ""),
        state=_STATES.get(pod["status"], "booting"),
        gpu_count=gpu.get("count", 1) if gpu else 0,
        private_ip="127.0.0.1",  # it shares a network with nothing, and its jobs cannot listen on its host's address
        launched_at=datetime.fromisoformat(pod["createdAt"]).timestamp(),
        ssh_user="root",
        image=asked.get("image", ""),
        volumes=volumes_of(pod),
    )
    if report.state == "gone":
        return report
    # RunPod takes the data centres of a launch as a preference.
    if landed and landed.upper() not in (asked.get("centres") or landed).upper().split():
        message = f"it was placed in {landed}, and not in {region}"
        return replace(report, state="stopped", end_cause="no-capacity", end_message=message)
    if pod["status"] == "ERROR":
        return replace(report, end_message=f"its container failed; check that {pod['image']} exists and has /bin/sh")
    if pod["status"] == "EXITED":
        return replace(report, end_cause="shut-down")
    return with_login(report, pod["ssh"]["direct"])


def with_login(report: MachineReport, direct: Item | None) -> MachineReport:
    return replace(report, public_ip=direct["host"], ssh_port=direct["port"]) if direct else report


def _variable(pod: Item, name: str) -> dict[str, str]:
    return dict(parse_qsl((pod["env"] or {}).get(name, "")))
