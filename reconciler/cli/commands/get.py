"""`reconciler get`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExamples:\n  reconciler get train\n  reconciler get train --attempt 2 --to checkpoints")
@options.run
@options.with_workspace
@click.option(
    "--to",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Where to put them, over files of the same names.  [default: a new folder, RUN-outputs]",
)
@options.attempt
def get(workspace: "Workspace", run: str, to: Path | None, attempt: int | None) -> None:
    """Fetch RUN's outputs. Each member of a sweep gets a folder."""
    from rich.filesize import decimal

    from reconciler.cli.output import say, say_first
    from reconciler.loop.fetching import choose, fetch, new_folder
    from reconciler.loop.inspect import deployed
    from reconciler.report.wording import counted
    from reconciler.text import printable

    with deployed(workspace) as here:
        if here.missing:
            say(here.missing, "Warning")
        choice = choose(here, run, attempt)
        adapters = workspace.connect(here.applied, here.address)
    say_first(choice.warnings, "Warning")
    sizes = [output.size for member in choice.wanted for output in member.outputs]
    with nullcontext(to) if to else new_folder(run) as folder, _progress_bar(sum(sizes)) as advance:
        errors = fetch(choice.wanted, folder, adapters.artifact_store, advance)
    if errors:
        say_first(errors, "Error")
        if len(errors) < len(sizes):
            say(f"{len(sizes) - len(errors):,} of {counted(len(sizes), 'output')} did arrive in {folder}.")
        raise click.exceptions.Exit(1)
    click.echo(printable(f"Fetched {counted(len(sizes), 'output')} of {run}, {decimal(sum(sizes))}, into {folder}"))


@contextmanager
def _progress_bar(total: int) -> Iterator[Callable[[int], None]]:
    """On standard error, if that is a terminal."""
    from rich import progress

    from reconciler.cli.output import console_of

    console = console_of(stderr=True)
    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=total)
        yield lambda size: bar.advance(task, size)
