"""Machines and volumes on Microsoft Azure."""

from reconciler.backends.extras import how_to_install
from reconciler.backends.protocol import BackendContext, Cloud
from reconciler.errors import ReconcilerError


def create(context: BackendContext) -> Cloud:
    try:
        from reconciler.backends.azure.cloud import AzureCloud
    except ImportError:
        raise ReconcilerError(f"Azure {how_to_install('azure')}") from None

    return AzureCloud(context)
