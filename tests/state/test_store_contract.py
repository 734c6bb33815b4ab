"""What every store promises."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import pytest

from reconciler.state import StateAddress
from reconciler.state.errors import StoreError
from reconciler.state.stores import open_store
from reconciler.state.stores.protocol import Conflict, swap
from tests.testbed.memory_store import MemoryStore

GIT_DAEMON = pytest.param("git-daemon", marks=pytest.mark.needs("linux"))
every_store = pytest.mark.parametrize("kind", ["git-path", GIT_DAEMON, "git-http", "s3", "gcs"])
every_store_that_can_fail = pytest.mark.parametrize("kind", ["memory", "git-http", "s3", "gcs"])


def no_pause(_):
    pass


@pytest.fixture
def store(kind, new_place):
    return MemoryStore() if kind == "memory" else open_store(new_place(kind))


@pytest.fixture
def server(kind, store, servers):
    return store if kind == "memory" else servers(kind)


@every_store
def test_only_a_writer_who_knows_the_current_version_may_write(store):
    assert store.read() is None
    first = store.write(b"\x00first\r\n", None)
    assert store.read() == (b"\x00first\r\n", first)
    second = store.write(b"second", first)
    for stale in (None, first):
        with pytest.raises(Conflict) as conflict:
            swap(store, b"late", stale, no_pause)
        assert conflict.value.found == (b"second", second)


@every_store
def test_of_six_racers_one_wins(kind, new_place):
    start, place = Barrier(6), new_place(kind)
    store = open_store(place)
    # A git store makes one call at a time.
    racers = [open_store(place) if place.origin_url else store for _ in range(6)]

    def race(racer, data, expected):
        start.wait()
        try:
            return data, swap(racer, data, expected, no_pause)
        except Conflict:
            return None

    version = None
    for lap in range(3):
        with ThreadPoolExecutor(6) as pool:
            [winner] = filter(None, pool.map(race, racers, [b"%d by %d" % (lap, n) for n in range(6)], [version] * 6))
        assert store.read() == winner
        version = winner[1]


@every_store_that_can_fail
def test_a_write_whose_reply_is_lost_is_found_to_have_landed(store, server):
    version = None
    for data in (b"created", b"replaced"):
        server.replies_to_lose = 1
        version = swap(store, data, version, no_pause)
        assert server.replies_to_lose == 0
        assert store.read() == (data, version)


@every_store_that_can_fail
def test_a_throttled_write_is_tried_again(store, server):
    server.refuse_writes_with = 429
    version = swap(store, b"data", None, lambda _: server.mend())
    assert store.read() == (b"data", version)


@every_store_that_can_fail
def test_a_denied_write_is_an_error_and_not_a_lost_race(store, server):
    server.refuse_writes_with = 403
    with pytest.raises(StoreError) as error:
        swap(store, b"data", None, no_pause)
    assert "\n" not in str(error.value)
    assert store.read() is None


@pytest.mark.parametrize("status", [403, 404])
@every_store_that_can_fail
def test_a_denied_read_or_a_stranger_s_404_does_not_mean_empty(store, server, status):
    server.refuse_with = status
    with pytest.raises(StoreError):
        store.read()


@every_store
def test_a_missing_bucket_or_repository_does_not_mean_empty(kind, new_place):
    place = new_place(kind)
    if place.origin_url:
        wrong = replace(place, origin_url=place.origin_url + "-typo")
    else:
        wrong = replace(place, location=place.location.replace("state-", "typo-"))
    with pytest.raises(StoreError, match=r"^cannot read .*typo.*; check .*$"):
        open_store(wrong).read()


@pytest.mark.parametrize(("scheme", "advice"), [("s3", "set AWS_PROFILE"), ("gs", "run `gcloud auth")])
def test_with_no_credentials_it_says_how_to_get_them(scheme, advice, tmp_path, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    with pytest.raises(StoreError, match=f"^cannot read {scheme}://team/state: .*; {advice}"):
        open_store(StateAddress(f"{scheme}://team/state", "acme", tmp_path)).read()


@pytest.mark.parametrize(("kind", "megabytes"), [("git-http", 2), ("gcs", 9)])
def test_a_state_too_large_for_one_plain_request_is_still_conditional(store, megabytes):
    data = os.urandom(megabytes * 2**20)
    version = store.write(data, None)
    with pytest.raises(StoreError):
        store.write(data[1:], None)
    assert store.read() == (data, version)
