"""`reconciler watch`."""

from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace


@click.command(epilog="\b\nExample:\n  reconciler watch --interval 30s")
@options.with_workspace
@click.option("--interval", type=options.Duration(), default="30s", show_default=True, help="The pause between passes.")
@options.needless_yes
@options.metrics_file
def watch(workspace: "Workspace", interval: float, metrics_file: str | None) -> None:
    """Reconcile in a loop, until a signal ends it."""
    import signal
    import threading

    from reconciler.cli.signals import on_signals
    from reconciler.cli.unattended import reconcile_once
    from reconciler.core.admission.guards import Overrides
    from reconciler.loop.series import free_memory

    stopping = threading.Event()

    def stop(number: int, _: object) -> None:
        stopping.set()
        signal.signal(number, signal.SIG_DFL)  # a second one does not wait for the pass to end

    signal.signal(signal.SIGINT, stop)  # a script's `&` turns it off, and the script may still send it
    with on_signals(stop):
        while not stopping.is_set():
            reconcile_once(workspace, Overrides(), 0, metrics_file)
            free_memory()
            stopping.wait(min(interval, threading.TIMEOUT_MAX))
