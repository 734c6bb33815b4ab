"""The parts of dstack's dialect that are read but not implemented. A resource that uses one waits."""

import posixpath
from collections.abc import Iterator

from reconciler.spec.checks.dstack_backends import DSTACK_BACKENDS
from reconciler.spec.checks.placeholders import commands_of, env_values
from reconciler.spec.facts import Facts
from reconciler.spec.fields.base import Model, Where
from reconciler.spec.fields.texts import VARIABLE
from reconciler.spec.fleets import Fleet
from reconciler.spec.parse.documents import Finding, warning
from reconciler.spec.profiles import LaunchFields, ProfileFields
from reconciler.spec.runs import LONGEST_ARGUMENT, POSIX_SHELLS, Run, RunFields, Service
from reconciler.spec.volumes import Volume

_ONE_PROJECT = "there are no other projects; use a name from this deployment"


def not_supported(where: Where, reason: str) -> Finding:
    return warning(where, f"not supported, so this resource will wait: {reason}", "unsupported")


def field_name(finding: Finding) -> str:
    return ".".join(step for step in finding.where if isinstance(step, str))


def unsupported(model: Model, backends: Facts) -> Iterator[Finding]:
    if isinstance(model, Volume):
        *others, last = with_volumes = sorted(name for name, facts in backends.items() if facts.volumes)
        if model.backend not in with_volumes:
            yield not_supported(("backend",), f"volumes can be on {', '.join(others)} or {last}")
        own = backends[model.backend].volumes if model.backend in with_volumes else None
        if own and own.longest_name and len(model.name) > own.longest_name and not model.volume_id:
            reason = f"a volume's name on {model.backend} has at most {own.longest_name} characters; shorten it"
            yield not_supported(("name",), reason)
    if isinstance(model, LaunchFields) and (model.backends or model.backend_options):
        yield from _in_launch_fields(model, backends)
    if isinstance(model, Fleet) and len(named := set(model.backends or ())) > 1:
        for engine in sorted(name for name in named & backends.keys() if backends[name].kind == "engine"):
            yield not_supported(("backends",), f"`{engine}` must be a fleet's only backend; give it a fleet of its own")
    if isinstance(model, ProfileFields) and (model.fleets or model.instances):
        if any("/" in name for name in model.fleets or ()):
            yield not_supported(("fleets",), _ONE_PROJECT)
        if any("/" in (selector.name or "") for selector in model.instances or ()):
            yield not_supported(("instances",), _ONE_PROJECT)
    if isinstance(model, (RunFields, Fleet)) and model.env and not all(map(VARIABLE.fullmatch, model.env)):
        yield not_supported(("env",), "a shell can set only names made of letters, digits and `_`")
    if isinstance(model, Run) and model.dstack:
        yield not_supported(("dstack",), "there is no dstack server for the job to reach; remove it")
    if isinstance(model, Run) and (model.env or model.entrypoint or model.shell):
        yield from _too_long(model)
    if isinstance(model, Service):
        yield from _in_service(model)


def _too_long(run: Run) -> Iterator[Finding]:
    """Only a POSIX shell is given its commands as a file."""
    texts = [(where, f"{where[1]}={value}") for where, value in env_values(run.env)]
    if run.entrypoint:
        texts += commands_of(run)
    elif run.shell and posixpath.basename(run.shell) not in POSIX_SHELLS:
        texts.append((("shell",), "".join(command for _, command in commands_of(run))))
    for where, text in texts:
        if len(text.encode(errors="replace")) >= LONGEST_ARGUMENT:
            yield not_supported(where, "Linux passes a program no text of over 128 KiB; put it in `files`")


def _in_launch_fields(model: LaunchFields, backends: Facts) -> Iterator[Finding]:
    if model.backend_options:
        yield not_supported(("backend_options",), "they are for Vast.ai; remove them")
    missing = [name for name in model.backends or () if name in DSTACK_BACKENDS and name not in backends]
    if missing and len(missing) == len(model.backends or ()):
        yield not_supported(("backends",), f"there is no backend for {', '.join(missing)}; add another, or a plugin")
    elif missing:
        yield warning(("backends",), f"there is no backend for {', '.join(missing)}, so only the others are used")


def _in_service(service: Service) -> Iterator[Finding]:
    if service.model and service.model.format == "tgi":
        yield not_supported(("model", "format"), "nothing translates TGI's API; use its OpenAI one, `format: openai`")
    for index, group in enumerate(service.groups or ()):
        if group.router:
            yield not_supported(("groups", index, "router"), "nothing tells a router of its workers; remove it")
