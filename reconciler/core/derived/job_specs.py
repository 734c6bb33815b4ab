"""Spells out what a job runs: its environment, limits and mounts."""

from collections.abc import Iterable, Mapping, Sequence
from json import dumps
from uuid import NAMESPACE_OID, uuid5

from reconciler.core.derived.commands import Addresses, command_line
from reconciler.core.derived.fingerprints import digest
from reconciler.core.derived.images import image_of
from reconciler.core.model.records import RunRecord
from reconciler.core.model.requests import (
    Checkout,
    FolderMount,
    HttpProbe,
    JobLabel,
    JobSpec,
    Limits,
    Secret,
    Share,
    Text,
)
from reconciler.core.model.timing import finite
from reconciler.redaction import redact_urls
from reconciler.spec.desired import Desired
from reconciler.spec.fields.attachments import HostMount
from reconciler.spec.fields.interpolation import Reference, parse
from reconciler.spec.fields.scalars import duration
from reconciler.spec.runs import DevEnvironment, Run, Service

# A log should show a line as it is printed, also through a pipe, and a progress bar only now and then.
_OUTPUT = {"PYTHONUNBUFFERED": "1", "TQDM_MININTERVAL": "3"}


def env_of(env: Mapping[str, str | None]) -> dict[str, Text]:
    return {name: (Secret(name),) if value is None else _text(value, {}) for name, value in env.items()}


def _text(template: str, env: Mapping[str, Text]) -> Text:
    pieces: list[str | Secret] = []
    for piece in parse(template):
        if not isinstance(piece, Reference):
            pieces.append(str(piece))
        elif piece.namespace == "env":
            pieces += env.get(piece.name, (Secret(piece.name),))
        else:
            pieces.append(Secret(piece.name))
    return tuple(pieces)


def secrets_in(texts: Iterable[Text]) -> set[str]:
    return {piece.name for text in texts for piece in text if isinstance(piece, Secret)}


def secret_names(run: Run) -> set[str]:
    if not (run.env or run.registry_auth):
        return set()
    env = env_of(run.env)
    return secrets_in([*env.values(), *(_registry_auth(run, env) or ())])


def secrets_of_job(job: JobSpec) -> set[str]:
    probes = (text for probe in job.probes for text in (probe.url, probe.body or (), *dict(probe.headers).values()))
    return secrets_in([*job.env.values(), *job.host_env.values(), *(job.registry_auth or ()), *probes])


def _registry_auth(run: Run, env: Mapping[str, Text]) -> tuple[Text, Text] | None:
    auth = run.registry_auth
    return (_text(auth.username, env), _text(auth.password, env)) if auth else None


def limits_of(run: Run) -> Limits:
    policy = run.utilization_policy
    grace = finite(run.stop_duration)
    return Limits(
        max_duration=finite(run.max_duration),
        stop_grace=Limits().stop_grace if grace is None else grace,
        inactivity=finite(run.inactivity_duration) if isinstance(run, DevEnvironment) else None,
        min_gpu_utilization=policy.min_gpu_utilization if policy else None,
        utilization_window=policy.time_window if policy else None,
        stop_signal=run.stop_signal,
    )


def _probes(service: Service, env: Mapping[str, Text]) -> tuple[HttpProbe, ...]:
    model = service.model
    if service.probes is None and model and model.format == "openai":
        body = dumps({"model": model.name, "messages": [{"role": "user", "content": "hi"}], "max_tokens": 1})
        url = f"{model.prefix.rstrip('/')}/chat/completions"
        return (HttpProbe((url,), "POST", (("Content-Type", ("application/json",)),), (body,), timeout=30),)
    return tuple(
        HttpProbe(
            url=_text(probe.url, env),
            method=probe.method.upper(),
            headers=tuple((header.name, _text(header.value, env)) for header in probe.headers),
            body=None if probe.body is None else _text(probe.body, env),
            timeout=probe.timeout,
            interval=probe.interval,
            ready_after=probe.ready_after,
            until_ready=probe.until_ready,
            restart_failures=probe.restart_after if isinstance(probe.restart_after, int) else None,
            restart_seconds=duration(probe.restart_after) if isinstance(probe.restart_after, str) else None,
        )
        for probe in service.probes or ()
    )


def checkout_of(run: Run, record: RunRecord) -> Checkout | None:
    if not run.repos:
        return None
    repo = run.repos[0]
    commit = repo.hash or (record.repo_commit or "" if repo.url else record.commit)
    single_branch = not isinstance(run, DevEnvironment) if run.single_branch is None else run.single_branch
    return Checkout(repo.url, commit, repo.path, repo.branch, repo.if_exists, single_branch)


def cluster_variables(rank: int, nodes: Sequence[tuple[str, int]]) -> dict[str, str]:
    """`nodes` has each rank's address and GPU count."""
    return {
        "DSTACK_NODE_RANK": str(rank),
        "DSTACK_NODES_NUM": str(len(nodes)),
        "DSTACK_MASTER_NODE_IP": nodes[0][0],
        "DSTACK_NODES_IPS": "\n".join(address for address, _ in nodes),
        "DSTACK_GPUS_PER_NODE": str(nodes[rank][1]),
        "DSTACK_GPUS_NUM": str(sum(gpus for _, gpus in nodes)),
    }


def hostfile(nodes: Sequence[tuple[str, int]]) -> str:
    return "".join(f"{address} slots={gpus}\n" if gpus else f"{address}\n" for address, gpus in nodes)


def job_spec(
    desired: Desired,
    run: Run,
    record: RunRecord,
    label: JobLabel,
    share: Share,
    variables: Mapping[str, str],
    addresses: Addresses,
    in_container: bool = False,
) -> JobSpec:
    """What is the same on a host and on an engine. `run` is the job's own group of the run.

    `in_container`: its machine is made from its image, so it runs there as a process.
    """
    has_image, env = image_of(run, desired) is not None, env_of(run.env)
    image = None if in_container else image_of(run, desired)
    argv, script = command_line(run, desired, addresses)
    ours = {
        **_OUTPUT,
        "DSTACK_RUN_NAME": run.name,
        "DSTACK_RUN_ID": str(uuid5(NAMESPACE_OID, f"{desired.settings.name} {run.name} {label.submitted_at}")),
        "DSTACK_JOB_ID": str(uuid5(NAMESPACE_OID, label.id)),
        "DSTACK_REPO_ID": digest(redact_urls(run.repos[0].url or desired.settings.name), 8) if run.repos else "",
        **variables,
    }
    port = run.port.container_port if isinstance(run, Service) else None
    if port is not None:
        # A container keeps its own port, and a process is told which one is free.
        port = port if image else label.port or port
        ours["PORT"] = str(port)
    return JobSpec(
        label=label,
        share=share,
        argv=argv,
        script=script,
        image=image,
        python=None if has_image else run.python,
        nvcc=bool(run.nvcc) and not has_image,
        docker=bool(run.docker),
        user=run.user,
        privileged=run.privileged or bool(run.docker),
        working_dir=run.working_dir,
        shm_size=run.resources.shm_size,
        registry_auth=_registry_auth(run, env),
        env={name: (value,) for name, value in ours.items()} | env,
        files=desired.files.get(f"run/{run.name}", ()),
        checkout=checkout_of(run, record),
        folders=tuple(
            FolderMount(m.instance_path, m.path, m.optional) for m in run.volumes if isinstance(m, HostMount)
        ),
        limits=limits_of(run),
        port=port,
        probes=_probes(run, env) if isinstance(run, Service) else (),
    )
