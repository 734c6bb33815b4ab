"""`reconciler report`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExample:\n  reconciler report --out fleet.html")
@options.with_workspace
@options.refresh
@options.out("report.html")
def report(workspace: "Workspace", refresh: bool, out: str) -> None:
    """Write one self-contained HTML page about the deployment."""
    from reconciler.cli.output import say
    from reconciler.loop.inspect import deployed
    from reconciler.report.html import overview_html

    with deployed(workspace) as here:
        page = overview_html(here.overview(refresh))
    with click.open_file(out, "w", encoding="utf-8") as file:
        file.write(page)
    if out != "-":
        say(f"Wrote {out}")
