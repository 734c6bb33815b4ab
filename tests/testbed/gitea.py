"""A real forge on loopback, whose repositories are private."""

import json
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from tests.programs import program
from tests.testbed.processes import Daemon, eventually, free_port, run

NOBODY = 65534
SETTINGS = """\
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DISABLE_SSH = true
OFFLINE_MODE = true
ROOT_URL = http://127.0.0.1:{port}/
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[repository]
ROOT = {folder}/repositories
[security]
INSTALL_LOCK = true
[indexer]
ISSUE_INDEXER_TYPE = db
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
"""


class Gitea(Daemon):
    """It has one user, `ci`, whose `token` may do anything."""

    def __init__(self):
        # Gitea does not run as root, and others may not enter pytest's folder.
        self._folder, port = Path(tempfile.mkdtemp(prefix="gitea-")), free_port()
        self.url = f"http://127.0.0.1:{port}"
        settings = self._folder / "app.ini"
        settings.write_text(SETTINGS.format(port=port, folder=self._folder))
        self._gitea = [program("gitea"), "--work-path", self._folder, "--config", settings]
        if os.geteuid() == 0:
            for path in (self._folder, settings):
                os.chown(path, NOBODY, NOBODY)
            self._gitea[:0] = [program("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        self._variables = {"HOME": str(self._folder), "PATH": os.environ["PATH"], "USER": "gitea"}
        super().__init__([*self._gitea, "web"], self._folder / "output", self._variables)
        eventually(lambda: "Starting new Web server" in self.output(), self.output)
        self._admin("create", "--email=ci@example.invalid", "--random-password", "--must-change-password=false")
        self.token = self.new_token("all")

    def new_token(self, scope):
        return self._admin("generate-access-token", "--raw", f"--token-name={scope}", f"--scopes={scope}").split()[-1]

    def path(self, name):
        return self._folder / "repositories" / "ci" / f"{name}.git"

    def create(self, name):
        """The URL of a new, empty repository, with no credentials in it."""
        self._post("user/repos", name=name, private=True, default_branch="main")
        return f"{self.url}/ci/{name}.git"

    def open_pull_request(self, name, branch):
        """Its number."""
        opened = partial(self._post_unless, 404, f"repos/ci/{name}/pulls", title=branch, head=branch, base="main")
        return eventually(opened, "Gitea to take in the push")["number"]

    def merge(self, name, number):
        merged = partial(self._post_unless, 405, f"repos/ci/{name}/pulls/{number}/merge", Do="merge")
        eventually(merged, "Gitea to find that it can be merged")

    def close(self):
        super().close()
        shutil.rmtree(self._folder)

    def _post(self, path, **fields):
        headers = {"Authorization": f"token {self.token}", "Content-Type": "application/json"}
        request = Request(f"{self.url}/api/v1/{path}", json.dumps(fields).encode(), headers)
        with build_opener(ProxyHandler({})).open(request) as reply:
            return json.loads(body) if (body := reply.read()) else reply.status

    def _post_unless(self, not_yet, path, **fields):
        """None if the answer has that status."""
        try:
            return self._post(path, **fields)
        except HTTPError as error:
            if error.code != not_yet:
                raise
            return None

    def _admin(self, command, *options):
        return run(*self._gitea, "admin", "user", command, "--username=ci", *options, env=self._variables, cwd="/")


def with_token(url, token):
    return url.replace("://", f"://ci:{token}@")
