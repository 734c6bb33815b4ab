"""The columns of offers, and the masks made from them, against a plain list."""

import random
from operator import attrgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from property_tests.core_strategies import offers
from reconciler.core.model.machines import Hardware, Offer
from reconciler.core.selection.index import OfferIndex
from reconciler.core.selection.table import OfferTable


def in_order(listed):
    return sorted(listed, key=lambda offer: offer[:5])


def masks_by(listed, key):
    masks = {}
    for bit, offer in zip(reversed(range(len(listed))), listed, strict=True):
        masks[key(offer)] = masks.get(key(offer), 0) | 1 << bit
    return list(masks.items())


def check(listed):
    backends = sorted({offer.backend for offer in listed})
    joined = OfferTable.joined([OfferTable.of(one for one in listed if one.backend == name) for name in backends])
    expected = in_order(listed)
    for index in (OfferIndex(listed), OfferIndex(joined)):
        assert list(index.offers) == list(index.cheapest_first(index.everything)) == expected
        assert list(index.offers[::-1]) == expected[::-1]
        assert list(index.by_hardware.items()) == masks_by(expected, attrgetter("hardware"))
        assert list(index.by_backend.items()) == masks_by(expected, attrgetter("backend"))
        assert list(index.by_region.items()) == masks_by(expected, lambda offer: offer.region.lower())
        assert list(index.by_type.items()) == masks_by(expected, lambda offer: offer.instance_type.lower())


@given(st.lists(offers(), max_size=12))
def test_a_table_has_the_order_and_the_masks_of_a_sorted_list(listed):
    check(listed)


@pytest.mark.parametrize("kinds", [255, 256, 257, 1500])
def test_so_has_one_whose_numbers_take_more_than_a_byte(kinds):
    choose = random.Random(kinds).choice
    check(
        [
            Offer(choose(range(50)), "ab"[n % 2], f"r{choose(range(400))}", f"m{n}", False, Hardware(n % 300, 8))
            for n in [*range(kinds), *range(kinds)]
        ]
    )
