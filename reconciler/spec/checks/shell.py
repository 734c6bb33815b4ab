"""A rough reading of shell commands, good enough for hints. What it cannot follow, it leaves out."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?[ \t]*(['\"]?)(\w+)\1([^\n]*)\n.*?(?:^[ \t]*\2$|\Z)", re.DOTALL | re.MULTILINE)
_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | (?P<output>[0-9&]?>>?&?)
      | (?P<separator>\|\||&&|[;|&()\n`])
      | (?P<word>(?:\$\{\{[^{}]*\}\}|'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s;|&()<>`'"\\])+)""",
    re.VERBOSE | re.DOTALL,
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_OPENERS = frozenset({"{", "!", "if", "elif", "then", "else", "while", "until", "do", "exec", "time", "nohup", "env"})
_LONGEST = 20_000  # characters of a command that are read


class Call(NamedTuple):
    """One program and its arguments, without quotes."""

    words: tuple[str, ...]
    outputs: tuple[str, ...]  # where `>` sends it
    may_fail: bool  # `||` follows it
    program: str  # the first word, without its folder


def has_only_written_words(text: str) -> bool:
    """Whether each word of its calls stands in the text as it is, with nothing cut off or taken out."""
    return len(text) <= _LONGEST and not ("'" in text or '"' in text or "<<" in text)


@lru_cache(maxsize=1024)  # most runs begin with the same few commands
def calls_in(command: str) -> tuple[Call, ...]:
    return tuple(_calls_in(command))


def _calls_in(command: str) -> Iterator[Call]:
    text = command[:_LONGEST]
    text = (_HERE_DOCUMENT.sub(r"\3", text) if "<<" in text else text).replace("\\\n", " ")
    words: list[str] = []
    outputs: list[str] = []
    previous = None
    for token in _TOKEN.finditer(text + "\n"):
        if token.lastgroup == "separator":
            if words or outputs:
                yield Call(tuple(words), tuple(outputs), token[0] == "||", words[0].rpartition("/")[2] if words else "")
            words, outputs = [], []
        elif token.lastgroup == "word":
            word = token[0].replace("'", "").replace('"', "")
            if previous == "output":
                outputs.append(word)
            elif words or not (word in _OPENERS or _ASSIGNMENT.match(word)):
                words.append(word)
        previous = token.lastgroup
