"""An SMT solver for piecewise polynomial constraints, by DPLL(T) with two instances of Z3.

The skeleton is the formula with a free variable for each product, which linear arithmetic decides.
A model of it selects a branch of each `ite`, `min` and `max`, and so a conjunction of polynomial
constraints in few variables. If `cubes` refutes that, the skeleton learns a conflict clause.
"""

from collections.abc import Sequence
from typing import NamedTuple

from flint import fmpq

from progverify.check.plant.algebraic.cubes import (
    CubeSolver,
    compute_rational_gcd,
    convert_to_wall_timeout,
    is_integer_variable,
    round_constant,
)
from progverify.check.plant.algebraic.skeleton_model import SkeletonModel
from progverify.check.smt_solver import SatResult, SExpression, SmtSolver, parse_s_expression
from progverify.domains.exact import ExactNumber, to_exact
from progverify.domains.smtlib import (
    ABSOLUTE_ERROR_LIMIT,
    FALSE,
    TRUE,
    SmtLinearTerm,
    format_and,
    format_not,
    format_or,
    make_constant,
)

ZERO = make_constant(0)


class _Choice(NamedTuple):
    """A variable that is `if_true` where the formula `guard` holds, and `if_false` elsewhere."""

    guard: str
    if_true: SmtLinearTerm
    if_false: SmtLinearTerm


def _get_key(term: SmtLinearTerm) -> object:
    return frozenset(term.coefficients.items()), term.constant


def _is_integer(term: SmtLinearTerm) -> bool:
    numbers = [term.constant, *term.coefficients.values()]
    return all(map(is_integer_variable, term.coefficients)) and all(
        number.q == 1 for number in numbers
    )


def _format_integer_term(term: SmtLinearTerm) -> str:
    """Format `term` in the sort Int. Over `to_real`, Z3 can branch for ever on a trivial query."""

    def format_integer(value: fmpq) -> str:
        assert value.q == 1
        return f"(- {-value})" if value < 0 else str(value)

    summands = [
        f"(* {format_integer(value)} {name.removeprefix('(to_real ').removesuffix(')')})"
        for name, value in term.coefficients.items()
    ]
    return f"(+ {format_integer(term.constant)} {' '.join(summands)})"


class PolynomialSolver(SmtSolver):
    """Pass each query to `check_formula`, and open no scope."""

    def __init__(self, timeout: float | None = None) -> None:
        super().__init__(convert_to_wall_timeout(timeout))
        # The variables that no operation defines: states and inputs.
        self.leaf_names: set[str] = set()
        self.products: dict[str, tuple[SmtLinearTerm, SmtLinearTerm]] = {}
        self.choices: dict[str, _Choice] = {}
        # Each name stands for `0 relation term`, or for a formula over other names.
        self.atoms: dict[str, tuple[str, SmtLinearTerm]] = {}
        self.formulas: dict[str, SExpression] = {}
        # The assertions, other than those that define `choices`.
        self.facts: list[SExpression] = []
        self.magnitudes: dict[str, fmpq] = {}
        self._names: dict[object, str] = {}
        self._cube_solver = CubeSolver(timeout)
        self._model: SkeletonModel | None = None

    def add_assertion(self, formula: str) -> None:
        super().add_assertion(formula)
        self.facts.append(parse_s_expression(formula))

    def _name_formula(self, formula: str) -> str:
        if formula not in self._names:
            self._names[formula] = f"b{len(self._names)}"
            self.commands.append(f"(define-fun {self._names[formula]} () Bool {formula})")
        return self._names[formula]

    def _bind_long_formula(self, formula: str) -> str:
        if not formula.startswith("("):
            return formula
        name = self._name_formula(formula)
        self.formulas[name] = parse_s_expression(formula)
        return name

    def format_relation(self, relation: str, low: SmtLinearTerm, high: SmtLinearTerm) -> str:
        difference = self.promote_error(high - low)
        if difference.is_constant:
            return super().format_relation(relation, ZERO, difference)
        if not all(map(is_integer_variable, difference.coefficients)):
            formula = super().format_relation(relation, ZERO, difference)
        else:
            difference = difference.scale_by(
                1 / compute_rational_gcd(difference.coefficients.values())
            )
            if relation == "=" and difference.constant.q != 1:
                return FALSE
            if relation != "=":
                constant = round_constant(relation, difference.constant)
                relation, difference = "<=", SmtLinearTerm(difference.coefficients, constant)
            formula = f"({relation} 0 {_format_integer_term(difference)})"
        name = self._name_formula(formula)
        self.atoms[name] = relation, difference
        return name

    def assert_bounds(
        self, a: SmtLinearTerm, low: fmpq | float | None, high: fmpq | float | None
    ) -> None:
        a = self.promote_error(a)
        bounds = []
        for sign, bound in ((1, low), (-1, high)):
            if bound is not None and not (isinstance(bound, float) and abs(bound) == float("inf")):
                bounds.append(abs(to_exact(bound)))
                slack = (a - make_constant(bound)).scale_by(sign)
                self.add_assertion(self.format_relation("<=", ZERO, slack))
        if len(bounds) == 2 and list(a.coefficients.values()) == [1] and a.constant == 0:
            (name,) = a.coefficients
            self.magnitudes[name] = min(max(bounds), self.magnitudes.get(name, max(bounds)))

    def bind_variable(self, a: SmtLinearTerm) -> SmtLinearTerm:
        """A new variable would hide that `a` is an integer, and the queries here are small."""
        return self.promote_error(a)

    def encode_ite[Value: (SmtLinearTerm, str)](self, condition: str, a: Value, b: Value) -> Value:
        if isinstance(a, str) or condition in (TRUE, FALSE):
            return super().encode_ite(condition, a, b)
        a, b = self.promote_error(a), self.promote_error(b)
        result = self.declare_number(is_integer=_is_integer(a) and _is_integer(b))
        (name,) = result.coefficients
        self.choices[name] = _Choice(condition, a, b)
        equalities = [self.format_relation("=", result, branch) for branch in (a, b)]
        super().add_assertion(f"(ite {condition} {' '.join(equalities)})")
        return result

    def _encode_extremum(
        self, a: SmtLinearTerm, b: SmtLinearTerm, is_maximum: bool
    ) -> SmtLinearTerm:
        a, b = self.promote_error(a), self.promote_error(b)
        return self.encode_ite(
            self.format_relation("<=", a, b), *((b, a) if is_maximum else (a, b))
        )

    def _encode_product(self, a: SmtLinearTerm, b: SmtLinearTerm) -> SmtLinearTerm:
        if a.is_constant or b.is_constant:
            return super()._encode_product(a, b)
        a, b = self.promote_error(a), self.promote_error(b)
        key = frozenset((_get_key(a), _get_key(b)))
        if key not in self._names:
            name = self._names[key] = self.declare_variable("Real")
            self.products[name] = a, b
        return SmtLinearTerm({self._names[key]: fmpq(1)})

    def multiply_terms(self, a: SmtLinearTerm, b: SmtLinearTerm) -> SmtLinearTerm:
        return self._encode_product(a, b)

    def encode_rounding(
        self, a: SmtLinearTerm, magnitude: float, is_precise: bool
    ) -> SmtLinearTerm:
        """Use a relative error only where `a` is large: it is one more variable in each cube."""
        if is_precise or magnitude <= ABSOLUTE_ERROR_LIMIT:
            return super().encode_rounding(a, magnitude, is_precise)
        a, limit = self.promote_error(a), make_constant(ABSOLUTE_ERROR_LIMIT)
        is_small = format_and(self.format_relation("<=", side, limit) for side in (a, -a))
        if_small = super().encode_rounding(a, ABSOLUTE_ERROR_LIMIT, is_precise)
        return self.encode_ite(
            is_small, if_small, super().encode_rounding(a, magnitude, is_precise)
        )

    def _encode_mod(self, a: SmtLinearTerm, b: SmtLinearTerm) -> SmtLinearTerm:
        """The range of a remainder does not follow by linear arithmetic, so it is asserted."""
        b = self.promote_error(b)
        result = super()._encode_mod(a, b)
        relation = self.format_relation
        for divisor, remainder in ((b, result), (-b, -result)):
            is_in_range = [relation("<=", ZERO, remainder), relation("<", remainder, divisor)]
            self.add_assertion(format_or([relation("<=", divisor, ZERO), format_and(is_in_range)]))
        return result

    def check_formula(self, formula: str) -> SatResult:
        """Check `formula` with the assertions. The conflict clauses are kept for later queries."""
        while True:
            self.commands += ["(push)", f"(assert {formula})"]
            result = self.check_sat()
            self._model = self._read_model() if result is SatResult.SAT else None
            self.commands.append("(pop)")
            if self._model is None or not self.products:
                return result
            result, core = self._model.check_cube(parse_s_expression(formula), self._cube_solver)
            if result is not SatResult.UNSAT:
                return result
            premises = dict.fromkeys(premise for item in core for premise in item.premises)
            super().add_assertion(format_not(format_and(premises)))

    def _read_model(self) -> SkeletonModel:
        booleans = [name for name, sort in self.variables if sort == "Bool"]
        numbers = [
            f"(to_real {name})" if sort == "Int" else name
            for name, sort in self.variables
            if sort != "Bool"
        ]
        values = super().get_numeric_values([SmtLinearTerm({name: fmpq(1)}) for name in numbers])
        truths = dict(zip(booleans, self.get_boolean_values(booleans), strict=True))
        return SkeletonModel(self, dict(zip(numbers, values, strict=True)), truths)

    def get_model(self) -> SkeletonModel | None:
        """The skeleton's model in the last query. Terms that were encoded later have no value."""
        return self._model

    def get_numeric_values(self, terms: Sequence[SmtLinearTerm]) -> list[ExactNumber]:
        """Return the values at the solution of the last cube, which may be spurious."""
        assert self._model
        return list(map(self._model.evaluate_solution, terms))
