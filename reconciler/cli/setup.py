"""Commands for writing and checking files."""

import os
import sys
from pathlib import Path

import click

from reconciler.cli import options

INIT_EXAMPLES = """\b
Examples:
  reconciler init
  reconciler init --ci github --install-from git+https://git.example.com/r.git
  reconciler init --hook --repo /srv/fleet.git --branch main
  (crontab -l; reconciler init --cron) | crontab -
"""


@click.command(epilog=INIT_EXAMPLES)
@options.common_options
@click.option("--name", help="The deployment's name.  [default: the folder's, with a random suffix]")
@click.option("--ci", type=click.Choice(["github", "gitlab"]), help="Write a pipeline.")
@click.option("--install-from", metavar="SOURCE", help="The git URL, wheel or folder that the pipeline installs.")
@click.option("--hook", is_flag=True, help="Install a post-receive hook in a bare repository.")
@click.option("--cron", is_flag=True, help="Print a crontab line.")
@click.option("--systemd", is_flag=True, help="Write a user service and timer.")
@click.option("--branch", help="The branch that gets applied.  [default: the current one]")
@click.option("--force", is_flag=True, help="Replace a pipeline, hook or unit that is already there.")
def init(
    name: str | None,
    ci: str | None,
    install_from: str | None,
    hook: bool,
    cron: bool,
    systemd: bool,
    branch: str | None,
    force: bool,
) -> None:
    """Write settings and an example, or a pipeline, hook or timer."""
    from reconciler.cli.initializing import Project

    project = Project(**options.common_values(), branch=branch, force=force)
    if ci:
        project.add_pipeline(ci, install_from, name)
    if hook:
        project.add_hook()
    if cron:
        click.echo(project.cron_line())
    if systemd:
        project.add_units()
    if not (ci or hook or cron or systemd):
        project.add_starter(name)


@click.command(epilog="\b\nExample:\n  reconciler validate desired/train.yml")
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(path_type=Path))
@options.common_options
@options.as_json
def validate(paths: tuple[Path, ...], as_json: bool) -> int:
    """Check files as they are on disk. Needs no git, state or settings."""
    from reconciler.cli.output import show, show_json
    from reconciler.loop.validation import desired_folder
    from reconciler.loop.validation import validate as check
    from reconciler.report.annotations import github_annotations
    from reconciler.report.json import problems_document

    values = options.common_values()
    problems = check(paths, desired_folder(values["repo"], values["path"]))
    if os.environ.get("GITHUB_ACTIONS"):
        click.echo(github_annotations(problems), nl=False, err=as_json)
    if as_json:
        show_json(problems_document(problems))
    elif problems:
        from reconciler.report.text import problems_text

        show(problems_text(problems))
    elif sys.stdout.isatty():
        click.echo("No problems.")
    return int(any(problem.severity == "error" for problem in problems))


@click.command(epilog="\b\nExample:\n  reconciler schema > desired/schema.json")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def schema() -> None:
    """Print the JSON Schema of the YAML files, for editors."""
    from reconciler.cli.initializing import schema_text

    click.echo(schema_text(), nl=False)


@click.command(epilog='\b\nExample, for ~/.bashrc:\n  eval "$(reconciler completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that completes commands and options in a shell."""
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "reconciler", "_RECONCILER_COMPLETE", f"{shell}_source")


COMMANDS = (init, validate, schema, completion)
