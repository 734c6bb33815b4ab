"""`reconciler logs`."""

import sys
from functools import partial
from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.lookup import Wanted
    from reconciler.loop.workspace import Workspace

_PIECE = 2**18


@click.command(
    epilog="\b\nExamples:\n  reconciler logs train --rank 1 --follow\n  reconciler logs train --attempt 2 --tail 50"
)
@options.run
@options.with_workspace
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
@options.attempt
@click.option("--tail", type=click.IntRange(0), metavar="N", help="Only the last N lines of each log.")
@options.rank
@options.replica
@click.option("--all-ranks", is_flag=True, help="Every rank or replica, with each line marked.")
@options.as_json
def logs(
    workspace: "Workspace",
    run: str,
    follow: bool,
    attempt: int | None,
    tail: int | None,
    rank: int | None,
    replica: int | None,
    all_ranks: bool,
    as_json: bool,
) -> None:
    """Print the output of RUN, of all the members of a sweep, or of gateway/NAME.

    A terminal gets all ranks, as do --attempt and --tail. A pipe gets the first, unless given --all-ranks.
    """
    from reconciler.cli.output import say
    from reconciler.loop.logs import LogPrinter
    from reconciler.loop.lookup import Wanted

    if run.startswith("gateway/"):
        if follow or as_json or all_ranks or (attempt, rank, replica) != (None, None, None):
            raise click.UsageError("of these options, only --tail goes with a gateway")
        _print_gateway(workspace, run, tail)
        return
    if all_ranks and (rank is not None or replica is not None):
        raise click.UsageError("--all-ranks does not go with --rank or --replica")
    # Scripts count on rank 0 alone from a plain `logs RUN`.
    all_ranks |= attempt is not None or tail is not None or (sys.stdout.isatty() and not as_json)
    wanted = Wanted(run, rank, replica, all_ranks, attempt, tail, follow)
    if as_json:
        _print_json(workspace, wanted)
    else:
        LogPrinter(workspace, wanted, partial(click.echo, nl=False), say).run()


def _print_gateway(workspace: "Workspace", target: str, tail: int | None) -> None:
    from reconciler.loop.gateway_logs import gateway_log

    lines = gateway_log(workspace, target).splitlines(keepends=True)
    click.echo(b"".join(lines if tail is None else lines[max(len(lines) - tail, 0) :]), nl=False)


def _print_json(workspace: "Workspace", wanted: "Wanted") -> None:
    """By way of a file, so that an error leaves no half of a document, and memory does not grow with the log."""
    import codecs
    import json
    from tempfile import SpooledTemporaryFile

    from reconciler.cli.output import say
    from reconciler.loop.logs import LogPrinter
    from reconciler.report.json import dumps, log_document

    with SpooledTemporaryFile(_PIECE) as log:
        (printer := LogPrinter(workspace, wanted, log.write, say)).run()
        document = log_document(wanted.run, wanted.rank or 0, b"")
        if printer.is_marked:
            document |= {"rank": wanted.rank}
        before, opening, after = dumps(document).partition('"log": "')
        click.echo(before + opening, nl=False)
        log.seek(0)
        for text in codecs.iterdecode(iter(partial(log.read, _PIECE), b""), "utf-8", "replace"):
            click.echo(json.dumps(text)[1:-1], nl=False)
        click.echo(after)
