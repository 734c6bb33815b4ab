"""A shell on the login node. It is no instance in the state, so its key is remembered in the deployment's folder."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from reconciler.core.model.machines import SshAddress
from reconciler.hosts.protocol import Completed
from reconciler.hosts.ssh import SshShell
from reconciler.spec.fleets import ProxyJump


class LoginNode(SshShell):
    def __init__(self, login: ProxyJump, home: Path) -> None:
        self._key_file = home / "login-nodes" / f"{quote(login.hostname, safe='')}-{login.port or 22}.pub"
        self._learned = None
        with suppress(OSError):
            self._learned = self._key_file.read_text().strip()
        private_key = login.ssh_key.private if login.ssh_key else None
        super().__init__(
            SshAddress(
                login.hostname,
                login.port,
                login.user,
                login.identity_file,
                private_key,
                host_key=login.host_key,
                learned_key=self._learned,
            )
        )

    def run(self, script: str, stdin: bytes = b"", timeout: float | None = None) -> Completed:
        done = super().run(script, stdin, timeout)
        if self.host_key != self._learned:
            self._learned = self.host_key
            with suppress(OSError):
                self._key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._key_file.write_text(f"{self.host_key}\n")
        return done
