"""Packs a job into the tar that its supervisor runs from.

`secret/` is for the user's eyes only and goes when the job ends. `shared/` is what a container sees.
"""

import math
import posixpath
import shlex
import tarfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from reconciler.core.model.machines import with_port
from reconciler.core.model.requests import JobSpec, Limits
from reconciler.hosts import commands, containers, environment, masking, python_tools, ranks, scripts
from reconciler.hosts.environment import InvalidJob
from reconciler.hosts.job_reports import encode_label
from reconciler.hosts.pieces import Pieces, pieces_of
from reconciler.hosts.probes import probe_files
from reconciler.hosts.protocol import Payload
from reconciler.hosts.tars import Member, Tar
from reconciler.hosts.transfers import transfer_files
from reconciler.spec.runs import LONGEST_ARGUMENT

Files = dict[str, str]


@dataclass(frozen=True, slots=True)
class Tuning:
    log_limit: int = 64 * 2**20  # bytes
    device_timeout: int = 120  # seconds for an attached disk to appear
    gpu_tool_timeout: float = 20
    input_patience: int = 7200  # seconds that a job waits with nothing arriving
    python: str | None = None  # for transfers, in place of `python3`


@dataclass(frozen=True, slots=True)
class Bundle:
    files: Files
    pieces: Pieces

    def tar(self, lacking: Collection[str] = ()) -> Tar:
        members = [_member(name, text) for name, text in self.files.items()]
        members += self.pieces.members("shared/files", lacking)
        folders = {name[:end] for name, *_ in members for end, letter in enumerate(name) if letter == "/"}
        # `complete` comes last, so that a cut-off upload lacks it.
        return Tar([*(_member(name, None) for name in sorted(folders)), *members, _member("complete", "")])


def limits_line(limits: Limits) -> str:
    values = (
        limits.max_duration,
        limits.stop_grace,
        limits.inactivity,
        limits.min_gpu_utilization,
        limits.utilization_window,
    )
    line = " ".join("-" if value is None else str(math.ceil(value)) for value in values)
    # On a line of its own, as the scripts of a job that an earlier release started read only the first.
    return f"{line}\n{limits.stop_signal}" if limits.stop_signal else line


def pack(job: JobSpec, payload: Payload, deployment: str, tuning: Tuning) -> Bundle:
    """Raises InvalidJob."""
    if not job.argv and not job.image:
        raise InvalidJob("a job needs commands or an image")
    files: Files = {name: scripts.assemble(*parts) for name, parts in scripts.PROGRAMS.items()}
    files |= {name: scripts.source(name) for name in ("probe.py", "terminal.py", "uv.lock")}
    files |= {"label": encode_label(job.label), "limits": limits_line(job.limits) + "\n"}
    files |= transfer_files(job) | ({"outputs.sh": scripts.assemble(*scripts.OUTPUTS)} if job.label.outputs else {})
    settings = _settings(job, tuning)
    if job.peers and payload.rank_key:
        files |= ranks.rank_files(job, payload.rank_key)
        settings += scripts.assignments(
            rank_listen=with_port(job.address, ranks.PORT), first_folder=payload.rank_key.folder
        )
    try:
        pieces = _pieces(job, payload)
        files |= _shared(job, pieces) | _probes(job, payload) | _masking(payload)
        files["secret/host"] = environment.exports(job.host_env, payload)
        if job.image:
            options, secrets = _container(job, job.image, payload, deployment)
            files |= secrets
            settings += options
        else:
            files["secret/enter"] = environment.process_entry(job, payload, commands.unattended(job))
            files |= {"secret/commands": commands.for_process(job.script)} if job.script else {}
    except KeyError as missing:
        raise InvalidJob(f"the job needs {missing}, which was not supplied") from None
    texts = (
        settings,
        files["shared/settings"],
        job.script.text if job.script else "",
        *(one.path for one in job.files),
    )
    if "\0" in "".join(texts):
        raise InvalidJob("commands and paths cannot hold a NUL character")
    return Bundle(files | {"settings": settings}, pieces)


def _each(name: str, rows: Iterable[Iterable[object]]) -> str:
    """A shell function that calls its argument on each row, until one fails."""
    calls = "".join(f'"$1" {shlex.join(map(str, row))} || return\n' for row in rows)
    return f"{name}() {{\n{calls}:\n}}\n"


def _settings(job: JobSpec, tuning: Tuning) -> str:
    if relative := [disk.path for disk in job.disks if not disk.path.startswith("/")]:
        raise InvalidJob(f"a volume's path must be absolute, which {relative[0]!r} is not")
    disks = (
        (number, disk.name, disk.device, disk.path, "yes" * disk.format_if_blank, "ro" if disk.read_only else "rw")
        for number, disk in enumerate(sorted(job.disks, key=lambda disk: disk.path))  # outer before inner
    )
    folders = ((folder.host_path, posixpath.normpath(folder.path), "yes" * folder.optional) for folder in job.folders)
    argv = commands.container_argv(job.script, "/.reconciler") if job.script else job.argv
    if any(len(word.encode(errors="replace")) >= LONGEST_ARGUMENT for word in argv):
        raise InvalidJob("an argument is longer than the 128 KiB that Linux allows; put the program in `files`")
    variables = scripts.assignments(
        argv=shlex.join(argv),
        shell=job.script and job.script.shells[0],
        last_shell=job.script and job.script.shells[-1],
        image=job.image,
        python=job.python,
        python_use=python_tools.python_use(job),
        uv_version=python_tools.uv_version(),
        job_folder=job.job_folder,
        rank_address=job.label.ranks > 1 and "GLOO_SOCKET_IFNAME" not in job.env and job.address,
        rank_listen=None,
        first_folder=None,
        needs_gpu_numbers=environment.needs_gpu_numbers(job),
        nvcc=job.nvcc,
        user=job.user,
        gpus=",".join(job.label.gpus),
        gpu_vendor=job.share.gpu_vendor,
        whole=job.share.whole,
        log_limit=tuning.log_limit,
        device_timeout=tuning.device_timeout,
        outputs=shlex.join(job.label.outputs),
        input_patience=tuning.input_patience,
        mover_python=tuning.python,
    )
    outputs = _each("each_output", enumerate(job.label.outputs))
    return variables + _each("each_disk", disks) + _each("each_folder", folders) + outputs


def _pieces(job: JobSpec, payload: Payload) -> Pieces:
    checkout = payload.repository() if job.checkout else None
    if job.checkout and checkout is None:
        raise InvalidJob("the job needs its repository, which was not supplied")
    return pieces_of(job.files, checkout, payload)


def _shared(job: JobSpec, pieces: Pieces) -> Files:
    working_dir = job.working_dir
    if job.image and working_dir and not working_dir.startswith(("/", "~")):
        working_dir = posixpath.normpath(f"/workflow/{working_dir}")
    lists = _each("each_tree", enumerate(pieces.folders)) + _each("each_file", pieces.single_files)
    variables = scripts.assignments(
        checkout=pieces.checkout,
        tars=" ".join(pieces.tars),
        working_dir=working_dir,
        repo_path=job.checkout and (job.checkout.path or "."),
        if_exists=job.checkout and job.checkout.if_exists,
        docker=job.docker,
    )
    return {"shared/hostfile": job.hostfile, "shared/settings": lists + variables}


def _probes(job: JobSpec, payload: Payload) -> Files:
    files: Files = {}
    for number, probe in enumerate(probe_files(job, payload)):
        files[f"unready/{number}"] = ""
        files |= {f"secret/probes/{number}/{name}": text for name, text in probe.items()}
    return files


def _masking(payload: Payload) -> Files:
    listed = masking.listed(value for name, value in payload.secrets.items() if not name.startswith(masking.TYPED))
    programs = {"mask.sh": scripts.assemble("mask"), "mask.py": scripts.source("mask.py")}
    return {"secret/masked": listed, **programs} if listed else {}


def _container(job: JobSpec, image: str, payload: Payload, deployment: str) -> tuple[str, Files]:
    if image.startswith("-"):
        raise InvalidJob(f"{image!r} is not the name of an image; write it as REGISTRY/NAME:TAG")
    env_file, exports, env_options = environment.container_env(job, payload)
    files: Files = {"secret/env": env_file, "secret/exports": exports}
    if job.script:
        launch = commands.for_container(job, job.script, environment.names_set(job))
        files |= {f"shared/{name}": text for name, text in launch.items()}
    if job.registry_auth:
        username, password = map(payload.reveal, job.registry_auth)
        files["secret/registry/config.json"] = containers.registry_config(image, username, password)
    settings = scripts.assignments(
        container_options=shlex.join(containers.create_options(job, deployment) + env_options),
        cpus=f"{job.share.cpus:g}",
        memory=containers.mebibytes(job.share.memory),
        full_image=containers.full_name(image),
        moving_tag=containers.has_moving_tag(image),
        wrapped=containers.needs_furnishing(job),
    )
    return settings, files


def _member(name: str, text: str | None) -> Member:
    """With no text, a folder."""
    mode = 0o755 if text is None or name in ranks.PROGRAMS else 0o644
    kind = tarfile.DIRTYPE if text is None else tarfile.REGTYPE
    data = (text or "").encode(errors="surrogateescape")
    return Member(name, data, mode if name.startswith("shared") else mode & 0o700, kind)
