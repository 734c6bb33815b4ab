"""Which `${{ }}` references each field may hold."""

from collections.abc import Iterator, Mapping

from reconciler.spec.fields.attachments import VolumeMount
from reconciler.spec.fields.base import Where
from reconciler.spec.fields.interpolation import MemberAddress, Reference, parse
from reconciler.spec.parse.documents import Finding, warning
from reconciler.spec.runs import DevEnvironment, Run, Service, Task

NOT_FILLED_IN = "`${{ }}` is not filled in here, and stays as written; write the value itself"

_IN_ENV = ("secrets.NAME",)
_IN_REGISTRY_AUTH = ("secrets.NAME", "env.NAME")
_IN_PROBES = ("env.NAME",)
_IN_VOLUME_NAMES = ("dstack.node_rank", "dstack.job_num")
_IN_COMMANDS = ("run.args",)


def commands_of(run: Run) -> Iterator[tuple[Where, str]]:
    if isinstance(run, DevEnvironment):
        lists: list[tuple[Where, tuple[str, ...]]] = [(("setup",), run.setup), (("init",), run.init)]
    else:
        lists = [(("groups", index, "commands"), group.commands) for index, group in enumerate(run.groups or ())]
        lists.append((("commands",), run.commands))
    for where, commands in lists:
        for index, command in enumerate(commands):
            yield (*where, index), command


def script_of(run: Run) -> str:
    """All its commands as one text, in which a check sees at a glance whether any is worth reading."""
    if isinstance(run, DevEnvironment) or run.groups:
        return "\n".join([command for _, command in commands_of(run)])
    return "\n".join(run.commands)


def _texts(run: Run) -> Iterator[tuple[Where, str, tuple[str, ...]]]:
    for where, command in commands_of(run):
        yield where, command, _IN_COMMANDS
    for where, value in env_values(run.env):
        yield where, value, _IN_ENV
    if run.registry_auth:
        yield ("registry_auth", "username"), run.registry_auth.username, _IN_REGISTRY_AUTH
        yield ("registry_auth", "password"), run.registry_auth.password, _IN_REGISTRY_AUTH
    for index, mount in enumerate(run.volumes):
        for name in mount.name if isinstance(mount, VolumeMount) else ():
            yield ("volumes", index), name, _IN_VOLUME_NAMES
    for index, probe in enumerate(run.probes or () if isinstance(run, Service) else ()):
        yield ("probes", index, "url"), probe.url, _IN_PROBES
        yield ("probes", index, "body"), probe.body or "", _IN_PROBES
        for position, header in enumerate(probe.headers):
            yield ("probes", index, "headers", position), header.value, _IN_PROBES


def env_values(env: Mapping[str, str | None]) -> Iterator[tuple[Where, str]]:
    """Each place leads to its entry whether `env` was written as a mapping or as a list."""
    for index, (name, value) in enumerate(env.items()):
        if value is not None:
            yield ("env", name, index), value


def check_placeholders(run: Run) -> Iterator[Finding]:
    if run.env or run.registry_auth or run.volumes or isinstance(run, Service) or "${{" in script_of(run):
        for where, text, allowed in _texts(run):
            if "${{" in text:
                yield from _check(run, where, text, allowed)
    for field in ("image", "entrypoint", "working_dir"):
        if "${{" in (getattr(run, field) or ""):
            yield warning((field,), NOT_FILLED_IN)
    for index, mount in enumerate(run.volumes):
        if "${{" in mount.path + getattr(mount, "instance_path", ""):
            yield warning(("volumes", index), "`${{ }}` is filled in only in a volume's name; a path stays as written")


def check_fleet_env(env: Mapping[str, str | None]) -> Iterator[Finding]:
    for where, value in env_values(env):
        yield from _check(None, where, value, _IN_ENV)


def _check(run: Run | None, where: Where, text: str, allowed: tuple[str, ...]) -> Iterator[Finding]:
    try:
        parts = parse(text)
    except ValueError as error:
        yield Finding(where, str(error), "interpolation")
        return
    for part in parts:
        if isinstance(part, str):
            continue
        if isinstance(part, MemberAddress) and allowed is _IN_COMMANDS and isinstance(run, Task | Service):
            yield from _check_member(run, where, part)
        elif isinstance(part, Reference) and part.namespace == "matrix":
            advice = "add one, or remove this reference" if isinstance(run, Task) else "only a task can have one"
            yield Finding(where, f"there is no `matrix` here; {advice}", "interpolation")
        elif isinstance(part, Reference) and allowed is _IN_COMMANDS and part.namespace == "secrets":
            advice = f"add `{part.name}` to `env` and write `${part.name}`"
            yield warning(where, f"a secret is not filled in in commands, where others could see it; {advice}")
        elif isinstance(part, MemberAddress) or not {f"{part.namespace}.NAME", ".".join(part)}.intersection(allowed):
            choices = " or ".join("`${{ " + name + " }}`" for name in allowed)
            shell = "; a variable is `$NAME`" if allowed is _IN_COMMANDS else ""
            yield Finding(where, f"this reference is not available here; use {choices}{shell}", "interpolation")
        elif part.namespace == "env" and run and part.name not in run.env:
            yield Finding(where, f"`{part.name}` is not in the run's `env`; add it there", "unknown-reference")


def group_sizes(run: Task | Service) -> list[int]:
    if isinstance(run, Task):
        return [group.nodes for group in run.groups] if run.groups else [run.nodes]
    return [int(each.min or 0) for each in ([group.replicas for group in run.groups or ()] or [run.replicas])]


def _check_member(run: Task | Service, where: Where, member: MemberAddress) -> Iterator[Finding]:
    sizes = group_sizes(run)
    if member.group >= len(sizes):
        yield Finding(where, f"there is no group {member.group}; groups count from 0", "interpolation")
    elif member.index >= sizes[member.group]:
        message = f"group {member.group} has no member {member.index}; it has {sizes[member.group]}, counted from 0"
        yield Finding(where, message, "interpolation")
