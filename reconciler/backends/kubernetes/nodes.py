"""What each node is, and how much of it is free."""

from collections import defaultdict
from decimal import Decimal
from functools import cache

from reconciler.backends.kubernetes.api import Object, condition, dig
from reconciler.core.model.machines import Hardware
from reconciler.core.model.reports import EngineNode
from reconciler.hosts.hardware import gpu_model

GPU_RESOURCES = {"nvidia": "nvidia.com/gpu", "amd": "amd.com/gpu", "intel": "habana.ai/gaudi"}
# Node labels that name the model: the vendors' own, then those of GKE, Karpenter and EKS.
MODEL_LABELS = (
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
)
# Every pod of ours has these, so that whatever capacity we report, any job can use.
TOLERATIONS = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in GPU_RESOURCES.values()]

_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
)
_GIB = 2**30


def survey_nodes(nodes: list[Object], pods: list[Object]) -> tuple[EngineNode, ...]:
    """`pods` are everyone's unfinished ones. Nodes that are kept for others are left out."""
    residents = defaultdict(list)
    for pod in pods:
        residents[dig(pod, "spec", "nodeName") or dig(pod, "status", "nominatedNodeName")].append(pod)
    return tuple(
        _report(node, residents[node["metadata"]["name"]])
        for node in nodes
        if all(key.startswith(_PASSING_TAINTS) for key in _barring_taints(node))
        and dig(node, "metadata", "labels", "kubernetes.io/os") in (None, "linux")
    )


@cache
def quantity(text: str | None) -> Decimal:
    from kubernetes.utils import parse_quantity

    return Decimal(parse_quantity(text or 0))


def _barring_taints(node: Object) -> list[str]:
    return [
        taint["key"]
        for taint in dig(node, "spec", "taints") or ()
        if taint["effect"] == "NoExecute"
        or (taint["effect"] == "NoSchedule" and taint["key"] not in GPU_RESOURCES.values())
    ]


def _report(node: Object, pods: list[Object]) -> EngineNode:
    labels = node["metadata"].get("labels", {})
    allocatable = dig(node, "status", "allocatable") or {}
    takes_work = (
        condition(node, "Ready")
        and not dig(node, "spec", "unschedulable")
        and not _barring_taints(node)
        and len(pods) < quantity(allocatable.get("pods"))
    )

    def total(resource: str) -> Decimal:
        return quantity(allocatable.get(resource))

    def free(resource: str) -> float:
        left = total(resource) - sum(_request(pod, resource) for pod in pods)
        return max(0.0, float(left)) if takes_work else 0.0

    arch = "arm" if labels.get("kubernetes.io/arch") == "arm64" else "x86"
    hardware = Hardware(int(total("cpu")), float(total("memory")) / _GIB, arch)
    name, cpus, memory = node["metadata"]["name"], free("cpu"), free("memory") / _GIB
    vendor = next((vendor for vendor, resource in GPU_RESOURCES.items() if total(resource)), None)
    if vendor is None:
        return EngineNode(name, hardware, cpus, memory, 0)
    model = next((labels[key] for key in MODEL_LABELS if labels.get(key)), None)
    hardware = hardware._replace(
        gpu_count=int(total(GPU_RESOURCES[vendor])),
        gpu_name=gpu_model(model) if model else None,
        gpu_memory=_gpu_memory(labels),
        gpu_vendor=vendor,
    )
    return EngineNode(name, hardware, cpus, memory, int(free(GPU_RESOURCES[vendor])), model)


def _gpu_memory(labels: dict[str, str]) -> float:
    mebibytes = labels.get("nvidia.com/gpu.memory") or labels.get("karpenter.k8s.aws/instance-gpu-memory") or ""
    if mebibytes.isdigit():
        return float(round(int(mebibytes) / 1024))
    gigabytes = labels.get("amd.com/gpu.vram", "").removesuffix("G")
    return float(gigabytes) if gigabytes.isdigit() else 0.0


def _request(pod: Object, resource: str) -> Decimal:
    """As the scheduler counts: init containers run one at a time, beside the sidecars started before them."""

    def asked(holder: Object) -> Decimal:
        return quantity(dig(holder, "resources", "requests", resource))

    spec = pod["spec"]
    sidecars = peak = Decimal(0)
    for container in spec.get("initContainers", ()):
        peak = max(peak, sidecars + asked(container))
        if container.get("restartPolicy") == "Always":
            sidecars += asked(container)
    running = sidecars + sum(map(asked, spec["containers"]))
    return max(peak, running, asked(spec)) + quantity(dig(spec, "overhead", resource))
