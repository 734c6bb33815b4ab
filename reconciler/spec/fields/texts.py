"""Text with a shape of its own: names, paths, addresses, tags and environments."""

import ipaddress
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from reconciler.spec.fields.base import Invalid, WrittenMapping, is_scalar, shown

NAME = re.compile(r"[a-z][a-z0-9-]{1,40}")
NAME_RULE = "2 to 41 lower-case letters, digits and `-`, starting with a letter"
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def matching(pattern: str, expected: str) -> Callable[[str], str]:
    @lru_cache(maxsize=256)
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {expected}, not {shown(text)}")
        return text

    return check


@lru_cache(maxsize=1024)
def _word(text: str) -> str:
    if not re.fullmatch(r"[^\s,]+", word := text.strip()):
        if "${{" in text:
            raise ValueError("`${{ }}` is not filled in here; write the name itself")
        raise ValueError(f"{shown(text)} is not one name; write it with no space, or several as a list, as in `[a, b]`")
    return word


def _absolute_path(text: str) -> str:
    if not text.startswith("/") or ".." in text.split("/"):
        raise ValueError(f"expected an absolute path without `..`, not {shown(text)}")
    return posixpath.normpath("/" + text.lstrip("/"))


def _job_path(text: str) -> str:
    if not text:
        raise ValueError("the path is empty; write `.` for the working directory")
    if re.match(r"~[^/]", text):
        raise ValueError("`~user` is not supported; write `~/` or an absolute path")
    return text


def _output_path(text: str) -> str:
    if text.startswith(("/", "~")) or ".." in text.split("/"):
        raise ValueError(f"{shown(text)} may lead out of the working folder; write a relative path without `..`")
    if (path := posixpath.normpath(text)) == ".":
        raise ValueError("the working folder also holds the code and the inputs; name the files or folders in it")
    if "*" in text or "?" in text:
        raise ValueError(f"{shown(text)} is a pattern; have the task write those files to a folder, and name that")
    if "${{" in text:
        raise ValueError("`${{ }}` is not filled in here; each task has outputs of its own, so write a fixed path")
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("a path has no line break or control character; write several as a list, as in `[a, b]`")
    return path


def _hostname(text: str) -> str:
    if "@" in text:
        raise ValueError("a hostname has no `@`; give the user as `user`")
    if text.count(":") == 1:
        raise ValueError("a hostname has no port or scheme; give the port as `port`")
    return matching(r"[\w:][\w.:%-]*", "a hostname or an IP address")(text.strip())


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise ValueError(f"expected a network such as 10.0.0.0/24, not {shown(text)}") from None


def _private_address(text: str) -> str:
    try:
        address = ipaddress.ip_address(text.strip())
    except ValueError:
        raise ValueError(f"expected an IP address such as 10.0.0.5, not {shown(text)}") from None
    if address.is_global:
        raise ValueError(f"{address} is a public address; give the one on the hosts' private network")
    return str(address)


def _private_network(text: str) -> str:
    _private_address(text.partition("/")[0])
    return text


def _tags(tags: dict[str, str]) -> dict[str, str]:
    for key, value in tags.items():
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,60}", key):
            raise Invalid("a tag's key is 1 to 60 letters, digits, `_` and `-`", key)
        if not re.fullmatch(r"[A-Za-z0-9 .:/=_+@-]{0,256}", value):
            raise Invalid("a tag's value is up to 256 letters, digits, spaces and `.:/=_-+@`", key)
    return tags


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


# Any part of an entry may be a secret, so no message about `env` quotes one.
def _env_from_mapping(mapping: dict[object, object]) -> Iterator[tuple[str, str | None]]:
    for key, value in mapping.items():
        name = str(key)
        if not re.fullmatch(r"[^\s=]+", name):
            raise Invalid("write `NAME: value` in a mapping, or `- NAME=value` in a list", name)
        if value is None and isinstance(mapping, WrittenMapping):
            raise Invalid(
                'a variable has no value; write "" for an empty one, or make `env` a list, '
                "where a bare name is read from the environment of `apply`",
                name,
            )
        if value is not None and not is_scalar(value):
            raise Invalid("a variable's value is text; put it in quotes", name)
        yield name, None if value is None else _as_text(value)


def _env_from_list(entries: list[object]) -> Iterator[tuple[str, str | None]]:
    seen = set()
    for index, entry in enumerate(entries):
        name, equals, value = entry.partition("=") if isinstance(entry, str) else ("", "", "")
        if not VARIABLE.fullmatch(name):
            raise Invalid(
                "write `NAME=value` or `NAME`, where a name has letters, digits and `_` and starts with no digit; "
                "put the entry in quotes if it holds `: `",
                index,
            )
        if name in seen:
            raise Invalid(f"{name} is set twice; remove one", index)
        seen.add(name)
        yield name, value if equals else None


def _env(value: object) -> object:
    if isinstance(value, dict):
        return dict(_env_from_mapping(value))
    if value is None:
        return None
    return dict(_env_from_list(list(value) if isinstance(value, list | tuple) else [value]))


_ENTRY = {"type": "string", "pattern": f"^{VARIABLE.pattern}(=|$)"}
_ENV_SCHEMA = {
    "anyOf": [
        {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}},
        {"type": "array", "items": _ENTRY},
        _ENTRY,
    ]
}

# The loader holds documents to the rule for names, which leaves the planner free to make up longer ones.
Name = Annotated[str, WithJsonSchema({"type": "string", "pattern": f"^{NAME.pattern}$"})]
GroupName = Annotated[
    str, AfterValidator(matching(r"[a-z0-9][a-z0-9-]{0,39}", "up to 40 lower-case letters, digits and `-`"))
]
Word = Annotated[str, AfterValidator(_word)]
BackendName = Annotated[Word, AfterValidator(lambda name: name.lower())]
PlaceName = BackendName  # a region or a zone, which the clouds spell in lower case
Image = Annotated[str, AfterValidator(matching(r"[^\s-]\S*", "an image such as ubuntu:24.04"))]
AbsolutePath = Annotated[str, AfterValidator(_absolute_path)]
JobPath = Annotated[str, AfterValidator(_job_path)]
OutputPath = Annotated[str, AfterValidator(_output_path)]
Hostname = Annotated[str, AfterValidator(_hostname)]
Login = Annotated[str, AfterValidator(matching(r"[^\s-]\S*", "a user name"))]
Network = Annotated[str, AfterValidator(_network)]
PrivateNetwork = Annotated[Network, AfterValidator(_private_network)]
PrivateAddress = Annotated[str, AfterValidator(_private_address)]
Tags = Annotated[dict[str, str], AfterValidator(_tags)]
# None: taken from the environment of `apply`.
Env = Annotated[dict[str, str | None], BeforeValidator(_env), WithJsonSchema(_ENV_SCHEMA)]


def slug(text: str) -> str:
    """In the letters that a name may have."""
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return re.sub(r"[^a-z0-9]+", "-", unaccented.lower()).strip("-")


Owner = Annotated[
    str,
    AfterValidator(str.strip),
    AfterValidator(matching(r"[^\x00-\x1f\x7f]{1,100}", "a name of 1 to 100 characters")),
]


def owner_key(owner: str) -> str:
    """What owners are compared and counted by. Neither letter case nor how an accent is encoded tells them apart."""
    return (owner if owner.isascii() else unicodedata.normalize("NFKC", owner)).casefold()


def owner_spellings(owners: Iterable[str]) -> dict[str, str]:
    """By key, the one that is shown: the first in order."""
    return {owner_key(owner): owner for owner in sorted(set(owners), reverse=True)}
