"""The first guide is followed word for word, in an empty repository."""

import os
import re
import shlex

from tests.manual.pages import DOCS, blocks
from tests.testbed.project import Project, git


def pattern(shown):
    """`...` stands for any lines, a commit's id for any other, and `my-laptop` for this machine."""
    lines = shown.replace("my-laptop", os.uname().nodename).splitlines(keepends=True)
    exact = "".join(r"(?:.*\n)*" if line == "...\n" else re.escape(line) for line in lines)
    return re.sub(r"\b[0-9a-f]{7}\b", "[0-9a-f]{7}", exact)


def test_each_command_prints_what_the_page_shows(tmp_path):
    project = Project(tmp_path)
    for language, text in blocks(DOCS / "guides/first-task.md"):
        if language == "yaml":
            project.write_text(text.splitlines()[0].removeprefix("# "), text)
            continue
        for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", text, re.MULTILINE):
            program, *arguments = shlex.split(line)
            printed = git(project.repo, *arguments) if program == "git" else project.run(*arguments).stdout
            assert re.fullmatch(pattern(shown), printed), f"$ {line}\n{printed}"
    assert (project.repo / "count-outputs/numbers.txt").read_text() == "1\n2\n3\n4\n5\n"
