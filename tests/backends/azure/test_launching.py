"""Launches that fail half-way, roles, clusters and the user's own network."""

from dataclasses import replace

from reconciler.core.model.outcomes import Unknown
from tests.backends.cloud_calls import done, launch_request, launched, prepared, ref, refused, seen, try_launch


def test_a_machine_that_fails_once_accepted_is_reported_for_termination_and_leaves_nothing(fake, cloud):
    fake.failures, fake.leaves_parts = ["ZonalAllocationFailed", "OSProvisioningInternalError"], True
    no_room, broken = (done(cloud.launch(prepared(fake, cloud))) for _ in range(2))
    assert (no_room.state, no_room.end_cause) == ("stopped", "no-capacity")
    assert (broken.state, broken.end_cause) == ("stopped", None) and "OSProvisioning" in broken.end_message
    assert seen(fake, cloud, no_room).end_cause == "no-capacity"
    kept = launched(fake, cloud)
    for report in no_room, broken:
        done(cloud.terminate(ref(report)))
    assert {"address", "boot-disk", "interface", "role"} <= set(fake.leftovers())
    done(cloud.clean_up(kept.region, everything=False))
    assert set(fake.leftovers()) == {"network-rule"} and seen(fake, cloud, kept).public_ip
    assert len(fake.arm.all("roleAssignments")) == len(fake.arm.all("disks")) == 1
    refused(cloud.clean_up(kept.region, everything=True), "busy")


def test_a_new_machine_passes_through_stopped_and_a_deleted_one_takes_a_while(fake, cloud):
    fake.slow = True
    report = done(cloud.launch(prepared(fake, cloud)))
    assert report.state == seen(fake, cloud, report).state == "booting"
    done(cloud.terminate(ref(report)))
    assert seen(fake, cloud, report).state == "ending"


def test_a_power_state_that_is_older_than_the_listing_does_not_end_a_new_machine(fake, cloud):
    fake.slow = True
    report = done(cloud.launch(prepared(fake, cloud)))
    fake.resource(report.cloud_id)["properties"]["provisioningState"] = "Succeeded"
    assert seen(fake, cloud, report).state == "booting"


def test_a_create_that_races_another_changes_nothing(fake, cloud, error):
    request = prepared(fake, cloud)
    first = done(cloud.launch(request))
    fake.errors["get_machine"] = [error(404, "ResourceNotFound") for _ in range(3)]
    assert isinstance(cloud.launch(request), Unknown)
    assert done(cloud.launch(request)).cloud_id == first.cloud_id
    assert len(fake.calls("launch")) == 3 and len(fake.machines) == 1


def test_without_the_right_to_assign_roles_nothing_is_launched_unless_self_shutdown_is_off(fake, cloud, tmp_path):
    fake.not_actions = ["Microsoft.Authorization/*/Write"]
    assert "self_shutdown to false" in refused(cloud.prepare(launch_request(fake)), "denied")
    machine = launched(fake, fake.adapter(tmp_path, self_shutdown=False))
    assert "identity" not in fake.resource(machine.cloud_id) and "end-machine" not in fake.machines[0].user_data


def test_a_role_that_is_late_is_tried_again_and_one_that_is_denied_or_too_late_ends_the_machine(fake, cloud, error):
    late, denied, too_late = (prepared(fake, cloud) for _ in range(3))
    fake.errors["assign_role"] = [error(400, "PrincipalNotFound")]
    assert isinstance(cloud.launch(late), Unknown)
    machine = fake.resource(done(cloud.launch(late)).cloud_id)
    assert [role["properties"]["scope"] for role in fake.arm.all("roleAssignments")] == [machine["id"]]

    fake.errors["assign_role"] = [error(403, "AuthorizationFailed"), error(503, "Down"), error(503, "Down")]
    report = done(cloud.launch(denied))
    assert report.state == "stopped" and "self_shutdown to false" in report.end_message
    assert isinstance(cloud.launch(too_late), Unknown)
    fake.resource(fake.machines[-1].id)["properties"]["timeCreated"] = "2020-01-01T00:00:00.1234567+00:00"
    assert done(cloud.launch(too_late)).state == "stopped"


def test_refusals_are_told_apart(fake, cloud, error):
    request = prepared(fake, cloud)
    fake.faults.stock_outs = 1
    refused(cloud.launch(request), "stock-out")
    fake.errors["get_machine"] = [error(502, "BadGateway")]
    refused(cloud.launch(request), "unavailable")
    fake.state = "Disabled"
    refused(cloud.launch(request), "balance")
    fake.restricted.add((fake.regions[1], request.offer.instance_type))
    refused(cloud.prepare(launch_request(fake, request.offer._replace(region=fake.regions[1]))), "not-sold")
    assert "shorten" in refused(cloud.prepare(launch_request(fake, setup="true\n" * 9000)), "invalid")
    assert not fake.machines


def test_an_empty_ssh_from_never_means_anywhere(fake, tmp_path):
    assert "ssh_from" in refused(fake.adapter(tmp_path, ssh_from=[]).prepare(launch_request(fake)), "invalid")
    assert not fake.arm.all("networkSecurityGroups")


def test_a_cluster_with_infiniband_shares_an_availability_set_unless_it_is_spot(fake, cloud):
    on_demand = launched(fake, cloud, fake.cluster_offer, cluster="big")
    spot = launched(fake, cloud, fake.cluster_offer._replace(spot=True), cluster="cheap", max_price=12.3456789)
    assert "availabilitySet" in fake.resource(on_demand.cloud_id)["properties"]
    assert fake.resource(spot.cloud_id)["properties"]["billingProfile"] == {"maxPrice": 12.34568}


def test_a_cluster_that_its_quota_cannot_hold_is_refused_whole(fake, cloud):
    fake.quotas["Standard NDASv4_A100 Family"] = 200
    launched(fake, cloud, fake.cluster_offer)
    outcome = cloud.prepare(launch_request(fake, fake.cluster_offer, cluster="big", together=2))
    assert "NDASv4_A100" in refused(outcome, "quota") and outcome.room == 1


def test_a_machine_goes_to_the_zone_of_its_reservation_and_joins_no_group(fake, cloud):
    name = fake.add_reservation(fake.cluster_offer, fake.regions[0], zones=["2"])
    machine = launched(fake, cloud, fake.cluster_offer, reservation=name, cluster="big")
    assert fake.resource(machine.cloud_id)["zones"] == ["2"] and fake.machines[0].placement_group is None


def test_the_users_network_identity_and_image_are_used_and_left_alone(fake, tmp_path):
    here, there = fake.regions
    network = fake.add_network(here, "GatewaySubnet", "first", "second")
    options = {"public_ips": False, "vm_managed_identity": "shared/reader", "image": "/CommunityGalleries/a/Images/b"}
    cloud = fake.adapter(tmp_path, vpc_ids={here: network}, ssh_from=["10.0.0.0/8", "10.1.2.3", "::/0"], **options)
    request = prepared(fake, cloud)
    machine = ref(done(cloud.launch(request)))
    shown, report = fake.resource(machine.cloud_id), seen(fake, cloud, machine)
    assert request.resolved["subnet"].endswith("/first") and report.private_ip and not report.public_ip
    assert shown["identity"]["type"] == "SystemAssigned, UserAssigned"
    assert shown["properties"]["storageProfile"]["imageReference"] == {"communityGalleryImageId": options["image"]}
    assert cloud.stock(there).zones == () and "vpc_ids" in cloud.stock(there).message
    elsewhere = replace(request, offer=request.offer._replace(region=there), resolved=None)
    refused(try_launch(cloud, elsewhere), "invalid")
    chosen = fake.adapter(tmp_path, subnet_ids={here: f"{network}/second"})
    assert prepared(fake, chosen).resolved["subnet"].endswith("/second")
    done(cloud.terminate(machine))
    done(cloud.clean_up(here, everything=True))
    assert fake.leftovers() == [] and len(fake.arm.all("virtualNetworks")) == 1
