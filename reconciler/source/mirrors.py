"""Keeps a bare copy of a repository that is given by its URL. It is only a cache, so a damaged one is made again."""

import re
import shutil
from pathlib import Path

from reconciler.git.command import BRANCHES_AND_TAGS, FETCH, Git, GitError
from reconciler.git.ids import object_format_of


def update_mirror(url: str, folder: Path) -> None:
    """The caller keeps other updates out."""
    git, address = Git().reaching(url)
    head = git.run(f"fetch {url}", "ls-remote", "--symref", "--", address, "HEAD").text
    is_new = not folder.exists()
    try:
        _fetch(url, head, folder)
    except GitError:
        if is_new:
            raise
        # Beside the old one, which stays if the fault is the network's.
        draft = folder.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        _fetch(url, head, draft)
        shutil.rmtree(folder)
        draft.rename(folder)


def _fetch(url: str, head: str, folder: Path) -> None:
    doing = f"fetch {url}"
    if not folder.exists():
        tip = re.search(r"^\w+(?=\t)", head, re.MULTILINE)
        Git().init(doing, object_format_of(tip[0]) if tip else "sha1", "--bare", str(folder))
    git, address = Git(folder, folder).reaching(url)
    git.run(doing, *FETCH, "--prune", "--", address, *BRANCHES_AND_TAGS)
    default = re.match(r"ref: (\S+)\tHEAD", head)
    # With no default branch upstream, HEAD must not fall back on whichever branch `init` named.
    git.run(doing, "symbolic-ref", "HEAD", default[1] if default else "refs/reconciler/no-default-branch")
