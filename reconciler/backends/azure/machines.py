"""Launching, ending and relabelling machines."""

import json
import time
from dataclasses import replace

from reconciler.backends.azure import names, reports, reservations, self_shutdown
from reconciler.backends.azure.account import Account, tags_of
from reconciler.backends.azure.api import Json
from reconciler.backends.azure.errors import Fault, after_effect, refusal
from reconciler.backends.azure.prepare import BODY
from reconciler.backends.failures import not_ours
from reconciler.backends.marks import machine_labels, own_marks
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import MachineReport
from reconciler.core.model.requests import LaunchRequest, MachineRef, Marks

ROLE_SECONDS = 600  # for which a new machine may wait, unused, for its role


def launch(account: Account, request: LaunchRequest) -> MachineReport:
    """One that fails half-way is reported as stopped, so that it is on record until it has been terminated."""
    if (text := (request.resolved or {}).get(BODY)) is None:
        raise refusal("invalid", "this launch has not been prepared")
    name, body = names.machine_name(request.marks.deployment, request.marks.token), json.loads(text)
    machine = find(account, name, request.marks) or _create(account, request, name, body)
    report = reports.machine_report(machine, request.marks)
    if report.state in ("booting", "running") and "SystemAssigned" in body.get("identity", {}).get("type", ""):
        report = _with_role(account, machine, report)
    return _await_allocation(account, report) if report.state == "booting" else report


def _create(account: Account, request: LaunchRequest, name: str, body: Json) -> Json:
    if not request.reservation:
        return _send(account, request.marks, name, body)
    with account.locks[request.reservation]:
        zones = reservations.zones_for(account, request.reservation, request.offer)
        return _send(account, request.marks, name, body | ({"zones": zones} if zones else {}))


def _send(account: Account, marks: Marks, name: str, body: Json) -> Json:
    """The header keeps a send that races another from changing its machine."""
    try:
        return account.api.start("PUT", account.path(names.MACHINES, name), body, {"If-None-Match": "*"})
    except Fault as fault:
        if fault.kind in (None, "throttled", "denied"):
            raise
        with after_effect(f"tell whether {name} was made ({fault})"):
            if machine := find(account, name, marks):
                return machine
        if fault.status == 412:
            raise Fault(Unknown(f"Azure says that {name} exists, and does not show it yet")) from None
        raise


def _with_role(account: Account, machine: Json, report: MachineReport) -> MachineReport:
    """A machine that could not end itself is never given work."""
    try:
        self_shutdown.assign_role(account, machine)
    except Fault as fault:
        may_pass = fault.kind in (None, "throttled", "busy") or fault.status == 404
        if may_pass and time.time() - (report.launched_at or time.time()) < ROLE_SECONDS:
            raise Fault(Unknown(f"{report.cloud_id} has yet to get its role: {fault}")) from None
        return replace(report, state="stopped", end_message=f"it was given no role ({fault}); {self_shutdown.REMEDY}")
    return report


def _await_allocation(account: Account, report: MachineReport) -> MachineReport:
    """Azure accepts a machine before it finds room for it. Hearing of a failure now lets this pass try elsewhere."""
    for _ in account.api.looks():
        try:
            machine = find(account, report.cloud_id, report.marks)
        except Fault:
            break
        if machine and (report := reports.machine_report(machine, report.marks)).state != "booting":
            break
    return report


def terminate(account: Account, ref: MachineRef) -> MachineReport | None:
    if (machine := find(account, ref.cloud_id, ref.marks)) is None:
        return None
    if machine["properties"].get("provisioningState") != "Deleting":
        account.api.start("DELETE", machine["id"])
    return replace(reports.machine_report(machine, ref.marks), state="ending")


def relabel(account: Account, ref: MachineRef) -> None:
    with account.locks[ref.cloud_id]:
        machine = find(account, ref.cloud_id, ref.marks)
        if machine and (tags := tags_of(machine) | machine_labels(ref.marks)) != tags_of(machine):
            account.api.do("PATCH", machine["id"], {"tags": tags})


def find(account: Account, name: str, expected: Marks) -> Json | None:
    """Refuses a machine that is not the one meant."""
    machine = account.api.find(account.path(names.MACHINES, name), {"$expand": "instanceView"})
    if machine is not None:
        marks = own_marks(tags_of(machine), expected.deployment)
        if marks is None or marks.token != expected.token:
            raise refusal("invalid", not_ours(f"the machine {name}"))
    return machine
