"""A valid commit as JSON that gives it back exactly, with nothing parsed or checked again.

Unlike the snapshot in the state, only the code that wrote it can read it. Values are written by the column, such as
every run's `commands`, so that most of the work is done for a whole list at once.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import chain, count, islice
from typing import Any

from reconciler.spec.desired import Desired, Problem
from reconciler.spec.details import dump_details, load_details
from reconciler.spec.facts import Facts
from reconciler.spec.fields.base import Model
from reconciler.spec.fields.ranges import Range
from reconciler.spec.loaded import Loaded


def _models_under(base: type[Model]) -> dict[str, type[Model]]:
    found = {base.__name__: base} if base.__module__.startswith("reconciler.spec.") else {}
    for model in base.__subclasses__():
        found |= _models_under(model)
    return found


# The only classes that the text can name. `Desired` imports every document's.
_MODELS = _models_under(Model)
_KINDS: dict[type, str] = {
    **dict.fromkeys((str, int, float, bool, type(None)), "scalars"),
    **dict.fromkeys(_MODELS.values(), "models"),
    Range: "ranges",
    tuple: "tuples",
    dict: "mappings",
}


def dump_parsed(loaded: Loaded, desired: Desired) -> bytes:
    """Raises TypeError if it holds a value of a kind that is not known here, as a plugin's settings may."""
    document = {
        "documents": _dump([desired.settings, desired.fleets, desired.runs, desired.volumes, desired.gateways]),
        **dump_details(desired),
        "problems": loaded.problems,
        "skipped": loaded.skipped,
        "included": loaded.included,
    }
    return json.dumps(document, separators=(",", ":"), check_circular=False).encode()


def load_parsed(text: bytes, backends: Facts) -> Loaded:
    document = json.loads(text)
    settings, fleets, runs, volumes, gateways = _load(document["documents"])
    desired = Desired(settings, fleets, runs, volumes, backends=backends, gateways=gateways, **load_details(document))
    problems = tuple(Problem(*problem) for problem in document["problems"])
    return Loaded(desired, problems, tuple(document["skipped"]), desired.settings, tuple(document["included"]))


def _dump(column: list[Any]) -> Any:
    """Each object once, with those of its kind, and then the number of each in turn. What is shared comes back so."""
    by_kind: defaultdict[str, list[Any]] = defaultdict(list)
    ids = list(map(id, column))
    for value in dict(zip(ids, column, strict=True)).values():
        if (kind := _KINDS.get(type(value))) is None:
            raise TypeError(f"a {type(value).__name__} would not be read back as it is")
        by_kind[kind].append(value)
    numbers = dict(zip(map(id, chain(*by_kind.values())), count()))
    return {kind: _dump_all(kind, values) for kind, values in by_kind.items()}, list(map(numbers.get, ids))


def _load(plain: Any) -> list[Any]:
    by_kind, numbers = plain
    values = [value for kind, each in by_kind.items() for value in _load_all(kind, each)]
    return [values[number] for number in numbers]


def _dump_all(kind: str, values: list[Any]) -> Any:
    match kind:
        case "models":
            return _dump_models(values)
        case "tuples":
            return list(map(len, values)), _dump(list(chain(*values)))
        case "mappings":
            return list(map(list, values)), _dump(list(chain(*map(dict.values, values))))
    return values


def _load_all(kind: str, plain: Any) -> Any:
    match kind:
        case "models":
            return _load_models(*plain)
        case "tuples":
            lengths, items = plain[0], iter(_load(plain[1]))
            return [tuple(islice(items, length)) for length in lengths]
        case "mappings":
            keys_of_each, items = plain[0], iter(_load(plain[1]))
            return [dict(zip(keys, items, strict=False)) for keys in keys_of_each]
        case "ranges":
            return [Range(*ends) for ends in plain]
    return plain


def _dump_models(models: list[Model]) -> Any:
    """A layout is a class and the fields that were written. A field's column has a value for each model that has it."""
    layouts: dict[tuple[str, ...], int] = {}
    columns: defaultdict[str, list[Any]] = defaultdict(list)
    numbers = []
    for model in models:
        values, written = vars(model), model.model_fields_set
        numbers.append(layouts.setdefault((type(model).__name__, *written), len(layouts)))
        for field in written:
            columns[field].append(values[field])
    return list(layouts), numbers, {field: _dump(column) for field, column in columns.items()}


def _load_models(layouts: list[list[str]], numbers: list[int], columns: dict[str, Any]) -> Iterator[Model]:
    values = {field: iter(_load(column)) for field, column in columns.items()}
    blanks = [(_blank(name), written) for name, *written in layouts]
    for number in numbers:
        blank, written = blanks[number]
        yield blank.model_copy(update={field: next(values[field]) for field in written})


@cache
def _blank(name: str) -> Model:
    """With no field written. It holds the very defaults that a checked one does, and its fields in the same order."""
    model = _MODELS[name]
    made = {field: info.default for field, info in model.model_fields.items() if not info.default_factory}
    return model.model_construct(set(), **made)
