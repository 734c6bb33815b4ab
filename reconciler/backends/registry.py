"""Finds a backend's facts and its adapter by name. An SDK is imported only when its backend is first used."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from reconciler.backends.protocol import AttachedDisks, BackendContext, CleanUp, Cloud, Disks, Engine, HostKeys
from reconciler.errors import ReconcilerError
from reconciler.faults import unexpected
from reconciler.spec.facts import BackendFacts, Facts
from reconciler.spec.fields.base import Model
from reconciler.spec.settings import CloudSettings

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINTS = "reconciler.backends"

# Each is a package here, with `create` and `facts.FACTS`.
_PACKAGES = {
    "aws": "aws",
    "azure": "azure",
    "gcp": "gcp",
    "lambda": "lambda_cloud",
    "nebius": "nebius",
    "runpod": "runpod",
    "kubernetes": "kubernetes",
    "slurm": "slurm",
}
BUILT_IN: Facts = {name: import_module(f"reconciler.backends.{one}.facts").FACTS for name, one in _PACKAGES.items()}

# A plugin beats any other built-in of its name, or the release that added that one would orphan the plugin's machines.
_NEVER_OVERRIDDEN = ("aws", "gcp", "kubernetes", "slurm")


def find_facts(configured: Collection[str], listed: Collection[str]) -> Facts:
    """The built-in backends, and the plugins that the settings name under `backends` or list under `plugins`."""
    found = dict(BUILT_IN)
    names = [name for name in (*listed, *configured) if name not in _NEVER_OVERRIDDEN]
    installed = _entry_points() if names else {}
    for name in names:
        try:
            stated = _stated_facts(name, installed.get(name))
        except ReconcilerError:
            if name in configured:
                raise
            stated = None  # its files can still be checked, and a pass says why it does not start
        if stated or name in listed:
            found[name] = stated or BackendFacts(name)
    return found


def installed_facts() -> Facts:
    return find_facts(sorted(_entry_points()), ())


def create_backend(name: str, context: BackendContext) -> Cloud | Engine:
    entry = None if name in _NEVER_OVERRIDDEN else _entry_points().get(name)
    if entry is None and name in BUILT_IN and (name in _NEVER_OVERRIDDEN or name not in context.settings.plugins):
        built_in: Cloud | Engine = import_module(f"reconciler.backends.{_PACKAGES[name]}").create(context)
        return built_in
    if entry is None:
        raise ReconcilerError(f"no installed package offers the backend {name}; install the one that does")
    with _starting(name):
        backend = entry.load()(context)
    if not isinstance(backend, Cloud | Engine):
        raise ReconcilerError(f"the backend {name} is neither a reconciler.Cloud nor a reconciler.Engine")
    facts = _stated_facts(name, entry)
    if lacking := [one.__name__ for one in (protocols_claimed(facts) if facts else ()) if not isinstance(backend, one)]:
        raise ReconcilerError(f"the backend {name} lacks methods of {' and '.join(lacking)}, which its facts call for")
    return backend


def protocols_claimed(facts: BackendFacts) -> Iterator[type]:
    is_cloud = facts.kind == "cloud"
    yield Cloud if is_cloud else Engine
    if facts.volumes:
        yield AttachedDisks if is_cloud and not facts.volumes.at_launch else Disks
    if is_cloud and facts.host_keys == "published":
        yield HostKeys
    if is_cloud and facts.firewall:
        yield CleanUp


def _entry_points() -> dict[str, "EntryPoint"]:
    """Slow, as it reads every installed package. Of two with one name, the first on the path counts."""
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in reversed(list(entry_points(group=ENTRY_POINTS)))}


def _stated_facts(name: str, entry: "EntryPoint | None") -> BackendFacts | None:
    with _starting(name):
        facts = getattr(entry.load(), "facts", None) if entry else None
    if not isinstance(facts, BackendFacts):
        return None
    if facts.name != name:
        raise ReconcilerError(f"the entry point {name} has the facts of {facts.name}; the two names must agree")
    base = CloudSettings if facts.kind == "cloud" else Model
    if not issubclass(facts.settings or base, base):
        raise ReconcilerError(
            f"the settings of the backend {name} must extend reconciler.spec.settings.{base.__name__}"
        )
    return replace(facts, settings=facts.settings or base)


@contextmanager
def _starting(name: str) -> Iterator[None]:
    try:
        yield
    except ReconcilerError:
        raise
    except Exception as error:
        cause = unexpected(error)
        raise ReconcilerError(f"the backend {name} cannot start ({cause}); check it in the settings") from None
