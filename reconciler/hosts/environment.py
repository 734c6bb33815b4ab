"""A job's variables, as files that keep their values off every command line."""

import re
import shlex
from collections.abc import Mapping

from reconciler.core.model.requests import JobSpec, Secret, Text
from reconciler.hosts.protocol import Payload

# Shells refuse to set these.
_RESERVED = {"UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS", "BASH_VERSINFO", "OPTIND"}
_LONGEST_LINE = 60_000  # in an engine's env file


class InvalidJob(ValueError):
    """The job cannot be expressed on a host. The message holds no secret."""


def gpu_variables(job: JobSpec) -> dict[str, str]:
    gpus = job.label.gpus
    if not gpus:
        hidden = {"CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": ""}
        # CUDA images ask for every GPU, and get them where NVIDIA's runtime is the default.
        return hidden | ({"NVIDIA_VISIBLE_DEVICES": "void"} if job.image else {})
    indexed = all(gpu.isdigit() for gpu in gpus)
    # A container numbers the GPUs it was given from zero, unless it is privileged and sees them all.
    renumbered = indexed and job.image and not (job.privileged or job.docker)
    visible = ",".join(map(str, range(len(gpus))) if renumbered else gpus)
    if job.share.gpu_vendor == "amd":
        # HIP obeys CUDA_VISIBLE_DEVICES too, so an empty one would hide these.
        return {"ROCR_VISIBLE_DEVICES": visible}
    return {"CUDA_VISIBLE_DEVICES": visible} | ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if indexed else {})


def exports(env: Mapping[str, Text], payload: Payload) -> str:
    """Shell that exports each variable that a shell can."""
    return "".join(
        f"export {name}={shlex.quote(_value(name, text, payload))}\n" for name, text in env.items() if _settable(name)
    )


def process_entry(job: JobSpec, payload: Payload) -> str:
    """Shell that takes on the job's variables and becomes its arguments."""
    env = _with_gpus(job)
    odd = [_argument(name, text, payload) for name, text in env.items() if not _settable(name)]
    return exports(env, payload) + f'exec {shlex.join(["/usr/bin/env", "--", *odd]) if odd else ""} "$@"\n'


def container_env(job: JobSpec, payload: Payload) -> tuple[str, str, list[str]]:
    """An env file, exports for the engine's client, and the options that use both."""
    lines, exported, options = [], {}, ["--env-file", "env"]
    for name, text in ({"DSTACK_MPI_HOSTFILE": ("/.reconciler/hostfile",)} | _with_gpus(job)).items():
        value = _value(name, text, payload)
        plain = re.fullmatch(r"[\w.-]+", name) and not re.search("[\r\n\ud800-\udfff]", value)
        if plain and len(value.encode()) < _LONGEST_LINE and name not in ("DSTACK_WORKING_DIR", "DSTACK_REPO_DIR"):
            lines.append(f"{name}={value}\n")
        elif _settable(name):
            exported[name] = text
            options += ["-e", name]
        else:
            options += ["-e", _argument(name, text, payload)]
    return "".join(lines), exports(exported, payload), options


def _with_gpus(job: JobSpec) -> dict[str, Text]:
    return {name: (value,) for name, value in gpu_variables(job).items()} | dict(job.env)


def _settable(name: str) -> bool:
    return name.isascii() and name.isidentifier() and name not in _RESERVED


def _value(name: str, text: Text, payload: Payload) -> str:
    value = payload.reveal(text)
    if not name or "=" in name or "\0" in name + value:
        raise InvalidJob(f"the variable {name!r} cannot be set: a name has no '=', and neither it nor its value a NUL")
    return value


def _argument(name: str, text: Text, payload: Payload) -> str:
    if any(isinstance(piece, Secret) for piece in text):
        raise InvalidJob(f"a secret cannot be passed safely as {name!r}; use a name of letters, digits and '_'")
    return f"{name}={_value(name, text, payload)}"
