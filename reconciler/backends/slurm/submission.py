"""Turns a workload into options for sbatch and the input folder that the batch script runs from."""

import math
from collections.abc import Collection, Mapping
from importlib.resources import files
from shlex import quote
from typing import NamedTuple

from reconciler.backends.slurm.cluster import Cluster, Unsupported
from reconciler.backends.slurm.job_script import JobScript, grace_of
from reconciler.backends.slurm.sizing import Size, fair_size, gpu_type
from reconciler.core.model.requests import JobSpec, Limits, Text, Workload
from reconciler.hosts import commands, scripts, transfers
from reconciler.hosts.pieces import Pieces
from reconciler.hosts.protocol import Payload
from reconciler.hosts.tars import Member, Tar
from reconciler.spec.fields.texts import VARIABLE
from reconciler.spec.runs import LONGEST_ARGUMENT
from reconciler.spec.settings import SlurmSettings

JOB_SCRIPTS = ("apptainer.sh", "batch.sh", "place.sh", "rank.sh", "set_up.sh", "signal.sh", "watch.sh")
# Only bash is given the login's functions. Lmod and Environment Modules both say where their program is.
_MODULE = """[ "$BASH_VERSION" ] || [ -z "$LMOD_CMD$MODULES_CMD" ] || \
module() { eval "$("${LMOD_CMD:-$MODULES_CMD}" sh "$@")"; }; """


def script(name: str) -> str:
    return files(__package__).joinpath(name).read_text()


def check(job: JobSpec, cluster: Cluster) -> None:
    if job.label.kind != "task":
        raise Unsupported(f"Slurm runs tasks only, not a {job.label.kind}; send it to another fleet")
    if job.image and not cluster.runtime:
        raise Unsupported(
            "`image` needs Pyxis or Apptainer, and the cluster has neither; remove it, or use another fleet"
        )
    if not job.script and any(len(word.encode(errors="replace")) >= LONGEST_ARGUMENT for word in job.argv):
        raise Unsupported("an argument is longer than the 128 KiB that Linux allows; put the program in `files`")
    asked = {
        "volumes": job.disks or (not job.image and any(mount.host_path != mount.path for mount in job.folders)),
        "docker": job.docker,
        "privileged": job.privileged,
        "user": job.user,
        "registry_auth": job.registry_auth,
    }
    if fields := [f"`{name}`" for name, value in asked.items() if value]:
        raise Unsupported(f"Slurm cannot provide {', '.join(fields)}; remove that, or send the run to another fleet")


def sbatch_options(
    workload: Workload, cluster: Cluster, settings: SlurmSettings, size: Size | None = None
) -> list[str]:
    job, share = workload.job, workload.job.share
    size = size or fair_size(share, job.label.blocks, cluster)
    site = {name[2:]: value for name, _, value in (text.partition("=") for text in settings.sbatch_options or ())}
    # Slurm takes only one of its ways to ask for memory.
    asks_memory = not site.keys() & {"mem", "mem-per-cpu", "mem-per-gpu"}
    has_memory = size.memory > 0 and any(node.hardware.memory for node in cluster.nodes)
    gpus = ["gpu", gpu_type(share, job.label.blocks, cluster), str(share.gpu_count)] if share.gpu_count else []
    options = {
        "nodes": job.label.blocks,
        "ntasks-per-node": 1,
        "cpus-per-task": size.cpus,
        "mem": f"{max(int(size.memory * 1024), 1)}M" if asks_memory and has_memory else None,
        "gres": ",".join(filter(None, [":".join(filter(None, gpus)), site.get("gres")])),
        **_time_limits(job.limits, cluster),
        "partition": settings.partition,
        "account": settings.account,
        "qos": settings.qos,
        "constraint": settings.constraint,
        "reservation": workload.reservation,
        "comment": site.get("comment", job.label.run),
    }
    # The last of a name wins, so the site's `--time` holds for a task without `max_duration`.
    ours = [f"--{name}={value}" for name, value in options.items() if value]
    return [*(settings.sbatch_options or ()), *ours, *["--exclusive"] * share.whole, *["--hold"] * bool(job.placed)]


def _time_limits(limits: Limits, cluster: Cluster) -> dict[str, int]:
    """Slurm's limit leaves room for the grace, unless the partition allows no more than `max_duration` itself."""
    if not limits.max_duration:
        return {}
    least, most = (math.ceil((limits.max_duration + more) / 60) for more in (0, grace_of(limits, cluster)))
    return {"time": most} | ({"time-min": least} if least < most else {})


class Input(NamedTuple):
    members: list[Member]
    pieces: Pieces

    def tar(self, lacking: Collection[str] = ()) -> Tar:
        # `complete` comes last, so that a cut-off upload lacks it.
        return Tar([*self.members, *self.pieces.members("input/files", lacking), Member("complete")])


def input_of(workload: Workload, payload: Payload, cluster: Cluster) -> Input:
    job, job_script = workload.job, JobScript(workload, cluster, payload)
    texts = {
        name: text.encode(errors="surrogateescape") for name, text in (_scripts(job) | job_script.listings()).items()
    }
    texts["job.sh"] = job_script.text().encode(errors="surrogateescape")
    texts |= {"env": _exports(job.env, payload), "setup-env": _exports(job.host_env, payload)}
    members = [Member(f"input/{name}", data, 0o600) for name, data in texts.items()]
    return Input([*members, Member("input/bin/ssh", script("ssh.sh").encode(), 0o700)], job_script.pieces)


def _scripts(job: JobSpec) -> dict[str, str]:
    found = {name: script(name) for name in JOB_SCRIPTS}
    found |= {name: scripts.source(name) for name in ("save_login.sh", "terminal.py", "uv.lock")}
    found["library.sh"] = scripts.assemble("limits", "leftovers", "trees", *transfers.LIBRARY)
    found["library.sh"] += script("terminal.sh") + script("outputs.sh")
    found |= transfers.transfer_files(job)
    found["process.sh"] = scripts.assemble("base", "state", "login", "python") + script("process.sh")
    if job.script and job.image:
        found |= commands.for_container(job, job.script, job.env)
    elif job.script:
        found["commands"] = _MODULE + commands.for_process(job.script)
    return found


def _exports(env: Mapping[str, Text], payload: Payload) -> bytes:
    for name in env:
        if not VARIABLE.fullmatch(name):
            raise Unsupported(f"a variable on Slurm is named with letters, digits and `_`, unlike {name!r}")
    lines = (f"export {name}={quote(payload.reveal(value))}\n" for name, value in env.items())
    return "".join(lines).encode(errors="surrogateescape")
