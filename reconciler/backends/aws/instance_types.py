"""What EC2 says of an instance type."""

from reconciler.backends.aws.api import Item, Region
from reconciler.backends.aws.errors import ignoring, refusal
from reconciler.core.model.machines import Hardware


def describe_type(region: Region, instance_type: str) -> Item:
    with ignoring("InvalidInstanceType"):
        for found in region.read_all("describe_instance_types", "InstanceTypes", InstanceTypes=[instance_type]):
            return found
    raise refusal("not-sold", f"AWS does not sell {instance_type} in {region.name}")


def hardware_of(description: Item) -> Hardware:
    """In the catalog's terms. Trainium and the like are no GPUs, as no tool of ours counts or divides them."""
    arch = "arm" if "arm64" in description["ProcessorInfo"]["SupportedArchitectures"] else "x86"
    host = Hardware(description["VCpuInfo"]["DefaultVCpus"], description["MemoryInfo"]["SizeInMiB"] / 1024, arch)
    gpu: Item = next(iter(description.get("GpuInfo", {}).get("Gpus", ())), {})
    if (vendor := gpu.get("Manufacturer", "").lower()) not in ("nvidia", "amd"):
        return host
    name = gpu["Name"].replace(" Server", "").replace(" ", "")
    # EC2 calls the GPUs of a GB200 B200s, and their driver does not.
    is_superchip = f"-g{name.lower()}." in description["InstanceType"]
    return host._replace(
        gpu_count=gpu["Count"] or 1,  # a fraction of a GPU is counted as none
        gpu_name=f"G{name}" if is_superchip else name,
        gpu_memory=gpu["MemoryInfo"]["SizeInMiB"] / 1024,
        gpu_vendor=vendor,
    )
