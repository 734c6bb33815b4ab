"""Whatever is in a file, loading gives a result or a located error, and a result survives its snapshot."""

import copy
import json
from pathlib import Path

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.spec.fields.interpolation import parse
from reconciler.spec.parse.documents import MODELS
from tests.sampling import examples
from tests.spec.helpers import SAMPLES
from tests.spec.laws import checked

TEAM = (Path(__file__).parents[1] / "tests/spec/samples/team/settings.yml").read_text()
DOCUMENTS = [document for text in SAMPLES.values() for document in yaml.safe_load_all(text)]
TEAM_DOCUMENTS = [*yaml.safe_load_all(TEAM)]
PUNCTUATION = [
    *":-[]{},&*!|>'\"#%@\t\n\r\\ ",
    "<<: ",
    "---\n",
    "? ",
    "&a ",
    "*a",
    "${{",
    "}}",
    "..",
    "\ufeff",
    "\u201c",
]
NUMBERS = ["0", "1", "8", "1e9", "9999999999", "nan", "inf", "\u00b2", "\u0663"]
PIECES = [*PUNCTUATION, *NUMBERS, *"./~xeh", "GB", "auto", "off", "true", "a.b", "a:b@", "://"]
KEYS = sorted(
    {"min", "max", "count", "size", "path", *(key for model in MODELS.values() for key in model.model_fields)}
)

scalars = st.one_of(
    st.lists(st.sampled_from(PIECES), max_size=4).map("".join),
    st.sampled_from([None, True, False, 0, 1, -1, 2.5, 10**30]),
    st.text(max_size=6),
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=4,
)


def containers(value):
    if isinstance(value, dict | list) and value:
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def edited(document, data):
    """As text, with any value in one place."""
    document = copy.deepcopy(document)
    parent = data.draw(st.sampled_from(list(containers(document))))
    keys = range(len(parent)) if isinstance(parent, list) else list(parent)
    if parent is document:
        keys = list(MODELS[document["type"]].model_fields)
    parent[data.draw(st.sampled_from(keys))] = data.draw(values)
    return json.dumps(document, ensure_ascii=False)


@settings(max_examples=examples(300))
@given(st.binary(max_size=60) | st.lists(st.sampled_from(PIECES), max_size=20).map("".join).map(str.encode), st.data())
def test_any_bytes_give_a_result_or_a_located_error(content, data):
    start = data.draw(st.sampled_from([b"", b"type: task\n", b"profiles:", b"\xff\xfe"]))
    checked({data.draw(st.sampled_from(["a.yml", "profiles.yml"])): start + content})


@settings(max_examples=examples(400))
@given(st.sampled_from([*sorted(SAMPLES), None]), st.randoms(use_true_random=False), st.sampled_from(["", *PIECES]))
def test_a_slip_of_the_hand_gives_a_result_or_a_located_error(name, random, typed):
    files, name = (SAMPLES, name) if name else ({"settings.yml": TEAM}, "settings.yml")
    text = files[name]
    start = random.randrange(len(text))
    checked({**files, name: (text[:start] + typed + text[start + random.randrange(4) :]).encode()})


@settings(max_examples=examples(1000))
@given(st.sampled_from(DOCUMENTS), st.data())
def test_any_value_in_any_field_gives_a_result_or_a_located_error(document, data):
    name = "settings.yml" if document["type"] == "settings" else "a.yml"
    checked({name: edited(document, data).encode()})


@settings(max_examples=examples(200))
@given(st.data())
def test_so_does_one_in_documents_that_refer_to_each_other(data):
    chosen = data.draw(st.sampled_from(TEAM_DOCUMENTS))
    texts = (edited(one, data) if one is chosen else json.dumps(one) for one in TEAM_DOCUMENTS)
    checked({"settings.yml": "\n---\n".join(texts).encode()})


@given(st.lists(st.sampled_from(["$", "$$", "{", "{{", "}}", " ", "a.b", "${{"]), max_size=8).map("".join))
def test_escaping_makes_any_text_literal(text):
    assert "".join(parse(text.replace("${{", "$${{"))) == text
