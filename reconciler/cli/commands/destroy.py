"""`reconciler destroy`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace


DESTROY_TIMEOUT = 900


@click.command(
    epilog="\b\nExamples:\n  reconciler destroy\n  reconciler destroy instance/pool-3\n  reconciler destroy volume/data"
)
@click.argument("target", required=False)
@options.with_workspace
@options.yes
@click.option("--wait/--no-wait", default=True, help="Whether to go on until it is all seen gone.")
@options.timeout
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

    `reconcile` leaves it so until the next commit; `apply` brings it back.
    """
    from reconciler.cli.endings import tear_down
    from reconciler.loop.apply import Writer
    from reconciler.loop.inspect import deployed

    with deployed(workspace) as here:
        writer = Writer(workspace, here.address, "destroy", lock_timeout, create_state)
        tear_down(writer, here, target, yes, (timeout or DESTROY_TIMEOUT) if wait else None)
