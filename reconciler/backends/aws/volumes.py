"""EBS volumes."""

from reconciler.backends.aws.api import Item, Region, where
from reconciler.backends.aws.errors import Failure, ignoring, refusal
from reconciler.backends.aws.machines import find_instance
from reconciler.backends.aws.reports import attachments, disk_report
from reconciler.backends.aws.tags import combine, owned_by, tag_list, tag_specifications, tags_of
from reconciler.backends.failures import not_ours
from reconciler.backends.marks import (
    TOKEN_LABEL,
    VOLUME_LABEL,
    VolumeMarks,
    own_volume_marks,
    read_volume_marks,
    volume_labels,
)
from reconciler.core.model.outcomes import Unknown
from reconciler.core.model.reports import DiskReport
from reconciler.core.model.requests import AttachRequest, VolumeRequest

_DEVICES = [f"/dev/sd{letter}" for letter in "fghijklmnop"]


def list_volumes(region: Region, *filters: Item) -> list[Item]:
    volumes = region.read_all("describe_volumes", "Volumes", Filters=list(filters), MaxResults=500)
    return [volume for volume in volumes if volume["State"] != "deleted"]


def create(region: Region, request: VolumeRequest) -> DiskReport:
    tags = combine(volume_labels(request), request.tags, _name(request.deployment, request.name))
    # Tags outlast EC2's memory of a token, and the token covers the time before the tags are listed.
    if volume := _by_token(region, request):
        return _report(volume, region, request)
    if request.zone is None:
        raise refusal("invalid", f"volume {request.name} needs a zone")
    try:
        volume = region.write(
            "create_volume",
            ClientToken=request.token,
            AvailabilityZone=request.zone,
            Size=request.size,
            VolumeType="gp3",
            Encrypted=True,
            TagSpecifications=tag_specifications(tags, "volume"),
        )
    except Failure as failure:
        if failure.code == "IdempotentParameterMismatch":
            raise Failure(Unknown(f"an earlier try made a volume that is not listed: {failure}")) from None
        raise
    return _report(volume | {"Tags": tag_list(tags)}, region, request)


def grow(region: Region, request: VolumeRequest) -> DiskReport:
    volume = _existing(region, request)
    _our_marks(volume, request)
    if volume["Size"] < request.size:
        region.write("modify_volume", VolumeId=volume["VolumeId"], Size=request.size)
        volume["Size"] = request.size
    return _report(volume, region, request)


def relabel(region: Region, request: VolumeRequest) -> None:
    volume = _existing(region, request)
    before = _our_marks(volume, request)
    tags = {VOLUME_LABEL: request.name}
    if tags_of(volume).get("Name") == _name(before.deployment, before.name):
        tags["Name"] = _name(request.deployment, request.name)
    region.write("create_tags", Resources=[volume["VolumeId"]], Tags=tag_list(tags))


def delete(region: Region, request: VolumeRequest) -> None:
    volume = _find(region, request)
    if volume is None or volume["State"] == "deleting":
        return
    _our_marks(volume, request)
    with ignoring("InvalidVolume.NotFound"):
        region.write("delete_volume", VolumeId=volume["VolumeId"])


def attach(region: Region, request: AttachRequest) -> DiskReport:
    """AttachVolume takes no token, so what is attached already is read first."""
    volume, machine_id = _existing(region, request.volume), request.machine.cloud_id
    instance = find_instance(region, machine_id)
    if instance is None:
        raise refusal("busy", f"{machine_id} is not listed in {region.name}")
    for held in attachments(volume):
        if held.get("InstanceId") != machine_id or held["State"] not in ("attaching", "attached"):
            raise refusal("busy", f"{volume['VolumeId']} is still {held['State']} on {held.get('InstanceId')}")
    if not attachments(volume):
        volume["Attachments"] = [_attach_on_free_device(region, volume["VolumeId"], instance)]
    return disk_report(volume, region.name, request.volume.deployment, {machine_id: instance["InstanceType"]})


def detach(region: Region, request: AttachRequest) -> DiskReport | None:
    """None if there is no such volume any more."""
    volume, machine_id = _find(region, request.volume), request.machine.cloud_id
    if volume is None:
        return None
    held = next((each for each in attachments(volume) if each.get("InstanceId") == machine_id), None)
    if held and (request.force or held["State"] in ("attaching", "attached")):
        try:
            region.write("detach_volume", VolumeId=volume["VolumeId"], InstanceId=machine_id, Force=request.force)
            held["State"] = "detaching"
        except Failure as failure:
            if failure.code not in ("IncorrectState", "InvalidAttachment.NotFound"):
                raise
            # Either it has just come off, or it is not yet far enough on.
            volume = _existing(region, request.volume)
            if any(each.get("InstanceId") == machine_id for each in attachments(volume)):
                raise refusal("busy", str(failure)) from None
    return _report(volume, region, request.volume)


def _attach_on_free_device(region: Region, volume_id: str, instance: Item) -> Item:
    machine_id = instance["InstanceId"]
    taken = {each["DeviceName"].replace("/dev/xvd", "/dev/sd") for each in instance.get("BlockDeviceMappings", ())}
    for device in (each for each in _DEVICES if each not in taken):
        try:
            region.write("attach_volume", VolumeId=volume_id, InstanceId=machine_id, Device=device)
            return {"InstanceId": machine_id, "Device": device, "State": "attaching"}
        except Failure as failure:
            # Another volume may have taken the name since we looked.
            if failure.code != "InvalidParameterValue" or "already in use" not in str(failure):
                raise
    raise refusal("invalid", f"{machine_id} has no device name left: a machine takes {len(_DEVICES)} volumes")


def _by_token(region: Region, request: VolumeRequest) -> Item | None:
    found = list_volumes(region, owned_by(request.deployment), where(f"tag:{TOKEN_LABEL}", request.token))
    return next((volume for volume in found if read_volume_marks(tags_of(volume))), None)


def _find(region: Region, request: VolumeRequest) -> Item | None:
    if request.cloud_id is None:
        return _by_token(region, request)
    return next(iter(list_volumes(region, where("volume-id", request.cloud_id))), None)


def _existing(region: Region, request: VolumeRequest) -> Item:
    volume = _find(region, request)
    if volume is None:
        raise refusal("busy", f"volume {request.cloud_id or request.name} is not listed in {region.name}")
    return volume


def _our_marks(volume: Item, request: VolumeRequest) -> VolumeMarks:
    marks = own_volume_marks(tags_of(volume), request.deployment)
    if marks is None:
        raise refusal("invalid", not_ours(volume["VolumeId"]))
    return marks


def _name(deployment: str, volume: str) -> str:
    return f"{deployment}-{volume}"


def _report(volume: Item, region: Region, request: VolumeRequest) -> DiskReport:
    return disk_report(volume, region.name, request.deployment, {})
