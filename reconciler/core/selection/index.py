"""All offers in price order, with a bit set for each value that a filter can ask about.

Each offer is one bit of a mask, and the cheapest is the highest. So filtering is `&`, and a mask's length gives its
cheapest offer.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import cache, cached_property, reduce
from itertools import accumulate
from math import inf
from operator import and_, itemgetter, or_
from types import MappingProxyType
from typing import TypeVar

from reconciler.core.model.locations import Region
from reconciler.core.model.machines import Hardware, Offer
from reconciler.core.selection.match import capability_of, disk_size, in_zones, unattachable
from reconciler.core.selection.requirements import Requirement, Shape
from reconciler.core.selection.table import OfferTable
from reconciler.spec.facts import Facts
from reconciler.spec.fields.ranges import Range

Key = TypeVar("Key", bound=Hashable)
Group = TypeVar("Group", bound=Hashable)


def union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def _regroup(masks: Mapping[Key, int], key: Callable[[Key], Group]) -> dict[Group, int]:
    grouped: defaultdict[Group, int] = defaultdict(int)
    for value, mask in masks.items():
        grouped[key(value)] |= mask
    return dict(grouped)


def _any_of(masks: Mapping[str, int], names: Iterable[str]) -> int:
    return union(masks.get(name.lower(), 0) for name in names)


class _Scale:
    """Finds the offers whose value for one quantity lies in a range."""

    def __init__(self, masks: Mapping[float, int]) -> None:
        self._values = sorted(masks)
        self._below = [0, *accumulate((masks[value] for value in self._values), or_)]

    def within(self, wanted: Range) -> int:
        low = 0 if wanted.min is None else bisect_left(self._values, wanted.min)
        high = len(self._values) if wanted.max is None else bisect_right(self._values, wanted.max)
        return self._below[high] ^ self._below[low]


class OfferIndex:
    def __init__(
        self, offers: Iterable[Offer] = (), backends: Facts = MappingProxyType({}), unread: Iterable[str] = ()
    ) -> None:
        self.unread = tuple(unread)  # the clouds whose offers are unknown
        self.offers = OfferTable.of(offers)
        self.everything = (1 << len(self.offers)) - 1
        self._offer_at, self._prices = cache(self.offers.__getitem__), self.offers.prices

        self._by_kind, self._by_place = self.offers.masks_by_kind(), self.offers.masks_by_place()
        terms = _regroup(self._by_kind, itemgetter(0, 2, 4))  # backend, spot and needs_reservation
        self.by_backend: dict[str, int] = _regroup(terms, lambda one: one[0])
        self.by_region: dict[str, int] = _regroup(self._by_place, lambda one: one[1].lower())
        self._by_spot = _regroup(terms, lambda one: one[1])
        self._unreserved = union(mask for one, mask in terms.items() if not one[2])
        self._no_clusters = union(self.by_backend.get(name, 0) for name, one in backends.items() if not one.clusters)
        self.containers = union(self.by_backend.get(name, 0) for name, one in backends.items() if one.containers)
        self._unattachable: dict[object, int] = {}

        self.by_hardware: dict[Hardware, int] = _regroup(self._by_kind, lambda one: one[3])
        hardware = self.by_hardware
        self._by_disk = [
            (size, backends[name].boot_disk if name in backends else None, both)
            for size, mask in _regroup(hardware, lambda one: one.disk).items()
            for name, of_backend in self.by_backend.items()
            if (both := mask & of_backend)
        ]
        self._first_offers = {one: mask.bit_length() - 1 for one, mask in hardware.items()}
        self.by_gpu = _regroup(hardware, lambda one: (one.gpu_name or "").lower())
        self.by_arch = _regroup(hardware, lambda one: one.arch)
        self._by_vendor = _regroup(hardware, lambda one: one.gpu_vendor)
        self._cpus = _Scale(_regroup(hardware, lambda one: one.cpus))
        self._memory = _Scale(_regroup(hardware, lambda one: one.memory))
        self._gpu_count = _Scale(_regroup(hardware, lambda one: one.gpu_count))
        self._gpu_memory = _Scale(_regroup(hardware, lambda one: one.gpu_memory))
        self._without_gpus = self._gpu_count.within(Range(0, 0))

    @cached_property
    def by_type(self) -> dict[str, int]:
        return _regroup(self._by_kind, lambda one: one[1].lower())

    @cached_property
    def _by_zones(self) -> dict[tuple[str, tuple[str, ...]], int]:
        return _regroup(self._by_place, lambda one: one[1:])

    @cached_property
    def _by_capability(self) -> dict[tuple[int, int], int]:
        return _regroup(self.by_hardware, capability_of)

    @cached_property
    def _gpu_total_memory(self) -> _Scale:
        return _Scale(_regroup(self.by_hardware, lambda one: one.gpu_memory * one.gpu_count))

    def matching(self, requirement: Requirement) -> int:
        return self.of_shape(requirement.shape) & self.with_disk(requirement.disk) & self.on_terms(requirement)

    def of_shape(self, shape: Shape) -> int:
        return reduce(and_, (mask for _, mask in self._shape_filters(shape)))

    def with_disk(self, wanted: Range | None) -> int:
        return union(mask for size, limits, mask in self._by_disk if disk_size(size, limits, wanted) is not None)

    def on_terms(self, requirement: Requirement) -> int:
        """All that it asks besides its shape and its disk."""
        filters = (*self._place_filters(requirement), *self._use_filters(requirement), *self._price_filter(requirement))
        return reduce(and_, (mask for _, mask in filters))

    def cheapest_first(self, mask: int) -> Iterator[Offer]:
        while mask:
            yield self._offer_at(-mask.bit_length())
            mask ^= 1 << mask.bit_length() - 1

    def least_price(self, mask: int) -> float:
        return self._prices[-mask.bit_length()] if mask else inf

    def those(self, suits: Callable[[Offer], object]) -> int:
        """Asks about each offer, so it is slow."""
        return int("".join("1" if suits(offer) else "0" for offer in self.offers) or "0", 2)

    def in_region(self, region: Region) -> int:
        return self.by_backend.get(region.backend, 0) & self.in_any_region([region.name])

    def in_any_region(self, names: Iterable[str]) -> int:
        """Of any backend."""
        return _any_of(self.by_region, names)

    def where(self, suits: Callable[[Hardware], object]) -> int:
        return union(mask for hardware, mask in self.by_hardware.items() if suits(hardware))

    def may_hold(self, share: Shape) -> list[Hardware]:
        """Leaves out only hardware of which no part could have this shape."""
        cpus, gpus = Range(share.cpus.min), Range(share.gpu_count.min)
        enough = self.of_shape(share._replace(cpus=cpus, memory=Range(), gpu_count=gpus, gpu_total_memory=None))
        # A shape lets through all the offers of some hardware or none, so one of them tells.
        bits = enough.to_bytes(len(self._prices) // 8 + 1, "little")
        return [hardware for hardware, first in self._first_offers.items() if bits[first >> 3] >> (first & 7) & 1]

    def filters(self, requirement: Requirement) -> Iterator[tuple[str, int]]:
        """Each filter that the requirement sets, and the offers that pass it."""
        yield from self._place_filters(requirement)
        yield from self._shape_filters(requirement.shape)
        yield from self._use_filters(requirement)
        yield "disk", self.with_disk(requirement.disk)
        yield from self._price_filter(requirement)

    def _place_filters(self, requirement: Requirement) -> Iterator[tuple[str, int]]:
        if requirement.backends is not None:
            yield "backends", _any_of(self.by_backend, requirement.backends)
        if requirement.regions is not None:
            yield "regions", _any_of(self.by_region, requirement.regions)
        if (zones := requirement.zones) is not None:
            yield "availability_zones", union(m for location, m in self._by_zones.items() if in_zones(*location, zones))
        if requirement.instance_types is not None:
            yield "instance_types", _any_of(self.by_type, requirement.instance_types)

    def _use_filters(self, requirement: Requirement) -> Iterator[tuple[str, int]]:
        if requirement.mounts:
            yield "volumes", self.everything & ~self._cannot_attach(requirement)
        if requirement.multinode and self._no_clusters:
            yield "placement", self.everything & ~self._no_clusters
        if requirement.whole_machine and self.containers:
            yield requirement.whole_machine, self.everything & ~self.containers
        if requirement.spot is not None:
            yield "spot_policy", self._by_spot.get(requirement.spot, 0)
        yield "reservation", self._by_spot.get(False, 0) if requirement.reservation else self._unreserved

    def _price_filter(self, requirement: Requirement) -> Iterator[tuple[str, int]]:
        if requirement.max_price is not None:
            dearer = len(self._prices) - bisect_right(self._prices, requirement.max_price)
            yield "max_price", self.everything >> dearer << dearer

    def _cannot_attach(self, requirement: Requirement) -> int:
        if requirement.mounts not in self._unattachable:
            self._unattachable[requirement.mounts] = union(
                mask & self.by_backend.get(backend, 0)
                for backend, _ in requirement.mounts
                for name, mask in self.by_type.items()
                if unattachable(backend, name, requirement)
            )
        return self._unattachable[requirement.mounts]

    def _shape_filters(self, shape: Shape) -> Iterator[tuple[str, int]]:
        exempt = self._without_gpus if shape.gpu_count.min == 0 else 0
        for name, mask in self._gpu_filters(shape):
            yield name, mask | exempt
        yield "cpu", self._cpus.within(shape.cpus)
        yield "memory", self._memory.within(shape.memory)
        if shape.arch:
            yield "cpu.arch", self.by_arch.get(shape.arch, 0)

    def _gpu_filters(self, shape: Shape) -> Iterator[tuple[str, int]]:
        if shape.gpu_names is not None:
            yield "gpu.name", _any_of(self.by_gpu, shape.gpu_names)
        if shape.gpu_vendor:
            yield "gpu.vendor", self._by_vendor.get(shape.gpu_vendor, 0)
        yield "gpu.count", self._gpu_count.within(shape.gpu_count)
        if shape.gpu_memory:
            yield "gpu.memory", self._gpu_memory.within(shape.gpu_memory)
        if shape.gpu_total_memory:
            yield "gpu.total_memory", self._gpu_total_memory.within(shape.gpu_total_memory)
        if minimum := shape.compute_capability:
            yield "gpu.compute_capability", union(m for level, m in self._by_capability.items() if level >= minimum)
