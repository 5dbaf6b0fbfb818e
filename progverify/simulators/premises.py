"""A proof's premise: each reading is in its input's range, and each `assume` line holds.

This module does not import numba, so that a policy that is called from Python can use it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from progverify.check.value_conversion import DisplayValue, to_display_value
from progverify.domains.exact import approximate_float
from progverify.domains.floats import FLOAT64
from progverify.domains.operators import FLOAT32_OVERFLOW
from progverify.reference.expressions import EvaluationError, Frame, evaluate
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.typed import Choice, Expr, SymbolKind
from progverify.typecheck.expression_limits import iter_reads

# The relative error of rounding to the nearest float32, and of rounding to an adjacent float64.
_FLOAT32_ERROR, _FLOAT64_ERROR = 2.0**-24, 2.0**-52


@dataclass(frozen=True)
class Violation:
    """A violated premise. `values` has the readings that `condition` refers to, at `step`."""

    # The name of the input that is out of range, or None for an `assume` line.
    input: str | None
    condition: str
    # The declaration, as `file:line:column`.
    location: str
    step: int
    values: dict[str, DisplayValue]


@dataclass
class PremiseReport:
    """The violations of one episode. `broken_assumptions` counts steps, not `assume` lines."""

    out_of_range_readings: int = 0
    broken_assumptions: int = 0
    first_violation: Violation | None = None


def is_rounded_bound(reading: float, bound: float) -> bool:
    """Whether `reading` differs from `bound` by at most one rounding in its own precision.

    A simulator that saturates at 0.1 in float32 gives 0.10000000149, which represents 0.1.
    """
    is_float32 = abs(reading) < FLOAT32_OVERFLOW and float(np.float32(reading)) == reading
    return abs(reading - bound) <= abs(bound) * (_FLOAT32_ERROR if is_float32 else _FLOAT64_ERROR)


def describe_range_violation(choice: Choice, reading: float, step: int) -> Violation:
    symbol = choice.symbol
    low, high = (
        "inf" if bound is None else repr(approximate_float(bound)).removesuffix(".0")
        for bound in (choice.low, choice.high)
    )
    annotation = "" if symbol.type.name == "real" else f": {symbol.type.name}"
    condition = f"{symbol.name}{annotation} in [{low}, {high}]"
    # JSON has no infinity.
    value = reading if np.isfinite(reading) else str(reading)
    return Violation(symbol.name, condition, str(symbol.position), step, {symbol.name: value})


def find_violated_assumption(assumptions: Iterable[Expr], frames: Sequence[Frame]) -> Expr | None:
    """The first assumption that is false, or has a fault, at the last of `frames`."""
    for assumption in assumptions:
        try:
            if not evaluate(assumption, frames, len(frames) - 1, FLOAT64):
                return assumption
        except EvaluationError:
            return assumption
    return None


def describe_assumption_violation(assumption: Expr, frame: Frame, step: int) -> Violation:
    inputs = [
        read.symbol for read in iter_reads(assumption) if read.symbol.kind is SymbolKind.INPUT
    ]
    values = {symbol.name: to_display_value(frame[symbol], symbol.type) for symbol in inputs}
    condition = f"assume {format_expression(assumption.syntax)}"
    return Violation(None, condition, str(assumption.syntax.position), step, values)
