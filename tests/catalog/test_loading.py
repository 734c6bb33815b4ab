import io
import os
import shutil
import struct
import subprocess
import sys
import zipfile

import gpuhunt
import pytest
from gpuhunt.providers.vultr import VultrProvider
from werkzeug.wrappers import Response

from reconciler.backends.registry import BUILT_IN
from reconciler.catalog.loading import MAX_AGE, load_catalog, offline_providers, online_providers, query_online
from reconciler.catalog.rows import fold_zones, offer_of
from reconciler.errors import ReconcilerError
from tests.testbed.catalog import CATALOG_DIR, CATALOG_ENV, facts_named
from tests.testbed.web import WebServer

BOTH = ["aws", "gcp"]
AWS = (CATALOG_DIR / "aws.csv").read_text()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(CATALOG_DIR, tmp_path / "prices")


def load(folder, cache, providers=BOTH, now=0):
    return load_catalog(facts_named(*providers), cache, {"GPUHUNT_CATALOG_DIR": str(folder)}, now)


def test_the_offers_are_those_that_gpuhunt_itself_finds_cheapest_first(folder, cache, monkeypatch):
    monkeypatch.setenv("GPUHUNT_CATALOG_DIR", str(folder))
    items = gpuhunt.Catalog(auto_reload=False).query(provider=BOTH)
    offers = load(folder, cache).offers
    assert set(offers) == set(fold_zones(offer_of(BUILT_IN[item.provider], vars(item)) for item in items))
    assert [offer.price for offer in offers] == sorted(offer.price for offer in offers)
    assert 50 < len(offers) < len(items)


def test_a_warm_load_gives_the_same_offers_with_shared_hardware(folder, cache):
    cold, warm = load(folder, cache), load(folder, cache, ["gcp", "aws", "gcp"])
    assert repr(cold) == repr(warm)
    assert len({id(offer.hardware) for offer in warm.offers}) == len({offer.hardware for offer in warm.offers})


def test_only_a_cache_miss_imports_gpuhunt(cache):
    script = (
        "import os, sys, pathlib; from reconciler.catalog.loading import load_catalog;"
        "from reconciler.backends.registry import BUILT_IN; "
        "load_catalog([BUILT_IN['aws']], pathlib.Path(sys.argv[1]), os.environ, 0); print('gpuhunt' in sys.modules)"
    )
    answers = [
        subprocess.check_output([sys.executable, "-c", script, cache], env=os.environ | CATALOG_ENV) for _ in "12"
    ]
    assert answers == [b"True\n", b"False\n"]


def test_a_changed_file_is_a_new_version_even_with_the_same_size_and_time(folder, cache):
    load(folder, cache)
    path, before = folder / "aws.csv", (folder / "aws.csv").stat()
    path.write_text(AWS.replace(",50,", ",51,"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert 51 in {offer.price for offer in load(folder, cache).offers}


def test_a_provider_with_no_file_is_a_warning_and_a_missing_folder_an_error(folder, cache):
    catalog = load(folder, cache, ["aws", "oci"])
    assert catalog.offers and "oci.csv does not exist" in catalog.warnings[0]
    with pytest.raises(ReconcilerError, match="GPUHUNT_CATALOG_DIR"):
        load(folder / "typo", cache)


@pytest.mark.parametrize("row", ["short", "x,r,nan,2,4,0,,,False", "x,r,-1,2,4,0,,,False", "x,r,1,two,4,0,,,False"])
def test_a_malformed_row_is_skipped_and_said_so_on_every_load(folder, cache, row):
    whole = load(folder, cache).offers
    (folder / "aws.csv").write_text(f"{AWS}{row}\n")
    for catalog in (load(folder, cache), load(folder, cache)):
        assert catalog.offers == whole and f"line {len(AWS.splitlines()) + 1}" in catalog.warnings[0]


@pytest.mark.parametrize("content", [b"", b"<html>", b"\xff\xfe", b"price,location\nx,y\n"])
def test_a_file_that_is_no_catalog_is_never_read_as_an_empty_one(folder, cache, tmp_path, content):
    whole = load(folder, cache).offers
    (folder / "aws.csv").write_bytes(content)
    assert load(folder, cache).offers == whole
    with pytest.raises(ReconcilerError, match=r"aws\.csv"):
        load(folder, tmp_path / "empty")


def test_cloud_tpus_are_left_out(folder, cache):
    with (folder / "gcp.csv").open("a") as file:
        file.write("v6e-4,us-central1-a,5,0,0,1,tpu-v6e-4,32,False,,,,,\n")
    assert load(folder, cache) == load(CATALOG_DIR, cache)


def with_another_price(cached):
    return cached.replace(struct.pack("d", 50), struct.pack("d", 10))


@pytest.mark.parametrize("damage", [lambda cached: b"", lambda cached: cached[:-40], with_another_price])
def test_a_damaged_cache_is_rebuilt(folder, cache, damage):
    whole = load(folder, cache, ["aws"])
    [path] = cache.iterdir()
    sound = path.read_bytes()
    path.write_bytes(damage(sound))
    assert path.read_bytes() != sound
    assert load(folder, cache, ["aws"]) == whole and path.read_bytes() == sound


def test_a_cache_that_cannot_be_written_is_done_without(folder, cache):
    assert load(folder, folder / "aws.csv" / "cache") == load(folder, cache)


class Publisher(WebServer):
    version, csv = "v1", AWS

    def __init__(self):
        super().__init__()
        self.asked = []

    def answer(self, request):
        self.asked.append(request.path)
        if request.path == "/aws/version":
            return Response(f"{self.version}\n")
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("aws.csv", self.csv)
        return Response(buffer.getvalue())

    def load(self, cache, now, provider="aws"):
        self.asked.clear()
        return load_catalog(facts_named(provider), cache, {"GPUHUNT_CATALOG_URL": f"{self.url}/"}, now)


@pytest.fixture
def publisher():
    with Publisher() as server:
        yield server


def test_each_version_is_downloaded_once_and_asked_after_once_an_hour(publisher, cache):
    first = publisher.load(cache, 0)
    assert publisher.asked == ["/aws/version", "/aws/v1/catalog.zip"]
    assert (publisher.load(cache, MAX_AGE - 1), publisher.asked) == (first, [])
    assert (publisher.load(cache, MAX_AGE), publisher.asked) == (first, ["/aws/version"])
    assert (publisher.load(cache, MAX_AGE + 1), publisher.asked) == (first, [])

    publisher.version, publisher.csv = "v2", AWS.replace(",50,", ",51,")
    assert 51 in {offer.price for offer in publisher.load(cache, 2 * MAX_AGE).offers}
    publisher.load(cache, 0)
    assert publisher.asked, "a copy from the future is not fresh"


def test_a_failed_refresh_uses_the_cached_copy_and_says_how_old_it_is(publisher, cache, tmp_path):
    first = publisher.load(cache, 0)
    publisher.refuse_with = 503
    stale = publisher.load(cache, 3 * 86400)
    assert stale.offers == first.offers and "503" in stale.warnings[0] and "3 days old" in stale.warnings[0]
    with pytest.raises(ReconcilerError, match="none are cached"):
        publisher.load(tmp_path / "empty", 0)


def test_a_password_in_the_catalogs_url_is_not_repeated(cache):
    with pytest.raises(ReconcilerError, match="may not hold a login") as raised:
        load_catalog(facts_named("aws"), cache, {"GPUHUNT_CATALOG_URL": "http://me:hunter2@127.0.0.1"}, 0)
    assert "hunter2" not in str(raised.value)


def test_a_provider_that_gpuhunt_lacks_is_a_warning(publisher, cache):
    assert "does not publish" in publisher.load(cache, 0, "homelab").warnings[0]
    assert not publisher.asked


def test_an_online_provider_is_asked_once_for_each_query(cache, monkeypatch):
    asked = []

    def get(self, query_filter, **_):
        asked.append(query_filter.min_cpu)
        if query_filter.min_cpu == 99:
            raise ConnectionError("no route")
        return [gpuhunt.CatalogItem("vultr", f"c{n}", "ams", n / 10, n, 8, 0, None, None, False, 80) for n in (8, 2)]

    def types(now=0, **query):
        return [offer.instance_type for offer in query_online("vultr", query, cache, now).offers]

    monkeypatch.setattr(VultrProvider, "get", get)
    assert types(min_cpu=4) == types(min_cpu=4, spot=None) == ["c8"]
    assert types(min_cpu=1) == types(min_cpu=1, now=9999) == ["c2", "c8"]
    assert asked == [4, 1, 1]
    with pytest.raises(ReconcilerError, match="no route"):
        types(min_cpu=99)


def test_providers_are_offline_or_online(cache):
    assert set(BOTH) <= set(offline_providers()) - set(online_providers())
    with pytest.raises(ReconcilerError, match="vastai"):
        query_online("aws", {}, cache, 0)
