"""What plans cost, against files of cases whose answers were worked out elsewhere. One repository holds each file."""

import json
import statistics
from collections import Counter
from math import isclose

from tests.benchmarks.figures import Figure, at_most

MEAN_GOAL, WORST_GOAL = 1.02, 1.10


def read_cases(path):
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()]


def pair_figures(command, cases):
    """Each case is a fleet, a run, and the price of the one machine to launch, or None if the run must wait."""
    _, prices = command.launches("pairs", [case["input"][part] for case in cases for part in ("fleet", "run")])
    wrong = [
        case["id"]
        for case in cases
        if not _is_priced(prices.get(case["input"]["fleet"]["name"], []), case["expected"]["price"])
    ]
    measured = f"wrong: {', '.join(wrong[:5])}" if wrong else "the same price, or no launch"
    yield Figure(
        "fleet and run pairs priced as dstack does",
        measured,
        f"{len(cases) - len(wrong)} of {len(cases)}",
        "all",
        not wrong,
    )


def _is_priced(launches, price):
    return not launches if price is None else len(launches) == 1 and isclose(launches[0], price, abs_tol=1e-6)


def packing_figures(command, cases):
    """Each case is a fleet with blocks, its jobs, and the least that hosts them all."""
    fleets = [case["input"]["fleet"] for case in cases]
    tasks = [task for case in cases for task in tasks_of(**case["input"])]
    plan, prices = command.launches("packing", [*fleets, *tasks])
    placed = Counter(placement["run"] for placement in plan["placements"])
    assert placed == Counter(task["name"] for task in tasks), "every job is placed, once"
    optima = [case["expected"]["optimum"] for case in cases]
    alone = statistics.mean(case["expected"]["one_machine_per_job"] / case["expected"]["optimum"] for case in cases)
    ratios = [sum(prices[fleet["name"]]) / optimum for fleet, optimum in zip(fleets, optima, strict=True)]
    yield from cost_figures(f"{len(cases)} given batches", ratios, f"a machine for each job: {alone:.2f}")


def cost_figures(batches, ratios, remark):
    exact = f"{sum(ratio < 1.00001 for ratio in ratios)} at the optimum"
    yield at_most(f"cost over the optimum, {batches}: mean", remark, statistics.mean(ratios), MEAN_GOAL)
    yield at_most(f"cost over the optimum, {batches}: worst", exact, max(ratios), WORST_GOAL)


def tasks_of(fleet, jobs):
    """Named so that they sort in the order given."""
    each = [
        {name: value for name, value in job.items() if name != "count"} for job in jobs for _ in range(job["count"])
    ]
    common = {"type": "task", "commands": ["fit"], "fleets": [fleet["name"]], "spot_policy": fleet["spot_policy"]}
    return [{**common, "name": f"{fleet['name']}-job-{number:04}", **job} for number, job in enumerate(each)]
