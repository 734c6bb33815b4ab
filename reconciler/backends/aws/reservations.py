"""Capacity reservations and Capacity Blocks."""

from collections.abc import Mapping
from dataclasses import replace

from reconciler.backends.aws.api import Api, Item, Region, where
from reconciler.backends.aws.errors import Failure, refusal
from reconciler.backends.aws.instance_types import describe_type, hardware_of
from reconciler.core.model.reports import ReservationReport, Unreadable
from reconciler.core.model.requests import LaunchRequest

_WAITING = {"pending", "scheduled", "payment-pending", "assessing", "delayed"}
_ULTRASERVERS = ("p6e-", "u-p6e", "trn2u", "trn3u")


def list_reservations(region: Region) -> dict[str, Item]:
    """All of them, as an id does not say its region and asking for one that is elsewhere fails the call."""
    found = region.read_all("describe_capacity_reservations", "CapacityReservations", MaxResults=1000)
    return {each["CapacityReservationId"]: each for each in found}


def locate(
    name: str, by_region: Mapping[str, Mapping[str, Item] | Unreadable], now: float
) -> ReservationReport | Unreadable:
    for region, found in by_region.items():
        if not isinstance(found, Unreadable) and name in found:
            return reservation_report(found[name], region, now)
    for found in by_region.values():
        if isinstance(found, Unreadable):
            return found
    return ReservationReport("missing", message=f"this AWS account has no {name} in {', '.join(by_region)}")


def reservation_report(reservation: Item, region: str, now: float) -> ReservationReport:
    state, ends_at = reservation["State"], _usable_until(reservation)
    report = ReservationReport(
        "unusable",
        region=region,
        zone=reservation.get("AvailabilityZone", ""),
        instance_type=reservation["InstanceType"],
        free=reservation.get("AvailableInstanceCount", 0),
        starts_at=reservation["StartDate"].timestamp() if "StartDate" in reservation else None,
        ends_at=ends_at,
        message=f"AWS reports it as {state}",
    )
    if state == "expired":
        return replace(report, state="expired")
    if state == "active" and ends_at is not None and now >= ends_at:
        return replace(report, state="expired", message="it is at its end")
    if state == "active":
        return replace(report, state="active", message="")
    return replace(report, state="scheduled") if state in _WAITING else report


def with_hardware(api: Api, report: ReservationReport | Unreadable) -> ReservationReport | Unreadable:
    """A type that the catalog has can be launched without it."""
    if isinstance(report, Unreadable) or report.state != "active":
        return report
    try:
        return replace(report, hardware=hardware_of(describe_type(Region(api, report.region), report.instance_type)))
    except Failure as failure:
        return replace(report, message=str(failure))


def is_block(reservation: Item) -> bool:
    return reservation.get("ReservationType") == "capacity-block"


def _usable_until(reservation: Item) -> float | None:
    if "EndDate" not in reservation:
        return None
    end: float = reservation["EndDate"].timestamp()
    if not is_block(reservation):
        return end
    # EC2 starts terminating a block's machines this long before the time it gives as the end.
    return end - (3600 if reservation["InstanceType"].startswith(_ULTRASERVERS) else 1800)


def active_reservation(region: Region, name: str, now: float) -> Item:
    reservation = list_reservations(region).get(name)
    if reservation is None:
        raise refusal("reservation", f"this AWS account has no {name} in {region.name}")
    report = reservation_report(reservation, region.name, now)
    if report.state != "active":
        raise refusal("reservation", f"{name} cannot be launched into: {report.message}")
    return reservation


def check_fit(reservation: Item, request: LaunchRequest, platform: str) -> None:
    """Whether it has room is left to the launch, which alone can tell."""
    for what, reserved, wanted in (
        ("zone", reservation.get("AvailabilityZone"), request.zone),
        ("instance type", reservation["InstanceType"], request.offer.instance_type),
        ("platform", reservation["InstancePlatform"], platform),
        ("market", "on-demand", "spot" if request.offer.spot else "on-demand"),
    ):
        if reserved != wanted:
            raise refusal("reservation", f"the {what} of {request.reservation} is {reserved}, not {wanted}")


def market_type(reservation: Item) -> str:
    if is_block(reservation):
        return "capacity-block"
    return "interruptible-capacity-reservation" if reservation.get("Interruptible") else ""


def placement_group_id(region: Region, arn: str) -> str:
    """A group that another account shares can be named only by its id."""
    groups = region.read_all("describe_placement_groups", "PlacementGroups", Filters=[where("group-arn", arn)])
    if not groups:
        raise refusal("reservation", f"the reservation is in {arn}; have its owner share that with this account")
    return str(groups[0]["GroupId"])
