"""GitOps for GPU fleets, with no server. The names here are what a backend in another package builds on."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reconciler.backends.protocol import BackendContext, Cloud, Engine

__all__ = ["BackendContext", "Cloud", "Engine"]


def __getattr__(name: str) -> object:
    # On demand, so that `--help` does not pay for pydantic.
    if name in __all__:
        return getattr(import_module("reconciler.backends.protocol"), name)
    raise AttributeError(name)
