"""One checked, logged-in connection to a machine, by whatever route leads there."""

import base64
import logging
import os
import random
import socket
import subprocess
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import replace
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import paramiko

from reconciler.background import in_background
from reconciler.core.model.reports import Unreadable
from reconciler.hosts.protocol import ShellError
from reconciler.hosts.ssh.config import Route
from reconciler.hosts.ssh.login import KeySource, log_in
from reconciler.hosts.ssh.trust import Trust, find_trust
from reconciler.redaction import redact_urls

FAULTS = (paramiko.SSHException, OSError, EOFError)
RETRY_PAUSES = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)

# Paramiko logs a traceback for every fault that it also raises.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class _Dropped(Exception):
    """The server hung up before the key exchange, as sshd does when many connect at once."""


class Connection:
    """Opens on demand and again if it dies. Once it has failed to open, it stays failed."""

    def __init__(self, route: Route, deployment_key: KeySource | None, timeout: float) -> None:
        self.route = route
        self.host_key: str | None = None
        self.jump_key: str | None = None
        self.failed_at: float | None = None
        self._deployment_key = deployment_key
        self._timeout = timeout
        self._lock = threading.Lock()
        self._transport: paramiko.Transport | None = None
        self._resources = ExitStack()
        self._jump: Connection | None = None
        self._problem: Unreadable | None = None
        self._proxy_said = b""

    def transport(self) -> paramiko.Transport:
        with self._lock:
            if self._problem is None and not (self._transport and self._transport.is_active()):
                try:
                    self._transport = self._open()
                except ShellError as error:
                    self._fail(error.problem)
                except (*FAULTS, UnicodeError) as error:
                    self._fail(self._unreachable(error))
            if self._problem or not self._transport:
                raise ShellError(self._problem or self._unreachable(EOFError()))
            return self._transport

    def discard(self, transport: paramiko.Transport) -> None:
        """Drops a connection found dead, unless another thread has already replaced it."""
        with self._lock:
            if transport is self._transport:
                self._hang_up()

    def give_up(self) -> ShellError:
        """Ends every call under way on a machine that has stopped answering."""
        with self._lock:
            problem = self._problem or self._unreachable(TimeoutError())
            self._fail(problem)
        return ShellError(problem)

    def close(self) -> None:
        with self._lock:
            self._hang_up()
            if self._jump:
                _jumps.release(self._jump, self)
                self._jump = None

    def _fail(self, problem: Unreadable) -> None:
        self._problem, self.failed_at = problem, time.monotonic()
        self._hang_up()

    def _hang_up(self) -> None:
        self._transport = None
        # Closing writes to the jump host, which may be hung as well.
        with suppress(*FAULTS):
            in_background(self._resources.pop_all().close).result(timeout=2)

    def _unreachable(self, error: Exception) -> Unreadable:
        if isinstance(error, TimeoutError):
            reason = f"no answer in {self._timeout:g}s"
        elif isinstance(error, paramiko.ChannelException):
            reason = f"the jump host says: {error.text}"
        else:
            reason = getattr(error, "strerror", None) or " ".join(str(error).split()) or "it closed the connection"
        if self.route.jump:
            via = f" through {self.route.jump}"
        else:
            via = " by ProxyCommand" if self.route.proxy_command else ""
        if said := " ".join(self._proxy_said.decode(errors="replace").split()):
            reason += f"; the command said: {redact_urls(said)[-300:]}"
        return Unreadable(f"cannot reach {self.route}{via}: {reason}")

    def _open(self) -> paramiko.Transport:
        trust = find_trust(self.route)
        if self.host_key:  # a reconnection must find the same machine
            trust = Trust(self.route, (self.host_key,), "seen before", trust.revoked)
        deadline = time.monotonic() + self._timeout
        transport = self._greet_patiently(trust, deadline)
        presented = transport.get_remote_server_key()
        key = f"{presented.get_name()} {presented.get_base64()}"
        signed = presented.public_blob
        trust.check(key, f"{signed.key_type} {base64.b64encode(signed.key_blob).decode()}" if signed else None)
        log_in(transport, self.route, self._deployment_key, deadline)
        self.host_key = key
        transport.set_keepalive(30)
        return transport

    def _greet_patiently(self, trust: Trust, deadline: float) -> paramiko.Transport:
        for pause in RETRY_PAUSES:
            self._hang_up()
            with suppress(_Dropped):
                return self._greet(trust, deadline)
            if time.monotonic() + 2 * pause > deadline:
                break
            time.sleep(pause * random.uniform(1, 2))
        raise EOFError

    def _greet(self, trust: Trust, deadline: float) -> paramiko.Transport:
        transport = paramiko.Transport(self._dial(deadline))
        self._resources.callback(transport.close)
        options = transport.get_security_options()
        options.key_types = trust.prefer(options.key_types)
        # With GCM, paramiko need not check each packet's MAC in Python.
        options.ciphers = sorted(options.ciphers, key=lambda name: "gcm" not in name)
        # New keys are left for the server to ask for. Paramiko hangs if a command ends just as it has asked itself.
        transport.packetizer.REKEY_BYTES = 2**37
        transport.banner_timeout = transport.handshake_timeout = self._timeout + 1
        greeted = threading.Event()
        transport.start_client(greeted)
        if not greeted.wait(deadline - time.monotonic()):
            raise TimeoutError
        if transport.is_active():
            return transport
        error = transport.get_exception()
        if error and transport.remote_version and not isinstance(error, EOFError | OSError):
            raise error
        raise _Dropped

    def _dial(self, deadline: float) -> socket.socket | paramiko.Channel:
        target = (self.route.hostname, self.route.port)
        if self.route.jump:
            return self._dial_through(self.route.jump, target, deadline)
        if self.route.proxy_command:
            return self._dial_by_command(self.route.proxy_command)
        sock = self._resources.enter_context(socket.create_connection(target, max(deadline - time.monotonic(), 0.1)))
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock

    def _dial_through(self, route: Route, target: tuple[str, int], deadline: float) -> paramiko.Channel:
        jump = self._jump = self._jump or _jumps.acquire(route, self, self._deployment_key, self._timeout)
        try:
            transport = jump.transport()
        except ShellError as error:
            raise ShellError(replace(error.problem, message=f"jump host of {self.route}: {error}")) from None
        self.jump_key = jump.host_key
        opening = in_background(lambda: transport.open_channel("direct-tcpip", target, ("127.0.0.1", 0), timeout=3600))
        self._resources.callback(opening.add_done_callback, _close_once_open)
        return opening.result(deadline - time.monotonic())

    def _dial_by_command(self, command: str) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._resources.enter_context(ours)
        # As in ssh, the user's own shell runs it. A service account may have `nologin` for one.
        shell = os.environ.get("SHELL", "")
        with theirs:
            proxy = subprocess.Popen(
                [shell if shell.endswith("sh") else "/bin/sh", "-c", f"exec {command}"],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
            )
        in_background(lambda: self._listen_to(proxy))
        self._resources.callback(proxy.wait)
        self._resources.callback(proxy.terminate)
        return ours

    def _listen_to(self, proxy: "subprocess.Popen[bytes]") -> None:
        """Keeps the end of what the latest try said."""
        assert proxy.stderr
        with proxy.stderr as stream:
            said = b""
            while chunk := os.read(stream.fileno(), 4096):
                self._proxy_said = said = (said + chunk)[-4096:]


def _close_once_open(opening: Future[paramiko.Channel]) -> None:
    with suppress(*FAULTS):
        opening.result().close()


class _Jumps:
    """One connection to each jump host, open for as long as a machine behind it is in use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_route: WeakValueDictionary[Route, Connection] = WeakValueDictionary()
        self._users: WeakKeyDictionary[Connection, WeakSet[Connection]] = WeakKeyDictionary()

    def acquire(self, route: Route, user: Connection, deployment_key: KeySource | None, timeout: float) -> Connection:
        with self._lock:
            jump = self._by_route.get(route)
            # A failure is shared only while it is fresh, so that it cannot outlast the pass that met it.
            if jump is None or (jump.failed_at is not None and time.monotonic() - jump.failed_at > timeout):
                jump = self._by_route[route] = Connection(route, deployment_key, timeout)
            self._users.setdefault(jump, WeakSet()).add(user)
            return jump

    def release(self, jump: Connection, user: Connection) -> None:
        with self._lock:
            self._users[jump].discard(user)
            if self._users[jump]:
                return
            if self._by_route.get(jump.route) is jump:
                del self._by_route[jump.route]
        jump.close()


_jumps = _Jumps()
