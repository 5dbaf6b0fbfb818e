"""The finite alternatives of a choice, and their exact probabilities."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from flint import arb, ctx, fmpq

from progverify.domains import exact
from progverify.domains.exact import ExactNumber, approximate_float, get_rational_bounds, to_exact
from progverify.model.plant.finite import NotFiniteError
from progverify.model.sampling_ranges import UNBOUNDED_SAMPLE_COUNT
from progverify.syntax.typed import Choice, NormalDistribution, Symbol

# The integers of a range must be float64 values, and so must their count.
_MAX_MAGNITUDE = 2**52
# With this precision, a probability above 2 to the next power is accurate to float64.
_NORMAL_BITS, _MIN_EXPONENT = 1_200, -1_000
# A threshold of a machine's draw is the float64 nearest to a sum of its table's probabilities, so
# the difference of two has at most this error. A narrower interval than the second value may have
# been widened by the type checker.
_TABLE_ERROR, _MIN_TABLE_PROBABILITY = 2.0**-53, fmpq(1, 2**32)
# Two rows may have thresholds that differ only by rounding, such as 0.1 + 0.2 and 0.3. The cells
# between them are omitted if they have at most this width in total. That is less than the width of
# any target's interval, so each target keeps a cell.
_MAX_OMITTED_WIDTH = fmpq(1, 2**45)


class Cut(NamedTuple):
    """Separates the numbers below `value` from those above it. Cuts are ordered as tuples."""

    value: ExactNumber
    # Whether the cut is just above `value`, which then belongs to the lower side.
    is_above: bool


@dataclass(frozen=True)
class FiniteChoice:
    """Each of `values` stands for all the values of `symbol` that lead to the same runs."""

    symbol: Symbol
    values: range | tuple[fmpq, ...]
    # None if the values are equally likely.
    probabilities: tuple[ExactNumber, ...] | None = None

    def get_probability(self, index: int) -> ExactNumber:
        return self.probabilities[index] if self.probabilities else fmpq(1, len(self.values))

    @property
    def null_values(self) -> list[fmpq]:
        """The values that stand for one point of a real range, and so have probability zero."""
        pairs = zip(self.values, self.probabilities or (), strict=False)
        return [value for value, probability in pairs if probability == 0]

    def drop_null_values(self) -> FiniteChoice:
        if not self.probabilities:
            return self
        null_values = set(self.null_values)
        pairs = zip(self.values, self.probabilities, strict=True)
        values, probabilities = zip(
            *(pair for pair in pairs if pair[0] not in null_values), strict=True
        )
        return FiniteChoice(self.symbol, values, probabilities)


def count_combinations(choices: Iterable[FiniteChoice]) -> int:
    return math.prod(len(choice.values) for choice in choices)


def is_continuous(choice: Choice) -> bool:
    """Whether `choice` is from an interval of real numbers that is not one rational."""
    is_point = isinstance(choice.low, fmpq) and isinstance(choice.high, fmpq)
    return choice.symbol.type.name == "real" and not (is_point and choice.low == choice.high)


def enumerate_choice(choice: Choice, is_sampled: bool) -> FiniteChoice:
    """Return every value of a choice that is not continuous.

    If `is_sampled`, a range with no upper bound has the values that `run` draws from.
    """
    name = choice.symbol.name
    if choice.symbol.type.name == "real":
        return FiniteChoice(choice.symbol, (choice.low,))
    if choice.high is None and not is_sampled:
        raise NotFiniteError(f"the range of `{name}` has no upper bound")
    low = int(choice.low)
    high = low + UNBOUNDED_SAMPLE_COUNT - 1 if choice.high is None else int(choice.high)
    if max(-low, high) >= _MAX_MAGNITUDE:
        raise NotFiniteError(f"the range of `{name}` reaches 2^52")
    return FiniteChoice(choice.symbol, range(low, high + 1))


def partition_choice(choice: Choice, cuts: Iterable[Cut]) -> FiniteChoice:
    """Return a representative of each cell into which `cuts` divide a continuous choice."""
    if choice.distribution:
        return _partition_normal(choice.symbol, choice.distribution, sorted(cuts))
    low, high = choice.low, choice.high
    if high is None:
        raise NotFiniteError(f"the range of `{choice.symbol.name}` has no upper bound")
    inner_cuts = [
        cut.value
        for cut in sorted(cuts)
        if (exact.compare(cut.value, low), cut.is_above) > (0, False)
        and (exact.compare(cut.value, high), cut.is_above) < (0, True)
    ]
    cells = list(pairwise([low, *inner_cuts, high]))
    width, divide = exact.sub(high, low), exact.EXACT.operators["div"]
    probabilities = [
        exact.ZERO if _is_point(start, end) else divide(exact.sub(end, start), width)
        for start, end in cells
    ]
    return FiniteChoice(
        choice.symbol, tuple(_select_representative(*cell) for cell in cells), tuple(probabilities)
    )


def partition_table_draw(choice: Choice, cuts: Collection[Cut], is_rounded: bool) -> FiniteChoice:
    """Partition the draw of a machine. Each probability is a ball that contains the table's.

    If `is_rounded`, it is a rational in that ball instead, and their sum is exactly 1.
    """
    # Each cut is at the least number that rounds to a threshold.
    thresholds = [to_exact(exact.round_up(cut.value)) for cut in sorted(cuts)]
    widths = [end - start for start, end in pairwise([choice.low, *thresholds, choice.high])]
    cells = zip(partition_choice(choice, cuts).values, widths, strict=True)
    kept_widths = {value: width for value, width in cells if width >= _MIN_TABLE_PROBABILITY}
    values, widths = tuple(kept_widths), list(kept_widths.values())
    omitted_width = 1 - sum(widths)
    if omitted_width > _MAX_OMITTED_WIDTH:
        raise NotFiniteError("two cumulative probabilities of the machine differ by under 2^-32")
    with ctx.workprec(exact.BALL_BITS):
        error = arb(0, _TABLE_ERROR) + arb(0, exact.round_up(omitted_width))
        balls = [arb(width) + error for width in widths]
    widths[-1] += omitted_width
    return FiniteChoice(choice.symbol, values, tuple(widths if is_rounded else balls))


def _is_point(low: ExactNumber, high: ExactNumber) -> bool:
    return exact.compare(low, high) == 0


def _select_representative(low: ExactNumber, high: ExactNumber) -> fmpq:
    """Return the one point of a cell, or else an interior point: a float64 if one is central."""
    inner_low, inner_high = get_rational_bounds(low)[1], get_rational_bounds(high)[0]
    if inner_low > inner_high:
        raise exact.PrecisionError
    midpoint = (inner_low + inner_high) / 2
    nearest = approximate_float(midpoint)
    if math.isfinite(nearest) and inner_low < to_exact(nearest) < inner_high:
        return to_exact(nearest)
    return midpoint


def _partition_normal(
    symbol: Symbol, distribution: NormalDistribution, cuts: Sequence[Cut]
) -> FiniteChoice:
    if not cuts:
        return FiniteChoice(symbol, (exact.ZERO,))
    points = [cut.value for cut in cuts]
    cells = list(pairwise([points[0] - 2, *points, points[-1] + 2]))
    with ctx.workprec(_NORMAL_BITS):
        mean, scale = arb(distribution.mean), arb(distribution.standard_deviation) * arb(2).sqrt()
        upper_tails = [((arb(point) - mean) / scale).erfc() / 2 for point in points]
        masses = [a - b for a, b in pairwise([arb(1), *upper_tails, arb(0)])]
        # `domains` cannot convert a ball with a huge exponent to rationals.
        tiny = arb(2) ** _MIN_EXPONENT
        probabilities = [
            exact.ZERO if _is_point(*cell) else arb(0).union(tiny) if mass < tiny else mass
            for cell, mass in zip(cells, masses, strict=True)
        ]
    return FiniteChoice(
        symbol, tuple(_select_representative(*cell) for cell in cells), tuple(probabilities)
    )
