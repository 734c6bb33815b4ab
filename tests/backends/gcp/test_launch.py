"""Launching on GCP: replays, operations and errors."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from google.cloud import compute_v1

from reconciler.backends.gcp import names
from reconciler.backends.gcp.api import Patience
from reconciler.backends.gcp.cloud import GcpCloud
from reconciler.backends.gcp.connection import ENDPOINT_VARIABLE
from reconciler.core.model.machines import Hardware
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import RegionReport, Unreadable
from reconciler.core.model.requests import MachineRef
from tests.backends.cloud_calls import done, launch_request, launched, prepared, refused, seen, survey, try_launch
from tests.testbed.gcp.harness import OTHER_PROJECT, PROJECT, offer
from tests.testbed.gcp.wire import ApiError, check_message

UNAVAILABLE = ApiError(503, "backendError", "Try again")


class TestReplays:
    @pytest.fixture(autouse=True)
    def request_ids_are_forgotten(self, fake):
        fake.store.honours_request_ids = False

    def test_a_running_insert_is_unknown_and_is_not_sent_again(self, fake, cloud):
        request = prepared(fake, cloud)
        fake.store.held.add("insert")
        assert isinstance(cloud.launch(request), Unknown)
        assert isinstance(cloud.launch(request), Unknown)
        fake.store.held.clear()
        assert done(cloud.launch(request)).state == "running"
        assert len(fake.calls("instances.insert")) == 1

    def test_a_failed_insert_stays_failed_though_capacity_returns(self, fake, cloud):
        request = prepared(fake, cloud)
        fake.faults.stock_outs, fake.faults.lost_replies["launch"] = 1, 1
        assert isinstance(cloud.launch(request), Unknown)
        refused(cloud.launch(request), "stock-out")
        assert not fake.machines

    def test_a_machine_that_was_taken_away_is_not_made_again(self, fake, cloud):
        request = prepared(fake, cloud, fake.gpu_offer._replace(spot=True))
        fake.interrupt(done(cloud.launch(request)).cloud_id)
        report = done(cloud.launch(request))
        assert (report.state, report.end_cause, report.marks) == ("gone", "interrupted", request.marks)
        assert len(fake.machines) == 1

    def test_a_machine_is_found_by_name_once_its_operation_is_forgotten(self, fake, cloud):
        request = prepared(fake, cloud, reservation=fake.add_reservation(fake.gpu_offer, "us-central1-a"))
        first = done(cloud.launch(request))
        fake.forget_operations()
        assert done(cloud.launch(request)) == first

    def test_a_conflict_is_adopted_if_the_machine_is_ours(self, fake, cloud):
        request = prepared(fake, cloud)
        first = done(cloud.launch(request))
        fake.forget_operations()
        fake.errors["instances.get"] = [ApiError(404, "notFound", "Not yet")]
        assert done(cloud.launch(request)) == first
        assert len(fake.calls("instances.insert")) == 2

    def test_a_strangers_machine_of_the_same_name_is_not_adopted(self, fake, cloud):
        request = prepared(fake, cloud)
        fake.add_foreign_machine(request.zone, name=names.machine_name("acme", request.marks.token))
        fake.errors["instances.get"] = [ApiError(404, "notFound", "Not yet")]
        for _ in range(2):
            assert "lacks this deployment's marks" in refused(cloud.launch(request), "invalid")

    def test_racing_sends_of_one_request_make_one_machine(self, fake, cloud):
        request = prepared(fake, cloud)
        fake.store.held.add("insert")
        with ThreadPoolExecutor(4) as pool:
            assert all(isinstance(outcome, Unknown) for outcome in pool.map(cloud.launch, [request] * 4))
        fake.store.held.clear()
        assert [done(cloud.launch(request)).cloud_id] == [machine.id for machine in fake.machines]

    def test_a_replay_is_the_same_call_whatever_has_changed_since(self, fake, cloud, tmp_path):
        request = prepared(fake, cloud, fake.cpu_offer)
        fake.errors["instances.insert"] = [UNAVAILABLE]
        assert isinstance(cloud.launch(request), Unknown)
        fake.add_image("newer", "ubuntu-2404-lts-amd64", "ubuntu-os-cloud")
        done(fake.adapter(tmp_path, public_ips=False, ssh_user="other").launch(request))
        first, second = fake.calls("instances.insert")
        assert first.params == second.params and first.params["requestId"]


class TestDoubt:
    @pytest.mark.parametrize("error", [UNAVAILABLE, ConnectionAbortedError()])
    def test_an_insert_with_no_clear_answer_is_unknown_and_sent_once(self, fake, cloud, error):
        fake.errors["instances.insert"] = [error]
        assert isinstance(try_launch(cloud, launch_request(fake)), Unknown)
        assert len(fake.calls("instances.insert")) == 1

    def test_an_insert_that_outlasts_our_timeout_is_unknown(self, fake, cloud, tmp_path, monkeypatch):
        request, given_up = prepared(fake, cloud), threading.Event()
        boot = fake.on_boot
        fake.on_boot = lambda machine: given_up.wait(60) and boot(machine)
        monkeypatch.setenv(ENDPOINT_VARIABLE, fake.environment()[ENDPOINT_VARIABLE])
        assert isinstance(GcpCloud(fake.context(tmp_path), Patience(call=0.5)).launch(request), Unknown)
        given_up.set()
        assert [done(cloud.launch(request)).cloud_id] == [machine.id for machine in fake.machines]

    def test_losing_sight_of_an_accepted_insert_is_no_refusal(self, fake, cloud):
        fake.denied.add("compute.zoneOperations.get")
        assert isinstance(try_launch(cloud, launch_request(fake)), Unknown)

    def test_failing_to_read_a_new_machine_back_is_no_refusal(self, fake, cloud):
        fake.errors["instances.get"] = [ApiError(404, "notFound", "None"), ApiError(403, "forbidden", "No")]
        assert isinstance(try_launch(cloud, launch_request(fake)), Unknown)
        assert len(fake.machines) == 1

    def test_a_machine_still_being_inserted_is_not_terminated_already(self, fake, cloud):
        request = prepared(fake, cloud)
        fake.store.held.add("insert")
        cloud.launch(request)
        name = names.machine_name("acme", request.marks.token)
        machine = MachineRef(request.offer.region, request.zone, name, request.marks)
        refused(cloud.terminate(machine), "busy")
        fake.store.held.clear()
        done(cloud.terminate(machine))
        assert fake.machines and not fake.live_machines and not fake.store.all("disks")


class TestErrors:
    @pytest.mark.parametrize(
        ("error", "kind"),
        [
            (ApiError(503, "zoneResourcePoolExhaustedWithDetails", "Not enough"), "stock-out"),
            (ApiError(400, "unsupportedOperation", "Instance failed to start: preempted"), "stock-out"),
            (ApiError(403, "resourceOperationRateExceeded", "Too frequent"), "stock-out"),
            (ApiError(403, "quotaExceeded", "Quota 'NVIDIA_T4_GPUS' exceeded"), "quota"),
            (ApiError(400, "unsupportedOperation", "Something else"), "invalid"),
            (ApiError(503, "somethingNew", "Never\nseen"), "invalid"),
        ],
    )
    def test_a_failed_operation_is_sorted_by_its_code(self, fake, cloud, error, kind):
        request = prepared(fake, cloud)
        fake.store.failing["insert"] = error
        outcome = cloud.launch(request)
        assert " ".join(error.message.split()) in refused(outcome, kind)
        assert not outcome.everywhere

    @pytest.mark.parametrize(
        ("error", "kind"),
        [
            (ApiError(403, "quotaExceeded", "Quota 'CPUS' exceeded"), "quota"),
            (ApiError(403, "rateLimitExceeded", "Slow down"), "throttled"),
            (ApiError(429, "other", "Slow down"), "throttled"),
            (ApiError(403, "forbidden", "Required 'compute.instances.create' permission"), "denied"),
            (ApiError(503, "ZONE_RESOURCE_POOL_EXHAUSTED", "Not enough"), "stock-out"),
            (ApiError(400, "somethingNew", "Field: wrong"), "invalid"),
        ],
    )
    def test_a_refused_request_is_sorted_by_its_code(self, fake, cloud, error, kind):
        fake.errors["instances.insert"] = [error] * (99 if kind == "throttled" else 1)
        assert refused(try_launch(cloud, launch_request(fake)), kind) == f"{error.message} ({error.reason})"

    def test_the_global_gpu_quota_applies_everywhere(self, fake, cloud):
        request = prepared(fake, cloud)
        fake.store.failing["insert"] = ApiError(403, "quotaExceeded", "Quota 'GPUS_ALL_REGIONS' exceeded.")
        assert cloud.launch(request).everywhere

    def test_a_type_that_the_zone_lacks_is_not_sold(self, fake, cloud):
        refused(try_launch(cloud, launch_request(fake, offer(1, "m1-ultramem-40", Hardware(40, 961)))), "not-sold")

    def test_an_unprepared_launch_is_refused(self, fake, cloud):
        refused(cloud.launch(launch_request(fake)), "invalid")
        refused(cloud.prepare(replace(launch_request(fake), zone=None)), "invalid")


class TestReservations:
    def test_a_shared_reservation_is_named_with_its_owner(self, fake, cloud):
        written = fake.add_reservation(fake.gpu_offer, "us-central1-b", name="pool", owner=OTHER_PROJECT)
        report = survey(fake, cloud, reservations=(written,)).reservations[written]
        assert (report.state, report.zone, report.gpu_count, report.gpu_name) == ("active", "us-central1-b", 1, "T4")
        machine = launched(fake, cloud, zone=report.zone, reservation=written)
        assert fake.machines[0].reservation == seen(fake, cloud, machine).reservation == "pool"

    def test_a_reservations_details_are_copied_and_its_policy_replaces_ours(self, fake, cloud):
        policy = f"projects/{PROJECT}/regions/us-central1/resourcePolicies/theirs"
        fake.store.add(policy)
        name = fake.add_reservation(
            fake.cluster_offer,
            "us-central1-a",
            properties={"localSsds": [{"interface": "NVME"}] * 2, "minCpuPlatform": "Intel Sapphire Rapids"},
            resourcePolicies={"placement": policy},
            deploymentType="DENSE",
        )
        launched(fake, cloud, fake.cluster_offer, reservation=name, cluster="big")
        assert (fake.machines[0].reservation, fake.machines[0].placement_group) == (name, "theirs")
        assert not fake.calls("resourcePolicies.insert")

    def test_a_reservation_of_other_gpus_is_refused(self, fake, cloud):
        two = fake.gpu_offer._replace(hardware=fake.gpu_offer.hardware._replace(gpu_count=2))
        name = fake.add_reservation(two, "us-central1-a")
        assert "2 T4" in refused(cloud.prepare(launch_request(fake, reservation=name)), "reservation")

    @pytest.mark.parametrize(
        ("fields", "state"),
        [
            ({"specificReservationRequired": False}, "unusable"),
            ({"specificReservation": {}}, "unusable"),
            ({"status": "INVALID"}, "unusable"),
            ({"status": "CREATING"}, "scheduled"),
            ({"status": "DELETING"}, "expired"),
        ],
    )
    def test_one_that_cannot_be_used_says_why(self, fake, cloud, fields, state):
        name = fake.add_reservation(fake.gpu_offer, "us-central1-a", **fields)
        report = survey(fake, cloud, reservations=(name,)).reservations[name]
        assert report.state == state and report.message
        assert report.message in refused(cloud.prepare(launch_request(fake, reservation=name)), "reservation")

    def test_of_several_with_one_name_the_one_with_room_is_reported(self, fake, cloud):
        for zone in "us-central1-a", "us-central1-b":
            fake.add_reservation(fake.gpu_offer, zone, name="pool", deleteAtTime="2030-01-01T00:00:00-08:00")
        launched(fake, cloud, reservation="pool")
        report = survey(fake, cloud, reservations=("pool",)).reservations["pool"]
        assert (report.zone, report.free, report.ends_at) == ("us-central1-b", 1, 1893484800)

    def test_one_that_may_be_in_an_unreachable_zone_is_not_missing(self, fake, cloud):
        fake.odd_pages["reservations"] = [{"unreachables": ["zones/us-central1-b"]}]
        report = survey(fake, cloud, reservations=("pool", 'x" OR name = "y'))
        assert isinstance(report.reservations["pool"], Unreadable)
        assert report.reservations['x" OR name = "y'].state == "missing"
        assert report.regions["us-central1"] == RegionReport()


@pytest.mark.parametrize("body", [{"machineTyp": "x"}, {"scheduling": {"provisioningModel": "CHEAP"}}])
def test_the_fake_rejects_what_the_sdks_types_do_not_have(body):
    with pytest.raises(ApiError):
        check_message(compute_v1.Instance, body)
