"""A git repository of YAML files, and the real command run on it in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import yaml

from tests import network_guard
from tests.testbed.catalog import CATALOG_ENV

ROOT = Path(__file__).parents[2]
SMALL = {"cpu": "1..", "memory": "64MB..", "disk": "1GB.."}
LOCAL_FLEET = {"type": "fleet", "name": "here", "backends": ["local"], "nodes": 1, "blocks": "auto"}


def task(name, *commands, **fields):
    return {"type": "task", "name": name, "commands": list(commands), "resources": SMALL, **fields}


def git(folder, *arguments, env=None):
    done = subprocess.run(["git", "-C", str(folder), *map(str, arguments)], capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Project:
    """`folder` holds the checkout and its own RECONCILER_HOME. With `clone`, a fresh runner of that repository."""

    def __init__(self, folder, clone=None, env=None):
        self.repo, self.home = Path(folder) / "repo", Path(folder) / "home"
        self.repo.mkdir(parents=True)
        self.env = {**CATALOG_ENV, "RECONCILER_HOME": str(self.home), "COLUMNS": "200", **(env or {})}
        git(self.repo, *(["clone", "--quiet", clone, "."] if clone else ["init", "--quiet", "--initial-branch=main"]))

    def write(self, *documents):
        """Each in a file of its own, named after it."""
        for document in documents:
            name = "settings" if document["type"] == "settings" else document["name"]
            self.write_text(f"desired/{name}.yml", yaml.safe_dump(document, sort_keys=False))

    def write_text(self, path, text):
        (self.repo / path).parent.mkdir(parents=True, exist_ok=True)
        (self.repo / path).write_text(dedent(text))

    def commit(self, *documents, remove=(), message="Edit the fleet"):
        self.write(*documents)
        for name in remove:
            (self.repo / "desired" / f"{name}.yml").unlink()
        git(self.repo, "add", "--all")
        git(self.repo, "commit", "--quiet", "--allow-empty", "--message", message)
        return git(self.repo, "rev-parse", "HEAD")

    def start(self, *arguments, env=None, **options):
        """The product's own process is held to the same addresses as the tests."""
        allowed = ",".join(network_guard.namespace_addresses)
        environment = {**os.environ, **self.env, **(env or {}), "PYTHONPATH": str(ROOT), "TEST_ADDRESSES": allowed}
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", "tests.testbed.guarded_cli", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.repo, env=environment, **streams | options)

    def run(self, *arguments, code=0, env=None, stdin=""):
        """Checks the exit code, unless `code` is None, and that there was no traceback."""
        with self.start(*arguments, env=env) as process:
            try:
                out, err = process.communicate(stdin, timeout=200)
            finally:
                process.kill()
        assert "Traceback" not in err, err
        assert code in (None, process.returncode), f"exit {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def apply(self, *arguments, **options):
        return self.run("apply", "--yes", *arguments, **options)

    def settle(self, *arguments, **options):
        return self.apply("--wait", "--timeout", "150s", *arguments, **options)

    def runs(self):
        return {run["name"]: run for run in self.json("status")["runs"]}

    def statuses(self):
        return {name: run["status"] for name, run in self.runs().items()}

    def actions(self, *arguments):
        return [(action["kind"], action["target"]) for action in self.json("plan", *arguments)["actions"]]
