"""Offers folded into groups, for `offers --group-by`."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from reconciler.core.model.machines import Offer
from reconciler.errors import ReconcilerError

KEYS: Mapping[str, Callable[[Offer], Hashable]] = {
    # Providers round one card's memory differently, but 40 GB and 80 GB of one model are different cards.
    "gpu": lambda offer: (offer.hardware.gpu_name, round(offer.hardware.gpu_memory)),
    "backend": lambda offer: offer.backend,
    "region": lambda offer: (offer.backend, offer.region),  # clouds share some regions' names
    "count": lambda offer: offer.hardware.gpu_count,
}


class OfferGroup(NamedTuple):
    """The distinct values among a group's offers; what it was grouped by has only one."""

    gpus: tuple[tuple[str, int], ...]  # model and memory
    gpu_counts: tuple[int, ...]
    backends: tuple[str, ...]
    regions: tuple[str, ...]
    offers: int
    spot_offers: int
    min_price: float
    max_price: float
    min_price_per_gpu: float | None


def group_offers(offers: Iterable[Offer], by: Sequence[str]) -> list[OfferGroup]:
    """Cheapest group first."""
    for name in by:
        if name not in KEYS:
            raise ReconcilerError(f"cannot group offers by {name!r}; choose among {', '.join(KEYS)}")
    members: dict[Hashable, list[Offer]] = defaultdict(list)
    for offer in offers:
        members[tuple(KEYS[name](offer) for name in by)].append(offer)
    return sorted(
        map(_fold, members.values()), key=lambda g: (g.min_price, g.gpus, g.gpu_counts, g.backends, g.regions)
    )


def _fold(offers: Sequence[Offer]) -> OfferGroup:
    with_gpus = [offer for offer in offers if offer.hardware.gpu_count]
    cards = {(offer.hardware.gpu_name or "GPU", round(offer.hardware.gpu_memory)) for offer in with_gpus}
    return OfferGroup(
        gpus=tuple(sorted(cards)),
        gpu_counts=tuple(sorted({offer.hardware.gpu_count for offer in offers})),
        backends=tuple(sorted({offer.backend for offer in offers})),
        regions=tuple(sorted({offer.region for offer in offers})),
        offers=len(offers),
        spot_offers=sum(offer.spot for offer in offers),
        min_price=min(offer.price for offer in offers),
        max_price=max(offer.price for offer in offers),
        min_price_per_gpu=min((offer.price / offer.hardware.gpu_count for offer in with_gpus), default=None),
    )
