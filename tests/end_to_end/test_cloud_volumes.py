"""Disks that outlive machines, formatted and mounted for real."""

import pytest

from tests.end_to_end.clouds import HOUR, MINUTE, aws, fleet, gcp, site, sites, task
from tests.testbed.aws.wire import AwsError

pytestmark = pytest.mark.needs("Booted")

__all__ = ["aws", "gcp", "site", "sites"]

DATA = {"volumes": ["data:/mnt/data"]}


def test_no_edit_deletes_a_disk_and_only_a_request_by_name_does(site):
    site.apply(site.volume(size=20), task("waits", **DATA))
    [disk] = site.fake.disks
    for edit in ({"size": 10}, {"size": 20, "region": site.fake.regions[1]}):
        assert "needs a new disk" in site.apply(site.volume(**edit), code=1).text
    site.apply(site.volume(size=20, auto_cleanup_duration="1h"))
    assert "awaited by waits" in site.run("destroy", "volume/data", "--yes", code=4).text

    site.apply(remove=["data", "waits"])
    site.later(100 * HOUR)
    assert "a month" in site.apply().text
    site.run("destroy", "--yes", "--timeout", "60s")
    assert site.fake.disks == [disk] and disk.exists
    site.run("destroy", "volume/data", "--yes", "--timeout", "60s")
    assert not disk.exists and site.status()["volumes"] == []


def test_a_volume_grows_with_its_data_and_goes_once_unused_for_long_enough(site):
    site.settle(fleet(nodes=1), site.volume(), task("write", "echo kept >/mnt/data/note", **DATA))
    read = task("read", "cat /mnt/data/note; df -Pm /mnt/data | awk 'END {print $2}'", **DATA)
    site.settle(site.volume(size=40, auto_cleanup_duration="2h"), read)
    note, megabytes = site.run("logs", "read").out.split()
    assert note == "kept" and int(megabytes) > 100

    site.later(HOUR)
    site.apply()
    assert site.fake.disks[0].exists
    site.later(2 * HOUR)
    site.apply()
    site.apply()
    assert [disk.exists for disk in site.fake.disks] == [False] and site.actions() == []


def test_a_registered_disk_fixes_the_zone_and_is_never_formatted_or_deleted(site):
    theirs = site.fake.add_foreign_disk(site.zones[1])
    missing = "vol-0123456789abcdef0" if site.backend == "aws" else "missing"
    site.commit(fleet(nodes="0..1"), site.volume(volume_id=missing), task("fit", **DATA))
    assert "does not exist" in site.apply(code=1).text and site.fake.machines == []

    text = site.settle(site.volume(volume_id=theirs), code=5).text
    assert "is not ours to format" in text
    assert [machine.zone for machine in site.fake.machines] == [site.zones[1]]
    site.run("destroy", "volume/data", "--yes", "--timeout", "60s")
    site.run("reconcile")
    assert site.run("reconcile").text == "" and site.fake.disk(theirs).exists


def test_only_the_volumes_zone_is_considered_and_two_zones_are_an_error(gcp):
    near, far = gcp.zones[:2]
    gcp.settle(fleet(nodes="1..2"), gcp.volume(availability_zone=far), gcp.volume("near", availability_zone=near))
    assert "not in one zone" in gcp.apply(task("both", volumes=["data:/mnt/a", "near:/mnt/b"]), code=1).text
    assert [machine.zone for machine in gcp.fake.machines] == [near]

    either = task("either", "touch /mnt/data/x", volumes=[{"name": ["data", "near"], "path": "/mnt/data"}])
    gcp.commit(either, remove=["both"])
    gcp.settle()
    assert len(gcp.fake.machines) == 1 and list(gcp.booted.devices) == [
        one.id for one in gcp.fake.disks if one.zone == near
    ]
    gcp.settle(task("fit", **DATA))
    assert [machine.zone for machine in gcp.fake.machines] == [near, far]


def test_each_rank_has_its_own_volume(gcp):
    own = {"nodes": 2, "volumes": ["data-${{ dstack.node_rank }}:/mnt/data"]}
    write = task("write", "echo $DSTACK_NODE_RANK >/mnt/data/rank", **own)
    read = task("read", 'test "$(cat /mnt/data/rank)" = $DSTACK_NODE_RANK', depends_on=["write"], **own)
    gcp.settle(fleet(placement="cluster"), gcp.volume("data-0"), gcp.volume("data-1"), write, read)
    assert gcp.runs()["read"]["status"] == "done"
    assert len(gcp.fake.machines) == len(gcp.booted.devices) == 2 and gcp.booted.torn_off == []


@pytest.mark.parametrize(
    ("cloud", "limit", "forced"), [("aws", "5m", True), ("aws", None, False), ("gcp", "5m", False)]
)
def test_a_stuck_disk_holds_up_only_its_own_users_and_is_forced_only_on_request(sites, cloud, limit, forced):
    site = sites(cloud)
    site.faults.stuck_detach = True
    first = task("one", **DATA, **({"stop_duration": limit} if limit else {}))
    site.commit(fleet(nodes=2), site.volume(), first, task("two", **DATA))
    site.until("one", "terminating")
    site.commit(task("other"))
    site.until("other", "done")
    assert "detaching" in site.waiting()["run/two"]

    site.later(6 * MINUTE)
    assert any("by force" in action["reason"] for action in site.plan()["actions"]) == forced
    site.apply()
    site.apply()
    assert (site.runs()["one"]["status"] == "done") == forced
    site.faults.stuck_detach = False
    site.settle()
    assert site.runs()["two"]["status"] == "done"


def test_a_disk_is_unmounted_before_it_is_detached_even_if_its_job_was_lost(gcp):
    gcp.commit(fleet(nodes=1), gcp.volume(), task("fit", "echo up; sleep 600", **DATA))
    gcp.until("fit", "running")
    [host] = gcp.booted.hosts.values()
    host.kill_jobs()
    gcp.until("fit", "unknown")
    assert gcp.fake.disks[0].attached_to is None and gcp.booted.torn_off == []


def test_no_machine_is_kept_for_a_disk_that_cannot_be_made_or_attached(aws):
    aws.fake.before["CreateVolume"] += [AwsError("VolumeLimitExceeded", "You have too many volumes")] * 99
    assert "too many volumes" in aws.settle(fleet(), aws.volume(), task("fit", **DATA), code=1).text
    assert aws.fake.machines == [] and aws.instances() == {}

    aws.fake.before.clear()
    aws.fake.before["AttachVolume"] += [AwsError("UnauthorizedOperation", "You may not attach", 403)] * 99
    assert "could not be attached" in aws.settle(code=5).text
    aws.later(6 * MINUTE)
    aws.apply()
    assert len(aws.fake.machines) == 1 and aws.fake.live_machines == []


def test_a_disk_that_was_refused_is_not_in_doubt_and_can_be_corrected_at_once(aws):
    aws.fake.before["CreateVolume"] += [AwsError("VolumeLimitExceeded", "You have too many volumes")] * 2
    aws.apply(aws.volume(), code=1)
    aws.apply(code=1)
    aws.apply(aws.volume(size="5GB"))
    assert [(one["size"], one["status"]) for one in aws.status()["volumes"]] == [(5, "active")]


def test_a_disk_whose_creation_got_no_answer_is_made_once(site):
    site.faults.lost_replies["create_volume"] = 1
    site.apply(site.volume(), code=None)
    site.apply()
    assert len(site.fake.disks) == 1 and site.status()["volumes"][0]["status"] == "active"
