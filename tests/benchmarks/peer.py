"""dstack's figures, which the goals are ratios of."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.queries import QUERIES


class Peer(NamedTuple):
    plan_seconds: float  # D: one run over 20 fleets, with its server warm
    filter_seconds: dict[str, float]  # by query
    origin: str


ASSUMED = Peer(1.7, dict.fromkeys(QUERIES, 0.176), "assumed, from dstack 0.22.5 on two cores")


def from_report(text, origin):
    report = json.loads(text)
    filters = {name: report["in_process"][name]["dstack_cached_filter"]["wall_ms"] / 1000 for name in QUERIES}
    seconds = report["server"]["plan_20_fleets"]["cli"]["wall_ms"] / 1000
    return Peer(seconds, filters, f"dstack {report['dstack']}, {origin}")


def measured(script, python, catalog):
    moto = Path(sys.executable).with_name("moto_server")
    command = [python, script, catalog, "--moto-server", moto, "--repeat", "3"]
    return from_report(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout, "measured in this run")
