"""What the contract does not ask of RunPod's adapter."""

import json
from dataclasses import replace

import pytest
from pydantic import ValidationError

from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import CloudQuery, Unreadable
from tests.backends.cloud_calls import (
    created_volume,
    done,
    home_region,
    launch_request,
    launched,
    prepared,
    ref,
    refused,
    seen,
    survey,
    try_launch,
    volume_request,
)
from tests.testbed.runpod import RunpodHarness
from tests.testbed.runpod.api import KEY, NO_STOCK
from tests.testbed.web import WebServer

L4, H100, MI300X = "NVIDIA L4", "NVIDIA H100 80GB HBM3", "AMD Instinct MI300X OAM"


@pytest.fixture
def fake():
    with RunpodHarness() as harness:
        yield harness


@pytest.fixture
def cloud(fake, tmp_path):
    return fake.adapter(tmp_path)


def test_each_refusal_is_told_from_the_others(fake, cloud):
    request = prepared(fake, cloud)
    for status, detail, kind in [
        (400, NO_STOCK, "stock-out"),
        (400, "This machine does not have the resources to deploy your pod", "stock-out"),
        (400, "could not find any pods with required specifications", "stock-out"),
        (500, "create pod: There are no instances currently available", "stock-out"),
        (500, "create pod: could not find any pods with required specifications", "stock-out"),
        (400, "mounts.persistent is invalid\nwhen cpu is set", "invalid"),
        (400, "Renting this pod would exceed your spending limit", "balance"),
        (402, "Payment required", "balance"),
        (403, "access denied", "invalid"),
        (422, "Request validation failed", "invalid"),
    ]:
        fake.api.refusals.append((status, detail))
        assert detail.split()[-2] in refused(cloud.launch(request), kind)
    assert not fake.machines
    for refusal in (500, "the capacity service timed out"), (504, NO_STOCK):
        fake.api.refusals.append(refusal)
        assert isinstance(cloud.launch(request), Unknown)


def test_a_pod_that_lands_elsewhere_is_a_stock_out_in_the_region_that_was_asked_for(fake, cloud):
    fake.api.misplacements.append("US-TX-3")
    made = done(cloud.launch(prepared(fake, cloud)))
    for report in made, seen(fake, cloud, made):
        assert (report.region, report.state, report.end_cause) == ("EU-RO-1", "stopped", "no-capacity")
    assert not survey(fake, cloud).regions["US-TX-3"].machines
    done(cloud.terminate(ref(made)))
    assert not fake.live_machines


def test_the_image_is_the_runs_or_a_default_and_is_reported_as_it_was_asked_for(fake, cloud, tmp_path):
    amd = fake.gpu_offer._replace(instance_type=MI300X, hardware=fake.gpu_offer.hardware._replace(gpu_vendor="amd"))
    ours = fake.adapter(tmp_path, image="ours:1")
    offers = fake.gpu_offer, amd, fake.cpu_offer, fake.gpu_offer._replace(image="torch:2")
    machines = [launched(fake, cloud, offer) for offer in offers] + [
        launched(fake, ours, offer) for offer in offers[2:]
    ]
    images = [pod.asked["image"].split(":")[0] for pod in fake.machines]
    assert images == ["runpod/pytorch", "rocm/pytorch", "python", "torch", "ours", "torch"]
    reports = {one.cloud_id: one for one in home_region(fake, cloud).machines}  # from three pages
    assert [reports[one.cloud_id].image for one in machines] == ["", "", "", "torch:2", "", "torch:2"]
    assert fake.machines[0].asked["gpu"] == {"id": L4, "count": 1, "minCudaVersion": "12.8"}
    assert fake.machines[2].asked["cpu"] == {"id": "cpu3g", "vcpuCount": 16}


def test_the_accounts_key_is_neither_stored_nor_put_on_a_pod(fake, cloud):
    assert KEY not in json.dumps(dict(prepared(fake, cloud, idle_limit=60).resolved))


def test_stock_is_by_count_and_costs_the_same_calls_for_any_number_of_regions(fake, cloud):
    fake.api.most_gpus[H100, "EU-RO-1"], fake.api.most_gpus[L4, "EU-RO-1"] = 3, 0
    here, there = cloud.stock("eu-ro-1"), cloud.stock("us-tx-3")
    assert (here.zones, here.in_stock[H100], here.in_stock["cpu3g-16-64"]) == (("EU-RO-1",), 3, 0)
    assert L4 not in here.in_stock and there.in_stock[H100] >= 8
    assert len(fake.requests) == 5


def test_the_community_cloud_is_used_only_in_countries_that_are_named(fake, cloud, tmp_path):
    offer, zone = fake.gpu_offer._replace(region="FR"), "FR"
    assert not cloud.stock("fr").zones and "FR" not in survey(fake, cloud, regions=None).regions
    refused(try_launch(cloud, launch_request(fake, offer, zone)), "not-sold")
    for options in {"community_cloud": True}, {"regions": ["FR"]}:
        with pytest.raises(ValidationError, match=r"community cloud|add the countries"):
            fake.adapter(tmp_path, **options)

    cloud = fake.adapter(tmp_path, community_cloud=True, regions=["FR"])
    launched(fake, cloud, offer, zone=zone)
    assert (fake.machines[0].asked["cloud"], fake.machines[0].region) == ("COMMUNITY", "EU-FR-1")
    [found] = survey(fake, cloud, regions=("fr",)).regions["fr"].machines
    assert (found.zone, found.state) == ("FR", "running")
    fake.api.most_gpus[L4, "EU-FR-1"] = 0
    refused(try_launch(cloud, launch_request(fake, offer, zone)), "stock-out")


def test_an_account_stays_ours_once_its_last_pod_has_gone(fake, cloud, tmp_path):
    assert survey(fake, cloud).account is None
    machine = launched(fake, cloud)
    account = survey(fake, cloud).account
    done(cloud.terminate(machine))
    prepared(fake, fake.adapter(tmp_path))
    assert survey(fake, cloud).account == account and account and len(fake.api.templates) == 1


def test_the_new_names_of_pods_are_kept_only_while_they_exist(fake, cloud):
    first, second = launched(fake, cloud), launched(fake, cloud)
    done(cloud.relabel(replace(first, marks=replace(first.marks, fleet="old"))))
    done(cloud.terminate(first))
    done(cloud.relabel(replace(second, marks=replace(second.marks, fleet="new-2", number=7))))
    assert (seen(fake, cloud, second).marks.fleet, seen(fake, cloud, second).marks.number) == ("new-2", 7)
    assert first.cloud_id not in json.dumps(fake.api.templates)


def test_a_container_that_cannot_start_is_reported_with_its_image(fake, cloud):
    machine = launched(fake, cloud, fake.gpu_offer._replace(image="tpyo:1"))
    fake.machines[0].status = "ERROR"
    report = seen(fake, cloud, machine)
    assert report.state == "stopped" and "tpyo:1" in report.end_message


def test_a_silent_log_has_no_key_yet(fake, cloud, monkeypatch):
    machine = launched(fake, cloud)
    fake.api.logs[machine.cloud_id] = lambda: ["something else"]
    monkeypatch.setenv("RECONCILER_SSH_TIMEOUT", "0.2")
    assert not isinstance(cloud.host_key(machine), str)


def test_a_volume_is_not_deleted_from_under_a_pod(fake, cloud):
    volume = created_volume(fake, cloud)
    machine = launched(fake, cloud, volumes=(volume,))
    assert fake.machines[0].asked["mounts"]["network"][0]["path"] == home_region(fake, cloud).disks[0].device
    refused(cloud.delete_volume(volume), "busy")
    done(cloud.terminate(machine))
    done(cloud.delete_volume(volume))
    assert not fake.disks[0].exists


def test_a_volumes_size_is_kept_within_runpods_limits(fake, cloud):
    assert done(cloud.create_volume(replace(volume_request(fake), size=1))).size == 10
    assert "4096" in refused(cloud.create_volume(replace(volume_request(fake), size=5000)), "invalid")


def test_a_proxys_404_does_not_pass_for_a_pod_that_is_gone(fake, cloud, tmp_path):
    machine = launched(fake, cloud)
    with WebServer() as proxy:
        proxy.refuse_with, fake.url = 404, proxy.url
        astray = fake.adapter(tmp_path)
        assert isinstance(astray.terminate(machine), Unknown)
        assert isinstance(astray.survey(CloudQuery()), Unreadable)


def test_doctor_is_told_of_an_empty_balance(fake, cloud):
    verdicts = [cloud.check(())[0].verdict]
    fake.api.balance = 0
    verdicts.append(cloud.check(())[0].verdict)
    fake.faults.bad_credentials = True
    assert [*verdicts, cloud.check(())[0].verdict] == ["ok", "failed", "unknown"]
