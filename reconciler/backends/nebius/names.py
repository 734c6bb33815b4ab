"""What we call things on Nebius. A name is unique in its project, which makes a create safe to repeat."""

from collections.abc import Mapping

from nebius.api.nebius.common.v1 import ResourceMetadata

from reconciler.backends.digests import digest
from reconciler.backends.marks import DEPLOYMENT_LABEL, LABEL_PREFIX
from reconciler.backends.nebius.errors import refusal


def name_of(deployment: str, ending: str) -> str:
    return f"{deployment[:18]}-{digest(deployment, 6)}-{ending}"


def device_id(disk_id: str) -> str:
    """At most 20 characters, and the same on every machine."""
    return digest(disk_id, 20)


def shared_metadata(deployment: str, parent_id: str, ending: str) -> ResourceMetadata:
    """For what several machines use."""
    name = name_of(deployment, ending)
    return ResourceMetadata(parent_id=parent_id, name=name, labels={DEPLOYMENT_LABEL: deployment})


def is_ours(metadata: ResourceMetadata, deployment: str) -> bool:
    return metadata.labels.get(DEPLOYMENT_LABEL) == deployment and metadata.name.startswith(name_of(deployment, ""))


def require_ours(metadata: ResourceMetadata, deployment: str) -> str:
    """Its id."""
    if not is_ours(metadata, deployment):
        raise refusal("invalid", f"{metadata.name} does not have our labels; delete it, or rename the deployment")
    return metadata.id


def with_tags(marks: Mapping[str, str], tags: Mapping[str, str]) -> dict[str, str]:
    """Nebius itself refuses a label that it cannot hold."""
    for key in tags:
        if key.startswith(LABEL_PREFIX):
            raise refusal("invalid", f"the tag {key!r} is reserved, as it begins with {LABEL_PREFIX!r}; rename it")
    return {**tags, **marks}
