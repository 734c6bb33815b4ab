"""Our marks on cloud machines and disks, valid as both AWS tags and GCP labels.

They outlive any version of this code, so keys may be added but never renamed or given another meaning.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from reconciler.core.model.requests import Marks, VolumeRequest

LABEL_PREFIX = "reconciler-"
DEPLOYMENT_LABEL = "reconciler-deployment"
TOKEN_LABEL = "reconciler-token"
FLEET_LABEL = "reconciler-fleet"
NUMBER_LABEL = "reconciler-number"
BLOCKS_LABEL = "reconciler-blocks"
PRICE_LABEL = "reconciler-price"
SETUP_LABEL = "reconciler-setup"
VOLUME_LABEL = "reconciler-volume"


class VolumeMarks(NamedTuple):
    deployment: str
    name: str
    token: str


def machine_labels(marks: Marks) -> dict[str, str]:
    return {
        DEPLOYMENT_LABEL: marks.deployment,
        TOKEN_LABEL: marks.token,
        FLEET_LABEL: marks.fleet,
        NUMBER_LABEL: str(marks.number),
        BLOCKS_LABEL: str(marks.blocks),
        # A GCP label holds no dot and no plus sign.
        PRICE_LABEL: repr(float(marks.price)).replace(".", "_").replace("+", ""),
        **({SETUP_LABEL: marks.setup} if marks.setup else {}),
    }


def read_marks(labels: Mapping[str, str]) -> Marks | None:
    """The deployment and token prove ownership. Damage to the rest must not hide a machine that is being paid for."""
    deployment, token = labels.get(DEPLOYMENT_LABEL), labels.get(TOKEN_LABEL)
    if not deployment or not token or VOLUME_LABEL in labels:
        return None
    return Marks(
        deployment=deployment,
        token=token,
        fleet=labels.get(FLEET_LABEL, ""),
        number=int(_amount(labels.get(NUMBER_LABEL, ""))),
        blocks=max(1, int(_amount(labels.get(BLOCKS_LABEL, "")))),
        price=_amount(labels.get(PRICE_LABEL, "")),
        setup=labels.get(SETUP_LABEL, ""),
    )


def own_marks(labels: Mapping[str, str], deployment: str) -> Marks | None:
    marks = read_marks(labels)
    return marks if marks and marks.deployment == deployment else None


def volume_labels(volume: VolumeRequest) -> dict[str, str]:
    return {DEPLOYMENT_LABEL: volume.deployment, TOKEN_LABEL: volume.token, VOLUME_LABEL: volume.name}


def read_volume_marks(labels: Mapping[str, str]) -> VolumeMarks | None:
    """None for a boot disk too, which carries its machine's marks."""
    marks = VolumeMarks(*(labels.get(key, "") for key in (DEPLOYMENT_LABEL, VOLUME_LABEL, TOKEN_LABEL)))
    return marks if all(marks) else None


def own_volume_marks(labels: Mapping[str, str], deployment: str) -> VolumeMarks | None:
    marks = read_volume_marks(labels)
    return marks if marks and marks.deployment == deployment else None


def is_disk_of(volume: VolumeRequest, labels: Mapping[str, str]) -> bool:
    marks = own_volume_marks(labels, volume.deployment)
    return marks is not None and marks.token == volume.token


def _amount(text: str) -> float:
    try:
        value = float(text.replace("_", "."))
    except ValueError:
        return 0.0
    return value if math.isfinite(value) and value > 0 else 0.0
