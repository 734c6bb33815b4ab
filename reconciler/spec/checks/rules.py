"""What must hold between the fields of one document. Every broken rule is reported, not only the first."""

import re
from collections.abc import Collection, Iterator

from reconciler.spec.checks.dstack_backends import DSTACK_BACKENDS, NEED_A_REGION, NEED_NO_SIZE
from reconciler.spec.facts import Facts
from reconciler.spec.fields.base import NEVER, Model, Where, did_you_mean, shown
from reconciler.spec.fields.texts import NAME, NAME_RULE, slug
from reconciler.spec.fleets import Fleet, SshConfig
from reconciler.spec.parse.documents import Finding
from reconciler.spec.profiles import LaunchFields
from reconciler.spec.runs import DevEnvironment, Group, ReplicaGroup, Run, Service, Task
from reconciler.spec.volumes import Volume

_CLOUD_FLEET_FIELDS = (*LaunchFields.model_fields, "resources", "boot_timeout")
_TOP_OR_GROUP_FIELDS = ("image", "python", "nvcc", "docker", "privileged", "spot_policy", "reservation")


def _written(model: Model, *fields: str) -> list[str]:
    return [field for field in fields if field in model.model_fields_set and getattr(model, field) not in (None, ())]


def conflict(where: Where, message: str) -> Finding:
    return Finding(where, message, "conflicting-fields")


def check_name(name: str, *where: str | int) -> Iterator[Finding]:
    if not NAME.fullmatch(name):
        tidied = slug(name)
        example = f", such as `{tidied}`" if NAME.fullmatch(tidied) else ""
        yield Finding(where, f"{shown(name)} is not a valid name; use {NAME_RULE}{example}")


def check_backend(name: str, backends: Facts, *where: str | int) -> Iterator[Finding]:
    known = sorted([*backends, "local", "remote"])
    if name not in known and name not in DSTACK_BACKENDS:
        meant = {alias: facts.name for facts in backends.values() for alias in facts.aliases} | {"ssh": "remote"}
        otherwise = f"use one of {', '.join(known)}, or add it to the settings' `plugins`"
        yield Finding(where, f"{shown(name)} is not a backend; {did_you_mean(meant.get(name, name), known, otherwise)}")


def check_fleet(fleet: Fleet) -> Iterator[Finding]:
    if fleet.ssh_config is not None:
        for field in _written(fleet, "nodes", *_CLOUD_FLEET_FIELDS):
            yield conflict((field,), "does not apply to a fleet with `ssh_config`; remove one of the two")
        yield from _check_hosts(fleet.ssh_config)
        return
    if fleet.nodes is None:
        yield Finding((), "a fleet needs `nodes`, such as `nodes: 0..2`, or `ssh_config`", "missing-field")
    if fleet.env:
        yield conflict(("env",), "applies only to a fleet with `ssh_config`; move it to the runs")
    if fleet.price is not None and "local" not in (fleet.backends or ()):
        advice = "a cloud's prices come from its catalog, and `max_price` caps them"
        yield conflict(("price",), f"applies only to a fleet with `ssh_config`, or the local one; {advice}")
    if not fleet.boot_timeout:
        yield Finding(("boot_timeout",), "no machine boots in no time; write a duration such as 30m")


def check_sole_backend(fleet: Fleet) -> Iterator[Finding]:
    if fleet.backends and "local" in fleet.backends and len(set(fleet.backends)) > 1:
        yield conflict(("backends",), "`local` must be a fleet's only backend; give it a fleet of its own")


def _check_hosts(config: SshConfig) -> Iterator[Finding]:
    if not any(host.internal_ip for host in config.hosts):
        return
    if config.network:
        yield conflict(("ssh_config", "network"), "cannot go with the hosts' `internal_ip`; keep one of the two")
    for index, host in enumerate(config.hosts):
        if not host.internal_ip:
            yield Finding(("ssh_config", "hosts", index), "give `internal_ip` for every host or none", "missing-field")


def check_volume(volume: Volume, backends: Facts) -> Iterator[Finding]:
    external = volume.volume_id or volume.claim_name
    own = backends[volume.backend].volumes if volume.backend in backends else None
    if (own.regional if own else volume.backend in NEED_A_REGION) and volume.region is None:
        yield Finding((), f"a volume on {volume.backend} needs a `region`; add one", "missing-field")
    if volume.size is None and not external and volume.backend not in NEED_NO_SIZE:
        yield Finding((), "a volume needs `size` for a new disk, or `volume_id` for one that exists", "missing-field")
    if external and volume.auto_cleanup_duration not in (None, NEVER):
        yield conflict(("auto_cleanup_duration",), "a disk that already existed is never deleted; remove this")
    readers = {field: name for name, facts in backends.items() if facts.volumes for field in facts.volumes.fields}
    for field in _written(volume, *readers):
        if own is None or field not in own.fields:
            yield conflict((field,), f"applies only to `backend: {readers[field]}`; remove it")


def check_run(run: Run) -> Iterator[Finding]:
    if run.python or run.docker:
        yield from _check_image(run, run, ())
    if isinstance(run, DevEnvironment):
        yield from _check_dev_environment(run)
    elif run.groups is None:
        yield from _check_has_work(run, run, ())
    else:
        yield from _check_groups(run)
    if isinstance(run, Service):
        yield from _check_service(run)
    if isinstance(run, Task):
        yield from _check_task(run)
    if run.inputs or run.volumes:
        yield from _check_repeats(run)


def _check_repeats(run: Run) -> Iterator[Finding]:
    for index in _repeats(run.inputs):
        yield Finding(("inputs", index), f"{shown(run.inputs[index])} is listed twice; remove one", "duplicate")
    paths = [mount.path for mount in run.volumes]
    for index in _repeats(paths):
        yield Finding(("volumes", index), f"two mounts are at {shown(paths[index])}; move one", "duplicate")


def _check_task(task: Task) -> Iterator[Finding]:
    if task.max_parallel is not None:
        yield conflict(("max_parallel",), "limits the members of a sweep; add a `matrix`, or remove it")
    if not task.outputs:
        return
    for index in _repeats(task.outputs):
        yield Finding(("outputs", index), f"{shown(task.outputs[index])} is listed twice; remove one", "duplicate")
    listed, inputs = set(task.outputs), {f"inputs/{name}" for name in task.inputs}
    for index, path in enumerate(task.outputs):
        folders = [path[: slash.start()] for slash in re.finditer("/", path)]
        if outer := listed.intersection(folders):
            yield conflict(("outputs", index), f"{shown(path)} is inside {shown(min(outer))}; keep one of the two")
        elif inputs and (path == "inputs" or not inputs.isdisjoint((path, *folders))):
            yield conflict(("outputs", index), "the task's inputs are put there; write its outputs somewhere else")


def _repeats(items: Collection[object]) -> Iterator[int]:
    seen = set()
    for index, item in enumerate(items):
        if item in seen:
            yield index
        seen.add(item)


def _check_image(run: Run, part: Run | ReplicaGroup, where: Where) -> Iterator[Finding]:
    chosen = {field for field in ("image", "python", "docker", "nvcc") if getattr(part, field) or getattr(run, field)}
    for one, other in (("python", "image"), ("docker", "image"), ("docker", "python"), ("docker", "nvcc")):
        if {one, other} <= chosen and (getattr(part, one) or getattr(part, other)):
            yield conflict((*where, one), f"`{one}` cannot go with `{other}`; remove one of the two")
    if "docker" in chosen and part.resources.cpu.arch == "arm":
        yield conflict((*where, "docker"), "`docker` is not available on ARM; use an `image` that has Docker")


def _check_has_work(run: Run, part: Task | Service | Group, where: Where) -> Iterator[Finding]:
    if not (part.commands or run.image or getattr(part, "image", None)):
        yield Finding(where, "there is nothing to run; add `commands`, or an `image` with its own", "missing-field")


def _check_groups(run: Task | Service) -> Iterator[Finding]:
    replaced = ("nodes", "ports", "entrypoint") if isinstance(run, Task) else ("replicas", "scaling")
    for field in _written(run, "commands", *replaced):
        yield conflict((field,), "cannot go with `groups`; set it in each group, or remove it")
    for index, group in enumerate(run.groups or ()):
        yield from _check_has_work(run, group, ("groups", index))


def _check_service(service: Service) -> Iterator[Finding]:
    if service.groups is None:
        yield from _check_scaling(service, ())
    for index, group in enumerate(service.groups or ()):
        where = ("groups", index)
        yield from _check_scaling(group, where)
        yield from _check_image(service, group, where)
        for field in _written(group, *_TOP_OR_GROUP_FIELDS):
            if getattr(service, field):
                yield conflict((*where, field), "is also set on the service; set it there or in the groups")
    for index in _repeats(service.probes or ()):
        yield Finding(("probes", index), "repeats an earlier probe; remove it", "duplicate")


def _check_scaling(part: Service | ReplicaGroup, where: Where) -> Iterator[Finding]:
    fixed = part.replicas.min == part.replicas.max
    if not fixed and part.scaling is None:
        yield Finding((*where, "replicas"), "a range needs `scaling`, such as `{metric: rps, target: 10}`")
    if fixed and part.scaling is not None:
        yield conflict((*where, "scaling"), "cannot go with a fixed number of `replicas`; remove it")


def _check_dev_environment(run: DevEnvironment) -> Iterator[Finding]:
    if run.entrypoint is not None:
        yield conflict(("entrypoint",), "does not apply to a dev environment; use `init`")
    if run.inputs:
        advice = "remove it, and fetch them with `reconciler get`"
        yield conflict(("inputs",), f"does not apply to a dev environment, which new inputs would end; {advice}")
    if run.version is not None and run.ide is None:
        yield conflict(("version",), "is the version of an editor; add `ide`, or remove it")
    if run.version is not None and run.ide == "windsurf" and not re.fullmatch(r".+@[0-9a-f]+", run.version):
        yield Finding(("version",), "Windsurf's version is written `VERSION@COMMIT`")
    if run.dstack and run.inactivity_duration not in (None, NEVER):
        yield conflict(("dstack",), "cannot go with `inactivity_duration`; remove one of the two")
