"""Inclusive ranges, either end of which may be open."""

from typing import NamedTuple


class Range(NamedTuple):
    min: float | None = None
    max: float | None = None

    def holds(self, value: float) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)

    def overlap(self, other: "Range") -> "Range | None":
        """The values in both ranges, or None if there are none."""
        (least, most), (low, high) = self, other
        low = least if low is None or (least is not None and least > low) else low
        high = most if high is None or (most is not None and most < high) else high
        return None if low is not None and high is not None and low > high else Range(low, high)

    def describe(self, unit: str = "") -> str:
        low, high = ("" if end is None else f"{end:g}{unit}" for end in self)
        return low if low and low == high else f"{low}..{high}"
