"""The `volume` document."""

from typing import Literal

from reconciler.spec.base import Model


class Volume(Model):
    type: Literal["volume"] = "volume"
    name: str
    backend: str
    region: str | None = None
    availability_zone: str | None = None
    size: int | None = None
    volume_id: str | None = None
    auto_cleanup_duration: float | None = None
    tags: dict[str, str] | None = None
    claim_name: str | None = None
    storage_class_name: str | None = None
    access_modes: tuple[str, ...] | None = None
    read_only: bool = False
    renamed_from: str | None = None
