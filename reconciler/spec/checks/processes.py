"""What a run written for dstack's default container takes for granted, and a process on the host lacks."""

import re
from collections.abc import Iterator

from reconciler.spec.checks.placeholders import commands_of, env_values
from reconciler.spec.checks.shell import Call, calls_in
from reconciler.spec.fields.base import Where
from reconciler.spec.parse.documents import Finding, warning
from reconciler.spec.runs import ReplicaGroup, Run
from reconciler.spec.settings import Settings

_WAYS_OUT = "give the run an `image`, or set `dstack_defaults: true` in the settings"
_WORKFLOW = re.compile(r"(?<![\w./~}$)-])/workflow(?![\w.-])")
_PACKAGE_MANAGERS = frozenset({"apt", "apt-get", "aptitude", "dnf", "yum", "microdnf", "apk", "zypper", "snap", "dpkg"})
_CHANGES = frozenset({"install", "update", "upgrade", "dist-upgrade", "remove", "purge", "add", "-i", "--install"})
_FOR_ROOT = frozenset({"add-apt-repository", "apt-key", "useradd", "adduser", "groupadd", "usermod", "modprobe"})


def image_for(run: Run, settings: Settings | None, group: object = None) -> str | None:
    """Whichever image the run or the settings name for it. dstack's own is not among them."""
    own = group if isinstance(group, ReplicaGroup) else run
    default = settings.default_image if settings and not (own.python or run.python) else None
    return own.image or run.image or default


def check_process(run: Run, settings: Settings | None) -> Iterator[Finding]:
    if run.image or (settings and settings.dstack_defaults):
        return
    groups = getattr(run, "groups", None) or (None,)
    are_processes = [
        not (image_for(run, settings, one) or run.docker or getattr(one, "docker", None)) for one in groups
    ]
    if not any(are_processes):
        return
    commands = [
        (where, text) for where, text in commands_of(run) if where[0] != "groups" or are_processes[int(where[1])]
    ]
    calls = [(where, call) for where, text in commands for call in calls_in(text)]
    for where, call in calls if run.user not in ("root", "0") else ():
        if _needs_root(call):
            message = f"`{call.program}` needs root, and with no image the job runs as the host's login user"
            yield warning(where, f"{message}; use `sudo`, {_WAYS_OUT}")
            break
    if not any(mount.path == "/workflow" for mount in run.volumes):
        words = ((where, word) for where, call in calls for word in (*call.words, *call.outputs))
        for where, text in (*_paths(run), *words):
            if _WORKFLOW.search(text):
                message = "with no image the job runs on the host, which has no `/workflow`"
                yield warning(where, f"{message}; use a relative path, {_WAYS_OUT}")
                break


def _needs_root(call: Call) -> bool:
    changes = call.program in _PACKAGE_MANAGERS and not _CHANGES.isdisjoint(call.words)
    return (changes or call.program in _FOR_ROOT) and not call.may_fail


def _paths(run: Run) -> Iterator[tuple[Where, str]]:
    yield ("working_dir",), run.working_dir or ""
    yield from ((("files", index), entry.path) for index, entry in enumerate(run.files))
    yield from ((("repos", index), entry.path) for index, entry in enumerate(run.repos))
    yield from env_values(run.env)
