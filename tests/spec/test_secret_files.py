"""What is said of the settings' file of secrets, with no key and no sops."""

import pytest

from tests.spec.helpers import load_files

TEXT = "ENC[AES256_GCM,data:aa==,iv:bb==,tag:cc==,type:str]"
METADATA = f"sops:\n  mac: {TEXT}\n  unencrypted_suffix: _unencrypted\n"
FOR_KUBERNETES = f"sops:\n  mac: {TEXT}\n  encrypted_regex: ^(data|stringData)$\n"


def problems(content, name="secrets.yaml"):
    files = {"settings.yml": f"type: settings\nname: lab\nsecrets: {name}\n"} | ({name: content} if content else {})
    found = load_files(files).problems
    assert "hunter2" not in str(found)
    return [(one.file.removeprefix("desired/"), one.line, one.severity, one.message) for one in found]


def test_the_settings_of_sops_are_no_stray_file():
    files = {"settings.yml": "type: settings\nname: lab\n", ".sops.yaml": "creation_rules: []\n"}
    assert not load_files(files).problems


def test_the_file_is_no_document_whatever_its_keys():
    assert problems(f"type: {TEXT}\nname_unencrypted: hunter2\nEMPTY: ''\n{METADATA}") == []


def test_a_rule_may_leave_some_values_in_the_open():
    assert problems(f"data: {TEXT}\nUSER: ann\n{FOR_KUBERNETES}") == []


@pytest.mark.parametrize(
    ("content", "where", "cause"),
    [
        (None, ("settings.yml", 3, "error"), "names no file"),
        ("type: task\nA: hunter2\n", ("secrets.yaml", 1, "error"), "is not encrypted"),
        (f"A: {TEXT}\n", ("secrets.yaml", 1, "warning"), "`sops` section is missing"),
        (f"A: {TEXT}\n<<<<<<< hunter2\n{METADATA}", ("secrets.yaml", 2, "warning"), "cannot be parsed"),
        (f'{{\n"A": "{TEXT}"\nhunter2', ("secrets.yaml", 3, "warning"), "cannot be parsed"),
        (f"A={TEXT}\nhunter2\nsops_mac={TEXT}\n", ("secrets.yaml", 2, "warning"), "cannot be parsed"),
        (f"A: {TEXT}\nB: hunter2\n{METADATA}", ("secrets.yaml", 2, "warning"), "B is damaged or not encrypted"),
        (f"A: {TEXT}\nB:\n  c: {TEXT}\n{METADATA}", ("secrets.yaml", 2, "warning"), "B holds nested values"),
        (f"A: {TEXT.replace('str', 'int')}\n{METADATA}", ("secrets.yaml", 1, "warning"), "A is not text"),
        (f'{{"data": "{TEXT}", "sops": {{"mac": ""}}}}', ("secrets.yaml", 1, "warning"), "as one block"),
        (f"A: {TEXT}\n{METADATA}".encode("utf-16"), ("secrets.yaml", 1, "error"), "save it as UTF-8"),
        (f"A = {TEXT}\n\n[sops]\nmac = {TEXT}\n", ("secrets.yaml", 1, "warning"), "as INI; name it .yaml"),
        (f"A: {TEXT}\n{METADATA}---\nB: {TEXT}\n{METADATA}", ("secrets.yaml", 6, "warning"), "B comes after a `---`"),
        (f"A={TEXT}\nB ={TEXT}\nsops_mac={TEXT}\n", ("secrets.yaml", 2, "warning"), "after the `=` of B"),
        (f"A: hunter2\n{FOR_KUBERNETES}", ("secrets.yaml", 1, "warning"), "no secret here is encrypted"),
    ],
)
def test_a_fault_has_its_file_line_and_cause(content, where, cause):
    [(*place, message)] = problems(content)
    assert (tuple(place), cause in message) == (where, True)
