"""`reconciler results`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.core.model.results import Results
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExamples:\n  reconciler results tune --sort -accuracy\n  reconciler results tune --csv")
@options.run
@options.with_workspace
@click.option(
    "--sort", metavar="KEY", help="A metric, a key of the matrix, or time, cost, status or run. -KEY descends."
)
@options.as_json
@options.as_csv
def results(workspace: "Workspace", run: str, sort: str | None, as_json: bool, as_csv: bool) -> None:
    """Show the values, status, time, cost and metrics of each member of RUN."""
    from reconciler.cli.output import say, say_first, show_json
    from reconciler.loop.inspect import deployed
    from reconciler.loop.results import results_of
    from reconciler.report.results import results_csv, results_document

    if as_json and as_csv:
        raise click.UsageError("give --json or --csv, not both")
    with deployed(workspace) as here:
        table = results_of(run, here.desired, here.database)
    if here.missing:
        say(here.missing, "Warning")
    if sort is not None:
        table = _sorted(table, sort)
    if as_json:
        show_json(results_document(table))
    elif as_csv:
        click.echo(results_csv(table), nl=False)
    else:
        _show_table(table)
    say_first([f"{row.run}: {row.metrics_error}" for row in table.rows if row.metrics_error], "Warning")


def _sorted(table: "Results", sort: str) -> "Results":
    from reconciler.cli.output import say
    from reconciler.core.views.results import column_named, may_gain_metrics, sorted_by
    from reconciler.errors import ReconcilerError

    key = sort.removeprefix("-")
    try:
        return sorted_by(table, column_named(table, key), descending=key != sort)
    except ReconcilerError:
        if not may_gain_metrics(table):
            raise
    say(f"{table.name} has no metrics yet, so it is not sorted by {key!r}", "Warning")
    return table


def _show_table(table: "Results") -> None:
    import shutil
    import sys

    from reconciler.cli.output import show
    from reconciler.report.terminal.results import results_text

    if sys.stdout.isatty():
        show(results_text(table, shutil.get_terminal_size().columns))
    else:
        click.echo(str(results_text(table)))
