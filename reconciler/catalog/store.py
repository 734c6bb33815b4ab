"""Offers on disk: a checksum; JSON with each distinct machine and place; each offer's price, machine and place."""

import contextlib
import hashlib
import json
import sys
import zlib
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from reconciler.catalog.rows import KNOWN_FLAGS, shared
from reconciler.core.model.machines import Hardware, Offer
from reconciler.core.selection.table import Kind, OfferTable
from reconciler.files import replace_file
from reconciler.spec.facts import BackendFacts

# Part of every file's name. Raise the number when the same rows come to give different offers or files.
_FORMAT = (2, sys.byteorder, Offer._fields, Hardware._fields, sorted(KNOWN_FLAGS))


class Snapshot(NamedTuple):
    """One provider's offers, in price order."""

    version: str
    checked_at: float  # when it was last known to be the latest
    offers: Sequence[Offer]
    warnings: tuple[str, ...] = ()

    def is_fresh(self, now: float, max_age: float) -> bool:
        return 0 <= now - self.checked_at < max_age


class Slot:
    """Where one provider's snapshot from one source is kept. Losing it costs only time."""

    def __init__(self, folder: Path, cloud: BackendFacts, source: str) -> None:
        read_as = (cloud.name, cloud.catalog, cloud.zone_pattern, cloud.boot_disk is None)
        digest = hashlib.sha256(repr((_FORMAT, read_as, source)).encode()).hexdigest()
        self._backend = cloud.name
        self._path = folder / f"offers-{digest[:20]}"

    def read(self) -> Snapshot | None:
        try:
            checksum, _, body = self._path.read_bytes().partition(b"\n")
            return _decode(self._backend, body) if int(checksum) == zlib.crc32(body) else None
        except (OSError, ValueError, TypeError, LookupError):
            return None

    def write(self, snapshot: Snapshot) -> None:
        body = _encode(snapshot)
        with contextlib.suppress(OSError):
            replace_file(self._path, b"%d\n%s" % (zlib.crc32(body), body))


def _encode(snapshot: Snapshot) -> bytes:
    machines: dict[tuple[object, ...], int] = {}
    places: dict[tuple[object, ...], int] = {}
    offers = snapshot.offers
    prices, numbers = array("d", [offer.price for offer in offers]), array("I")
    for one in offers:
        machine = one.instance_type, one.spot, one.hardware, one.needs_reservation
        numbers.append(machines.setdefault(machine, len(machines)))
        numbers.append(places.setdefault((one.region, one.zones), len(places)))
    document = [snapshot.version, snapshot.checked_at, snapshot.warnings, list(machines), list(places), len(offers)]
    return b"%s\n%s%s" % (json.dumps(document, separators=(",", ":")).encode(), prices.tobytes(), numbers.tobytes())


def _decode(backend: str, body: bytes) -> Snapshot:
    document, _, columns = body.partition(b"\n")
    version, checked_at, warnings, machines, places, count = json.loads(document)
    prices, numbers = array("d", columns[: 8 * count]).tolist(), array("I", columns[8 * count :])
    kinds: list[Kind] = [
        (backend, name, spot, shared(Hardware(*hardware)), reserved, None)
        for name, spot, hardware, reserved in machines
    ]
    places = [(backend, region, tuple(zones)) for region, zones in places]
    offers = OfferTable(prices, numbers[::2].tolist(), numbers[1::2].tolist(), kinds, places)
    return Snapshot(version, checked_at, offers, tuple(warnings))
