"""The whole process, from start to exit."""

import compileall
import subprocess
import sys

from tests.benchmarks import workload
from tests.benchmarks.command import ROOT, commit, median
from tests.benchmarks.figures import at_most

# Runs, fleets, and the goal in D.
SIZES = ((1, 20, 0.5), (1_000, 100, 1.5), (10_000, 1_000, 15))
MOST_MEBIBYTES = 500


def figures(command, peer, script=None, sizes=SIZES, repeat=5):
    def in_d(work, usages, limit):
        usage = median(usages)
        return at_most(work, str(usage), usage.seconds / peer.plan_seconds, limit, " D")

    compileall.compile_dir(ROOT / "reconciler", quiet=1)  # as installing it does
    yield in_d("`--help`", [command.measure("--help") for _ in range(repeat)], 0.1)
    for position, (runs, fleets, limit) in enumerate(sizes):
        repository = _repository(command.scratch / f"workload-{runs}", runs, fleets, script)
        work = f"plan {runs:,} run{'s' * (runs > 1)} over {fleets:,} fleets"
        if position == 0:
            homes = ["home", *(f"cold-{number}" for number in range(1, repeat))]
            yield in_d(f"{work}, cold offer cache", [command.measure_plan(repository, home) for home in homes], 1)
        usages = [command.measure_plan(repository) for _ in range(repeat if runs < 5_000 else 1)]
        yield in_d(work, usages, limit)
        plan = command.last_plan()
        accounted_for = {one["run"] for one in plan["placements"]} | {one["target"] for one in plan["waiting"]}
        assert len(accounted_for) == runs, "every run is either placed or waiting"
    placed = f"{len(plan['placements']):,} jobs placed"
    yield at_most(f"{work}, peak memory", placed, median(usages).mebibytes, MOST_MEBIBYTES, " MiB")


def _repository(folder, runs, fleets, script):
    if script is None:
        return commit(folder, workload.documents(fleets, runs))
    subprocess.run([sys.executable, script, folder, "--fleets", str(fleets), "--runs", str(runs)], check=True)
    return folder
