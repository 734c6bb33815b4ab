"""A run's `files` and local `repos`, looked up in the commit."""

import posixpath
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from reconciler.spec.checks.unsupported import not_supported
from reconciler.spec.desired import Blob, JobFile
from reconciler.spec.fields.base import Where, did_you_mean, shown
from reconciler.spec.parse.documents import Finding
from reconciler.spec.runs import Run


class Tree:
    """The files of a commit. Listing them can be slow, so it waits for the first question."""

    def __init__(self, blobs: Mapping[str, Blob], is_ignored: Callable[[str], bool] = lambda path: False) -> None:
        self.blobs = blobs
        self.is_ignored = is_ignored  # on disk, there are also files that git will never hold
        # Every path that some run's `files` takes.
        self.carried: set[str] = set()

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(self.blobs)

    @cached_property
    def _names(self) -> set[str]:
        return set("/".join(self.blobs).split("/"))

    def may_hold(self, path: str) -> bool:
        """Whether any file or folder, wherever it is, has the name that this path ends in."""
        return path.rpartition("/")[2] in self._names

    def has_any_name(self, names: Iterable[str]) -> bool:
        return not self._names.isdisjoint(names)

    def under(self, folder: str) -> list[str]:
        if folder == ".":
            return self._paths
        # "0" is the character after "/".
        return self._paths[bisect_left(self._paths, folder + "/") : bisect_left(self._paths, folder + "0")]

    def holds(self, path: str) -> bool:
        return path in self.blobs or bool(self.under(path)) or self.submodule_at(path) is not None

    def submodule_at(self, path: str) -> Blob | None:
        """The one that is this path, or has it inside."""
        while path and path not in self.blobs:
            path = path.rpartition("/")[0]
        return self.blobs[path] if path and self.blobs[path].kind == "submodule" else None

    def copies(self, source: str, destination: str) -> dict[str, Blob]:
        """A submodule is listed only if the entry has nothing else. Were it always, finished tasks would run again."""
        if submodule := self.submodule_at(source):
            return {posixpath.join(destination, posixpath.basename(source)): submodule}
        if source in self.blobs:
            self.carried.add(source)
            into_folder = posixpath.basename(destination) in ("", ".", "..") or destination == "~"
            path = posixpath.join(destination, posixpath.basename(source)) if into_folder else destination
            return {path: self.blobs[source]}
        paths = [path for path in self.under(source) if self.blobs[path].kind != "submodule"] or self.under(source)
        self.carried.update(paths)
        start = 0 if source == "." else len(source) + 1
        return {posixpath.join(destination, path[start:]): self.blobs[path] for path in paths}


def repository_path(file: str, local_path: str) -> str:
    """Where a path that is relative to a YAML file lies in the repository."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(file), local_path))


def _leaves(path: str) -> bool:
    return path.partition("/")[0] == ".."


def _missing(tree: Tree, where: Where, written: str, path: str) -> Finding:
    if tree.holds(posixpath.normpath(written)):
        advice = "paths are relative to the YAML file, not to the repository"
    elif "\\" in written:
        advice = "separate folders with `/`"
    else:
        folder, name = posixpath.split(path)
        beside = [posixpath.basename(other) for other in tree.under(folder or ".")[:200]]
        advice = did_you_mean(name, set(beside) - {name}, "commit it, or correct the path")
    return Finding(where, f"{shown(path)} is not in the repository; {advice}", "unknown-reference")


def resolve_files(run: Run, file: str, tree: Tree) -> tuple[tuple[JobFile, ...], list[Finding]]:
    """Where two entries give one destination, the later wins."""
    if not (run.files or run.repos):
        return (), []
    copies: dict[str, Blob] = {}
    findings = []
    for index, entry in enumerate(run.files):
        where, path = ("files", index), repository_path(file, entry.local_path)
        if entry.local_path.startswith(("/", "~")):
            findings.append(not_supported(where, "only files in the commit can be copied; give a relative path"))
        elif _leaves(path):
            message = f"{shown(entry.local_path)} is outside the repository; move it in and commit it"
            findings.append(Finding(where, message, "unknown-reference"))
        elif found := tree.copies(path, entry.path):
            copies |= found
        else:
            findings.append(_missing(tree, where, entry.local_path, path))
    for index, repo in enumerate(run.repos):
        if repo.local_path is None:
            continue
        where, path = ("repos", index), repository_path(file, repo.local_path)
        if repo.local_path.startswith(("/", "~")) or _leaves(path):
            findings.append(not_supported(where, "a local path must be in this repository; give a `url`"))
        elif path != "." and not tree.holds(path):
            findings.append(_missing(tree, where, repo.local_path, path))
    return tuple(JobFile(*item) for item in sorted(copies.items())), findings
