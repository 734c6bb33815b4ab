"""Symbolic links and submodules among the documents of a commit."""

import posixpath
from collections.abc import Mapping

from reconciler.errors import ReconcilerError
from reconciler.source.objects import Reader
from reconciler.spec.desired import Blob
from reconciler.spec.loading import document_paths
from reconciler.text import place

_LINKS_FOLLOWED = 8


def _points_to(path: str, link: bytes) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), link.decode(errors="replace")))


def _within(tree: Mapping[str, Blob], folder: str, kind: str) -> list[str]:
    prefix = "" if folder == "." else f"{folder}/"
    return [path for path, blob in tree.items() if blob.kind == kind and f"{path}/".startswith(prefix)]


def _links(tree: Mapping[str, Blob], read: Reader, folder: str) -> dict[str, str]:
    links = {path: tree[path].id for path in _within(tree, folder, "symlink")}
    contents = read(set(links.values())) if links else {}
    return {path: _points_to(path, contents[blob]) for path, blob in links.items()}


def linked_folders(tree: Mapping[str, Blob], read: Reader, folder: str) -> list[str]:
    """The links in the desired folder that lead to a folder with YAML files in it."""
    return sorted(path for path, target in _links(tree, read, folder).items() if document_paths(tree, target))


def unread_places(tree: Mapping[str, Blob], read: Reader, folder: str) -> set[str]:
    """Its submodules, the YAML files in its linked folders, and its links that lead to no file or folder."""
    places = set(_within(tree, folder, "submodule"))
    for path, target in _links(tree, read, folder).items():
        places |= {path + file.removeprefix(target) for file in document_paths(tree, target)}
        is_file = target in tree and tree[target].kind in ("file", "executable")
        if not is_file and not any(file.startswith(f"{target}/") for file in tree):
            places.add(path)
    return places


def link_target(tree: Mapping[str, Blob], read: Reader, path: str) -> str:
    """A YAML file may be a link to another file of the repository."""
    target = path
    for _ in range(_LINKS_FOLLOWED):
        blob = tree.get(target)
        if blob is None or blob.kind == "submodule":
            break
        if blob.kind != "symlink":
            return target
        target = _points_to(target, read([blob.id])[blob.id])
    raise ReconcilerError(
        f"{place(path, 1)}: error: it is a link that leads to no file of the repository; commit that file, or remove it"
    )
