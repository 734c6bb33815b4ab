"""A shell on this machine."""

import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Generator
from functools import partial
from typing import IO

from reconciler.background import in_background
from reconciler.content import Content
from reconciler.core.model.reports import Unreadable
from reconciler.hosts.protocol import Completed, ShellError, ShellTimeout

_LOGIN = ("HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "TERM")
# A program that the first finds may need the second, as nvidia-smi does where the driver is mounted into a container.
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
# For the container engine's client. The scripts keep these from the job.
_ENGINE = (
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY", "DOCKER_API_VERSION"),
    *("CONTAINER_HOST", "CONTAINER_CONNECTION", "CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF"),
    *("CONTAINERS_REGISTRIES_CONF", "REGISTRY_AUTH_FILE"),
    *("XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "DBUS_SESSION_BUS_ADDRESS"),
)


class LocalShell:
    """Scripts see the login variables and none of the credentials that `apply` was given."""

    host_key: str | None = None
    jump_key: str | None = None

    def run(self, script: str, stdin: bytes | Content = b"", timeout: float | None = None) -> Completed:
        process = _start(script)
        if isinstance(stdin, Content):
            assert process.stdin
            in_background(partial(_feed, process.stdin, stdin))
            process.stdin, stdin = None, b""
        try:
            stdout, stderr = process.communicate(stdin, timeout)
        except BaseException as error:
            _end(process)
            if isinstance(error, subprocess.TimeoutExpired):
                raise ShellTimeout(Unreadable(f"this machine did not answer in {timeout:g}s")) from None
            raise
        return Completed(process.returncode, stdout, stderr)

    def stream(self, script: str, silence: float) -> Generator[bytes, None, tuple[int, bytes]]:
        process = _start(script)
        assert process.stdin and process.stdout and process.stderr
        process.stdin.close()
        errors, output = in_background(process.stderr.read), select.poll()
        output.register(process.stdout, select.POLLIN)
        try:
            while output.poll(1000 * silence):
                if not (chunk := os.read(process.stdout.fileno(), 2**20)):
                    with process:
                        return process.wait(), errors.result()
                yield chunk
            raise ShellTimeout(Unreadable(f"a command on this machine was silent for {silence:g}s"))
        finally:
            if process.returncode is None:
                _end(process)

    def close(self) -> None:
        """There is no connection to close."""


def _start(script: str) -> subprocess.Popen[bytes]:
    kept = (*_LOGIN, *_SEARCH_PATHS, *_ENGINE)
    env = {"PATH": os.defpath} | {name: os.environ[name] for name in kept if name in os.environ}
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(
            ["/bin/sh", "-c", script], stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
        )
    except OSError as error:
        raise ShellError(Unreadable(f"cannot start a shell on this machine: {error}")) from None


def _feed(pipe: IO[bytes], content: Content) -> None:
    """If either end fails, the script finds its input cut short."""
    with pipe:
        pipe.writelines(content)


def _end(process: subprocess.Popen[bytes]) -> None:
    """A process that is stuck on a disk outlasts any signal, so the wait for it is short."""
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
        with contextlib.suppress(OSError):
            stream.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(1)
