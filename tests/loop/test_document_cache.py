"""A commit's documents are parsed once, and the cache never changes what they come to."""

import subprocess
from unittest.mock import patch

import pytest

from reconciler.loop import document_cache
from reconciler.loop.document_cache import code_stamp
from reconciler.loop.workspace import Workspace
from tests.spec.helpers import SETTINGS, TASK


class Repo:
    def __init__(self, folder):
        self.top, self.cache = folder / "repo", folder / "home" / ".cache" / "documents"
        (self.top / "desired").mkdir(parents=True)
        self._git("init", "--quiet")

    def _git(self, *arguments):
        who = ["-c", "user.name=tests", "-c", "user.email=tests@example.invalid"]
        subprocess.run(["git", *who, *arguments], cwd=self.top, check=True)

    def commit(self, settings=SETTINGS, task=TASK):
        (self.top / "desired" / "all.yml").write_text(f"{settings}---\n{task}")
        self._git("add", "--all")
        self._git("commit", "--quiet", "--message", "Edit")
        return self

    def read(self, **options):
        """What the newest commit comes to, and whether it had to be parsed."""
        workspace = Workspace(str(self.top), **options)
        with patch.object(Workspace, "_load", autospec=True, side_effect=Workspace._load) as parsing:
            return workspace.read(workspace.repository.resolve("HEAD")), parsing.called


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("RECONCILER_HOME", str(tmp_path / "home"))
    return Repo(tmp_path)


def test_a_commit_is_parsed_once_for_each_folder_state_and_version_of_the_code(repo, monkeypatch):
    first, _ = repo.commit(task=TASK + "home_dir: /old\n").read()
    assert first.problems and repo.read() == (first, False)
    assert repo.read(path=".")[1] and repo.read(state="git")[1]
    edited, parsed = repo.commit(task=TASK + "priority: 7\n").read()
    assert parsed and edited.desired.runs["fit"].priority == 7
    monkeypatch.setattr(document_cache, "_CODE", "upgraded")
    assert repo.read() == (edited, True)


def test_an_edit_of_any_source_file_is_another_version(tmp_path):
    (source := tmp_path / "spec" / "runs.py").parent.mkdir()
    source.write_text("LIMIT = 1\n")
    before = code_stamp(tmp_path)
    assert code_stamp(tmp_path) == before
    source.write_text("LIMIT = 10\n")
    assert code_stamp(tmp_path) not in (before, None)
    assert code_stamp(tmp_path / "in-a-zip") is None


def test_a_damaged_or_unwritable_cache_costs_only_time(repo):
    first, _ = repo.commit().read()
    (file,) = repo.cache.iterdir()
    assert file.stat().st_mode & 0o777 == 0o600
    whole = file.read_bytes()
    for damaged in (b"", whole[:-9], whole.replace(b"train", b"wrong")):
        file.write_bytes(damaged)
        assert repo.read() == (first, True)
    file.unlink()
    repo.cache.rmdir()
    repo.cache.write_text("not a folder")
    assert repo.read() == repo.read() == (first, True)


@pytest.mark.parametrize(
    "documents",
    [
        {"task": TASK + "env: {DB_PASSWORD: hunter2}\n"},
        {"task": TASK + "nodes: many\n"},
        {"settings": SETTINGS + "plugins: {acme: {key: hunter2}}\n"},
    ],
    ids=["a credential", "an error", "a plugin"],
)
def test_some_commits_are_never_kept(repo, documents):
    repo.commit(**documents).read()
    assert not repo.cache.exists()


def test_a_package_that_is_installed_or_upgraded_is_another_version(tmp_path, monkeypatch):
    """It may be a library that reads documents, or a plugin that takes a built-in backend's place."""
    (site := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(site)
    stamps = [code_stamp(tmp_path)]
    (site / "acme-1.0.dist-info").mkdir()
    stamps.append(code_stamp(tmp_path))
    (site / "acme-1.0.dist-info").rename(site / "acme-1.1.dist-info")
    assert len({*stamps, code_stamp(tmp_path), None}) == 4
