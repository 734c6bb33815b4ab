"""The YAML reference says what the models say."""

import re
from pathlib import Path

import pytest

from reconciler.spec.backend_settings import Backends
from reconciler.spec.parse import text, yaml
from reconciler.spec.parse.documents import MODELS, models_in
from reconciler.spec.profiles import Profile
from reconciler.spec.sweeps import commit, matrix
from tests.spec.helpers import load_files

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "reference/yaml.md").read_text()


def rows_of(model):
    for name, field in model.model_fields.items():
        if name == "type" and model in MODELS.values():
            continue
        yield f"| `{name}` | {'Required. ' if field.is_required() else ''}{field.description} |"
        if not field.description.startswith("Not supported") and field.annotation is not Backends:
            for inner in models_in(field.annotation):
                yield from rows_of(inner)


def test_the_reference_has_every_field_and_no_other():
    tables = re.findall(r"^\| field \| meaning \|\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    documented = {row for table in tables for row in table.splitlines()}
    assert documented == {row for model in (*MODELS.values(), Profile) for row in rows_of(model)}


@pytest.mark.parametrize("backend", Backends.model_fields)
def test_each_backends_page_has_its_settings(backend):
    assert f"[`{backend}`](../backends/{backend}.md#settings)" in PAGE
    page = (DOCS / f"backends/{backend}.md").read_text()
    [model] = models_in(Backends.model_fields[backend].annotation)
    fields = model.model_fields.keys() - getattr(model, "unused", ())
    assert [name for name in fields if not re.search(rf"`{name}`|\b{name}:", page)] == []
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells(page, "Key")))) <= fields


def first_cells(page, heading):
    table = re.search(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    return re.findall(r"^\| (.*?) \|", table[1], re.MULTILINE) if table else []


def test_the_examples_are_valid():
    documents, sweep, profiles = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    files = {"settings.yml": documents, "sweep.yml": sweep, "profiles.yml": profiles}
    loaded = load_files(files, ["desired/train.py"])
    assert loaded.problems == ()
    assert loaded.desired.runs["fit"].spot_policy == "auto"
    assert len(loaded.desired.sweeps["tune"].members) == 3


def test_the_stated_limits_are_the_real_ones():
    for row in (
        f"Size of a file | {text.MAX_FILE_BYTES >> 20} MiB",
        f"Documents | {yaml.MAX_DOCUMENTS:,}",
        f"counts as a document | {matrix.MAX_MEMBERS:,}",
        f"before `exclude` | {matrix.MAX_COMBINATIONS:,}",
        f"Keys of a `matrix` | {matrix.MAX_KEYS}",
        f"sweeps' members | {commit.MAX_EXPANDED_CHARACTERS >> 20} MiB",
        f"Nesting | {yaml.MAX_DEPTH} levels",
        f"aliases expanded | {yaml.MAX_DOCUMENT_VALUES:,}",
        f"add to a file | {yaml.MAX_ALIASED_VALUES:,}",
    ):
        assert f"{row} |" in PAGE
