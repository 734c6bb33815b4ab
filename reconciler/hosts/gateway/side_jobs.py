"""The programs that keep a gateway's tunnels and certificates. Each holds its settings, so they change as one."""

import hashlib
import re
from collections.abc import Callable
from functools import cache

from reconciler.core.model.gateways import Pem, ProxyConfig, Tunnel
from reconciler.core.model.machines import SshAddress
from reconciler.hosts import scripts
from reconciler.hosts.gateway.grants import is_target
from reconciler.hosts.job_reports import JOB_ID
from reconciler.hosts.keys import public_keys_in
from reconciler.hosts.protocol import ShellError
from reconciler.hosts.ssh.config import Route, find_route

_DNS_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,239}")
_RUN = 'case $1 in prepare) prepare ;; tend | stop) "$1" || : ;; *) exit 2 ;; esac\n'


def side_files(config: ProxyConfig) -> dict[str, str]:
    """Each is run in the gateway's folder, with `prepare`, `tend` or `stop`."""
    return {"tunnels.sh": _tunnels(config.tunnels), "certificates.sh": _certificates(config)}


def _tunnels(tunnels: tuple[Tunnel, ...]) -> str:
    if invalid := [one.job for one in tunnels if not JOB_ID.fullmatch(one.job)]:
        return _refusal(f"{invalid[0]!r} is not a job id")
    route_to = cache(find_route)
    calls = "".join(_tunnel(one, route_to) for one in tunnels)
    settings = scripts.assignments(listed=" ".join(one.job for one in tunnels)) + f"each_tunnel() {{\n{calls}:\n}}\n"
    return scripts.assemble("base", "side_job", "tunnels") + settings + _RUN


def _tunnel(tunnel: Tunnel, route_to: Callable[[SshAddress], Route]) -> str:
    def without(cause: str) -> str:
        return scripts.command("no_tunnel", tunnel.job, " ".join(cause.split()))

    through = tunnel.through
    keys = "\n".join(public_keys_in(through.host_key or through.learned_key or ""))
    if not keys:
        return without(f"the host key of {through.hostname} is not known; pin it with `host_key`")
    if not is_target(tunnel.target):
        return without(f"{tunnel.target!r} is not a host and port")
    try:
        route = route_to(through)
    except ShellError as error:
        return without(error.problem.message)
    words = (route.user, route.hostname, route.port, tunnel.target, keys)
    return scripts.command("tunnel", tunnel.job, *words, _digest(repr(words)))


def _certificates(config: ProxyConfig) -> str:
    settings: dict[str, object] = {"chain": None, "listed": None}
    if config.supplied:
        settings |= _pem("chain", config.supplied.chain) | _pem("key", config.supplied.key)
    if acme := config.acme:
        if invalid := [name for name in acme.names if not _DNS_NAME.fullmatch(name)]:
            return _refusal(f"{invalid[0]!r} is not a name that a certificate can be had for")
        settings |= {"listed": " ".join(acme.names), "issued": f"issued/{_digest(acme.directory)}"}
        settings |= {"directory": acme.directory, "email": acme.email, "ca_file": acme.ca_file}
    return scripts.assemble("base", "side_job", "pem", "acme", "certificates") + scripts.assignments(**settings) + _RUN


def _pem(part: str, pem: Pem) -> dict[str, object]:
    path, called = (pem.name, pem.name) if pem.source == "file" else (f"secrets/{pem.name}", f"the secret {pem.name}")
    return {part: path, f"{part}_source": pem.source, f"{part}_called": " ".join(called.splitlines())}


def _refusal(cause: str) -> str:
    return scripts.assignments(cause=cause) + '[ "$1" != prepare ] || { printf "%s\\n" "$cause" >&2; exit 1; }\n'


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
