"""Digests that change when what a document means does, and never with its spelling or with a release.

Defaults are left out, so a new field changes nothing. Tests pin sample values: to alter what is hashed here is to
rerun every finished task, so it takes a new version that still recognises the old one.
"""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

from reconciler.core.derived.memo import once_per_commit
from reconciler.redaction import redact_urls
from reconciler.spec.desired import Desired, JobFile
from reconciler.spec.fields.base import NEVER, Model
from reconciler.spec.fleets import Fleet
from reconciler.spec.profiles import Retry
from reconciler.spec.runs import Run

VERSION = "v1"

EXECUTED = frozenset(
    {
        *("commands", "init", "setup", "entrypoint", "shell", "user", "working_dir", "env"),
        *("image", "python", "nvcc", "docker", "privileged"),
        *("files", "repos", "single_branch", "volumes", "inputs", "outputs"),
        *("resources", "nodes", "groups", "port", "probes", "model"),
    }
)
# Policy that can also be written inside a group, and secrets.
_NOT_EXECUTED = frozenset({"replicas", "ports", "spot_policy", "reservation", "local_port", "scaling", "router"})
_SECRET = frozenset({"registry_auth", "ssh_key"})
_NOT_COVERED = _SECRET | _NOT_EXECUTED
_UNORDERED = frozenset({"backends", "regions", "availability_zones", "instance_types", "fleets", "depends_on"})
# Where the default is None, the value that says the same in so many words.
_MEANS_UNSET = {
    **dict.fromkeys(("nvcc", "docker", "privileged"), False),
    **dict.fromkeys(("max_duration", "inactivity_duration"), NEVER),
    **dict.fromkeys(("placement", "startup_order"), "any"),
    "gpu": None,
    "spot_policy": "on-demand",
    "creation_policy": "reuse-or-create",
    "stop_criteria": "all-done",
}

_UNWRITTEN = object()
_NOT_DIGESTED = ("name", "renamed_from")

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


def digest(value: object, length: int = 16) -> str:
    return _hashed(_encode(value), length)


def _hashed(text: str, length: int) -> str:
    return sha256(text.encode()).hexdigest()[:length]


@cache
def _defaults(model: type[Model]) -> dict[str, Any]:
    return {name: field.default for name, field in model.model_fields.items()}


def canonical(value: object, leave_out: frozenset[str] = _SECRET) -> Any:
    """Plain data, with every default left out."""
    if isinstance(value, Model):
        fields = ((name, _as_written(value, name, field, leave_out)) for name, field in _not_default(value))
        return {name: field for name, field in fields if field is not _UNWRITTEN}
    if isinstance(value, tuple):
        return [canonical(item, leave_out) for item in value]
    if isinstance(value, dict):
        return {key: canonical(item, leave_out) if isinstance(item, Model) else item for key, item in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _not_default(model: Model) -> list[tuple[str, Any]]:
    defaults = _defaults(type(model))
    return [(name, field) for name, field in vars(model).items() if field is not defaults[name]]


def _as_written(model: Model, name: str, field: Any, leave_out: frozenset[str]) -> Any:
    default = _defaults(type(model))[name]
    if field == default or name in leave_out:
        return _UNWRITTEN
    plain = _canonical_field(name, field, leave_out)
    # A section that is absent by default says something by being there, as a fleet's `resources: {}` does.
    return plain if plain != {} or (default is None and isinstance(field, Model)) else _UNWRITTEN


def _canonical_field(name: str, value: Any, leave_out: frozenset[str]) -> Any:
    """An empty mapping means that the field is as good as unwritten."""
    match name, value:
        case _ if name in _MEANS_UNSET and value == _MEANS_UNSET[name]:
            return {}
        case _, tuple() if name in _UNORDERED:
            return sorted({word.lower() for word in value})
        case "gpu", _:
            names = {"name": sorted({model.lower() for model in value.name})} if value.name else {}
            return canonical(value) | {"count": canonical(value.count)} | names
        case "retry", Retry():
            return [sorted(value.on_events), canonical(value.duration)]
        case "commands" | "init" | "setup", _:
            return [command.strip() for command in value]
        case "shell", "sh" | "bash":
            return f"/bin/{value}"
        case "url", str():
            return redact_urls(value)
        case "volumes" | "hosts" | "cron" | "inputs" | "outputs", tuple():
            return sorted(canonical(value), key=_encode)
    return canonical(value, leave_out)


def field_digests(document: Model, files: Iterable[JobFile] = ()) -> dict[str, str]:
    fields = canonical(document) | ({"files": _contents(files)} if files else {})
    return {name: digest(value, 8) for name, value in fields.items() if name not in _NOT_DIGESTED}


def setup_digest(fleet: Fleet) -> str:
    """Kept in machines' marks, so to alter it is to replace them."""
    return digest(fleet.setup_script, 12) if fleet.setup_script else ""


def changed_fields(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))


def _contents(files: Iterable[JobFile]) -> list[list[str]]:
    return sorted([file.path, file.blob.id, file.blob.kind] for file in files)


def fingerprint(run: Run, files: Iterable[JobFile] = ()) -> str:
    """Covers only what is executed. Placement and policy can change without restarting anything."""
    fields = canonical(run, _NOT_COVERED)
    executed = {name: value for name, value in fields.items() if name in EXECUTED}
    return f"{VERSION}-{digest(executed | {'type': run.type, 'files': _contents(files)})}"


class Digests(NamedTuple):
    fingerprint: str
    fields: dict[str, str]


@once_per_commit
def digests_of(desired: Desired, name: str) -> Digests:
    """Its `fingerprint` and its `field_digests`. What many runs have in common is worked out once."""
    run, files = desired.runs[name], desired.files.get(f"run/{name}", ())
    known, executed, fields = _known_fields(desired), {}, {}
    for field in sorted(run.model_fields_set.difference(_NOT_DIGESTED)):
        value = getattr(run, field)
        # The commit keeps its values alive, so no other has the same id.
        key = run.type, field, value if type(value) in (str, int, float) else id(value)
        text, digested = known.get(key) or known.setdefault(key, _both_forms(run, field, value))
        if text:
            executed[field] = text
        if digested:
            fields[field] = digested
    if id(files) not in known:
        known[id(files)] = _encode(contents := _contents(files)), digest(contents, 8)
    executed["type"], executed["files"] = f'"{run.type}"', known[id(files)][0]
    if files:
        fields["files"] = known[id(files)][1]
    whole = "{" + ",".join([f'"{field}":{executed[field]}' for field in sorted(executed)]) + "}"
    return Digests(f"{VERSION}-{_hashed(whole, 16)}", fields)


def document_digest(desired: Desired, name: str) -> str:
    """Any edit to the run changes it."""
    return digest(digests_of(desired, name))


@once_per_commit
def _known_fields(desired: Desired) -> dict[object, tuple[str, str]]:
    return {}


def _both_forms(run: Run, name: str, value: Any) -> tuple[str, str]:
    """As JSON, what the fingerprint covers of a field; and its digest."""
    whole = _as_written(run, name, value, _SECRET)
    if name not in EXECUTED:
        executed = _UNWRITTEN
    else:
        has_no_fields = isinstance(value, str) or name == "commands"
        executed = whole if has_no_fields else _as_written(run, name, value, _NOT_COVERED)
    text = "" if executed is _UNWRITTEN else _encode(executed)
    return text, "" if whole is _UNWRITTEN else _hashed(text if executed is whole else _encode(whole), 8)
