"""Each quick way of reading documents gives what the plain way does."""

import json
import random
from contextlib import ExitStack
from dataclasses import fields, replace
from unittest.mock import patch

import pytest
import yaml

from reconciler.backends.registry import BUILT_IN
from reconciler.core.derived.fingerprints import digests_of, field_digests, fingerprint
from reconciler.core.model.frozen import changed
from reconciler.spec import loading, resources
from reconciler.spec.checks.files import Tree
from reconciler.spec.fields.base import Model
from reconciler.spec.fields.scalars import count, number
from reconciler.spec.parse.yaml import _Reader
from reconciler.spec.parsed import dump_parsed, load_parsed
from tests.core.helpers import converged, fleet, task, volume
from tests.spec.helpers import SAMPLES, load_files

FILES = ["desired/train.py", "tools/run.sh", "Makefile", "pkg/fit/__main__.py"]
CHOICES = {
    "resources": [{"gpu": "L4:2"}, {"gpu": 1, "memory": "8GB.."}, {"gpu": {"name": ["T4"]}}, {"disk": None}, {}],
    "commands": [["python train.py"], ["make", "./run.sh"], ["cd tools", "python -m fit"], "x" * 120, ["fit x=1"]],
    "env": [{"A": "1"}, ["A=2", "B"], {}],
    "retry": [True, False, {"duration": "2h"}],
    "max_duration": ["off", "90s", None],
    "files": [["train.py"], ["../tools:bin"]],
    "priority": [0, "007", "1e1"],
    "ports": [[8080], ["80:8080"]],
    "regions": [["b", "A"], []],
    "working_dir": ["tools", "/srv"],
    "schedule": [{"cron": ["0 6 * * *"]}],
    "nvcc": [False, True],
}
TROUBLES = [
    {"commands": ["fit --password=hunter2"]},
    {"commands": ["curl -H 'Authorization: BEARER abcdefghijklmnop'"]},
    {"commands": ["git clone https://me:hunter2@example.com/a"]},
    {"commands": ["echo -----BEGIN RSA PRIVATE KEY-----"]},
    {"env": {"DB_PASSWORD": "hunter2"}},
    {"image": "fit", "registry_auth": {"username": "me", "password": "hunter2"}},
    {"resources": {"gpu": "8..2"}},
    {"commands": ["\u201cfit\u201d"]},
]


def some_files(seed, troubles=()):
    chance = random.Random(seed)
    drawn = (
        {name: chance.choice(values) for name, values in CHOICES.items() if chance.random() < 0.4} for _ in range(20)
    )
    runs = [task(f"fit-{position}", **one) for position, one in enumerate([*drawn, *troubles])]
    files = {f"{one['name']}.yml": yaml.safe_dump(one, allow_unicode=True) for one in [*runs, volume("spare")]}
    return files | (SAMPLES if seed == 0 else {})


def exactly(value):
    """With all that `==` passes over: types, the order of fields, and which of them were written."""
    if isinstance(value, Model):
        return type(value), value.model_fields_set, exactly(vars(value))
    if isinstance(value, dict):
        return [(key, exactly(item)) for key, item in value.items()]
    return type(value), [exactly(item) for item in value] if isinstance(value, tuple) else value


def documents_of(desired):
    return exactly((desired.settings, desired.fleets, desired.runs, desired.volumes, desired.origins, desired.files))


@pytest.mark.parametrize("seed", range(3))
def test_a_commit_comes_back_from_the_cache_exactly(seed):
    loaded = load_files(some_files(seed), FILES)
    assert loaded.desired, [str(one) for one in loaded.problems if one.severity == "error"]
    again = load_parsed(dump_parsed(loaded, loaded.desired), BUILT_IN)
    assert again == loaded
    assert documents_of(again.desired) == documents_of(loaded.desired)
    assert json.loads(again.snapshot()) == json.loads(loaded.snapshot())


@pytest.mark.parametrize("seed", range(3))
def test_runs_that_share_their_work_get_the_digests_that_each_would_alone(seed):
    desired = load_files(some_files(seed), FILES).desired
    for name, run in desired.runs.items():
        files = desired.files.get(f"run/{name}", ())
        assert digests_of(desired, name) == (fingerprint(run, files), field_digests(run, files))


@pytest.mark.parametrize(("seed", "troubles"), [(1, TROUBLES), (2, TROUBLES[:-2])])
def test_the_parser_and_the_checks_find_what_they_would_with_no_shortcut(seed, troubles):
    files = some_files(seed, troubles)
    quick = load_files(files, FILES)
    with ExitStack() as stack:
        stack.enter_context(patch.object(_Reader, "_value", _Reader._any_value))
        stack.enter_context(patch.object(resources, "_resources_of", dict))
        stack.enter_context(patch.object(loading, "may_hold_credentials", lambda written: True))
        stack.enter_context(patch.object(Tree, "may_hold", lambda tree, path: True))
        plain = load_files(files, FILES)
    assert quick == plain
    assert sum(problem.code == "literal-secret" for problem in quick.problems) == 6


def test_a_plain_count_is_read_as_any_number_is():
    for text in ("0", "007", "999999999", "1000000000", " 8", "1_000"):
        assert count(text) == number(text)


def test_a_changed_record_is_what_replace_gives():
    records = converged(fleet(), volume(), task()).records
    for record in (
        records.deployment,
        *(one for kind in fields(records)[1:] for one in getattr(records, kind.name).values()),
    ):
        assert not hasattr(record, "__post_init__")
        for field in fields(record):
            assert changed(record, **{field.name: "other"}) == replace(record, **{field.name: "other"}) != record
