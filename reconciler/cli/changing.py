"""Commands that make passes."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from reconciler.cli import options
from reconciler.cli.looking import checked_proposal

if TYPE_CHECKING:
    from reconciler.loop.admission import Overrides
    from reconciler.loop.workspace import Workspace

DESTROY_TIMEOUT = 900


@click.command(epilog="\b\nExamples:\n  reconciler apply --yes --wait --timeout 2h\n  reconciler apply reviewed.json")
@click.argument("file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.with_workspace
@options.yes
@options.wait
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
    lock_timeout: float | None,
    create_state: bool,
    metrics_file: str | None,
) -> None:
    """Make the world match the commit.

    With FILE, carries out a plan that `plan --out` saved, unless it has gone stale.
    """
    from reconciler.cli.metrics import metrics_written
    from reconciler.cli.passes import ask_about, see_through
    from reconciler.loop.saved_plans import read_plan
    from reconciler.loop.writing import Writer

    if timeout is not None and not wait:
        raise click.UsageError("--timeout goes with --wait")
    saved = read_plan(file) if file else None
    with metrics_written(metrics_file) as metrics:
        proposal = checked_proposal(workspace, overrides)
        writer = Writer(workspace, workspace.place(proposal.desired.settings), "apply", lock_timeout, create_state)
        review = saved or (None if yes else ask_about(writer, proposal))
        see_through(writer, lambda writer: writer.apply(proposal, review), wait, timeout, metrics, cost_limit=saved)


@click.command(epilog="\b\nExample, for a crontab:\n  * * * * * reconciler reconcile --repo /srv/fleet --ref main")
@options.with_quiet_workspace
@options.lock_timeout
@options.metrics_file
@options.with_overrides
def reconcile(
    workspace: "Workspace", overrides: "Overrides", lock_timeout: float | None, metrics_file: str | None
) -> int:
    """Fetch, then make one pass, silently if there is nothing to do."""
    from reconciler.cli.passes import reconcile_once

    return reconcile_once(workspace, overrides, lock_timeout or 0, metrics_file, by_hand=sys.stderr.isatty())


@click.command(epilog="\b\nExample:\n  reconciler watch --interval 30s")
@options.with_workspace
@click.option("--interval", type=options.Duration(), default="30s", show_default=True, help="The pause between passes.")
@options.metrics_file
def watch(workspace: "Workspace", interval: float, metrics_file: str | None) -> None:
    """Reconcile in a loop, until a signal ends it."""
    import signal
    import threading

    from reconciler.cli.passes import reconcile_once
    from reconciler.loop.admission import Overrides

    stopping = threading.Event()

    def stop(number: int, _: object) -> None:
        stopping.set()
        signal.signal(number, signal.SIG_DFL)  # a second one does not wait for the pass to end

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, stop)
    while not stopping.is_set():
        reconcile_once(workspace, Overrides(), 0, metrics_file)
        stopping.wait(min(interval, threading.TIMEOUT_MAX))


@click.command(
    epilog="\b\nExamples:\n  reconciler destroy\n  reconciler destroy instance/pool-3\n  reconciler destroy volume/data"
)
@click.argument("target", required=False)
@options.with_workspace
@options.yes
@click.option("--wait/--no-wait", default=True, help="Whether to go on until it is all seen gone.")
@options.timeout
@options.lock_timeout
@options.create_state
def destroy(
    workspace: "Workspace",
    target: str | None,
    yes: bool,
    wait: bool,
    timeout: float | None,
    lock_timeout: float | None,
    create_state: bool,
) -> None:
    """End all runs and machines, or one TARGET. A volume is deleted only if named.

    `reconcile` leaves it so until the next commit; `apply` brings it back.
    """
    from reconciler.cli.passes import tear_down
    from reconciler.loop.reading import deployed
    from reconciler.loop.writing import Writer

    with deployed(workspace) as here:
        writer = Writer(workspace, here.place, "destroy", lock_timeout, create_state)
        tear_down(writer, here, target, yes, (timeout or DESTROY_TIMEOUT) if wait else None)


@click.command(epilog="\b\nExamples:\n  reconciler rerun train --wait\n  reconciler rerun fleet/pool")
@click.argument("run")
@options.with_workspace
@options.needless_yes
@options.wait
@options.lock_timeout
def rerun(workspace: "Workspace", run: str, wait: bool, timeout: float | None, lock_timeout: float | None) -> None:
    """Run RUN again, as it is in the applied commit.

    Given fleet/NAME, lets a fleet that has stopped launching try again.
    """
    from reconciler.cli.passes import see_through
    from reconciler.core import orders
    from reconciler.loop.passes import Brief
    from reconciler.loop.reading import deployed
    from reconciler.loop.writing import Writer

    with deployed(workspace) as here:
        if here.database.applied_commit() is None:
            raise click.ClickException("nothing has been applied yet; run `reconciler apply`")
        brief = Brief(here.applied, order=lambda desired, records, now: orders.rerun(desired, records, run, now))
        writer = Writer(workspace, here.place, "rerun", lock_timeout)
    see_through(writer, lambda writer: writer.look_after(brief), wait, timeout)


@click.command(epilog="A dead holder's lease frees itself within a minute, so this is seldom needed.")
@options.with_workspace
@options.needless_yes
def unlock(workspace: "Workspace") -> None:
    """Free the state's lease. Its holder, if alive, stops."""
    from reconciler import state
    from reconciler.loop.reading import place_of

    click.echo(state.unlock(place_of(workspace)))


@click.command("move-state", epilog="\b\nExample:\n  reconciler move-state s3://acme-ml/fleet.db")
@click.argument("destination")
@options.with_workspace
@options.lock_timeout
def move_state(workspace: "Workspace", destination: str, lock_timeout: float | None) -> None:
    """Move the state to another store.

    DESTINATION is local, git, s3://BUCKET/KEY or gs://BUCKET/KEY.
    """
    from dataclasses import replace

    from reconciler import state
    from reconciler.hosts.keys import DeploymentKey
    from reconciler.loop.reading import place_of

    source = place_of(workspace)
    target = replace(source, location=destination)
    key = DeploymentKey(source.home, environ={}).file
    state.move_state(source, target, lock_timeout=lock_timeout or 0)
    workspace.remember(target)
    click.echo(f"Moved the state from {source}. Now commit `state: {destination}` in the settings.")
    if target.shared and key.exists():
        click.echo(f"Cloud machines launched so far accept {key}; give every runner that key in RECONCILER_SSH_KEY.")


COMMANDS = (apply, reconcile, watch, destroy, rerun, unlock, move_state)
