"""Which files define resources, and which only happen to be YAML."""

import re

from reconciler.spec.fields.base import WrittenMapping, folded, nearest, shown
from reconciler.spec.parse.documents import MODELS, UNSUPPORTED_TYPES
from reconciler.spec.parse.yaml import File

TYPES = (*MODELS, *UNSUPPORTED_TYPES)


def type_of(value: object) -> str:
    kind = value.get("type") if isinstance(value, WrittenMapping) else None
    if not isinstance(kind, str):
        return ""
    return kind if kind in MODELS else str(folded(kind))


def claims_a_type(value: object) -> bool:
    return isinstance(value, WrittenMapping) and "type" in value


def guessed(file: File, key: str) -> list[str]:
    """The values of a key in a file that could not be read to its end. They keep one error from causing others."""
    return [] if file.complete else re.findall(rf"""(?m)^[ \t{{"']*{key}\W+([\w-]+)""", file.text)


def is_ours(file: File) -> bool:
    """Whether a file is meant to define something, even if a run also takes it as data."""
    types = [type_of(document.value) for document in file.documents] + list(guessed(file, "type"))
    return any(kind in TYPES or nearest(kind, MODELS) for kind in types)


def why_skipped(file: File) -> str:
    first = file.documents[0].value if file.documents else {}
    if isinstance(first, list) and any(map(claims_a_type, first)):
        return "it is a list; write each item as a document, with `---` between them"
    if isinstance(first, dict) and "profiles" in first:
        return "profiles are read only from profiles.yml at the top of the folder"
    if isinstance(first, dict) and (key := nearest("type", {key[:20].lower() for key in first})):
        return f"it has no `type`; correct the spelling and letter case of {shown(key)}"
    return "it has no `type`; add one such as `type: task`, or move the file out of this folder"
