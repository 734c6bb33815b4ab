"""`reconciler status`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExample:\n  reconciler status --json")
@options.with_workspace
@options.refresh
@options.as_json
@options.metrics_file
def status(workspace: "Workspace", refresh: bool, as_json: bool, metrics_file: str | None) -> None:
    """Show machines, runs, volumes, drift and spend."""
    from reconciler.cli.metrics import metrics_written
    from reconciler.cli.output import show, show_json
    from reconciler.loop.inspect import deployed
    from reconciler.report.json import status_document

    with metrics_written(metrics_file) as metrics, deployed(workspace) as here:
        found = metrics.status = here.status(refresh)
        destroyed = here.database.deployment().destroyed
        metrics.ok = found.attempt_error is None
    if as_json:
        show_json(status_document(found))
    else:
        from reconciler.core.admission.operations import EVERYTHING
        from reconciler.report.terminal import status_text

        show(status_text(found, destroyed=["everything"] if EVERYTHING in destroyed else destroyed))
