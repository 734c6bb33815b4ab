"""`reconciler apply`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from reconciler.cli import options
from reconciler.cli.commands.plan import checked_proposal

if TYPE_CHECKING:
    from reconciler.core.admission.guards import Overrides
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExamples:\n  reconciler apply --yes --wait --timeout 2h\n  reconciler apply reviewed.json")
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.with_workspace
@options.yes
@options.wait(default=False)
@options.timeout("no limit")
@options.linger
@click.option(
    "--follow-branch", is_flag=True, help="While lingering, apply what is pushed to the branch, as `reconcile` does."
)
@click.option("--follow", is_flag=True, hidden=True)  # its former name
@options.lock_timeout
@options.create_state
@options.metrics_file
@options.with_overrides
def apply(
    workspace: "Workspace",
    overrides: "Overrides",
    file: Path | None,
    yes: bool,
    wait: bool,
    timeout: float | None,
    linger: float | None,
    follow_branch: bool,
    follow: bool,
    lock_timeout: float | None,
    create_state: bool,
    metrics_file: str | None,
) -> None:
    """Make machines, runs and volumes match the commit.

    --wait goes on until tasks have ended and services are ready.

    With FILE, carries out a plan that `plan --out` saved, unless it has gone stale.
    """
    from reconciler.cli.metrics import metrics_written
    from reconciler.cli.progress import Lingering, ask_about, see_through
    from reconciler.loop.apply import Writer
    from reconciler.loop.saved_plans import read_plan

    if timeout is not None and not wait:
        raise click.UsageError("--timeout goes with --wait; add that, or leave it out")
    follow |= follow_branch
    if follow and (linger is None or not yes or file):
        raise click.UsageError("--follow-branch goes with --linger and --yes, and not with a saved plan")
    saved = read_plan(file) if file else None
    with metrics_written(metrics_file) as metrics:
        proposal = checked_proposal(workspace, overrides)
        writer = Writer(
            workspace, workspace.state_address(proposal.desired.settings), "apply", lock_timeout, create_state
        )
        review = saved or (None if yes else ask_about(writer, proposal))
        lingering = Lingering(linger, follow) if linger else None
        see_through(
            writer, lambda writer: writer.apply(proposal, review), wait, timeout, metrics, saved, lingering=lingering
        )
