"""Our marks and the user's tags, as EC2 spells them."""

from collections.abc import Mapping

from reconciler.backends.aws.api import Item, where
from reconciler.backends.aws.errors import refusal
from reconciler.backends.marks import DEPLOYMENT_LABEL, LABEL_PREFIX

NAT_LABEL = "reconciler-nat"  # on a shared Elastic IP and its machines: the private address that goes with it
MAX_TAGS, MAX_KEY, MAX_VALUE = 50, 128, 256


def tags_of(resource: Item) -> dict[str, str]:
    # Network interfaces alone call it TagSet.
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags") or resource.get("TagSet") or ()}


def tag_list(tags: Mapping[str, str]) -> list[Item]:
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


def tag_specifications(tags: Mapping[str, str], *resource_types: str) -> list[Item]:
    return [{"ResourceType": resource_type, "Tags": tag_list(tags)} for resource_type in resource_types]


def owned_by(deployment: str) -> Item:
    return where(f"tag:{DEPLOYMENT_LABEL}", deployment)


def combine(marks: Mapping[str, str], user_tags: Mapping[str, str], name: str) -> dict[str, str]:
    """`name` is what the console shows, unless the user's tags have their own."""
    for key, value in user_tags.items():
        if key.lower().startswith(("aws:", LABEL_PREFIX)):
            raise refusal("invalid", f"rename the tag {key!r}: `aws:` and `{LABEL_PREFIX}` are reserved prefixes")
        if not 0 < len(key) <= MAX_KEY or len(value) > MAX_VALUE:
            raise refusal(
                "invalid", f"tag {key!r}: AWS allows 1 to {MAX_KEY} characters in a key and {MAX_VALUE} in a value"
            )
    tags = {"Name": name, **user_tags, **marks}
    if len(tags) > MAX_TAGS:
        raise refusal("invalid", f"AWS allows {MAX_TAGS} tags, ours included; remove {len(tags) - MAX_TAGS}")
    return tags
