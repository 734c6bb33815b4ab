"""Machines and volumes on Nebius AI Cloud."""

import os
from importlib.util import find_spec

from reconciler.backends.extras import how_to_install
from reconciler.backends.protocol import BackendContext, Cloud
from reconciler.errors import ReconcilerError


def create(context: BackendContext) -> Cloud:
    if find_spec("nebius") is None:
        raise ReconcilerError(f"Nebius {how_to_install('nebius')}")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # or gRPC's core writes to stderr whenever a server hangs up
    from reconciler.backends.nebius.cloud import NebiusCloud  # its SDK takes a second to import

    return NebiusCloud(context)
