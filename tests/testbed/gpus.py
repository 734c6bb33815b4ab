"""Stand-ins for the GPU vendors' tools. Put the folder first on a host's PATH.

gpus = nvidia_smi(host.bin, 2)
gpus.ids        # what a survey reports
gpus.load(0, 95)
"""

import json
import shlex
import uuid
from pathlib import Path


def install(folder, name, script):
    path = Path(folder, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Replaced whole, as a host may be running it.
    draft = path.with_name(f".{name}.new")
    draft.write_text(f"#!/bin/sh\n{script}\n")
    draft.chmod(0o755)
    draft.replace(path)


class Gpus:
    """`answers` gives the tool's output for each of the command lines it knows. The GPUs start idle."""

    def __init__(self, folder, tool, ids, answers):
        self.ids, self._folder, self._tool, self._answers = tuple(ids), folder, tool, answers
        self._loads = [0] * len(self.ids)
        self.mend()

    def load(self, *percents):
        self._loads = percents
        self.mend()

    def hang(self):
        install(self._folder, self._tool, "exec sleep 600")

    def fail(self, message="Failed to initialize NVML: Driver/library version mismatch", status=18):
        install(self._folder, self._tool, f"echo {shlex.quote(message)}; exit {status}")

    def mend(self):
        cases = "".join(
            f"{shlex.quote(arguments)}) printf '%s\\n' {shlex.quote(answer)} ;;\n"
            for arguments, answer in self._answers(self._loads).items()
        )
        install(self._folder, self._tool, f'case "$*" in\n{cases}*) echo "unknown arguments: $*"; exit 2 ;;\nesac')


def nvidia_smi(folder, count=2, name="NVIDIA H100 80GB HBM3", memory_mib=81559):
    ids = [f"GPU-{uuid.uuid4()}" for _ in range(count)]

    def answers(loads):
        return {
            "--query-gpu=index,uuid,name,memory.total --format=csv,noheader,nounits": "\n".join(
                f"{index}, {gpu}, {name}, {memory_mib}" for index, gpu in enumerate(ids)
            ),
            "--query-gpu=index,uuid,utilization.gpu --format=csv,noheader,nounits": "\n".join(
                f"{index}, {gpu}, {loads[index]}" for index, gpu in enumerate(ids)
            ),
        }

    return Gpus(folder, "nvidia-smi", ids, answers)


def amd_smi(folder, count=2, name="AMD Instinct MI300X OAM", memory_mib=196592):
    card = {"asic": {"market_name": name}, "vram": {"size": {"value": memory_mib, "unit": "MB"}}}

    def answers(loads):
        usage = "".join(f"\n{index},{load},0,N/A" for index, load in enumerate(loads))
        return {
            "static --asic --vram --json": json.dumps({"gpu_data": [{"gpu": n, **card} for n in range(count)]}),
            "metric --usage --csv": "gpu,gfx_activity,umc_activity,mm_activity" + usage,
        }

    return Gpus(folder, "amd-smi", map(str, range(count)), answers)


def rocm_smi(folder, count=2, name="AMD Instinct MI210", memory_mib=65520):
    card = {"Card Series": name, "VRAM Total Memory (B)": str(memory_mib * 2**20)}

    def answers(loads):
        return {
            "--showproductname --showmeminfo vram --json": json.dumps({f"card{n}": card for n in range(count)}),
            "--showuse --csv": "device,GPU use (%)" + "".join(f"\ncard{n},{load}" for n, load in enumerate(loads)),
        }

    return Gpus(folder, "rocm-smi", map(str, range(count)), answers)
