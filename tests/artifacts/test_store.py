"""One contract for a folder, real S3, the stand-in for Google's, and the store in memory."""

import math
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from reconciler.artifacts.errors import ArtifactError, BadObject, StoreFailed, TransferFailed
from reconciler.artifacts.store import JobRecord, key_of, location_of, open_store
from reconciler.core.model.outputs import Provenance, Stored
from tests.hosts.transfers import tree
from tests.testbed.memory_artifacts import content_of, keep

on_minio = pytest.param("minio", marks=pytest.mark.needs("linux", "minio"))
on_each = pytest.mark.parametrize("kind", ["memory", "folder", "gcs", on_minio])


@on_each
def test_an_output_comes_back_whole_or_with_a_clear_error(store, tmp_path):
    output, told = keep(store, "runs/data", {"a": b"12", "b": b"345"}), []
    key = key_of(output.digest, 0)
    store.fetch(output, tmp_path / "to", told.append)
    assert (tree(tmp_path / "to"), sum(told)) == ({"runs/data/a": "12", "runs/data/b": "345"}, 5)
    assert store.objects.checksum(key) == output.digest

    store.objects.write(key, store.objects.read(key).replace(b"345", b"346"))
    assert store.objects.checksum(key) != output.digest
    with pytest.raises(
        BadObject, match=rf"'runs/data' is damaged \(its checksum is wrong\) .*{key}; `reconciler rerun`"
    ):
        store.fetch(output, tmp_path / "to")
    store.delete(store.list_objects())
    assert (store.objects.checksum(key), store.list_objects()) == (None, [])
    with pytest.raises(BadObject, match="'runs/data' is missing from the artifact store"):
        store.fetch(output, tmp_path / "to")
    assert tree(tmp_path / "to") == {"runs/data/a": "12", "runs/data/b": "345"}


@on_each
def test_an_upload_that_is_cut_short_leaves_nothing(store):
    def chunks():
        yield b"half"
        raise TransferFailed("the host went away")

    with pytest.raises(TransferFailed):
        store.objects.upload(key_of("0" * 64, 0), chunks(), "0" * 64)
    assert store.list_objects() == []


@on_each
def test_records_are_kept_listed_and_deleted_and_other_files_are_left_alone(store):
    output = keep(store, "model", b"1")
    stored = Stored(
        Provenance("fit", 2, "c", "s", {"lr": "1e-3"}, (("prep", "d"),)), (output,), {"a": math.inf, "b": True}
    )
    store.write_record("fit-1", record := JobRecord(stored, {output.digest: (output.digest,)}))
    store.objects.write("jobs/fit-2.json", b"{")
    store.objects.write("objects/notes.txt", b"mine")
    assert (store.record("fit-1"), store.record("fit-2"), store.record("fit-3")) == (record, None, None)
    assert sorted(store.list_records()) == ["fit-1", "fit-2"]
    assert [(one.digest, one.size) for one in store.list_objects()] == [(output.digest, output.archive_size)]
    store.delete(store.list_objects(), ["fit-1", "fit-3"])
    assert (list(store.list_records()), store.objects.read("objects/notes.txt")) == (["fit-2"], b"mine")


@pytest.mark.parametrize("kind", ["gcs", on_minio])
def test_a_large_output_goes_through_the_sdk_and_a_missing_bucket_is_no_missing_object(store, tmp_path):
    content = random.Random(1).randbytes(2**20) * 17
    output = keep(store, "model", content)
    assert content_of(store, output) == content
    assert list((tmp_path / "scratch").iterdir()) == []
    nowhere = open_store(store.location.replace("://", "://no-"), tmp_path)
    for call in (lambda: nowhere.record("fit-1"), lambda: nowhere.fetch(output, tmp_path), nowhere.list_objects):
        with pytest.raises(StoreFailed, match="bucket does not exist"):
            call()


@pytest.mark.parametrize("kind", ["memory"])
def test_a_folder_in_the_way_of_a_file_is_not_deleted(store, tmp_path):
    (tmp_path / "model/mine").mkdir(parents=True)
    with pytest.raises(ArtifactError, match="/model: Is a directory"):
        store.fetch(keep(store, "model", b"1"), tmp_path)
    assert tree(tmp_path) == {"model/mine": None}


@pytest.mark.parametrize("kind", ["memory"])
@pytest.mark.parametrize("name", ["a", "b"])
def test_an_output_that_a_folder_is_in_the_way_of_changes_nothing(store, tmp_path, name):
    (tmp_path / "model" / name).mkdir(parents=True)
    with pytest.raises(ArtifactError, match=f"/model/{name}: Is a directory"):
        store.fetch(keep(store, "model", {"a": b"1", "b": b"2"}), tmp_path)
    assert tree(tmp_path) == {f"model/{name}": None}


@pytest.mark.parametrize(
    ("artifacts", "state", "location"),
    [
        (None, "local", "/home/acme/artifacts"),
        (None, "s3://b/team/state", "s3://b/team/state.artifacts"),
        (None, "git", None),
        ("gs://b", "git", "gs://b/acme"),
        ("/data", "local", "/data/acme"),
        ("../kept", "local", "/work/kept/acme"),
    ],
)
def test_where_the_store_is(artifacts, state, location):
    assert location_of(artifacts, "acme", state, Path("/home/acme"), Path("/work/repo")) == location


def test_no_error_shows_a_signature():
    assert str(StoreFailed("PUT https://b/k?X-Amz-Signature=abc&x=1 failed")) == "PUT https://b/k failed"


@pytest.mark.parametrize("kind", ["folder"])
def test_uploads_of_the_same_bytes_at_once_leave_one_file_and_none_from_an_upload_that_was_killed(store, tmp_path):
    output = keep(store, "model", b"1")
    (tmp_path / "store" / f"{key_of(output.digest, 0)}.draft").write_bytes(b"x" * 9999)
    assert store.list_objects()[0].size == output.archive_size + 9999
    keep(store, "model", b"1")
    assert content_of(store, output) == b"1"
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: keep(store, "model", b"1"), range(8))) == {output}
    assert (store.list_objects()[0].keys, content_of(store, output)) == ((key_of(output.digest, 0),), b"1")


def test_a_folder_that_cannot_be_listed_is_not_an_empty_one(tmp_path):
    store = open_store(str(tmp_path / "store"), tmp_path)
    assert store.list_objects() == []
    (tmp_path / "store").touch()
    with pytest.raises(StoreFailed, match=r"cannot list objects/ .*: Not a directory"):
        store.list_objects()


def test_a_folder_syncs_an_outputs_one_archive_and_every_new_name_that_leads_to_it(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor)))
    store = open_store(str(tmp_path / "results" / "acme"), tmp_path / "scratch")
    output = keep(store, "data", {f"file-{number}": b"1" for number in range(200)})
    archive = Path(store.location, key_of(output.digest, 0))
    sizes = {one.st_ino: one.st_size for one in synced}
    assert sizes.keys() == {one.stat().st_ino for one in (archive, *archive.parents[:4])}
    assert (len(synced), sizes[archive.stat().st_ino]) == (5, output.archive_size)
