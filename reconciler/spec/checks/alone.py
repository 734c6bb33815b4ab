"""The checks that need no other document."""

from collections.abc import Iterator

from reconciler.spec.checks import gateways, rules
from reconciler.spec.checks.hints import hints
from reconciler.spec.checks.placeholders import check_fleet_env, check_placeholders
from reconciler.spec.facts import Facts
from reconciler.spec.fields.base import Model
from reconciler.spec.fleets import Fleet
from reconciler.spec.gateways import Gateway
from reconciler.spec.parse.documents import Finding
from reconciler.spec.profiles import LaunchFields
from reconciler.spec.runs import Run
from reconciler.spec.volumes import Volume


def check_backends(model: Model, backends: Facts) -> Iterator[Finding]:
    if isinstance(model, Volume):
        yield from rules.check_backend(model.backend, backends, "backend")
    elif isinstance(model, LaunchFields):
        for index, backend in enumerate(model.backends or ()):
            yield from rules.check_backend(backend, backends, "backends", index)


def check_alone(model: Model, backends: Facts) -> Iterator[Finding]:
    if isinstance(model, Fleet):
        yield from rules.check_fleet(model)
        yield from check_fleet_env(model.env)
    elif isinstance(model, Volume):
        yield from rules.check_volume(model, backends)
    elif isinstance(model, Gateway):
        yield from gateways.check_gateway(model, backends)
    elif isinstance(model, Run):
        yield from rules.check_run(model)
        yield from check_placeholders(model)
    yield from check_backends(model, backends)
    yield from hints(model, backends)
