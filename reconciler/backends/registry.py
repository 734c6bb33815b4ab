"""Finds a backend's adapter by name. An SDK is imported only when its backend is first used."""

from importlib import import_module

from reconciler.backends.protocol import BackendContext, Cloud, Engine
from reconciler.core.clouds import CLOUDS, ENGINES
from reconciler.errors import ReconcilerError
from reconciler.faults import unexpected

ENTRY_POINTS = "reconciler.backends"


def create_backend(name: str, context: BackendContext) -> Cloud | Engine:
    if name in CLOUDS + ENGINES:
        backend = import_module(f"reconciler.backends.{name}").create(context)
    else:
        backend = _create_plugin(name, context)
    if not isinstance(backend, Cloud | Engine):
        raise ReconcilerError(f"the backend {name} is neither a reconciler.Cloud nor a reconciler.Engine")
    return backend


def _create_plugin(name: str, context: BackendContext) -> object:
    from importlib.metadata import entry_points

    entry = next(iter(entry_points(group=ENTRY_POINTS, name=name)), None)
    if entry is None:
        raise ReconcilerError(f"no installed package offers the backend {name}; install the one that does")
    try:
        return entry.load()(context)
    except ReconcilerError:
        raise
    except Exception as error:
        cause = unexpected(error)
        raise ReconcilerError(f"the backend {name} cannot start ({cause}); check `plugins` in the settings") from None
