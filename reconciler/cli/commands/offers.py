"""`reconciler offers`."""

import click

from reconciler.cli import options

OFFERS_SHOWN = 30


@click.command(
    epilog="\b\nExamples:\n  reconciler offers --gpu H100:8 --spot\n  reconciler offers --gpu 40GB.. --group-by gpu"
)
@options.common_options
@click.option("--gpu", metavar="GPU", help="As in YAML: H100:8, 24GB.., A10G,L4:1..2.")
@click.option("--cpu", metavar="RANGE", help="A count or range, with an architecture if you like: 8.., arm:4.")
@click.option("--memory", metavar="RANGE", help="A size or range, such as 64GB..128GB.")
@click.option(
    "--backend",
    metavar="BACKEND",
    multiple=True,
    help="A gpuhunt provider; may be repeated. One with no catalog is asked only if named.",
)
@click.option("--region", metavar="REGION", multiple=True, help="A region; may be repeated.")
@click.option("--spot/--on-demand", default=None, help="Only one kind.")
@click.option("--max-price", type=click.FloatRange(0), metavar="DOLLARS", help="The most that an hour may cost.")
@click.option("--group-by", "--by", metavar="KEYS", help="What a row is for.  [any of: gpu,backend,region,count]")
@options.limit(f"{OFFERS_SHOWN}, or all with --json or --group-by")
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
    from reconciler.core.selection.requirements import Requirement
    from reconciler.errors import ReconcilerError
    from reconciler.loop.offers import LAUNCHABLE, search, shape_from
    from reconciler.report import json, terminal
    from reconciler.report.offer_groups import group_offers

    shape = shape_from(gpu=gpu, cpu=cpu, memory=memory)
    found = search(
        Requirement(shape, max_price=max_price, spot=spot, backends=_words(*backend), regions=_words(*region))
    )
    for warning in found.warnings:
        say(warning, "Warning")
    if limit is None:
        limit = 0 if as_json or group_by else OFFERS_SHOWN
    most, launchable = limit or None, [cloud.name for cloud in LAUNCHABLE.values()]
    if group_by:
        groups = group_offers(found.offers, _words(group_by) or ())[:most]
        if as_json:
            show_json(json.groups_document(groups))
        else:
            show(terminal.groups_text(groups))
    elif as_json:
        show_json(json.offers_document(found.offers[:most], launchable))
    else:
        show(terminal.offers_text(found.offers[:most], launchable, len(found.offers)))
    if found.unread:
        raise ReconcilerError("\n".join(found.unread.values()))
    if not (found.offers or as_json):
        say("`reconciler offers --by gpu` lists the GPUs, and `--by region` the regions.")


def _words(*values: str) -> tuple[str, ...] | None:
    return tuple(word.strip().lower() for value in values for word in value.split(",") if word.strip()) or None
