"""Bracketing search for the least provable bound, when an attempt may also stay undecided."""

import math
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, Decimal

from progverify.syntax.limits import MAX_INTEGER

_MAX_MAGNITUDE = 1e300
# Near zero, the tolerance is relative to this fraction of `Bracket.scale` instead.
_MIN_RELATIVE_MAGNITUDE = 1e-6
# With no upper bound yet, the distances from an optimized lower bound that are tried in turn, as
# multiples of its magnitude.
_RELATIVE_DISTANCES = (0.08, 0.6, 10.0, 1e5)
# Otherwise a bound moves by this multiple of its magnitude, until this many are undecided.
_EXPANSION_FACTOR, _MAX_UNDECIDED_EXPANSIONS = 3, 4
# A gap beside the undecided bounds is split while it exceeds this fraction of their extent.
_MIN_GAP_FRACTION = 0.25
# That fraction when they are further from an optimized lower bound than its magnitude.
_MIN_FAR_GAP_FRACTION = 9


def select_short_decimal(low: float, high: float) -> float:
    """Return a number from `low` to `high` that has the fewest significant digits."""
    if low <= 0 <= high:
        return 0.0
    exponent = Decimal(max(abs(low), abs(high))).adjusted()
    for digit_count in range(17):
        unit = Decimal(1).scaleb(exponent - digit_count)
        if (value := float(Decimal(repr(low)).quantize(unit, ROUND_CEILING))) <= high:
            return value
    return low


@dataclass
class Bracket:
    """The answer is from `lower`, which a run shows, to `upper`, which is proved."""

    tolerance: float
    is_integer: bool
    # The least and the greatest bound that may be tried.
    limits: tuple[float, float] = (-math.inf, math.inf)
    # The quantity's typical magnitude, or 0 if that is unknown.
    scale: float = 0.0
    lower: float = -math.inf
    upper: float = math.inf
    # Whether an optimizer found `lower`, which is then probably close to the answer.
    is_lower_optimized: bool = False
    undecided: list[float] = field(default_factory=list)

    @property
    def allowed_width(self) -> float:
        """The greatest distance from `lower` that is within the tolerance of both bounds."""
        bound = next(filter(math.isfinite, (self.lower, self.upper)), 0.0)
        magnitude = max(abs(bound), _MIN_RELATIVE_MAGNITUDE * (self.scale or 1.0))
        return magnitude * self.tolerance / (1 + self.tolerance)

    @property
    def is_within_tolerance(self) -> bool:
        return self.upper - self.lower <= self.allowed_width

    @property
    def is_finished(self) -> bool:
        """An integer is narrowed to one value, unless an attempt is undecided."""
        if self.is_integer and not self.undecided:
            return self.upper <= self.lower
        return self.is_within_tolerance

    def is_open(self, bound: float) -> bool:
        """Whether deciding `bound` would narrow the bracket, and has not been tried."""
        # An integer `lower` is one above the bound that was refuted.
        is_above_lower = bound >= self.lower if self.is_integer else bound > self.lower
        is_in_limits = self.limits[0] <= bound <= self.limits[1]
        return (
            is_above_lower and bound < self.upper and is_in_limits and bound not in self.undecided
        )

    def select_tight_bound(self) -> float:
        """Return a bound whose proof would finish the search."""
        if self.is_integer:
            return self.lower
        width = self.allowed_width
        return select_short_decimal(self.lower + 0.8 * width, self.lower + 0.999 * width)

    def select_bound(self) -> float | None:
        """Return the next bound to try, or None if only undecided ones would narrow the bracket."""
        undecided = sorted(bound for bound in self.undecided if self.lower <= bound < self.upper)
        is_nearly_tight = self.upper - self.lower < 3 * self.allowed_width
        if self.is_lower_optimized and is_nearly_tight and not undecided:
            return self.select_tight_bound()
        low, high = max(self.lower, self.limits[0]), min(self.upper, self.limits[1])
        gaps, min_width = [(low, high)], 0.0
        if undecided:
            gaps = [(undecided[-1], high)] + [(low, undecided[0])] * (not self.is_lower_optimized)
            extent = undecided[-1] - (self.lower if self.is_lower_optimized else undecided[0])
            is_far = self.is_lower_optimized and extent > max(abs(self.lower), self.scale)
            fraction = _MIN_FAR_GAP_FRACTION if is_far else _MIN_GAP_FRACTION
            min_width = max(self.allowed_width / 2, fraction * extent)
        for gap in sorted(gaps, key=lambda gap: gap[0] - gap[1]):
            if gap[1] - gap[0] > min_width:
                bound = self._split_gap(*gap, len(undecided))
                if bound is not None and self.is_open(bound):
                    return bound
        return None

    def _split_gap(self, low: float, high: float, undecided_count: int) -> float | None:
        if math.isinf(low) and math.isinf(high):
            return 0.0
        if math.isinf(high) and self.is_lower_optimized:
            magnitude = max(abs(self.lower), self.scale) or 1.0
            bounds = (self.lower + distance * magnitude for distance in _RELATIVE_DISTANCES)
            middle = next((bound for bound in bounds if bound > 2 * low - self.lower), math.inf)
        elif math.isinf(low) or math.isinf(high):
            if undecided_count >= _MAX_UNDECIDED_EXPANSIONS:
                return None
            origin, direction = (low, 1) if math.isinf(high) else (high, -1)
            middle = origin + direction * _EXPANSION_FACTOR * (max(abs(origin), self.scale) or 1.0)
        elif self.is_lower_optimized:
            distance = max(low - self.lower, self.allowed_width)
            middle = self.lower + math.sqrt(distance) * math.sqrt(high - self.lower)
        else:
            middle = low / 2 + high / 2
        if not abs(middle) <= (MAX_INTEGER if self.is_integer else _MAX_MAGNITUDE):
            return None
        if self.is_integer:
            return float(max(math.floor(middle), low + 1 if low in self.undecided else low))
        radius = min(middle - low, high - middle) / 8
        bound = select_short_decimal(middle - radius, middle + radius)
        return bound if low < bound < high else None
