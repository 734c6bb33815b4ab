"""`reconciler rerun`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExamples:\n  reconciler rerun tune --failed --wait\n  reconciler rerun fleet/pool")
@click.argument("run")
@options.with_workspace
@click.option("--failed", is_flag=True, help="Only the members that failed or were lost.")
@options.needless_yes
@options.wait(default=False)
@options.timeout("no limit")
@options.lock_timeout
def rerun(
    workspace: "Workspace", run: str, failed: bool, wait: bool, timeout: float | None, lock_timeout: float | None
) -> None:
    """Run RUN again, as it is in the applied commit. A sweep's name means all its members.

    Given fleet/NAME, lets a fleet that has stopped launching try again. Given instance/NAME, accepts that a host has
    lost GPUs, or its container engine, for good.
    """
    from reconciler.cli.output import warn_of_idle_timeout
    from reconciler.cli.progress import see_through
    from reconciler.core.admission import operations
    from reconciler.loop.apply import Writer
    from reconciler.loop.inspect import deployed
    from reconciler.loop.one_pass import PassRequest

    warn_of_idle_timeout(wait, timeout)
    with deployed(workspace) as here:
        name = run.removeprefix("run/")
        if (record := here.database.load([name]).runs.get(name)) and record.trial:
            raise click.ClickException(f"{name} is a try; `reconciler try {record.trial.task}` makes another")
        if here.database.applied_commit() is None:
            raise click.ClickException("nothing has been applied yet; run `reconciler apply`")
        request = PassRequest(
            here.applied, operation=lambda desired, records, now: operations.rerun(desired, records, run, now, failed)
        )
        writer = Writer(workspace, here.address, "rerun", lock_timeout)
        only = name if name in (*here.applied.runs, *here.applied.sweeps) else None
    see_through(writer, lambda writer: writer.look_after(request), wait, timeout, only=only)
