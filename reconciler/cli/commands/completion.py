"""`reconciler completion`."""

import click

from reconciler.cli import options


@click.command(epilog='\b\nExample, for ~/.bashrc:\n  eval "$(reconciler completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@options.common_options
def completion(shell: str) -> None:
    """Print a script that completes commands and options in a shell."""
    from click.shell_completion import shell_complete

    root = click.get_current_context().find_root()
    shell_complete(root.command, {}, "reconciler", "_RECONCILER_COMPLETE", f"{shell}_source")
