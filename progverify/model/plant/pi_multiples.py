"""Decides comparisons against multiples of pi, such as `-pi < atan2(y, x) <= pi`.

No interval with float64 bounds can, because the range of the function ends exactly at pi.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from flint import fmpq

from progverify.domains.exact import to_exact
from progverify.model.terms import Term


class _Bound(NamedTuple):
    """`value` plus `offset` infinitesimals, so that tuples compare as the bounds do.

    `offset` is 0 if the bound may be attained. Otherwise it points into the range.
    """

    value: fmpq
    offset: int = 0


class _Range(NamedTuple):
    """The numbers `r * pi**power` for each r from `low` to `high`."""

    low: _Bound
    high: _Bound
    power: int


GetEndpoints = Callable[[Term], tuple[float, float]]


def _create_point(value: fmpq, power: int) -> _Range:
    return _Range(_Bound(value), _Bound(value), power)


def _scale_range(operand: _Range, factor: fmpq, power: int = 0) -> _Range:
    """Multiply by `factor * pi**power`."""
    sign = (factor > 0) - (factor < 0)
    low, high = sorted(_Bound(value * factor, offset * sign) for value, offset in operand[:2])
    return _Range(low, high, operand.power + power)


def _add_ranges(a: _Range, b: _Range) -> _Range:
    low = _Bound(a.low.value + b.low.value, a.low.offset + b.low.offset)
    high = _Bound(a.high.value + b.high.value, a.high.offset + b.high.offset)
    return _Range(low, high, a.power)


def _compute_angle_range(term: Term, get_endpoints: GetEndpoints) -> _Range:
    """The range of `atan` or `atan2`. `atan2(0, 0)` is 0, and `atan2(0, -1)` is pi."""
    if term.operator == "atan":
        low, high = _Bound(fmpq(-1, 2), 1), _Bound(fmpq(1, 2), -1)
    elif get_endpoints(term.arguments[1])[0] >= 0:
        low, high = _Bound(fmpq(-1, 2)), _Bound(fmpq(1, 2))
    else:
        low, high = _Bound(fmpq(-1), 1), _Bound(fmpq(1))
    if get_endpoints(term.arguments[0])[0] >= 0:
        low = _Bound(fmpq(0))
    return _Range(low, high, 1)


def _compute_range(
    term: Term, ranges: dict[Term, _Range], get_endpoints: GetEndpoints
) -> _Range | None:
    """The range of the exact operation `term`, given the known `ranges` of its arguments."""
    zero, one = fmpq(0), fmpq(1)
    match term.operator, [ranges.get(argument) for argument in term.arguments]:
        case "const", _:
            return _create_point(to_exact(term.value), 0)
        case "pi", _:
            return _create_point(one, 1)
        case "atan" | "atan2", _:
            return _compute_angle_range(term, get_endpoints)
        case "after", [_, a]:
            return a
        case "neg", [_Range() as a]:
            return _scale_range(a, -one)
        case "abs", [_Range() as a]:
            return _Range(_Bound(zero), max(a.high, _scale_range(a, -one).high), a.power)
        case "add", [_Range() as a, _Range() as b] if a.power == b.power:
            return _add_ranges(a, b)
        case "sub", [_Range() as a, _Range() as b] if a.power == b.power:
            return _add_ranges(a, _scale_range(b, -one))
        case "ite" | "min" | "max", [*_, _Range() as a, _Range() as b] if a.power == b.power:
            return _Range(min(a.low, b.low), max(a.high, b.high), a.power)
        case "mul", [_Range() as a, _Range() as b] if b.low == b.high:
            return _scale_range(a, b.low.value, b.power)
        case "mul", [_Range() as a, _Range() as b] if a.low == a.high:
            return _scale_range(b, a.low.value, a.power)
        case "div", [_Range() as a, _Range() as b] if b.low == b.high and b.low.value != 0:
            return _scale_range(a, 1 / b.low.value, -b.power)
        case "mod", [_, _Range() as b] if b.low == b.high and b.low.value > 0:
            return _Range(_Bound(zero), _Bound(b.low.value, -1), b.power)
    return None


def decide_pi_comparisons(terms: Iterable[Term], get_endpoints: GetEndpoints) -> dict[Term, bool]:
    """Return the outcome of each `lt` and `le` that has the same one at every step.

    `terms` are in topological order, and `get_endpoints` gives bounds that hold at every step.
    """
    ranges: dict[Term, _Range] = {}
    outcomes: dict[Term, bool] = {}
    for term in terms:
        if term.operator in ("lt", "le"):
            a, b = map(ranges.get, term.arguments)
            if a is None or b is None or a.power != b.power:
                continue
            is_strict = term.operator == "lt"
            if a.high < b.low or (a.high == b.low and not is_strict):
                outcomes[term] = True
            elif b.high < a.low or (b.high == a.low and is_strict):
                outcomes[term] = False
        elif term.sort == "bool" or term.is_rounded:
            continue
        elif (term_range := _compute_range(term, ranges, get_endpoints)) is not None:
            ranges[term] = term_range
    return outcomes
