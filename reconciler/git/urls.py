"""The many spellings of a repository's address."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

_URL = re.compile(r"(?P<scheme>[A-Za-z][\w+.-]*)://(?:(?P<login>[^/]*)@)?(?P<host>[^/]*)(?P<path>.*)", re.DOTALL)
_SCP = re.compile(r"(?:[^/@]*@)?(?P<host>\[[^/\]]+\]|[^/:]+):(?P<path>.*)", re.DOTALL)


class Login(NamedTuple):
    site: str  # scheme, host and port
    user: str
    password: str | None


def is_url(location: str) -> bool:
    return bool(_URL.fullmatch(location) or _SCP.fullmatch(location))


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


def identity_of(url: str) -> str:
    """The same text for every way of reaching one repository."""
    match = None if is_local(url) else _URL.fullmatch(url) or _SCP.fullmatch(url)
    if not match:
        return _without_suffix(os.path.realpath(url.removeprefix("file://")))
    # Ports and `ssh.` hosts differ by protocol, and forges ignore letter case.
    host = re.sub(r"^(alt)?ssh\.|:\d*$", "", match["host"].lower())
    path = _without_suffix(unquote(match["path"]).lower()).lstrip("/")
    if host == "dev.azure.com":
        path = path.removeprefix("v3/").replace("/_git/", "/")
    return f"{host}/{path}"


def _without_suffix(path: str) -> str:
    return path.rstrip("/").removesuffix(".git").rstrip("/")
