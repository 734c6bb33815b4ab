"""Commands that change nothing."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from reconciler.cli import options

if TYPE_CHECKING:
    from reconciler.core.model.plans import Plan
    from reconciler.loop.admission import Overrides, Proposal
    from reconciler.loop.workspace import Workspace

CHANGES_PENDING = 2
OFFERS_SHOWN = 30


def checked_proposal(workspace: "Workspace", overrides: "Overrides", worktree: bool = False) -> "Proposal":
    """Reads the commit, and says what is wrong with it or left out of it."""
    from reconciler.cli.output import report_problems

    loaded = workspace.read_working_tree() if worktree else workspace.read(workspace.repository.resolve(workspace.ref))
    report_problems(loaded.problems, uncommitted=worktree)
    return workspace.propose(loaded, overrides, revive=True, uncommitted=worktree)


@click.command(
    epilog="\b\nExamples:\n  reconciler plan --worktree\n  reconciler plan --out reviewed.json --format markdown"
)
@options.with_quiet_workspace
@options.refresh
@options.as_json
@click.option(
    "--format", "layout", type=click.Choice(["text", "json", "markdown"]), default="text", help="How to print it."
)
@click.option("--worktree", is_flag=True, help="Preview the files on disk, committed or not.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="Save the plan, for `apply FILE`.")
@click.option("--detailed-exitcode", is_flag=True, help="Exit with 2 if there are changes.")
@click.option(
    "--state-from", metavar="REF", help="Find the state by the settings of this commit, such as a base branch."
)
@options.with_overrides
def plan(
    workspace: "Workspace",
    overrides: "Overrides",
    refresh: bool,
    as_json: bool,
    layout: str,
    worktree: bool,
    out: Path | None,
    detailed_exitcode: bool,
    state_from: str | None,
) -> int:
    """Show what apply would do, and change nothing."""
    from reconciler.loop.reading import preview

    if worktree and out:
        raise click.UsageError("only a commit can be applied, so --out cannot go with --worktree")
    if not worktree:
        options.warn_of_uncommitted(workspace)
    proposal = checked_proposal(workspace, overrides, worktree)
    place = workspace.place(proposal.desired.settings)
    if state_from:
        # A base branch with no settings has no state either, and the pull request does not get to say where one is.
        nowhere = workspace.place(proposal.desired.settings, "local")
        place = next(workspace.places(workspace.repository.resolve(state_from)), nowhere)
    found = preview(workspace, proposal, place, refresh)
    _print_plan(found.plan, "json" if as_json else layout, worktree)
    if out:
        from reconciler.loop.saved_plans import save_plan
        from reconciler.report.json import plan_document

        save_plan(out, found.review, plan_document(found.plan))
    if any(notice.severity == "error" and notice not in found.refusals for notice in found.plan.notices):
        return 1
    return CHANGES_PENDING if detailed_exitcode and found.plan.actions else 0


def _print_plan(made: "Plan", layout: str, uncommitted: bool) -> None:
    from reconciler.cli.output import show, show_json

    if layout == "json":
        from reconciler.report.json import plan_document

        show_json(plan_document(made))
    elif layout == "text":
        from reconciler.report.text import plan_text

        show(plan_text(made, uncommitted))
    else:
        from reconciler.report.markdown import plan_markdown

        click.echo(markdown := plan_markdown(made), nl=False)
        if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            with open(summary, "a", encoding="utf-8") as file:
                file.write(markdown)


@click.command(epilog="\b\nExample:\n  reconciler status --json")
@options.with_workspace
@options.refresh
@options.as_json
@options.metrics_file
def status(workspace: "Workspace", refresh: bool, as_json: bool, metrics_file: str | None) -> None:
    """Show machines, runs, volumes, drift and spend."""
    from reconciler.cli.metrics import metrics_written
    from reconciler.cli.output import show, show_json
    from reconciler.loop.reading import deployed
    from reconciler.report.json import status_document

    with metrics_written(metrics_file) as metrics, deployed(workspace) as here:
        found = metrics.status = here.status(refresh)
        metrics.ok = found.attempt_error is None
    if as_json:
        show_json(status_document(found))
    else:
        from reconciler.report.text import status_text

        show(status_text(found))


@click.command(epilog="\b\nExample:\n  reconciler history --limit 3")
@options.with_workspace
@options.as_json
@click.option("--limit", type=click.IntRange(1, 10**6), default=20, show_default=True, help="How many commits to show.")
def history(workspace: "Workspace", as_json: bool, limit: int) -> None:
    """Show what each commit did, and why."""
    from reconciler.cli.output import show, show_json
    from reconciler.loop.reading import deployed
    from reconciler.report.json import history_document
    from reconciler.report.text import history_text

    with deployed(workspace) as here:
        commits = here.database.history(limit)
    if as_json:
        show_json(history_document(commits))
    else:
        show(history_text(commits))


@click.command(epilog="\b\nExample:\n  reconciler report --out fleet.html")
@options.with_workspace
@options.refresh
@click.option(
    "--out",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="report.html",
    show_default=True,
    help="The file to write, or - for standard output.",
)
def report(workspace: "Workspace", refresh: bool, out: str) -> None:
    """Write one self-contained HTML page about the deployment."""
    from reconciler.cli.output import say
    from reconciler.loop.reading import deployed
    from reconciler.report.html import overview_html

    with deployed(workspace) as here:
        page = overview_html(here.overview(refresh))
    with click.open_file(out, "w", encoding="utf-8") as file:
        file.write(page)
    if out != "-":
        say(f"Wrote {out}")


@click.command(
    epilog="\b\nExamples:\n  reconciler offers --gpu H100:8 --spot\n  reconciler offers --gpu 40GB.. --group-by gpu"
)
@options.common_options
@click.option("--gpu", help="As in YAML: H100:8, 24GB.., A10G,L4:1..2.")
@click.option("--cpu", help="A count or range, with an architecture if you like: 8.., arm:4.")
@click.option("--memory", help="A size or range: 64GB...")
@click.option(
    "--backend", multiple=True, help="A gpuhunt provider. Those with no published catalog are asked only if named."
)
@click.option("--region", multiple=True, help="A region; may be repeated.")
@click.option("--spot/--on-demand", default=None, help="Only one kind.")
@click.option("--max-price", type=click.FloatRange(0), help="Dollars an hour.")
@click.option("--group-by", metavar="KEYS", help="Any of gpu,backend,region,count.")
@click.option("--limit", type=click.IntRange(0), help="How many to show; 0 is all.  [default: 30, or all with --json]")
@options.as_json
def offers(
    gpu: str | None,
    cpu: str | None,
    memory: str | None,
    backend: tuple[str, ...],
    region: tuple[str, ...],
    spot: bool | None,
    max_price: float | None,
    group_by: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """Search prices, cheapest first."""
    from reconciler.cli.output import say, show, show_json
    from reconciler.core.clouds import CLOUDS
    from reconciler.core.requirements import Requirement
    from reconciler.loop.prices import search, shape_from
    from reconciler.report import json, text
    from reconciler.report.offer_groups import group_offers

    shape = shape_from(gpu=gpu, cpu=cpu, memory=memory)
    found = search(
        Requirement(shape, max_price=max_price, spot=spot, backends=_words(*backend), regions=_words(*region))
    )
    for warning in found.warnings:
        say(warning, "Warning")
    if limit is None:
        limit = 0 if as_json or group_by else OFFERS_SHOWN
    most = limit or None
    if group_by:
        groups = group_offers(found.offers, _words(group_by) or ())[:most]
        if as_json:
            show_json(json.groups_document(groups))
        else:
            show(text.groups_text(groups))
    elif as_json:
        show_json(json.offers_document(found.offers[:most], CLOUDS))
    else:
        show(text.offers_text(found.offers[:most], CLOUDS, len(found.offers)))


def _words(*values: str) -> tuple[str, ...] | None:
    return tuple(word.strip().lower() for value in values for word in value.split(",") if word.strip()) or None


COMMANDS = (plan, status, history, report, offers)
