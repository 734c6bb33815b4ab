"""The account's copy of our public key. A launch has to name one, and it shows that the account is the one we used."""

import re

from reconciler.backends.digests import digest
from reconciler.backends.lambda_cloud.api import Api
from reconciler.backends.lambda_cloud.replies import SshKey


def ours(api: Api, deployment: str) -> list[SshKey]:
    keys = api.items(SshKey, "/ssh-keys")
    return [key for key in keys if re.fullmatch(f"reconciler-{deployment}-[0-9a-f]{{8}}", key.name)]


def register(api: Api, deployment: str, public_key: str) -> str:
    """Gives its name, which changes with the key."""
    name = f"reconciler-{deployment}-{digest(public_key, 8)}"
    if name not in (key.name for key in ours(api, deployment)):
        api.write(object, "POST", "/ssh-keys", {"name": name, "public_key": public_key})
    return name


def remove(api: Api, deployment: str) -> None:
    for key in ours(api, deployment):
        api.delete(f"/ssh-keys/{key.id}")
