"""Runs tests against mutants: collected, traced and warmed once, then called directly."""

import gc
import inspect
import json
import os
import resource
import signal
import sys
import time
import traceback
from itertools import groupby
from pathlib import Path

import coverage
import pytest

MEMORY_LIMIT = 1 << 30
_caches = []


class Check:
    """One test, or a few dozen cases of a test that has hundreds. None may use a fixture."""

    def __init__(self, items):
        self.name, self.items, self.seconds, self.lines = items[0].nodeid, items, 0.0, {}
        self.text = self.name + inspect.getsource(items[0].obj)

    def run(self):
        for item in self.items:
            item.obj(**(item.callspec.params if hasattr(item, "callspec") else {}))


def collect(selection):
    items = []

    class Collector:
        def pytest_collection_finish(self, session):
            items.extend(session.items)

    options = ["--collect-only", "--assert=plain", "-qqq", "-p", "no:cacheprovider"]
    if pytest.main([*options, *selection], plugins=[Collector()]):
        sys.exit("The tests could not be collected.")
    checks = []
    for _, same in groupby(items, key=lambda item: item.obj):
        cases = list(same)
        size = 25 if len(cases) > 100 else 1
        checks += [Check(cases[start : start + size]) for start in range(0, len(cases), size)]
    return checks


def forget():
    """A cached answer would hide a mutant, or outlive it."""
    for cache in _caches:
        cache.cache_clear()


def trace(checks, sources):
    """Notes which lines each test runs. Every test has to pass, twice, so that a later failure is the mutant's."""
    _caches.extend(
        one for source in sources.values() for one in vars(source.module).values() if hasattr(one, "cache_clear")
    )
    tracer = coverage.Coverage(data_file=None, include=list(sources), config_file=False)
    tracer.start()
    for check in checks:
        forget()
        tracer.switch_context(check.name)
        check.run()
    tracer.stop()
    data, by_name = tracer.get_data(), {check.name: check for check in checks}
    for path in sources:
        for line, names in data.contexts_by_lineno(str(Path(path).resolve())).items():
            for name in filter(None, names):
                by_name[name].lines.setdefault(path, set()).add(line)
    for check in reversed(checks):
        forget()
        began = time.thread_time()
        check.run()
        check.seconds = time.thread_time() - began
    forget()
    gc.freeze()


class OutOfTime(BaseException):
    pass


def _out_of_time(*_):
    raise OutOfTime


def first_failure(checks):
    """The verdict, and the name of the test that gave it."""
    forget()
    for check in checks:
        try:
            signal.setitimer(signal.ITIMER_PROF, 0.5 + 10 * check.seconds)
            check.run()
        except OutOfTime:
            return "timeout", check.name
        except (Exception, pytest.fail.Exception):
            return "killed", check.name
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return "survived", None


def in_a_fork(work):
    """Whatever a mutant does to the values that tests share ends with the fork."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
            signal.signal(signal.SIGPROF, _out_of_time)
            with os.fdopen(writer, "w") as pipe:
                json.dump(work(), pipe)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return json.loads(answer)
