"""The SDK's client, signed in."""

import logging
import os
from typing import Any

from azure.core.credentials import AccessToken, TokenCredential
from azure.core.pipeline import policies
from azure.identity import DefaultAzureCredential
from azure.mgmt.compute import ComputeManagementClient

from reconciler.backends.endpoints import why_unsafe
from reconciler.environment import remote_timeout
from reconciler.errors import ReconcilerError
from reconciler.spec.backend_settings import AzureSettings

AUDIENCE = "https://management.azure.com"

# A failure to sign in is reported once, by us.
for _name in "azure.identity", "msal":
    logging.getLogger(_name).addHandler(logging.NullHandler())


def endpoint() -> str:
    url = (os.environ.get("RECONCILER_AZURE_URL") or AUDIENCE).rstrip("/")
    if why := why_unsafe("RECONCILER_AZURE_URL", url):
        raise ReconcilerError(f"{why}; correct it")
    return url


def connect(settings: AzureSettings, url: str, credential: TokenCredential | None) -> ComputeManagementClient:
    """Without the usual policies, which repeat writes and register providers even for a read."""
    credential = credential or _DefaultCredential(settings.tenant_id)
    steps: list[Any] = [
        policies.RequestIdPolicy(),
        policies.BearerTokenCredentialPolicy(credential, f"{AUDIENCE}/.default"),
    ]
    timeouts: dict[str, Any] = {"connection_timeout": remote_timeout(), "read_timeout": remote_timeout(60)}
    return ComputeManagementClient(credential, settings.subscription_id, url, policies=steps, **timeouts)


class _DefaultCredential:
    """The default chain takes a tenant only with each request for a token."""

    def __init__(self, tenant: str | None) -> None:
        self._tenant = tenant
        try:
            self._chain = DefaultAzureCredential(
                additionally_allowed_tenants=[tenant] if tenant else [],
                # Or an authority in AZURE_AUTHORITY_HOST is first looked up at Microsoft's.
                disable_instance_discovery=True,
            )
        except (ValueError, OSError) as error:
            raise ReconcilerError(f"cannot sign in to Azure ({error}); correct the AZURE_ variables") from None

    def get_token(self, *scopes: str, **options: Any) -> AccessToken:
        return self._chain.get_token(*scopes, **options | {"tenant_id": self._tenant})
