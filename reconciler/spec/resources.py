"""The `resources` field. Sizes are GB."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, WithJsonSchema, model_validator

from reconciler.spec.fields.base import Folded, Invalid, Many, Model, WrittenMapping, folded, is_scalar, shown
from reconciler.spec.fields.ranges import Range
from reconciler.spec.fields.scalars import (
    COUNT_RANGE_SCHEMA,
    SIZE_RANGE_SCHEMA,
    CountRange,
    Size,
    SizeRange,
    count,
    count_range,
    is_switch,
    refusal,
    size_range,
)

Arch = Literal["x86", "arm"]
Vendor = Literal["nvidia", "amd", "intel", "google", "tenstorrent"]

_VENDORS = {vendor: vendor for vendor in get_args(Vendor)} | {"tpu": "google", "tt": "tenstorrent"}
_Part = tuple[str, object]


def _tokens(text: str) -> list[str]:
    tokens = "".join(text.split()).split(":")
    if "" in tokens:
        raise ValueError(f"{shown(text)} has an empty part; remove the stray `:` or fill it in")
    return tokens


def _once_each(parts: Iterable[_Part], text: str, example: str) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key, value in parts:
        if key in fields:
            raise ValueError(f"{shown(text)} gives the {key} twice; write it as in {example}")
        fields[key] = value
    return fields


def _cpu_part(token: str) -> _Part:
    if not token[0].isalpha():
        return "count", count_range(token)
    if token.lower() not in get_args(Arch):
        raise refusal(token, "a count or an architecture, `x86` or `arm`")
    return "arch", token


class Cpu(Model):
    shorthand = (COUNT_RANGE_SCHEMA, {"type": "string", "pattern": "[Xx]86|[Aa][Rr][Mm]", "examples": ["arm:8.."]})

    arch: Folded[Arch] | None = Field(None, description="The processor architecture.")
    count: CountRange = Field(Range(2), description="How many virtual CPUs; default `2..`.")

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: object) -> object:
        if is_scalar(value):
            return _once_each(map(_cpu_part, _tokens(str(value))), str(value), "`8..16` or `arm:8`")
        if isinstance(value, dict) and value.keys() & {"min", "max"}:
            return {"count": count_range(value)}
        return value


def _gpu_name(name: str) -> str:
    if not (name := re.sub(r"^(\s*tpu-)+", "", name).strip()):
        raise ValueError("a GPU name is empty; fill it in, or remove the stray comma")
    if is_switch(name) or name.lower() == "none":
        raise ValueError(f"{shown(name)} is not a GPU; write a count such as `1` or `0`, or a name such as `H100`")
    return name


def _gpu_parts(token: str) -> Iterator[_Part]:
    if token.lower() in _VENDORS:
        yield "vendor", token
    elif token[0].isalpha():
        yield "name", tuple(token.split(","))
    elif times := re.fullmatch(r"([0-9]+)[xX\u00d7](\w.*)", token):
        yield "count", count_range(times[1])
        yield "name", tuple(times[2].split(","))
    elif any(map(str.isalpha, token)):
        yield "memory", size_range(token)
    else:
        yield "count", count_range(token)


@lru_cache(maxsize=4096)
def _gpu_fields(text: str) -> dict[str, object]:
    parts = (part for token in _tokens(text) for part in _gpu_parts(token))
    return _once_each(parts, text, "`A100,H100:80GB:2`, with a unit on the memory")


def _vendor(value: object) -> object:
    return _VENDORS.get(str(folded(value)), value)


def _compute_capability(value: object) -> tuple[int, int]:
    if isinstance(value, list | tuple) and len(value) == 2:
        return count(value[0]), count(value[1])
    if is_scalar(value) and (match := re.fullmatch(r"([0-9]{1,2})(?:\.([0-9]{1,2}))?", str(value).strip())):
        return int(match[1]), int(match[2] or 0)
    raise refusal(value, "a compute capability such as 8.0")


_VendorOrAlias = Annotated[
    Vendor, BeforeValidator(_vendor), WithJsonSchema({"enum": [*_VENDORS, *map(str.upper, _VENDORS)]})
]
_ComputeCapability = Annotated[
    tuple[int, int],
    BeforeValidator(_compute_capability),
    WithJsonSchema({"type": ["number", "string", "array"], "examples": [8.0]}),
]


class Gpu(Model):
    shorthand = (
        {"type": "integer", "minimum": 0},
        {"type": "string", "pattern": "^[^:]+(:[^:]+){0,3}$", "examples": ["H100:8", "A100:40GB:2", "24GB.."]},
    )

    vendor: _VendorOrAlias | None = Field(None, description="Who makes it; `tpu` and `tt` are aliases.")
    name: Many[Annotated[str, AfterValidator(_gpu_name)]] | None = Field(None, description="The models that will do.")
    count: CountRange = Field(Range(1), description="How many GPUs; default `1..`.")
    memory: SizeRange | None = Field(None, description="The memory of each GPU.")
    total_memory: SizeRange | None = Field(None, description="The memory of all the GPUs together.")
    compute_capability: _ComputeCapability | None = Field(None, description="The lowest NVIDIA compute capability.")

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: object) -> object:
        return _gpu_fields(str(value)) if is_scalar(value) else value


def _disk(value: object) -> Range:
    if not isinstance(value, dict):
        return size_range(value)
    if value.keys() != {"size"}:
        raise Invalid("write a size such as `200GB..`, or a mapping with only `size`")
    return size_range(value["size"])


_SIZED = {"type": "object", "properties": {"size": SIZE_RANGE_SCHEMA}, "required": ["size"], "maxProperties": 1}
_Disk = Annotated[Range, BeforeValidator(_disk), WithJsonSchema({"anyOf": [*SIZE_RANGE_SCHEMA["anyOf"][:2], _SIZED]})]


class Resources(Model):
    # Defaults are not validated, as pydantic would then build its validators in every command.
    cpu: Cpu = Field(
        Cpu.model_construct(), description="A count, an architecture or both, as in `arm:8..`; default `2..`."
    )
    memory: SizeRange = Field(Range(8), description="Main memory; default `8GB..`.")
    gpu: Gpu | None = Field(
        Gpu.model_construct(count=Range(0)),
        description="Vendor, names, memory and count in any order, as in `A100:40GB:2`.",
    )
    disk: _Disk | None = Field(Range(100), description="Disk size; default `100GB..`, and `null` for any.")
    shm_size: Size | None = Field(None, description="The size of a container's `/dev/shm`.")


DEFAULT_RESOURCES = Resources.model_construct()


@lru_cache(maxsize=4096)
def _resources_of(written: tuple[tuple[str, str | None], ...]) -> Resources:
    return Resources.model_validate(dict(written))


def _shared(value: object) -> object:
    try:
        return _resources_of(tuple(value.items())) if isinstance(value, WrittenMapping) else value
    except (TypeError, ValidationError):  # it has a list or a mapping in it, or a fault to report where it is written
        return value


# The runs of a sweep ask for the same, so they share one value, and what follows from it is worked out once.
SharedResources = Annotated[Resources, BeforeValidator(_shared)]
