"""Who has the state, for the message that everyone else gets."""

import getpass
import os
from dataclasses import dataclass

from reconciler.errors import StateLocked

WAIT = "try again, or wait for it with --lock-timeout"


@dataclass(frozen=True, slots=True)
class Holder:
    who: str
    operation: str
    since: float

    def describe(self, now: float) -> str:
        age = max(int(now - self.since), 0)
        return f"{self.who}, running `{self.operation}` for {f'{age // 60}m' if age >= 120 else f'{age}s'}"


def this_process() -> str:
    import socket  # slow, and a reader takes no lock

    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # containers often run as a user with no name
        user = str(os.getuid())
    run = os.environ.get("GITHUB_RUN_ID") or os.environ.get("CI_JOB_ID")
    return f"{user}@{socket.gethostname()} (pid {os.getpid()}{f', CI run {run}' if run else ''})"


def locked(where: str, holder: Holder | None, now: float, advice: str = WAIT) -> StateLocked:
    by = holder.describe(now) if holder else "another pass"
    return StateLocked(f"the state at {where} is locked by {by}", advice)
