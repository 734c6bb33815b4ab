"""Credentials, projects, security groups, and what `doctor` is told."""

import json
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from reconciler.backends import nebius
from reconciler.core.model.reports import CloudQuery, Unreadable
from reconciler.errors import ReconcilerError
from tests.backends.cloud_calls import done, home_region, launch_request, launched, prepared, refused, survey
from tests.testbed.nebius.wire import NebiusError
from tests.testbed.processes import free_port


@pytest.fixture
def anew(fake, tmp_path, monkeypatch):
    """Makes an adapter that has only the variables given."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def make(**variables):
        for name in "NEBIUS_IAM_TOKEN", "NEBIUS_CREDENTIALS_FILE", "NEBIUS_PROFILE":
            monkeypatch.delenv(name, raising=False)
        for name, value in ({"RECONCILER_NEBIUS_URL": fake.environment()["RECONCILER_NEBIUS_URL"]} | variables).items():
            monkeypatch.setenv(name, str(value))
        return fake.adapter_for(fake.context(tmp_path))

    return make


def why_unreadable(cloud):
    report = cloud.survey(CloudQuery(()))
    assert isinstance(report, Unreadable) and report.cause == "credentials", report
    return report.message


def test_a_service_accounts_key_is_exchanged_and_one_that_is_rejected_is_named(fake, anew, tmp_path):
    encoding = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    pem = rsa.generate_private_key(65537, 2048).private_bytes(*encoding).decode()
    subject = {"alg": "RS256", "private-key": pem, "kid": "publickey-e00a", "iss": "sa-e00a", "sub": "sa-e00a"}
    (file := tmp_path / "key.json").write_text(json.dumps({"subject-credentials": subject}))
    assert survey(fake, anew(NEBIUS_CREDENTIALS_FILE=file)).account == fake.tenant
    assert len(fake.calls("TokenExchange.Exchange")) == 1
    fake.faults.bad_credentials = True
    assert "the key is not known" in why_unreadable(anew(NEBIUS_CREDENTIALS_FILE=file))


def test_a_profile_is_used_and_bad_credentials_are_explained_without_being_quoted(fake, anew, tmp_path):
    assert "NEBIUS_CREDENTIALS_FILE" in why_unreadable(anew())
    (file := tmp_path / "secret").write_text("hunter2: [")
    for variables in {"NEBIUS_CREDENTIALS_FILE": file}, {"NEBIUS_IAM_TOKEN": "hunter2\nmore"}:
        assert "hunter2" not in why_unreadable(anew(**variables))

    file.write_text(fake.environment()["NEBIUS_IAM_TOKEN"])
    browser = {"auth-type": "federation", "federation-endpoint": "127.0.0.1", "federation-id": "federation-e00a"}
    (tmp_path / ".nebius").mkdir()
    profiles = {"default": "ci", "profiles": {"ci": {"token-file": str(file)}, "me": browser}}
    (tmp_path / ".nebius/config.yaml").write_text(json.dumps(profiles))
    assert survey(fake, anew(), regions=()).account == fake.tenant
    assert "NEBIUS_IAM_TOKEN" in why_unreadable(anew(NEBIUS_PROFILE="me"))


def test_an_endpoint_that_is_down_is_unavailable_and_one_that_is_malformed_is_not_tried(fake, anew):
    down = anew(NEBIUS_IAM_TOKEN="token", RECONCILER_NEBIUS_URL=f"http://127.0.0.1:{free_port()}")
    refused(down.prepare(launch_request(fake)), "unavailable")
    assert "RECONCILER_NEBIUS_URL" in why_unreadable(
        anew(NEBIUS_IAM_TOKEN="token", RECONCILER_NEBIUS_URL="127.0.0.1:1")
    )


def test_a_missing_sdk_names_the_extra(fake, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "nebius", None)
    with pytest.raises(ReconcilerError, match=r"pip install 'grpcio[^']*' 'nebius[^']*'$"):
        nebius.create(fake.context(tmp_path))


def test_a_region_has_its_default_project_or_the_one_named_and_never_a_guess(fake, cloud, tmp_path):
    region = fake.regions[0]
    team = fake.add_project(region, "team")
    assert home_region(fake, cloud).project == fake.projects[region]
    fake.add_project(region, "default-project-too")
    assert team in survey(fake, cloud).regions[region].message

    fake.denied = {"Tenant.List", "Project.List", "ResourceAdvice.List"}
    named = fake.adapter(tmp_path, projects=[team])
    assert fake.instance(launched(fake, named).cloud_id).metadata.parent_id == team
    assert "no project" in survey(fake, named).regions[fake.regions[1]].message
    assert "backends.nebius.projects" in why_unreadable(fake.adapter(tmp_path, projects=[team, "project-e00typo"]))


def test_any_number_of_ranges_reach_ssh_and_a_group_in_use_keeps_its_rules(fake, tmp_path):
    ranges = [f"198.51.100.{number}/32" for number in range(9)]
    cloud = fake.adapter(tmp_path, ssh_from=ranges)
    machine = launched(fake, cloud)
    refused(cloud.clean_up(machine.region, everything=True), "busy")
    assert all(fake.lets_in(machine.cloud_id, 22, address=one) for one in ranges)
    assert not fake.lets_in(machine.cloud_id, 22)
    assert [rule.spec.access.name for rule in fake.store.all("SecurityRule") if rule.spec.egress] == ["ALLOW"]
    done(fake.adapter(tmp_path, ssh_from=ranges[:1]).clean_up(machine.region, everything=False))
    assert [one for one in ranges if fake.lets_in(machine.cloud_id, 22, address=one)] == ranges[:1]
    refused(fake.adapter(tmp_path, ssh_from=["2001:db8::/32"]).prepare(launch_request(fake)), "invalid")


def test_doctor_is_told_of_rights_full_quotas_and_unknown_fabrics_and_nothing_is_changed(fake, tmp_path):
    def found():
        return [(one.check, one.verdict) for one in cloud.check(fake.regions[:1])]

    cloud = fake.adapter(tmp_path, fabrics=["fabric-2", "fabric-99"])
    fake.add_quota("compute.instance.count", fake.regions[0], limit=3, usage=2)
    fake.add_quota("vpc.ipv4-address.public.count", fake.regions[0], limit=3, usage=3)
    assert found() == [("quota", "warning"), ("network", "warning"), ("rights", "unknown")]
    fake.denied = {"SecurityGroup.List", "QuotaAllowance.List", "ResourceAdvice.List"}
    assert found() == [("rights", "failed"), ("quota", "unknown"), ("stock", "warning"), ("rights", "unknown")]
    assert not any(request.writes for request in fake.requests)


def test_doctor_fails_what_no_launch_could_pass_and_takes_an_outage_for_no_lack_of_rights(fake, tmp_path):
    def fail(action):
        if action == "SecurityGroup.List":
            raise NebiusError("INTERNAL", "it broke")

    def found(regions):
        return {(one.check, one.verdict) for one in cloud.check(regions)} - {("rights", "unknown")}

    cloud, fake.on_request = fake.adapter(tmp_path, ssh_from=["2001:db8::/32"]), fail
    fake.add_quota("compute.instance.count", fake.regions[0], limit=0, usage=0)
    assert found(fake.regions[:1]) == {("settings", "failed"), ("quota", "failed")}
    assert found(fake.regions) == {("settings", "failed"), ("quota", "warning")}


def test_an_error_that_quotes_the_user_data_shows_no_private_key(fake, cloud):
    request = prepared(fake, cloud)
    key = cloud._host_key(request.marks.token).private

    def quote(action):
        if action == "Instance.Create":
            raise NebiusError("INVALID_ARGUMENT", f"bad user data: {key}")

    fake.on_request = quote
    message = cloud.launch(request).message
    assert "bad user data" in message and not any(line in message for line in key.splitlines()[1:-2])
