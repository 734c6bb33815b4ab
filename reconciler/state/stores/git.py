"""A ref on a git remote, pointing at one parentless commit."""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from reconciler.git.command import FETCH, Config, Git, GitError, parse_config
from reconciler.git.urls import is_url
from reconciler.redaction import redact_urls
from reconciler.state.errors import StoreError
from reconciler.state.stores.git_files import read_commit, write_commit
from reconciler.state.stores.protocol import Stored

_TIMEOUT = 60
_TO_READ = "check that `git fetch origin` works here without a prompt"
_TO_WRITE = "check the network, and use credentials that may push to that ref"
# The settings that say how to reach a remote and log in to it.
_TRANSPORT = re.compile(r"(http|credential|url|ssh|protocol)\.|core\.(sshcommand|askpass|gitproxy)$")
_SCRATCH: Config = (
    ("maintenance.auto", "false"),
    ("gc.auto", "0"),
    ("push.negotiate", "false"),
    ("core.fsync", "none"),
    # Objects stay in packs, the only place where `fast-import` looks for those it need not write.
    ("fetch.unpackLimit", "1"),
    ("fastimport.unpackLimit", "0"),
)


class GitStore:
    """Works in a throw-away repository, so the checkout gains no objects and none of its hooks run."""

    def __init__(self, url: str, ref: str, git_dir: Path | None = None) -> None:
        self.where = f"{ref} on {redact_urls(url)}"
        self._url = url if is_url(url) else os.path.abspath(url)
        self._ref = ref
        self._git_dir = git_dir.absolute() if git_dir else None
        self._lock = threading.RLock()
        self._scratch_folder: tempfile.TemporaryDirectory[str] | None = None

    def read(self) -> Stored | None:
        doing = f"read the state at {self.where}"
        with self._scratch(doing, _TO_READ) as (git, address):
            fetch = (*FETCH, "--", address, f"+{self._ref}:refs/found")
            fetched = git.attempt(*fetch)
            if "not our ref" in fetched.errors:  # replaced between the server's listing and its sending
                fetched = git.attempt(*fetch)
            if f"couldn't find remote ref {self._ref}" in fetched.errors:
                return None
            if fetched.status:
                raise StoreError(f"cannot {doing}: {fetched.complaint}", _TO_READ)
            commit = git.run(doing, "rev-parse", "refs/found").text
            _note_shared(git, commit)
            return Stored(read_commit(git, doing, commit), commit)

    def write(self, data: bytes, expected: str | None) -> str:
        doing = f"write the state at {self.where}"
        with self._scratch(doing, _TO_WRITE) as (git, address):
            commit = write_commit(git, doing, data)
            condition = f"--force-with-lease={self._ref}:{expected or ''}"
            push = ("push", "--quiet", "--no-signed", "--no-follow-tags", "--recurse-submodules=no", condition)
            git.run(doing, *push, "--", address, f"{commit}:{self._ref}")
            _note_shared(git, commit)
            return commit

    def try_writing(self) -> None:
        """Raises StoreError if the remote does not let us push. Nothing is sent, so its hooks have no say."""
        doing = f"write the state at {self.where}"
        with self._scratch(doing, _TO_WRITE) as (git, address):
            update = f"+{write_commit(git, doing, b'')}:{self._ref}"
            git.run(doing, "push", "--dry-run", "--quiet", "--no-signed", "--no-follow-tags", "--", address, update)

    def close(self) -> None:
        """Removes that repository. A later call makes another."""
        with self._lock:
            if self._scratch_folder:
                self._scratch_folder.cleanup()
            self._scratch_folder = None

    @contextmanager
    def _scratch(self, doing: str, advice: str) -> Iterator[tuple[Git, str]]:
        try:
            with self._lock:
                folder = self._repository(doing)
                transport = tuple(entry for entry in self._checkout_config if _TRANSPORT.match(entry[0]))
                # Relative paths in those settings start at the top of the checkout.
                cwd = self._git_dir.parent if self._git_dir and self._git_dir.name == ".git" else folder
                yield Git(cwd, folder, transport + _SCRATCH, timeout=_TIMEOUT).reaching(self._url)
        except GitError as error:
            self.close()  # the repository may be what is wrong
            raise StoreError(str(error), advice) from None
        except OSError as error:
            self.close()
            raise StoreError(
                f"cannot {doing}: no temporary folder to work in ({error.strerror})", "make room there, or set TMPDIR"
            ) from None

    def _repository(self, doing: str) -> Path:
        if self._scratch_folder is None:
            self._scratch_folder = tempfile.TemporaryDirectory(prefix="reconciler-state-", ignore_cleanup_errors=True)
            hashes = dict(self._checkout_config).get("extensions.objectformat", "sha1")
            Git().init(doing, hashes, "--bare", self._scratch_folder.name)
        return Path(self._scratch_folder.name)

    @cached_property
    def _checkout_config(self) -> Config:
        """What the checkout adds to the settings that apply everywhere, with its conditional includes followed."""
        if self._git_dir is None:
            return ()
        outside = Git(git_dir=Path(os.devnull))
        entries = list(_settings(replace(outside, git_dir=self._git_dir)))
        for entry in _settings(outside):  # a header that is set twice would be sent twice
            if entry in entries:
                entries.remove(entry)
        return tuple(entries)


def _note_shared(git: Git, commit: str) -> None:
    """Git leaves out the objects of a commit that both sides have only if it is a parent, or in a shallow clone."""
    assert git.git_dir
    (git.git_dir / "shallow").write_text(f"{commit}\n")


def _settings(git: Git) -> Config:
    # GitPython's parser misses a worktree's settings, and fails on bytes that are not UTF-8.
    return parse_config(git.run("read git's configuration", "config", "--list", "-z").text)
