"""Reads a host's hardware from what its tools print."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from reconciler.core.model.machines import Hardware
from reconciler.core.model.reports import HostReport

Facts = Mapping[str, list[str]]

_BRANDS = {"nvidia", "tesla", "geforce", "quadro", "amd", "instinct", "radeon", "generation"}
_PACKAGING = re.compile(r"\d+gb?|sxm\d*|pcie|hbm\d*e?|oam|vf|gpu")


class Gpu(NamedTuple):
    id: str
    vendor: str
    name: str
    memory_mib: float


def gpu_model(raw_name: str) -> str:
    """The model as gpuhunt spells it, from a driver's name, a node label or a Slurm type."""
    import gpuhunt

    known: dict[str, str] = {gpu.name.lower(): gpu.name for gpu in gpuhunt.KNOWN_ACCELERATORS}
    if raw_name.lower() in known:
        return known[raw_name.lower()]
    words = [word for word in re.findall(r"[A-Za-z0-9]+", raw_name) if word.lower() not in _BRANDS]
    words = [word for word in words if not _PACKAGING.fullmatch(word.lower())]
    # The longest run of whole words wins, so that an H100 NVL is no H100 and an A1000 no A100.
    for length in range(len(words), 0, -1):
        for start in range(len(words) - length + 1):
            name = "".join(words[start : start + length]).lower()
            if name in known and not {"ti", "super", "ada"} & {word.lower() for word in words[start + length :]}:
                return known[name]
    return "".join(word.upper() if word.islower() else word for word in words) or raw_name.strip()


def read_hardware(facts: Facts) -> HostReport:
    """Raises ValueError or LookupError if the basics are missing."""
    hardware = Hardware(
        cpus=int(facts["cpus"][0]),
        memory=round(int(facts["memory_kb"][0].split()[0]) / 2**20, 2),
        arch="arm" if facts["arch"][0].startswith(("arm", "aarch")) else "x86",
        disk=_disk(facts.get("df", [])),
    )
    addresses = _addresses(facts.get("net", []))
    gpus, error = _gpus(facts)
    if not gpus:
        return HostReport(hardware, addresses=addresses, gpu_error=error)
    import gpuhunt

    # Jobs are placed on equal GPUs, so a display card beside the real ones is left out.
    sized = {gpu: (gpuhunt.correct_gpu_memory_gib(gpu.name, gpu.memory_mib), gpu.name) for gpu in gpus}
    memory, name = max(sized.values())
    chosen = [gpu for gpu in gpus if sized[gpu] == (memory, name)]
    hardware = hardware._replace(
        gpu_count=len(chosen), gpu_name=name, gpu_memory=float(memory), gpu_vendor=chosen[0].vendor
    )
    return HostReport(hardware, tuple(gpu.id for gpu in chosen), addresses)


def _disk(df: list[str]) -> float | None:
    sizes = re.search(r"\s(\d+)\s+\d+\s+-?\d+\s+\d+%", " ".join(df[1:]))
    return round(int(sizes[1]) / 2**20, 2) if sizes else None


def _addresses(lines: list[str]) -> tuple[str, ...]:
    found = dict.fromkeys(re.findall(r"\binet (?:addr:)?(\d+\.\d+\.\d+\.\d+)", "\n".join(lines)))
    return tuple(sorted(found, key=lambda address: address.startswith("127.")))


def _gpus(facts: Facts) -> tuple[list[Gpu], str | None]:
    """One vendor's broken tool does not hide the other's GPUs."""
    readers: dict[str, Callable[[str], list[Gpu]]] = {"nvidia-smi": _nvidia, "amd-smi": _amd, "rocm-smi": _rocm}
    errors = []
    for tool, reader in readers.items():
        if f"{tool}.status" not in facts:
            continue
        status, output = facts[f"{tool}.status"][0], "\n".join(facts.get(tool, []))
        said = " ".join(output.split())[:300] or "nothing"
        if status != "0":
            errors.append(f"{tool} did not answer in time" if status == "124" else f"{tool} failed, saying: {said}")
            continue
        try:
            if gpus := reader(output):
                return gpus, None
            errors.append(f"{tool} lists no GPU, saying: {said}")
        except (ValueError, LookupError, TypeError, AttributeError):
            errors.append(f"{tool} gave an answer that cannot be read: {said}")
    return [], "; ".join(errors) or None


def _nvidia(output: str) -> list[Gpu]:
    gpus = []
    for line in output.splitlines():
        if line.strip() and not line.startswith("WARNING"):
            _, uuid, name, memory = (field.strip() for field in line.split(","))
            if not uuid.startswith("GPU-"):
                raise ValueError(line)
            # A GPU that shares the machine's memory reports none of its own.
            gpus.append(Gpu(uuid, "nvidia", gpu_model(name), 0 if "N/A" in memory else float(memory)))
    return gpus


def _json(output: str) -> Any:
    """The AMD tools print warnings around their answer."""
    start = re.search(r"^[\[{]", output, re.MULTILINE)
    return json.JSONDecoder().raw_decode(output, start.start() if start else 0)[0]


def _amd(output: str) -> list[Gpu]:
    answer = _json(output)
    gpus = []
    for card in answer["gpu_data"] if isinstance(answer, dict) else answer:
        size = card["vram"]["size"]
        memory = size["value"] if isinstance(size, dict) else str(size).split()[0]
        gpus.append(Gpu(str(card["gpu"]), "amd", gpu_model(card["asic"]["market_name"]), float(memory)))
    return gpus


def _rocm(output: str) -> list[Gpu]:
    gpus = []
    for key, card in _json(output).items():
        if key.startswith("card"):
            fields = {name.lower(): value for name, value in card.items()}
            memory = int(fields["vram total memory (b)"]) / 2**20
            gpus.append(Gpu(key.removeprefix("card"), "amd", gpu_model(fields["card series"]), memory))
    return gpus
