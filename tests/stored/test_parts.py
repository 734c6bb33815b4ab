"""What is stored apart from a set still opens: shared states, results and gateways. `write_part.py` adds a sample."""

import os
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from reconciler.state import StateAddress, read_state, unlock
from reconciler.state.envelope import PLAIN
from reconciler.state.stores import using_store
from tests.stored.sets import (
    GATEWAY_PORT,
    GATEWAY_TOKEN,
    PARTS,
    STORED_HOME,
    STORED_PATH,
    behind_gateway,
    move_paths,
    restore_folders,
    restore_repository,
)
from tests.testbed.gcs import Gcs
from tests.testbed.git_servers import init
from tests.testbed.processes import eventually, free_port
from tests.testbed.project import git
from tests.testbed.rack import Rack, fleet
from tests.testbed.sshd import SshHost


def every(pattern):
    return pytest.mark.parametrize("sample", sorted(PARTS.glob(pattern)), ids=lambda path: path.name.partition(".")[0])


def check_shared_state(address):
    """It was left by a runner that was killed."""
    assert "of ci@runner (pid 7), running `reconcile`" in unlock(address)
    with read_state(address) as database:
        assert {"greet", "fit", "web"} < database.load_all().runs.keys()


def test_there_is_a_sample_of_the_newest_shared_format():
    assert (PARTS / f"git-state-{PLAIN}.bundle").exists()


@every("bucket-state-*")
def test_a_state_in_a_bucket_opens_with_its_lease(sample, tmp_path, monkeypatch):
    with Gcs() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        with using_store(address := StateAddress(server.create(), "acme", tmp_path)) as store:
            store.write(sample.read_bytes(), None)
        check_shared_state(address)


@every("git-state-*")
def test_a_state_in_git_opens_with_its_lease(sample, tmp_path):
    origin = init(tmp_path / "origin.git", "--bare")
    git(origin, "fetch", "--quiet", sample, "refs/*:refs/*")
    check_shared_state(StateAddress("git", "acme", tmp_path, str(origin)))


@every("results-*.tar.gz")
def test_results_open_and_the_same_output_again_reruns_nothing_after_it(sample, tmp_path):
    project = restore_repository(sample.with_suffix("").with_suffix(".git.txt"), tmp_path)
    restore_folders(sample, home := project.home / "acme", {STORED_HOME: tmp_path})
    move_paths(home / "state.db", {STORED_HOME: tmp_path})
    objects = sorted(home.glob("artifacts/objects/*"))

    project.run("get", "prep", "--to", tmp_path / "got")
    data = tmp_path / "got/data"
    assert ((data / "last").read_text(), os.access(data / "run", os.X_OK)) == ("1\n2\n3\n", True)
    assert [row["metrics"] for row in project.json("results", "score")["rows"]] == [{"rows": 3}]
    assert project.run("logs", "prep").stdout == "prepared\n"
    assert project.json("metrics", "prep")["jobs"][0]["summary"]["peak_memory_mib"] > 0

    project.apply()
    project.run("rerun", "prep", "--yes", "--wait")
    project.settle()
    assert {name: run["attempts"] for name, run in project.runs().items()} == {"prep": 2, "score": 1}
    assert sorted(home.glob("artifacts/objects/*")) == objects


def status_of(url, token):
    try:
        request = Request(url, headers={"Authorization": f"Bearer {token}"})
        with build_opener(ProxyHandler({})).open(request, timeout=30) as answer:
            return answer.status
    except HTTPError as refusal:
        return refusal.code


@pytest.mark.needs("sshd", "haproxy", "ssh", "ssh-keygen")
@every("gateway-*")
def test_a_gateways_folder_is_taken_over_with_its_token_and_then_removed(sample, tmp_path):
    rack, port = Rack(tmp_path), free_port()
    with SshHost() as host:
        rack.commit(fleet(host))
        rack.apply()
        [root] = host.home.glob(".reconciler/*/*")
        here = {GATEWAY_PORT: port, STORED_HOME: host.home, STORED_PATH: f"{host.bin}:{os.environ['PATH']}"}
        restore_folders(sample, root / "gateways", here)

        rack.commit(*behind_gateway(port))
        rack.settle()
        url = rack.runs()["web"]["url"] + "page"
        assert (status_of(url, GATEWAY_TOKEN), status_of(url, "another")) == (200, 401)
        rack.commit(remove=["front", "web"])
        rack.settle()
        eventually(lambda: not host.programs(), host.programs)
        assert list(root.glob("gateways/*/")) == []
