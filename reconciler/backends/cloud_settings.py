"""What the settings that all clouds share mean for a machine."""

from ipaddress import IPv4Network, ip_network

from reconciler.backends.failures import refusal
from reconciler.core.model.machines import Hardware
from reconciler.spec.backend_settings import CloudSettings

ANYWHERE = "0.0.0.0/0"


def chosen_image(settings: CloudSettings, hardware: Hardware) -> str | None:
    """None: the cloud's default."""
    if hardware.arch == "arm":
        return settings.arm_image
    return settings.image if hardware.gpu_count else settings.cpu_image or settings.image


def ssh_sources(backend: str, settings: CloudSettings) -> list[IPv4Network]:
    """For machines with no IPv6 address. Never empty, which a cloud may read as anywhere."""
    ranges = map(ip_network, (ANYWHERE,) if settings.ssh_from is None else settings.ssh_from)
    if sources := sorted({one for one in ranges if isinstance(one, IPv4Network)}):
        return sources
    raise refusal("invalid", f"backends.{backend}.ssh_from has no IPv4 range, so no machine could be reached; add one")
