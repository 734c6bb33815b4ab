"""`reconciler schema`."""

import click

from reconciler.cli import options


@click.command(epilog="\b\nExample:\n  reconciler schema > desired/reconciler.schema.json")
@options.common_options
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def schema() -> None:
    """Print the JSON Schema of the YAML files, for editors."""
    from reconciler.cli.commands.init.project import schema_text

    click.echo(schema_text(), nl=False)
