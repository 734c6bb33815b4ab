"""The `volume` document."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator

from reconciler.spec.fields import scalars
from reconciler.spec.fields.base import NEVER, Folded, Many, Model, shown
from reconciler.spec.fields.texts import BackendName, Name, PlaceName, Tags, Word

_ACCESS_MODES = ("ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")


def _whole_gigabytes(value: object) -> int:
    if (gigabytes := int(scalars.size(value))) < 1:
        raise ValueError("must be at least 1GB")
    return gigabytes


def _access_mode(text: str) -> str:
    for mode in _ACCESS_MODES:
        if mode.lower() == text.lower():
            return mode
    raise ValueError(f"expected one of {', '.join(_ACCESS_MODES)}, not {shown(text)}")


_WholeSize = Annotated[int, BeforeValidator(_whole_gigabytes), WithJsonSchema(scalars.SIZE_SCHEMA)]


class Volume(Model):
    type: Folded[Literal["volume"]] = Field("volume", description="A disk that outlives runs.")
    name: Name = Field(description="The volume's name.")
    backend: BackendName = Field(description="A cloud, or `kubernetes`.")
    region: PlaceName | None = Field(None, description="Its region; required in a cloud.")
    availability_zone: PlaceName | None = Field(None, description="Its zone; by default one is picked.")
    size: _WholeSize | None = Field(None, description="The size of a new disk, rounded down to whole GB.")
    volume_id: Word | None = Field(None, description="An existing disk, which is never formatted or deleted.")
    auto_cleanup_duration: scalars.IdleLimit = Field(
        None, description="Delete the disk once it has been unused for this long; default `off`, as is `0`."
    )
    tags: Tags | None = Field(None, description="Tags for the disk.")
    claim_name: Word | None = Field(None, description="Kubernetes: an existing claim, in place of `volume_id`.")
    storage_class_name: str | None = Field(None, description="Kubernetes: the storage class of a new claim.")
    access_modes: Many[Annotated[str, AfterValidator(_access_mode)]] | None = Field(
        None, description="Kubernetes: the access modes of a new claim."
    )
    read_only: bool = Field(False, description="Kubernetes: mount it read-only.")
    renamed_from: Name | None = Field(None, description="The volume's former name, whose disk it keeps.")

    @field_validator("auto_cleanup_duration")
    @classmethod
    def _zero_is_off(cls, seconds: float | None) -> float | None:
        return NEVER if seconds == 0 else seconds
