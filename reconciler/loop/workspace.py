"""From a command's options to a repository, its commits' documents, and the state they name."""

import posixpath
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from reconciler.backends.registry import find_facts
from reconciler.background import in_background
from reconciler.core.admission.guards import Overrides
from reconciler.core.model.records import Deployment
from reconciler.errors import ReconcilerError
from reconciler.git.ids import is_whole_id
from reconciler.loop.admission import BrokenCommit, Proposal, describe_errors
from reconciler.loop.document_cache import DocumentCache
from reconciler.loop.home import cache_folder, home_folder
from reconciler.loop.live_adapters import LiveAdapters
from reconciler.loop.secrets import Secrets, read_from_git
from reconciler.source.objects import Reader
from reconciler.source.repository import Repository
from reconciler.source.snapshots import Snapshot
from reconciler.spec.desired import Blob, Desired
from reconciler.spec.loaded import Loaded
from reconciler.spec.settings import Settings
from reconciler.state import Database, StateAddress

# How far back to look for settings that still say where the state is.
_COMMITS_SEARCHED = 20
_ANCESTORS_NOTED = 100
# The state's note of the settings and hosts that a `try` used, while no commit is applied.
TRIED_SPEC = "tried_spec"


@dataclass(frozen=True)
class Workspace:
    repo: str = "."
    ref: str = "HEAD"
    path: str = "desired"
    state: str | None = None
    fetches: bool = False  # the command fetches by itself, so opening a URL does not

    @cached_property
    def repository(self) -> Repository:
        return Repository.open(self.repo, cache_folder(), update=not self.fetches)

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
    def _applied(self) -> dict[str, Desired]:
        return {}

    @cached_property
    def _adapters(self) -> dict[tuple[object, ...], LiveAdapters]:
        return {}

    @cached_property
    def _secrets(self) -> dict[tuple[str, ...], Secrets]:
        return {}

    def read(self, commit: str) -> Loaded:
        if commit not in self._loaded:
            self._loaded[commit] = self._read(commit)
        return self._loaded[commit]

    def _read(self, commit: str) -> Loaded:
        cache = DocumentCache(cache_folder(), commit, self.folder, self.state) if is_whole_id(commit) else None
        if cache and (kept := cache.read()):
            return kept
        loaded = self._load(self.repository.tree(commit), self.repository.read, commit)
        if cache:
            cache.write(loaded)
        return loaded

    def uncommitted(self) -> str | None:
        """What has edits that are not committed: the desired folder, or a file that its settings include."""
        is_edited = in_background(partial(self.repository.has_uncommitted, self.folder))  # git looks at every file
        included: tuple[str, ...] = ()
        with suppress(ReconcilerError):
            included = self.read(self.repository.resolve(self.ref)).included if self.repository.worktree else ()
        if is_edited.result():
            return self.folder
        return "an included file" if included and self.repository.has_uncommitted(*included) else None

    def read_working_tree(self) -> Loaded:
        commit = ""
        with suppress(ReconcilerError):  # there may be no commit yet
            commit = self.repository.resolve(self.ref)
        return self._load(*self.repository.working_tree(), commit)

    def read_despite_errors(self, snapshot: Snapshot) -> Loaded:
        return self._load(snapshot.tree, snapshot.read, "", despite_errors=True)

    def _load(self, tree: Mapping[str, Blob], read: Reader, commit: str, despite_errors: bool = False) -> Loaded:
        # Not at the top, as a commit that is in the cache needs neither the parser nor the checks.
        from reconciler.source.links import link_target, linked_folders
        from reconciler.spec.loading import document_paths, linked_folder, load

        def documents(named: list[str]) -> dict[str, bytes]:
            paths = {path: link_target(tree, read, path) for path in named if tree[path].kind != "submodule"}
            contents = read({tree[target].id for target in paths.values()})
            return {path: contents[tree[target].id] for path, target in paths.items()}

        in_folder = documents(document_paths(tree, self.folder))
        loaded = load(
            in_folder,
            tree,
            self.folder,
            commit,
            find_facts=find_facts,
            read_more=documents,
            state=self.state,
            despite_errors=despite_errors,
        )
        unread = map(linked_folder, linked_folders(tree, read, self.folder))
        return replace(loaded, problems=(*loaded.problems, *unread))

    def propose(self, loaded: Loaded, overrides: Overrides, revive: bool, uncommitted: bool = False) -> Proposal:
        if (desired := loaded.desired) is None:
            raise BrokenCommit(describe_errors(loaded))
        ancestors = self.repository.ancestors(desired.commit, _ANCESTORS_NOTED) if desired.commit else ()
        proposal = Proposal(desired, loaded, self.repository, overrides, revive, uncommitted, self.folder, ancestors)
        if uncommitted:
            return proposal
        return replace(
            proposal,
            is_followed=self.repository.is_pushed_tip(self.ref) if revive else self.repository.follows(self.ref),
            unread_since=partial(self._unread_since, desired.commit),
            settings_in=partial(self._settings_in, desired.commit),
        )

    def _unread_since(self, commit: str, earlier: str | None) -> list[str]:
        from reconciler.source.links import unread_places

        def places(commit: str) -> set[str]:
            return unread_places(self.repository.tree(commit), self.repository.read, self.folder)

        return sorted(places(commit) - (places(earlier) if earlier and self.repository.has(earlier) else set()))

    def _settings_in(self, commit: str, folder: str) -> Settings | None:
        """Less our own files, as one folder may lie within the other."""
        from reconciler.spec.loading import document_paths

        tree = self.repository.tree(commit)
        ours = set(document_paths(tree, self.folder))
        others = {path: blob for path, blob in tree.items() if path not in ours}
        return replace(self, path=folder)._load(others, self.repository.read, commit).settings

    def state_address(self, settings: Settings, location: str | None = None) -> StateAddress:
        return self._state_address(settings.name, location or self.state or settings.state or "local")

    def _state_address(self, name: str, location: str) -> StateAddress:
        repository = self.repository
        # A bare repository with no origin, as in its own hook, is the origin.
        origin = repository.origin_url or (None if repository.worktree else str(repository.git_dir))
        return StateAddress(location, name, home_folder() / name, origin, repository.git_dir)

    def remember(self, address: StateAddress, is_applied: bool = True) -> None:
        self.repository.remember(
            f"{address.name} {address.location}", self.folder, "applied" if is_applied else "tried"
        )

    def last_state_address(self) -> StateAddress | None:
        """The state that the last pass from this checkout used."""
        return self._remembered("applied")

    def tried_state_address(self) -> StateAddress | None:
        """The one that a `try` used before anything was applied, and that perhaps no commit names yet."""
        return self._remembered("tried")

    def _remembered(self, kind: str) -> StateAddress | None:
        name, _, location = (self.repository.remembered(self.folder, kind) or "").partition(" ")
        return self._state_address(name, self.state or location) if location else None

    def state_addresses(self, ref: str) -> Iterator[StateAddress]:
        """Where this commit says the state is, then where the commits before it did, then where it last was."""
        seen = set()
        for address in chain(map(self.state_address, self.settings_back_from(ref)), [self.last_state_address()]):
            if address and address not in seen:
                seen.add(address)
                yield address

    def settings_back_from(self, ref: str) -> Iterator[Settings]:
        for back in range(_COMMITS_SEARCHED):
            try:
                commit = self.repository.resolve(f"{ref}~{back}")
            except ReconcilerError:
                return
            with suppress(ReconcilerError):
                if settings := self.read(commit).settings:
                    yield settings

    def last_good(self, database: Database) -> Desired | None:
        snapshot = database.last_good_spec() or database.note(TRIED_SPEC)
        if snapshot is None:
            return None
        if snapshot not in self._applied:
            from reconciler.spec.snapshot import load_snapshot

            in_git = self._from_git(database.deployment())
            self._applied[snapshot] = in_git or load_snapshot(snapshot, find_facts)
        return self._applied[snapshot]

    def _from_git(self, deployment: Deployment) -> Desired | None:
        """Better than the stored copy, which has neither the runs' files nor credentials that were written in it."""
        with suppress(ReconcilerError):
            commit = self.repository.resolve(deployment.applied_commit or "")
            if deployment.applied_folder == self.folder:
                return self.read(commit).desired
        return None

    def forget(self) -> None:
        """Drops all that is kept by commit, for a process that goes on from one commit to the next."""
        for kept in (self._loaded, self._applied, self._adapters, self._secrets):
            kept.clear()

    def connect(self, desired: Desired, address: StateAddress) -> LiveAdapters:
        if (key := (desired.commit, address, *desired.trials)) not in self._adapters:
            self._adapters[key] = self.connect_apart(desired, address)
        return self._adapters[key]

    def connect_apart(self, desired: Desired, address: StateAddress) -> LiveAdapters:
        """With connections of its own, which the end of a pass does not close."""
        return LiveAdapters(desired, self.repository, address, cache_folder(), self.secrets_of(desired))

    def secrets_of(self, desired: Desired) -> Secrets:
        if (key := (desired.commit, *desired.trials)) not in self._secrets:
            written = desired.settings.secrets or ""
            read_file = partial(read_from_git, self.repository, desired.commit, self.folder, written)
            self._secrets[key] = Secrets(desired, read_file)
        return self._secrets[key]
