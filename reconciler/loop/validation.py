"""Checks files as they are on disk, with no git, state or settings needed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from reconciler.errors import ReconcilerError
from reconciler.spec.desired import Blob, Problem
from reconciler.spec.loading import document_paths, load

_NEVER_DESIRED = (".git", ".venv", "node_modules", "__pycache__")


def _files_under(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = [name for name in folders if name not in _NEVER_DESIRED]
        yield from (Path(folder, name) for name in names)


class _Disk(Mapping[str, Blob]):
    """The files under a folder, listed only if a run's `files` asks."""

    def __init__(self, top: Path) -> None:
        self._top = top

    @cached_property
    def _files(self) -> dict[str, Blob]:
        return {path.relative_to(self._top).as_posix(): Blob("") for path in _files_under(self._top)}

    def __getitem__(self, path: str) -> Blob:
        return self._files[path]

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


def validate(paths: Sequence[Path]) -> list[Problem]:
    """The files are checked together, as one deployment. Problems name them as seen from the current folder."""
    if missing := [str(path) for path in paths if not path.exists()]:
        raise ReconcilerError(f"there is no {', '.join(missing)}; name the files or folders to check")
    chosen = [Path(os.path.abspath(path)) for path in paths]
    folder = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in chosen]))
    top = _top_of(folder)
    found = {file.relative_to(top).as_posix() for path in chosen for file in _files_under(path)}
    named = {path.relative_to(top).as_posix() for path in chosen if not path.is_dir()}
    contents = {name: (top / name).read_bytes() for name in {*document_paths(found, "."), *named}}
    loaded = load(contents, _Disk(top), folder.relative_to(top).as_posix(), need_settings=False)
    return [problem._replace(file=_as_seen(top / problem.file)) for problem in loaded.problems]


def _as_seen(path: Path) -> str:
    return path.relative_to(Path.cwd()).as_posix() if path.is_relative_to(Path.cwd()) else str(path)
