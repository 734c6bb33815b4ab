"""Lambda, whose launches have no token and whose machines boot with a host key of ours."""

import os
from pathlib import Path

import pytest
import yaml

from reconciler.backends.http_api import HttpApi
from reconciler.core.model.timing import LISTING_LAG
from reconciler.hosts.keys import DeploymentKey
from tests.end_to_end.clouds import MINUTE, fleet, sites, task
from tests.testbed.lambda_cloud.account import JUPYTER_TOKEN
from tests.testbed.lambda_cloud.server import API_KEY

pytestmark = pytest.mark.needs("Booted", "ssh-keygen")

__all__ = ["sites"]

ONE = fleet(nodes=1)


@pytest.fixture
def site(sites):
    site = sites("lambda")
    site.fake.server.limit_rate()
    return site


def counted(file):
    return task("fit", f"echo ran >>{file}", "echo weights >model", outputs=["model"], resources={"gpu": 1})


def test_a_task_runs_behind_a_new_host_key_and_leaves_nothing_and_no_secret(site, tmp_path):
    fit = task("fit", "ssh-keygen -yf /etc/ssh/ssh_host_ed25519_key >key", outputs=["key"], resources={"gpu": 1})
    site.commit(fleet(), fit)
    assert "no-self-shutdown" in site.run("plan", "--json").out
    site.settle()
    site.run("get", "fit", "--to", tmp_path / "got")

    [machine] = site.fake.machines
    first = yaml.safe_load(machine.user_data)["ssh_keys"]
    lasting = DeploymentKey(site.project.home / "acme", os.environ).host_key(
        machine.labels["reconciler-token"], "lasting"
    )
    assert (tmp_path / "got/key").read_text().strip() == lasting.public != first["ed25519_public"]
    stored = b"".join(file.read_bytes() for file in site.project.home.rglob("*") if file.is_file())
    assert machine.id.encode() in stored

    site.lose_state()
    site.settle()
    assert "cannot reach" not in "".join(site.transcript)  # sshd starts again with each new key
    assert site.instances() == {"pool-0": "idle"} and site.runs()["fit"]["status"] == "done"
    site.run("destroy", "--yes")
    assert site.fake.machines == [machine] and not machine.exists and site.fake.leftovers() == []
    keys = [line for key in (first["ed25519_private"], lasting.private) for line in key.splitlines()[3:5]]
    for secret in JUPYTER_TOKEN, API_KEY, *keys:
        assert secret.encode() not in stored and secret not in "".join(site.transcript)
    assert API_KEY not in machine.user_data and "idle_timer" not in machine.user_data


def test_a_crash_before_and_after_each_write_makes_one_machine_and_one_run(site, tmp_path, monkeypatch):
    send, crashes = HttpApi.send, []

    def crash_once(*step):
        if step not in crashes:
            crashes.append(step)
            raise SystemExit

    def send_and_crash(api, method, path, **options):
        if method == "GET":
            return send(api, method, path, **options)
        crash_once("before", method, path)
        reply = send(api, method, path, **options)
        crash_once("after", method, path)
        return reply

    def survive(*arguments):
        while True:
            try:
                return site.run(*arguments)
            except SystemExit:
                site.later(13 if site.fake.machines else LISTING_LAG + 1)

    monkeypatch.setattr(HttpApi, "send", send_and_crash)
    site.commit(fleet(), counted(tmp_path / "runs"), site.volume())
    survive("apply", "--yes", "--wait", "--timeout", "40s")
    site.run("get", "fit", "--to", tmp_path / "got")
    survive("destroy", "--yes")
    survive("destroy", "volume/data", "--yes")

    assert (tmp_path / "got/model").read_text() == "weights\n" and (tmp_path / "runs").read_text() == "ran\n"
    assert [one.exists for one in (*site.fake.machines, *site.fake.disks)] == [False, False]
    assert site.fake.leftovers() == []
    # The making and the removal of a key, a file system, a ruleset and a machine.
    assert len(crashes) == 2 * 8


def test_a_lost_reply_with_a_lagging_listing_makes_one_machine(site, tmp_path):
    site.faults.lost_replies["launch"], site.faults.listing_lag = 1, 99
    site.apply(fleet(), counted(tmp_path / "runs"), code=1)
    for _ in range(2):
        site.later(2 * MINUTE)
        site.apply()
        assert site.instances() == {"pool-0": "pending"}
    site.fake.account.unlisted.clear()
    site.settle()
    assert len(site.fake.calls("launch")) == len(site.fake.machines) == 1
    assert (tmp_path / "runs").read_text() == "ran\n"


@pytest.mark.parametrize("by_then", ["booting", "done"])
def test_a_machine_that_appears_only_after_its_launch_was_sent_again_is_ended(site, tmp_path, by_then):
    site.faults.lost_replies["launch"], site.faults.listing_lag = 1, 999
    site.apply(ONE, counted(tmp_path / "runs"), code=1)
    site.faults.listing_lag = 0
    site.later(LISTING_LAG + 1)
    site.apply()
    if by_then == "done":
        site.settle()
    late, second = site.fake.machines
    site.fake.account.unlisted.clear()
    site.apply()
    assert not late.exists
    site.settle()
    assert site.fake.live_machines == [second] and (tmp_path / "runs").read_text() == "ran\n"


def test_a_machine_that_is_destroyed_before_any_listing_shows_it_is_ended_when_one_does(site):
    site.faults.listing_lag = 99
    site.apply(ONE)
    site.run("destroy", "--yes", "--timeout", "1s", code=None)
    site.fake.account.unlisted.clear()
    site.run("destroy", "--yes")
    assert len(site.fake.machines) == 1 and not site.fake.live_machines and site.fake.leftovers() == []


def test_launches_are_paced_and_a_stock_out_leads_to_the_next_offer_in_stock(site):
    site.fake.account.sold_out, site.faults.stocked_out_zones = {"gpu_1x_a10"}, {"us-east-1"}
    site.commit(fleet(nodes=2, resources={"gpu": "A10,H100:1"}))
    for turns in range(1, 5):
        site.apply(code=None)
        assert len(site.fake.calls("launch")) <= turns
        site.later(13)
    assert [(one.instance_type, one.region) for one in site.fake.machines] == [("gpu_1x_h100_pcie", "us-west-1")] * 2


def test_nothing_is_taken_for_gone_in_another_account_or_a_broken_listing_and_a_failed_end_is_tried_again(site):
    site.settle(ONE)
    site.later(2 * LISTING_LAG)
    for fault, value in ("other_account", True), ("bad_credentials", True), ("broken_listings", {site.region}):
        setattr(site.faults, fault, value)
        site.apply(code=1)
        assert site.instances() == {"pool-0": "idle"}
        setattr(site.faults, fault, type(value)())
    site.faults.failing_terminate = True
    site.apply(fleet(nodes="0..1", idle_duration=0), code=1)
    assert site.instances() == {"pool-0": "terminating"}
    site.faults.failing_terminate = False
    site.apply()
    assert len(site.fake.machines) == 1 and not site.fake.live_machines


def test_a_halted_machine_is_terminated_as_it_is_still_billed(site):
    site.settle(ONE)
    [halted] = site.fake.machines
    site.fake.shut_down(halted.id)
    for _ in range(4):
        site.apply(code=None)
        site.later(10 * MINUTE)
    assert not halted.exists


def test_tasks_share_a_file_system_that_outlives_their_machine(site, tmp_path):
    site.fake.mount_root = tmp_path / "nfs"
    site.apply(site.volume())
    [disk] = site.fake.disks
    Path(disk.device).mkdir(parents=True)
    mounts = {"volumes": ["data:/mnt/data"]}
    write, read = task("write", "echo here >/mnt/data/note", **mounts), task("read", "cat /mnt/data/note", **mounts)
    site.settle(fleet(nodes="0..1"), write)
    site.lose_state()
    site.settle()
    site.settle(read)
    assert site.run("logs", "read").out == "here\n"
    assert [call["file_system_names"] for call in site.fake.calls("launch")] == [[Path(disk.device).name]]
    site.run("destroy", "--yes")
    assert [one.exists for one in (*site.fake.machines, *site.fake.disks)] == [False, True]
