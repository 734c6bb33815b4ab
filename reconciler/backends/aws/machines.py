"""Machines that exist: finding, relabelling and terminating them."""

from contextlib import suppress

from reconciler.backends.aws.addresses import release_address
from reconciler.backends.aws.api import Item, Region, where
from reconciler.backends.aws.errors import Failure, ignoring, refusal
from reconciler.backends.aws.resolved import machine_name
from reconciler.backends.aws.tags import tag_list, tags_of
from reconciler.backends.failures import not_ours
from reconciler.backends.marks import machine_labels, own_marks
from reconciler.core.model.requests import MachineRef, Marks


def list_instances(region: Region, wanted: Item) -> list[Item]:
    launches = region.read_all("describe_instances", "Reservations", Filters=[wanted], MaxResults=1000)
    return [instance for launch in launches for instance in launch["Instances"]]


def find_instance(region: Region, cloud_id: str) -> Item | None:
    return next(iter(list_instances(region, where("instance-id", cloud_id))), None)


def terminate(region: Region, deployment: str, machine: MachineRef) -> None:
    instance = find_instance(region, machine.cloud_id)
    # A terminated machine loses its tags before it leaves the listing.
    if instance is None or instance["State"]["Name"] == "terminated":
        return
    marks = our_marks(instance, deployment)
    with ignoring("InvalidInstanceID.NotFound"):
        region.write("terminate_instances", InstanceIds=[machine.cloud_id])
    if len(instance.get("NetworkInterfaces", ())) > 1:
        # Failing this, `clean_up` finds it.
        with suppress(Failure):
            release_address(region, deployment, marks.token)


def relabel(region: Region, deployment: str, machine: MachineRef) -> None:
    instance = find_instance(region, machine.cloud_id)
    if instance is None:
        raise refusal("busy", f"{machine.cloud_id} is not listed in {region.name}")
    before = our_marks(instance, deployment)
    tags = machine_labels(machine.marks)
    if tags_of(instance).get("Name") == machine_name(before):
        tags["Name"] = machine_name(machine.marks)
    region.write("create_tags", Resources=[machine.cloud_id], Tags=tag_list(tags))


def our_marks(instance: Item, deployment: str) -> Marks:
    marks = own_marks(tags_of(instance), deployment)
    if marks is None:
        raise refusal("invalid", not_ours(instance["InstanceId"]))
    return marks
