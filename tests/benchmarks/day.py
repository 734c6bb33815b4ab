"""A day on a shared rack, under this code and under the first release."""

import json
import subprocess
import sys
from pathlib import Path

from reconciler.core.model.machines import Hardware
from reconciler.loop.one_pass import PassRequest, run_pass
from tests.benchmarks import replay
from tests.benchmarks.batches import desired_in
from tests.benchmarks.command import as_files
from tests.benchmarks.figures import Figure
from tests.programs import FIRST_RELEASE
from tests.testbed.memory_adapters import MemoryAdapters
from tests.testbed.memory_store import MemoryStore

SEED, RELEASE = 1, FIRST_RELEASE[:7]
HARDWARE = Hardware(64, 512, "x86", replay.GPUS_EACH, "H100", 80, "nvidia", 1000)
# The same as `today`, in the names of that release.
_ON_RELEASE = f"""
import json, replay
from reconciler.core.model.machines import Hardware
from reconciler.loop.passes import Brief, run_pass
from tests.benchmarks.batches import desired_in
from tests.benchmarks.command import as_files
from tests.testbed.memory_edge import MemoryEdge
from tests.testbed.memory_store import MemoryStore

edge, store = MemoryEdge(), MemoryStore()

def one_pass(desired):
    with store.session(edge.clock) as session:
        run_pass(session, edge, Brief(desired))

jobs, hardware = replay.day_of_work({SEED}), Hardware(*{tuple(HARDWARE)})
print(json.dumps(replay.summary_of(jobs, edge, hardware, lambda each: desired_in(as_files(each)), one_pass, False)))
"""


def today(jobs):
    adapters, store = MemoryAdapters(), MemoryStore()

    def one_pass(desired):
        with store.session(adapters.clock) as session:
            result = run_pass(session, adapters, PassRequest(desired))
        assert not result.errors, result.errors[:3]

    return replay.summary_of(jobs, adapters, HARDWARE, lambda each: desired_in(as_files(each)), one_pass, True)


def on_release(scratch):
    (folder := scratch / "release").mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-xf", "-"], input=archive, cwd=folder, check=True)
    (folder / "replay.py").write_text(Path(replay.__file__).read_text())
    return json.loads(subprocess.check_output([sys.executable, "-c", _ON_RELEASE], cwd=folder))


def figures(scratch):
    now, then = today(replay.day_of_work(SEED)), on_release(scratch)
    busy = f"{now['busy']:.1%} (release: {then['busy']:.1%})"
    yield Figure("a day on 64 GPUs: busy while work waits", busy, goal="at least 90%", met=now["busy"] >= 0.9)
    late = f"{now['late']} of {now['large']} (release: {then['late']})"
    yield Figure("large jobs that outwait all those ahead of them", late, goal="none", met=now["late"] == 0)
    for (size, usual, longest), (_, usual_then, longest_then) in zip(now["waits"], then["waits"], strict=True):
        waits = f"{usual:.0f} and {longest:.0f} min (release: {usual_then:.0f} and {longest_then:.0f})"
        yield Figure(f"median and longest wait for {size} GPU{'s' * (size > 1)}", waits)
