"""A task's fields with `${{ matrix.KEY }}` in them: read once, and filled in for each member.

What this writes is in each member's fingerprint, so to alter it is to run finished members again.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from reconciler.spec.fields.base import Invalid, Where, WrittenList, WrittenMapping, listed, shown, texts_in
from reconciler.spec.fields.interpolation import Part, Reference, parse, unparse
from reconciler.spec.runs import POSIX_SHELLS
from reconciler.spec.sweeps.matrix import Values
from reconciler.spec.sweeps.quoting import SLOT, Slot, quoted, read_commands

Fill = Callable[[Values], Any]  # raises `Invalid`

_MENTION = re.compile(r"(?<!\$)\$\{\{\s*matrix\b")
_THROUGH_ENV = 'pass it through `env`, as in `VALUE=${{{{ matrix.{0} }}}}`, and read `"$VALUE"`'
_ELSEWHERE = "a value of the matrix can stand only in `commands`, `image`, `resources` and the values of `env`"


class Use(NamedTuple):
    where: Where
    key: str


def _key_of(part: Part) -> str | None:
    return part.name if isinstance(part, Reference) and part.namespace == "matrix" else None


def _mentions(value: object, where: Where = ()) -> Iterator[Where]:
    return (place for place, text in texts_in(value, where) if _MENTION.search(text))


def _varies(value: object) -> bool:
    return next(_mentions(value), None) is not None


def varying_fields(fields: WrittenMapping) -> list[str]:
    return [field for field, value in fields.items() if field != "matrix" and _varies(value)]


def _parts(text: str, where: Where) -> tuple[Part, ...]:
    try:
        return parse(text)
    except ValueError as error:
        raise Invalid(str(error), *where) from None


def _written(parts: Sequence[Part], where: Where) -> str:
    try:
        return unparse(parts)
    except ValueError:
        raise Invalid("a value that ends in `$` cannot come right before a `${{`; part them", *where) from None


class Template:
    """`fills` has a function for each top-level field that varies. Raises `Invalid`."""

    def __init__(self, fields: WrittenMapping) -> None:
        self.uses: list[Use] = []
        self._has_entrypoint = bool(fields.get("entrypoint"))
        self._is_posix = posixpath.basename(str(fields.get("shell") or "sh")) in POSIX_SHELLS
        self.fills = {field: self._field(field, fields[field], (field,)) for field in varying_fields(fields)}

    def _field(self, field: str, value: Any, where: Where) -> Fill:
        if field == "commands":
            return self._commands(value, where)
        if field in ("image", "resources"):
            return self._each(value, where, self._setting)
        if field == "env":
            return self._each(value, where, self._variable if isinstance(value, dict) else self._assignment)
        if field == "groups":
            return self._each(listed(value), where, self._group, deep=False)
        raise Invalid(_ELSEWHERE, *next(_mentions(value, where)))

    def _group(self, group: Any, where: Where) -> Fill:
        return self._each(group, where, lambda value, at: self._field(str(at[-1]), value, at), deep=False)

    def _each(self, value: Any, where: Where, read: Callable[[Any, Where], Fill], deep: bool = True) -> Fill:
        """Reads the items that vary, and with `deep` the texts in them."""
        if isinstance(value, str):
            return read(value, where)
        items = list(value.items() if isinstance(value, dict) else enumerate(value))
        for step in (step for step, _ in items if _varies(step)):
            raise Invalid(_ELSEWHERE, *where, step)
        fills = {
            step: self._each(item, (*where, step), read) if deep else read(item, (*where, step))
            for step, item in items
            if _varies(item)
        }

        def fill(values: Values) -> Any:
            filled: Any = WrittenMapping(value) if isinstance(value, dict) else WrittenList(value)
            for step, one in fills.items():
                filled[step] = one(values)
            return filled

        return fill

    def _read(self, text: str, where: Where) -> list[tuple[Part, str | None]]:
        parts = [(part, _key_of(part)) for part in _parts(text, where)]
        self.uses += [Use(where, key) for _, key in parts if key]
        return parts

    def _setting(self, text: str, where: Where) -> Fill:
        parts = self._read(text, where)

        def fill(values: Values) -> str:
            for key in (key for _, key in parts if key and key not in values):
                raise Invalid(f"there is no value for `{key}`; give every member one", *where)
            return "".join(values[key] if key else unparse([part]) for part, key in parts)

        return fill

    def _variable(self, text: str, where: Where) -> Fill:
        parts = self._read(text, where)
        return lambda values: _written([values.get(key, "") if key else part for part, key in parts], where)

    def _assignment(self, text: str, where: Where) -> Fill:
        if _MENTION.search(text.partition("=")[0]):
            raise Invalid("a variable's name cannot vary; write `NAME=${{ matrix.KEY }}`", *where)
        return self._variable(text, where)

    def _commands(self, value: Any, where: Where) -> Fill:
        commands = value if isinstance(value, list) else [value]
        if not all(isinstance(command, str) for command in commands):
            return lambda values: value  # which is refused as in any task
        read = [((*where, at), self._read(command.strip(), (*where, at))) for at, command in enumerate(commands)]
        return _arguments(read) if self._has_entrypoint else _script(read, self._is_posix)


_Commands = Sequence[tuple[Where, Sequence[tuple[Part, str | None]]]]


def _arguments(commands: _Commands) -> Fill:
    def fill(values: Values) -> list[str]:
        arguments = []
        for where, parts in commands:
            keys = [key for _, key in parts if key]
            if len(keys) == len(parts) == 1 and keys[0] not in values:
                continue
            filled = [values.get(key, "") if key else part for part, key in parts]
            for at, trim in ((0, str.lstrip), (-1, str.rstrip)) if keys else ():
                if (key := parts[at][1]) and trim(text := values.get(key, "")) != text:
                    advice = f"pass it through `env`, as in `VALUE=${{{{ matrix.{key} }}}}`"
                    raise Invalid(f"an argument loses the spaces at its ends; {advice}", *where)
            arguments.append(_written(filled, where))
        return arguments

    return fill


def _script(commands: _Commands, is_posix: bool) -> Fill:
    """The commands are read as one text, as that is how the shell gets them."""
    text = "\n".join(
        "".join(SLOT if key else part if isinstance(part, str) else "x" for part, key in parts) for _, parts in commands
    )
    slots, delimiters = read_commands(text) if is_posix else ([Slot("unknown")] * text.count(SLOT), frozenset())
    place = "in this place" if is_posix else "for this shell"
    remaining = iter(slots)
    placed = [(where, list(_with_slots(parts, remaining))) for where, parts in commands]

    def word(key: str, slot: Slot, values: Values, where: Where) -> str:
        if (written := quoted(values.get(key), slot)) is None:
            raise Invalid(f"{shown(values[key])} cannot be quoted {place}; {_THROUGH_ENV.format(key)}", *where)
        return written

    keys = [key for _, parts in commands for _, key in parts if key]

    def closings(values: Values) -> int:
        """How many lines end a here-document, with just the values that stand in one filled in."""
        words = (
            values.get(key, "") if "document" in slot.context else "x" for key, slot in zip(keys, slots, strict=True)
        )
        return sum(line.lstrip("\t") in delimiters for line in re.sub(SLOT, lambda _: next(words), text).split("\n"))

    def fill(values: Values) -> list[str]:
        filled = [
            _written([word(key, slot, values, where) if key and slot else part for part, key, slot in parts], where)
            for where, parts in placed
        ]
        if delimiters and closings(values) != closings(dict.fromkeys(keys, SLOT)):
            raise Invalid("a value would end the here-document; choose another word to end it", *placed[0][0][:-1])
        return filled

    return fill


def _with_slots(
    parts: Sequence[tuple[Part, str | None]], slots: Iterator[Slot]
) -> Iterator[tuple[Part, str | None, Slot | None]]:
    found = [next(slots) if key else None for _, key in parts]
    for (part, key), slot, following in zip(parts, found, [*found[1:], None], strict=False):
        needs_braces = isinstance(part, str) and following and following.follows_name
        yield re.sub(r"\$(\w+)\Z", r"${\1}", str(part)) if needs_braces else part, key, slot
