"""EBS with tokens, and with the checks that moto leaves out."""

from tests.testbed.aws.support import require, tags_for
from tests.testbed.cloud import Disk


class Volumes:
    def __init__(self):
        self.volume_tokens = {}
        self.attachments = {}  # device name, by volume id
        self.detaching = set()

    def create_volume(self, **params):
        if earlier := self.volume_tokens.get(params.get("ClientToken")):
            require(earlier[0] == params, "Other parameters", "IdempotentParameterMismatch")
            return earlier[1]
        require(params["AvailabilityZone"] in self.zones, "No such zone", "InvalidZone.NotFound")
        require(1 <= params["Size"] <= 65536, "The size is out of range")
        labels = tags_for("volume", params)
        # moto would make a KMS key for each account.
        volume = self.moto("CreateVolume", **params | {"Encrypted": False})
        name = volume["VolumeId"]
        device = f"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_vol{name[4:]}"
        self.harness.disks.append(Disk(name, self.name, params["AvailabilityZone"], params["Size"], labels, device))
        self.volume_tokens[params.get("ClientToken", name)] = params, volume
        return volume

    def describe_volumes(self, **params):
        assert "VolumeIds" not in params, "one unknown id would fail the whole call"
        self._settle()
        volumes = self.moto("DescribeVolumes", Filters=params.get("Filters", []))["Volumes"]
        for volume in volumes:
            if volume["VolumeId"] in self.detaching:
                volume["Attachments"][0]["State"] = "detaching"
        return {"Volumes": volumes}

    def _disk(self, name):
        self._settle()
        found = [disk for disk in self.harness.disks if disk.id == name and disk.exists]
        require(found, f"{name} does not exist", "InvalidVolume.NotFound")
        return found[0]

    def modify_volume(self, VolumeId, Size):
        disk = self._disk(VolumeId)
        require(Size >= disk.size, "New size cannot be smaller than existing size")
        reply = self.moto("ModifyVolume", VolumeId=VolumeId, Size=Size)
        disk.size = Size
        return reply

    def delete_volume(self, VolumeId):
        disk = self._disk(VolumeId)
        require(not disk.attached_to, f"{VolumeId} is attached to {disk.attached_to}", "VolumeInUse")
        self.moto("DeleteVolume", VolumeId=VolumeId)
        disk.exists = False
        return {}

    def attach_volume(self, VolumeId, InstanceId, Device):
        disk, machine = self._disk(VolumeId), self._listed(InstanceId).machine
        require(machine.alive, f"{InstanceId} is not running", "IncorrectState")
        require(disk.zone == machine.zone, f"{VolumeId} is in another zone", "InvalidVolume.ZoneMismatch")
        require(not disk.attached_to, f"{VolumeId} is already attached", "VolumeInUse")
        taken = [self.attachments[each.id] for each in self.harness.disks if each.attached_to == InstanceId]
        require(Device not in taken, f"Attachment point {Device} is already in use")
        reply = self.moto("AttachVolume", VolumeId=VolumeId, InstanceId=InstanceId, Device=Device)
        disk.attached_to, self.attachments[VolumeId] = InstanceId, Device
        self.harness.on_attach(disk, machine)
        return reply

    def detach_volume(self, VolumeId, InstanceId, Force=False):
        disk = self._disk(VolumeId)
        require(disk.attached_to, f"{VolumeId} is in the 'available' state", "IncorrectState")
        require(disk.attached_to == InstanceId, f"{VolumeId} is not on {InstanceId}", "InvalidAttachment.NotFound")
        if self.faults.stuck_detach and not Force:
            self.detaching.add(VolumeId)
        else:
            self._take_off(disk)
        return {"VolumeId": VolumeId, "InstanceId": InstanceId, "State": "detaching"}

    def detach_all(self, instance_id):
        for disk in self.harness.disks:
            if disk.attached_to == instance_id:
                self._take_off(disk)

    def _settle(self):
        if not self.faults.stuck_detach:
            for name in list(self.detaching):
                self._take_off(self.harness.disk(name))

    def _take_off(self, disk):
        machine = self.harness.machine(disk.attached_to)
        self.moto("DetachVolume", VolumeId=disk.id, InstanceId=machine.id, Device=self.attachments.pop(disk.id))
        self.detaching.discard(disk.id)
        disk.attached_to = None
        self.harness.on_detach(disk, machine)
