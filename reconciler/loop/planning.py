"""Makes a plan, reads what that plan turns out to need, and plans again."""

from collections.abc import Mapping
from dataclasses import replace

from reconciler.core.model.plans import Plan, World
from reconciler.core.observe.queries import wants_stock
from reconciler.core.plan import plan
from reconciler.core.runs.code import code_to_fetch
from reconciler.core.runs.secrets import secrets_needed
from reconciler.core.runs.sizes import code_to_measure
from reconciler.loop.adapters import Adapters
from reconciler.loop.observe import with_code, with_repo_commits, with_stock
from reconciler.spec.desired import Desired


def plan_with_stock(desired: Desired, world: World, adapters: Adapters) -> tuple[World, Plan]:
    offers, notices = adapters.offers()
    world = with_repo_commits(desired, world, adapters)
    made = plan(desired, world, offers, adapters.now())
    while True:
        if wants_stock(desired, made, world):
            world = with_stock(world, adapters)
            made = plan(desired, world, offers, adapters.now())
        if problems := _secret_problems(desired, made, world, adapters):
            secrets = (world.secrets or frozenset()) - problems.keys()
            world = replace(world, secrets=frozenset(secrets), secret_problems={**world.secret_problems, **problems})
            made = plan(desired, world, offers, adapters.now())
            continue
        wanted = code_to_fetch(desired, made) - world.code.keys() if world.refreshed else set()
        world = with_code(world, wanted, adapters)
        if all(world.code[code] == () for code in wanted):
            unmeasured = (code_to_measure(desired, made) & world.code.keys()) - world.code_sizes.keys()
            if not unmeasured:
                break
            sizes = {code: adapters.code_size(code) for code in unmeasured}
            world = replace(world, code_sizes={**world.code_sizes, **sizes})
        # A run that cannot have its code leaves its place to another, whose own has yet to be fetched.
        made = plan(desired, world, offers, adapters.now())
    return world, replace(made, notices=notices + made.notices)


def _secret_problems(desired: Desired, made: Plan, world: World, adapters: Adapters) -> Mapping[str, str]:
    """Only a pass decrypts, and only for what it is about to start."""
    if not desired.settings.secrets or world.secrets is None or world.recalls_secrets:
        return {}
    return adapters.secret_problems(secrets_needed(desired, made) & world.secrets)
