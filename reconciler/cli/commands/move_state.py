"""`reconciler move-state`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace


@click.command("move-state", epilog="\b\nExample:\n  reconciler move-state s3://acme-ml/fleet.db")
@click.argument("destination")
@options.with_workspace
@options.needless_yes
@options.lock_timeout
def move_state(workspace: "Workspace", destination: str, lock_timeout: float | None) -> None:
    """Move the state to another store.

    DESTINATION is local, git, s3://BUCKET/KEY or gs://BUCKET/KEY.
    """
    from dataclasses import replace

    from reconciler import state
    from reconciler.hosts.keys import DeploymentKey
    from reconciler.loop.inspect import state_address_of

    source = state_address_of(workspace)
    target = replace(source, location=destination)
    key = DeploymentKey(source.home, environ={}).file
    state.move_state(source, target, lock_timeout=lock_timeout or 0)
    workspace.remember(target)
    click.echo(f"Moved the state from {source}. Now commit `state: {destination}` in the settings.")
    if target.shared and key.exists():
        click.echo(f"Cloud machines launched so far accept {key}; give every runner that key in RECONCILER_SSH_KEY.")
