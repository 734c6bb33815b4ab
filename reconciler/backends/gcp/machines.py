"""Launching, ending and relabelling machines."""

import re
from dataclasses import replace

from google.cloud.compute_v1 import Instance, InstancesSetLabelsRequest, Operation

from reconciler.backends.failures import not_ours
from reconciler.backends.gcp import names, reports
from reconciler.backends.gcp.api import Api, is_running
from reconciler.backends.gcp.errors import Fault, operation_fault, refusal
from reconciler.backends.gcp.prepare import BODY
from reconciler.backends.marks import machine_labels, own_marks
from reconciler.core.model.outcomes import Refused, Unknown
from reconciler.core.model.reports import MachineReport
from reconciler.core.model.requests import LaunchRequest, MachineRef, Marks

_KEY_TYPES = ("ssh-ed25519", "ecdsa-sha2-nistp256", "ssh-rsa")  # best first


def launch(api: Api, request: LaunchRequest) -> MachineReport:
    """GCP does not say how long it honours a request id, so a replay is found by looking, and the name guards it."""
    body = (request.resolved or {}).get(BODY)
    if request.zone is None or body is None:
        raise refusal("invalid", "this launch has not been prepared")
    attempt = _Launch(api, request, request.zone, Instance.from_json(body))
    if earlier := attempt.earlier_operation():
        return attempt.conclude(earlier)
    return attempt.existing_machine() or attempt.send()


class _Launch:
    def __init__(self, api: Api, request: LaunchRequest, zone: str, body: Instance) -> None:
        self.api = api
        self.request = request
        self.zone = zone
        self.body = body
        self.request_id = names.launch_id(request.marks.token)

    def earlier_operation(self) -> Operation | None:
        """Two sends can race, and then the loser's failure says nothing about the launch."""
        ours = [operation for operation in self._history() if operation.client_operation_id == self.request_id]
        return min(ours, key=lambda operation: operation_fault(operation) is not None, default=None)

    def existing_machine(self) -> MachineReport | None:
        instance = self.api.find("Instances.get", zone=self.zone, instance=self.body.name)
        return None if instance is None else reports.machine_report(instance, _owned(instance, self.request.marks))

    def send(self) -> MachineReport:
        try:
            operation = self.api.start(
                "Instances.insert", zone=self.zone, request_id=self.request_id, instance_resource=self.body
            )
        except Fault as fault:
            if fault.status == 409:
                return self._adopt()
            raise self._explained(fault) from None
        return self.conclude(operation)

    def conclude(self, operation: Operation) -> MachineReport:
        operation = self.api.wait(operation, self.api.patience.operation)
        if is_running(operation):
            raise Fault(Unknown(f"GCP is still creating {self.body.name} ({operation.name})"))
        fault = operation_fault(operation)
        if fault and fault.status == 409:
            return self._adopt()
        if machine := self._machine_after_sending():
            return machine
        if fault is None:
            return self._gone()
        # This token would only find the same failure again, so the attempt is over.
        raise self._explained(refusal("stock-out", str(fault)) if fault.kind in ("throttled", "busy") else fault)

    def _adopt(self) -> MachineReport:
        if machine := self._machine_after_sending():
            return machine
        raise Fault(Unknown(f"GCP says that {self.body.name} exists, and does not show it yet"))

    def _machine_after_sending(self) -> MachineReport | None:
        """By now a machine may exist, so failing to see it is no refusal."""
        try:
            instance = self.api.find("Instances.get", zone=self.zone, instance=self.body.name)
        except Fault as fault:
            raise Fault(Unknown(f"cannot read {self.body.name} back: {fault}")) from None
        return None if instance is None else reports.machine_report(instance, _owned(instance, self.request.marks))

    def _gone(self) -> MachineReport:
        try:
            cause = reports.end_cause(self._history())
        except Fault:
            cause = None
        offer = self.request.offer
        report = MachineReport(self.body.name, self.request.marks, offer.region, self.zone, offer.instance_type, "gone")
        return replace(report, spot=offer.spot, end_cause=cause)

    def _history(self) -> list[Operation]:
        return self.api.operations_on(self.zone, "instances", self.body.name)

    def _explained(self, fault: Fault) -> Fault:
        """Two kinds of refusal have no code of their own."""
        if not isinstance(fault.outcome, Refused):
            return fault
        message = str(fault)
        about_reservation = fault.kind == "invalid" and "reservation" in message.lower()
        if self.request.reservation and (fault.kind == "stock-out" or about_reservation):
            return refusal("reservation", f"reservation {self.request.reservation}: {message}")
        if fault.kind == "invalid" and re.search(r"(?i)(machine|accelerator) ?type.*(not exist|not found)", message):
            return refusal("not-sold", message)
        return fault


def terminate(api: Api, machine: MachineRef) -> MachineReport | None:
    if (instance := find(api, machine)) is None:
        # While an insert runs, not finding its machine proves nothing.
        history = api.operations_on(machine.zone, "instances", machine.cloud_id)
        if any(operation.operation_type == "insert" and is_running(operation) for operation in history):
            raise refusal("busy", f"GCP is still creating {machine.cloud_id}")
        if (instance := find(api, machine)) is None:
            return None
    try:
        fault = operation_fault(api.start("Instances.delete", zone=machine.zone, instance=machine.cloud_id))
    except Fault as refused:
        fault = refused
    if fault and fault.status != 404:
        raise fault
    return replace(reports.machine_report(instance, machine.marks), state="ending")


def relabel(api: Api, machine: MachineRef) -> None:
    instance = find(api, machine)
    if instance is None:
        return
    labels = {**instance.labels, **machine_labels(machine.marks)}
    if labels != dict(instance.labels):
        change = InstancesSetLabelsRequest(labels=labels, label_fingerprint=instance.label_fingerprint)
        api.do(
            "Instances.set_labels",
            zone=machine.zone,
            instance=machine.cloud_id,
            instances_set_labels_request_resource=change,
        )


def host_key(api: Api, machine: MachineRef) -> str | None:
    attributes = api.find(
        "Instances.get_guest_attributes", zone=machine.zone, instance=machine.cloud_id, query_path="hostkeys/"
    )
    published = {} if attributes is None else {item.key: item.value.strip() for item in attributes.query_value.items}
    usable = (kind for kind in _KEY_TYPES if re.fullmatch(r"[A-Za-z0-9+/]+=*", published.get(kind, "")))
    return next((f"{kind} {published[kind]}" for kind in usable), None)


def find(api: Api, machine: MachineRef) -> Instance | None:
    """Refuses a machine that is not the one meant."""
    instance: Instance | None = api.find("Instances.get", zone=machine.zone, instance=machine.cloud_id)
    if instance is not None:
        _owned(instance, machine.marks)
    return instance


def _owned(instance: Instance, expected: Marks) -> Marks:
    marks = own_marks(instance.labels, expected.deployment)
    if marks is None or marks.token != expected.token:
        raise refusal("invalid", not_ours(f"the machine {instance.name}"))
    return marks
