"""Price lists."""

from collections.abc import Collection, Sequence

from reconciler.core.model.machines import Offer
from reconciler.report import wording
from reconciler.report.offer_groups import OfferGroup
from reconciler.report.terminal.layout import Page, line, page, table

_NOTHING = "No offers match."


def offers_text(offers: Sequence[Offer], launchable: Collection[str], total: int) -> Page:
    """`total` is how many matched, of which `offers` are the cheapest."""
    if not offers:
        return page([line(_NOTHING)])
    rows = [
        (
            (wording.dollars(offer.price) + (" spot" if offer.spot else ""), "cyan"),
            offer.backend + ("" if offer.backend in launchable else "*"),
            offer.region,
            offer.instance_type + ("^" if offer.needs_reservation else ""),
            wording.gpus(offer.hardware),
            f"{offer.hardware.cpus}/{round(offer.hardware.memory, 1):g}",
        )
        for offer in offers
    ]
    count = wording.counted(max(total, len(offers)), "offer")
    notes = [f"The cheapest {len(offers):,} of {count}." if total > len(offers) else f"{count}."]
    if any(offer.backend not in launchable for offer in offers):
        notes.append("* For comparison only: reconciler cannot launch on this backend.")
    if any(offer.needs_reservation for offer in offers):
        notes.append("^ Needs a reservation.")
    footer = [line((note, "dim")) for note in notes]
    headings = ("$/H", "CLOUD", "REGION", "TYPE", "GPUS", "CPU/GB")
    without_cpus = page(table(headings[:-1], [row[:-1] for row in rows]), footer)
    return Page(page(table(headings, rows), footer).lines, narrow=without_cpus)


def groups_text(groups: Sequence[OfferGroup]) -> Page:
    if not groups:
        return page([line(_NOTHING)])
    rows = [
        (
            _few([f"{name} {memory}GB" for name, memory in group.gpus], "model") or "none",
            _span(str(group.gpu_counts[0]), str(group.gpu_counts[-1])),
            _few(group.backends, "cloud"),
            _few(group.regions, "region"),
            f"{group.offers:,}",
            (_span(wording.dollars(group.min_price), wording.dollars(group.max_price).lstrip("$")), "cyan"),
            "" if group.min_price_per_gpu is None else wording.dollars(group.min_price_per_gpu),
        )
        for group in groups
    ]
    headings = ("GPU", "COUNT", "CLOUD", "REGION", "OFFERS", "$/H", "MIN/GPU")
    return page(table(headings, rows, right=("OFFERS",)))


def _few(names: Sequence[str], noun: str) -> str:
    joined = ",".join(names)
    return joined if len(names) < 2 or len(joined) <= 10 else wording.counted(len(names), noun)


def _span(low: str, high: str) -> str:
    return low if low.lstrip("$") == high else f"{low}..{high}"
