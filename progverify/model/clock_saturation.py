"""Finds the step from which the terms that read the clock repeat, so that it has few values."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from progverify.model.terms import COMPARISONS, Term, collect_subterms

# Below this, rounding the clock to float64 does not change the outcome of a comparison.
_MAX_COMPARED_MAGNITUDE = 2.0**52


class ClockCycle(NamedTuple):
    """From step `start` on, no term distinguishes two steps that are `period` apart."""

    start: int
    period: int


def find_clock_cycle(
    roots: Collection[Term], clock: Term, get_magnitude: Callable[[Term], float]
) -> ClockCycle | None:
    """Return None unless `roots` only compare `clock` with bounded terms, or take its remainder.

    `get_magnitude` returns a bound on the magnitude of a term at every step, or infinity.
    """
    aliases = {clock}
    start, period = 0, 1
    for term in collect_subterms(roots):
        if aliases.isdisjoint(term.arguments):
            continue
        first, last = term.arguments[0], term.arguments[-1]
        if term.operator in COMPARISONS:
            magnitude = get_magnitude(last if first in aliases else first)
            if not magnitude < _MAX_COMPARED_MAGNITUDE:
                return None
            start = max(start, int(magnitude) + 1)
        elif term.operator == "mod" and first is clock and _is_nonzero_integer(last):
            period = math.lcm(period, int(last.value))
        elif term.operator == "read" or (term.operator == "after" and last in aliases):
            aliases.add(term)
        elif term.operator != "after":
            return None
    return ClockCycle(start, period) if aliases.isdisjoint(roots) else None


def _is_nonzero_integer(term: Term) -> bool:
    return term.operator == "const" and term.sort == "int" and term.value != 0
