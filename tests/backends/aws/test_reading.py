"""Listings, stock, credentials and host keys."""

import os
import time
from collections import Counter

import pytest

from reconciler.backends.aws import create
from reconciler.backends.console import find_host_key
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import CloudQuery, Unreadable
from tests.backends.aws.calls import EAST, offer
from tests.backends.cloud_calls import (
    home_region,
    launch_request,
    launched,
    seen,
    survey,
)
from tests.testbed.aws.wire import AwsError, RawAnswer
from tests.testbed.cloud import HOST_KEY


def test_calls_grow_with_pages_and_not_with_machines(fake, cloud):
    for _ in range(5):
        launched(fake, cloud)
    fake.page_size = 3
    fake.requests.clear()
    assert len(home_region(fake, cloud, regions=(EAST,)).machines) == 5
    counts = Counter(request.action for request in fake.requests)
    assert counts == {"GetCallerIdentity": 1, "DescribeInstances": 2, "DescribeVolumes": 2}


def test_a_proxys_page_is_not_an_empty_listing(fake, cloud):
    fake.before["DescribeInstances"].append(RawAnswer(200, "<html><body>Sign in</body></html>"))
    assert isinstance(survey(fake, cloud, regions=(EAST,)).regions[EAST], Unreadable)


def test_a_proxys_page_is_not_a_finished_write(fake, cloud):
    for action in "CreateSecurityGroup", "TerminateInstances":
        fake.before[action].append(RawAnswer(200, "<html/>"))
    assert isinstance(cloud.prepare(launch_request(fake)), Unknown)
    assert isinstance(cloud.terminate(launched(fake, cloud)), Unknown)


def test_stock_is_shared_through_the_disk_for_a_while_within_one_account(fake, cloud, tmp_path):
    def fetches():
        fake.requests.clear()
        assert fake.adapter(tmp_path).stock("us-west-2") == stock
        return bool(fake.calls("DescribeInstanceTypeOfferings"))

    fake.faults.no_quota.add("us-west-2")
    stock = cloud.stock("us-west-2")
    assert stock.zones_by_type["g5.xlarge"] == fake.zones["us-west-2"] and "p5e.48xlarge" not in stock.zones_by_type
    assert ("P", True) in stock.no_quota and not fetches()
    [path] = tmp_path.rglob("*.json")
    os.utime(path, (0, time.time() - 3600))
    assert fetches()
    path.write_text("{broken")
    assert fetches()
    fake.faults.other_account = True
    assert fetches()


def test_a_quota_that_cannot_be_read_rules_nothing_out(fake, cloud):
    fake.faults.no_quota.add(EAST)
    fake.before["GetServiceQuota"] += [AwsError("AccessDeniedException")] * 20
    assert cloud.stock(EAST).no_quota == frozenset()


@pytest.mark.parametrize("profile", [None, "absent"])
def test_missing_credentials_give_one_line_that_says_what_to_do(fake, tmp_path, monkeypatch, profile):
    for name, value in fake.environment().items():
        monkeypatch.setenv(name, value)
    assert survey(fake, create(fake.context(tmp_path))).account
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    if profile:
        monkeypatch.setenv("AWS_PROFILE", profile)
    report = create(fake.context(tmp_path)).survey(CloudQuery())
    assert report.cause == "credentials" and "set AWS_PROFILE" in report.message and "\n" not in report.message


def test_the_host_key_is_found_with_no_live_console_or_one_that_has_scrolled(fake, cloud):
    old, noisy = launched(fake, cloud, offer("t2.large")), launched(fake, cloud)
    fake.region().launches[noisy.cloud_id].console = "noise\n" * 10000
    assert cloud.host_key(old) == cloud.host_key(noisy) == HOST_KEY


def test_only_a_whole_key_in_the_first_finished_block_counts():
    begin, end = "-----BEGIN SSH HOST KEY KEYS-----\n", "\n-----END SSH HOST KEY KEYS-----\n"
    assert find_host_key(f"{begin}[ 9.1] cloud-init[7]: {HOST_KEY} root@ip{end}") == HOST_KEY
    assert find_host_key(begin + HOST_KEY) is None
    assert find_host_key(f"{begin}{HOST_KEY[:-8]}[ 9.2] eth0: up{end}{begin}{HOST_KEY}{end}") is None


@pytest.mark.parametrize(
    ("code", "message"),
    [("Client.VolumeLimitExceeded", "Client.VolumeLimitExceeded"), ("Client.UserInitiatedShutdown", "")],
)
def test_a_machine_that_ec2_ends_at_launch_has_its_reason(fake, cloud, code, message):
    machine = launched(fake, cloud)
    fake.region(machine.region).finish(machine.cloud_id, code)
    report = seen(fake, cloud, machine)
    assert (report.end_cause, report.end_message) == (None, message)
