import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import reconciler
from reconciler.errors import ReconcilerError
from reconciler.git.command import Git
from reconciler.source.repository import Repository
from tests.testbed.git_servers import GitHttp, clone, commit, git, init

ODD_NAMES = ["with space", "new\nline", "tab\there", 'quo"te\\', "-dash", "*.yml", "数据.yml"]
PRINT_HEAD = """
import pathlib
from reconciler.errors import ReconcilerError
from reconciler.source.repository import Repository
try:
    print(Repository.open(".", pathlib.Path("unused")).resolve("HEAD"))
except ReconcilerError as error:
    print(error)
"""


@pytest.fixture
def opened(cache):
    return lambda location: Repository.open(str(location), cache)


def contents(repository, ref="HEAD"):
    tree = repository.tree(repository.resolve(ref))
    blobs = repository.read(blob.id for blob in tree.values())
    return {name: blobs[blob.id].decode() for name, blob in tree.items()}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("layout", ["top", "subfolder", "bare", "shallow", "linked", "hook", "URL"])
def test_a_commit_reads_the_same_from_any_kind_of_repository(layout, work, opened, tmp_path, monkeypatch):
    commit(work, {"b.yml": "two"})
    (work / "b.yml").write_text("uncommitted")
    other = tmp_path / "other"
    location, worktree = {
        "top": (work, work),
        "subfolder": (work / "desired", work),
        "bare": (other, None),
        "hook": (".", None),
        "URL": (work.as_uri(), None),
    }.get(layout, (other, other))
    if layout == "linked":
        git(work, "worktree", "add", "--detach", other)
    else:
        clone(work.as_uri(), other, "--depth=1" if layout == "shallow" else "--bare")
    if layout == "hook":
        monkeypatch.chdir(other)
        monkeypatch.setenv("GIT_DIR", ".")
        assert opened(work).worktree == work
    repository = opened(location)
    assert repository.worktree == worktree
    assert contents(repository) == {"b.yml": "two", "desired/a.yml": "one"}
    assert repository.has_uncommitted(".") == (worktree == work)
    assert not repository.has_uncommitted("desired")


@pytest.mark.parametrize(("variables", "git_is_found"), [({}, True), ({"PATH": "/nowhere"}, False)])
def test_an_empty_environment_works_and_a_missing_git_is_named(variables, git_is_found, work):
    variables = {"PYTHONPATH": str(Path(reconciler.__file__).parents[1]), **variables}
    done = subprocess.run([sys.executable, "-c", PRINT_HEAD], cwd=work, env=variables, capture_output=True, text=True)
    expected = git(work, "rev-parse", "HEAD") if git_is_found else "cannot run git: install it, or put it on PATH"
    assert (done.stdout.strip(), done.stderr) == (expected, "")


def test_any_name_and_content_is_read_back(work, opened):
    names = [*ODD_NAMES, *([os.fsdecode(b"latin\xe9")] if sys.platform == "linux" else [])]
    written = {name: f"{number} blob 3\n\0\n" * number for number, name in enumerate(names)}
    commit(work, {**written, "desired/a.yml": None})
    assert contents(opened(work)) == written


def test_threads_can_read_batches_larger_than_a_pipe(work, opened):
    stream = "".join(f"M 644 inline f{n}\ndata <<END\n{n}\nEND\n" for n in range(3000))
    head = "commit refs/heads/many\ncommitter tests <tests@example.invalid> 0 +0000\ndata 0\n"
    subprocess.run(["git", "fast-import", "--quiet"], cwd=work, input=head + stream, text=True, check=True)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(contents, [opened(work)] * 3, ["many"] * 3))
    assert results == [{f"f{n}": f"{n}\n" for n in range(3000)}] * 3


def test_the_working_tree_is_what_git_would_commit_and_reading_it_writes_nothing(work, opened):
    commit(work, {".gitignore": "*.log", ".gitattributes": "*.txt text", "gone": "", "run.sh": "x", "was-file": ""})
    for name in [*ODD_NAMES, "desired/a.yml", "ignored.log"]:
        (work / name).write_text(f"new {name}")
    (work / "dos.txt").write_bytes(b"line\r\n")
    (work / "link").symlink_to("nowhere")
    (work / "run.sh").chmod(0o755)
    for name in ("gone", "was-file"):
        (work / name).unlink()
    (work / "was-file").mkdir()
    (work / "was-file/inside").write_text("inside")
    commit(init(work / "nested"))
    repository, before = opened(work / "desired"), files(work)
    tree, read = repository.working_tree()
    blobs = read(blob.id for blob in tree.values() if blob.kind != "submodule")
    assert repository.has_uncommitted("desired")
    assert files(work) == before
    assert tree == repository.tree(commit(work))
    assert (tree["link"].kind, tree["run.sh"].kind) == ("symlink", "executable")
    assert [blobs[tree[name].id] for name in ("link", "-dash", ".gitignore")] == [b"nowhere", b"new -dash", b"*.log"]


def test_fetch_follows_upstream_through_a_force_push_and_leaves_the_checkout_alone(work, opened, tmp_path):
    first = git(work, "rev-parse", "HEAD")
    git(work, "tag", "-a", "-m", "Release", "live")
    cron = clone(work.as_uri(), tmp_path / "cron", "--depth=1")
    git(cron, "branch", "--move", "renamed")
    repositories = opened(cron), opened(work.as_uri())
    for text in ("pushed", "forced"):
        git(work, "reset", "--hard", first)
        tip = commit(work, {"desired/a.yml": text})
        git(work, "tag", "--force", "-a", "-m", "Release", "live")
        assert {repository.fetch(ref) for repository in repositories for ref in ("HEAD", "main", "live")} == {tip}
    assert {opened(cron).fetch(ref) for ref in ("renamed", "origin/main")} == {tip}
    assert opened(cron).fetch(first) == git(cron, "rev-parse", "HEAD") == first
    assert (cron / "desired/a.yml").read_text() == "one"
    assert opened(work).fetch("HEAD") == tip


def test_a_failed_fetch_is_an_error_and_never_the_old_commit(work, opened, tmp_path):
    repositories = opened(clone(work, tmp_path / "cron")), opened(work.as_uri())
    work.rename(tmp_path / "away")
    for repository in repositories:
        with pytest.raises(ReconcilerError, match=r"^cannot fetch .*$"):
            repository.fetch("HEAD")


def test_passes_can_open_one_url_at_once(work, opened):
    with ThreadPoolExecutor(4) as pool:
        heads = set(pool.map(lambda url: opened(url).resolve("HEAD"), [work.as_uri()] * 4))
    assert heads == {git(work, "rev-parse", "HEAD")}


def test_a_token_in_the_url_reaches_no_file_or_log(private_url, opened, cache, tmp_path, monkeypatch, caplog):
    (tmp_path / "gitconfig").write_text(f"[credential]\nhelper = store --file={cache}/saved\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    caplog.set_level("DEBUG")
    repository = opened(private_url)
    assert contents(repository) == {"desired/a.yml": "one"}
    assert (repository.origin_url, repository.identity) == (private_url, "127.0.0.1/team")
    assert not [path for path, data in files(cache).items() if b"s3cret" in data]
    assert "fetch" in caplog.text
    assert "s3cret" not in caplog.text


def test_a_token_can_stand_in_place_of_the_user(work, opened, cache, tmp_path):
    with GitHttp(tmp_path / "server", ("s3cret", "")) as server:
        url = server.create("team").replace("//", "//s3cret@")
        git(work, "push", server.path("team"), "main")
        assert contents(opened(url)) == {"desired/a.yml": "one"}
    assert not [path for path, data in files(cache).items() if b"s3cret" in data]


@pytest.mark.parametrize("login", ["", "ci:expired@", "expired@"])
def test_bad_credentials_are_neither_asked_for_nor_shown(login, private_url, opened):
    with pytest.raises(ReconcilerError, match=r"^cannot fetch http://.*$") as error:
        opened(private_url.replace("ci:s3cret%40@", login))
    assert "expired" not in str(error.value)


def test_ancestry_is_unknown_where_history_is_missing(work, opened, tmp_path):
    first, second, third = git(work, "rev-parse", "HEAD"), commit(work), commit(work)
    full = opened(work)
    assert [full.is_ancestor(*pair) for pair in [(first, third), (third, first), ("f" * 40, third)]] == [
        True,
        False,
        None,
    ]
    shallow = opened(clone(work.as_uri(), tmp_path / "shallow", "--depth=1"))
    assert shallow.is_ancestor(first, third) is None
    git(shallow.worktree, "fetch", "--depth=1", "origin", first)
    assert shallow.is_ancestor(first, third) is None
    git(shallow.worktree, "fetch", "--depth=2", "origin", "main")
    assert (shallow.is_ancestor(second, third), shallow.is_ancestor(third, second)) == (True, False)


def test_trailers_come_from_skipped_commits_but_not_from_applied_ones(work, opened):
    applied = commit(work, message="Old\n\nReconciler-Allow: old")
    commit(work, message="Skipped\n\nreconciler-allow: prune\nOther: x")
    tip = commit(work, message="Tip é\n\nReconciler-Allow: tip")
    repository = opened(work)
    assert repository.trailers(applied, tip, "Reconciler-Allow") == ["tip", "prune"]
    assert repository.trailers(tip, tip, "Reconciler-Allow") == []
    assert [repository.trailers(since, tip, "Reconciler-Allow") for since in (None, "f" * 40)] == [["tip"]] * 2
    info = repository.info(tip)
    assert (info.id, info.author, info.subject) == (tip, "tests", "Tip é")
    assert info.committed_at == int(git(work, "log", "-1", "--format=%ct"))


def test_a_relative_origin_is_made_absolute(work, opened, tmp_path):
    assert (opened(work).origin_url, opened(work).identity) == (None, None)
    git(work, "remote", "add", "origin", "../origin.git")
    assert opened(work / "desired").origin_url == str(tmp_path / "origin.git")


def test_a_checkout_remembers_each_folder_s_deployment_if_it_can(work, opened):
    (work / ".git/reconciler").write_text("in the way")
    opened(work).remember("acme")
    assert opened(work).remembered() is None
    (work / ".git/reconciler").unlink()
    opened(work).remember("acme")
    opened(work).remember("acme-test", "staging")
    assert [opened(work).remembered(folder) for folder in ("", "staging/")] == ["acme", "acme-test"]


@pytest.mark.parametrize("ref", ["nope", "", "--all", "^HEAD", "HEAD:desired", "main:refs/heads/x"])
def test_what_is_not_a_commit_is_named(ref, work, opened, tmp_path):
    repository = opened(clone(work, tmp_path / "clone"))
    for find in (repository.resolve, repository.fetch):
        with pytest.raises(ReconcilerError, match=r"^(.* is not a commit in|cannot fetch \S+ from) .*$"):
            find(ref)


def test_other_mistakes_get_one_clear_line(work, opened, tmp_path):
    for mistake, message in [
        (lambda: opened(tmp_path / "missing"), "no such folder"),
        (lambda: opened(tmp_path), "not in a git repository; run `reconciler init`"),
        (lambda: opened(init(tmp_path / "new")).resolve("HEAD"), "commit your files first"),
        (lambda: opened(work).read(["f" * 40]), "no file with the id"),
        (lambda: opened(work).tree("f" * 40), "cannot list commit"),
        (lambda: opened(work.as_uri()).working_tree(), "no working tree"),
        (lambda: Git(timeout=0.05).run("wait", "-c", "alias.hang=!sleep 600", "hang"), "took more than"),
    ]:
        with pytest.raises(ReconcilerError, match=f"^.*{message}.*$"):
            mistake()


def test_a_damaged_commit_is_not_taken_for_a_missing_one(work, opened):
    head = git(work, "rev-parse", "HEAD")
    stored = work / ".git" / "objects" / head[:2] / head[2:]
    stored.unlink()
    stored.touch()
    with pytest.raises(ReconcilerError, match=f"{head[2:]} is empty"):
        opened(work).resolve("HEAD")


def test_a_commit_that_could_not_be_fetched_says_why(work, opened, tmp_path):
    git(work, "remote", "add", "origin", str(tmp_path / "unmounted"))
    with pytest.raises(ReconcilerError, match=r"is not a commit in .*unmounted.* does not appear to be a git repo"):
        opened(work).resolve("f" * 40)


def test_a_long_banner_does_not_crowd_out_the_cause(work):
    ssh = "for line in 1 2 3 4 5 6; do echo Authorized use only >&2; done; echo 'Permission denied (publickey).' >&2; :"
    with pytest.raises(ReconcilerError, match="Permission denied"):
        Git(work, config=(("core.sshCommand", ssh),)).run("read it", "ls-remote", "git@127.0.0.1:team.git")
