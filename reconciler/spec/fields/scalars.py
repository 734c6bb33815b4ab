"""Numbers, sizes, durations and ranges of them, from text or from values that are already normal."""

import re
from collections.abc import Callable
from functools import lru_cache
from math import ceil
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

from reconciler.spec.fields.base import NEVER, Invalid, WrittenList, is_scalar, shown
from reconciler.spec.fields.ranges import Range

# The patterns are also JSON Schema's, which has no flag for letter case.
_DECIMAL = r"(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)"
_SIZE = rf"({_DECIMAL}) *(?:([MmGgTt])[Ii]?[Bb]?)?"
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
_DURATION_PART = re.compile(rf"({_DECIMAL})([a-z]+)")
_MISTYPED_RANGE = r"[0-9.]+ ?[A-Za-z]* ?(?:[-:\u2013\u2026]| to) ?[0-9.]+ ?[A-Za-z]*"
_LONGEST = 100
_LARGEST = 1e10

_GIGABYTES = {"m": 1 / 1024, "g": 1, "t": 1024}
_SECONDS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w wk wks week weeks",
    }.items()
    for name in names.split()
}
_SWITCHES = dict.fromkeys(("on", "true", "yes"), True) | dict.fromkeys(("off", "false", "no", "never"), False)


def refusal(value: object, expected: str) -> ValueError:
    if isinstance(value, str) and re.search(r"[0-9],[0-9]", value):
        return ValueError(f"{shown(value)} has a comma in a number; use a decimal point and no thousands separator")
    return ValueError(f"expected {expected}, not {shown(value)}")


def _text(value: object, expected: str) -> str:
    if not is_scalar(value) or len(str(value)) > _LONGEST:
        raise refusal(value, expected)
    return str(value).strip()


def _bounded(amount: float) -> float:
    if abs(amount) > _LARGEST:
        raise ValueError("this number is too large; check its digits and its unit")
    return amount


def is_switch(value: object) -> bool:
    return is_scalar(value) and str(value).strip().lower() in _SWITCHES


def switch(value: object, expected: str = "`true` or `false`") -> bool:
    if not is_switch(value):
        raise refusal(value, expected)
    return _SWITCHES[str(value).strip().lower()]


def number(value: object, expected: str = "a number") -> float:
    text = _text(value, expected)
    if not _NUMBER.fullmatch(text):
        raise refusal(value, expected)
    return _bounded(float(text))


def dollars(value: object) -> float:
    if isinstance(value, str) and re.search(r"\$|(?i:usd|k)$|/", value):
        raise ValueError(f"{shown(value)} is not a plain number; write dollars as in `5000` or `2.50`, with no `$`")
    return number(value, "dollars as a plain number, such as `5000` or `2.50`")


def count(value: object, expected: str = "a whole number, 0 or more") -> int:
    if isinstance(value, str) and len(value) < 10 and value.isascii() and value.isdigit():
        return int(value)
    amount = number(value, expected)
    if amount < 0 or not amount.is_integer():
        raise refusal(value, expected)
    return int(amount)


def size(value: object) -> float:
    expected = "a size such as 512MB, 24GB or 1.5TB"
    text = _text(value, expected)
    if match := re.fullmatch(_SIZE, " ".join(text.split())):
        return _bounded(float(match[1]) * _GIGABYTES[(match[2] or "g").lower()])
    if (amount := number(value, expected)) < 0:
        raise refusal(value, expected)
    return amount


def duration(value: object, expected: str = "a duration such as 90s, 30m, 1h30m or 3d") -> float:
    text = _text(value, expected).lower()
    if _NUMBER.fullmatch(text) and not text.startswith("-"):
        return number(text)
    # A space may follow a number or a unit, but never splits a number.
    text = re.sub(r"\s+(?=[a-z])|(?<=[a-z])\s+", "", text)
    parts = _DURATION_PART.findall(text)
    if not parts or "".join(map("".join, parts)) != text or any(unit not in _SECONDS for _, unit in parts):
        raise refusal(value, expected)
    return _bounded(round(sum(float(amount) * _SECONDS[unit] for amount, unit in parts), 6))


def limit(value: object) -> float | None:
    """A duration that can be switched off; `true` asks for the default."""
    if is_switch(value):
        return None if switch(value) else NEVER
    if value is None or value == NEVER:
        return None if value is None else NEVER
    return duration(value, "a duration such as 90s, 30m, 1h30m or 3d, or `off`")


def count_or_duration(value: object) -> int | str | None:
    """A count is a bare number. A duration comes back as text in seconds, so that it is still one when read again."""
    if value is None:
        return None
    expected = f"a count from 1 to {MOST_MEMBERS:,}, or a duration of 1s or more with its unit, such as 2m"
    if _NUMBER.fullmatch(_text(value, expected)):
        if (amount := number(value)).is_integer() and 1 <= amount <= MOST_MEMBERS:
            return int(amount)
    elif (seconds := duration(value, expected)) >= 1:
        return f"{ceil(seconds)}s"
    raise refusal(value, expected)


def idle_limit(value: object) -> float | None:
    return NEVER if is_scalar(value) and re.fullmatch(r"-0*[1-9][0-9]*", str(value)) else limit(value)


def _ordered(low: object, high: object, end: Callable[[object], float]) -> Range:
    if low is None and high is None:
        raise ValueError("a range needs at least one bound, as in `2..` or `..8`")
    result = Range(None if low is None else end(low), None if high is None else end(high))
    if result.min is not None and result.max is not None and result.min > result.max:
        raise ValueError(f"the range runs backwards, from {result.min:g} to {result.max:g}; put the lower bound first")
    return result


def range_ends(text: str) -> tuple[str | None, str | None]:
    low, dots, high = (part.strip() for part in text.partition(".."))
    if not dots and re.fullmatch(_MISTYPED_RANGE, low) and "e-" not in low:
        raise ValueError(f"{shown(text)} is not a range; join the bounds with two dots, as in `2..8`")
    if high.startswith("."):
        raise ValueError(f"{shown(text)} has three dots; join the bounds with two, as in `2..8`")
    return (low or None, high or None) if dots else (low, low)


@lru_cache(maxsize=4096)
def _range_from_text(text: str, end: Callable[[object], float]) -> Range:
    return _ordered(*range_ends(text), end)


def _range(value: object, end: Callable[[object], float]) -> Range:
    if isinstance(value, dict):
        for key in value:
            if key not in ("min", "max"):
                raise Invalid("a range has only `min` and `max`", key)
        return _ordered(value.get("min"), value.get("max"), end)
    # A pair is a Range, or one that has been through JSON. People's lists could mean either of two values.
    if isinstance(value, tuple | list) and len(value) == 2 and not isinstance(value, WrittenList):
        return Range() if tuple(value) == Range() else _ordered(value[0], value[1], end)
    return _range_from_text(_text(value, "one value or a range such as `2..8`, `2..` or `..8`"), end)


def count_range(value: object) -> Range:
    return _range(value, count)


def size_range(value: object) -> Range:
    return _range(value, size)


def _whole(expected: str) -> BeforeValidator:
    return BeforeValidator(lambda value: count(value, expected))


def text_schema(pattern: str, *examples: str) -> dict[str, Any]:
    return {"type": "string", "pattern": f"^ *(?:{pattern}) *$", "examples": list(examples)}


def _range_schema(kind: str, end: str, *examples: str) -> dict[str, Any]:
    amount = {"type": kind, "minimum": 0}
    bound = {"anyOf": [amount, text_schema(end), {"type": "null"}]}
    bounds = {"properties": {"min": bound, "max": bound}, "additionalProperties": False, "minProperties": 1}
    text = text_schema(rf"{end}|{end} *\.\.(?: *{end})?|\.\. *{end}", *examples)
    return {"anyOf": [amount, text, {"type": "object", **bounds}]}


_AMOUNT = {"type": "number", "minimum": 0}
_DURATION_TEXT = text_schema(rf"{_DECIMAL}|(?:{_DECIMAL} *[SsMmHhDdWw][A-Za-z]* *)+", "30m", "1h30m", "3d")
_LIMITS = [_DURATION_TEXT, {"enum": ["off", "never", True, False, None]}]
COUNT_RANGE_SCHEMA = _range_schema("integer", "[0-9]+", "2", "2..8", "2..")
SIZE_RANGE_SCHEMA = _range_schema("number", _SIZE, "24GB..", "16GB..64GB")
SIZE_SCHEMA = {"anyOf": [_AMOUNT, text_schema(_SIZE, "16GB")]}

# The planner does some work for each machine or job, so a slip of a few digits is stopped here.
MOST_MEMBERS = 100_000
Count = Annotated[int, Field(ge=0), _whole("a whole number, 0 or more")]
PositiveCount = Annotated[int, Field(ge=1, le=MOST_MEMBERS), _whole("a whole number, 1 or more")]
PortNumber = Annotated[int, Field(ge=1, le=65535), _whole("one port number, such as 8080")]
Percentage = Annotated[int, Field(ge=0, le=100), _whole("a whole number from 0 to 100")]
Amount = Annotated[float, Field(ge=0), BeforeValidator(lambda value: number(value))]
Dollars = Annotated[float, Field(ge=0), BeforeValidator(dollars)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(lambda value: number(value))]
PositiveAmount = Annotated[float, Field(gt=0), BeforeValidator(lambda value: number(value))]
Size = Annotated[float, BeforeValidator(size), WithJsonSchema(SIZE_SCHEMA)]
Duration = Annotated[
    float, BeforeValidator(lambda value: duration(value)), WithJsonSchema({"anyOf": [_AMOUNT, _DURATION_TEXT]})
]
Limit = Annotated[float | None, BeforeValidator(limit), WithJsonSchema({"anyOf": [_AMOUNT, *_LIMITS]})]
IdleLimit = Annotated[
    float | None, BeforeValidator(idle_limit), WithJsonSchema({"anyOf": [{"type": "number"}, *_LIMITS]})
]
CountOrDuration = Annotated[
    int | str | None,
    BeforeValidator(count_or_duration),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1}, _DURATION_TEXT, {"type": "null"}]}),
]
CountRange = Annotated[Range, BeforeValidator(count_range), WithJsonSchema(COUNT_RANGE_SCHEMA)]
SizeRange = Annotated[Range, BeforeValidator(size_range), WithJsonSchema(SIZE_RANGE_SCHEMA)]
