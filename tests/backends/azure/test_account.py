"""Signing in, the settings, the stock, and what `doctor` is told."""

import sys

import pytest
from pydantic import ValidationError

from reconciler.backends.azure import create
from reconciler.backends.azure.connection import endpoint
from reconciler.core.model.reports import CloudQuery, Unreadable
from reconciler.errors import ReconcilerError
from tests.backends.cloud_calls import prepared, survey


def test_the_real_chain_signs_in_to_the_tenant_of_the_settings(fake, tmp_path, monkeypatch):
    for name, value in fake.environment().items():
        monkeypatch.setenv(name, value)
    survey(fake, create(fake.context(tmp_path, tenant_id="other-tenant")))
    assert fake.authority.tenants == ["other-tenant"]

    monkeypatch.setenv("AZURE_CLIENT_SECRET", "wrong-and-secret")
    report = create(fake.context(tmp_path)).survey(CloudQuery())
    assert report.cause == "credentials" and "az login" in report.message and "wrong-and" not in report.message

    monkeypatch.setenv("RECONCILER_AZURE_URL", fake.url.replace("http", "ftp"))
    with pytest.raises(ReconcilerError, match="https://"):
        create(fake.context(tmp_path))
    monkeypatch.setitem(sys.modules, "reconciler.backends.azure.cloud", None)
    with pytest.raises(ReconcilerError, match="pip install 'azure-core"):
        create(fake.context(tmp_path))


def test_an_empty_endpoint_is_none(monkeypatch):
    monkeypatch.setenv("RECONCILER_AZURE_URL", "")
    assert endpoint() == "https://management.azure.com"


def test_bad_settings_are_refused(fake, tmp_path):
    for key, value in {
        "subscription_id": "prod",
        "resource_group": "..",
        "vpc_ids": {"eastus": "net"},
        "subnet_ids": {"eastus": "group/net"},
        "public_ips": False,
        "subnets": ["a"],
    }.items():
        with pytest.raises(ValidationError, match=f"{key}|no such setting|nothing could reach"):
            fake.context(tmp_path, **{key: value})


def test_another_group_is_another_account_and_an_unknown_region_is_unreadable(fake, cloud, tmp_path):
    report = survey(fake, cloud, regions=("atlantis",))
    assert isinstance(report.regions["atlantis"], Unreadable)
    assert survey(fake, fake.adapter(tmp_path, resource_group="other")).account != report.account


def test_a_quota_too_small_for_any_size_of_a_family_rules_it_out(fake, cloud):
    fake.quotas = {"lowPriorityCores": 3, "Standard NCASv3_T4 Family": 4, "cores": 50}
    fake.restricted.add(("eastus", "Standard_NV36ads_A10_v5"))
    stock = cloud.stock("eastus")
    assert stock.no_quota == {("NCasT4_v3", True), ("Standard_ND96asr_v4", True), ("Standard_ND96asr_v4", False)}
    assert "Standard_NV36ads_A10_v5" not in stock.zones_by_type and stock.zones_by_type["Standard_D2s_v6"]


def test_doctor_is_told_what_would_fail_and_nothing_changes(fake, cloud, tmp_path):
    def troubles():
        fake.requests.clear()
        findings = fake.adapter(tmp_path).check(fake.regions)
        assert not any(request.writes for request in fake.requests)
        return [(finding.check, finding.verdict) for finding in findings if finding.verdict != "ok"]

    assert troubles() == [("rights", "unknown")]
    prepared(fake, cloud)
    assert troubles() == []
    fake.state, fake.unregistered = "Disabled", {"Microsoft.Network"}
    fake.not_actions = ["Microsoft.Authorization/*/Write", "Microsoft.Compute/disks/delete"]
    assert troubles() == [(check, "failed") for check in ("account", "providers", "rights", "rights")]


def test_doctor_is_told_of_settings_and_of_a_network_that_every_launch_would_fail_on(fake, cloud, tmp_path):
    def failures(**options):
        findings = fake.adapter(tmp_path, **options).check(fake.regions)
        return [finding.message for finding in findings if finding.verdict == "failed"]

    for options in {"cpu_image": "ubuntu"}, {"tags": {"a": "b", "A": "c"}}, {"ssh_from": ["2001:db8::/32"]}:
        assert len(failures(**options)) == 1, options
    prepared(fake, cloud)
    theirs = {"eastus": fake.add_network("eastus", "machines")}
    assert failures(vpc_ids=theirs) == []
    fake.not_actions = ["*/subnets/join/action"]
    assert failures(vpc_ids=theirs) == ["no machine may join net-eastus; grant Network Contributor on it"]


def test_a_refused_token_or_subscription_comes_with_its_remedy(fake, cloud):
    fake.faults.other_account = True
    assert cloud.survey(CloudQuery()).message.endswith("correct backends.azure.subscription_id or tenant_id")
    fake.faults.bad_credentials = True
    assert "az login" in cloud.survey(CloudQuery()).message
