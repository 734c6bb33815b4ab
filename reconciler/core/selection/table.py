"""Offers in price order, kept as columns. A plan looks at few of them, so each is made when it is first asked for."""

import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar, overload

from reconciler.core.model.machines import Hardware, Offer

Row = TypeVar("Row")
Kind = tuple[str, str, bool, Hardware, bool, str | None]  # backend, type, spot, hardware, needs_reservation, image
Place = tuple[str, str, tuple[str, ...]]  # backend, region, zones

# For each bit of a byte, what `translate` needs to turn any byte into that binary digit.
_DIGITS = [(b"0" * 2**bit + b"1" * 2**bit) * 2 ** (7 - bit) for bit in range(8)]


@dataclass(repr=False)
class OfferTable(Sequence[Offer]):
    """Ties in price go by backend, region, type and spot. The first three lists have an item for each offer."""

    prices: list[float]
    kind_numbers: list[int]
    place_numbers: list[int]
    kinds: list[Kind]
    places: list[Place]

    @classmethod
    def of(cls, offers: Iterable[Offer]) -> "OfferTable":
        if isinstance(offers, OfferTable):
            return offers
        listed = sorted(offers, key=attrgetter("price", "backend", "region", "instance_type", "spot"))
        kind_of = attrgetter("backend", "instance_type", "spot", "hardware", "needs_reservation", "image")
        kinds, kind_numbers = _numbered(map(kind_of, listed))
        places, place_numbers = _numbered(map(attrgetter("backend", "region", "zones"), listed))
        return cls([offer.price for offer in listed], kind_numbers, place_numbers, kinds, places)

    @classmethod
    def joined(cls, tables: Sequence["OfferTable"]) -> "OfferTable":
        """Of different backends, in the order of their names."""
        if len(tables) == 1:
            return tables[0]
        kinds: list[Kind] = []
        places: list[Place] = []
        kind_numbers: list[int] = []
        place_numbers: list[int] = []
        for table in tables:
            kind_numbers += _append(kinds, table.kinds, table.kind_numbers)
            place_numbers += _append(places, table.places, table.place_numbers)
        prices = list(chain.from_iterable(table.prices for table in tables))
        order = sorted(range(len(prices)), key=prices.__getitem__)
        return cls(_pick(prices, order), _pick(kind_numbers, order), _pick(place_numbers, order), kinds, places)

    def masks_by_kind(self) -> dict[Kind, int]:
        return _masks(self.kinds, self.kind_numbers)

    def masks_by_place(self) -> dict[Place, int]:
        return _masks(self.places, self.place_numbers)

    def __len__(self) -> int:
        return len(self.prices)

    @overload
    def __getitem__(self, position: int) -> Offer: ...
    @overload
    def __getitem__(self, position: slice) -> Sequence[Offer]: ...
    def __getitem__(self, position: int | slice) -> Offer | Sequence[Offer]:
        if isinstance(position, slice):
            return self._all[position]
        backend, name, spot, hardware, reserved, image = self.kinds[self.kind_numbers[position]]
        _, region, zones = self.places[self.place_numbers[position]]
        return Offer(self.prices[position], backend, region, name, spot, hardware, zones, reserved, image)

    def __iter__(self) -> Iterator[Offer]:
        return iter(self._all)

    def __repr__(self) -> str:
        return f"OfferTable.of({self._all})"

    @cached_property
    def _all(self) -> tuple[Offer, ...]:
        backends, names, spots, hardware, reserved, images = _columns(self.kinds, self.kind_numbers, 6)
        _, regions, zones = _columns(self.places, self.place_numbers, 3)
        rows = zip(self.prices, backends, regions, names, spots, hardware, zones, reserved, images, strict=True)
        return tuple(map(partial(tuple.__new__, Offer), rows))  # with no call of Python code for each


def _numbered(values: Iterable[Row]) -> tuple[list[Row], list[int]]:
    """The distinct values, and the number of each value among them."""
    distinct: dict[Row, int] = {}
    numbers = [distinct.setdefault(value, len(distinct)) for value in values]
    return list(distinct), numbers


def _pick(rows: list[Row], numbers: list[int]) -> list[Row]:
    return [rows[number] for number in numbers]


def _append(rows: list[Row], more: list[Row], numbers: list[int]) -> list[int]:
    """Adds `more` to the rows, and says what its numbers have become."""
    rows += more
    return _pick(list(range(len(rows) - len(more), len(rows))), numbers)


def _columns(rows: Sequence[tuple[Any, ...]], numbers: list[int], width: int) -> list[Iterator[Any]]:
    """Each field of the numbered rows."""
    return [map([row[field] for row in rows].__getitem__, numbers) for field in range(width)]


def _masks(rows: list[Row], numbers: list[int]) -> dict[Row, int]:
    """For each row, a bit for each offer with its number. The cheapest offer is the highest bit, and its row is first.

    All offers are split in two by one binary digit of their numbers after another, so no Python code runs for each.
    """
    packed = array("I", numbers)
    if sys.byteorder == "big":
        packed.byteswap()
    data, masks = packed.tobytes(), [(1 << len(numbers)) - 1]
    for bit in reversed(range(max(len(rows) - 1, 0).bit_length())):
        ones = int(data[bit // 8 :: packed.itemsize].translate(_DIGITS[bit % 8]), 2)
        masks = [half for mask in masks for with_one in [mask & ones] for half in (mask ^ with_one, with_one)]
    return dict(sorted(zip(rows, masks, strict=False), key=lambda pair: -pair[1].bit_length()))
