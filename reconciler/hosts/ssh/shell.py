"""A shell on a machine that is reached over SSH."""

import re
import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import wait
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain

import paramiko
from paramiko.common import OPEN_FAILED_CONNECT_FAILED

from reconciler.background import in_background
from reconciler.content import Content
from reconciler.core.model.machines import SshAddress
from reconciler.core.model.reports import Unreadable
from reconciler.hosts.protocol import SLOWEST_TRANSFER, Completed, ShellError, ShellTimeout
from reconciler.hosts.ssh.config import find_route
from reconciler.hosts.ssh.connection import FAULTS, Connection

MAX_SESSIONS = 4  # sshd allows ten on a connection, and frees them a little after we do
MAX_COMMAND = 100_000  # Linux limits one argument to 128 KiB
LONGEST_ANSWER = 256 * 2**20  # bytes, as all of it is held in memory
CHUNK = 32768
_STREAM_WINDOW, _STREAM_PACKET = 8 * 2**20, 2**17
BEGIN = "--reconciler-output--"  # whatever comes before it is from the user's login files
# sshd frees a channel when its command ends. Input that a slow thread sent later would drop the whole connection, or
# reach another command.
AWAIT_EOF = 'set -- $?; ! read -r _ || cat >/dev/null; exit "$1"'
# sshd makes each command the leader of a process group. The first signal lets a script remove what it had uploaded.
KILL = "kill -TERM -{leader} && (sleep 1; kill -9 -{leader}) </dev/null >/dev/null 2>&1 &"


@lru_cache(maxsize=4)  # every idle host is asked the same
def login_command(script: str) -> str:
    """Has `sh` run the script, in words that every login shell reads alike, csh and fish included."""
    escaped = re.sub(rb"[^ -~]|['\\!%]|^-", lambda byte: b"\\%03o" % byte[0][0], script.encode()).decode()
    return f"""exec sh -c 'eval "set --; $(printf "$1")"' sh '{escaped}'"""


def _words_of(error: Exception) -> str:
    return error.text if isinstance(error, paramiko.ChannelException) else str(error) or "it closed the connection"


def _last_errors(channel: paramiko.Channel) -> bytes:
    said = b""
    while True:
        with suppress(TimeoutError):
            if not (chunk := channel.recv_stderr(CHUNK)):
                return said
            said = said[-CHUNK:] + chunk


class SshShell:
    """Lives for one pass: once the machine has failed to answer, every later call fails at once."""

    def __init__(
        self, address: SshAddress, deployment_key: Callable[[], str | None] | None = None, timeout: float = 20
    ) -> None:
        self.host_key: str | None = None
        self.jump_key: str | None = None
        self._address = address
        self._deployment_key = deployment_key
        self._timeout = timeout
        self._lock = threading.Lock()
        self._sessions = threading.BoundedSemaphore(MAX_SESSIONS)
        self._opened: Connection | None = None

    def run(self, script: str, stdin: bytes | Content = b"", timeout: float | None = None) -> Completed:
        """Without a `timeout` only silence is limited, by the shell's own."""
        script = f"echo :$$ {BEGIN}; echo {BEGIN} >&2; (:\n{script}\n); {AWAIT_EOF}"
        command = login_command(script)
        chunks: Iterable[bytes] = [stdin] if isinstance(stdin, bytes) else stdin
        if len(command) > MAX_COMMAND:
            command = login_command(f'eval "$(dd bs=1 count={len(script.encode())} 2>/dev/null)"')
            chunks = chain([script.encode()], chunks)
        with self._sessions:
            return self._without_noise(self._exchange(self.open_session(), command, chunks, timeout))

    def stream(self, script: str, silence: float) -> Generator[bytes, None, tuple[int, bytes]]:
        mark = f"{BEGIN}\n".encode()
        with self._sessions, self.open_session(_STREAM_WINDOW) as channel:
            try:
                channel.settimeout(silence)
                channel.exec_command(login_command(f"echo {BEGIN}; (:\n{script}\n) </dev/null; {AWAIT_EOF}"))
                channel.shutdown_write()
                errors = in_background(lambda: _last_errors(channel))
                noise = b""
                while mark not in noise and (chunk := channel.recv(_STREAM_WINDOW)):
                    noise = noise[-len(mark) :] + chunk
                yield noise.partition(mark)[2]
                while chunk := channel.recv(_STREAM_WINDOW):
                    yield chunk
                if mark in noise and channel.status_event.wait(silence) and channel.exit_status >= 0:
                    return channel.exit_status, errors.result()
            except TimeoutError:
                raise ShellTimeout(self._error(f"sent nothing for {silence:g}s").problem) from None
            except FAULTS:
                pass
        raise self._error("went away, or killed the command, before it ended")

    def open_session(self, window: int | None = None) -> paramiko.Channel:
        """No command has been sent yet, so trying again is safe."""
        connection = self._connection()
        cause = ""
        for pause in (0, 0.1, 0.5):
            time.sleep(pause)
            transport = connection.transport()
            self.host_key, self.jump_key = connection.host_key, connection.jump_key
            try:
                return in_background(partial(transport.open_session, window, window and _STREAM_PACKET)).result(
                    self._timeout
                )
            except TimeoutError:
                raise connection.give_up() from None
            except FAULTS as error:
                cause, advice = _words_of(error), ""
                if not isinstance(error, paramiko.SSHException):
                    connection.discard(transport)
                elif transport.is_active():
                    advice = "see MaxSessions in its sshd_config"
        raise self._error(f"opens no session: {cause}", advice)

    def open_tunnel(self, host: str, port: int) -> paramiko.Channel:
        """A connection to `host` as the machine sees it."""
        transport = self._connection().transport()
        try:
            return transport.open_channel("direct-tcpip", (host, port), ("127.0.0.1", 0), timeout=self._timeout)
        except FAULTS as error:
            problem = self._error(f"does not forward to {host}:{port}: {_words_of(error)}").problem
            nobody_listens = isinstance(error, paramiko.ChannelException) and error.code == OPEN_FAILED_CONNECT_FAILED
            raise ShellError(Unreadable(problem.message, "gone" if nobody_listens else "unreachable")) from None

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def _connection(self) -> Connection:
        with self._lock:
            self._opened = self._opened or Connection(find_route(self._address), self._deployment_key, self._timeout)
            return self._opened

    def _exchange(
        self, channel: paramiko.Channel, command: str, stdin: Iterable[bytes], timeout: float | None
    ) -> Completed:
        limit = self._timeout if timeout is None else timeout
        exchange = _Exchange(channel, limit, rate=0 if timeout is None else SLOWEST_TRANSFER)
        result = in_background(lambda: exchange.run(command, stdin))
        while not result.done():
            if (left := exchange.deadline - time.monotonic()) <= 0:
                raise self._abandon(channel, exchange.leader(), limit)
            wait([result], left)
        if exchange.is_flooded:
            raise self._error(
                f"printed over {LONGEST_ANSWER >> 20} MiB", "see that no login file there prints in a loop"
            )
        with suppress(*FAULTS):
            if result.result().status >= 0:
                return result.result()
        raise self._error("went away, or killed the command, before it ended")

    def _abandon(self, channel: paramiko.Channel, leader: int | None, limit: float) -> ShellError:
        """Kills a slow script, which sshd would leave running. A hung machine must not cost a second timeout."""
        transport = channel.get_transport()

        def kill() -> None:
            with transport.open_session() as session:
                _Exchange(session, limit, 0).run(login_command(f"{KILL.format(leader=leader)}\n{AWAIT_EOF}"), ())

        def ping() -> None:
            channel.close()
            transport.global_request("keepalive@openssh.com")

        pinged = in_background(ping)
        wait([pinged, in_background(kill)] if leader else [pinged], min(self._timeout, 3))
        if not pinged.done():
            return self._connection().give_up()
        return ShellTimeout(self._error(f"did not finish a command in {limit:g}s").problem)

    def _without_noise(self, result: Completed) -> Completed:
        mark = f"{BEGIN}\n".encode()
        if mark not in result.stdout:
            said = " ".join((result.stdout + result.stderr).decode(errors="replace").split())[-200:]
            raise self._error(f"let us in but ran no shell (status {result.status}): {said}")
        return Completed(result.status, result.stdout.partition(mark)[2], result.stderr.split(mark, 1)[-1])

    def _error(self, what: str, advice: str = "") -> ShellError:
        problem = Unreadable(f"{self._connection().route} {what}")
        return ShellError(problem.advised(advice) if advice else problem)


class _Exchange:
    """Moves the three streams at once, so that none can fill up and stall the others."""

    def __init__(self, channel: paramiko.Channel, limit: float, rate: float) -> None:
        """Bytes that move earn time at `rate`, up to `limit` ahead. With no rate, any byte earns all of it."""
        self._channel, self._limit, self._rate = channel, limit, rate
        self._stdout: list[bytes] = []
        self.deadline = time.monotonic() + limit
        self.is_flooded = False

    def leader(self) -> int | None:
        found = re.search(rb":(\d+) " + BEGIN.encode(), b"".join(self._stdout))
        return int(found[1]) if found and int(found[1]) > 1 else None

    def run(self, command: str, stdin: Iterable[bytes]) -> Completed:
        with self._channel as channel:
            channel.exec_command(command)
            in_background(lambda: self._feed(stdin))
            stderr = in_background(lambda: self._drain(channel.recv_stderr, []))
            stdout = self._drain(channel.recv, self._stdout)
            return Completed(channel.recv_exit_status(), stdout, stderr.result())

    def _feed(self, chunks: Iterable[bytes]) -> None:
        """If the input cannot be read to its end, the script finds it cut short."""
        try:
            for data in chunks:
                for start in range(0, len(data), CHUNK):
                    self._channel.sendall(part := data[start : start + CHUNK])
                    self._earn(len(part))
        finally:
            self._channel.shutdown_write()

    def _drain(self, receive: Callable[[int], bytes], chunks: list[bytes]) -> bytes:
        size = 0
        while chunk := receive(1 << 20):
            if (size := size + len(chunk)) > LONGEST_ANSWER:
                self.is_flooded = True
                self._channel.close()
                break
            chunks.append(chunk)
            self._earn(len(chunk))
        return b"".join(chunks)

    def _earn(self, size: int) -> None:
        latest = time.monotonic() + self._limit
        self.deadline = min(self.deadline + size / self._rate, latest) if self._rate else latest
