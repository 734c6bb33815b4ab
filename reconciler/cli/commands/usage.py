"""`reconciler usage`."""

import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.core.model.usage import Grouping
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExamples:\n  reconciler usage\n  reconciler usage --since 2026-09-01 --by run --csv")
@options.with_workspace
@click.option(
    "--since",
    type=click.DateTime(["%Y-%m-%d", "%Y-%m"]),
    metavar="DATE",
    help="Count from the start of this day by UTC, as in 2026-09-01.",
)
@click.option(
    "--by",
    "--group-by",
    type=click.Choice(["owner", "fleet", "run"]),
    default="owner",
    show_default=True,
    help="What a row is for.",
)
@options.as_json
@options.as_csv
def usage(workspace: "Workspace", since: datetime | None, by: "Grouping", as_json: bool, as_csv: bool) -> None:
    """Show who used what: GPU-hours, cost and waiting time, with idle time apart."""
    from reconciler.cli.output import say, show, show_json
    from reconciler.loop.inspect import deployed
    from reconciler.loop.usage import usage_of
    from reconciler.report.accounts import usage_csv, usage_document
    from reconciler.report.terminal.usage import usage_text

    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    start = since.replace(tzinfo=UTC).timestamp() if since else None
    with deployed(workspace) as here:
        used = usage_of(here.database, by, start, time.time())
    if here.missing:
        say(here.missing, "Warning")
    if as_json:
        show_json(usage_document(used))
    elif as_csv:
        click.echo(usage_csv(used), nl=False)
    else:
        show(usage_text(used))
