"""`reconciler history`."""

import sys
from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace

COMMITS_SHOWN = 20


@click.command(epilog="\b\nExample:\n  reconciler history --limit 3")
@options.with_workspace
@options.as_json
@options.limit(f"{COMMITS_SHOWN} commits")
def history(workspace: "Workspace", as_json: bool, limit: int | None) -> None:
    """Show what each commit did, and why."""
    from reconciler.cli.output import show, show_json
    from reconciler.core.views.sweeps import sweep_targets
    from reconciler.loop.inspect import deployed
    from reconciler.report.json import history_document
    from reconciler.report.terminal import history_text

    with deployed(workspace) as here:
        commits = here.database.history(COMMITS_SHOWN if limit is None else min(limit or sys.maxsize, sys.maxsize))
        names = {event.target.removeprefix("run/") for one in commits for event in one.events}
        sweep_of = {} if as_json else sweep_targets({}, here.database.load(names))
    if as_json:
        show_json(history_document(commits))
    else:
        show(history_text(commits, sweep_of))
