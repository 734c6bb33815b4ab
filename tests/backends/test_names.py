"""Names that are on users' clouds. With another, a replay would make a second machine, or a clean-up miss the first."""

from reconciler.backends.aws.clusters import placement_group_name
from reconciler.backends.azure import names as azure
from reconciler.backends.gcp import names as gcp
from reconciler.backends.lambda_cloud.file_systems import report_of
from reconciler.backends.lambda_cloud.replies import FileSystem
from reconciler.backends.nebius import names as nebius


def test_names_stay_as_they_were_released():
    assert gcp.machine_name("acme", "TOKEN") == "acme-822b33-TOKEN"
    assert azure.machine_name("acme", "TOKEN") == "acme-822b33ad-TOKEN"
    assert (nebius.name_of("acme", "TOKEN"), nebius.device_id("d")) == ("acme-822b33-TOKEN", "18ac3e7343f016890c51")
    assert placement_group_name("acme", "big", "z") == "reconciler-acme-z-2a21fe6d592a"
    shared = FileSystem(id="1", name="data-822b33ad" + "0" * 24 + "z", region={"name": "here"}, mount_point="/data")
    assert report_of(shared, "acme").token == "0" * 30 + "23"
