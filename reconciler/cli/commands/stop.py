"""`reconciler stop`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExample:\n  reconciler stop train")
@options.run
@options.with_quiet_workspace
@options.needless_yes
@options.wait(default=True)
@options.timeout("15m")
@options.lock_timeout
def stop(workspace: "Workspace", run: str, wait: bool, timeout: float | None, lock_timeout: float | None) -> None:
    """Stop RUN until it is edited or `rerun`, whatever else is committed.

    RUN may be a sweep, one of its members, or a `try`. It waits until that has ended and its outputs are stored.
    """
    from reconciler.cli.endings import patience, stop_run
    from reconciler.cli.output import show
    from reconciler.loop.apply import Writer
    from reconciler.loop.inspect import deployed

    with deployed(workspace) as here:
        record = here.database.load([run]).runs.get(run)
        if record and record.trial and not record.live:
            show(f"{run} has ended already: it {record.standing}.")
            return
        if here.database.applied_commit() is None and record is None:
            raise click.ClickException(f"nothing has been applied yet, so there is no {run} to stop")
        applied = here.applied
        if (
            record is None
            and run not in (*applied.runs, *applied.sweeps)
            and run in (*here.desired.runs, *here.desired.sweeps)
        ):
            raise click.ClickException(f"{run} has not been applied yet; `suspend: true` keeps it from starting")
        writer = Writer(workspace, here.address, "stop", lock_timeout)
    stop_run(writer, applied, run, patience(wait, timeout))
