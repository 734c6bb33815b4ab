"""What the AWS adapter must do beyond the contract that every cloud keeps."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from reconciler.backends.aws import api, create
from reconciler.backends.aws.host_keys import find_host_key
from reconciler.backends.aws.reservations import reservation_report
from reconciler.core.model.machines import Hardware
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import CloudQuery, Unreadable
from reconciler.core.model.requests import AttachRequest
from tests.backends.cloud_calls import (
    created_volume,
    done,
    home_region,
    launch_request,
    launched,
    prepared,
    refused,
    seen,
    survey,
    try_launch,
)
from tests.testbed.aws import AwsHarness
from tests.testbed.aws.wire import AwsError, RawAnswer
from tests.testbed.cloud import HOST_KEY

EAST, ZONE = "us-east-1", "us-east-1a"


@pytest.fixture
def fake(monkeypatch):
    monkeypatch.setattr(api, "LAG_PAUSES", (0, 0))
    with AwsHarness() as harness:
        yield harness


@pytest.fixture
def cloud(fake, tmp_path):
    return fake.adapter(tmp_path)


def offer(instance_type, **hardware):
    return AwsHarness.cpu_offer._replace(instance_type=instance_type, hardware=Hardware(4, 16, **hardware))


def last_launch(fake):
    return fake.calls("RunInstances")[-1]


class TestTheLaunchCall:
    def test_it_carries_the_token_the_marks_and_the_safety_settings(self, fake, tmp_path):
        cloud = fake.adapter(tmp_path, instance_profile="trainer")
        machine = launched(fake, cloud, fake.gpu_offer._replace(spot=True), disk=10, tags={"note": "a <b> & c"})
        call = last_launch(fake)
        assert call["ClientToken"] == machine.marks.token
        assert call["MetadataOptions"]["HttpTokens"] == "required"
        assert call["IamInstanceProfile"] == {"Name": "trainer"}
        assert call["InstanceMarketOptions"]["SpotOptions"]["SpotInstanceType"] == "one-time"
        assert call["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"] == 75
        tagged = {each["ResourceType"]: each["Tags"] for each in call["TagSpecifications"]}
        assert tagged.keys() == {"instance", "volume", "network-interface", "spot-instances-request"}
        assert all({"Key": "note", "Value": "a <b> & c"} in tags for tags in tagged.values())

    def test_errors_are_sorted_by_code_and_the_sdk_never_repeats_the_call(self, fake, cloud):
        request = prepared(fake, cloud)
        refusals = [
            ("InsufficientInstanceCapacity", 500, "stock-out"),
            ("InsufficientFreeAddressesInSubnet", 400, "stock-out"),
            ("Unsupported", 400, "not-sold"),
            ("MaxSpotInstanceCountExceeded", 400, "quota"),
            ("RequestLimitExceeded", 503, "throttled"),
            ("UnauthorizedOperation", 403, "denied"),
            ("SomethingNew", 400, "invalid"),
        ]
        doubts = [AwsError("SomethingNew", status=500), RawAnswer(), RawAnswer(403, "no"), RawAnswer(200, "<html/>")]
        for code, status, kind in refusals:
            fake.before["RunInstances"].append(AwsError(code, "in\nwords", status))
            assert f"{code}: in words" in refused(cloud.launch(request), kind)
        for doubt in doubts:
            fake.before["RunInstances"].append(doubt)
            assert isinstance(cloud.launch(request), Unknown)
        assert len(fake.calls("RunInstances")) == len(refusals) + len(doubts)

    def test_a_refused_replay_of_a_launch_that_worked_is_no_refusal(self, fake, cloud):
        request = prepared(fake, cloud)
        machine = done(cloud.launch(request))
        fake.before["RunInstances"] += [AwsError("InvalidAMIID.NotFound")] * 2
        assert done(cloud.launch(request)).cloud_id == machine.cloud_id
        fake.faults.broken_listings.add(EAST)
        assert isinstance(cloud.launch(request), Unknown)

    def test_a_token_used_with_other_parameters_is_unknown_until_its_machine_is_listed(self, fake, cloud):
        fake.faults.listing_lag = 1
        request = prepared(fake, cloud)
        machine = done(cloud.launch(request))
        changed = replace(request, tags={"new": "tag"})
        assert isinstance(cloud.launch(changed), Unknown)
        survey(fake, cloud)
        assert done(cloud.launch(changed)).cloud_id == machine.cloud_id

    def test_a_group_too_new_to_be_known_is_waited_for(self, fake, cloud):
        fake.before["RunInstances"].append(AwsError("InvalidGroup.NotFound"))
        assert launched(fake, cloud).cloud_id == fake.machines[0].id

    def test_user_data_with_an_idle_timer_fits_and_arrives_unchanged(self, fake, tmp_path):
        cloud = fake.adapter(tmp_path, ssh_port=2222)
        request = prepared(fake, cloud, idle_limit=300)
        done(cloud.launch(request))
        assert fake.machines[0].user_data == request.resolved["user_data"]

    def test_a_request_that_was_not_prepared_is_refused(self, fake, cloud):
        refused(cloud.launch(launch_request(fake)), "invalid")
        assert not fake.requests


class TestPreparing:
    def test_a_hundred_launches_share_each_look_up(self, fake, cloud):
        requests = [launch_request(fake, fake.cluster_offer, cluster="big") for _ in range(100)]
        with ThreadPoolExecutor(100) as pool:
            ready = [done(outcome) for outcome in pool.map(cloud.prepare, requests)]
        assert len({each.resolved["security_group"] for each in ready}) == 1
        counts = Counter(request.action for request in fake.requests)
        assert counts.pop("AuthorizeSecurityGroupIngress") == 2
        assert set(counts.values()) == {1}

    def test_the_image_follows_the_hardware_and_the_settings(self, fake, cloud, tmp_path):
        region = fake.region()
        arm, arm_gpu = offer("m7g.large", arch="arm"), offer("g5g.xlarge", arch="arm", gpu_count=1, gpu_name="T4g")

        def name(cloud, wanted):
            return region.images[prepared(fake, cloud, wanted).resolved["image"]]["Name"]

        assert name(cloud, fake.gpu_offer).startswith("Deep Learning Base")
        assert name(cloud, arm_gpu).startswith("Deep Learning ARM64")
        assert "amd64-server" in name(cloud, fake.cpu_offer) and "arm64-server" in name(cloud, arm)
        own, region.parameters["/team/cpu"] = region.add_image("own", root="/dev/xvda"), region.add_image("cpu")
        custom = fake.adapter(tmp_path, image=own, arm_image=own)
        assert name(custom, fake.gpu_offer) == name(custom, fake.cpu_offer) == "own"
        assert launched(fake, custom) and last_launch(fake)["BlockDeviceMappings"][0]["DeviceName"] == "/dev/xvda"
        assert "arm64" in refused(custom.prepare(launch_request(fake, arm)), "invalid")
        assert name(fake.adapter(tmp_path, image=own, cpu_image="/team/cpu"), fake.cpu_offer) == "cpu"
        assert "ami-0bad" in refused(fake.adapter(tmp_path, image="ami-0bad").prepare(launch_request(fake)), "invalid")

    def test_an_image_found_by_name_is_the_publishers(self, fake, cloud):
        region = fake.region()
        genuine = next(iter(region.images.values()))
        region.parameters.clear()
        region.add_image(genuine["Name"], owner="222222222222")
        assert prepared(fake, cloud).resolved["image"] == genuine["ImageId"]

    def test_a_gpu_that_the_default_image_cannot_drive_is_refused(self, fake, cloud):
        for wanted in (
            offer("p3.2xlarge", gpu_count=1, gpu_name="V100"),
            offer("g6f.large", gpu_count=1, gpu_name="L4"),
            offer("g4ad.xlarge", gpu_count=1, gpu_name="V520", gpu_vendor="amd"),
        ):
            assert "backends.aws.image" in refused(cloud.prepare(launch_request(fake, wanted)), "invalid")

    def test_the_security_group_lets_in_ssh_and_its_members_and_follows_the_settings(self, fake, cloud, tmp_path):
        group = prepared(fake, cloud).resolved["security_group"]

        def rules(direction="IpPermissions"):
            [found] = fake.region().moto("DescribeSecurityGroups", GroupIds=[group])["SecurityGroups"]
            return {
                (rule["IpProtocol"], rule.get("ToPort") if rule["IpProtocol"] == "tcp" else None, peer[key])
                for rule in found[direction]
                for kind, key in (("IpRanges", "CidrIp"), ("Ipv6Ranges", "CidrIpv6"), ("UserIdGroupPairs", "GroupId"))
                for peer in rule.get(kind, ())
            }

        members = ("-1", None, group)
        assert rules() == {("tcp", 22, "0.0.0.0/0"), members} and members in rules("IpPermissionsEgress")
        prepared(fake, fake.adapter(tmp_path, ssh_from=["203.0.113.9/24", "2001:db8::/32"], ssh_port=2222))
        assert rules() == {("tcp", 2222, "203.0.113.0/24"), ("tcp", 2222, "2001:db8::/32"), members}
        done(fake.adapter(tmp_path, ssh_from=["198.51.100.0/24"]).clean_up(EAST, everything=False))
        assert rules() == {("tcp", 22, "198.51.100.0/24"), members}

    def test_subnets_are_chosen_by_their_routes(self, fake, tmp_path):
        region = fake.region()
        named = [{"ResourceType": "vpc", "Tags": [{"Key": "Name", "Value": "ml"}]}]
        vpc = region.moto("CreateVpc", CidrBlock="10.1.0.0/16", TagSpecifications=named)["Vpc"]["VpcId"]
        private, public = (
            region.moto("CreateSubnet", VpcId=vpc, CidrBlock=block, AvailabilityZone=ZONE)["Subnet"]["SubnetId"]
            for block in ("10.1.0.0/20", "10.1.16.0/24")
        )
        cloud = fake.adapter(tmp_path, vpc="ml")
        assert "internet gateway" in cloud.stock(EAST).message
        assert "internet gateway" in refused(cloud.prepare(launch_request(fake)), "invalid")
        table = region.moto("CreateRouteTable", VpcId=vpc)["RouteTable"]["RouteTableId"]
        region.moto("AssociateRouteTable", RouteTableId=table, SubnetId=public)
        region.route_to_internet(vpc, table)
        assert cloud.stock(EAST).zones == (ZONE,)
        assert prepared(fake, cloud).resolved["subnet"] == public
        refused(cloud.prepare(launch_request(fake, zone="us-east-1b")), "not-sold")
        hidden = fake.adapter(tmp_path, subnets=[private, "subnet-0e15e3e7e"], public_ips=False)
        report = seen(fake, hidden, launched(fake, hidden, fake.cluster_offer, cluster="big"))
        assert report.public_ip is None and report.private_ip and "address" not in fake.leftovers()


class TestClusters:
    def test_each_type_gets_its_own_layout_of_adapters(self, fake, cloud):
        for instance_type, layout in {
            "g5.xlarge": ["interface"],
            "g4dn.12xlarge": ["efa"],
            "p4d.24xlarge": ["efa"] + ["efa-only"] * 3,
            "p5.48xlarge": ["efa", "efa-only", "efa-only", "efa-only"] * 8,
            "p6-b300.48xlarge": ["interface"] + ["efa-only"] * 16,
        }.items():
            machine = launched(fake, cloud, offer(instance_type), cluster="big")
            sent = last_launch(fake)["NetworkInterfaces"]
            sent = [fake.region().interfaces.get(each.get("NetworkInterfaceId"), each) for each in sent]
            assert [each.get("InterfaceType", "interface") for each in sent] == layout
            assert seen(fake, cloud, machine).public_ip

    def test_a_group_is_for_one_zone_and_only_for_types_that_take_one(self, fake, cloud):
        for wanted, zone in (fake.cpu_offer, ZONE), (fake.cpu_offer, "us-east-1b"), (offer("t3.large"), ZONE):
            launched(fake, cloud, wanted, zone=zone, cluster="big")
        first, second, none = (machine.placement_group for machine in fake.machines)
        assert first and second and first != second and none is None

    @pytest.mark.parametrize("step", ["AllocateAddress", "CreateNetworkInterface", "AssociateAddress", "RunInstances"])
    def test_a_launch_cut_short_at_any_step_is_finished_or_cleaned_up(self, fake, cloud, step):
        resumed, abandoned = (prepared(fake, cloud, fake.cluster_offer, cluster="big") for _ in range(2))
        fake.after[step] += [RawAnswer(), RawAnswer()]
        assert isinstance(cloud.launch(resumed), Unknown) and isinstance(cloud.launch(abandoned), Unknown)
        assert done(cloud.launch(resumed)).public_ip
        assert len(fake.region().addresses) == 2
        done(cloud.clean_up(EAST, everything=False))
        assert len(fake.region().addresses) == len(fake.region().interfaces) == len(fake.machines)
        refused(cloud.clean_up(EAST, everything=True), "busy")
        for machine in fake.machines:
            fake.shut_down(machine.id)
        done(cloud.clean_up(EAST, everything=True))
        assert done(cloud.launch(resumed)).state == "gone"
        assert fake.leftovers() == []

    def test_an_address_is_given_back_as_soon_as_its_machine_is_refused_or_ended(self, fake, cloud):
        fake.region().address_limit = fake.faults.stock_outs = 1
        refused(try_launch(cloud, launch_request(fake, fake.cluster_offer, cluster="big")), "stock-out")
        assert "address" not in fake.leftovers()
        machine = launched(fake, cloud, fake.cluster_offer, cluster="big")
        refused(try_launch(cloud, launch_request(fake, fake.cluster_offer, cluster="big")), "quota")
        done(cloud.terminate(machine))
        assert not fake.region().addresses and len(fake.machines) == 1


class TestReservations:
    def test_a_block_is_refused_until_it_opens_and_then_launched_as_a_block(self, fake, cloud):
        start = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
        name = fake.add_reservation(
            fake.cluster_offer, ZONE, ReservationType="capacity-block", State="scheduled", StartDate=start
        )
        report = survey(fake, cloud, reservations=(name,)).reservations[name]
        assert (report.state, report.starts_at) == ("scheduled", start.timestamp())
        request = launch_request(fake, fake.cluster_offer, reservation=name, cluster="big")
        refused(try_launch(cloud, request), "reservation")
        fake.region().reservations[name]["State"] = "active"
        machine = done(try_launch(cloud, request))
        assert (machine.reservation, machine.spot, fake.machines[0].placement_group) == (name, False, None)
        assert last_launch(fake)["InstanceMarketOptions"] == {"MarketType": "capacity-block"}

    @pytest.mark.parametrize(
        ("state", "instance_type", "minutes_left", "expected"),
        [
            ("active", "p5.48xlarge", 31, "active"),
            ("active", "p5.48xlarge", 29, "expired"),
            ("active", "p6e-gb200.36xlarge", 59, "expired"),
            ("payment-pending", "p5.48xlarge", 999, "scheduled"),
            ("expired", "p5.48xlarge", -1, "expired"),
            ("payment-failed", "p5.48xlarge", 999, "unusable"),
        ],
    )
    def test_a_block_ends_when_ec2_starts_taking_its_machines(self, state, instance_type, minutes_left, expected):
        end = datetime(2030, 1, 1, tzinfo=UTC)
        block = {"State": state, "InstanceType": instance_type, "ReservationType": "capacity-block", "EndDate": end}
        assert reservation_report(block, EAST, end.timestamp() - 60 * minutes_left).state == expected

    def test_its_tenancy_and_placement_group_are_used(self, fake, cloud):
        arn = fake.region().create_placement_group("theirs", "cluster")["PlacementGroup"]["GroupArn"]
        name = fake.add_reservation(fake.gpu_offer, ZONE, Tenancy="dedicated", PlacementGroupArn=arn)
        launched(fake, cloud, reservation=name, cluster="big")
        assert list(fake.region().placement_groups) == [fake.machines[0].placement_group] == ["theirs"]

    def test_it_is_not_missing_while_a_region_cannot_be_read(self, fake, cloud):
        name = fake.add_reservation(fake.gpu_offer, "us-west-2a")
        found = survey(fake, cloud, regions=("af-south-1", *fake.regions), reservations=(name, "cr-0aaa")).reservations
        assert found[name].region == "us-west-2" and isinstance(found["cr-0aaa"], Unreadable)


class TestReading:
    def test_calls_grow_with_pages_and_not_with_machines(self, fake, cloud):
        for _ in range(5):
            launched(fake, cloud)
        fake.page_size = 3
        fake.requests.clear()
        assert len(home_region(fake, cloud, regions=(EAST,)).machines) == 5
        counts = Counter(request.action for request in fake.requests)
        assert counts == {"GetCallerIdentity": 1, "DescribeInstances": 2, "DescribeVolumes": 2}

    def test_a_proxys_page_is_not_an_empty_listing(self, fake, cloud):
        fake.before["DescribeInstances"].append(RawAnswer(200, "<html><body>Sign in</body></html>"))
        assert isinstance(survey(fake, cloud, regions=(EAST,)).regions[EAST], Unreadable)

    def test_a_proxys_page_is_not_a_finished_write(self, fake, cloud):
        for action in "CreateSecurityGroup", "TerminateInstances":
            fake.before[action].append(RawAnswer(200, "<html/>"))
        assert isinstance(cloud.prepare(launch_request(fake)), Unknown)
        assert isinstance(cloud.terminate(launched(fake, cloud)), Unknown)

    def test_stock_is_shared_through_the_disk_for_a_while_within_one_account(self, fake, cloud, tmp_path):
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

    def test_a_quota_that_cannot_be_read_rules_nothing_out(self, fake, cloud):
        fake.faults.no_quota.add(EAST)
        fake.before["GetServiceQuota"] += [AwsError("AccessDeniedException")] * 20
        assert cloud.stock(EAST).no_quota == frozenset()

    @pytest.mark.parametrize("profile", [None, "absent"])
    def test_missing_credentials_give_one_line_that_says_what_to_do(self, fake, tmp_path, monkeypatch, profile):
        for name, value in fake.environment().items():
            monkeypatch.setenv(name, value)
        assert survey(fake, create(fake.context(tmp_path))).account
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        if profile:
            monkeypatch.setenv("AWS_PROFILE", profile)
        report = create(fake.context(tmp_path)).survey(CloudQuery())
        assert report.cause == "credentials" and "Set AWS_PROFILE" in report.message and "\n" not in report.message

    def test_the_host_key_is_found_with_no_live_console_or_one_that_has_scrolled(self, fake, cloud):
        old, noisy = launched(fake, cloud, offer("t2.large")), launched(fake, cloud)
        fake.region().launches[noisy.cloud_id].console = "noise\n" * 10000
        assert cloud.host_key(old) == cloud.host_key(noisy) == HOST_KEY

    def test_only_a_whole_key_in_the_first_finished_block_counts(self):
        begin, end = "-----BEGIN SSH HOST KEY KEYS-----\n", "\n-----END SSH HOST KEY KEYS-----\n"
        assert find_host_key(f"{begin}[ 9.1] cloud-init[7]: {HOST_KEY} root@ip{end}") == HOST_KEY
        assert find_host_key(begin + HOST_KEY) is None
        assert find_host_key(f"{begin}{HOST_KEY[:-8]}[ 9.2] eth0: up{end}{begin}{HOST_KEY}{end}") is None


class TestVolumes:
    def test_a_device_name_taken_meanwhile_is_passed_over(self, fake, cloud):
        machine = launched(fake, cloud)
        done(cloud.attach(AttachRequest(created_volume(fake, cloud), machine)))
        fake.before["AttachVolume"].append(AwsError("InvalidParameterValue", "Attachment point is already in use"))
        done(cloud.attach(AttachRequest(created_volume(fake, cloud), machine)))
        assert sorted(fake.region().attachments.values()) == ["/dev/sdf", "/dev/sdh"]

    def test_a_machine_without_nvme_sees_a_xen_device(self, fake, cloud):
        request = AttachRequest(created_volume(fake, cloud), launched(fake, cloud, offer("t2.large")))
        assert done(cloud.attach(request)).device == home_region(fake, cloud).disks[0].device == "/dev/xvdf"

    def test_force_is_used_only_when_asked_for(self, fake, cloud):
        request = AttachRequest(created_volume(fake, cloud), launched(fake, cloud))
        done(cloud.attach(request))
        fake.faults.stuck_detach = True
        for each in request, request, replace(request, force=True):
            done(cloud.detach(each))
        assert [call["Force"] for call in fake.calls("DetachVolume")] == [False, True]
        assert fake.disks[0].attached_to is None
