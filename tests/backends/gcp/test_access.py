"""Credentials, endpoints and the documented permissions."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from reconciler.backends import gcp
from reconciler.backends.gcp import checks
from reconciler.backends.gcp.connection import ENDPOINT_VARIABLE, credentials_for
from reconciler.backends.gcp.errors import Fault
from reconciler.core.model.reports import CloudQuery
from reconciler.core.model.requests import AttachRequest
from tests.backends.cloud_calls import (
    created_volume,
    done,
    launch_request,
    launched,
    refused,
    survey,
)
from tests.testbed.gcp.wire import ApiError

DOCS = Path(__file__).parents[3] / "docs/backends/gcp.md"


def documented(heading):
    return set(re.search(rf"### {heading}\n\n```text\n(.*?)```", DOCS.read_text(), re.DOTALL)[1].split())


class TestCredentials:
    @pytest.fixture(autouse=True)
    def nobody_is_logged_in(self, monkeypatch, tmp_path):
        # conftest.py has turned the metadata server off, and pointed it at loopback besides.
        assert os.environ["GCE_METADATA_HOST"].startswith("127.")
        monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "gcloud"))
        monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)

    @pytest.fixture
    def over_tls(self, fake, monkeypatch, tmp_path):
        monkeypatch.setenv(ENDPOINT_VARIABLE, fake.environment()[ENDPOINT_VARIABLE].replace("http:", "https:"))
        return gcp.create(fake.context(tmp_path))

    def test_having_none_gives_one_line_that_says_what_to_do(self, fake, over_tls):
        report = over_tls.survey(CloudQuery())
        assert report.cause == "credentials" and "gcloud auth application-default login" in report.message
        assert refused(over_tls.prepare(launch_request(fake)), "denied") == report.message

    @pytest.mark.parametrize(
        "text", ["s3cret", '{"type": "s3cret"}', '{"type": "service_account", "k": "s3cret"}', "[]"]
    )
    def test_a_bad_file_is_not_quoted(self, over_tls, monkeypatch, tmp_path, text):
        (tmp_path / "key.json").write_text(text)
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
        report = over_tls.survey(CloudQuery())
        assert report.cause == "credentials" and "no usable file" in report.message and "s3cret" not in report.message

    def test_what_is_wrong_with_the_file_is_said(self, fake, monkeypatch, tmp_path):
        def said():
            with pytest.raises(Fault) as caught:
                credentials_for(fake.environment()[ENDPOINT_VARIABLE].replace("http:", "https:"))
            return str(caught.value)

        (tmp_path / "gcloud").mkdir()
        (tmp_path / "gcloud" / "application_default_credentials.json").write_text("{s3cret")
        assert "application_default_credentials.json is unusable (it is not JSON)" in said()
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", '{"private_key": "s3cret"}')
        assert "no usable file (No such file or directory)" in said() and "s3cret" not in said()

    @pytest.mark.parametrize("url", ["http://compute.example.invalid", "http://127.0.0.1.example.invalid", "127.0.0.1"])
    def test_plain_http_is_for_loopback_only(self, url):
        with pytest.raises(Fault, match=ENDPOINT_VARIABLE):
            credentials_for(url)


def test_the_override_points_a_fresh_process_at_the_fake_and_the_sdk_loads_only_then(fake, tmp_path):
    program = """
import json, pathlib, sys
from reconciler.backends import marks, protocol, user_data
from reconciler.core.model.reports import CloudQuery
from reconciler.spec.settings import Settings
assert "google.cloud.compute_v1" not in sys.modules
from reconciler.backends.gcp import create
settings = Settings.model_validate({"name": "acme", "backends": {"gcp": json.loads(sys.argv[1])}})
print(*create(protocol.BackendContext(settings, pathlib.Path(), str)).survey(CloudQuery()).regions)
assert "boto3" not in sys.modules
"""
    command = [sys.executable, "-c", program, json.dumps(fake.settings())]
    printed = subprocess.check_output(command, env=os.environ | fake.environment(), text=True)
    assert tuple(printed.split()) == fake.regions


def test_the_documented_permissions_are_exactly_those_needed(fake, cloud, tmp_path):
    reservation = fake.add_reservation(fake.gpu_offer, "us-central1-a")
    machine = launched(fake, cloud)
    external = (machine.region, fake.add_foreign_disk(machine.zone))
    fake.add_image("ours")

    fake.permissions_used.clear()
    planner = fake.adapter(tmp_path)
    survey(fake, planner, reservations=(reservation,), external_disks=(external,))
    planner.stock(machine.region)
    planner.host_key(machine)
    assert fake.permissions_used == documented("For `plan`")

    done(cloud.terminate(machine))
    done(cloud.clean_up(machine.region, everything=True))
    machine = launched(fake, cloud, reservation=reservation)
    edited = fake.adapter(tmp_path, ssh_from=["203.0.113.0/24"], image="ours")
    member = launched(fake, edited, fake.cluster_offer, cluster="big")
    volume = created_volume(fake, cloud)
    done(cloud.relabel(replace(machine, marks=replace(machine.marks, fleet="renamed"))))
    done(cloud.relabel_volume(replace(volume, name="renamed")))
    done(cloud.grow_volume(replace(volume, size=50)))
    done(cloud.attach(AttachRequest(volume, machine)))
    done(cloud.detach(AttachRequest(volume, machine)))
    done(cloud.delete_volume(volume))
    done(cloud.terminate(machine))
    done(cloud.terminate(member))
    done(cloud.clean_up(machine.region, everything=True))
    for_apply = documented("For `plan`") | documented("For `apply`, as well")
    assert fake.permissions_used == for_apply

    launched(fake, fake.adapter(tmp_path, service_account="jobs@acme-prod.iam.gserviceaccount.com"))
    assert fake.permissions_used - for_apply == documented("With `service_account`, as well")


def test_doctor_asks_for_the_documented_permissions_and_names_those_that_are_lacking(fake, cloud, monkeypatch):
    def troubles():
        return [one[:3] for one in cloud.check(fake.regions) if one.verdict != "ok"]

    asked = checks.FOR_MACHINES | checks.FOR_VOLUMES_AND_CLUSTERS
    listed = documented("For `plan`") | documented("For `apply`, as well")
    assert asked == {one for one in listed if one.split(".")[1] not in ("images", "reservations")}
    for name, value in fake.environment().items():
        monkeypatch.setenv(name, value)
    assert troubles() == []

    fake.denied = {"compute.instances.delete", "compute.disks.resize", "compute.images.getFromFamily"}
    fake.project_quotas["GPUS_ALL_REGIONS"] = 0
    machines, volumes, image, quota = troubles()
    assert machines[1] == "failed" and "compute.instances.delete;" in machines[2]
    assert volumes[1] == "warning" and "compute.disks.resize;" in volumes[2]
    assert (image[:2], quota[:2]) == (("image", "failed"), ("quota", "warning"))

    fake.errors["projects.testIamPermissions"] = [ApiError(403, "accessNotConfigured", "The API is disabled")]
    assert troubles()[0][:2] == ("rights", "unknown")
    assert [one for one in fake.requests if one.writes] == []
