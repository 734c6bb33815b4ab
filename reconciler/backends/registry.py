"""Finds a backend's adapter by name. An SDK is imported only when its backend is first used."""

from collections.abc import Callable
from importlib import import_module

from reconciler.backends.protocol import BackendContext, Cloud, Engine
from reconciler.core.clouds import CLOUDS, ENGINES
from reconciler.errors import ReconcilerError

ENTRY_POINTS = "reconciler.backends"


def create_backend(name: str, context: BackendContext) -> Cloud | Engine:
    create = import_module(f"reconciler.backends.{name}").create if name in CLOUDS + ENGINES else _plugin(name)
    backend = create(context)
    if not isinstance(backend, Cloud | Engine):
        raise ReconcilerError(f"the backend {name} is neither a reconciler.Cloud nor a reconciler.Engine")
    return backend


def _plugin(name: str) -> Callable[[BackendContext], object]:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS, name=name):
        create: Callable[[BackendContext], object] = entry.load()
        return create
    raise ReconcilerError(f"no installed package offers the backend {name}; install the one that does")
