"""The names by which commands and plans refer to things, such as `run/fit`."""

from dataclasses import replace

from reconciler.core.model.records import Deployment
from reconciler.errors import ReconcilerError
from reconciler.spec.desired import Desired
from reconciler.spec.fields.base import nearest


def without_destroyed(desired: Desired, deployment: Deployment) -> Desired:
    """Until the next commit or `apply`, what was destroyed is as good as removed from git."""
    if not deployment.destroyed:
        return desired
    gone = deployment.has_destroyed
    gateways = desired.gateways.values()
    ended = {one.name: one for one in gateways if gone(f"gateway/{one.name}") or gone(f"fleet/{one.fleet_name}")}
    theirs = {one.fleet_name for one in ended.values() if not one.fleet}
    return replace(
        desired,
        gateways={one.name: one for one in gateways if one.name not in ended},
        fleets={name: one for name, one in desired.fleets.items() if not gone(f"fleet/{name}") and name not in theirs},
        runs={name: one for name, one in desired.runs.items() if not gone(f"run/{name}")},
        volumes={name: one for name, one in desired.volumes.items() if not gone(f"volume/{name}")},
    )


def resolve_target(word: str, known: set[str]) -> str:
    """A bare name will do where only one thing has it."""
    found = sorted(target for target in known if word in (target, target.partition("/")[2]))
    if len(found) > 1:
        raise ReconcilerError(f"{word} could be {' or '.join(found)}; say which")
    if not found:
        kinds = sorted({target.partition("/")[0] for target in known})
        named = f"{' or '.join(kinds)} named {word}" if 0 < len(kinds) <= 2 and "/" not in word else word
        raise ReconcilerError(f"there is no {named}; {suggestion(word, known)}")
    return found[0]


def suggestion(word: str, known: set[str]) -> str:
    """Names are compared without their kinds, which would make any two look alike."""
    kind, _, name = word.rpartition("/")
    names = sorted({target.partition("/")[2] for target in known})
    begun = [one for one in names if one.startswith(name)]  # as people type a long one
    meant = nearest(name, names) or (begun[0] if len(begun) == 1 else None)
    found = sorted(target for target in known if target.partition("/")[2] == meant)
    if not found:
        return "`reconciler status` lists what there is"
    found = [target for target in found if target.startswith(f"{kind}/")] or found
    return f"did you mean {' or '.join(found) if kind or found[1:] else meant}?"
