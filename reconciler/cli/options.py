"""Options that several commands share."""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

if TYPE_CHECKING:
    from reconciler.loop.workspace import Workspace

Command = Callable[..., Any]

_COMMON = {
    "repo": (".", "PATH|URL", "The git repository."),
    "ref": ("HEAD", "REF", "The commit to read."),
    "path": ("desired", "FOLDER", "The folder of YAML files in it."),
    "state": (None, "PLACE", "local, git, s3://BUCKET/KEY or gs://BUCKET/KEY, in place of the settings' `state`."),
}


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        from reconciler.spec.fields.scalars import duration

        try:
            return duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _all_of(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), command)


def _no_color(_: click.Context, __: click.Parameter, wanted: bool) -> None:
    if wanted:
        os.environ["NO_COLOR"] = "1"


def _debug(_: click.Context, __: click.Parameter, wanted: bool) -> None:
    if wanted:
        import logging

        # Ours alone: the SDKs' debug logs hold credentials.
        logger = logging.getLogger("reconciler")
        logger.setLevel(logging.DEBUG)
        logger.handlers = [logging.StreamHandler()]


_common = _all_of(
    *(
        click.option(
            f"--{name}",
            default=default,
            metavar=metavar,
            envvar=f"RECONCILER_{name.upper()}",
            help=text,
            show_default=True,
        )
        for name, (default, metavar, text) in _COMMON.items()
    ),
    click.option("--no-color", is_flag=True, expose_value=False, callback=_no_color, help="Print no colours."),
    click.option(
        "--debug",
        is_flag=True,
        expose_value=False,
        callback=_debug,
        envvar="RECONCILER_DEBUG",
        help="Print the traceback of an unexpected fault.",
    ),
)


def is_common(option: click.Parameter) -> bool:
    return option.name in (*_COMMON, "no_color", "debug")


def group_options(group: Command) -> Command:
    """Lets the common options come before the command's name too."""
    return _common(functools.wraps(group)(lambda **_: group()))


def common_values() -> dict[str, Any]:
    context = click.get_current_context()
    root = context.find_root()
    typed = {name for name in _COMMON if context.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    return {name: (context if name in typed else root).params[name] for name in _COMMON}


def common_options(command: Command) -> Command:
    """Adds the options, which the command reads with `common_values`."""

    @functools.wraps(command)
    def without_them(**values: Any) -> Any:
        return command(**{name: value for name, value in values.items() if name not in _COMMON})

    return _common(without_them)


def with_quiet_workspace(command: Command) -> Command:
    """For a command that decides by itself when to warn of uncommitted edits."""

    @functools.wraps(command)
    def given_workspace(**values: Any) -> Any:
        from reconciler.loop.workspace import Workspace

        return command(Workspace(**common_values()), **values)

    return common_options(given_workspace)


def with_workspace(command: Command) -> Command:
    @functools.wraps(command)
    def after_warning(workspace: "Workspace", **values: Any) -> Any:
        warn_of_uncommitted(workspace)
        return command(workspace, **values)

    return with_quiet_workspace(after_warning)


def warn_of_uncommitted(workspace: "Workspace", advice: str = "`plan --worktree` previews them") -> None:
    from reconciler.cli.output import say
    from reconciler.git.urls import is_url

    if not is_url(workspace.repo) and (edited := workspace.uncommitted()):
        say(f"{edited} has uncommitted edits, which are not read; {advice}", "Warning")


def with_overrides(command: Command) -> Command:
    @functools.wraps(command)
    def given_overrides(*arguments: Any, allow_prune: bool, allow_rollback: bool, adopt: bool, **values: Any) -> Any:
        from reconciler.core.admission.guards import Overrides

        return command(*arguments, overrides=Overrides(allow_prune, allow_rollback, adopt), **values)

    return _all_of(
        click.option("--allow-prune", is_flag=True, help="Allow a commit that ends most of what is live."),
        click.option("--allow-rollback", is_flag=True, help="Allow a commit that does not follow the applied one."),
        click.option("--adopt", is_flag=True, help="Take over a state that serves another repository."),
    )(given_overrides)


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
as_csv = click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
worktree = click.option("--worktree", is_flag=True, help="Read the files on disk, committed or not.")
refresh = click.option(
    "--refresh/--no-refresh", default=True, help="Whether to contact clouds and hosts, or trust the state."
)
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
# For commands that never ask, so that a script may pass it to all alike.
needless_yes = click.option("--yes", "-y", is_flag=True, hidden=True, expose_value=False)
lock_timeout = click.option(
    "--lock-timeout",
    type=Duration(),
    envvar="RECONCILER_LOCK_TIMEOUT",
    help="How long to wait for another pass to finish.",
)
create_state = click.option("--create-state", is_flag=True, help="Create the state if there is none.")
linger = click.option(
    "--linger",
    type=Duration(),
    help="Go on for up to this long while a boot, a retry or the like needs another pass.",
)
metrics_file = click.option(
    "--metrics-file",
    type=click.Path(dir_okay=False),
    envvar="RECONCILER_METRICS_FILE",
    help="Write Prometheus text here.",
)


run = click.argument("run", callback=lambda _, __, name: name.removeprefix("run/"))
attempt = click.option(
    "--attempt", type=click.IntRange(1), metavar="N", help="Which attempt, counted from 1 as in `status`."
)
rank = click.option("--rank", type=click.IntRange(0), metavar="N", help="Which node of a task.")
replica = click.option("--replica", type=click.IntRange(0), metavar="N", help="Which replica of a service.")


# These mean the same on each command, and differ in what they are when left out.


def timeout(default: str) -> Callable[[Command], Command]:
    return click.option("--timeout", type=Duration(), help=f"How long to wait at most.  [default: {default}]")


def wait(default: bool) -> Callable[[Command], Command]:
    text = "Whether to go on making passes until it is done."
    return click.option("--wait/--no-wait", default=default, show_default=True, help=text)


def limit(default: str) -> Callable[[Command], Command]:
    text = f"How many to show; 0 is all.  [default: {default}]"
    return click.option("--limit", type=click.IntRange(0), metavar="N", help=text)


def out(default: str | None) -> Callable[[Command], Command]:
    path = click.Path(dir_okay=False, allow_dash=True)
    text = "The file to write, or - for standard output."
    return click.option("--out", "-o", type=path, default=default, show_default=True, help=text)
