"""Why a run goes where it does, or nowhere."""

from __future__ import annotations

from typing import TYPE_CHECKING

from reconciler.core.model.machines import Offer
from reconciler.report import wording
from reconciler.report.terminal.layout import Line, Page, line, page
from reconciler.report.terminal.turn import turn_lines

if TYPE_CHECKING:
    from reconciler.core.model.views import Explanation, FleetVerdict

_CODE_STYLES = {"chosen": "green", "outranked": "dim"}


def explanation_text(explanation: Explanation) -> Page:
    heading = line((f"run/{explanation.run}", "bold"), f": {explanation.summary}")
    return page([heading], turn_lines(explanation), *map(_verdict, explanation.fleets))


def _verdict(verdict: FleetVerdict) -> list[Line]:
    code = (f" ({verdict.code})", _CODE_STYLES.get(verdict.code, "yellow"))
    lines = [line((f"fleet/{verdict.fleet}", "bold"), code, verdict.message and f": {verdict.message}")]
    lines += [line(f"  {name}: {fit}", hang=4) for name, fit in verdict.machines]
    lines += _funnel(verdict)
    if verdict.offers:
        lines += [line("  Cheapest:"), *map(_offer, verdict.offers)]
    if miss := verdict.nearest_miss:
        lines += [line(f"  Nearest miss, which fails on {', '.join(miss.failed)}:", hang=4), _offer(miss.offer)]
        if miss.hint:
            lines.append(line((f"    {miss.hint}", "yellow"), hang=4))
    return lines


def _funnel(verdict: FleetVerdict) -> list[Line]:
    if not verdict.considered:
        return []
    left = verdict.considered - sum(count for _, count in verdict.removed)
    return [
        line(f"  {verdict.considered:>8,} {'offer' if verdict.considered == 1 else 'offers'} considered"),
        *(line(f"  {-count:>8,} by {name}", hang=11) for name, count in verdict.removed if count),
        line((f"  {left:>8,} left", "bold")),
    ]


def _offer(offer: Offer) -> Line:
    return line("    ", (wording.hourly(offer.price), "cyan"), f"  {wording.offer(offer)}", hang=6)
