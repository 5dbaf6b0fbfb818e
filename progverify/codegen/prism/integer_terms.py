"""Rewrites terms to use only booleans and 32-bit integers, which PRISM computes exactly.

Any other operation is tabulated: `domains` computes its result for each value of its operands.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import batched, product

import numpy as np
from flint import fmpq

from progverify.codegen.prism import UntranslatableError
from progverify.codegen.prism.model import MAX_INTEGER
from progverify.domains import intervals
from progverify.domains.exact import PrecisionError, to_exact
from progverify.domains.operators import ArithmeticFaultError
from progverify.model.plant.finite.value_sets import apply_concretely
from progverify.model.plant.interval_analysis import enclose_term
from progverify.model.terms import COMPARISONS, Term, TermFactory, collect_subterms

# For each value of a term, the condition under which it has that value.
ValueTable = dict[fmpq, Term]

_ARITHMETIC_OPERATORS = ("add", "sub", "mul", "neg", "square", "abs", "min", "max")
_MAX_TABLE_SIZE = 1_024
# The rows of all tables, which take about a second to compute.
_MAX_ROW_COUNT = 100_000


def join_balanced(join: Callable[[Term, Term], Term], parts: Sequence[Term]) -> Term:
    """Combine one or more `parts` in a tree of logarithmic depth."""
    while len(parts) > 1:
        parts = [reduce(join, pair) for pair in batched(parts, 2, strict=False)]
    return parts[0]


class IntegerLowering:
    """`ranges` bounds each variable. A variable in `tables` stands for that table's values."""

    def __init__(
        self,
        terms: TermFactory,
        ranges: Mapping[Term, tuple[int, int]],
        tables: Mapping[Term, ValueTable],
    ) -> None:
        self._terms = terms
        self._bounds = {
            term: intervals.from_exact_bounds(*map(fmpq, ranges[term])) for term in ranges
        }
        self._bounds |= dict.fromkeys(tables, intervals.UNBOUNDED)
        # None marks a term that is not translatable, which matters only if it is needed.
        self._results: dict[Term, Term | ValueTable | None] = dict(tables)
        self._row_count = 0

    def get_bounds(self, term: Term) -> tuple[float, float]:
        with np.errstate(all="ignore"):
            low, high = enclose_term(term, self._bounds)[:, 0].tolist()
        return low, high

    def lower_exactly(self, root: Term) -> Term:
        """Return a term that equals the boolean or integer `root` wherever that has a value."""
        if (result := self.try_lower_exactly(root)) is None:
            raise UntranslatableError("its arithmetic is not that of 32-bit integers")
        return result

    def try_lower_exactly(self, root: Term) -> Term | None:
        if root not in self._results:
            self._lower_subterms(root)
        return result if isinstance(result := self._results[root], Term) else None

    def lower_approximately(self, root: Term) -> Term:
        """Like `lower_exactly` for a number, except that PRISM may round the arithmetic."""
        self._lower_subterms(root)
        terms, approximations = self._terms, dict[Term, Term]()
        for term in collect_subterms([root]):
            result = self._results[term]
            operands = [approximations[item] for item in term.arguments if item in approximations]
            is_complete = len(operands) == len(term.arguments)
            if isinstance(result, Term):
                approximations[term] = result
            elif is_complete and term.operator in (*_ARITHMETIC_OPERATORS, "div"):
                approximations[term] = terms.apply_operator(term.operator, *operands)
            elif is_complete and term.operator == "ite":
                approximations[term] = terms.make_ite(*operands)
            elif term.operator == "after" and term.arguments[1] in approximations:
                approximations[term] = operands[-1]
            elif result is not None:
                approximations[term] = self._select_value(result)
        if root not in approximations:
            raise UntranslatableError("its reward uses a function that PRISM does not have")
        # Storm's exact mode cannot evaluate `mod` in a reward.
        expanded: dict[Term, Term] = {}
        for term in collect_subterms([approximations[root]]):
            arguments = tuple(map(expanded.__getitem__, term.arguments))
            is_mod = term.operator == "mod"
            expanded[term] = (
                self._expand_remainder(*arguments)
                if is_mod
                else terms.rebuild_term(term, arguments)
            )
        return expanded[approximations[root]]

    def _lower_subterms(self, root: Term) -> None:
        for term in collect_subterms([root]):
            if term not in self._results:
                self._results[term] = None
                with suppress(UntranslatableError):
                    self._results[term] = self._lower_term(term)

    def _lower_term(self, term: Term) -> Term | ValueTable | None:
        terms, operator = self._terms, term.operator
        operands = [self._results[argument] for argument in term.arguments]
        if term.sort == "bool":
            low, high = self.get_bounds(term)
            if low == high:
                return terms.make_constant(bool(low))
        if operator == "const":
            return self._simplify_table({to_exact(term.value): terms.true})
        if (
            operator in ("and", "or")
            and (absorbing := terms.make_constant(operator == "or")) in operands
        ):
            return absorbing
        if operator == "after":
            return operands[1]
        if operator == "floor" and term.arguments[0].operator == "div":
            # A float64 quotient of 32-bit integers has the floor of the exact one.
            with suppress(UntranslatableError):
                dividend, divisor = map(self.lower_exactly, term.arguments[0].arguments)
                return self._floor_divide(dividend, divisor)
        integers = [operand for operand in operands if isinstance(operand, Term)]
        if len(integers) == len(operands):
            with suppress(UntranslatableError):
                return self._apply_directly(term, integers)
        if operator in COMPARISONS and integers:
            return self._compare_with_table(operator, operands)
        if operator == "ite" and isinstance(condition := operands[0], Term):
            rows = [
                (value, terms.conjoin([branch_condition, guard]))
                for branch_condition, branch in zip(
                    (condition, terms.negate(condition)), operands[1:], strict=True
                )
                for value, guard in self._to_table(branch).items()
            ]
            return self._simplify_table(self._merge_rows(rows))
        return self._tabulate_operation(term, operands)

    def _apply_directly(self, term: Term, operands: list[Term]) -> Term:
        terms, operator = self._terms, term.operator
        if operator in _ARITHMETIC_OPERATORS or operator == "sign":
            return self._apply_checked(operator, *operands)
        if operator in (*COMPARISONS, "iff"):
            return terms.make_comparison(operator, *operands)
        match operator:
            case "var":
                return term
            case "read" | "floor" | "round":
                return operands[0]
            case "not":
                return terms.negate(*operands)
            case "and":
                return terms.conjoin(operands)
            case "or":
                return terms.disjoin(operands)
            case "ite":
                return terms.make_ite(*operands)
            case "mod":
                return self._compute_remainder(*operands)
            case "dot" if all(weight.is_integer() for weight in term.value):
                products = [
                    self._apply_checked(
                        "mul", self.lower_exactly(terms.make_constant(weight)), item
                    )
                    for weight, item in zip(term.value, operands, strict=True)
                ]
                return reduce(lambda a, b: self._apply_checked("add", a, b), products)
        raise UntranslatableError

    def _apply_checked(self, operator: str, *operands: Term) -> Term:
        result = self._terms.apply_operator(operator, *operands)
        low, high = self.get_bounds(result)
        if not -MAX_INTEGER <= low <= high <= MAX_INTEGER:
            raise UntranslatableError
        return result

    def _compute_remainder(self, dividend: Term, divisor: Term) -> Term:
        """Storm's `mod` differs from PRISM's on negative numbers, so it never gets one."""
        terms, (low, _) = self._terms, self.get_bounds(dividend)
        if low < 0 and divisor.operator == "const" and divisor.value > 0:
            shift = terms.make_constant(-low + low % divisor.value)
            dividend, low = self._apply_checked("add", dividend, shift), 0
        if low >= 0 and self.get_bounds(divisor)[0] > 0:
            return terms.apply_operator("mod", dividend, divisor)
        return self._expand_remainder(dividend, divisor)

    def _expand_remainder(self, dividend: Term, divisor: Term) -> Term:
        multiple = self._apply_checked("mul", divisor, self._floor_divide(dividend, divisor))
        return self._apply_checked("sub", dividend, multiple)

    def _floor_divide(self, dividend: Term, divisor: Term) -> Term:
        """A zero divisor is replaced, because a model checker may evaluate an unused branch."""
        terms = self._terms
        low, high = self.get_bounds(divisor)
        if not (low > 0 or high < 0):
            is_zero = terms.make_comparison("eq", divisor, terms.make_constant(0))
            divisor = terms.make_ite(is_zero, terms.make_constant(1), divisor)
        quotient = terms.apply_operator("floor", terms.apply_operator("div", dividend, divisor))
        magnitude = max(map(abs, self.get_bounds(dividend)))
        limits = intervals.OUTWARD_SIGNS * magnitude
        self.get_bounds(quotient)
        self._bounds[quotient] = intervals.intersect(self._bounds[quotient], limits)
        return quotient

    def _compare_with_table(
        self, operator: str, operands: Sequence[Term | ValueTable | None]
    ) -> Term:
        """Compare an integer with each value of a table, rounded so that the outcome is equal."""
        terms, is_first = self._terms, isinstance(operands[0], Term)
        integer, table = operands if is_first else operands[::-1]
        assert isinstance(integer, Term)
        cases = []
        for value, guard in self._to_table(table).items():
            if operator == "eq" and value.q != 1:
                continue
            rounded = value.ceil() if (operator == "lt") == is_first else value.floor()
            pair = integer, terms.make_constant(fmpq(rounded))
            comparison = terms.make_comparison(operator, *(pair if is_first else pair[::-1]))
            low, high = self.get_bounds(comparison)
            outcome = terms.make_constant(bool(low)) if low == high else comparison
            if outcome is not terms.false:
                cases.append(terms.conjoin([guard, outcome]))
        return self._disjoin(cases)

    def _tabulate_operation(
        self, term: Term, operands: Sequence[Term | ValueTable | None]
    ) -> Term | ValueTable:
        if term.operator == "dot" or any(item.sort == "bool" for item in term.arguments):
            raise UntranslatableError
        tables = list(map(self._to_table, operands))
        row_count = math.prod(map(len, tables))
        if row_count > _MAX_TABLE_SIZE or self._row_count > _MAX_ROW_COUNT:
            raise UntranslatableError
        self._row_count += row_count
        rows = []
        for cells in product(*(table.items() for table in tables)):
            try:
                result = apply_concretely(term, [value for value, _ in cells])
            except ArithmeticFaultError:
                continue
            except PrecisionError:
                raise UntranslatableError from None
            if not isinstance(result, fmpq | bool):
                raise UntranslatableError
            rows.append((result, self._terms.conjoin(guard for _, guard in cells)))
        if term.sort == "bool":
            return self._disjoin([guard for holds, guard in rows if holds])
        return self._simplify_table(self._merge_rows(rows))

    def _to_table(self, operand: Term | ValueTable | None) -> ValueTable:
        if isinstance(operand, dict):
            return operand
        if operand is None or operand.sort == "bool":
            raise UntranslatableError
        low, high = self.get_bounds(operand)
        if not high - low < _MAX_TABLE_SIZE:
            raise UntranslatableError
        terms = self._terms
        return {
            fmpq(value): terms.make_comparison("eq", operand, terms.make_constant(value))
            for value in range(math.ceil(low), math.floor(high) + 1)
        }

    def _merge_rows(self, rows: Iterable[tuple[fmpq, Term]]) -> ValueTable:
        guards = defaultdict(list)
        for value, guard in rows:
            if guard is not self._terms.false:
                guards[value].append(guard)
        return {value: self._disjoin(guards[value]) for value in guards}

    def _disjoin(self, conditions: Sequence[Term]) -> Term:
        terms = self._terms
        return join_balanced(lambda a, b: terms.disjoin([a, b]), conditions or [terms.false])

    def _simplify_table(self, table: ValueTable) -> Term | ValueTable:
        is_integer = all(value.q == 1 and abs(value) <= MAX_INTEGER for value in table)
        return self._select_value(table) if is_integer else table

    def _select_value(self, table: ValueTable) -> Term:
        """A table with no row belongs to an operation that always faults."""
        terms = self._terms
        (last_value, _), *rows = reversed(table.items() or {fmpq(0): terms.true}.items())
        result = terms.make_constant(last_value)
        for value, guard in rows:
            result = terms.make_ite(guard, terms.make_constant(value), result)
        return result
