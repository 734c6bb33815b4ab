"""A set of stored data: where its parts are, and how a repository and job folders get into it and out again."""

import io
import os
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from dataclasses import is_dataclass
from pathlib import Path
from typing import get_args, get_type_hints

from reconciler.core.model.outputs import InputSet
from reconciler.core.model.records import (
    CommitInfo,
    Deployment,
    Event,
    FleetRecord,
    Instance,
    Job,
    RunRecord,
    VolumeRecord,
)
from reconciler.core.model.standby import Standby
from tests.testbed.processes import free_port
from tests.testbed.project import Project, git
from tests.testbed.rack import service

SETS = sorted(Path(__file__).parent.glob("v[0-9]*"), key=lambda path: int(path.name[1:]))
PARTS = Path(__file__).with_name("parts")
STORED_HOME, STORED_PATH = "/home/ml", "/path/of/the/host"
GATEWAY_PORT, GATEWAY_TOKEN = 18443, "a-token-from-before"
TABLES = {
    "notes WHERE key = 'deployment'": Deployment,
    "fleets": FleetRecord,
    "instances": Instance,
    "runs": RunRecord,
    "jobs": Job,
    "volumes": VolumeRecord,
    "standbys": Standby,
    "input_sets": InputSet,
    "commits": CommitInfo,
    "events": Event,
}


def stored_fields():
    """Every field of every record, at any depth, one a line."""
    found, waiting = set(), list(TABLES.values())
    while waiting:
        kind = waiting.pop()
        waiting += get_args(kind)
        if is_dataclass(kind) or hasattr(kind, "_fields"):
            fields = {f"{kind.__name__}.{name}\n": hint for name, hint in get_type_hints(kind).items()}
            waiting += [hint for line, hint in fields.items() if line not in found]
            found |= fields.keys()
    return "".join(sorted(found))


def save_repository(project, path):
    """As text, which gives the same commit ids when it is read back."""
    path.write_text(git(project.repo, "fast-export", "main") + "\n")


def restore_repository(path, folder):
    project = Project(folder)
    subprocess.run(["git", "-C", project.repo, "fast-import", "--quiet"], input=path.read_bytes(), check=True)
    git(project.repo, "checkout", "--quiet", "--force", "main")
    return project


def on_slurm(project, cluster):
    """Makes this machine the login node. Returns the folder that holds the jobs."""
    project.env |= {"PATH": f"{cluster.commands}:{os.environ['PATH']}", "HOME": str(project.repo.parent)}
    return project.repo.parent / ".reconciler" / "acme" / "slurm"


def behind_gateway(port):
    """A gateway, and a service that answers with the files in its folder."""
    gateway = {"type": "gateway", "name": "front", "default": True, "fleet": "rack", "port": port}
    server = f"exec {sys.executable} -IS -m http.server --bind 127.0.0.1 $PORT"
    return gateway | {"tokens": ["${{ secrets.TOKEN }}"]}, service("web", free_port(), "echo hello >page", server)


def move_paths(state, replacements):
    """In every record of this file."""
    with closing(sqlite3.connect(state, isolation_level=None)) as connection:
        for table in TABLES:
            for old, new in replacements.items():
                connection.execute(
                    f"UPDATE {table.split()[0]} SET record = replace(record, ?, ?)", [str(old), str(new)]
                )
        connection.execute("VACUUM")


def save_folders(root, path, replacements):
    """Leaves out pipes, sockets and owners, and replaces in every file what would name this machine."""
    with tarfile.open(path, "w:gz") as archive:
        for file in sorted(root.rglob("*")):
            if (member := archive.gettarinfo(file, str(file.relative_to(root)))) is None:
                continue
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            content = file.read_bytes() if member.isfile() else b""
            for old, new in replacements.items():
                content = content.replace(str(old).encode(), new.encode())
            member.size = len(content)
            if not member.isfifo():
                archive.addfile(member, io.BytesIO(content))


def restore_folders(path, root, replacements=None):
    with tarfile.open(path) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Python 3.11.3 and earlier have none
        archive.extractall(root)
    for old, new in (replacements or {}).items():
        for file in filter(Path.is_file, root.rglob("*")):
            if file.suffix != ".db":
                file.write_bytes(file.read_bytes().replace(str(old).encode(), str(new).encode()))
