"""How a pass over idle SSH hosts grows with their number.

    python -m tests.benchmarks.hosts [--hosts 50] [--repeats 7]

Every host is a real sshd on loopback, so the hosts' own work competes with the pass for this machine's CPUs.
It exits with 1 if the whole command takes over ten times as long as with one host.
"""

import argparse
import os
import resource
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest import mock

from reconciler import cli
from tests import network_guard
from tests.testbed.rack import Rack, fleet
from tests.testbed.sshd import SshHost

LIMIT = 10
AUTHOR = {f"GIT_{who}_{what}": "benchmark" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def cpu_time():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measure(work, hosts, repeats):
    """Median seconds of the clock and of the client's CPU, after one turn to warm up."""
    work()
    logins = [host.logins() for host in hosts]
    samples = []
    for _ in range(repeats):
        started, used = time.perf_counter(), cpu_time()
        work()
        samples.append((time.perf_counter() - started, cpu_time() - used))
    assert [host.logins() - repeats for host in hosts] == logins, "each pass should log in to each host once"
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def timings(folder, hosts, repeats):
    rack = Rack(folder)
    rack.commit(fleet(*hosts))
    rack.apply()

    def whole_process():
        assert rack.run("reconcile").stdout == ""

    def pass_alone():
        with chdir(rack.repo), mock.patch.dict(os.environ, rack.env):
            assert cli.run(["reconcile"]) == 0

    results = {
        "whole process": measure(whole_process, hosts, repeats),
        "pass alone": measure(pass_alone, hosts, repeats),
    }
    assert [one["status"] for one in rack.status("--no-refresh")[0].values()] == ["idle"] * len(hosts)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hosts", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()
    network_guard.install()
    os.environ.update(AUTHOR)
    for name in [name for name in os.environ if name.startswith(("RECONCILER_", "SSH_AUTH_SOCK"))]:
        del os.environ[name]

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        hosts = [stack.enter_context(SshHost()) for _ in range(options.hosts + 1)]
        one = timings(folder / "one", hosts[:1], options.repeats)
        many = timings(folder / "many", hosts[1:], options.repeats)

    print(f"`reconcile` over idle hosts: median of {options.repeats}, {os.cpu_count()} CPUs, client CPU in brackets")
    print(f"{'':14}{'1 host':>20}{f'{options.hosts} hosts':>20}{'ratio':>8}")
    ratios = {name: many[name][0] / one[name][0] for name in one}
    for name, ratio in ratios.items():
        cells = "".join(f"{f'{clock:.3f} s ({cpu:.3f})':>20}" for clock, cpu in (one[name], many[name]))
        print(f"{name:14}{cells}{ratio:8.1f}")
    return int(ratios["whole process"] > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
