"""Real sshd hosts. They share this machine's files and processes, but each has a home folder of its own.

with SshHost() as host:
    SshShell(host.address).run("true")
"""

import getpass
import os
import shutil
import signal
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from reconciler.core.model.machines import SshAddress
from tests.programs import program, require
from tests.testbed.boot_hooks import keep_from_booting
from tests.testbed.keeper import kill
from tests.testbed.processes import Daemon, eventually, free_port

GUEST, GUEST_ID = "guest", 54321
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def write_key(path, key=None):
    """Writes a private key and its `.pub`, and returns the public half."""
    key = key or Ed25519PrivateKey.generate()
    path.touch(mode=0o600)
    path.write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption())
    )
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
    Path(f"{path}.pub").write_text(public + "\n")
    return public


class SshHost:
    """Starts when made. Closing it ends its jobs too, and deletes its folder.

    It accepts its own `identity_file`, any `authorized_key`, and the keys in its home. `bin` is first on its PATH, for
    stand-in programs, then the folders in `path`, then the test's own PATH. `config` holds extra sshd_config lines,
    and `prefix` a command to start sshd under. Those that are `alone` each see their own home folder at one path.
    """

    def __init__(
        self,
        hostname="127.0.0.1",
        port=None,
        *,
        authorized_key=None,
        env=None,
        path=(),
        unprivileged=False,
        login_shell=None,
        alone=False,
        config=(),
        prefix=(),
    ):
        self._sshd = program("sshd")
        self._guest = os.geteuid() == 0 and unprivileged
        if unprivileged:
            require("Guest")
        if login_shell:
            require("Guest", "root")
        self.hostname, self.port = hostname, port or free_port(hostname)
        self.user = GUEST if self._guest else getpass.getuser()
        self.jump = None
        self._daemons = []
        # Not under pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="sshd-"))
        self.home, self.bin, self.identity_file = self.folder / "home", self.folder / "bin", self.folder / "client"
        self.home.mkdir()
        self.bin.mkdir()
        self.crontab = keep_from_booting(self.bin)
        self.host_key = write_key(self.folder / "host")
        self.authorize(write_key(self.identity_file))
        if authorized_key:
            self.authorize(authorized_key)
        variables = {
            "HOME": self.home,
            "PATH": ":".join(map(str, [self.bin, *path, os.environ["PATH"]])),
            **(env or {}),
        }
        if alone:
            require("Mounts")
            bind = 'mount --bind "$0" /home && exec "$@"'
            variables["HOME"], prefix = "/home", [*prefix, "unshare", "--mount", "sh", "-c", bind, self.home]
        self._configure(variables, config)
        self._prefix = [*prefix, *(self._own_accounts(login_shell) if self._guest or login_shell else ())]
        try:
            self._start_somewhere(fixed_port=port is not None)
        except BaseException:
            self.close()
            raise

    @property
    def address(self):
        jump = self.jump.address if self.jump else None
        return SshAddress(self.hostname, self.port, self.user, str(self.identity_file), jump=jump)

    @property
    def entry(self):
        """This host as an item of a fleet's `hosts`, or as a `proxy_jump`."""
        entry = {key: getattr(self.address, key) for key in ("hostname", "port", "user", "identity_file")}
        return entry | ({"proxy_jump": self.jump.entry} if self.jump else {})

    def but(self, **changes):
        return replace(self.address, **changes)

    def authorize(self, public_key):
        with (self.folder / "authorized_keys").open("a") as keys:
            keys.write(public_key.strip() + "\n")

    def install(self, name, script):
        """Puts a shell script on the host's PATH."""
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def log(self):
        return "".join(daemon.output() for daemon in self._daemons)

    def logins(self):
        return self.log().count("Accepted publickey")

    def programs(self):
        """The names of what runs on it besides sshd, by process id."""
        running = (pair for daemon in self._daemons for pair in daemon.processes().items())
        return {pid: name for pid, name in running if not name.startswith("sshd")}

    def start(self):
        assert self._listen(), self.log()

    def stop(self):
        """Ends sshd and its connections, and leaves jobs running."""
        eventually(lambda: kill(pids := self._servers()) or not pids, "sshd to end")

    def crash(self):
        """Ends sshd and the jobs at once, and leaves the files."""
        for daemon in self._daemons:
            daemon.close()

    def freeze(self):
        """The host hangs: connections open and get no answer."""
        kill(self._servers(), signal.SIGSTOP)

    def thaw(self):
        kill(self._servers(), signal.SIGCONT)

    def change_key(self):
        self.stop()
        self.host_key = write_key(self.folder / "host")
        self.start()

    def close(self):
        for daemon in self._daemons:
            daemon.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _servers(self):
        return [pid for daemon in self._daemons for pid, name in daemon.processes().items() if name.startswith("sshd")]

    def _configure(self, variables, config):
        lines = [
            *config,
            f"HostKey {self.folder}/host",
            f"AuthorizedKeysFile {self.folder}/authorized_keys {self.home}/.ssh/authorized_keys",
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in variables.items()),
            "StrictModes no",
            "UsePAM no",
            "PidFile none",
            "PermitUserRC no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
        ]
        (self.folder / "config").write_text("\n".join(lines) + "\n")

    def _own_accounts(self, login_shell):
        """Gives sshd a private /etc/passwd, so that no account is added to this machine."""
        number = GUEST_ID if self._guest else 0
        others = [line for line in Path("/etc/passwd").read_text().splitlines() if line.split(":")[0] != self.user]
        account = f"{self.user}:*:{number}:{number}::{self.home}:{login_shell or '/bin/sh'}"
        (self.folder / "passwd").write_text("\n".join([account, *others]) + "\n")
        for path in [self.folder, *self.folder.iterdir()]:
            os.chown(path, number, number)
        bind = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"', self.folder / "passwd"]
        return [*bind, "setpriv", f"--reuid={number}", f"--regid={number}", "--clear-groups"]

    def _start_somewhere(self, fixed_port):
        for _ in range(5):
            if self._listen():
                return
            if fixed_port:
                break
            self.port = free_port(self.hostname)  # another test took it first
        raise AssertionError(self.log())

    def _listen(self):
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        listen = f"ListenAddress={self.hostname}:{self.port}"
        argv = [*self._prefix, self._sshd, "-D", "-e", "-f", self.folder / "config", "-o", listen]
        daemon = Daemon(argv, self.folder / f"log{len(self._daemons)}")
        self._daemons.append(daemon)
        eventually(lambda: "Server listening" in daemon.output() or "Cannot bind" in daemon.output(), self.log, 30)
        return "Server listening" in daemon.output()


@contextmanager
def behind_jump(jump=None, **options):
    """A host that lets in only those who come through its `jump`, and both have their own keys.

    The host lives in a network that only the jump host can see.
    """
    from tests.testbed.namespaces import Network

    with Network() as network:
        gateway = network.add_host(**(jump or {}))
        host = network.add_host(hidden=True, **options)
        host.jump = gateway
        yield host


@pytest.fixture
def ssh_folder(tmp_path, monkeypatch):
    """An empty `~/.ssh`, in place of that of whoever runs the tests."""
    folder = tmp_path / "client-home" / ".ssh"
    folder.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder.parent))
    return folder


@pytest.fixture
def ssh_hosts():
    """Makes hosts, with the arguments of `SshHost`, that end with the test."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(SshHost(*arguments, **options))
