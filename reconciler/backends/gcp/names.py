"""What we call things on GCP, and how it spells its own. A name is what makes a create safe to repeat."""

import re
import uuid
from collections.abc import Mapping

from reconciler.backends.digests import digest
from reconciler.backends.gcp.errors import refusal
from reconciler.backends.marks import LABEL_PREFIX

MAX_LABELS = 64


def stem(deployment: str) -> str:
    """Begins the name of everything a deployment makes, and is its machines' network tag. At most 28 characters."""
    return f"{deployment[:21]}-{digest(deployment, 6)}"


def open_tag(deployment: str, port: int) -> str:
    """The network tag of the machines on which any address may reach this port."""
    return f"{stem(deployment)}-open-{port}"


def machine_name(deployment: str, token: str) -> str:
    return f"{stem(deployment)}-{token}"


def disk_name(deployment: str, token: str) -> str:
    return f"{stem(deployment)}-v-{token}"


def launch_id(token: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"reconciler:launch:{token}"))


def attachment_id(disk: str) -> str:
    """A fresh request id that shows which disk it is about: an attach or detach operation names only the machine."""
    return digest(disk, 8) + str(uuid.uuid4())[8:]


def is_about(request_id: str, disk: str) -> bool:
    return request_id.startswith(digest(disk, 8))


def signature(deployment: str) -> str:
    """The description of our firewall rules and placement policies, which take no labels."""
    return f"Managed by reconciler for the deployment {deployment}"


def is_name(text: str) -> bool:
    return re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", text) is not None


def leaf(link: str) -> str:
    return link.rpartition("/")[2]


def path(link: str) -> str:
    """A link from `projects/` on, however it began."""
    return re.sub(r"^https?://.*?/(?=projects/)", "", link)


def region_of(zone: str) -> str:
    return leaf(zone).rpartition("-")[0]


def with_tags(marks: Mapping[str, str], tags: Mapping[str, str]) -> dict[str, str]:
    """The labels of a new machine or disk. A tag that GCP cannot hold is refused, never dropped or changed."""
    for key, value in tags.items():
        if key.startswith(LABEL_PREFIX):
            raise refusal("invalid", f"the tag {key!r} is reserved, as it begins with {LABEL_PREFIX!r}; rename it")
        if not re.fullmatch(r"[a-z][a-z0-9_-]{0,62}", key) or not re.fullmatch(r"[a-z0-9_-]{0,63}", value):
            raise refusal(
                "invalid",
                f"the tag {key!r}: {value!r} is not a valid GCP label; use at most 63 lower-case letters, digits, "
                "'_' and '-' for each of key and value, and begin the key with a letter",
            )
    if len(marks) + len(tags) > MAX_LABELS:
        raise refusal(
            "invalid", f"GCP has room for {MAX_LABELS - len(marks)} tags, and there are {len(tags)}; remove some"
        )
    return {**tags, **marks}
