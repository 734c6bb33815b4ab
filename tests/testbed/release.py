"""The first release, taken from this repository's history, and its command run on a `Project`.

Its commands are forked from one process, `python -m tests.testbed.release`, which holds none of today's product.
"""

import copy
import json
import multiprocessing
import runpy
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

from tests.programs import FIRST_RELEASE, require
from tests.testbed import command
from tests.testbed.processes import eventually

ROOT = Path(__file__).parents[2]
PLUGINS = Path(__file__).with_name("first_plugins")


class Release:
    def __init__(self, folder):
        require("git-history")
        self.folder = folder
        archive = ["git", "archive", FIRST_RELEASE, "reconciler", "tests/testbed/warm.py"]
        subprocess.run(["tar", "-xf", "-"], input=subprocess.check_output(archive, cwd=ROOT), cwd=folder, check=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._server = subprocess.Popen([sys.executable, "-m", __name__, folder], cwd=ROOT, **pipes)

    def on(self, project):
        """The same checkout, home folder and variables, with the release installed."""

        def run(*arguments, code=0, env=None, stdin=""):
            streams, words = Path(tempfile.mkdtemp(dir=project.repo.parent)), list(map(str, arguments))
            (streams / "stdin").write_text(stdin)
            request = [words, str(project.repo), project._environment(env), str(streams)]
            print(json.dumps(request), file=self._server.stdin, flush=True)
            status = int(self._server.stdout.readline())
            out, err = ((streams / name).read_text() for name in ("stdout", "stderr"))
            assert code in (None, status) and "Traceback" not in err, f"exit {status}\n{out}\n{err}"
            return subprocess.CompletedProcess(words, status, out, err)

        then = copy.copy(project)
        then.run = run
        return then

    def close(self):
        self._server.communicate()


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    release = Release(tmp_path_factory.mktemp("release"))
    yield release
    release.close()


def stored_runs(project):
    return {run["name"]: run for run in project.json("status", "--no-refresh")["runs"]}


def pass_until(project, **statuses):
    def now():
        return {name: run["status"] for name, run in stored_runs(project).items()}

    eventually(lambda: project.apply() and statuses.items() <= now().items(), now, timeout=150)


def serve(folder):
    import boto3
    from botocore.loaders import JSONFileLoader

    sys.path[:0] = [folder, str(PLUGINS)]
    runpy.run_path(f"{folder}/tests/testbed/warm.py")
    assert sys.modules["reconciler"].__file__.startswith(folder)
    # Reading EC2's model is half of a command's time on AWS.
    JSONFileLoader.load_file = staticmethod(cache(JSONFileLoader().load_file))
    for service in ("ec2", "ssm", "sts", "service-quotas", "s3"):
        boto3.Session("testing", "testing").client(service, "us-east-1")
    for request in sys.stdin:
        process = multiprocessing.get_context("fork").Process(target=command._forked, args=json.loads(request))
        process.start()
        process.join(200)
        process.kill()
        process.join()
        print(process.exitcode, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
