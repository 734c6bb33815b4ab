"""Google Compute Engine. Importing this package imports the SDK, which takes seconds."""

from reconciler.backends.gcp.cloud import GcpCloud
from reconciler.backends.protocol import BackendContext, Cloud

__all__ = ["create"]


def create(context: BackendContext) -> Cloud:
    return GcpCloud(context)
