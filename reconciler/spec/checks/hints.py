"""Warnings about what is valid, but probably not what was meant."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from reconciler.spec.checks.placeholders import NOT_FILLED_IN, commands_of, env_values, script_of
from reconciler.spec.facts import Facts
from reconciler.spec.fields.base import Model, Where, shown, texts_in
from reconciler.spec.fleets import Fleet
from reconciler.spec.parse.documents import Finding, warning
from reconciler.spec.parse.text import SMART_QUOTES
from reconciler.spec.profiles import LaunchFields, ProfileFields, Schedule
from reconciler.spec.resources import Resources
from reconciler.spec.runs import DevEnvironment, Run
from reconciler.spec.settings import CloudSettings, Settings, section_of
from reconciler.spec.volumes import Volume

_SMART_QUOTED = re.compile(rf"(?:^|[\s=])[{SMART_QUOTES}]")
_WEEKDAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MOST_GPUS = 16  # in any one machine of the large clouds
_CHOICES = ("backends", "regions", "availability_zones", "instance_types", "fleets")
_ALLOWS_NOTHING = "an empty list allows nothing; remove it to allow everything"
# By what each shows. A task that lacks an output has run to its end by the time that it fails.
_ODD_OUTPUTS = {
    r"[\s,]": "is read as one path; write several as a list, as in `[a, b]`",
    r"\\": "is read as one name; separate folders with `/`",
    r"\$": "is read as it stands, with no variable filled in; write the path itself",
    r"\[.+\]": "is read as it stands, not as a pattern; have the task write those files to a folder, and name that",
    r"^\w+:/": "is read as a path in the working folder; the settings' `artifacts` says where outputs are kept",
}
_NOT_A_FOLDER = re.compile(r"(?i)(s3|gcs|gs)(:|//).*|git|local|off|none|false")
_FOR_EVERYONE = ("default", "all", "everyone", "others")


def hints(model: Model, backends: Facts) -> Iterator[Finding]:
    if isinstance(model, LaunchFields):
        yield from _about_locations(model, backends)
    if isinstance(model, ProfileFields) and model.schedule:
        yield from _about_schedule(model.schedule)
    if isinstance(model, Run):
        yield from _about_run(model)
    elif isinstance(model, Fleet):
        yield from _about_fleet(model)
    elif isinstance(model, Volume) and model.region:
        yield from _about_regions((model.region,), backends, "region")
    elif isinstance(model, Settings):
        yield from _about_settings(model, backends)


def _about_settings(settings: Settings, backends: Facts) -> Iterator[Finding]:
    if settings.artifacts and (message := _about_artifacts(settings.artifacts, settings.state)):
        yield warning(("artifacts",), message)
    for owner in settings.quotas:
        if message := _about_quota(owner, settings.quotas):
            yield warning(("quotas", owner), message)
    for index, receiver in enumerate(settings.notify):
        if re.search(r"\}\}[\s,;]*\s\$\{\{", receiver.url):
            yield warning(("notify", index, "url"), "this is read as one URL; give each a `- url:` of its own")
    for name, facts in backends.items():
        if isinstance(cloud := section_of(settings, name), CloudSettings):
            yield from _about_cloud(cloud, name, backends)
        elif facts.kind == "cloud" and name in settings.backends.model_fields_set and name not in settings.plugins:
            message = f"has no value, which leaves {name} off; give it its settings, or `{{}}` if it needs none"
            yield warning(("backends", name), message)


def thousands_points(settings: Mapping[str, Any]) -> Iterator[Finding]:
    """Of valid ones as written. A month's limit with three decimals was probably meant in thousands."""
    for where, text in texts_in({key: settings.get(key) for key in ("budget", "quotas")}):
        if where[-1] == "monthly" and re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", text):
            yield warning(where, f"this is read as ${float(text):.2f}; for thousands, write `{text.replace('.', '')}`")


def _about_artifacts(place: str, state: str | None) -> str | None:
    if place.startswith(("s3://", "gs://")):
        return None
    if "$" in place:
        return "this is read as a folder, with no variable filled in; write the path itself, which may start with `~`"
    if _NOT_A_FOLDER.fullmatch(place):
        return "this is read as the name of a folder; write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, or `./` before it"
    if not place.startswith(("/", "~")) and state not in (None, "local"):
        cause = "this folder is in the checkout, so others who share the state lack it, and a CI runner loses it"
        return f"{cause}; use a bucket, or the absolute path of a shared folder"
    return None


def _about_quota(owner: str, owners: Collection[str]) -> str | None:
    """One that is nobody's limits nothing."""
    if "*" in owner and owner != "*":
        return 'this is read as one name, not as a pattern; list each owner, or write "*" alone for all the rest'
    if owner.lower() in _FOR_EVERYONE and "*" not in owners:
        return 'this is read as one owner\'s name; write "*" for each owner who has no entry'
    if re.search(r"<\S+@\S+>", owner):
        return "an owner is a run's `owner`, or else the name of git's author; leave the address out"
    return None


def _about_cloud(cloud: CloudSettings, name: str, backends: Facts) -> Iterator[Finding]:
    yield from _about_regions(cloud.regions, backends, "backends", name, "regions")
    if cloud.regions == ():
        yield warning(("backends", name, "regions"), _ALLOWS_NOTHING)
    if cloud.ssh_from and not backends[name].firewall:
        yield warning(("backends", name, "ssh_from"), f"has no effect, as {name} has no firewall; remove it")
    for where, text in texts_in(dict(cloud), ("backends", name)):
        if "${{" in text:
            yield warning(where, NOT_FILLED_IN)


def _region_of(zone: str, backends: Facts) -> str | None:
    return next(filter(None, (facts.region_of_zone(zone) for facts in backends.values())), None)


def _about_regions(regions: tuple[str, ...] | None, backends: Facts, *where: str) -> Iterator[Finding]:
    for index, name in enumerate(regions or ()):
        if region := _region_of(name, backends):
            yield warning((*where, index), f"{shown(name)} is a zone; its region is `{region}`")


def _about_locations(model: LaunchFields, backends: Facts) -> Iterator[Finding]:
    if (written := model.model_fields_set).isdisjoint(_CHOICES):
        return
    yield from _about_regions(model.regions, backends, "regions")
    for index, zone in enumerate(model.availability_zones or ()):
        if zone in (_region_of(f"{zone}a", backends), _region_of(f"{zone}-a", backends)):
            yield warning(("availability_zones", index), f"{shown(zone)} is a region; move it to `regions`")
    for field in _CHOICES:
        if field in written and getattr(model, field) == ():
            yield warning((field,), _ALLOWS_NOTHING)


def _about_schedule(schedule: Schedule) -> Iterator[Finding]:
    for index, expression in enumerate(schedule.cron):
        where = ("schedule", "cron", index)
        _, _, day, _, weekday = expression.split()
        if re.search("[0-9]", weekday):
            named = re.sub(r"(?<![/#0-9])0*([0-7])(?![0-9L])", lambda number: _WEEKDAYS[int(number[1])], weekday)
            advice = f"write `{named}` if that is what you mean" if named != weekday else "list the days by name"
            yield warning(where, f"weekday 0 is Sunday here, as in cron, but Monday in dstack; {advice}")
        if not day.startswith("*") and not weekday.startswith("*"):
            yield warning(where, "this runs when the day or the weekday matches, as in cron; dstack needs both")


def _about_resources(resources: Resources, where: Where) -> tuple[Finding, ...]:
    gpu = resources.gpu
    return _kept_about_gpus(gpu.count.min, gpu.name, where) if gpu else ()


@lru_cache(maxsize=1024)
def _kept_about_gpus(least: float | None, names: tuple[str, ...] | None, where: Where) -> tuple[Finding, ...]:
    return tuple(_about_gpus(int(least or 0), names or (), where))


def _about_gpus(count: int, names: tuple[str, ...], where: Where) -> Iterator[Finding]:
    if count > _MOST_GPUS:
        meant = f"for the model, write `RTX{count}`" if count >= 1000 else f"for their memory, write `{count}GB`"
        yield warning((*where, "gpu"), f"this asks for {count} GPUs in one machine; {meant}")
    for name in names:
        if "," in name:
            yield warning((*where, "gpu", "name"), f"{shown(name)} is read as one name; write a list, as in `[a, b]`")
        elif match := re.fullmatch(r"([A-Za-z]+[0-9]+[A-Za-z]?)(?:-([0-9]+)GB?|x([0-9]+))", name):
            meant = f"{match[1]}:{match[2]}GB" if match[2] else f"{match[1]}:{match[3]}"
            yield warning((*where, "gpu"), f"{shown(name)} is read as one name; did you mean `{meant}`?")


def _about_fleet(fleet: Fleet) -> Iterator[Finding]:
    if fleet.resources:
        yield from _about_resources(fleet.resources, ("resources",))
    logins = (fleet.ssh_config, *fleet.ssh_config.hosts) if fleet.ssh_config else ()
    if any(login.ssh_key and "${{" in (login.ssh_key.private or "") for login in logins):
        yield warning(("ssh_config",), "`${{ }}` is not filled in in `ssh_key`; use `identity_file` or an SSH agent")
    if fleet.backends == ("local",) and fleet.nodes and max(fleet.nodes.target, fleet.nodes.max or 0) > 1:
        yield warning(("nodes",), "`local` is one machine; write `nodes: 1`, and `blocks` to share it between jobs")


def empty_cordons(fleet: Mapping[str, Any]) -> Iterator[Finding]:
    """Of a valid one as written, since its model holds an empty `cordon` as it does `false`."""
    hosts = (fleet.get("ssh_config") or {}).get("hosts", [])
    for index, host in enumerate(hosts if isinstance(hosts, list) else [hosts]):
        if isinstance(host, dict) and host.get("cordon", "") is None:
            advice = "write the reason, in quotes if it starts with `#`, or remove this"
            yield warning(("ssh_config", "hosts", index, "cordon"), f"has no value, so the host takes jobs; {advice}")


def _about_run(run: Run) -> Iterator[Finding]:
    yield from _about_resources(run.resources, ("resources",))
    if not isinstance(run, DevEnvironment):
        for index, group in enumerate(run.groups or ()):
            yield from _about_resources(group.resources, ("groups", index, "resources"))
            if "resources" in run.model_fields_set and "resources" not in group.model_fields_set:
                yield warning(("groups", index), "a group does not inherit the run's `resources`; give it its own")
        if run.setup:
            yield warning(("setup",), "has no effect, as in dstack; move it to `commands`", "deprecated")
    for index, entry in enumerate(run.files):
        if entry.path.startswith("../"):
            yield warning(("files", index), "this lands above the working directory; say where with `LOCAL:PATH`")
    if run.owner and "$" in run.owner:
        yield warning(("owner",), "no variable is filled in here; write the name, or remove it for git's author")
    if run.type == "task" and run.outputs:
        yield from _about_outputs(run.outputs)
    if run.home_dir is not None:
        yield warning(("home_dir",), "has no effect, as in dstack; remove it", "deprecated")
    if run.env or not script_of(run).isascii():
        yield from _about_quotes(run)


def _about_quotes(run: Run) -> Iterator[Finding]:
    for where, text in (*commands_of(run), *env_values(run.env)):
        if not text.isascii() and _SMART_QUOTED.search(text):
            yield warning(where, "a shell does not read smart quotes as quotes; use straight ones if you meant them")


@lru_cache(maxsize=256)  # a sweep's members have the same
def _about_outputs(outputs: tuple[str, ...]) -> tuple[Finding, ...]:
    found = (next((why for odd, why in _ODD_OUTPUTS.items() if re.search(odd, path)), None) for path in outputs)
    return tuple(warning(("outputs", at), f"{shown(outputs[at])} {why}") for at, why in enumerate(found) if why)
