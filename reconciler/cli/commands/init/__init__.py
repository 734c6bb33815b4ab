"""`reconciler init`."""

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
@click.option("--name", metavar="NAME", help="The deployment's name.  [default: the folder's, with a random suffix]")
@click.option("--ci", type=click.Choice(["github", "gitlab"]), help="Write a pipeline.")
@click.option("--install-from", metavar="SOURCE", help="The git URL, wheel or folder that the pipeline installs.")
@click.option("--hook", is_flag=True, help="Install a post-receive hook in a bare repository.")
@click.option("--cron", is_flag=True, help="Print a crontab line.")
@click.option("--systemd", is_flag=True, help="Write a user service and timer.")
@click.option("--branch", metavar="BRANCH", help="The branch that gets applied.  [default: the current one]")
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
    from reconciler.cli.commands.init.project import Project
    from reconciler.cli.output import say

    if install_from and not ci:
        say("--install-from does nothing without --ci", "Warning")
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
