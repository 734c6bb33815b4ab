"""One document as written to its model, or to problems that name a line, a cause and a fix."""

import re
from collections.abc import Iterator
from typing import Any, Generic, Literal, NamedTuple, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from reconciler.spec.desired import Origin, Problem
from reconciler.spec.fields.base import (
    Invalid,
    Model,
    SharedFields,
    Where,
    WrittenList,
    WrittenMapping,
    did_you_mean,
    nearest,
    shown,
)
from reconciler.spec.fields.serving import Scaling
from reconciler.spec.fleets import Fleet
from reconciler.spec.gateways import Gateway
from reconciler.spec.runs import DevEnvironment, Service, Task
from reconciler.spec.settings import Backends, Settings
from reconciler.spec.volumes import Volume

M = TypeVar("M", bound=Model)
M_co = TypeVar("M_co", bound=Model, covariant=True)

MODELS: dict[str, type[Settings | Fleet | Task | Service | DevEnvironment | Volume | Gateway]] = {
    "settings": Settings,
    "fleet": Fleet,
    "task": Task,
    "service": Service,
    "dev-environment": DevEnvironment,
    "volume": Volume,
    "gateway": Gateway,
}
UNSUPPORTED_TYPES = ("preset",)

_MOST_ERRORS = 100
# A slip in the punctuation under these turns part of a secret into a key.
_SENSITIVE = frozenset({"env", "registry_auth", "ssh_key", "headers", "plugins", "tokens", "certificate"})
_OTHER_NAMES = {
    "accelerators": "gpu",
    "alerts": "notify",
    "args": "commands",
    "artifacts": "outputs",
    "budget": "monthly",
    "cert": "chain",
    "cloud": "backends",
    "cmd": "commands",
    "cores": "count",
    "environment": "env",
    "envs": "env",
    "events": "on",
    "locations": "regions",
    "model": "name",
    "needs": "depends_on",
    "notifications": "notify",
    "num_nodes": "nodes",
    "ram": "memory",
    "run": "commands",
    "strategy": "matrix",
    "team": "owner",
    "timeout": "max_duration",
    "use_spot": "spot_policy",
    "zone": "availability_zone",
    "zones": "availability_zones",
}


class Finding(NamedTuple):
    """A problem with one value of a document."""

    where: Where
    message: str
    code: str = "invalid"
    severity: Literal["error", "warning"] = "error"


def warning(where: Where, message: str, code: str = "hint") -> Finding:
    return Finding(where, message, code, "warning")


class Source(NamedTuple):
    """A document as written."""

    file: str
    line: int
    fields: WrittenMapping
    faulty: bool = False
    kind: str = ""  # its `type`, in the usual spelling

    def _follow(self, where: Where) -> tuple[int, str]:
        """The line and the label of a value. Steps that shorthand leaves unwritten are passed over."""
        value: Any = self.fields
        line, label, start = self.line, "", 0
        for step in where:
            if isinstance(value, WrittenMapping) and isinstance(step, str) and step in value:
                line = start + value.lines[step]
                start, value = line if isinstance(value, SharedFields) else start, value[step]
                if label.rpartition(".")[2] not in _SENSITIVE or step in ("username", "password", "private"):
                    label += f".{step}" if re.fullmatch(r"[\w-]{1,60}", step) else ""
            elif isinstance(value, WrittenList) and isinstance(step, int) and step < len(value):
                line, value, label = start + value.lines[step], value[step], f"{label}[{step}]"
        return line, label.removeprefix(".")

    def origin(self, *where: str | int) -> Origin:
        return Origin(self.file, self._follow(where)[0] if where else self.line)

    def problem(self, finding: Finding) -> Problem:
        line, label = self._follow(finding.where)
        message = f"{label}: {finding.message}" if label else finding.message
        return Problem(self.file, line, finding.severity, finding.code, message)


class Document(NamedTuple, Generic[M_co]):
    source: Source
    model: M_co


def validate(model: type[M], fields: WrittenMapping) -> tuple[M | None, list[Finding]]:
    try:
        return model.model_validate(dict(fields)), []  # pydantic is much slower to read a subclass
    except ValidationError as error:
        details = error.errors(include_url=False)[:_MOST_ERRORS]
    # A list whose items all failed is also reported as too short.
    parents = {each["loc"][:length] for each in details for length in range(len(each["loc"]))}
    return None, [
        _finding(model, each) for each in details if each["type"] != "too_short" or each["loc"] not in parents
    ]


def models_in(annotation: Any) -> Iterator[type[Model]]:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        yield annotation
    for argument in get_args(annotation):
        yield from models_in(argument)


def _model_at(model: type[Model], where: Where) -> type[Model]:
    choices = [model]
    for step in where:
        if step in choices[0].model_fields:
            choices = list(models_in(choices[0].model_fields[str(step)].annotation)) or choices
        else:  # a position, or the tag of a union's member
            choices = [choice for choice in choices if choice.__name__ == step] or choices
    return choices[0]


def _finding(model: type[Model], error: ErrorDetails) -> Finding:
    where = error["loc"]
    if error["type"] == "extra_forbidden":
        advice = _instead_of(str(where[-1]), _model_at(model, where[:-1]))
        return Finding(where, f"unknown field; {advice}", "unknown-field")
    if error["type"] == "missing":
        meaning = _model_at(model, where[:-1]).model_fields[str(where[-1])].description
        return Finding(where[:-1], f"`{where[-1]}` is missing; add it. {meaning}", "missing-field")
    if error["input"] is None:
        return Finding(where, "has no value; give it one, or remove it")
    if (cause := error.get("ctx", {}).get("error")) is not None:
        return Finding(where + (cause.where if isinstance(cause, Invalid) else ()), str(cause))
    return Finding(where, _cause(error, _model_at(model, where)))


def _instead_of(key: str, model: type[Model]) -> str:
    known = {name: field for name, field in model.model_fields.items() if name not in getattr(model, "unused", ())}
    if re.fullmatch(r"[0-9]{3}(\.[0-9]+)?", key):
        return "a comma splits a value in two, so write a decimal point and no thousands separator"
    if key.isdigit():
        return "a decimal comma splits a value in two, so write a decimal point"
    if key.partition(":")[0] in known:
        return f"put a space after `{key.partition(':')[0]}:`"
    if _OTHER_NAMES.get(key) in known:
        return f"did you mean `{_OTHER_NAMES[key]}`?"
    for parent in ("resources", "ssh_config", "backends", "budget"):
        if parent in known and any(key in inner.model_fields for inner in models_in(known[parent].annotation)):
            return f"it belongs under `{parent}`"
    if key in ("include", "exclude") and "matrix" in known:
        return "it belongs under `matrix`"
    if key.partition(".")[0] in known:
        return f"write what follows the dot on a line of its own, under `{key.partition('.')[0]}:`"
    if key in ("min", "max") and model is Scaling:
        return "the bounds are the service's `replicas`, as in `replicas: 1..4`"
    if key == "cordon" and known.keys() & {"ssh_config", "hosts"}:
        return "it belongs on one of the `hosts`, as in `{hostname: node-1, cordon: fan swap}`"
    if match := nearest(key, known):
        return f"did you mean `{match}`?"
    if issubclass(model, Backends):
        return f"use one of {', '.join(known)}, or install the package that offers it"
    if key != "type" and (owners := [kind for kind, other in MODELS.items() if key in other.model_fields]):
        return f"it belongs at the top level of a document of type {' or '.join(owners)}"
    return f"the fields here are {', '.join(known)}" if len(known) <= 12 else "remove it, or check its indentation"


def _cause(error: ErrorDetails, model: type[Model]) -> str:
    value, context = error["input"], error.get("ctx", {})
    given = "" if _SENSITIVE.intersection(error["loc"]) else f", not {shown(value)}"
    match error["type"]:
        case "literal_error":
            choices = re.findall(r"'([^']+)'", context["expected"])
            return f"expected {context['expected']}{given}; {did_you_mean(str(value), choices, 'use one of those')}"
        case "string_type" if isinstance(value, list):
            return f"expected one text{given}; put it in quotes if it starts with `[`"
        case "string_type":
            return f"expected text{given}; put it in quotes if it holds `: ` or starts with `[` or `{{`"
        case "bool_parsing" | "bool_type":
            return f"expected `true` or `false`{given}"
        case "model_type":
            return f"expected a mapping with fields such as `{'`, `'.join(list(model.model_fields)[:3])}`{given}"
        case "dict_type":
            return f"expected a mapping of `key: value` lines{given}"
        case "too_short" | "string_too_short":
            return "is empty; fill it in, or remove it"
        case "too_long":
            return f"has too many items; keep at most {context['max_length']}"
    return error["msg"].replace("Input should be", "must be") + given
