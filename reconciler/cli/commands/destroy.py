"""`reconciler destroy`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace


@click.command(
    epilog="\b\nExamples:\n  reconciler destroy\n  reconciler destroy instance/pool-3\n  reconciler destroy volume/data"
)
@click.argument("target", required=False)
@options.with_workspace
@options.yes
@options.wait(default=True)
@options.timeout("15m")
@options.lock_timeout
@options.create_state
def destroy(
    workspace: "Workspace",
    target: str | None,
    yes: bool,
    wait: bool,
    timeout: float | None,
    lock_timeout: float | None,
    create_state: bool,
) -> None:
    """End all runs and machines, or one TARGET. A volume is deleted only if named.

    TARGET is run/NAME, fleet/NAME, instance/NAME, gateway/NAME or volume/NAME. It waits to see it all gone.

    `reconcile` leaves it so until the next commit; `apply` brings it back.
    """
    from reconciler.cli.endings import patience, tear_down
    from reconciler.cli.output import say
    from reconciler.loop.apply import Writer
    from reconciler.loop.inspect import deployed

    if wait and timeout == 0:  # scripts count on its waiting, and one that gave up at once would leave machines
        say("`destroy` takes a timeout of 0 as the default; use --no-wait not to wait", "Warning")
        timeout = None
    with deployed(workspace) as here:
        writer = Writer(workspace, here.address, "destroy", lock_timeout, create_state)
        tear_down(writer, here, target, yes, patience(wait, timeout))
