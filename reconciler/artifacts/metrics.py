"""The figures that a job reports in its `metrics.json`."""

import json

from reconciler.artifacts.mover.sending import LARGEST_METRICS
from reconciler.core.model.outputs import Metric

# They are kept in the state, for each member of a sweep.
MOST_METRICS = 200
LONGEST_TEXT = 200


def read_metrics(name: str, data: bytes) -> tuple[dict[str, Metric], str | None]:
    """Its top-level scalars, and what was wrong with it."""
    if len(data) > LARGEST_METRICS:
        return {}, f"{name} is over {LARGEST_METRICS // 2**20} MiB, so its metrics were not read"
    try:
        values = json.loads(data, parse_int=_whole_number)
    except json.JSONDecodeError as error:
        return {}, f"{name}:{error.lineno}: not valid JSON: {error.msg} (column {error.colno})"
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        return {}, f"{name}:{line}: not valid JSON: it is not UTF-8 text"
    except RecursionError:
        return {}, f"{name}:1: it is nested too deeply to read"
    if not isinstance(values, dict):
        return {}, f'{name}:1: expected an object, such as {{"loss": 0.1}}'
    scalars = [(key, value) for key, value in values.items() if not isinstance(value, dict | list)]
    kept = {_text(key): _text(value) if isinstance(value, str) else value for key, value in scalars[:MOST_METRICS]}
    too_many = f"{name} has {len(scalars)} metrics, of which the first {MOST_METRICS} are shown"
    return kept, too_many if len(scalars) > MOST_METRICS else None


def _whole_number(text: str) -> int | float:
    return int(text) if len(text) < 40 else float(text)


def _text(text: str) -> str:
    return (text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 3]}...").encode(errors="replace").decode()
