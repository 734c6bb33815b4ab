"""Any text in a field that has a grammar of its own is a value or an error on its line, and a value can be stored."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reconciler.spec.fields.interpolation import parse, unparse
from reconciler.spec.fields.ranges import Range
from reconciler.spec.fields.scalars import duration, size_range
from reconciler.spec.resources import Gpu
from reconciler.spec.secret_files import problems_of, read_secret_file
from reconciler.spec.sweeps.quoting import SLOT, read_commands
from tests.sampling import examples
from tests.spec.helpers import FLEET, SERVICE, SETTINGS, SSH_FLEET, TASK, VOLUME
from tests.spec.laws import checked


def texts(*pieces, most=6):
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=most).map("".join)


NUMBERS = ("0", "1", "8", "60", "00", ".", ".5", "1e3", "e-9", "9999999999", "0.0000001", "_", "-", "+", ",", " ")
ODD = ("\u00b2", "\u0663", "\u00a0", "\u0130", "\n", "inf", "nan", "off", "true")
AMOUNTS = texts(*NUMBERS, *ODD, "$", "k", "%", most=3)
DURATIONS = texts(*NUMBERS, *ODD, "s", "m", "H", "d", "w", "min", "ms", ":", most=4)
SIZES = texts(*NUMBERS, *ODD, "..", "..", "GB", "Mi", "t", "B", most=4)
GPUS = texts(*NUMBERS, *ODD, "..", ":", ":", ":", "GB", "x", "\u00d7", "H100", "tpu", "tpu-", "amd", "arm", most=5)
PORTS = texts(*NUMBERS, *ODD, ":", ":", "*", "65535", "/tcp", most=3)
PATHS = texts("a", "/", "/", ".", "..", "~", ":", "@", "://", " ", "\\", "*", "-", "\n", "\u00e9")
_CRON_FIELDS = texts(*"0157*/-,#LW?", "31", "99", "mon", "feb", "\u00b2", "\u0663", most=3)
CRONS = st.lists(st.just("*") | st.just("*") | _CRON_FIELDS, min_size=5, max_size=5).map(" ".join)
REFERENCES = texts(
    *"$${} a", "${{", "}}", "$${{", "${{ secrets.A }}", "${{ matrix.a }}", "${{ groups[0].nodes[0].IP_ADDRESS }}"
)
_SHELL = (*"$`'\"\\(){}[#;< \n\t", "$(", "$((", "${", "<<", "<<-", "E", "\nE\n", "case ", "$'")
COMMANDS = texts(*_SHELL, "${{ matrix.a }}", "${{ matrix.a }}", most=12)

SWEEP = 'type: task\nname: fit\nmatrix: {a: [1, "b \'$", ""]}\n'
# `@` stands for the text, and is on the last line.
FIELDS = {
    TASK + "max_duration: @": DURATIONS,
    FLEET + "idle_duration: @": DURATIONS,
    SERVICE + "probes: [{restart_after: @}]": DURATIONS,
    TASK + "resources: {memory: @, disk: @}": SIZES,
    VOLUME.replace("100\n", "@"): SIZES,
    "type: fleet\nname: pool\nnodes: @": SIZES,
    SERVICE + "replicas: @": SIZES,
    TASK + "resources: {gpu: @}": GPUS,
    TASK + "resources: {gpu: {name: @}}": GPUS,
    TASK + "resources: {cpu: @}": GPUS,
    TASK + "ports: @": PORTS,
    TASK + "max_price: @": AMOUNTS,
    SSH_FLEET + "ssh_config: {hosts: a}\nprice: @": AMOUNTS,
    SSH_FLEET + "ssh_config: {hosts: {hostname: a, cordon: @}}": AMOUNTS,
    SETTINGS + "quotas: {@: {gpus: 1, monthly: @}}": AMOUNTS,
    SETTINGS + "standby: @": AMOUNTS,
    SETTINGS + "artifacts: @": PATHS,
    TASK + "outputs: @": PATHS,
    TASK + "volumes: @": PATHS,
    TASK + "repos: @": PATHS,
    TASK + "schedule: {cron: @}": CRONS,
    TASK + "env: {A: @}": REFERENCES,
    SETTINGS + "notify: @": REFERENCES,
    SWEEP + "commands: [x]\nenv: {A: @}": REFERENCES,
    SWEEP + "commands: [@]": COMMANDS | REFERENCES,
}


@pytest.mark.parametrize("document", FIELDS, ids=[one.splitlines()[-1] for one in FIELDS])
@settings(max_examples=examples(30))
@given(st.data())
def test_any_text_is_a_value_that_can_be_stored_or_an_error_on_its_line(document, data):
    text = document.replace("@", json.dumps(data.draw(FIELDS[document])))
    loaded = checked({"settings.yml" if text.startswith(SETTINGS) else "a.yml": text.encode()})
    assert {one.line for one in loaded.problems if one.severity == "error"} <= {text.count("\n") + 1}


@given(st.lists(st.integers(0, 999), min_size=5, max_size=5), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(amounts, space):
    text = space.join(f"{amount}{space}{unit}" for amount, unit in zip(amounts, "wdhms", strict=True))
    weeks, days, hours, minutes, seconds = amounts
    assert duration(text) == (((weeks * 7 + days) * 24 + hours) * 60 + minutes) * 60 + seconds


ENDS = st.none() | st.integers(0, 8000).map(lambda eighths: eighths / 8)
RANGES = st.builds(Range, ENDS, ENDS).filter(lambda one: one != Range() and (one.min or 0) <= (one.max or math.inf))


@given(RANGES.filter(lambda one: one.max != 0), st.permutations(range(4)))
def test_a_range_reads_back_as_it_is_shown_alone_and_in_any_place_in_a_gpu(memory, order):
    assert size_range(memory.describe("GB")) == memory
    parts = ("amd", "MI300X,MI325X", memory.describe("GB"), "2..")
    expected = Gpu(vendor="amd", name=("MI300X", "MI325X"), memory=memory, count=Range(2))
    assert Gpu.model_validate(":".join(parts[at] for at in order)) == expected


@given(REFERENCES)
def test_references_read_back_as_they_are_written(text):
    try:
        parts = parse(text)
    except ValueError as error:
        assert "`${{`" in str(error)
    else:
        assert parse(unparse(parts)) == parts


@settings(max_examples=examples(300))
@given(texts(*_SHELL, SLOT, SLOT, most=12))
def test_every_value_in_any_command_has_a_place(text):
    assert len(read_commands(text).slots) == text.count(SLOT)


_ENCRYPTED = "ENC[AES256_GCM,data:aa==,type:str]"
_SOPS = (*'A{}[]",=#\n\r\0', ": ", "- ", "---\n", _ENCRYPTED, "\nsops:\n  mac: x\n", "\nsops_mac=x\n")


@settings(max_examples=examples(300))
@given(st.sampled_from([f"B: {_ENCRYPTED}\nC: ", f"B={_ENCRYPTED}\nC=", f'{{"B": "{_ENCRYPTED}"']), texts(*_SOPS))
def test_any_file_of_secrets_gives_names_or_located_problems_that_quote_no_value(start, rest):
    file = read_secret_file("secrets", (start + rest).encode())
    assert file.problem or file.faults
    for problem in problems_of(file):
        assert problem.line >= 1 and problem.message.isprintable() and _ENCRYPTED not in problem.message
