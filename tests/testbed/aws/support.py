"""Reading the parts that many EC2 requests share."""

import secrets

from tests.testbed.aws.wire import AwsError


def new_id(prefix):
    return f"{prefix}-0{secrets.token_hex(7)}00"


def filters_of(params):
    return {each["Name"]: each["Values"] for each in params.get("Filters", ())}


def tags_for(resource_type, params):
    specifications = [each for each in params.get("TagSpecifications", ()) if each["ResourceType"] == resource_type]
    tags = {tag["Key"]: tag.get("Value", "") for each in specifications for tag in each["Tags"]}
    too_long = any(len(key) > 128 or len(value) > 256 for key, value in tags.items())
    require(len(tags) <= 50 and not too_long and not any(key.startswith("aws:") for key in tags), "Bad tags")
    return tags


def tag_list(tags):
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def has_tags(tags, filters):
    return all(tags.get(name[4:]) in values for name, values in filters.items() if name.startswith("tag:"))


def require(condition, message, code="InvalidParameterValue", status=400):
    if not condition:
        raise AwsError(code, message, status)
