"""A git repository, read one commit at a time.

It asks git itself, as GitPython's `Commit` cannot read SHA-256, and its references cannot read reftable.
"""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from reconciler.content import Content, Spool
from reconciler.core.model.branches import Branches
from reconciler.core.model.records import CommitInfo
from reconciler.environment import remote_timeout
from reconciler.files import exclusively, replace_file
from reconciler.git.command import BRANCHES_AND_TAGS, FETCH, PLAIN_GIT, Config, Git, GitError, Result, parse_config
from reconciler.git.ids import is_whole_id, object_format_of
from reconciler.git.urls import identity_of, is_url, split_login
from reconciler.redaction import redact_urls
from reconciler.source.authors import authors_of, edited_files, git_user
from reconciler.source.branches import read_branches
from reconciler.source.objects import (
    Reader,
    list_not_checked_out,
    list_tree,
    list_working_tree,
    read_blobs,
    spool_blobs,
)
from reconciler.source.snapshots import Snapshot
from reconciler.spec.desired import Blob


class Repository:
    def __init__(
        self, git_dir: Path, worktree: Path | None, mirror_of: str | None = None, access: Git = PLAIN_GIT
    ) -> None:
        self.git_dir = git_dir
        self.worktree = worktree
        self._mirror_of = mirror_of
        self._git = Git(worktree or git_dir, git_dir, access.config, access.environment)
        self._last_tree: dict[str, Mapping[str, Blob]] = {}

    @classmethod
    def open(cls, location: str, cache: Path, *, update: bool = True) -> "Repository":
        """`location` is a folder anywhere in a repository, or a URL, which is mirrored under `cache`.

        Without `update`, a mirror stays as it is until `fetch`.
        """
        if is_url(location) and not os.path.isdir(location):
            mirror = cls(cache.absolute() / "mirrors" / _digest(split_login(location)[0]), None, location)
            if update:
                mirror._update_mirror(location)
            return mirror
        folder = Path(os.path.expanduser(location)).absolute()
        if not os.path.isdir(folder):
            raise GitError(f"cannot open the repository {location}: there is no such folder; check --repo")
        git = Git(folder)
        # One call does for a working tree, unless a path has a line break in it.
        both = (git.ask("rev-parse", "--absolute-git-dir", "--show-toplevel") or "").split("\n")
        if len(both) == 2:
            return cls(Path(both[0]), Path(both[1]))
        found = git.attempt("rev-parse", "--absolute-git-dir")
        if "not a git repository (or any" in found.errors:
            raise GitError(f"{folder} is not in a git repository; run `reconciler init` there, or pass --repo")
        if found.status:
            raise GitError(f"cannot open the repository at {folder}: {found.complaint}")
        worktree = git.ask("rev-parse", "--show-toplevel")
        return cls(Path(found.text), Path(worktree) if worktree else None)

    @classmethod
    def fetched(cls, url: str, commit: str, folder: Path, access: Git = PLAIN_GIT) -> "Repository":
        """A new repository in `folder`, with that one commit if the server hands it out, or else with all of them."""
        doing = f"fetch {url}"
        git, address = access.reaching(url)
        # A server that does not answer costs one time-out here, rather than the time that a big fetch is allowed.
        tip = (
            replace(git, timeout=remote_timeout())
            .run(doing, "ls-remote", "--", address, "HEAD")
            .text.partition("\t")[0]
        )
        Git().init(doing, object_format_of(tip or commit), "--bare", str(folder))
        git = replace(git, cwd=folder, git_dir=folder)
        if not is_whole_id(commit) or git.attempt(*FETCH, "--depth=1", "--", address, commit).status:
            git.run(doing, *FETCH, "--", address, *BRANCHES_AND_TAGS)
        return cls(folder, None, url, access)

    @cached_property
    def origin_url(self) -> str | None:
        """May hold a token: redact it before showing it."""
        # `Remote.url` is the last URL, where git fetches from the first, and `Remote.urls` applies `insteadOf`.
        url = self._mirror_of or (self._git.ask("config", "--get-all", "remote.origin.url") or "").partition("\n")[0]
        if not url or is_url(url):
            return url or None
        return os.path.normpath(self._git.cwd / os.path.expanduser(url))

    @property
    def identity(self) -> str | None:
        return identity_of(self.origin_url) if self.origin_url else None

    def resolve(self, ref: str) -> str:
        """A whole commit id that is not here, as in a shallow or an older clone, is asked of the origin."""
        if commit := self._find(name := self._as_branch(ref)):
            return commit
        fetched = self._fetch_by_id(ref)
        if fetched and (commit := self._find(ref)):
            return commit
        where = redact_urls(str(self._mirror_of or self._git.cwd))
        advice = "commit your files first, or name a branch with --ref" if ref == "HEAD" else "check the name, or fetch"
        # git is silent about a name that means nothing, but not about a damaged object or an origin out of reach.
        said = next((one.complaint for one in (self._look_up(name), fetched) if one and one.errors), None)
        raise GitError(f"{ref!r} is not a commit in {where}: {said or advice}")

    def fetch(self, ref: str) -> str:
        """The commit that `ref` now means upstream. A commit id or a detached HEAD has no upstream, and stays put."""
        if self._mirror_of:
            self._update_mirror(self._mirror_of)
            return self.resolve(ref)
        upstream = self._upstream(self._as_branch(ref)) if self.origin_url else None
        if upstream is None:
            return self.resolve(ref)
        remote, name = upstream
        if not ref.startswith("refs/") and not name.startswith("refs/heads/"):
            name = self._branch_at(remote, ref.removeprefix("origin/")) or name
        landing = f"refs/reconciler/fetched/{_digest(f'{remote} {name}')}"
        with self._fetching():
            with suppress(FileNotFoundError, NotADirectoryError):
                (self.common_dir / f"{landing}.lock").unlink()  # left by a git that was killed
            self._git.run(f"fetch {name} from {remote}", *FETCH, "--", remote, f"+{name}:{landing}")
            return self.resolve(landing)

    def tree(self, commit: str) -> Mapping[str, Blob]:
        """Every file and submodule, by its path from the top of the repository."""
        tree = self._last_tree.get(commit) or list_tree(self._git, commit)
        self._last_tree = {commit: tree} if is_whole_id(commit) else {}
        return tree

    def authors(self, commit: str, files: Collection[str], cache: Path) -> dict[str, str]:
        """Of the newest commit that touched each, as far as is known here."""
        return authors_of(self._git, commit, files, partial(self.tree, commit), cache)

    def user(self) -> str:
        return git_user(self._git)

    def uncommitted_authors(self) -> dict[str, str]:
        return dict.fromkeys(edited_files(self._git), self.user())

    def read(self, blob_ids: Iterable[str]) -> dict[str, bytes]:
        return read_blobs(self._git, blob_ids)

    def spool(self, blob_ids: Iterable[str], spool: Spool) -> dict[str, Content]:
        return spool_blobs(self._git, blob_ids, spool)

    def has(self, commit: str) -> bool:
        return self._find(commit) is not None

    def fill_in(self, commit: str, blob_ids: Iterable[str]) -> None:
        """Fetches those of the commit's files that a partial clone lacks. git would, but one at a time."""
        if not self._promisors:
            return
        doing = f"fetch the files of commit {commit[:8]}, which this partial clone lacks"
        with self._fetching():
            listed = self._git.run(doing, "rev-list", "--objects", "--no-object-names", "--missing=print", f"{commit}:")
            if missing := set(re.findall(r"^\?(\w+)$", listed.text, re.MULTILINE)).intersection(blob_ids):
                fetch = ("-c", "fetch.negotiationAlgorithm=noop", *FETCH, "--filter=blob:none", "--stdin")
                self._git.run(doing, *fetch, "--", self._promisors[0], stdin="\n".join(missing).encode())

    @cached_property
    def _promisors(self) -> list[str]:
        found = self.settings(r"^(remote\..*\.promisor|extensions\.partialclone)$")
        return [
            key.removeprefix("remote.").removesuffix(".promisor") if key.startswith("remote.") else value
            for key, value in found
            if value != "false"
        ]

    def settings(self, pattern: str, blob: Blob | None = None) -> Config:
        """Those of this repository's own, or of a file in git's format, whose names match."""
        source = f"--blob={blob.id}" if blob else "--local"
        listing = self._git.ask(
            "config", source, "--no-includes" if blob else "--includes", "-z", "--get-regexp", pattern
        )
        return parse_config(listing or "")

    @cached_property
    def common_dir(self) -> Path:
        """Where the objects are, which in a linked working tree is not `git_dir`."""
        return self._git.cwd / self._git.run(f"open {self.git_dir}", "rev-parse", "--git-common-dir").text

    def reaching_origin(self) -> Git:
        """A git in this repository, for which `origin` is set and can be logged in to."""
        if self.origin_url and not self._mirror_of:
            return self._git
        others = (url for _, url in self.settings(r"^remote\..*\.url$"))
        git, address = self._git.reaching(self._mirror_of or next(others, self.git_dir.as_uri()))
        return replace(git, config=(*git.config, ("remote.origin.url", address)))

    def remote_access(self) -> Git:
        """A git for another repository that logs in as this one does, such as with the token of a CI job."""
        own = self.settings(r"^(http\.|url\.|credential\.|protocol\.|core\.sshcommand$)")
        # A header that names no site would go to every one.
        own = tuple((key, value) for key, value in own if key != "http.extraheader")
        git = Git(config=(*self._git.config, *own), environment=self._git.environment)
        return git.reaching(self.origin_url)[0] if self.origin_url else git

    def working_tree(self) -> tuple[Mapping[str, Blob], Reader]:
        """Like `tree` and `read`, for the files as they are on disk."""
        return list_working_tree(self._git, self._top())

    def snapshot(self) -> Snapshot:
        return Snapshot(self._git, self._top())

    def _top(self) -> Path:
        if self.worktree is None:
            raise GitError("a bare repository or a URL has no working tree: run this in a checkout")
        return self.worktree

    def yaml_on_disk(self) -> list[str]:
        """The YAML files that `git add --all` would leave in the index."""
        arguments = ("ls-files", "-z", "--cached", "--others", "--exclude-standard", ":(icase)*.yml", ":(icase)*.yaml")
        listed = self._git.run("list the working tree", *arguments).text.split("\0")[:-1]
        return [path for path in dict.fromkeys(listed) if (self._git.cwd / path).is_file()]

    def not_checked_out(self) -> dict[str, Blob]:
        return list_not_checked_out(self._git, self._git.cwd)

    def is_ignored(self, path: str) -> bool:
        return self._git.ask("check-ignore", "--", f"./{path}") is not None

    def has_uncommitted(self, *paths: str) -> bool:
        if self.worktree is None:
            return False
        # `Repo.is_dirty` writes the index.
        status = ("status", "--porcelain", "--untracked-files=normal", "--")
        named = (f":(literal){path or '.'}" for path in paths)
        return bool(self._git.run("look for uncommitted edits", *status, *named).output)

    def info(self, commit: str) -> CommitInfo:
        commit_id, author, committed_at, subject = self._log("%H%x00%an%x00%ct%x00%s", commit, "-1").split("\0", 3)
        return CommitInfo(commit_id, author, subject.strip(), float(committed_at or 0))

    def is_ancestor(self, older: str, newer: str) -> bool | None:
        """None if either commit is not here, or a shallow clone hides the answer."""
        status = self._ancestry(older, newer)
        if status != 1:
            return True if status == 0 else None
        return None if self._is_shallow() and self._ancestry(newer, older) != 0 else False

    def lacks(self, commit: str, other: str) -> bool:
        """Whether `other` is surely not in the commit's history."""
        return self._ancestry(other, commit) != 0 and not self._is_shallow()

    def follows(self, ref: str) -> bool:
        """Whether `fetch` gives a branch's tip, rather than whatever is checked out here."""
        if ref == "HEAD" and self.worktree:
            return bool(self.origin_url and self._upstream(ref))
        return not is_whole_id(ref)

    def is_pushed_tip(self, ref: str) -> bool:
        """Whether `ref` is what a bare repository's hook is given: the id that a branch has just been moved to."""
        if self.worktree or self._mirror_of or not is_whole_id(ref):
            return False
        return bool(self._git.ask("for-each-ref", "--count=1", f"--points-at={ref}", "refs/heads"))

    def branches(self, commit: str) -> Branches:
        return read_branches(self._git, commit, has_origin=bool(self.origin_url and not self._mirror_of))

    def ancestors(self, commit: str, limit: int) -> tuple[str, ...]:
        """The nearest ones. A shallow clone still knows the ids of the parents that it lacks."""
        doing = f"read commit {commit}"
        listed = self._git.run(doing, "rev-list", f"--max-count={limit}", "--end-of-options", commit, "--").text.split()
        header = self._git.run(doing, "cat-file", "commit", listed[-1]).text.partition("\n\n")[0]
        return (*listed[1:], *re.findall(r"^parent (\w+)$", header, re.MULTILINE))

    def trailers(self, since: str | None, commit: str, key: str) -> list[str]:
        """The values of a trailer in the commits after `since`, or in `commit` alone if `since` is not here."""
        start = self._find(since) if since else None
        layout = f"%(trailers:key={key},valueonly,unfold)"
        values = self._log(layout, commit, f"^{start}" if start else "-1")
        return [value.strip() for value in values.splitlines() if value.strip()]

    def remembered(self, folder: str = "", kind: str = "applied") -> str | None:
        """A note kept in this checkout alone. `folder` tells several deployments in one repository apart."""
        try:
            return self._note_file(folder, kind).read_text().strip() or None
        except (OSError, UnicodeError):
            return None

    def remember(self, note: str, folder: str = "", kind: str = "applied") -> None:
        if self.remembered(folder, kind) != note:
            with suppress(OSError):
                replace_file(self._note_file(folder, kind), f"{note}\n".encode())

    def _note_file(self, folder: str, kind: str) -> Path:
        return self.git_dir / "reconciler" / f"{kind}-{_digest(os.path.normpath(folder))}"

    def _look_up(self, ref: str) -> Result:
        return self._git.attempt("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")

    def _find(self, ref: str) -> str | None:
        found = self._look_up(ref)
        return found.text if not found.status and found.text.isalnum() else None

    def _as_branch(self, ref: str) -> str:
        """git prefers a tag of the same name, which anyone may push past the branch's protection."""
        name = re.split(r"[~^]|@\{", ref, maxsplit=1)[0]
        if name in ("", "HEAD") or name.startswith("refs/") or is_whole_id(name):
            return ref
        meanings = [f"refs/{kind}/{name}" for kind in ("heads", "remotes", "remotes/origin", "tags")]
        found = (self._git.ask("for-each-ref", "--format=%(refname)", *meanings) or "").split("\n")
        has_tag = meanings[-1] in found
        return next(one for one in meanings if one in found) + ref.removeprefix(name) if has_tag else ref

    def _branch_at(self, remote: str, name: str) -> str | None:
        branch = f"refs/heads/{name}"
        listed = self._git.run(f"fetch {name} from {remote}", "ls-remote", "--", remote, branch).text
        return branch if branch in listed.split() else None

    def _is_shallow(self) -> bool:
        return self._git.ask("rev-parse", "--is-shallow-repository") != "false"

    def _fetch_by_id(self, commit: str) -> Result | None:
        if not (self.origin_url and is_whole_id(commit)):
            return None
        git, origin = self._git.reaching(self._mirror_of) if self._mirror_of else (self._git, "origin")
        with self._fetching():
            return git.attempt(*FETCH, *(["--depth=1"] if self._is_shallow() else []), "--", origin, commit)

    def _ancestry(self, older: str, newer: str) -> int:
        # `Repo.is_ancestor` runs this too, but obeys a hook's GIT_OBJECT_DIRECTORY and GIT_COMMON_DIR.
        return self._git.attempt("merge-base", "--is-ancestor", "--end-of-options", older, newer).status

    def _log(self, layout: str, commit: str, limit: str) -> str:
        arguments = ("log", "--encoding=UTF-8", f"--format={layout}", limit, "--end-of-options", commit, "--")
        return self._git.run(f"read commit {commit}", *arguments).output.decode(errors="replace")

    def _upstream(self, ref: str) -> tuple[str, str] | None:
        """The remote, and the name there, that `ref` follows."""
        # With reftable, `Repo.active_branch` is always `.invalid`.
        if ref == "HEAD":
            full_name = self._git.ask("symbolic-ref", "--quiet", "HEAD") or ""
        else:
            full_name = self._git.ask("rev-parse", "--symbolic-full-name", "--verify", "--end-of-options", ref) or ""
        if full_name.startswith("refs/heads/"):
            section = f"branch.{full_name.removeprefix('refs/heads/')}"
            remote, merge = (self._git.ask("config", f"{section}.{key}") for key in ("remote", "merge"))
            return (remote, merge) if remote and merge and remote != "." else ("origin", full_name)
        if tracking := re.fullmatch(r"refs/remotes/([^/]+)/(.+)", full_name):
            return tracking[1], f"refs/heads/{tracking[2]}"
        if full_name.startswith("refs/"):
            return "origin", full_name
        if self._find(ref) or self._git.attempt("check-ref-format", f"refs/{ref}").status:
            return None
        return "origin", ref.removeprefix("origin/")

    def _update_mirror(self, url: str) -> None:
        from reconciler.source.mirrors import update_mirror

        with self._fetching(self.git_dir.with_suffix(".lock")):
            update_mirror(url, self.git_dir)

    @contextmanager
    def _fetching(self, lock: Path | None = None) -> Iterator[None]:
        """Fetches that overlap would fail on each other's ref locks."""
        try:
            with exclusively(lock or self.git_dir / "reconciler" / "fetch.lock"):
                yield
        except OSError as error:
            raise GitError(f"cannot fetch into {self.git_dir}: {error.strerror}") from None


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
