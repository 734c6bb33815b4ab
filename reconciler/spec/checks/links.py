"""What must hold between documents: references lead somewhere, and nothing is claimed twice."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice

from reconciler.spec.checks.placeholders import group_sizes
from reconciler.spec.desired import Origin, Problem
from reconciler.spec.fields.attachments import VolumeMount
from reconciler.spec.fields.base import did_you_mean, shown
from reconciler.spec.fields.interpolation import parse
from reconciler.spec.fleets import Fleet
from reconciler.spec.parse.documents import Document, Finding, warning
from reconciler.spec.runs import DevEnvironment, Run, Task
from reconciler.spec.settings import Settings
from reconciler.spec.volumes import Volume

# Looking for a near name is slow, and among very many it finds one that means nothing.
_MOST_TO_SUGGEST_FROM = 200


def unknown(kind: str, name: str, known: Collection[str], otherwise: str) -> str:
    advice = did_you_mean(name, known if len(known) <= _MOST_TO_SUGGEST_FROM else (), otherwise)
    return f"no {kind} is named {shown(name)}; {advice}"


def _names_by_rank(name: str, run: Run) -> Iterator[str]:
    try:
        parts = parse(name)
    except ValueError:  # reported with the run's other placeholders
        return
    varies = isinstance(run, Task) and not all(isinstance(part, str) for part in parts)
    for rank in range(sum(group_sizes(run)) if varies and isinstance(run, Task) else 1):
        yield "".join(part if isinstance(part, str) else str(rank) for part in parts)


def check_references(run: Run, names: Mapping[str, Collection[str]]) -> Iterator[Finding]:
    """A missing fleet or volume is only a warning, as a finished task may still name one that has been removed."""
    for index, name in enumerate(run.fleets or ()):
        if name not in names["fleet"] and "/" not in name:
            message = unknown("fleet", name, names["fleet"], "define it, or remove it from the list")
            yield warning(("fleets", index), message, "unknown-reference")
    for index, mount in enumerate(run.volumes):
        for written in mount.name if isinstance(mount, VolumeMount) else ():
            missing = (name for name in _names_by_rank(written, run) if name not in names["volume"])
            for name in islice(missing, 1):
                known = names["volume"] if name == written else ()
                message = unknown("volume", name, known, "define it, or the run will wait")
                yield warning(("volumes", index), message, "unknown-reference")
    for field in ("depends_on", "inputs") if run.depends_on or run.inputs else ():
        for index, name in enumerate(getattr(run, field)):
            if name not in names["run"] and name not in names["member"]:
                otherwise = "name a task, not a path" if "/" in name else "define it, or remove it from the list"
                yield Finding((field, index), unknown("run", name, names["run"], otherwise), "unknown-reference")


def check_dependencies(runs: Mapping[str, Document[Run]], sweep_of: Mapping[str, str]) -> Iterator[Problem]:
    """A sweep is one of `runs`, and stands for its members, which are the keys of `sweep_of`."""
    written = {name: needs for name, run in runs.items() if (needs := run.model.depends_on + run.model.inputs)}
    graph = {name: tuple(sweep_of.get(need, need) for need in needs) for name, needs in written.items()}
    for name, needs in graph.items():
        run = runs[name]
        places = [
            (field, index) for field in ("depends_on", "inputs") for index in range(len(getattr(run.model, field)))
        ]
        for where, need in zip(places, needs, strict=True):
            if need in runs and (message := _why_unusable(where[0], need, runs[need].model)):
                yield run.source.problem(Finding(where, message))
    for cycle in _cycles(graph):
        chain = " -> ".join([*(cycle if len(cycle) <= 10 else [*cycle[:9], "..."]), cycle[0]])
        message = f"these runs wait for each other, so none can start: {chain}; remove one link"
        first = runs[cycle[0]]
        is_input = graph[cycle[0]].index(cycle[1 % len(cycle)]) >= len(first.model.depends_on)
        yield first.source.problem(Finding(("inputs" if is_input else "depends_on",), message, "cycle"))


def _why_unusable(field: str, name: str, run: Run) -> str | None:
    if isinstance(run, DevEnvironment):
        advice = "depend on a task or a service" if field == "depends_on" else "name a task that has `outputs`"
        return f"{name} is a dev environment, which is never done or ready; {advice}"
    if field == "inputs" and not isinstance(run, Task):
        return f"{name} is a service, which has no outputs; to wait for it, use `depends_on`"
    if field == "inputs" and isinstance(run, Task) and not run.outputs:
        return f"{name} has no `outputs`; add them there, or use `depends_on` if this only has to wait for it"
    return None


def check_artifacts(
    settings: Document[Settings], state: str | None, runs: Iterable[Document[Run]]
) -> Iterator[Problem]:
    """`state` is a location chosen in place of the settings' own."""
    if (state or settings.model.state) == "git" and not settings.model.artifacts:
        for run in islice((run for run in runs if getattr(run.model, "outputs", ())), 1):
            cause = f"git cannot keep the outputs of {run.model.name} ({run.source.origin('outputs')})"
            advice = "set `artifacts` to s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or a folder"
            yield settings.source.problem(Finding(("state",), f"{cause}; {advice}", "missing-field"))


def _cycles(graph: Mapping[str, tuple[str, ...]]) -> Iterator[list[str]]:
    """Cycles that share no run. The search keeps its own stack, as a chain can be thousands long."""
    finished: set[str] = set()
    for start in sorted(graph):
        path = {} if start in finished else {start: iter(graph[start])}
        while path:
            need = next(path[next(reversed(path))], None)
            if need is None:
                finished.add(path.popitem()[0])
            elif need in path:
                cycle = list(path)[list(path).index(need) :]
                yield cycle
                finished.update(path.popitem()[0] for _ in cycle)
            elif need in graph and need not in finished:
                path[need] = iter(graph[need])


def check_renames(documents: Mapping[str, Document[Fleet | Volume]]) -> Iterator[Problem]:
    heirs: dict[str, Origin] = {}
    for document in documents.values():
        if (former := document.model.renamed_from) is None:
            continue
        if former in documents:
            message = f"{former} is still defined at {documents[former].source.origin()}; remove it or this field"
        elif former in heirs:
            message = f"{former} is also renamed at {heirs[former]}; only one can take it over"
        else:
            heirs[former] = document.source.origin("renamed_from")
            continue
        yield document.source.problem(Finding(("renamed_from",), message, "duplicate"))


def _machines(fleet: Fleet) -> Iterator[tuple[str, tuple[str | int, ...]]]:
    if "local" in (fleet.backends or ()):
        yield "this machine (`local`)", ("backends",)
    if config := fleet.ssh_config:
        for index, host in enumerate(config.hosts):
            port = host.port or config.port or 22
            yield f"{host.hostname.lower()} port {port}", ("ssh_config", "hosts", index)


def _disks(volume: Volume) -> Iterator[tuple[str, tuple[str | int, ...]]]:
    if disk := volume.volume_id or volume.claim_name:
        place = " ".join(filter(None, (volume.backend, volume.region, volume.availability_zone)))
        yield f"the disk {shown(disk)} in {place}", ("volume_id", "claim_name")


def check_claims(documents: Mapping[str, Document[Fleet | Volume]]) -> Iterator[Problem]:
    """A machine in two fleets would have its GPUs handed out twice, and likewise a disk in two volumes."""
    owners: dict[str, str] = {}
    for name, document in documents.items():
        model, source = document.model, document.source
        for thing, where in _machines(model) if isinstance(model, Fleet) else _disks(model):
            if thing in owners:
                message = f"{thing} is already in {owners[thing]}; list it only once"
                yield source.problem(Finding(where, message, "duplicate"))
            else:
                owners[thing] = f"{model.type} {name}, at {source.origin(*where)}"
