"""Holds every `Cloud` to what `backends/protocol.py` promises. To add one, name its harness in HARNESSES."""

import json
import pkgutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from reconciler.backends.protocol import Cloud
from reconciler.core.clouds import quota_family
from reconciler.core.model.outcomes import Done, Refused, Unknown
from reconciler.core.model.reports import CloudQuery, RegionReport, Unreadable
from reconciler.core.model.requests import AttachRequest, MachineRef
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
from tests.testbed.cloud import HOST_KEY, PUBLIC_KEY

HARNESSES = {
    "aws": "tests.testbed.aws:AwsHarness",
    "gcp": "tests.testbed.gcp:GcpHarness",
    "memory": "tests.testbed.memory_cloud:MemoryCloud",
}


@pytest.fixture(params=HARNESSES)
def fake(request):
    with pkgutil.resolve_name(HARNESSES[request.param])() as harness:
        yield harness


@pytest.fixture
def cloud(fake, tmp_path):
    adapter = fake.adapter(tmp_path)
    assert isinstance(adapter, Cloud)
    return adapter


class TestLaunching:
    def test_a_machine_is_made_as_asked_and_found_again_by_its_marks(self, fake, cloud, tmp_path):
        fake.on_boot = lambda machine: ("127.0.0.7", HOST_KEY)
        zone = fake.zones[fake.regions[0]][1]
        request = prepared(fake, cloud, zone=zone, tags={"team": "vision"})
        report = done(cloud.launch(request))

        [machine] = fake.machines
        assert (machine.id, machine.zone, machine.spot) == (report.cloud_id, zone, False)
        assert machine.labels["team"] == "vision"
        assert PUBLIC_KEY in machine.user_data
        [found] = home_region(fake, fake.adapter(tmp_path / "fresh")).machines
        assert (found.cloud_id, found.marks, found.state) == (report.cloud_id, request.marks, "running")
        assert (found.region, found.zone) == (request.offer.region, zone)
        assert (found.instance_type, found.spot, found.reservation) == (request.offer.instance_type, False, None)
        assert found.public_ip == found.private_ip == "127.0.0.7"
        assert found.launched_at

    def test_preparing_only_adds_text_to_the_request_and_makes_nothing_that_costs(self, fake, cloud):
        request = launch_request(fake, fake.cluster_offer, cluster="big")
        ready = done(cloud.prepare(request))
        assert replace(ready, resolved=None) == request
        assert all(isinstance(value, str) for value in ready.resolved.values())
        assert not fake.machines and not fake.disks and "address" not in fake.leftovers()

    def test_a_repeat_by_another_process_reports_the_same_machine(self, fake, cloud, tmp_path):
        request = prepared(fake, cloud)
        first = done(cloud.launch(request))
        stored = replace(request, resolved=json.loads(json.dumps(dict(request.resolved))))
        assert done(fake.adapter(tmp_path / "other", ssh_user="someone").launch(stored)).cloud_id == first.cloud_id
        assert len(fake.machines) == 1

    @pytest.mark.parametrize("cluster", [None, "big"])
    def test_a_lost_reply_is_no_refusal_and_its_replay_finds_the_machine(self, fake, cloud, cluster):
        request = prepared(fake, cloud, fake.cluster_offer, cluster=cluster)
        fake.faults.lost_replies["launch"] = 1
        assert isinstance(cloud.launch(request), Unknown | Done)
        fake.faults.stocked_out_zones.add(request.zone)
        assert [done(cloud.launch(request)).cloud_id] == [machine.id for machine in fake.machines]

    def test_a_replay_makes_no_second_machine_while_listings_lag(self, fake, cloud):
        fake.faults.listing_lag = 2
        request = prepared(fake, cloud)
        machine = ref(done(cloud.launch(request)))
        assert seen(fake, cloud, machine) is None
        assert done(cloud.launch(request)).cloud_id == machine.cloud_id
        assert any(seen(fake, cloud, machine) for _ in range(3))
        assert len(fake.machines) == 1

    @pytest.mark.parametrize("by_hand", [False, True])
    def test_a_replay_does_not_bring_back_a_machine_that_is_gone(self, fake, cloud, by_hand):
        request = prepared(fake, cloud)
        machine = ref(done(cloud.launch(request)))
        if by_hand:
            fake.delete_by_hand(machine.cloud_id)
        else:
            done(cloud.terminate(machine))
        report = done(cloud.launch(request))
        assert (report.state, report.marks) == ("gone", request.marks)
        assert len(fake.machines) == 1

    def test_launches_from_many_threads_each_make_one_machine(self, fake, cloud):
        requests = [launch_request(fake) for _ in range(6)]
        with ThreadPoolExecutor(6) as pool:
            reports = [done(outcome) for outcome in pool.map(lambda each: try_launch(cloud, each), requests)]
        assert [report.marks for report in reports] == [request.marks for request in requests]
        assert sorted(report.cloud_id for report in reports) == sorted(machine.id for machine in fake.machines)

    def test_a_stock_out_is_refused_and_another_zone_still_works(self, fake, cloud):
        first, second, *_ = fake.zones[fake.regions[0]]
        fake.faults.stocked_out_zones.add(first)
        refused(try_launch(cloud, launch_request(fake, zone=first)), "stock-out")
        assert not fake.machines
        assert launched(fake, cloud, zone=second).zone == second

    def test_a_quota_is_not_a_stock_out_and_shows_in_the_stock(self, fake, cloud):
        fake.faults.no_quota.add(fake.regions[0])
        refused(try_launch(cloud, launch_request(fake)), "quota")
        assert (quota_family(fake.gpu_offer), False) in cloud.stock(fake.regions[0]).no_quota
        assert not cloud.stock(fake.regions[1]).no_quota
        assert launched(fake, cloud, fake.cpu_offer).cloud_id == fake.machines[0].id

    def test_a_throttled_launch_has_no_effect_and_its_token_still_works(self, fake, cloud):
        request = prepared(fake, cloud)
        fake.faults.throttled["launch"] = 100
        refused(cloud.launch(request), "throttled")
        assert not fake.machines
        fake.faults.throttled.clear()
        assert done(cloud.launch(request)).cloud_id == fake.machines[0].id

    @pytest.mark.parametrize("tags", [{"k" * 200: "v"}, {"reconciler-deployment": "other"}])
    def test_a_bad_tag_is_refused_and_not_dropped(self, fake, cloud, tags):
        refused(try_launch(cloud, launch_request(fake, tags=tags)), "invalid")
        refused(cloud.create_volume(volume_request(fake, tags=tags)), "invalid")
        assert not fake.machines and not fake.disks

    def test_the_host_key_is_none_until_published(self, fake, cloud):
        fake.on_boot = lambda machine: ("127.0.0.1", None)
        machine = launched(fake, cloud)
        assert cloud.host_key(machine) is None
        fake.machine(machine.cloud_id).host_key = HOST_KEY
        assert cloud.host_key(machine) == HOST_KEY


class TestSurveying:
    def test_other_peoples_machines_and_disks_are_left_out(self, fake, cloud, tmp_path):
        zone = fake.zones[fake.regions[0]][0]
        fake.add_foreign_machine(zone)
        fake.add_foreign_disk(zone)
        neighbour = fake.adapter(tmp_path / "neighbour", name="acme-2")
        launched(fake, neighbour, deployment="acme-2")
        created_volume(fake, neighbour, deployment="acme-2")
        ours = launched(fake, cloud)
        report = home_region(fake, cloud)
        assert [machine.cloud_id for machine in report.machines] == [ours.cloud_id]
        assert report.disks == ()

    def test_with_no_regions_named_every_region_is_read(self, fake, cloud):
        machine = launched(fake, cloud, fake.cpu_offer._replace(region=fake.regions[1]))
        regions = survey(fake, cloud, regions=None).regions
        assert regions[fake.regions[0]] == RegionReport()
        assert [each.cloud_id for each in regions[fake.regions[1]].machines] == [machine.cloud_id]

    def test_a_listing_that_breaks_off_makes_only_its_region_unreadable(self, fake, cloud):
        launched(fake, cloud)
        fake.faults.broken_listings.add(fake.regions[0])
        regions = survey(fake, cloud).regions
        assert isinstance(regions[fake.regions[0]], Unreadable)
        assert regions[fake.regions[1]] == RegionReport()

    def test_another_account_is_not_taken_for_an_empty_one(self, fake, cloud):
        launched(fake, cloud)
        account = survey(fake, cloud).account
        fake.faults.other_account = True
        report = cloud.survey(CloudQuery(fake.regions))
        assert isinstance(report, Unreadable) or report.account != account

    def test_bad_credentials_raise_nothing(self, fake, cloud):
        request, machine, volume = prepared(fake, cloud), launched(fake, cloud), created_volume(fake, cloud)
        attachment = AttachRequest(volume, machine)
        fake.faults.bad_credentials = True
        for report in cloud.survey(CloudQuery(fake.regions)), cloud.stock(fake.regions[1]), cloud.host_key(machine):
            assert isinstance(report, Unreadable) and report.cause == "credentials"
        for outcome in (
            cloud.prepare(launch_request(fake, fake.cpu_offer._replace(region=fake.regions[1]))),
            cloud.launch(request),
            cloud.terminate(machine),
            cloud.relabel(machine),
            cloud.create_volume(volume_request(fake)),
            cloud.grow_volume(replace(volume, size=30)),
            cloud.relabel_volume(volume),
            cloud.delete_volume(volume),
            cloud.attach(attachment),
            cloud.detach(attachment),
            cloud.clean_up(fake.regions[0], everything=True),
        ):
            refused(outcome, "denied")

    def test_reading_changes_nothing(self, fake, cloud):
        machine = launched(fake, cloud)
        reservation = fake.add_reservation(fake.gpu_offer, machine.zone)
        fake.requests.clear()
        survey(fake, cloud, regions=None, reservations=(reservation,))
        cloud.host_key(machine)
        assert set(cloud.stock(machine.region).zones) == set(fake.zones[machine.region])
        assert fake.requests and not any(request.writes for request in fake.requests)


class TestEnding:
    def test_terminating_can_be_repeated(self, fake, cloud):
        machine = launched(fake, cloud)
        done(cloud.terminate(machine))
        done(cloud.terminate(machine))
        assert not fake.live_machines
        report = seen(fake, cloud, machine)
        assert report is None or report.state in ("ending", "gone")

    def test_a_machine_deleted_by_hand_is_terminated_already(self, fake, cloud):
        machine = launched(fake, cloud)
        fake.delete_by_hand(machine.cloud_id)
        assert seen(fake, cloud, machine) is None
        done(cloud.terminate(machine))

    def test_a_failed_termination_is_not_done(self, fake, cloud):
        machine = launched(fake, cloud)
        fake.faults.failing_terminate = True
        assert isinstance(cloud.terminate(machine), Unknown)
        assert seen(fake, cloud, machine).state == "running"

    @pytest.mark.parametrize("labels", [None, {"reconciler-deployment": "acme-2", "reconciler-token": "a" * 32}])
    def test_a_machine_without_our_marks_is_neither_terminated_nor_relabelled(self, fake, cloud, labels):
        request = launch_request(fake)
        stranger = fake.add_foreign_machine(request.zone, labels)
        machine = MachineRef(request.offer.region, request.zone, stranger, request.marks)
        refused(cloud.relabel(machine), "invalid")
        refused(cloud.terminate(machine), "invalid")
        assert fake.machine(stranger).alive
        assert seen(fake, cloud, machine) is None

    def test_an_interrupted_spot_machine_never_reads_as_running(self, fake, cloud):
        machine = launched(fake, cloud, fake.gpu_offer._replace(spot=True))
        assert fake.machines[0].spot and seen(fake, cloud, machine).spot
        fake.interrupt(machine.cloud_id)
        report = seen(fake, cloud, machine)
        assert report is None or (report.state != "running" and report.end_cause == "interrupted")
        done(cloud.terminate(machine))
        assert not fake.live_machines

    def test_a_machine_that_shut_itself_down_says_so(self, fake, cloud):
        machine = launched(fake, cloud)
        fake.shut_down(machine.cloud_id)
        report = seen(fake, cloud, machine)
        assert report.state in ("stopped", "gone") and report.end_cause == "shut-down"
        done(cloud.terminate(machine))
        assert not fake.live_machines

    def test_relabelling_changes_the_marks_and_keeps_the_users_tags(self, fake, cloud):
        machine = launched(fake, cloud, tags={"team": "vision"})
        renamed = replace(machine, marks=replace(machine.marks, fleet="renamed", number=0))
        done(cloud.relabel(renamed))
        assert seen(fake, cloud, machine).marks == renamed.marks
        assert fake.machines[0].labels["team"] == "vision"


class TestReservations:
    def test_a_launch_lands_in_the_targeted_reservation_that_it_names_and_only_then(self, fake, cloud):
        zone = fake.zones[fake.regions[0]][1]
        name = fake.add_reservation(fake.gpu_offer, zone, count=2)
        launched(fake, cloud, zone=zone)
        machine = launched(fake, cloud, zone=zone, reservation=name)
        assert [each.reservation for each in fake.machines] == [None, name]
        assert seen(fake, cloud, machine).reservation == name
        report = survey(fake, cloud, reservations=(name,)).reservations[name]
        assert (report.state, report.region, report.zone, report.free) == ("active", fake.regions[0], zone, 1)
        assert report.instance_type == fake.gpu_offer.instance_type

    def test_a_full_reservation_is_refused_but_its_last_machine_can_be_replayed(self, fake, cloud):
        name = fake.add_reservation(fake.gpu_offer, fake.zones[fake.regions[0]][0])
        first, second = (prepared(fake, cloud, reservation=name) for _ in range(2))
        machine = done(cloud.launch(first))
        refused(cloud.launch(second), "reservation")
        assert done(cloud.launch(first)).cloud_id == machine.cloud_id
        assert len(fake.machines) == 1

    def test_a_reservation_that_does_not_fit_is_never_dropped(self, fake, cloud):
        zone, elsewhere, *_ = fake.zones[fake.regions[0]]
        name = fake.add_reservation(fake.gpu_offer, zone)
        for request in (
            launch_request(fake, reservation=name[:-3] + "fff"),
            launch_request(fake, zone=elsewhere, reservation=name),
            launch_request(fake, fake.cpu_offer, reservation=name),
            launch_request(fake, fake.gpu_offer._replace(spot=True), reservation=name),
        ):
            refused(try_launch(cloud, request), "reservation")
        assert not fake.machines

    def test_a_reservation_that_is_nowhere_is_missing(self, fake, cloud):
        name = fake.add_reservation(fake.gpu_offer, fake.zones[fake.regions[0]][0])[:-3] + "fff"
        assert survey(fake, cloud, reservations=(name,)).reservations[name].state == "missing"


class TestCleaningUp:
    def test_one_cluster_shares_a_placement_group_with_no_other_machine(self, fake, cloud):
        for cluster in "a", "a", "b", None:
            launched(fake, cloud, fake.cluster_offer, cluster=cluster)
        first, second, other, alone = (machine.placement_group for machine in fake.machines)
        assert first and other and first == second != other and alone is None

    def test_only_what_is_unused_goes_and_network_rules_go_last(self, fake, cloud):
        machine = launched(fake, cloud, fake.cluster_offer, cluster="big")
        in_use = fake.leftovers()
        done(cloud.clean_up(machine.region, everything=False))
        assert fake.leftovers() == in_use and "placement-group" in in_use
        done(cloud.terminate(machine))
        done(cloud.clean_up(machine.region, everything=False))
        assert set(fake.leftovers()) == {"network-rule"}
        done(cloud.clean_up(machine.region, everything=True))
        done(cloud.clean_up(machine.region, everything=True))
        assert fake.leftovers() == []

    def test_what_was_removed_is_made_again_for_the_next_launch(self, fake, cloud):
        done(cloud.terminate(launched(fake, cloud, fake.cluster_offer, cluster="big")))
        done(cloud.clean_up(fake.regions[0], everything=True))
        launched(fake, cloud, fake.cluster_offer, cluster="big")
        assert {"network-rule", "placement-group"} <= set(fake.leftovers())

    def test_volumes_and_another_deployments_things_stay(self, fake, cloud, tmp_path):
        neighbour = fake.adapter(tmp_path / "neighbour", name="acme-2")
        prepared(fake, neighbour, fake.cluster_offer, deployment="acme-2", cluster="big")
        theirs = fake.leftovers()
        created_volume(fake, cloud)
        prepared(fake, cloud, fake.cluster_offer, cluster="big")
        done(cloud.clean_up(fake.regions[0], everything=True))
        assert fake.leftovers() == theirs and fake.disks[0].exists


class TestVolumes:
    def test_one_token_makes_one_disk_even_if_the_reply_is_lost(self, fake, cloud):
        volume = volume_request(fake, tags={"team": "vision"})
        fake.faults.lost_replies["create_volume"] = 1
        assert not isinstance(cloud.create_volume(volume), Refused)
        report = done(cloud.create_volume(volume))
        [disk] = fake.disks
        assert (disk.id, disk.zone, disk.size, disk.labels["team"]) == (report.cloud_id, volume.zone, 20, "vision")
        [found] = home_region(fake, cloud).disks
        assert (found.cloud_id, found.name, found.token, found.state) == (disk.id, "data", volume.token, "available")

    def test_a_disk_grows_and_never_shrinks(self, fake, cloud):
        volume = created_volume(fake, cloud)
        for _ in range(2):
            done(cloud.grow_volume(replace(volume, size=50)))
        cloud.grow_volume(replace(volume, size=10))
        assert [disk.size for disk in home_region(fake, cloud).disks] == [50]

    def test_a_renamed_volume_keeps_its_disk(self, fake, cloud):
        volume = created_volume(fake, cloud)
        done(cloud.relabel_volume(replace(volume, name="corpus")))
        assert [(disk.cloud_id, disk.name) for disk in home_region(fake, cloud).disks] == [(volume.cloud_id, "corpus")]

    def test_attaching_and_detaching_can_be_repeated(self, fake, cloud):
        request = AttachRequest(created_volume(fake, cloud), launched(fake, cloud))
        fake.faults.lost_replies.update(attach=1, detach=1)
        assert not isinstance(cloud.attach(request), Refused)
        assert done(cloud.attach(request)).state in ("attaching", "attached")
        [disk] = home_region(fake, cloud).disks
        assert (disk.state, disk.attached_to) == ("attached", request.machine.cloud_id)
        assert disk.device == fake.disks[0].device != ""
        assert not isinstance(cloud.detach(request), Refused)
        assert done(cloud.detach(request)).state in ("detaching", "available")
        assert [(disk.state, disk.attached_to) for disk in home_region(fake, cloud).disks] == [("available", None)]

    def test_a_disk_in_use_is_not_given_to_taken_from_or_deleted_under_another_machine(self, fake, cloud):
        volume, holder, other = created_volume(fake, cloud), launched(fake, cloud), launched(fake, cloud)
        done(cloud.attach(AttachRequest(volume, holder)))
        refused(cloud.attach(AttachRequest(volume, other)), "busy")
        done(cloud.detach(AttachRequest(volume, other)))
        refused(cloud.delete_volume(volume), "busy")
        assert fake.disks[0].attached_to == holder.cloud_id

    def test_a_disk_does_not_attach_across_zones(self, fake, cloud):
        machine = launched(fake, cloud, zone=fake.zones[fake.regions[0]][1])
        refused(cloud.attach(AttachRequest(created_volume(fake, cloud), machine)), "invalid")
        assert fake.disks[0].attached_to is None

    def test_a_stuck_detach_never_reads_as_available(self, fake, cloud):
        request = AttachRequest(created_volume(fake, cloud), launched(fake, cloud))
        done(cloud.attach(request))
        fake.faults.stuck_detach = True
        assert done(cloud.detach(request)).state == "detaching"
        [disk] = home_region(fake, cloud).disks
        assert disk.state in ("attached", "detaching") and disk.attached_to == request.machine.cloud_id
        fake.faults.stuck_detach = False
        done(cloud.detach(request))
        assert [disk.state for disk in home_region(fake, cloud).disks] == ["available"]

    def test_a_disk_outlives_its_machine(self, fake, cloud):
        request = AttachRequest(created_volume(fake, cloud), launched(fake, cloud))
        done(cloud.attach(request))
        done(cloud.terminate(request.machine))
        assert done(cloud.detach(request)).state == "available"
        assert [disk.state for disk in home_region(fake, cloud).disks] == ["available"]

    def test_deleting_can_be_repeated(self, fake, cloud):
        volume = created_volume(fake, cloud)
        done(cloud.delete_volume(volume))
        done(cloud.delete_volume(volume))
        assert not fake.disks[0].exists and home_region(fake, cloud).disks == ()

    def test_an_external_disk_can_be_used_but_not_marked_or_deleted(self, fake, cloud):
        machine = launched(fake, cloud)
        external = fake.add_foreign_disk(machine.zone, size=30)
        asked = ((machine.region, external), (machine.region, external[:-3] + "fff"))
        [disk] = home_region(fake, cloud, external_disks=asked).disks
        assert (disk.cloud_id, disk.name, disk.zone, disk.size) == (external, None, machine.zone, 30)
        volume = volume_request(fake, cloud_id=external)
        refused(cloud.relabel_volume(volume), "invalid")
        refused(cloud.delete_volume(volume), "invalid")
        done(cloud.attach(AttachRequest(volume, machine)))
        assert fake.disk(external).attached_to == machine.cloud_id
