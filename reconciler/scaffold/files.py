"""A file to be written, and the templates that make them."""

import json
import re
import shlex
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from reconciler.errors import ReconcilerError
from reconciler.spec.fields.texts import VARIABLE

if TYPE_CHECKING:
    from jinja2 import Environment


@dataclass(frozen=True, slots=True)
class GeneratedFile:
    path: str  # relative, with forward slashes
    content: str
    executable: bool = False


def render(template: str, **values: object) -> str:
    return _templates().get_template(f"{template}.j2").render(values)


def one_line(what: str, value: str) -> str:
    """Crontabs and unit files have no way to quote a line break."""
    if not value.isprintable():
        raise ReconcilerError(f"{what} holds a line break or a control character; take that out")
    return value


def variable_name(name: str) -> str:
    if not VARIABLE.fullmatch(name):
        raise ReconcilerError(f"{name!r} cannot name an environment variable; use letters, digits and underscores")
    return name


def without_credentials(what: str, location: str) -> str:
    """Over HTTP even a user name alone may be a token."""
    if re.search(r"https?://[^/]*@|://[^/:]*:[^/]*@", location, re.IGNORECASE):
        raise ReconcilerError(
            f"{what} holds credentials, which would be saved in clear text; "
            "leave them out, and use a git credential helper or an SSH key"
        )
    return location


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    # Angle brackets, as GitHub's own expressions use Jinja's usual braces.
    environment = Environment(
        loader=PackageLoader("reconciler.scaffold"),
        variable_start_string="<<",
        variable_end_string=">>",
        block_start_string="<%",
        block_end_string="%>",
        comment_start_string="<#",
        comment_end_string="#>",
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(shell=shlex.quote, yaml=lambda text: json.dumps(text, ensure_ascii=False))
    return environment
