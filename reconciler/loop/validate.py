"""Checks files as they are on disk, with no git, state or settings needed."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from reconciler.backends.registry import find_facts
from reconciler.errors import ReconcilerError
from reconciler.spec.desired import Blob, Problem
from reconciler.spec.includes import included_by
from reconciler.spec.loading import document_paths, linked_folder, load
from reconciler.spec.parse.yaml import read

if TYPE_CHECKING:
    from reconciler.source.repository import Repository

_NEVER_DESIRED = (".git", ".venv", "node_modules", "__pycache__")


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name not in _NEVER_DESIRED]
        yield from (Path(folder, name) for name in names)


class _Disk(Mapping[str, Blob]):
    """The files under a folder, listed only if a folder is asked about, and what git holds but has not checked out."""

    def __init__(self, top: Path) -> None:
        self._top = top

    @cached_property
    def _repository(self) -> "Repository":
        from reconciler.source.repository import Repository

        return Repository(self._top / ".git", self._top)

    @cached_property
    def _not_checked_out(self) -> Mapping[str, Blob]:
        if any((self._top / sign).exists() for sign in (".gitmodules", ".git/info/sparse-checkout")):
            with suppress(ReconcilerError):  # there may be no git
                return self._repository.not_checked_out()
        return {}

    @cached_property
    def _files(self) -> dict[str, Blob]:
        found = {path.relative_to(self._top).as_posix(): Blob("") for path in _files_under(self._top)}
        return {**found, **self._not_checked_out}

    def __getitem__(self, path: str) -> Blob:
        file = os.path.join(self._top, path)
        is_file = os.path.islink(file) or os.path.isfile(file)
        # To git, nothing lies beyond a link.
        if is_file and not path.startswith(("/", "../")) and not self._passes_a_link(path):
            return Blob("")
        return self._not_checked_out[path]

    def _passes_a_link(self, path: str) -> bool:
        return any((self._top / folder).is_symlink() for folder in Path(path).parents[:-1])

    def is_ignored(self, path: str) -> bool:
        with suppress(ReconcilerError):
            return self._repository.is_ignored(path)
        return False

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def _top_of(folder: Path) -> Path:
    """The top of the repository, or without one the furthest that `files` could be expected to reach."""
    for parent in (folder, *folder.parents):
        if (parent / ".git").exists():
            return parent
    if folder.is_relative_to(Path.cwd()):
        return Path.cwd()
    return folder.parent if folder.name == "desired" else folder


def desired_folder(repo: str, path: str) -> Path:
    """`path` in the folder given, or else at the top of the repository that this is somewhere in."""
    start = Path(os.path.abspath(os.path.expanduser(repo)))
    return Path(os.path.abspath(start / path if (start / path).exists() else _top_of(start) / path))


def validate(paths: Sequence[Path], desired: Path, state: str | None = None) -> list[Problem]:
    """The files are checked together, and with the rest of the desired folder if they are part of it.

    Problems name them as seen from the current folder.
    """
    chosen = [Path(os.path.abspath(path)) for path in paths or [desired]]
    if missing := [_as_seen(path) for path in chosen if not path.exists()]:
        advice = f"{'' if paths else 'run `reconciler init`, or '}name the files or folders to check"
        raise ReconcilerError(f"there is no {', '.join(missing)}; {advice}")
    outside = [path for path in chosen if desired not in path.parents]
    is_part = not outside or (desired not in outside and _are_included(outside, desired))
    beside = [desired] if is_part else []
    folder = desired if is_part else Path(os.path.commonpath([one if one.is_dir() else one.parent for one in chosen]))
    top = _top_of(folder)
    asked, disk = _documents_in(chosen, top), _Disk(top)
    contents = _contents(asked | _documents_in(beside, top), top)
    loaded = load(
        contents,
        disk,
        folder.relative_to(top).as_posix(),
        find_facts=find_facts,
        need_settings=False,
        read_more=lambda names: _contents((name for name in names if (top / name).exists()), top),
        is_ignored=disk.is_ignored,
        state=state,
    )
    others = {*contents, *loaded.included} if is_part else set()
    shown = [one for one in loaded.problems if one.file not in others or _concerns(one, asked)]
    shown += [linked_folder(link.relative_to(top).as_posix()) for path in chosen for link in _linked_folders(path)]
    return [problem._replace(file=_as_seen(top / problem.file)) for problem in shown]


def _contents(names: Iterable[str], top: Path) -> dict[str, bytes]:
    return {name: (top / name).read_bytes() for name in names}


def _are_included(paths: Sequence[Path], desired: Path) -> bool:
    top = _top_of(desired)
    if not desired.is_dir() or not all(path.is_relative_to(top) for path in paths):
        return False
    files = [read(name, content) for name, content in _contents(_documents_in([desired], top), top).items()]
    asked = _documents_in(paths, top)
    return bool(asked) and asked == set(included_by(files, asked))


def _documents_in(paths: Sequence[Path], top: Path) -> set[str]:
    """A file that is named is one whatever its extension."""
    found = {file.relative_to(top).as_posix() for path in paths for file in _files_under(path)}
    return {*document_paths(found, "."), *(path.relative_to(top).as_posix() for path in paths if not path.is_dir())}


def _concerns(problem: Problem, files: set[str]) -> bool:
    """A clash or a cycle is reported in just one of the files that it involves."""
    return problem.file in files or problem.code == "cycle" or any(f"{file}:" in problem.message for file in files)


def _linked_folders(path: Path) -> Iterator[Path]:
    for folder, folders, _ in os.walk(path):
        folders[:] = [name for name in folders if name not in _NEVER_DESIRED]
        links = (link for name in folders if (link := Path(folder, name)).is_symlink())
        yield from (link for link in links if document_paths(map(str, _files_under(link)), "."))


def _as_seen(path: Path) -> str:
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else str(path)
