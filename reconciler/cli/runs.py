"""Commands about one run."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace

_run = click.argument("run", callback=lambda _, __, name: name.removeprefix("run/"))
_rank = click.option("--rank", type=click.IntRange(0), default=0, help="Which node of a task.")
_replica = click.option("--replica", type=click.IntRange(0), help="Which replica of a service.")


@click.command(epilog="\b\nExample:\n  reconciler explain train")
@_run
@options.with_workspace
@options.refresh
@options.as_json
def explain(workspace: "Workspace", run: str, refresh: bool, as_json: bool) -> None:
    """Say why RUN gets its fleet and offer, or why it gets none."""
    from reconciler.cli.output import show, show_json
    from reconciler.loop.reading import deployed
    from reconciler.report.json import explanation_document
    from reconciler.report.text import explanation_text

    with deployed(workspace) as here:
        explanation = here.explain(run, refresh)
    if as_json:
        show_json(explanation_document(explanation))
    else:
        show(explanation_text(explanation))


@click.command(epilog="\b\nExample:\n  reconciler logs train --rank 1 --follow")
@_run
@options.with_workspace
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
@_rank
@_replica
@options.as_json
def logs(workspace: "Workspace", run: str, follow: bool, rank: int, replica: int | None, as_json: bool) -> None:
    """Print the output of RUN's latest attempt."""
    from reconciler.cli.output import say, show_json
    from reconciler.loop.jobs import read_logs
    from reconciler.report.json import log_document

    chunks = read_logs(workspace, run, rank, replica, follow, say)
    if as_json:
        show_json(log_document(run, rank, b"".join(chunks)))
        return
    for chunk in chunks:
        click.echo(chunk, nl=False)


@click.command(epilog="\b\nExample:\n  reconciler attach notebook")
@_run
@options.with_workspace
@_rank
@_replica
def attach(workspace: "Workspace", run: str, rank: int, replica: int | None) -> int:
    """Open a shell in RUN and forward its ports."""
    from reconciler.cli.output import say
    from reconciler.loop.jobs import attach_to
    from reconciler.loop.reading import deployed
    from reconciler.report.attaching import how_to_connect

    with deployed(workspace) as here:
        return attach_to(here, run, rank, replica, lambda attachment: say("\n".join(how_to_connect(attachment))))


COMMANDS = (explain, logs, attach)
