"""Repositories that git reads and GitPython's objects, references or configuration do not."""

import os
import subprocess

import pytest

from reconciler.core.model.requests import Checkout
from reconciler.source.checkouts import pack_checkout, resolve_remote
from reconciler.source.repository import Repository
from reconciler.state.stores.git import GitStore
from tests.source.test_checkouts import unpack
from tests.source.test_repository import contents, files
from tests.testbed.git_servers import clone, commit, git, init

FORMATS = {"SHA-1": "--object-format=sha1", "SHA-256": "--object-format=sha256"}
if b"--ref-format" in subprocess.run(["git", "init", "-h"], capture_output=True).stdout.replace(b"[no-]", b""):
    FORMATS["reftable"] = "--ref-format=reftable"  # git 2.45 or later


@pytest.fixture(params=FORMATS.values(), ids=FORMATS)
def work(request, tmp_path):
    folder = init(tmp_path / "in $HOME", request.param)
    git(folder, "config", "uploadpack.allowFilter", "true")
    git(folder, "config", "user.name", os.fsdecode(b"Ren\xe9"))
    commit(folder, {"desired/a.yml": "one"}, "First")
    return folder


@pytest.mark.parametrize("layout", ["itself", "URL", "--bare", "--depth=2", "--filter=blob:none"])
def test_commits_trees_and_ancestry_are_read(layout, work, cache, tmp_path):
    first = git(work, "rev-parse", "HEAD")
    tip = commit(work, {"desired/a.yml": "two"}, "A subject\nof two lines\n\nReconciler-Allow: prune")
    git(work, "pack-refs", "--all")
    location = {"itself": work, "URL": work.as_uri()}.get(layout) or clone(work.as_uri(), tmp_path / "copy", layout)
    repository = Repository.open(str(location), cache)
    assert [repository.resolve(ref) for ref in ("HEAD", "main~1", tip, tip[:10])] == [tip, first, tip, tip]
    assert [contents(repository, ref)["desired/a.yml"] for ref in (first, tip)] == ["one", "two"]
    assert (repository.info(tip).id, repository.info(tip).subject) == (tip, "A subject of two lines")
    assert repository.trailers(first, tip, "Reconciler-Allow") == ["prune"]
    assert repository.ancestors(tip, 9) == (first,)
    assert (repository.is_ancestor(first, tip), repository.is_ancestor(tip, first)) == (True, False)
    later = commit(work)
    assert repository.fetch("HEAD") == later


def test_the_working_tree_is_read_and_the_index_left_alone(work, cache):
    (work / "new.yml").write_text("new")
    os.utime(work / "desired/a.yml", (1, 1))
    repository, before = Repository.open(str(work), cache), files(work)
    tree, _ = repository.working_tree()
    assert (repository.has_uncommitted("."), repository.has_uncommitted("desired")) == (True, False)
    assert files(work) == before
    assert tree == repository.tree(commit(work))


def test_the_origin_is_the_first_url_as_it_was_written(work, cache):
    git(work, "config", "url.https://mirror.invalid/.insteadOf", "https://forge.invalid/")
    for name in ("team", "backup"):
        git(work, "config", "--add", "remote.origin.url", f"https://forge.invalid/{name}")
    assert Repository.open(str(work), cache).origin_url == "https://forge.invalid/team"


@pytest.mark.parametrize("source", ["applied", "URL", "URL and short id"])
def test_a_job_gets_a_clone_of_the_commit_that_an_older_git_can_read(source, work, cache, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
    wanted = resolve_remote(work.as_uri(), "main")
    checkout = Checkout(None if source == "applied" else work.as_uri(), wanted[:10] if "short" in source else wanted)
    data = pack_checkout(Repository.open(str(work), cache), checkout, cache)
    assert git(unpack(data, tmp_path / "job"), "log", "--format=%H") == git(work, "rev-parse", "HEAD")
    assert not (tmp_path / "job/.git/reftable").exists()


def test_a_state_is_kept_on_the_origin(work):
    store = GitStore(str(work), "refs/reconciler/state/acme", work / ".git")
    assert store.read() is None
    version = store.write(b"two", store.write(b"one", None))
    assert (store.read().data, store.read().version) == (b"two", version)


def test_a_hook_s_variables_do_not_lead_to_the_hook_s_repository(work, cache, tmp_path, monkeypatch):
    first, tip, hooked = git(work, "rev-parse", "HEAD"), commit(work), init(tmp_path / "hooked", "--bare")
    before = files(hooked)
    for name, value in {"DIR": hooked, "COMMON_DIR": hooked, "OBJECT_DIRECTORY": hooked / "objects"}.items():
        monkeypatch.setenv(f"GIT_{name}", str(value))
    for location in (str(work), work.as_uri()):
        repository = Repository.open(location, cache)
        assert repository.is_ancestor(first, tip)
        assert pack_checkout(repository, Checkout(None, tip), cache)
    assert files(hooked) == before


@pytest.mark.parametrize("kind", ["LITERAL", "GLOB", "NOGLOB", "ICASE"])
def test_how_a_hook_s_git_reads_paths_is_not_how_ours_does(kind, work, cache, monkeypatch):
    (work / "desired/a.yml").write_text("edited")
    monkeypatch.setenv(f"GIT_{kind}_PATHSPECS", "1")
    repository = Repository.open(str(work), cache)
    assert (repository.has_uncommitted("desired"), repository.has_uncommitted("DESIRED")) == (True, False)
    assert repository.yaml_on_disk() == ["desired/a.yml"]
    assert list(repository.authors(repository.resolve("HEAD"), ["desired/a.yml"], cache)) == ["desired/a.yml"]
