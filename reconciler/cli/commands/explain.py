"""`reconciler explain`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExample:\n  reconciler explain train")
@options.run
@options.with_workspace
@options.refresh
@options.as_json
def explain(workspace: "Workspace", run: str, refresh: bool, as_json: bool) -> None:
    """Say why RUN gets its fleet and offer, or why it gets none."""
    from reconciler.cli.output import show, show_json
    from reconciler.loop.inspect import deployed
    from reconciler.report.json import explanation_document
    from reconciler.report.terminal import explanation_text

    with deployed(workspace) as here:
        if (record := here.database.load([run]).runs.get(run)) and record.trial:
            raise click.ClickException(f"{run} is a try; `reconciler status` says why it waits")
        explanation = here.explain(run, refresh)
    if as_json:
        show_json(explanation_document(explanation))
    else:
        show(explanation_text(explanation))
