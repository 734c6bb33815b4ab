"""The manual's pages, and their parts."""

import re
from textwrap import dedent

import pytest

from tests.testbed.project import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def each_page(having=None):
    return pytest.mark.parametrize("page", [*filter(having, PAGES)], ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page):
    """The language and the text of each, in order."""
    return [(language, dedent(text)) for language, text in _BLOCK.findall(page.read_text())]


def prose(page):
    return _BLOCK.sub("", page.read_text())


def code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
