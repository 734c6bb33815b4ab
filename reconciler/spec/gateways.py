"""The `gateway` document."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from reconciler.spec.fields.base import Folded, Invalid, Many, Model, Nullable, folded, is_scalar
from reconciler.spec.fields.interpolation import Reference, parse
from reconciler.spec.fields.scalars import PortNumber, PositiveCount
from reconciler.spec.fields.texts import AbsolutePath, BackendName, Name, PlaceName, Tags, Word, matching
from reconciler.spec.fleets import Fleet
from reconciler.spec.runs import Service

OWN_FLEET_PREFIX = "gateway-"
LETS_ENCRYPT = "https://acme-v02.api.letsencrypt.org/directory"

# Its digest is in the machine's marks, so to alter this text is to replace every gateway's machine.
_SET_UP = """\
# Open ports: {ports}
echo net.ipv4.ip_unprivileged_port_start={lowest} >/etc/sysctl.d/90-reconciler-gateway.conf
sysctl -p /etc/sysctl.d/90-reconciler-gateway.conf
for pause in 5 20 60 0; do
  command -v haproxy && command -v certbot && break
  apt-get -q update && apt-get -qy -o DPkg::Lock::Timeout=300 install haproxy certbot || sleep $pause
done
haproxy -v
systemctl mask --now haproxy"""


def secret_in(text: str) -> str | None:
    """The name of the secret that is the whole of this text."""
    match parse(text.strip()):
        case [Reference("secrets", name)]:
            return name
    return None


def _token(text: str) -> str:
    if not secret_in(text):
        raise ValueError("write `${{ secrets.NAME }}` and keep the token itself out of git")
    return text.strip()


def _pem(text: str) -> str:
    if not (secret_in(text) or (text.startswith("/") and text.isprintable())):
        raise ValueError("write `${{ secrets.NAME }}`, or the absolute path of a file on the gateway's machine")
    return text.strip()


def _certificate_type(value: object) -> object:
    if folded(value) in ("none", "false", "no", "off"):
        raise ValueError("for plain HTTP write `certificate: null`")
    if str(value).startswith(("/", "${{")):
        raise ValueError("write your own as `{chain: ..., key: ...}`, each a secret or a path on the gateway's machine")
    if folded(value) in ("acm", "gcp-cm"):
        raise ValueError("this needs the cloud's load balancer, which is not supported; use `lets-encrypt` or `pem`")
    return folded(value)


_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_Domain = Annotated[
    str,
    AfterValidator(lambda text: text.strip().lower().removeprefix("*.").removesuffix(".")),
    AfterValidator(matching(rf"(?=.{{1,200}}$)(?:{_LABEL}\.)*(?=.*[a-z]){_LABEL}", "a DNS name such as example.com")),
]
_Pem = Annotated[str, AfterValidator(_pem)]


class Certificate(Model):
    shorthand = ({"enum": ["lets-encrypt"]},)

    type: Annotated[Literal["lets-encrypt", "pem"], BeforeValidator(_certificate_type)] = Field(
        "lets-encrypt", description="`lets-encrypt` has an ACME client get one for each service; `pem` is your own."
    )
    email: Annotated[str, AfterValidator(matching(r"[^\s@-][^\s@]*@[^\s@]+", "an e-mail address"))] | None = Field(
        None, description="ACME: the account's contact address."
    )
    directory: Annotated[str, AfterValidator(matching(r"https://[^\s@]+", "an https:// URL"))] = Field(
        LETS_ENCRYPT, description="ACME: the authority's directory; default Let's Encrypt's."
    )
    ca_file: AbsolutePath | None = Field(
        None, description="ACME: a file on the gateway's machine with which to trust `directory`."
    )
    chain: _Pem | None = Field(None, description="PEM: the certificates, as a secret or a path on the machine.")
    key: _Pem | None = Field(None, description="PEM: the private key, as a secret or a path on the machine.")

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: object) -> object:
        if is_scalar(value):
            return {"type": value}
        is_pem = isinstance(value, dict) and "type" not in value and value.keys() & {"chain", "key"}
        return {**value, "type": "pem"} if isinstance(value, dict) and is_pem else value

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        others = ("email", "directory", "ca_file") if self.type == "pem" else ("chain", "key")
        if foreign := next((name for name in others if name in self.model_fields_set), None):
            raise Invalid(f"does not go with `type: {self.type}`; remove it", foreign)
        if self.type == "pem" and not (self.chain and self.key):
            raise ValueError("`type: pem` needs both `chain` and `key`, which may name one file")
        return self


class Gateway(Model):
    type: Folded[Literal["gateway"]] = Field("gateway", description="One address in front of services.")
    name: Name = Field(description="The gateway's name.")
    tokens: Many[Annotated[str, AfterValidator(_token)]] = Field(
        description="The bearer tokens, each as `${{ secrets.NAME }}`. Without this field the gateway is not applied."
    )
    fleet: Name | None = Field(None, description="It runs on a machine of this fleet, and takes no block there.")
    backend: BackendName | None = Field(None, description="Or on a small machine of its own, in this cloud.")
    region: PlaceName | None = Field(None, description="That machine's region.")
    instance_type: Word | None = Field(None, description="That machine's type; default the cheapest that will do.")
    tags: Tags | None = Field(None, description="Tags for that machine.")
    domain: _Domain | None = Field(None, description="Services are at `RUN.DOMAIN`; without it, at `/services/RUN/`.")
    default: Nullable[bool] = Field(False, description="Services that name no gateway use this one.")
    certificate: Certificate | None = Field(
        Certificate.model_construct(),
        description="`null` serves plain HTTP. Default `lets-encrypt`, if there is a `domain`.",
    )
    port: PortNumber | None = Field(None, description="Where it listens; default 443 with a certificate, else 80.")
    http_port: PortNumber | None = Field(
        None, description="With a certificate: the port for ACME, redirects and `https: false`; default 80."
    )
    public_ip: Nullable[bool] = Field(True, description="Only `true`; the backend's `public_ips` decides.")
    replicas: Nullable[PositiveCount] = Field(1, description="Only 1.")

    @property
    def has_tls(self) -> bool:
        return self.certificate is not None and (self.certificate.type == "pem" or self.domain is not None)

    @property
    def tls_port(self) -> int | None:
        return (self.port or 443) if self.has_tls else None

    @property
    def plain_port(self) -> int | None:
        """Someone who moves `port` and has no need of ACME may well have no right to port 80."""
        if not (self.certificate and self.has_tls):
            return self.port or 80
        return self.http_port or (80 if self.port is None or self.certificate.type == "lets-encrypt" else None)

    @property
    def ports(self) -> tuple[int, ...]:
        return tuple(sorted(filter(None, (self.plain_port, self.tls_port))))

    @property
    def fleet_name(self) -> str:
        return self.fleet or OWN_FLEET_PREFIX + self.name

    def own_fleet(self) -> Fleet:
        """It has room for a second machine, so that an old one serves until its successor does."""
        size = {"cpu": "1..", "memory": "0.5GB.."} if self.instance_type else {"cpu": "2..", "memory": "2GB.."}
        fields = {
            "name": self.fleet_name,
            "nodes": {"min": 1, "max": 2},
            "backends": self.backend,
            "regions": self.region,
            "instance_types": self.instance_type,
            "tags": self.tags,
            "resources": {**size, "gpu": 0, "disk": "30GB.."},
            "idle_duration": 0,
            "setup": _SET_UP.format(ports=" ".join(map(str, self.ports)), lowest=min(1024, *self.ports)),
        }
        return Fleet.model_validate({name: value for name, value in fields.items() if value is not None})


def gateway_of(service: Service, gateways: Mapping[str, Gateway]) -> Gateway | None:
    """The one that it goes through. A service that insists on TLS goes through none that lacks it."""
    if isinstance(service.gateway, str):
        found = gateways.get(service.gateway)
    else:
        found = next((one for one in gateways.values() if one.default and service.gateway is not False), None)
    return found if found and (found.has_tls or service.https is not True) else None
