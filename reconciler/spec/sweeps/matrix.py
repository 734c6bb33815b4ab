"""A `matrix` as written to the values of each member, by the rules of GitHub Actions."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import compress, islice, product
from operator import and_, or_
from typing import NamedTuple

from reconciler.spec.checks.credentials import has_credential
from reconciler.spec.fields.base import Invalid, Where, did_you_mean, listed, shown
from reconciler.spec.fields.interpolation import MATRIX_KEY
from reconciler.spec.parse.documents import Finding, warning

MAX_MEMBERS = 10_000
MAX_COMBINATIONS = 1_000_000  # before `exclude`
MAX_KEYS = 100

# A value that is a mapping gives one entry for each of its keys, as in `model.size`.
Values = Mapping[str, str]


class TooLarge(Invalid):
    pass


class Matrix(NamedTuple):
    members: list[Values]
    listed_keys: frozenset[str]  # those that every combination has, before `include`
    warnings: list[Finding]


def read_matrix(written: object) -> Matrix:
    """Raises `Invalid`, with a place inside the matrix."""
    if not isinstance(written, dict) or not written:
        raise Invalid("expected a list of values for each key, as in `{lr: [1e-3, 3e-4], seed: [1, 2]}`")
    axes = {key: _axis(key, value) for key, value in written.items() if key not in ("include", "exclude")}
    include, exclude = _entries(written, "include"), _entries(written, "exclude")
    keys = _keys_of(axes)
    if len({*keys, *(key for entry in include for key in entry)}) > MAX_KEYS:
        raise TooLarge(f"has more than {MAX_KEYS} keys; write those that never change where they are used")
    warnings = list(_check_exclusions(exclude, axes, keys))
    members = _with_included(_combinations(list(axes.values()), exclude), list(axes.values()), include, keys)
    if not members:
        raise Invalid("has no members, as `exclude` removes them all" if axes else "has no members; add a list")
    if len(members) > MAX_MEMBERS:
        raise _too_many(f"{len(members):,}")
    everywhere = (key for key, axis in keys.items() if all(key in value for value in axes[axis]))
    return Matrix(members, frozenset(everywhere), warnings)


def _too_many(count: str) -> TooLarge:
    return TooLarge(f"has {count} members, and the limit is {MAX_MEMBERS:,}; use fewer values, or split the sweep")


def _flattened(key: str, value: object, where: Where) -> Iterator[tuple[str, str]]:
    if not re.fullmatch(MATRIX_KEY, key, re.ASCII):
        raise Invalid(f"{shown(key)} is not a valid key; use letters, digits, `_`, `-` and `.`", *where)
    if isinstance(value, dict) and value:
        for inner, item in value.items():
            yield from _flattened(f"{key}.{inner}", item, (*where, inner))
    elif value is None:
        raise Invalid('a value is missing; write "" for an empty one', *where)
    elif not isinstance(value, str):
        advice = "write an entry for each" if where[0] in ("include", "exclude") else "give each a key"
        raise Invalid(f"a value is text, or a mapping of text; put this one in quotes, or for several {advice}", *where)
    elif has_credential(value):
        advice = "write `${{ secrets.NAME }}` in `env`"
        raise Invalid(f"this holds a credential, and values are shown in names and results; {advice}", *where)
    else:
        yield key, value


def _axis(key: str, written: object) -> list[Values]:
    if key in ("max_parallel", "max-parallel") and not isinstance(written, list):
        raise Invalid("it belongs beside `matrix`, as `max_parallel`", key)
    if not isinstance(written, list) or not written:
        raise Invalid("expected a list of one value or more, as in `[1, 2]`", key)
    values: dict[frozenset[tuple[str, str]], Values] = {}
    for index, item in enumerate(written):
        value = dict(_flattened(key, item, (key, index)))
        if values.setdefault(frozenset(value.items()), value) is not value:
            what = shown(item) if isinstance(item, str) else "this value"
            advice = "remove one, or add a key such as `seed` to run it again"
            if item in ("0", "000"):
                advice = "remove one, or if a comma has split a number, write it as in `0.5` or `1000`"
            raise Invalid(f"{what} is listed twice; {advice}", key, index)
    return list(values.values())


def _entries(written: dict[str, object], field: str) -> list[Values]:
    items = listed(written.get(field))
    entries: list[Values] = []
    for index, item in enumerate(items if isinstance(items, list) else ()):
        if not isinstance(item, dict) or not item:
            raise Invalid("expected a mapping from keys to values, as in `{lr: 1e-3, seed: 2}`", field, index)
        entries.append(dict(pair for key in item for pair in _flattened(key, item[key], (field, index, key))))
    return entries


def _keys_of(axes: Mapping[str, list[Values]]) -> dict[str, str]:
    """Each with the list that gives it."""
    keys: dict[str, str] = {}
    for name, axis in axes.items():
        for key in (key for value in axis for key in value):
            if keys.setdefault(key, name) != name:
                raise Invalid(f"`{key}` is also given by `{keys[key]}`; keep one", name)
    return keys


def _check_exclusions(
    exclude: Sequence[Values], axes: Mapping[str, list[Values]], keys: Mapping[str, str]
) -> Iterator[Finding]:
    known = {pair for axis in axes.values() for value in axis for pair in value.items()}
    for index, entry in enumerate(exclude):
        for key, value in entry.items():
            if key not in keys:
                advice = did_you_mean(key, keys, "`exclude` comes before `include`, and sees only the lists")
                raise Invalid(f"the matrix has no list for `{key}`; {advice}", "exclude", index, key)
            if (key, value) not in known:
                message = f"this excludes nothing, as {shown(value)} is not in the list; values compare as typed"
                yield warning(("exclude", index, key), message)


def _bits(indexes: Sequence[int]) -> int:
    return sum(1 << index for index in indexes)


def _agreeing(axis: Sequence[Values], entries: Sequence[Values]) -> list[int]:
    """For each value, a bit for each entry that asks for nothing else of this list."""
    keys = {key for value in axis for key in value}
    asking: dict[str, list[int]] = {key: [] for key in keys}
    asking_for: dict[tuple[str, str | None], list[int]] = {}
    for index, entry in enumerate(entries):
        for key in keys.intersection(entry):
            asking[key].append(index)
            asking_for.setdefault((key, entry[key]), []).append(index)
    silent = {key: (1 << len(entries)) - 1 - _bits(indexes) for key, indexes in asking.items()}
    return [
        reduce(and_, (silent[key] | _bits(asking_for.get((key, value.get(key)), ())) for key in keys)) for value in axis
    ]


def _combinations(axes: Sequence[Sequence[Values]], exclude: Sequence[Values]) -> list[tuple[int, ...]]:
    """Each is a position in every list."""
    count = math.prod(map(len, axes))
    if count > (MAX_COMBINATIONS if exclude else MAX_MEMBERS):
        written = f"{count:,}" if count < 10**12 else f"about 10^{round(math.log10(count))}"
        if not exclude:
            raise _too_many(written)
        limits = f"the limit is {MAX_COMBINATIONS:,}, and {MAX_MEMBERS:,} members after it"
        raise TooLarge(f"has {written} combinations before `exclude`; {limits}; use fewer values")
    if not axes:
        return []
    is_kept = (not reduce(and_, masks) for masks in product(*(_agreeing(axis, exclude) for axis in axes)))
    kept = list(islice(compress(product(*(range(len(axis)) for axis in axes)), is_kept), MAX_MEMBERS + 1))
    if len(kept) > MAX_MEMBERS:
        raise _too_many(f"more than {MAX_MEMBERS:,}")
    return kept


def _with_included(
    combinations: Sequence[tuple[int, ...]],
    axes: Sequence[Sequence[Values]],
    include: Sequence[Values],
    keys: Mapping[str, str],
) -> list[Values]:
    """An entry adds to each combination that it agrees with, and the last one wins. Failing any, it is a member."""
    agreeing = [_agreeing(axis, include) for axis in axes]
    added = dict.fromkeys(key for entry in include for key in entry if key not in keys)
    giving = {key: _bits([index for index, entry in enumerate(include) if key in entry]) for key in added}
    masks = [reduce(and_, map(list.__getitem__, agreeing, positions)) for positions in combinations]
    members: list[Values] = []
    for positions, mask in zip(combinations, masks, strict=True):
        values = {key: text for axis, at in zip(axes, positions, strict=True) for key, text in axis[at].items()}
        for key, entries in giving.items():
            if last := (mask & entries).bit_length():
                values[key] = include[last - 1][key]
        members.append(values)
    used = reduce(or_, masks, 0)
    seen = {frozenset(values.items()) for values in members} if include else set()
    for index, entry in enumerate(include):
        if not used >> index & 1:
            if (pairs := frozenset(entry.items())) in seen:
                raise Invalid("another member has just these values; remove this one", "include", index)
            seen.add(pairs)
            members.append(entry)
    return members
