"""From a command's options to a repository, its commits' documents, and the state they name."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reconciler.errors import ReconcilerError
from reconciler.loop.connections import Connections
from reconciler.loop.home import cache_folder, home_folder
from reconciler.source.objects import Reader
from reconciler.source.repository import Repository
from reconciler.spec.desired import Blob, Desired
from reconciler.spec.loading import Loaded, document_paths, load, load_snapshot
from reconciler.spec.settings import Settings
from reconciler.state import Database, StatePlace

# How far back to look for settings that still say where the state is.
_COMMITS_SEARCHED = 20


@dataclass(frozen=True)
class Workspace:
    repo: str = "."
    ref: str = "HEAD"
    path: str = "desired"
    state: str | None = None

    @cached_property
    def repository(self) -> Repository:
        return Repository.open(self.repo, cache_folder())

    @cached_property
    def folder(self) -> str:
        """The desired folder, from the top of the repository."""
        path, top = Path(self.path), self.repository.worktree
        if path.is_absolute() and top and path.resolve().is_relative_to(top.resolve()):
            return path.resolve().relative_to(top.resolve()).as_posix()
        return posixpath.normpath(self.path)

    @cached_property
    def _loaded(self) -> dict[str, Loaded]:
        return {}

    @cached_property
    def _connections(self) -> dict[tuple[str, StatePlace], Connections]:
        return {}

    def read(self, commit: str) -> Loaded:
        if commit not in self._loaded:
            self._loaded[commit] = self._load(self.repository.tree(commit), self.repository.read, commit)
        return self._loaded[commit]

    def read_working_tree(self) -> Loaded:
        commit = ""
        with suppress(ReconcilerError):  # there may be no commit yet
            commit = self.repository.resolve(self.ref)
        return self._load(*self.repository.working_tree(), commit)

    def _load(self, tree: Mapping[str, Blob], read: Reader, commit: str) -> Loaded:
        paths = {path: _link_target(tree, read, path) for path in document_paths(tree, self.folder)}
        contents = read({tree[target].id for target in paths.values()})
        return load({path: contents[tree[target].id] for path, target in paths.items()}, tree, self.folder, commit)

    def place(self, settings: Settings, location: str | None = None) -> StatePlace:
        repository = self.repository
        # A bare repository with no origin, as in its own hook, is the origin.
        origin = repository.origin_url or (None if repository.worktree else str(repository.git_dir))
        location = location or self.state or settings.state or "local"
        return StatePlace(location, settings.name, home_folder() / settings.name, origin, repository.git_dir)

    def places(self, commit: str) -> Iterator[StatePlace]:
        """Where this commit says the state is, and then where the commits before it did."""
        seen = set()
        for back in range(_COMMITS_SEARCHED):
            try:
                settings = self.read(self.repository.resolve(f"{commit}~{back}") if back else commit).settings
            except ReconcilerError:
                return
            if settings and (place := self.place(settings)) not in seen:
                seen.add(place)
                yield place

    def last_good(self, database: Database) -> Desired | None:
        """From git if the commit is still there, since the stored copy leaves out credentials written in it."""
        snapshot = database.last_good_spec()
        if snapshot is None:
            return None
        with suppress(ReconcilerError):
            if desired := self.read(database.applied_commit() or "").desired:
                return desired
        return load_snapshot(snapshot)

    def connect(self, desired: Desired, place: StatePlace) -> Connections:
        if (desired.commit, place) not in self._connections:
            self._connections[desired.commit, place] = Connections(desired, self.repository, place, cache_folder())
        return self._connections[desired.commit, place]


def _link_target(tree: Mapping[str, Blob], read: Reader, path: str) -> str:
    """A YAML file may be a link to another file of the repository."""
    target = path
    for _ in range(8):
        blob = tree.get(target)
        if blob is None:
            break
        if blob.kind != "symlink":
            return target
        target = posixpath.normpath(
            posixpath.join(posixpath.dirname(target), read([blob.id])[blob.id].decode(errors="replace"))
        )
    raise ReconcilerError(f"{path}:1: error: it is a link that leads to no file of the repository")
