"""What a SOPS file shows without its key: its format, its names, and what is wrong with it. No message has a value."""

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from reconciler.spec.desired import Problem
from reconciler.spec.parse.classify import type_of
from reconciler.spec.parse.yaml import File, read

# A job that had one could read every secret in the file.
KEY_VARIABLES = r"SOPS_AGE_\w*KEY\w*"
BOM = "\ufeff"

_ENCRYPTED = re.compile(r"ENC\[AES256_GCM,data:.*,type:(\w+)\]")
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,200}", re.ASCII)
_RENAME = "name it .yaml, .json or .env, and encrypt it again"


class SecretFile(NamedTuple):
    format: str  # as `sops --input-type` takes it
    faults: dict[str, Problem | None]  # by name
    problem: Problem | None = None  # with the whole file, whose names are then unknown
    hints: tuple[Problem, ...] = ()  # these keep no value from being used


def named_by(files: Iterable[File]) -> list[str]:
    """Read from the settings as written, since the file has to be set aside before the documents are checked."""
    settings = (one.value for file in files for one in file.documents if type_of(one.value) == "settings")
    return [fields["secrets"] for fields in settings if isinstance(fields.get("secrets"), str)]


def find_secret_file(written: str, folder: str, paths: Collection[str]) -> str | None:
    """From the top of the repository, or else from the desired folder."""
    places = (posixpath.normpath(posixpath.join(start, written)) for start in ("", folder))
    return next((path for path in places if path in paths), None)


def name_of(key: str) -> str:
    """sops takes a dotenv file's `export`, and its byte order mark, for part of a name."""
    return key.removeprefix(BOM).removeprefix("export ").strip()


def read_secret_file(path: str, data: bytes) -> SecretFile:
    text = data.decode(errors="replace").removeprefix(BOM).replace("\r\n", "\n")
    is_dotenv = re.search(r"^(sops_mac=|[^\s:=]+=ENC\[)", text, re.MULTILINE)
    kind = "json" if text.lstrip().startswith("{") else "dotenv" if is_dotenv else "yaml"

    def unusable(line: int, message: str, is_plain: bool = False) -> SecretFile:
        return SecretFile(kind, {}, Problem(path, line, "error" if is_plain else "warning", "secrets", message))

    if "\0" in text:
        return unusable(1, "this file is not UTF-8 text, as after PowerShell's `>`; save it as UTF-8", is_plain=True)
    if "ENC[AES256_GCM," not in text:
        advice = "run `sops --encrypt --in-place` on it, and change every secret that has been committed"
        return unusable(1, f"this file of secrets is not encrypted; {advice}", is_plain=True)
    if re.search(r"^\[sops\]$", text, re.MULTILINE):
        return unusable(1, f"sops encrypted this file as INI; {_RENAME}")
    if isinstance(documents := _documents(path, text, kind), int):
        return unusable(documents, "this SOPS file is damaged, and cannot be parsed; restore it from an earlier commit")
    entries, *later = documents
    metadata = entries.pop("sops", None)
    if not isinstance(metadata, dict) or "mac" not in metadata:
        return unusable(1, "this SOPS file is damaged: its `sops` section is missing or cut short; restore it")
    if [*entries] == ["data"] and kind == "json" and not path.lower().endswith(".json"):
        return unusable(1, f"sops encrypted this file as one block; {_RENAME}")

    def about(key: str | None, why: str) -> Problem:
        return Problem(path, _line_of(key, text) if key else 1, "warning", "secrets", why)

    faults: dict[str, Problem | None] = {}
    for key in (key for document in later for key in document if key != "sops" and _NAME.fullmatch(key)):
        faults[key] = about(key, f"{key} comes after a `---`, where nothing is read; remove that with `sops edit`")
    for key, value in entries.items():
        why = _NAME.fullmatch(name_of(key)) and _fault(key, value, metadata.get("unencrypted_suffix"))
        faults[name_of(key)] = about(key, why) if why else None
    return SecretFile(kind, faults, hints=tuple(about(*hint) for hint in _hints(entries, metadata, kind)))


def problems_of(file: SecretFile) -> Iterator[Problem]:
    return filter(None, (file.problem, *file.faults.values(), *file.hints))


def _documents(path: str, text: str, kind: str) -> list[dict[str, Any]] | int:
    """One or more, or the line at which it cannot be read."""
    if kind == "json":
        try:
            return [dict(json.loads(text))]
        except (ValueError, RecursionError) as error:
            return getattr(error, "lineno", 1)
    if kind == "yaml":
        file = read(path, text.encode())
        if errors := [one.line for one in file.problems if one.severity == "error"]:
            return errors[0]
        mappings = [dict(one.value) for one in file.documents if isinstance(one.value, dict)]
        return mappings if mappings and isinstance(file.documents[0].value, dict) else 1
    entries, metadata = dict[str, Any](), {}
    for number, line in enumerate(text.split("\n"), 1):
        key, equals, value = line.partition("=")
        if not line or line.startswith("#"):
            continue
        if not equals:
            return number
        if key.startswith("sops_"):
            metadata[key.removeprefix("sops_")] = value
        else:
            entries[key] = value
    return [entries | {"sops": metadata}]


def _fault(key: str, value: object, plain_suffix: object) -> str | None:
    name = name_of(key)
    if isinstance(value, dict | list):
        return f"{name} holds nested values, and a secret is one text; move each to the top of the file"
    encrypted = _ENCRYPTED.fullmatch(value) if isinstance(value, str) else None
    if encrypted and encrypted[1] != "str":
        return f"{name} is not text, so sops may have changed how it is written; write it again, in quotes"
    if value and not encrypted and isinstance(plain_suffix, str) and not key.endswith(plain_suffix):
        return f"{name} is damaged or not encrypted, so sops will refuse the file; edit it only with `sops edit`"
    return None


def _hints(entries: dict[str, Any], metadata: dict[str, Any], kind: str) -> Iterator[tuple[str | None, str]]:
    """Each with the key that it is about."""
    texts = [value for value in entries.values() if value and isinstance(value, str)]
    rule = next((one for one in ("encrypted_regex", "encrypted_suffix") if metadata.get(one)), None)
    if rule and texts and not any(map(_ENCRYPTED.fullmatch, texts)):
        advice = "remove that from .sops.yaml, encrypt the file again, and change every secret that has been committed"
        yield None, f"no secret here is encrypted, as no name matches its `{rule}`; {advice}"
    for key in entries if kind == "dotenv" else ():
        if key.endswith(" ") and _NAME.fullmatch(name_of(key)):
            yield key, f"a space after the `=` of {name_of(key)} is part of its value; remove it with `sops edit`"


def _line_of(key: str, text: str) -> int:
    found = re.search(rf"""^(\t| {{2}})?["']?{re.escape(key)}["']?[ \t]*[:=]""", text, re.MULTILINE)
    return text.count("\n", 0, found.start()) + 1 if found else 1
