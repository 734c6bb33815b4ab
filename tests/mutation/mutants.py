"""mutmut's mutants, each as an edit to the text of one function."""

import ast
import hashlib
import importlib
import json
from collections import Counter
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import libcst
from mutmut.mutation.file_mutation import create_mutations


class Mutant(NamedTuple):
    path: str
    function: str  # `name` or `Class.name`
    start: int  # offsets in the file's text
    end: int
    replacement: str
    key: str = ""  # stays the same when other lines of the file change

    def lines(self, text):
        return range(text.count("\n", 0, self.start) + 1, text.count("\n", 0, self.end) + 2)

    def change(self, text):
        """The text that differs, with a little on either side."""
        start, end = text.rfind("\n", 0, self.start) + 1, text.find("\n", self.end)
        before = " ".join(text[start:end].split())
        after = " ".join((text[start : self.start] + self.replacement + text[self.end : end]).split())
        left = _common(before, after)
        right = _common(before[left:][::-1], after[left:][::-1])
        old, new = before[left : len(before) - right], after[left : len(after) - right]
        return f"{before[:left][-36:]}«{old}→{new}»{before[len(before) - right :][:16]}"


def _common(one, other):
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def mutants_of(path, cache):
    text = path.read_text()
    saved = cache / hashlib.sha256(f"{version('mutmut')} {path} {text}".encode()).hexdigest()
    if not saved.exists():
        saved.write_text(json.dumps(list(_generate(str(path), text))))
    return [Mutant(*fields) for fields in json.loads(saved.read_text())]


def _generate(path, text):
    module, mutations, _, _ = create_mutations(path, text)
    names = {one: one.name.value for one in module.body if isinstance(one, libcst.FunctionDef)}
    for owner in (one for one in module.body if isinstance(one, libcst.ClassDef)):
        methods = (one for one in owner.body.body if isinstance(one, libcst.FunctionDef))
        names |= {one: f"{owner.name.value}.{one.name.value}" for one in methods}
    offsets, seen = [0, 0], Counter()
    for line in text.splitlines(keepends=True):
        offsets.append(offsets[-1] + len(line))
    for mutation in mutations:
        if name := names.get(mutation.contained_by_top_level_function):
            span, node = mutation.source_span, mutation.mutated_node
            start, end = offsets[span.start_line] + span.start_column, offsets[span.end_line] + span.end_column
            code = module.code_for_node(node)
            if isinstance(node, libcst.Match):
                code = code[code.index("match ") :].rstrip().replace("\n", "\n" + " " * span.start_column)
            mutant = Mutant(path, name, start, end, code)
            key = f"{path} {name} {mutant.change(text)}"
            seen[key] += 1
            yield mutant._replace(key=f"{key} {seen[key]}")


class Source:
    """A module under test, whose functions can be swapped for their mutants in place."""

    def __init__(self, path):
        self.text = Path(path).read_text()
        self.module = importlib.import_module(path.removesuffix(".py").replace("/", "."))
        self._statements, self._functions = {}, {}
        tree = ast.parse(self.text)
        for owner in [tree, *(one for one in tree.body if isinstance(one, ast.ClassDef))]:
            for one in (one for one in owner.body if isinstance(one, ast.FunctionDef)):
                self._functions[one.name if owner is tree else f"{owner.name}.{one.name}"] = one
        for node in (one for one in ast.walk(tree) if isinstance(one, ast.stmt)):
            lines = range(node.lineno, node.end_lineno + 1)
            if isinstance(node, ast.FunctionDef) or not hasattr(node, "body"):
                self._statements |= dict.fromkeys(lines, lines)
            else:
                head = range(node.lineno, max(node.body[0].lineno, node.lineno + 1))
                self._statements |= dict.fromkeys(head, head)

    def lines_of(self, mutant):
        """A test that runs none of these cannot notice the mutant."""
        return {line for one in mutant.lines(self.text) for line in self._statements.get(one, [one])}

    def function_text(self, mutant):
        node = self._functions[mutant.function]
        changed = self.text[: mutant.start] + mutant.replacement + self.text[mutant.end :]
        lines = changed.splitlines()
        body = lines[node.lineno - 1 : node.end_lineno + len(lines) - self.text.count("\n")]
        return "\n".join(["class Owner:", *body] if node.col_offset else body)

    @contextmanager
    def mutated(self, mutant):
        scope, target = {}, self.module
        text = "from __future__ import annotations\n" + self.function_text(mutant)
        exec(compile(text, mutant.path, "exec"), vars(self.module), scope)
        for name in mutant.function.split("."):
            target = getattr(target, name)
        target, changed = getattr(target, "__func__", target), scope.get(name) or vars(scope["Owner"])[name]
        original = {part: getattr(target, part) for part in ("__code__", "__defaults__", "__kwdefaults__")}
        for part in original:
            setattr(target, part, getattr(changed, part))
        yield
        for part, value in original.items():
            setattr(target, part, value)
