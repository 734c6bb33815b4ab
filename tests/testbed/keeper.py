"""Runs a command and adopts its orphans. When standard input closes, ends all of them and nothing else.

So detached jobs go with the server that started them, even if the tests themselves are killed.
"""

import contextlib
import ctypes
import os
import signal
import sys
import time

PR_SET_CHILD_SUBREAPER = 36


def descendants(root):
    """The name of every process under `root`, by process id."""
    children = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", errors="replace") as stat:
            name, _, rest = stat.read().partition("(")[2].rpartition(")")
            children.setdefault(int(rest.split()[1]), []).append((int(pid), name))
    found, parents = {}, [root]
    while parents:
        for pid, name in children.pop(parents.pop(), ()):
            found[pid] = name
            parents.append(pid)
    return found


def kill(pids, signal_number=signal.SIGKILL):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal_number)


def main(argv):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps
    os.posix_spawnp(
        argv[0],
        argv,
        os.environ,
        file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
        setsigdef=[signal.SIGCHLD, signal.SIGPIPE],
    )
    sys.stdin.read()
    while left := descendants(os.getpid()):
        kill(left)
        time.sleep(0.01)


if __name__ == "__main__":
    main(sys.argv[1:])
