"""`reconciler metrics`."""

import sys
from typing import TYPE_CHECKING

import click

from reconciler.cli import options
from reconciler.errors import ReconcilerError

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExamples:\n  reconciler metrics train\n  reconciler metrics train --attempt 2 --json")
@options.run
@options.with_workspace
@options.attempt
@options.rank
@options.replica
@options.as_json
def metrics(
    workspace: "Workspace", run: str, attempt: int | None, rank: int | None, replica: int | None, as_json: bool
) -> None:
    """Show the GPU use, GPU memory, CPU and memory of RUN over its life, or of each member of a sweep."""
    from reconciler.cli.output import show, show_json
    from reconciler.loop.inspect import deployed
    from reconciler.loop.lookup import Wanted
    from reconciler.loop.metrics import metrics_of
    from reconciler.report.job_metrics import metrics_document
    from reconciler.report.terminal.job_metrics import BLOCKS, PLAIN, charts_text, sweep_text

    with deployed(workspace) as here:
        jobs = metrics_of(here, Wanted(run, rank, replica, attempt=attempt))
    levels = BLOCKS if (sys.stdout.encoding or "").lower().startswith("utf") else PLAIN
    if as_json:
        show_json(metrics_document(run, jobs))
    else:
        show(charts_text(jobs, levels) if jobs[0].run == run else sweep_text(run, jobs, levels))
    if unread := [job for job in jobs if job.is_unreadable]:
        raise ReconcilerError(f"{unread[0].run}: {unread[0].note}")
