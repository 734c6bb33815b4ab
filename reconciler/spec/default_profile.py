"""The one profile of `profiles.yml` that fills in what fleets and runs leave unwritten."""

from typing import Any

from reconciler.spec.checks.alone import check_backends
from reconciler.spec.checks.hints import hints
from reconciler.spec.desired import Problem
from reconciler.spec.facts import Facts
from reconciler.spec.fields.base import WrittenMapping
from reconciler.spec.fleets import Fleet
from reconciler.spec.parse.documents import Source, validate, warning
from reconciler.spec.parse.yaml import File
from reconciler.spec.profiles import LaunchFields, Profile, ProfileFields, Profiles


def default_profile(files: list[File], backends: Facts) -> tuple[Profile | None, list[Problem]]:
    profile, problems = None, [problem for file in files for problem in file.problems]
    documents = [(file.path, document) for file in files for document in file.documents]
    for position, (path, (value, line, _)) in enumerate(documents):
        if position:
            message = "profiles are one document in one file; merge them"
            problems.append(Problem(path, line, "error", "duplicate", message))
        elif isinstance(value, WrittenMapping):
            profile, found = _default_in(Source(path, line, value), backends)
            problems += found
        else:
            problems.append(Problem(path, line, "error", "invalid", "expected `profiles:` and then a list of them"))
    return profile, problems


def _default_in(source: Source, backends: Facts) -> tuple[Profile | None, list[Problem]]:
    parsed, findings = validate(Profiles, source.fields)
    profiles = parsed.profiles if parsed else ()
    for index, profile in enumerate(profiles):
        own = (*check_backends(profile, backends), *hints(profile, backends))
        findings += (each._replace(where=("profiles", index, *each.where)) for each in own)
    default = next((profile for profile in profiles if profile.default), None)
    if profiles and default is None:
        findings.append(warning(("profiles",), "none is used; add `default: true` to the one that should be"))
    return default, list(map(source.problem, findings))


def with_profile(model: Any, fields: WrittenMapping, profile: Profile) -> Any:
    """A written field replaces the profile's whole. `retry: false` is written, though it is held as None."""
    names = (LaunchFields if isinstance(model, Fleet) else ProfileFields).model_fields.keys() & profile.model_fields_set
    unset = (name for name in names if getattr(model, name) is None and (name != "retry" or fields.get(name) is None))
    return model.model_copy(update={name: getattr(profile, name) for name in unset})
