"""Reads a host's GPUs from what the vendors' tools print."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Facts = Mapping[str, list[str]]
# The status of a tool that did not answer in time.
HUNG = "124"
# What reading a tool's answer raises if that has another shape.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


class Gpu(NamedTuple):
    id: str
    number: int  # the index that jobs know it by
    vendor: str
    name: str  # as the tool has it
    memory_mib: float | None  # None: it shares the machine's memory
    device: str = ""  # its PCI device id
    mig: bool = False


def read_gpus(facts: Facts) -> tuple[list[Gpu], str | None]:
    """The GPUs, and what went wrong. One vendor's broken tool does not hide the other's GPUs."""
    readers: dict[str, Callable[[str], list[Gpu]]] = {"nvidia-smi": _nvidia, "amd-smi": _amd, "rocm-smi": _rocm}
    found, errors = [], []
    for tool, reader in readers.items():
        if f"{tool}.status" not in facts:
            continue
        status, output = facts[f"{tool}.status"][0], "\n".join(facts.get(tool, []))
        said = " ".join(output.split())[:300] or "nothing"
        if status != "0":
            errors.append(f"{tool} did not answer in time" if status == HUNG else f"{tool} failed, saying: {said}")
            continue
        try:
            gpus = _with_mig(reader(output), facts) if reader is _nvidia else _as_the_kernel_has(reader(output), facts)
            if not all(map(_is_sound, gpus)):
                raise ValueError
        except TimeoutError:
            errors.append(f"{tool} did not answer in time")
        except MALFORMED:
            errors.append(f"{tool} gave an answer that cannot be read: {said}")
        else:
            found += gpus
            errors += [] if gpus else [f"{tool} lists no GPU, saying: {said}"]
    return found, "; ".join(errors) or None


def _is_sound(gpu: Gpu) -> bool:
    words = gpu.name + gpu.device
    return words.isprintable() and len(words) < 200 and 0 <= (gpu.memory_mib or 0) < 2**40


def _nvidia(output: str) -> list[Gpu]:
    gpus = []
    for line in output.splitlines():
        if line.strip() and not line.startswith("WARNING"):
            index, uuid, name, memory = (field.strip() for field in line.split(","))
            if not uuid.startswith("GPU-"):
                raise ValueError(line)
            shared = "N/A" in memory or "Not Supported" in memory
            gpus.append(Gpu(uuid, int(index), "nvidia", name, None if shared else float(memory)))
    return gpus


def _with_mig(gpus: list[Gpu], facts: Facts) -> list[Gpu]:
    """A driver from before MIG refuses the question."""
    if facts.get("mig.status") == [HUNG]:
        raise TimeoutError
    split = [line.partition(",")[0] for line in facts.get("mig", []) if ", Enabled" in line]
    return [gpu._replace(mig=gpu.id in split) for gpu in gpus]


def _as_the_kernel_has(gpus: list[Gpu], facts: Facts) -> list[Gpu]:
    """A card that the kernel does not list for computing is of no use to a job."""
    if (numbers := amd_numbers(facts)) is None:
        return gpus
    listed = [gpu._replace(id=numbers[gpu.id], number=int(numbers[gpu.id])) for gpu in gpus if gpu.id in numbers]
    return sorted(listed, key=lambda gpu: gpu.number)


def amd_numbers(facts: Facts) -> dict[str, str] | None:
    """The kernel's number for each of the tool's. None if the kernel lists no GPU."""
    if facts.get("amd_order") == ["late"]:
        raise TimeoutError
    return dict(line.split() for line in facts["amd_order"]) if "amd_order" in facts else None


def _json(output: str) -> Any:
    """The AMD tools print warnings around their answer."""
    start = re.search(r"^[\[{]", output, re.MULTILINE)
    return json.JSONDecoder().raw_decode(output, start.start() if start else 0)[0]


def amd_cards(output: str) -> Any:
    answer = _json(output)
    return answer["gpu_data"] if isinstance(answer, dict) else answer


def _amd(output: str) -> list[Gpu]:
    gpus = []
    for card in amd_cards(output):
        size, asic, number = card["vram"]["size"], card["asic"], int(card["gpu"])
        memory = size["value"] if isinstance(size, dict) else str(size).split()[0]
        gpus.append(Gpu(str(number), number, "amd", asic["market_name"], float(memory), asic.get("device_id", "")))
    return gpus


def _rocm(output: str) -> list[Gpu]:
    gpus = []
    for key, card in _json(output).items():
        if key.startswith("card"):
            fields, number = {name.lower(): value for name, value in card.items()}, int(key.removeprefix("card"))
            memory = int(fields["vram total memory (b)"]) / 2**20
            gpus.append(Gpu(str(number), number, "amd", fields["card series"], memory, fields.get("card model", "")))
    return gpus
