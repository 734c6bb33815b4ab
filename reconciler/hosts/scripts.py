"""Assembles the shell scripts that run on a host from the files in `sh/`."""

import shlex
from functools import cache
from importlib import resources

# What every call to a host is made of.
_JOBS = ("base", "events", "state", "deleted", "index", "tombstone", "scan")
CALLS = (*_JOBS, "local_folder", "others", "room", "reports", "calls", "orphans", "pieces", "start")
# The programs that travel with a job, and the files each is made of.
_ENDING = ("base", "events", "state", "ending", "disks")
_SET_UP = ("trees", "place", "login", "limits", "amd", "gpu_figures", "gpus", "python", "rank_client", "rank_server")
_TRANSFERS = ("local_folder", "lay", "transfers", "boxes")
PROGRAMS = {
    "starter.sh": (*_JOBS, "ending", "others", "amd", "hardware", "health", "orphans", "starter"),
    "supervise.sh": (*_JOBS, "ending", "disks", "leftovers", "supervise"),
    "watch.sh": (*_JOBS, "ending", "disks", "amd", "gpu_figures", "utilization", "samples", "watch"),
    "run.sh": (*_ENDING, *_TRANSFERS, *_SET_UP, "process", "container", "run"),
    "save_login.sh": ("save_login",),
    "keep_log.sh": ("keep_log",),
    "probe.sh": ("base", "state", "probe"),
    "shared/inside.sh": ("trees", "place", "lay", "inside"),
}
# And the one that only a job with outputs has.
OUTPUTS = (*_ENDING, "tombstone", *_TRANSFERS, "outputs")
TRANSFER_CALLS = ("base", "state", "scan", "local_folder", "calls", "boxes", "transfer_calls")


@cache
def source(name: str) -> str:
    return resources.files("reconciler.hosts").joinpath("sh", name).read_text()


@cache
def assemble(*names: str) -> str:
    """Leaves out comments and indentation, as scripts travel on command lines and in user data."""
    lines = (line.strip() for name in names for line in source(f"{name}.sh").splitlines())
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))


def command(*words: object) -> str:
    return shlex.join(map(str, words)) + "\n"


def assignments(**values: object) -> str:
    """None and False become empty, which is how the scripts spell them."""
    return "".join(
        f"{name}={shlex.quote('' if value is None or value is False else str(value))}\n"
        for name, value in values.items()
    )


def set_root(deployment: str, root: str | None) -> str:
    return command("find_root", deployment) if root is None else assignments(root=root)
