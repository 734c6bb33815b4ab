"""`reconciler attach`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExample:\n  reconciler attach notebook")
@options.run
@options.with_workspace
@options.rank
@options.replica
def attach(workspace: "Workspace", run: str, rank: int | None, replica: int | None) -> int:
    """Open a shell in RUN and forward its ports. Without --rank it is on the first node."""
    from reconciler.cli.output import say
    from reconciler.loop.attach import attach_to
    from reconciler.loop.inspect import deployed
    from reconciler.report.attaching import how_to_connect

    with deployed(workspace) as here:
        return attach_to(here, run, rank or 0, replica, lambda attachment: say("\n".join(how_to_connect(attachment))))
