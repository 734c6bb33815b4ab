"""The many spellings of a repository's address."""

import os
import posixpath
import re
from typing import NamedTuple
from urllib.parse import unquote

_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?:(?P<login>[^/]*)@)?(?P<host>[^/]*)(?P<path>.*)", re.DOTALL)
_SCP = re.compile(r"(?:[^/@]*@)?(?P<host>\[[^/\]]+\]|[^/:]+):(?P<path>.*)", re.DOTALL)


class Login(NamedTuple):
    site: str  # scheme, host and port
    user: str
    password: str | None


def _parts(location: str) -> re.Match[str] | None:
    return _URL.fullmatch(location) or _SCP.fullmatch(location)


def is_url(location: str) -> bool:
    return bool(_parts(location))


def is_local(location: str) -> bool:
    return location.startswith("file://") or not is_url(location)


def split_login(url: str) -> tuple[str, Login | None]:
    """The URL with no secret in it, and what was taken out. An SSH user is part of the address, and stays."""
    match = _URL.fullmatch(url)
    if not match or match["login"] is None:
        return url, None
    scheme, host, path = match["scheme"], match["host"], match["path"]
    user, colon, password = match["login"].partition(":")
    if "ssh" in scheme:
        return f"{scheme}://{user}@{host}{path}", None
    site = f"{scheme}://{host}"
    return site + path, Login(site, unquote(user), unquote(password) if colon else None)


def joined(base: str, url: str) -> str:
    """A submodule's URL, which may be relative to that of the repository that holds it."""
    if not url.startswith(("./", "../")):
        return url
    match = _parts(base)
    start = match.start("path") if match else 0
    path = posixpath.normpath(posixpath.join(base[start:] or "/", url))
    return base[:start] + path


def by_way_of(base: str, url: str) -> str | None:
    """`url` with the scheme and login of `base`, if the two are on one host. A runner may have only one way in."""
    ours, theirs = (None if is_local(one) else _parts(one) for one in (base, url))
    if not ours or not theirs or _host_of(ours) != _host_of(theirs):
        return None
    return base[: ours.start("path")] + "/" * ours["path"].startswith("/") + theirs["path"].lstrip("/")


def _host_of(url: re.Match[str]) -> str:
    # Ports and `ssh.` hosts differ by protocol.
    return re.sub(r"^(alt)?ssh\.|:\d*$", "", url["host"].lower())


def identity_of(url: str) -> str:
    """The same text for every way of reaching one repository."""
    match = None if is_local(url) else _parts(url)
    if not match:
        return _without_suffix(os.path.realpath(url.removeprefix("file://")))
    # Forges ignore letter case.
    host = _host_of(match)
    path = _without_suffix(unquote(match["path"]).lower()).lstrip("/")
    if host == "dev.azure.com":
        path = path.removeprefix("v3/").replace("/_git/", "/")
    return f"{host}/{path}"


def _without_suffix(path: str) -> str:
    return path.rstrip("/").removesuffix(".git").rstrip("/")
