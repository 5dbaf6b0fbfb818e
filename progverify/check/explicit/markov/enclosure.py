"""An interval with rational ends that contains a probability or an expected return."""

from dataclasses import dataclass

from flint import fmpq


@dataclass(frozen=True)
class Enclosure:
    """An open end is known to differ from the value."""

    lower: fmpq
    upper: fmpq
    is_lower_open: bool = False
    is_upper_open: bool = False

    @property
    def width(self) -> fmpq:
        return self.upper - self.lower

    def intersect(self, other: Enclosure) -> Enclosure:
        lower, is_lower_open = max((item.lower, item.is_lower_open) for item in (self, other))
        upper, is_upper_closed = min((item.upper, not item.is_upper_open) for item in (self, other))
        assert lower <= upper, "two enclosures of one value are disjoint"
        return Enclosure(lower, upper, is_lower_open, not is_upper_closed)

    def add_weighted(self, weight: fmpq, other: Enclosure) -> Enclosure:
        """Return `self + weight * other`. `weight` must be positive."""
        return Enclosure(
            self.lower + weight * other.lower,
            self.upper + weight * other.upper,
            self.is_lower_open or other.is_lower_open,
            self.is_upper_open or other.is_upper_open,
        )

    def decide_comparison(self, comparison: str, threshold: fmpq) -> bool | None:
        """Return `value comparison threshold`, or None if the enclosure does not determine it."""
        is_above = self.lower > threshold or (self.lower == threshold and self.is_lower_open)
        is_below = self.upper < threshold or (self.upper == threshold and self.is_upper_open)
        is_true, is_false = {
            ">=": (self.lower >= threshold, is_below),
            ">": (is_above, self.upper <= threshold),
            "<=": (self.upper <= threshold, is_above),
            "<": (is_below, self.lower >= threshold),
        }[comparison]
        return is_true if is_true or is_false else None
