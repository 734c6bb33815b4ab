"""Writes a sample of one thing that is stored apart from a set, into `parts/`. Needs sshd and HAProxy.

    python -m tests.stored.write_part gateway-2

Add one whenever its layout changes. Never write an old one again: it stands for what users have.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import conftest  # noqa: F401  (keeps this script, like the tests, from the network and from real credentials)
from reconciler.state import StateAddress
from reconciler.state.envelope import GZIPPED, PLAIN, Body, Claim, Envelope, Header, pack
from reconciler.state.holder import Holder
from reconciler.state.stores import using_store
from tests.stored.sets import (
    GATEWAY_PORT,
    GATEWAY_TOKEN,
    PARTS,
    SETS,
    STORED_HOME,
    STORED_PATH,
    behind_gateway,
    move_paths,
    save_folders,
    save_repository,
)
from tests.stored.write import LONG_AGO, SETTINGS
from tests.testbed.git_servers import init
from tests.testbed.project import LOCAL_FLEET, Project, git, task
from tests.testbed.rack import Rack, fleet
from tests.testbed.sshd import SshHost

# As a runner that was killed leaves it.
HEADER = Header(7, "0123456789abcdef", Claim(Holder("ci@runner (pid 7)", "reconcile", LONG_AGO), LONG_AGO, 60))


def write_bucket_state(folder, out):
    body = Body(GZIPPED, pack((SETS[-1] / "state.db").read_bytes()))
    out.with_suffix(".bin").write_bytes(Envelope(HEADER, body).to_bytes())


def write_git_state(folder, out):
    address = StateAddress("git", "acme", folder, str(init(folder / "origin.git", "--bare")))
    with using_store(address) as store:
        store.write(Envelope(HEADER, Body(PLAIN, (SETS[-1] / "state.db").read_bytes())).to_bytes(), None)
    git(address.origin_url, "bundle", "create", out.with_suffix(".bundle"), address.ref)


def write_results(folder, out):
    """The artifact store, the kept logs and samples, and the state that refers to them."""
    project = Project(folder)
    files = (
        "mkdir -p data/empty",
        "seq 3 >data/rows",
        "echo true >data/run",
        "chmod +x data/run",
        "ln -s rows data/last",
    )
    prep = task("prep", *files, "echo prepared", "sleep 3", outputs=["data"])
    score = 'echo "{\\"rows\\": $(($(wc -l <inputs/prep/data/rows)))}" >metrics.json'
    project.commit(SETTINGS, LOCAL_FLEET, prep, task("score", score, inputs=["prep"], outputs=["metrics.json"]))
    project.settle()
    project.run("destroy", "--yes")
    home = project.home / "acme"
    shutil.rmtree(home / "jobs")
    kept = ("artifacts", "logs", "samples", "state.db")
    for other in (path for path in home.iterdir() if path.name not in kept):
        shutil.rmtree(other) if other.is_dir() else other.unlink()
    move_paths(home / "state.db", {folder: STORED_HOME, f"{os.uname().nodename}:": "laptop:"})
    save_folders(home, out.with_suffix(".tar.gz"), {folder: STORED_HOME})
    save_repository(project, out.with_suffix(".git.txt"))


def write_gateway(folder, out):
    rack = Rack(folder, env={"TOKEN": GATEWAY_TOKEN})
    with SshHost() as host:
        rack.commit(fleet(host), *behind_gateway(GATEWAY_PORT))
        rack.settle()
        [gateways] = host.home.glob(".reconciler/*/*/gateways")
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        for key in gateways.rglob("tunnel-key*"):  # no private key belongs in a repository
            key.unlink()
        names = {f"{host.bin}:{os.environ['PATH']}": STORED_PATH, host.home: STORED_HOME, boot: "an-earlier-boot"}
        save_folders(gateways, out.with_suffix(".tar.gz"), names)


WRITERS = {
    "bucket-state": write_bucket_state,
    "git-state": write_git_state,
    "results": write_results,
    "gateway": write_gateway,
}


def main(name):
    assert not list(PARTS.glob(f"{name}.*")), f"{name} is there already"
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[name.rpartition("-")[0]](Path(folder), PARTS / name)


if __name__ == "__main__":
    main(*sys.argv[1:])
