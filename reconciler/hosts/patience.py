"""How much of a pass one slow machine may take."""

import threading
import time
from collections.abc import Generator
from typing import cast

from reconciler.content import Content
from reconciler.core.model.reports import Unreadable
from reconciler.hosts.protocol import SLOWEST_TRANSFER, Completed, Shell, ShellError, ShellTimeout, StreamingShell


class NotSent(ShellError):
    """The machine has had its time, so this command certainly did not run."""


class Patience:
    """Lives for one pass. A machine gets one time-out, whether one call uses it up or several slow ones do."""

    def __init__(self, shell: Shell, timeout: float, at_once: int) -> None:
        self._shell, self._timeout = shell, timeout
        self._turns = threading.BoundedSemaphore(at_once)
        self._lock = threading.Lock()
        self._hung: str | None = None
        self._spent, self._counted_to = 0.0, 0.0
        self._begun: set[str] = set()
        self._excused: set[str] = set()

    def run(self, script: str, stdin: bytes | Content = b"", job: str | None = None) -> Completed:
        """What has been begun for a `job` is finished, or a slow machine would never get past the first call."""
        with self._turns:
            self._admit(job)
            began = time.monotonic()
            try:
                result = self._shell.run(script, stdin, self._timeout)
            except ShellTimeout as error:
                self._hung = str(error)
                raise ShellTimeout(error.problem.advised("if it is only slow, raise RECONCILER_SSH_TIMEOUT")) from None
            self._count(began + (len(stdin) + len(result.stdout)) / SLOWEST_TRANSFER, time.monotonic())
            return result

    def shell_for(self, job: str) -> StreamingShell:
        return _JobShell(self, cast(StreamingShell, self._shell), job)

    def excuse(self, job: str) -> None:
        """Lets one more call about this job be made, though the machine has hung."""
        self._excused.add(job)

    def _admit(self, job: str | None) -> None:
        if job in self._excused:
            self._excused.remove(job)
        elif self._hung:
            raise NotSent(Unreadable(f"{self._hung}, so the rest is left for the next pass"))
        if job is None or job in self._begun:
            return
        if self._spent >= self._timeout:
            raise NotSent(Unreadable("the host is slow to answer, so this is left for the next pass"))
        self._begun.add(job)

    def _count(self, began: float, ended: float) -> None:
        """Calls that overlap count once."""
        with self._lock:
            if ended - began > self._timeout / 3:
                self._spent += max(ended - max(began, self._counted_to), 0)
                self._counted_to = max(ended, self._counted_to)


class _JobShell:
    """For one job's transfers. A call that carries the bytes themselves takes as long as it says."""

    host_key: str | None = None
    jump_key: str | None = None

    def __init__(self, patience: Patience, shell: StreamingShell, job: str) -> None:
        self._patience, self._shell, self._job = patience, shell, job

    def run(self, script: str, stdin: bytes | Content = b"", timeout: float | None = None) -> Completed:
        if isinstance(stdin, Content):
            return self._shell.run(script, stdin, timeout)
        return self._patience.run(script, stdin, self._job)

    def stream(self, script: str, silence: float) -> Generator[bytes, None, tuple[int, bytes]]:
        return self._shell.stream(script, silence)

    def close(self) -> None:
        """The connection is the host's."""
