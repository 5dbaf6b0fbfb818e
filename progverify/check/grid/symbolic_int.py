"""Symbolic execution of linear integer arithmetic: each comparison forks the path."""

import math
from fractions import Fraction
from typing import Any, NoReturn

from progverify.check.errors import EvidenceRejectedError
from progverify.check.grid.linear_constraints import (
    UNBOUNDED,
    FeasibilitySolver,
    LinearBounds,
    LinearCombination,
    LinearExpression,
    Rational,
    add_scaled,
    normalize_inequality,
    tighten_bounds,
)
from progverify.check.grid.path_enumeration import InfeasiblePathError, PathEnumerator

# A value of the generated source, which is untyped: a bool, an int, a Fraction or a `SymbolicInt`,
# or a domain's representation of a grid.
SlotValue = Any


class PathCondition:
    """The bounds that hold on the current path. Fresh atoms are negative."""

    def __init__(self, enumerator: PathEnumerator) -> None:
        self.enumerator = enumerator
        self._feasibility_solver = FeasibilitySolver()
        self.bounds: LinearBounds = {}
        self.last_atom = 0

    def build_value(self, combination: LinearCombination, constant: Rational) -> SlotValue:
        constant = constant.numerator if constant.denominator == 1 else constant
        return SymbolicInt(self, combination, constant) if combination else constant

    def create_variable(self, low: SlotValue = None, high: SlotValue = None) -> SymbolicInt:
        """Return a fresh integer variable in [`low`, `high`]. None means no bound."""
        self.last_atom -= 1
        variable = SymbolicInt(self, ((self.last_atom, 1),), 0)
        if low is not None:
            self._assume_nonpositive(low - variable)
        if high is not None:
            self._assume_nonpositive(variable - high)
        return variable

    def _assume_nonpositive(self, value: SymbolicInt) -> None:
        tighten_bounds(self.bounds, *normalize_inequality(value.combination, value.constant))

    def branch_on_negative(
        self, combination: LinearCombination, constant: Rational, or_zero: bool
    ) -> bool:
        """Branch on `combination + constant < 0`, or `<= 0` if `or_zero`. Return the outcome."""
        key, low, high = normalize_inequality(combination, constant, not or_zero)
        minimum, maximum = self.bounds.get(key, UNBOUNDED)
        true_bounds = max(minimum, low), min(maximum, high)
        if true_bounds[0] > true_bounds[1] or true_bounds == (minimum, maximum):
            return true_bounds[0] <= true_bounds[1]
        false_bounds = (high + 1, maximum) if high < math.inf else (minimum, low - 1)
        feasible = [
            bounds
            for bounds in (true_bounds, false_bounds)
            if self._feasibility_solver.is_feasible(self.bounds, key, *bounds)
        ]
        if not feasible:
            raise InfeasiblePathError
        # Record the bound even if the others imply it, because they may be widened later.
        chosen = self.bounds[key] = feasible[self.enumerator.choose_branch(len(feasible))]
        return chosen is true_bounds


def to_linear_expression(number: SlotValue) -> LinearExpression:
    return (number.combination, number.constant) if type(number) is SymbolicInt else ((), number)


class SymbolicInt:
    """A linear expression over atoms, with the arithmetic of an int or a Fraction."""

    __slots__ = ("combination", "constant", "path_condition")

    def __init__(
        self, path_condition: PathCondition, combination: LinearCombination, constant: Rational
    ) -> None:
        self.path_condition, self.combination, self.constant = path_condition, combination, constant

    def _add_signed(self, other: SlotValue, sign: int) -> SlotValue:
        if type(other) is not SymbolicInt:
            return SymbolicInt(self.path_condition, self.combination, self.constant + sign * other)
        total = add_scaled(self.combination, other.combination, sign)
        return self.path_condition.build_value(total, self.constant + sign * other.constant)

    def __add__(self, other: SlotValue) -> SlotValue:
        return self._add_signed(other, 1)

    def __sub__(self, other: SlotValue) -> SlotValue:
        return self._add_signed(other, -1)

    def __rsub__(self, other: SlotValue) -> SlotValue:
        return -self + other

    def __mul__(self, factor: SlotValue) -> SlotValue:
        if type(factor) is SymbolicInt:
            self._reject_nonlinear_use()
        return self.path_condition.build_value(
            add_scaled((), self.combination, factor), self.constant * factor
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> SlotValue:
        return self * -1

    def __abs__(self) -> SlotValue:
        return -self if self < 0 else self

    def __floor__(self) -> SlotValue:
        if all(
            number.denominator == 1
            for number in (self.constant, *(coefficient for _, coefficient in self.combination))
        ):
            return self
        floor = self.path_condition.create_variable(high=self)
        difference = self - floor - 1
        tighten_bounds(
            self.path_condition.bounds,
            *normalize_inequality(difference.combination, difference.constant, True),
        )
        return floor

    def __floordiv__(self, divisor: SlotValue) -> SlotValue:
        return math.floor(divide(self, divisor))

    def __mod__(self, divisor: SlotValue) -> SlotValue:
        return self - self // divisor * divisor

    def _branch_on_comparison(self, other: SlotValue, sign: int, or_equal: bool) -> bool:
        combination, constant = to_linear_expression(self._add_signed(other, -1))
        if not combination:
            return sign * constant < 0 or (or_equal and constant == 0)
        if sign > 0:
            return self.path_condition.branch_on_negative(combination, constant, or_equal)
        return not self.path_condition.branch_on_negative(combination, constant, not or_equal)

    def __lt__(self, other: SlotValue) -> bool:
        return self._branch_on_comparison(other, 1, False)

    def __le__(self, other: SlotValue) -> bool:
        return self._branch_on_comparison(other, 1, True)

    def __gt__(self, other: SlotValue) -> bool:
        return self._branch_on_comparison(other, -1, False)

    def __ge__(self, other: SlotValue) -> bool:
        return self._branch_on_comparison(other, -1, True)

    def __eq__(self, other: object) -> bool:
        return self <= other and self >= other

    def _reject_nonlinear_use(self, *_: object) -> NoReturn:
        raise EvidenceRejectedError(
            "the world uses an unbounded integer other than in linear arithmetic"
        )

    __pow__ = __rmod__ = __rfloordiv__ = __round__ = __index__ = __bool__ = __hash__ = (
        _reject_nonlinear_use
    )


def divide(dividend: SlotValue, divisor: SlotValue) -> SlotValue:
    if type(divisor) is SymbolicInt:
        divisor._reject_nonlinear_use()
    return dividend * (1 / Fraction(divisor))


def sign(value: SlotValue) -> int:
    if value > 0:
        return 1
    return -1 if value < 0 else 0
