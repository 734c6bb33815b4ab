"""A repository on a server, the checkout that pushes to it, and throw-away runners that clone it.

Commands run in processes of their own, forked from one that has already made the slow imports.
"""

import itertools
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests import network_guard
from tests.testbed.git_servers import GitHttp
from tests.testbed.project import Project, git, task
from tests.testbed.sshd import write_key

LOGIN = ("ci", "t0ken-in-the-url")

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.testbed.warm", __name__])


def _main(arguments, folder, environment, streams):
    from reconciler.cli import main

    network_guard.install()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = open(Path(streams, name), "w" if number else "r", buffering=1)  # noqa: SIM115
        os.dup2(stream.fileno(), number)
        setattr(sys, name, stream)
    sys.argv = ["reconciler", *arguments]
    main()


class Command:
    def __init__(self, checkout, arguments, env, stdin):
        self._streams = Path(tempfile.mkdtemp(dir=checkout.repo.parent))
        for name, text in {"stdin": stdin, "stdout": "", "stderr": ""}.items():
            (self._streams / name).write_text(text)
        self._arguments = [str(word) for word in arguments]
        environment = {**os.environ, **checkout.env, **(env or {})}
        self.process = _FORKS.Process(target=_main, args=(self._arguments, checkout.repo, environment, self._streams))
        self.process.start()

    def output(self, stream="stdout"):
        return (self._streams / stream).read_text()

    def finish(self, code=0):
        """Checks the exit code, unless `code` is None, and that there was no traceback."""
        self.process.join(200)
        self.process.kill()
        done = subprocess.CompletedProcess(self._arguments, self.process.exitcode, self.output(), self.output("stderr"))
        assert "Traceback" not in done.stderr, done.stderr
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done


class Checkout(Project):
    def __init__(self, folder, url, env, *clone_options):
        Path(folder).mkdir()
        super().__init__(folder, env={"HOME": str(folder), **env})
        (self.repo / ".git").rename(Path(folder, "unused.git"))
        git(self.repo, "clone", "--quiet", *clone_options, url, ".")
        self.commands = []

    def begin(self, *arguments, env=None, stdin=""):
        self.commands.append(Command(self, arguments, env, stdin))
        return self.commands[-1]

    def run(self, *arguments, code=0, env=None, stdin=""):
        return self.begin(*arguments, env=env, stdin=stdin).finish(code)

    def push(self, *documents, **options):
        commit = self.commit(*documents, **options)
        git(self.repo, "push", "--quiet", "--force", "origin", "HEAD:refs/heads/main")
        return commit


class Team:
    """The repository is private, and every clone has the token in its origin's URL."""

    def __init__(self, folder, server):
        self.folder, self.server, self.env, self._checkouts = folder, server, {}, []
        self.url = self.new_repository("fleet")
        self.origin = server.path("fleet")
        self._numbers = itertools.count()
        self._ledger = folder / "ledger"
        self._ledger.touch()
        self.gate = folder / "gate"  # for jobs to wait on; it is opened at the end, so that none is left waiting
        write_key(folder / "fleet-key")
        self.key = {"RECONCILER_SSH_KEY": (folder / "fleet-key").read_text()}
        self.dev = self.runner()

    def new_repository(self, name):
        return self.server.create(name).replace("://", "://{}:{}@".format(*LOGIN))

    def runner(self, *clone_options):
        """A fresh clone with an empty home folder."""
        self._checkouts.append(Checkout(self.folder / f"c{next(self._numbers)}", self.url, self.env, *clone_options))
        return self._checkouts[-1]

    def use(self, *environments):
        for variables, added in itertools.product([self.env, *(one.env for one in self._checkouts)], environments):
            variables.update(added)

    def task(self, name, *commands, **fields):
        """One that shows in `ran` each time it starts."""
        return task(name, f"echo {name} >> {shlex.quote(str(self._ledger))}", *commands, **fields)

    def ran(self):
        return sorted(self._ledger.read_text().split())

    def close(self):
        self.gate.touch()
        for command in (command for checkout in self._checkouts for command in checkout.commands):
            command.process.kill()


@pytest.fixture
def team(tmp_path):
    with GitHttp(tmp_path / "server", LOGIN) as server:
        team = Team(tmp_path, server)
        yield team
        team.close()


@pytest.fixture
def aws(team):
    """Its machines never publish a host key, so they are never contacted, unless `Booted` backs them."""
    from tests.testbed.aws import AwsHarness

    with AwsHarness() as fake:
        fake.on_boot = lambda machine: ("127.0.0.1", None)
        team.use(fake.environment())
        yield fake


def settings(**fields):
    return {"type": "settings", "name": "acme", **fields}


def on_aws(**fields):
    return settings(backends={"aws": {"regions": ["us-east-1"]}}, **fields)


def pool(name="pool", nodes=1, instance_type="m5.large", **fields):
    """In the tests' catalog, an m5.large costs $0.10 an hour and an m5.2xlarge $0.40."""
    chosen = {"instance_types": [instance_type]} if instance_type else {}
    return {"type": "fleet", "name": name, "nodes": nodes, "spot_policy": "on-demand", **chosen, **fields}
