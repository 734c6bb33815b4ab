"""What a gateway's proxy is asked to do, and what it reports. A gateway is the document; its proxy is the HAProxy."""

from collections.abc import Mapping
from dataclasses import field
from typing import Literal, NamedTuple

from reconciler.core.model.frozen import frozen
from reconciler.core.model.machines import SshAddress

# The first label of the name under a gateway's domain that is for no one service.
MODELS_HOST = "gateway"


class Server(NamedTuple):
    """One replica, or an engine's address for all of them."""

    job: str
    address: str | None  # `host:port`; None: through the tunnel for this job
    is_balancer: bool = False  # it picks a replica for each connection, so none is kept open to it


class Tunnel(NamedTuple):
    job: str
    through: SshAddress  # the replica's machine or its NAT instance, with the host key to expect and no key of ours
    target: str  # `host:port`, as seen from there


class Grant(NamedTuple):
    """Lets a key log in to a machine only to forward connections to these targets."""

    key: str  # `<type> <base64>`
    targets: tuple[str, ...]


class RequestLimit(NamedTuple):
    prefix: str  # of the path within the service; only the longest that matches applies
    rps: float
    burst: int = 0
    header: str | None = None  # what tells clients apart; None: their address


@frozen
class Route:
    """One service."""

    service: str
    servers: tuple[Server, ...] = ()
    auth: bool = True
    tls: bool = False  # over plain HTTP it is redirected
    strip_prefix: bool = True  # of `/services/NAME`
    model: str | None = None
    model_prefix: str = "/v1"
    limits: tuple[RequestLimit, ...] = ()
    check_path: str | None = None  # a GET that gets 2xx from a healthy replica; None: any answer to HTTP will do


class Pem(NamedTuple):
    """A supplied certificate chain or private key."""

    source: Literal["file", "secret"]
    name: str  # a path on the gateway's machine, or the secret's name


class Supplied(NamedTuple):
    chain: Pem
    key: Pem


class Acme(NamedTuple):
    directory: str
    names: tuple[str, ...]  # each gets a certificate of its own
    email: str | None = None
    ca_file: str | None = None  # on the gateway's machine: what the directory's own certificate is checked with


@frozen
class ProxyConfig:
    """It holds the names of secrets, and no value."""

    gateway: str
    revision: str = ""  # a digest of the rest
    https_port: int | None = None
    http_port: int | None = None
    domain: str | None = None
    tokens: tuple[str, ...] = ()
    supplied: Supplied | None = None
    acme: Acme | None = None
    routes: tuple[Route, ...] = ()
    tunnels: tuple[Tunnel, ...] = ()  # also for replicas that have left the routes and may have requests in flight

    @property
    def secrets(self) -> tuple[str, ...]:
        return (*self.tokens, *(pem.name for pem in self.supplied or () if pem.source == "secret"))


class Reading(NamedTuple):
    """A service's count of the requests that were let in, held ones too."""

    ago: float  # seconds, by the host's steady clock
    worker: str  # who counted; a reload makes a new one, which starts from zero
    requests: int


class Traffic(NamedTuple):
    readings: tuple[Reading, ...]  # oldest first, over up to `TRAFFIC_KEPT` in which the proxy ran without a gap
    open_requests: int = 0
    seen_at: float = 0.0  # by the pass's clock, which a host does not know


class Rejection(NamedTuple):
    revision: str
    cause: str


@frozen
class Proxy:
    """A gateway on one machine, as last seen. It is stored before the first call that may put it there."""

    gateway: str
    revision: str = ""  # of the configuration that it has; empty: none
    running: bool = False
    servers: tuple[str, ...] = ()  # the jobs that are in that configuration or still have a request in flight
    reached: tuple[str, ...] = ()  # the jobs in that configuration whose last health check passed
    tunnel_key: str | None = None  # the public half
    problem: str | None = None  # why it does not run, or has not taken the last configuration
    warnings: tuple[str, ...] = ()  # about certificates, tunnels and reboots; each says what to do
    awaited: tuple[str, ...] = ()  # the names whose first certificate is being asked for
    # Worked out by a pass, and not reported:
    secrets: tuple[str, ...] = ()  # the names of those that it has a value for
    has_old_secrets: bool = False
    refused: Rejection | None = None  # of the last configuration sent


@frozen
class ProxyReport:
    proxy: Proxy
    secrets: Mapping[str, str] = field(default_factory=dict)  # the SHA-256, in hex, of each value that it has
    traffic: Mapping[str, Traffic] = field(default_factory=dict)  # by service; one that is missing is unknown


class RoutedPort(NamedTuple):
    """A replica's port, for as long as a proxy may send requests there. That can outlast the job and its record."""

    job: str
    service: str
    port: int


class Scaled(NamedTuple):
    """The last decision about the size of a service, or of one of its groups."""

    replicas: int
    at: float | None = None  # None: it has never been scaled
