"""What a small team has: three GPU hosts, a bucket, a forge, a cloud account and a chat room.

Its people run the checkout's command, or the one that `INSTALLED_RECONCILER` names.
"""

import os
import re
import subprocess
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.testbed.aws.harness import AwsHarness
from tests.testbed.booted import Booted
from tests.testbed.disks import mounted
from tests.testbed.gitea import Gitea, with_token
from tests.testbed.gpus import nvidia_smi
from tests.testbed.minio import Minio
from tests.testbed.namespaces import Network
from tests.testbed.processes import eventually
from tests.testbed.project import Project, git
from tests.testbed.rack import by_name, two_cpus
from tests.testbed.receivers import Webhook
from tests.testbed.sshd import write_key

INSTALLED = os.environ.get("INSTALLED_RECONCILER")
REPOSITORY = "ml"
# So that a busy machine is not taken for a silent host or receiver.
PATIENCE = {"RECONCILER_SSH_TIMEOUT": "120", "RECONCILER_NOTIFY_TIMEOUT": "120"}


class Person(Project):
    """With a clone and a home folder of their own."""

    def __init__(self, folder, name, url, env):
        super().__init__(folder / name, url, {"HOME": str(folder / name), **PATIENCE, **env})
        git(self.repo, "config", "user.name", name)
        self.name, self.said = name, []

    def run(self, *arguments, code=0, env=None):
        env = {"GIT_AUTHOR_NAME": self.name, **(env or {})}
        if INSTALLED:
            command, variables = [INSTALLED, *map(str, arguments)], os.environ | self.env | env
            done = subprocess.run(command, cwd=self.repo, env=variables, input="", capture_output=True, text=True)
        else:
            done = super().run(*arguments, code=None, env=env)
        self.said.append(f"{self.name}$ reconciler {' '.join(map(str, arguments))}\n{done.stdout}{done.stderr}")
        if "--json" not in arguments:
            print(self.said[-1])  # shown if the test fails
        assert done.returncode == code, self.said[-1]
        return done

    def follow_advice(self, message, command, *options):
        """Types the command just as the message gives it."""
        [advice] = set(re.findall(f"`reconciler ({command} [^`]*)`", message))
        return self.run(*advice.split(), *options)

    def edit(self, path, old, new):
        text = (self.repo / path).read_text()
        assert old in text
        (self.repo / path).write_text(text.replace(old, new))

    def git(self, *arguments):
        return git(self.repo, *arguments, env=os.environ | {"GIT_AUTHOR_NAME": self.name})

    def save(self, message):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", message)
        return self.git("rev-parse", "HEAD")

    def publish(self, branch="main"):
        self.git("push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")

    def catch_up(self):
        self.git("fetch", "--quiet")
        self.git("checkout", "--quiet", "-B", "main", "origin/main")

    def look(self):
        """Machines and runs, each by name, as the last pass left them."""
        status = self.json("status", "--no-refresh")
        return by_name(status["instances"]), by_name(status["runs"])


class Lab:
    def __init__(self, folder, stack):
        self.folder, network = folder, stack.enter_context(Network())
        self.key, self.disks, self.hosts = folder / "key", [folder / f"disk-{n}" for n in range(3)], []
        public = write_key(self.key)
        for disk in self.disks:
            stack.enter_context(mounted(disk, "32m"))
            host = stack.enter_context(network.add_host(authorized_key=public, env={"HOME": disk}, prefix=two_cpus()))
            nvidia_smi(host.bin, 2)
            self.hosts.append(host)

        (folder / "minio").mkdir()
        minio = stack.enter_context(Minio(folder / "minio", network.near_end))
        self.state = minio.create()
        self.forge = stack.enter_context(Gitea())
        self._url = with_token(self.forge.create(REPOSITORY), self.forge.token)
        self.cloud = stack.enter_context(AwsHarness())
        self.booted = stack.enter_context(Booted(self.cloud))
        self.booted.gpus = 1
        self._chat = stack.enter_context(Webhook())

        self.token = f"token-{os.urandom(12).hex()}"
        self._accounts = self.cloud.environment() | minio.env
        self.secrets = {"CHAT_URL": self._chat.apprise_url, "TOKEN": self.token, "RECONCILER_SSH_KEY": str(self.key)}
        self.people = []

    def person(self, name, has_secrets=True):
        self.people.append(Person(self.folder, name, self._url, self._accounts | (self.secrets if has_secrets else {})))
        return self.people[-1]

    def heard(self):
        """The lines that the chat room has been sent since the last call, without the commands under them."""
        posts, self._chat.posts = self._chat.posts, []
        return sorted(line for post in posts for line in post["message"].splitlines() if not line.startswith(" "))

    def gate(self, name):
        """A file that jobs wait for."""
        return self.folder / f"gate-{name}"

    def ask(self, url, token=None):
        request = Request(url, headers={"Authorization": f"Bearer {token or self.token}"})
        try:
            with build_opener(ProxyHandler({})).open(request, timeout=120) as reply:
                return reply.read().decode().strip()
        except OSError as error:
            return f"failed: {error}"

    @contextmanager
    def load_on(self, url):
        """Gives a count of the answers so far."""
        answers, enough = Counter(), threading.Event()

        def keep_asking():
            while not enough.wait(0.02):
                answers[self.ask(url)] += 1

        client = threading.Thread(target=keep_asking)
        client.start()
        try:
            eventually(lambda: answers, "a first answer")
            yield answers
        finally:
            enough.set()
            client.join()


@pytest.fixture
def lab(tmp_path):
    with ExitStack() as stack:
        yield Lab(tmp_path, stack)
