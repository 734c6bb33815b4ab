"""What a machine boots with: its user data, and the size and speed of its disk."""

import gzip
from base64 import b64encode
from math import ceil

from reconciler.backends.aws.errors import refusal
from reconciler.spec.backend_settings import IOPS_PER_GB, IOPS_PER_MIB, AwsSettings

MAX_USER_DATA = 16 * 1024
_FREE_IOPS = 3000


def packed_user_data(text: str) -> str:
    """Empty if the text fits as it is. Otherwise its gzip, which cloud-init also reads, in base64."""
    if len(text.encode()) <= MAX_USER_DATA:
        return ""
    packed = gzip.compress(text.encode(), mtime=0)
    if len(packed) > MAX_USER_DATA:
        raise refusal(
            "invalid",
            f"the user data is {len(packed) - MAX_USER_DATA} bytes more than AWS takes; shorten the fleet's setup",
        )
    return b64encode(packed).decode()


def disk_iops(settings: AwsSettings) -> int | None:
    needed = IOPS_PER_MIB * (settings.disk_throughput or 0)
    return settings.disk_iops or (needed if needed > _FREE_IOPS else None)


def disk_size(least: int, settings: AwsSettings) -> int:
    return max(least, ceil((disk_iops(settings) or 0) / IOPS_PER_GB))
