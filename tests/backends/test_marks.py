import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.backends.marks import machine_labels, read_marks, read_volume_marks, volume_labels
from reconciler.core.model.requests import Marks, VolumeRequest

TOKEN = "0123456789abcdef0123456789abcdef"
MARKS = Marks("acme", TOKEN, "pool", 3, 2, 98.32)
VOLUME = VolumeRequest("acme", TOKEN, "data", "us-central1", None, 10)

# Machines and disks in people's accounts carry exactly these. Never edit them.
STORED_MACHINE = {
    "reconciler-deployment": "acme",
    "reconciler-token": TOKEN,
    "reconciler-fleet": "pool",
    "reconciler-number": "3",
    "reconciler-blocks": "2",
    "reconciler-price": "98_32",
}
STORED_VOLUME = {"reconciler-deployment": "acme", "reconciler-token": TOKEN, "reconciler-volume": "data"}

names = st.from_regex(r"[a-z][a-z0-9-]{1,40}", fullmatch=True)


def test_the_stored_format_does_not_change():
    assert (machine_labels(MARKS), volume_labels(VOLUME)) == (STORED_MACHINE, STORED_VOLUME)
    assert read_marks(STORED_MACHINE | {"team": "vision"}) == MARKS
    assert read_volume_marks(STORED_VOLUME) == ("acme", "data", TOKEN)


@given(names, names, st.integers(0, 10**6), st.integers(1, 64), st.floats(0, 1e30))
def test_any_marks_are_valid_labels_and_read_back_exactly(deployment, fleet, number, blocks, price):
    marks = Marks(deployment, TOKEN, fleet, number, blocks, price)
    labels = machine_labels(marks)
    assert all(re.fullmatch(r"[a-z0-9_-]{1,63}", text) for label in labels.items() for text in label)
    assert read_marks(labels) == marks


@pytest.mark.parametrize("key", ["reconciler-deployment", "reconciler-token"])
def test_nothing_is_ours_without_a_deployment_and_a_token(key):
    assert read_marks(STORED_MACHINE | {key: ""}) is None
    assert read_volume_marks(STORED_VOLUME | {key: ""}) is None


@pytest.mark.parametrize("damage", ["", "many", "nan", "inf", "-4"])
def test_damaged_details_do_not_hide_a_machine(damage):
    details = dict.fromkeys(("reconciler-number", "reconciler-blocks", "reconciler-price"), damage)
    assert read_marks(STORED_MACHINE | details) == Marks("acme", TOKEN, "pool", 0, 1, 0.0)


def test_a_boot_disk_is_not_a_volume_and_a_volume_is_not_a_machine():
    assert read_volume_marks(STORED_MACHINE) is None
    assert read_marks(STORED_VOLUME) is None
