"""`reconciler reconcile`."""

import sys
from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.core.admission.guards import Overrides
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExample, for a crontab:\n  * * * * * reconciler reconcile --repo /srv/fleet --ref main")
@options.with_quiet_workspace
@options.needless_yes
@options.linger
@options.lock_timeout
@options.metrics_file
@options.with_overrides
def reconcile(
    workspace: "Workspace",
    overrides: "Overrides",
    linger: float | None,
    lock_timeout: float | None,
    metrics_file: str | None,
) -> int:
    """Fetch, then make one pass, silently if there is nothing to do."""
    from reconciler.cli.unattended import reconcile_once

    return reconcile_once(workspace, overrides, lock_timeout or 0, metrics_file, sys.stderr.isatty(), linger or 0)
