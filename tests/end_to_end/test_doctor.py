"""`doctor`, which changes nothing."""

import json
import threading
from contextlib import closing
from itertools import islice

import pytest
from rich.console import Console

from reconciler import cli
from reconciler.core.model.findings import Finding
from reconciler.loop import live_adapters
from reconciler.loop.doctor.examination import examine
from reconciler.loop.workspace import Workspace
from reconciler.report.terminal.doctor import findings_text
from tests.end_to_end.clouds import fleet, sites, task  # noqa: F401
from tests.end_to_end.test_sops import Key
from tests.testbed import rack as racks
from tests.testbed.gcs import Gcs
from tests.testbed.gpus import nvidia_smi
from tests.testbed.kubernetes import cluster  # noqa: F401
from tests.testbed.minio import Minio
from tests.testbed.processes import free_port
from tests.testbed.project import LOCAL_FLEET, SMALL, Project, git

SETTINGS = {"type": "settings", "name": "acme"}


def by_target(text):
    found = {}
    for one in json.loads(text)["findings"]:
        found.setdefault(one["target"], {}).setdefault(one["check"], []).append(f"{one['verdict']}: {one['message']}")
    return {target: {check: " | ".join(said) for check, said in checks.items()} for target, checks in found.items()}


def files_in(*folders):
    paths = (path for folder in folders for path in folder.rglob("*") if ".cache" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    project = Project(tmp_path)
    for name, value in project.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.repo)

    def doctor(*arguments, code):
        status, out = cli.run(["doctor", *arguments]), capsys.readouterr().out
        assert status == code, out
        return out

    project.doctor = doctor
    return project


def test_it_reads_a_working_tree_with_no_commit_or_state_and_shows_no_secret(project, monkeypatch):
    secrets = {"A": "${{ secrets.HERE }}", "B": "${{ secrets.ABSENT }}"}
    project.write(SETTINGS, LOCAL_FLEET, task("fit", env=secrets, outputs=["model"]))
    monkeypatch.setenv("HERE", "s3cret")
    before = files_in(project.repo.parent)
    out = project.doctor("--worktree", "--json", code=1)
    found = by_target(out)
    assert json.loads(out)["format_version"] == 1 and "s3cret" not in out
    assert [*found] == ["artifacts", "host/local", "repository", "state"]
    absent, here = found["repository"]["secrets"].split(" | ")
    assert absent.startswith("failed: ABSENT is not set") and here == "ok: HERE can be read"
    assert found["state"]["access"].startswith("ok: the first `apply` makes")
    assert files_in(project.repo.parent).items() - before.items() <= {(project.home, False)}

    project.write({**task("fit"), "comands": []})
    assert "  failed  files       desired/fit.yml:5: " in project.doctor("--worktree", code=1)


def test_a_damaged_state_fails_and_one_in_git_is_tried_with_no_push(project, tmp_path):
    git(tmp_path, "init", "--quiet", "--bare", "origin")
    git(project.repo, "remote", "add", "origin", tmp_path / "origin")
    project.commit(SETTINGS)
    (project.home / "acme").mkdir(parents=True)
    (project.home / "acme/state.db").write_text("not a database")
    assert "is damaged" in by_target(project.doctor("--json", code=1))["state"]["access"]

    before = files_in(tmp_path / "origin")
    state = by_target(project.doctor("--json", "--state", "git", code=0))["state"]
    assert state["access"].startswith("warning: there is no state") and state["rights"].startswith("ok: a dry run")
    assert files_in(tmp_path / "origin") == before

    git(tmp_path, "config", "--file", project.repo / ".git/config", f"url.{tmp_path}/none.pushInsteadOf", tmp_path)
    assert by_target(project.doctor("--json", "--state", "git", code=1))["state"]["rights"].startswith("failed")


@pytest.mark.needs("linux", "minio")
def test_a_bucket_is_read_and_not_written_and_a_missing_one_fails(project, tmp_path_factory, monkeypatch):
    def verdicts(place, code):
        project.write(SETTINGS | {"state": place, "artifacts": f"{place}-outputs"})
        found = by_target(project.doctor("--worktree", "--json", code=code))
        return [said.partition(":")[0] for target in ("state", "artifacts") for said in found[target].values()]

    with Minio(tmp_path_factory.mktemp("minio")) as minio, Gcs() as gcs:
        for name, value in (minio.env | gcs.env).items():
            monkeypatch.setenv(name, value)
        for place in minio.create(), gcs.create():
            assert verdicts(place, 0) == ["warning", "unknown", "ok", "unknown"]
            assert verdicts(place.replace("://", "://no-"), 1) == ["failed", "failed"]
        assert not any(gcs.buckets.values())


@pytest.mark.needs("sops", "age-keygen")
def test_secrets_in_a_sops_file_are_decrypted_and_never_shown(project, monkeypatch):
    key = Key()
    (project.repo / "secrets.yaml").write_bytes(key.encrypt("A: s3cret\nB: s3cret\n"))
    project.commit(SETTINGS | {"secrets": "secrets.yaml"}, LOCAL_FLEET, task("fit", env=["A", "B"]))
    [locked] = by_target(project.doctor("--json", code=1))["repository"]["secrets"].split(" | ")
    assert locked.startswith("failed") and "SOPS_AGE_KEY" in locked and "mend it" not in locked

    monkeypatch.setenv("SOPS_AGE_KEY", key.private)
    project.commit(task("fit", env=["A", "B", "C"]))
    out = project.doctor("--json", code=1)
    absent, here = by_target(out)["repository"]["secrets"].split(" | ")
    assert absent.startswith("failed: C ") and here.startswith("ok: A") and "s3cret" not in out

    (project.repo / "secrets.yaml").write_bytes(key.encrypt('A="s3cret"\nB=s3cret \nC=s3cret # prod\n', "dotenv"))
    out = project.doctor("--worktree", "--json", code=0)
    *slips, here = by_target(out)["repository"]["secrets"].split(" | ")
    assert [slip.partition(";")[0] for slip in slips] == [
        "warning: the value of A has its quotes in it",
        "warning: the value of B begins or ends with a space or a line break",
        "warning: the value of C has what looks like a comment in it",
    ]
    assert here == "ok: A, B, C can be read" and "s3cret" not in out


def test_a_backend_that_hangs_or_breaks_fails_by_itself(project, monkeypatch):
    released = threading.Event()

    class Hanging:
        stock = prepare = launch = terminate = relabel = NotImplemented

        def survey(self, query):
            if query.regions:
                raise KeyError("odd")
            released.wait()

    monkeypatch.setattr(live_adapters, "create_backend", lambda name, context: Hanging())
    monkeypatch.setattr("reconciler.loop.doctor.backends.Backends._prices", lambda *_: None)
    project.commit(SETTINGS | {"backends": {"aws": {}, "gcp": {"project": "acme", "regions": ["us-central1"]}}})
    workspace = Workspace()
    loaded = workspace.read(workspace.repository.resolve("HEAD"))
    try:
        with closing(examine(workspace, loaded, False, timeout=600)) as targets:
            prompt = {found[0].target: found[0] for found in islice(targets, 3)}
        late = [
            one for found in examine(workspace, loaded, False, 0.05) for one in found if one.target == "backend/aws"
        ]
    finally:
        released.set()
    assert prompt.keys() == {"repository", "state", "backend/gcp"}
    assert prompt["backend/gcp"].verdict == "failed" and "unexpected KeyError" in prompt["backend/gcp"].message
    assert [one.verdict for one in late] == ["failed"] and "did not end within" in late[0].message


@pytest.mark.needs("Booted")
def test_clouds_are_read_afresh_and_nothing_is_written_to_them_or_the_state(sites):  # noqa: F811
    site = sites("aws", "gcp")
    site.apply(fleet(nodes=1), fleet("big", resources={"gpu": "H100:8"}))
    before = files_in(site.project.home)
    for fake in site.fakes.values():
        fake.requests.clear()
    found = by_target(site.run("doctor", "--json").out)
    for name in site.fakes:
        verdicts = {check: said.partition(":")[0] for check, said in found[f"backend/{name}"].items()}
        assert verdicts.items() >= dict.fromkeys(["credentials", "rights", "quota", "stock", "clock"], "ok").items()

    site.faults.no_quota = set(site.fake.regions)
    site.fakes["gcp"].faults.bad_credentials = True
    found = by_target(site.run("doctor", "--json", code=1).out)
    assert "rules out p5.48xlarge for fleet/big" in found["backend/aws"]["quota"]
    assert [*found["backend/gcp"]] == ["credentials"] and found["fleet/big"]["stock"].startswith("unknown")
    assert [one for fake in site.fakes.values() for one in fake.requests if one.writes] == []
    assert files_in(site.project.home) == before


@pytest.mark.needs("Kubernetes")
def test_an_engine_that_has_no_settings_is_examined(cluster, project):  # noqa: F811
    cluster.add_node("n1", gpus=4)
    project.commit(SETTINGS, {"type": "fleet", "name": "k8s", "backends": ["kubernetes"], "nodes": "0.."})
    found = by_target(project.doctor("--json", code=0))["backend/kubernetes"]
    assert found["stock"].endswith("4 of their 4 GPUs are free") and found["rights"].startswith("ok")


@pytest.mark.needs("sshd")
def test_each_host_is_told_what_is_wrong_with_it_and_is_left_as_it_was(rack, ssh_hosts):
    well, sick, stranger = ssh_hosts(), ssh_hosts(), ssh_hosts()
    nvidia_smi(well.bin, 2)
    well.install("haproxy", "echo 'HAProxy version 2.8.5-1'; echo 'Built with Lua'")
    well.install("docker", "true")
    nvidia_smi(sick.bin, 2).fail()
    sick.install("date", "echo 1000000000")
    sick.install("docker", "echo 'permission denied' >&2; exit 1")
    absent = well.entry | {"port": free_port()}
    front = {"type": "gateway", "name": "front", "fleet": "edge", "tokens": ["${{ secrets.TOKEN }}"]}
    rack.env["TOKEN"] = "a-long-enough-token"
    rack.commit(
        racks.fleet(well.entry | {"host_key": well.host_key}, name="edge"),
        racks.fleet(sick, stranger.entry | {"identity_file": str(well.identity_file)}, absent),
        task("fit", image="ubuntu", resources=SMALL),
        front,
    )
    before = files_in(well.home, sick.home)
    found = by_target(rack.run("doctor", "--json", code=1).stdout)

    def of(port):
        return found[f"host/127.0.0.1:{port}"]

    assert of(well.port)["driver"].startswith("ok: it shows 2 x H100")
    assert of(well.port)["haproxy"] == "ok: it has HAProxy 2.8.5 with Lua"
    assert [of(well.port)[check][:2] for check in ("keys", "clock", "network")] == ["ok"] * 3
    assert "GB are free" in of(well.port)["disk"]
    assert of(sick.port)["driver"].startswith("failed") and "version mismatch" in of(sick.port)["driver"]
    assert of(sick.port)["containers"].startswith("failed: docker failed, saying: permission denied")
    assert "behind" in of(sick.port)["clock"] and sick.host_key in of(sick.port)["keys"]
    assert ([*of(stranger.port)], [*of(absent["port"])]) == (["credentials"], ["network"])
    assert files_in(well.home, sick.home) == before and not (rack.home / "lab").exists()


@pytest.mark.needs("sshd")
def test_a_host_key_that_is_not_the_one_in_the_state_fails(rack, ssh_hosts):
    host = ssh_hosts()
    rack.commit(racks.fleet(host))
    rack.apply()
    before = files_in(host.home, rack.home)
    assert "ok      keys        its host key is the one that is known" in rack.run("doctor").stdout
    assert files_in(host.home, rack.home) == before
    host.change_key()
    assert "failed  keys        refused" in rack.run("doctor", code=1).stdout


def test_findings_fold_under_themselves_at_80_columns():
    console = Console(width=80, force_terminal=True, color_system=None)
    with console.capture() as shown:
        console.print(findings_text([Finding("credentials", "warning", "word " * 30, "state")]), soft_wrap=True)
    title, first, *rest = shown.get().splitlines()
    assert title == "state" and max(map(len, (first, *rest))) <= 80
    assert {one.index("word") for one in rest} == {first.index("word")}
