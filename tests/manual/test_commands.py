"""Every command line in the manual goes through the real parser, and the reference has every option."""

import re
import shlex
from contextlib import suppress

import click
import pytest

from reconciler.cli import cli
from tests.manual.pages import DOCS, blocks, code_spans, each_page

GROUP = click.Context(cli)
COMMANDS = {name: cli.get_command(GROUP, name) for name in cli.list_commands(GROUP)}


def parse(line):
    name, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
    COMMANDS[name].make_context(name, arguments).close()


def spellings(command):
    options = (one for one in command.params if isinstance(one, click.Option) and not one.hidden)
    return [{*option.opts, *option.secondary_opts} for option in options]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def lines_in_blocks(page):
    text = "".join(text for language, text in blocks(page) if language in ("sh", "console", "text"))
    return re.findall(r"(?:^|[ /])reconciler (.*)", text, re.MULTILINE)


@each_page(having=lines_in_blocks)
def test_each_line_in_a_block_is_a_whole_command(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "reviewed.json").touch()  # the parser wants a saved plan to be there
    for line in lines_in_blocks(page):
        parse(line)


@each_page(having=code_spans)
def test_each_command_in_a_sentence_is_real_though_it_may_lack_its_arguments(page):
    for span in code_spans(page):
        name, *_ = words = span.removeprefix("reconciler ").split()
        if span.startswith("reconciler ") and name != "COMMAND":
            with suppress(click.MissingParameter):
                parse(" ".join(words))
        elif name in COMMANDS:
            assert flags_in(span) <= set().union(*spellings(COMMANDS[name])), span


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_each_option_in_the_commands_section_or_among_the_common_ones(name):
    reference = (DOCS / "reference/commands.md").read_text()
    common, own = (
        flags_in(re.search(rf"^#+ {heading}\n(.*?)^#", reference, re.MULTILINE | re.DOTALL)[1])
        for heading in ("Common options", f"`{name}`")
    )
    assert [option for option in spellings(COMMANDS[name]) if not option & (common | own)] == []


def test_the_reference_has_no_option_that_no_command_has():
    options = (option for command in COMMANDS.values() for option in command.params)
    real = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
    assert flags_in((DOCS / "reference/commands.md").read_text()) - real == {"--help"}
