"""Reads many files together, so that a top-level field which their documents repeat is parsed once.

A file is cut before each line that could start such a field. The parser then has to bear out every cut, and any file
with a part that it does not is read alone.
"""

import re
from collections.abc import Mapping

from reconciler.spec.fields.base import SharedFields
from reconciler.spec.parse import yaml
from reconciler.spec.parse.text import Unreadable, check_text, decode
from reconciler.spec.parse.yaml import Field, File, Written

_CUT = re.compile(r"\n(?=[a-z]|---)")
# What may come before a document's first field.
_OPENING = re.compile(r"(?:---|#.*)?(?:\n(?:#.*)?)*")
# Saves trying in vain. The parser notices any that this misses.
_ANCHOR = re.compile(r"&(?<=: &)\w")
_PARTS_AT_ONCE = 200
# In characters. No document this short has too many values.
_LONGEST = yaml.MAX_DOCUMENT_VALUES // 4


def read_together(contents: Mapping[str, bytes]) -> dict[str, File]:
    """What `yaml.read` gives for each."""
    texts = {path: _text_of(data) for path, data in contents.items()}
    spellings: dict[str, str] = {}
    cut = {path: _parts(text, spellings) for path, text in texts.items() if not _ANCHOR.search(text)}
    fields = _fields([part for part in spellings if "a" <= part[:1] <= "z" and len(part) <= _LONGEST])
    files = {}
    for path, data in contents.items():
        documents = _documents(cut.get(path, []), fields)
        files[path] = File(path, documents, (), True, texts[path]) if documents else yaml.read(path, data)
    return files


def _text_of(data: bytes) -> str:
    try:
        check_text(text := decode(data))
    except Unreadable:
        return ""
    return text


def _parts(text: str, spellings: dict[str, str]) -> list[str]:
    """Each without its last line end. Equal ones are one object, which saves memory and comparing."""
    parts = _CUT.split(text.removesuffix("\n"))
    if not text.endswith("\n") and ("|" in parts[-1] or ">" in parts[-1]):
        return []  # a block of text would gain the line end that the file lacks
    return list(map(spellings.setdefault, parts, parts))


def _fields(parts: list[str]) -> dict[str, Field]:
    """Of those that are one sound field."""
    fields: dict[str, Field] = {}
    start = 0
    while batch := parts[start : start + _PARTS_AT_ONCE]:
        found = list(yaml.read_fields(batch))
        fields.update(zip(batch, found, strict=False))
        start += min(len(found) + 1, len(batch))
    return fields


def _documents(parts: list[str], fields: Mapping[str, Field]) -> tuple[Written, ...] | None:
    if len(parts) >= yaml.MAX_DOCUMENTS:
        return None
    documents: list[Written] = []
    line, length, mapping = 1, 0, None
    for part in parts:
        if part not in fields:
            if not _OPENING.fullmatch(part):
                return None
            line, mapping = line + part.count("\n") + 1, None
            continue
        if mapping is None:
            length, mapping = 0, SharedFields()
            mapping.lines = {}
            documents.append(Written(mapping, line, False))
        key, value, height = fields[part]
        if key in mapping or (length := length + len(part)) > _LONGEST:
            return None
        mapping[key], mapping.lines[key] = value, line
        line += height
    return tuple(documents)
