"""Launching, ending and relabelling machines."""

import uuid
from collections.abc import Callable
from dataclasses import replace

from grpc import StatusCode
from nebius.api.nebius.common.v1 import Operation
from nebius.api.nebius.compute import v1 as compute

from reconciler.backends.failures import not_ours
from reconciler.backends.marks import machine_labels, own_marks
from reconciler.backends.nebius import reports
from reconciler.backends.nebius.api import after_effect
from reconciler.backends.nebius.errors import Fault, operation_fault, refusal
from reconciler.backends.nebius.prepare import BODY
from reconciler.backends.nebius.reports import State
from reconciler.backends.nebius.tenant import Tenant
from reconciler.backends.user_data import with_host_key
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import MachineReport
from reconciler.core.model.requests import LaunchRequest, MachineRef, Marks
from reconciler.hosts.keys import HostKey


def launch(tenant: Tenant, request: LaunchRequest, host_key: Callable[[str], HostKey]) -> MachineReport:
    """Nebius does not say how long it remembers an idempotency key, so the machine's name guards a replay too."""
    if (stored := (request.resolved or {}).get(BODY)) is None:
        raise refusal("invalid", "this launch has not been prepared")
    body, token = compute.CreateInstanceRequest.from_json(stored), request.marks.token
    if (earlier := tenant.instances.named(body.metadata.parent_id, body.metadata.name)) is not None:
        return _report(tenant, request, earlier)

    body.spec.cloud_init_user_data = with_host_key(body.spec.cloud_init_user_data, host_key(token))
    try:
        operation = tenant.instances.create(body.metadata, body.spec, key=str(uuid.UUID(token)))
    except Fault as fault:
        if fault.code == StatusCode.ALREADY_EXISTS:
            raise Fault(Unknown(f"Nebius says that {body.metadata.name} exists, and does not show it yet")) from None
        raise _explained(fault, request) from None
    return _conclude(tenant, request, tenant.instances.wait(operation))


def _conclude(tenant: Tenant, request: LaunchRequest, operation: Operation) -> MachineReport:
    offer, fault = request.offer, operation_fault(operation, "start the machine")
    with after_effect():
        instance = tenant.instances.get(operation.resource_id) if operation.resource_id else None
    if fault and (instance is None or instance.status.state in (State.STOPPED, State.ERROR, State.DELETING)):
        # A create that failed leaves its machine, whose disk is billed, and which holds quota and its GPU cluster.
        if instance is not None and instance.status.state != State.DELETING:
            with after_effect():
                tenant.instances.finish(tenant.instances.delete(instance.metadata.id))
        # This token would only find the same failure again, so the attempt is over.
        is_passing = fault.kind in (None, "throttled", "busy")
        raise _explained(refusal("stock-out", str(fault)) if is_passing else fault, request)
    if instance is not None:
        return _report(tenant, request, instance)
    if operation.status is None:
        raise Fault(Unknown(f"Nebius is still creating the machine ({operation.id})"))
    region = offer.region
    return MachineReport(operation.resource_id, request.marks, region, region, offer.instance_type, "gone", offer.spot)


def _report(tenant: Tenant, request: LaunchRequest, instance: compute.Instance) -> MachineReport:
    marks = _owned(instance, request.marks)
    with after_effect():
        return reports.machine_report(tenant, instance, marks, request.offer.region)


def _explained(fault: Fault, request: LaunchRequest) -> Fault:
    """A full reservation has no error of its own."""
    if request.reservation and fault.kind in ("stock-out", "quota"):
        return refusal("reservation", f"reservation {request.reservation}: {fault}")
    return fault


def terminate(tenant: Tenant, machine: MachineRef) -> MachineReport | None:
    """Its boot disk and addresses go with it."""
    if (instance := find(tenant, machine)) is None:
        return None
    if instance.status.state != State.DELETING:
        tenant.instances.delete(machine.cloud_id)
    return replace(reports.as_shown(instance, machine.marks, machine.region), state="ending")


def relabel(tenant: Tenant, machine: MachineRef) -> None:
    if (instance := find(tenant, machine)) is None:
        return
    labels = {**instance.metadata.labels, **machine_labels(machine.marks)}
    if labels != dict(instance.metadata.labels):
        require_settled(instance)
        instance.metadata.labels = labels
        tenant.instances.finish(tenant.instances.update(instance))


def require_settled(instance: compute.Instance) -> None:
    """A second operation on a machine may abort the first."""
    if instance.status.reconciling:
        raise refusal("busy", f"Nebius is still at work on the machine {instance.metadata.id}")


def find(tenant: Tenant, machine: MachineRef) -> compute.Instance | None:
    """Refuses a machine that is not the one meant."""
    instance = tenant.instances.get(machine.cloud_id)
    if instance is not None:
        _owned(instance, machine.marks)
    return instance


def _owned(instance: compute.Instance, expected: Marks) -> Marks:
    marks = own_marks(instance.metadata.labels, expected.deployment)
    if marks is None or marks.token != expected.token:
        raise refusal("invalid", not_ours(f"the machine {instance.metadata.id}"))
    return marks
