"""The pytest plugin behind `needs`, `sampled` and `slow`. See docs/contributing/testing.md."""

import os
import shlex
import shutil
import sys
import tempfile
from collections import defaultdict
from functools import cache
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings

from tests import programs, sampling

LACKING = "needs "


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the slow tier in place of the other tests")
    parser.addoption("--no-skips", action="store_true", help="fail a test whose needs are not met")
    parser.addoption("--thorough", action="store_true", help="run all sampled cases and tests, and not a fifth")


def pytest_configure(config):
    sampling.is_thorough = config.option.thorough
    settings.register_profile("sampled", settings.default, max_examples=sampling.examples(100))
    settings.load_profile("sampled")
    config.addinivalue_line("markers", "needs(*names): programs and conditions from tests/programs.py")
    config.addinivalue_line("markers", "sampled: only a fifth of a file's tests with this mark run without --thorough")
    config.addinivalue_line("markers", "slow: takes minutes, and runs only with --slow")


def needs_of(item):
    return programs.expand(name for mark in item.iter_markers("needs") for name in mark.args)


def pytest_collection_modifyitems(config, items):
    chosen, others, turns = [], [], defaultdict(count)
    is_whole = config.option.thorough or config.args_source == config.ArgsSource.ARGS or config.option.keyword
    for item in items:
        sits_out = not is_whole and item.get_closest_marker("sampled") and next(turns[item.path]) % 5
        is_of_tier = bool(item.get_closest_marker("slow")) == config.option.slow
        (chosen if is_of_tier and not sits_out else others).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = chosen
    for item in items:
        try:
            lacking = sorted(name for name in needs_of(item) if not programs.is_met(name))
        except LookupError as error:
            raise pytest.UsageError(f"{item.nodeid}: {error}") from None
        if lacking:
            item.add_marker(pytest.mark.skip(reason=LACKING + " ".join(lacking)))


@cache
def folder_of(config, needs):
    """Links to the base programs and to those that were declared."""
    # Not under pytest's folder, which the unprivileged hosts may not enter.
    folder = Path(tempfile.mkdtemp(prefix="programs-"))
    folder.chmod(0o755)
    config.add_cleanup(lambda: shutil.rmtree(folder))
    for name in {*programs.BASE.split(), *(needs & programs.PROGRAMS.keys())}:
        if path := programs.locate(name):
            (folder / name).symlink_to(path)
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test and its fixtures find only what it declared, whatever else this machine has."""
    before = os.environ["PATH"]
    programs.declared = needs_of(item)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{folder_of(item.config, programs.declared)}"
    try:
        return (yield)
    finally:
        programs.declared, os.environ["PATH"] = None, before


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.option.no_skips:
        report.outcome, report.longrepr = "failed", f"No test may skip here: {report.longrepr[2]}"
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = [report for report in terminalreporter.stats.get("skipped", ()) if LACKING in report.longrepr[2]]
    lacking = {name for report in skipped for name in report.longrepr[2].partition(LACKING)[2].split()}
    if not lacking:
        return
    say, absent = terminalreporter.write_line, lacking & programs.PROGRAMS.keys()
    say(f"\nSkipped {len(skipped)} test{'s' * (len(skipped) > 1)} for lack of: {', '.join(sorted(lacking))}.")
    if names := " ".join(programs.packages(programs.DEBIAN, absent)):
        say(f"On Debian: sudo apt-get install --no-install-recommends {names}")
    if names := shlex.join(programs.packages(programs.CONDA, absent)):
        say(f"From conda-forge: micromamba create -p ~/tools -c conda-forge {names} && PATH=$PATH:~/tools/bin")
