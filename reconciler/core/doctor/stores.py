"""The state, the artifact store, and the key that cloud machines accept."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reconciler.core.admission.guards import KnownState, missing_state
from reconciler.core.model.findings import Finding, advised, room_finding
from reconciler.core.model.plans import Notice
from reconciler.core.model.records import Records
from reconciler.core.model.reports import Unreadable
from reconciler.core.model.timing import CLOCK_SKEW, moment


class Folder(NamedTuple):
    """Of one that is not there yet, what holds for the nearest above it."""

    path: str
    writable: bool
    free: float  # GB


class DryRun(NamedTuple):
    refusal: str | None


def judge_reading(problem: Unreadable) -> Finding:
    return Finding("access", "failed", problem.message)


def judge_state(
    address: KnownState, last_used: KnownState | None, records: Records | None, objections: Sequence[Notice], now: float
) -> Iterator[Finding]:
    """`records` is None if there is no state yet, and `objections` are the guards'."""
    if records is not None:
        yield Finding("access", "ok", f"{address} can be read")
    elif why := missing_state(address, last_used):
        yield Finding("access", "failed" if last_used else "warning", why)
    else:
        yield Finding("access", "ok", f"the first `apply` makes {address}")
    for notice in objections:
        yield Finding("guards", "failed" if notice.severity == "error" else "warning", notice.message)
    if records and (last := records.deployment.last_good_pass or 0) > now + CLOCK_SKEW:
        message = f"the last pass was at {moment(last)}, which is yet to come here; turn on NTP where passes run"
        yield Finding("clock", "warning", message)


def judge_writing(place: Folder | DryRun | None) -> Iterator[Finding]:
    """None is a place where only a write would tell."""
    if place is None:
        yield Finding("rights", "unknown", "a write to a bucket has no dry run; the first real one shows it")
    elif isinstance(place, DryRun) and place.refusal:
        yield Finding("rights", "failed", place.refusal)
    elif isinstance(place, DryRun):
        yield Finding("rights", "ok", "a dry run of a push passes; the server's hooks were not asked")
    elif place.writable:
        yield room_finding(place.path, place.free)
    else:
        yield Finding(
            "rights", "failed", f"{place.path} cannot be written to; make it a folder that this user may write"
        )


def judge_key(key: str | Unreadable | None, cannot_launch: str | None, records: Records | None) -> Finding:
    """`key` is where it comes from, or None if there is none yet."""
    if isinstance(key, Unreadable):
        return Finding("keys", "failed", key.message)
    if cannot_launch:
        return Finding("keys", "failed", advised(cannot_launch, "`ssh-keygen -t ed25519 -N ''` makes one"))
    if key:
        return Finding("keys", "ok", f"the SSH key for cloud machines is in {key}")
    if records and any(one.is_cloud and one.in_service and one.cloud_id for one in records.instances.values()):
        return Finding("keys", "failed", "the key to the cloud machines is not here; set RECONCILER_SSH_KEY to it")
    return Finding("keys", "ok", "the first launch makes the SSH key for cloud machines")
