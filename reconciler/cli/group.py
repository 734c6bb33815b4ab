"""The commands, by what a person is doing. Each one's module is imported only when it is asked for."""

from collections import UserDict
from importlib import import_module
from typing import Any

import click

from reconciler.cli.options import is_common

SECTIONS = {
    "Set up": {
        "init": "Write settings and an example, or a pipeline, hook or timer.",
        "validate": "Check the YAML files as they are on disk.",
        "doctor": "Check that the state, backends, hosts and secrets will work.",
        "offers": "Search prices, cheapest first.",
    },
    "Apply a commit": {
        "plan": "Show what apply would do, and change nothing.",
        "apply": "Make machines, runs and volumes match the commit.",
        "reconcile": "Fetch and apply without asking, from a timer or a hook.",
        "watch": "Reconcile in a loop.",
    },
    "Work on a run": {
        "try": "Run a task as it is on disk, without committing it.",
        "logs": "Print its output.",
        "attach": "Open a shell in it and forward its ports.",
        "metrics": "Show its use of GPUs, CPUs and memory.",
        "results": "Compare the members of a sweep.",
        "get": "Fetch its outputs.",
        "stop": "Stop it until it is edited or rerun.",
        "rerun": "Run it again.",
    },
    "See what is going on": {
        "status": "Show machines, runs, volumes, drift and spend.",
        "explain": "Say why a run gets its machine, or why it waits.",
        "history": "Show what each commit did, and why.",
        "usage": "Show who used how many GPU-hours, and at what cost.",
        "report": "Write one HTML page about the deployment.",
    },
    "Clean up and repair": {
        "destroy": "End all runs and machines, or one target.",
        "prune": "Delete the stored outputs that nothing refers to.",
        "unlock": "Free the state's lease.",
        "move-state": "Move the state to another store.",
    },
    "Editors and shells": {
        "schema": "Print the JSON Schema of the YAML files.",
        "completion": "Print a script that completes commands and options.",
    },
}

# What other tools call them. By spelling alone, `run` would be taken for `prune`.
_OTHER_NAMES = {"ps": "status", "run": "try", "diff": "plan", "delete": "destroy", "help": "--help"}


class _LazyCommands(UserDict[str, Any]):
    """Holds the summaries, and gives commands. click suggests near names only from the group's own mapping."""

    def __getitem__(self, name: str) -> click.Command:
        summary, module = self.data[name], "trial" if name == "try" else name.replace("-", "_")
        command: click.Command = getattr(import_module(f"reconciler.cli.commands.{module}"), module)
        command.short_help = summary
        command.params.sort(key=is_common)  # its help begins with its own options
        return command


class SectionedGroup(click.Group):
    def __init__(self, **attributes: Any) -> None:
        summaries = {name: summary for section in SECTIONS.values() for name, summary in section.items()}
        super().__init__(commands=_LazyCommands(summaries), **attributes)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _OTHER_NAMES and not ctx.resilient_parsing:
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {_OTHER_NAMES[cmd_name]!r}?")
        return super().get_command(ctx, cmd_name)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """The commands come first, as they are what a newcomer looks for."""
        width = max(map(len, self.commands))
        for heading, section in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in section.items()])
        click.Command.format_options(self, ctx, formatter)
