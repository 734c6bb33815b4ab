"""One token, one machine."""

import re
from contextlib import suppress
from dataclasses import replace

from reconciler.backends.aws.addresses import public_interface, release_unused
from reconciler.backends.aws.api import Item, Region, where
from reconciler.backends.aws.errors import Failure
from reconciler.backends.aws.machines import list_instances
from reconciler.backends.aws.reports import machine_report
from reconciler.backends.aws.resolved import Resolved, machine_tags, run_parameters
from reconciler.core.model.outcomes import Refused, Unknown
from reconciler.core.model.reports import MachineReport
from reconciler.core.model.requests import LaunchRequest

_NOT_YET = ("InvalidGroup.NotFound", "InvalidPlacementGroup.Unknown", "InvalidNetworkInterfaceID.NotFound")
# Each says that an earlier call with this token made a machine.
_TAKEN = ("IdempotentParameterMismatch", "InvalidNetworkInterface.InUse")


def launch(region: Region, request: LaunchRequest) -> MachineReport:
    resolved = Resolved.of(request)
    if resolved.address != "elastic":
        return _run(region, request, resolved)
    # Looking first spares a replay from renting an address for a machine that has been and gone.
    if found := _look_up(region, request):
        return found
    try:
        report = _run(region, request, resolved)
    except Failure as failure:
        if failure.kind is not None:
            _give_back_address(region, request)
        if failure.code == "AddressLimitExceeded":
            # That says nothing of other launches, and this cluster's next try will share an address.
            raise Failure(Refused("quota", str(failure), room=0)) from None
        raise
    if report.state == "gone":
        _give_back_address(region, request)
    return report


def _run(region: Region, request: LaunchRequest, resolved: Resolved) -> MachineReport:
    try:
        params = run_parameters(request, resolved, _primary_interface(region, request, resolved))
        reply = region.write("run_instances", _NOT_YET, **params)
    except Failure as failure:
        return _after(failure, region, request)
    return replace(_report(reply["Instances"][0], region, request), shared_address=resolved.nat_address or None)


def _primary_interface(region: Region, request: LaunchRequest, resolved: Resolved) -> str | None:
    if resolved.address != "elastic":
        return None
    interface_type = resolved.interfaces.split(",")[0]
    return public_interface(region, machine_tags(request), resolved.subnet, resolved.security_group, interface_type)


def _after(failure: Failure, region: Region, request: LaunchRequest) -> MachineReport:
    """A refusal sends the planner elsewhere, so make sure that it was not the replay of a launch that worked.

    EC2 does not promise to look at the token before, say, an image that has since been withdrawn.
    """
    if failure.kind in (None, "throttled"):
        raise failure
    try:
        found = _look_up(region, request)
    except Failure as blind:
        if failure.kind == blind.kind == "denied":
            raise failure from None
        raise Failure(Unknown(f"whether an earlier try worked is not known: {failure}; {blind}")) from None
    if found:
        return found
    if failure.code == "IdempotentInstanceTerminated":
        named = re.search(r"\bi-[0-9a-f]{8,}\b", str(failure))
        offer, cloud_id = request.offer, named[0] if named else ""
        return MachineReport(
            cloud_id, request.marks, region.name, request.zone or "", offer.instance_type, "gone", offer.spot
        )
    if failure.code in _TAKEN:
        raise Failure(Unknown(f"an earlier try made a machine that is not listed: {failure}"))
    raise failure


def _look_up(region: Region, request: LaunchRequest) -> MachineReport | None:
    found = list_instances(region, where("client-token", request.marks.token))
    return _report(found[0], region, request) if found else None


def _report(instance: Item, region: Region, request: LaunchRequest) -> MachineReport:
    return machine_report(instance, region.name, request.marks)


def _give_back_address(region: Region, request: LaunchRequest) -> None:
    # A region allows five by default, and the next zone needs this one. Failing that, `clean_up` finds it.
    with suppress(Failure):
        release_unused(region, request.marks.deployment, request.marks.token)
