"""Values as SMT-LIB terms. Every term that reaches a solver is built here.

Numbers are linear terms over the solver's variables, so that a leaf of a decision tree is one
constraint. Booleans are formula strings. Variable names are generated: no user text is emitted.
Operators are total, as in `intervals`.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from flint import fmpq

from progverify.domains.exact import ExactNumber, to_exact
from progverify.domains.intervals import FLOAT64_MIN_SUBNORMAL

# A longer linear term is bound to a variable, so that building a sum does not take quadratic time.
MAX_TERMS = 48
# Above this magnitude, half an ulp of the largest value is too coarse a bound for small values.
ABSOLUTE_ERROR_LIMIT = 2.0**20
TRUE, FALSE = "true", "false"
_ZERO, _ONE, _HALF = fmpq(0), fmpq(1), fmpq(1, 2)


@dataclass(frozen=True, slots=True)
class SmtLinearTerm:
    """constant + sum of coefficient*variable +/- `error_bound`."""

    coefficients: dict[str, fmpq]
    constant: fmpq = _ZERO
    error_bound: fmpq = _ZERO

    @property
    def is_constant(self) -> bool:
        return not self.coefficients and self.error_bound == 0

    def scale_by(self, factor: fmpq | int) -> SmtLinearTerm:
        coefficients = (
            {name: factor * coefficient for name, coefficient in self.coefficients.items()}
            if factor
            else {}
        )
        return SmtLinearTerm(coefficients, factor * self.constant, abs(factor) * self.error_bound)

    def __add__(self, other: SmtLinearTerm) -> SmtLinearTerm:
        coefficients = dict(self.coefficients)
        for name, coefficient in other.coefficients.items():
            if total := coefficients.pop(name, _ZERO) + coefficient:
                coefficients[name] = total
        return SmtLinearTerm(
            coefficients, self.constant + other.constant, self.error_bound + other.error_bound
        )

    def __neg__(self) -> SmtLinearTerm:
        return self.scale_by(-_ONE)

    def __sub__(self, other: SmtLinearTerm) -> SmtLinearTerm:
        return self + -other


SmtValue = SmtLinearTerm | str


def make_constant(value: float | ExactNumber) -> SmtLinearTerm:
    return SmtLinearTerm({}, to_exact(value))


def format_numeral(value: fmpq) -> str:
    text = f"{abs(value.p)}.0" if value.q == 1 else f"(/ {abs(value.p)}.0 {value.q}.0)"
    return f"(- {text})" if value < 0 else text


def format_not(a: str) -> str:
    return {TRUE: FALSE, FALSE: TRUE}.get(a) or f"(not {a})"


def _format_connective(connective: str, parts: Iterable[str], identity: str) -> str:
    operands = [part for part in parts if part != identity]
    if format_not(identity) in operands:
        return format_not(identity)
    if not operands:
        return identity
    if len(operands) == 1:
        return operands[0]
    return f"({connective} {' '.join(operands)})"


def format_and(parts: Iterable[str]) -> str:
    return _format_connective("and", parts, TRUE)


def format_or(parts: Iterable[str]) -> str:
    return _format_connective("or", parts, FALSE)


class SmtTermBuilder:
    """The SMT-LIB operators. They append declarations and assertions to `commands`."""

    def __init__(self) -> None:
        self.commands: list[str] = []
        self.variables: list[tuple[str, str]] = []
        # `high - low` for each inequality `low < high` or `low <= high`.
        self.inequality_margins: list[SmtLinearTerm] = []
        self.is_nonlinear = False
        # Whether some variable over-approximates the value that it encodes.
        self.is_approximate = False
        self._variable_count = 0

    def declare_variable(self, sort: str) -> str:
        self._variable_count += 1
        name = f"v{self._variable_count}"
        self.variables.append((name, sort))
        self.commands.append(f"(declare-const {name} {sort})")
        return name

    def add_assertion(self, formula: str) -> None:
        if formula != TRUE:
            self.commands.append(f"(assert {formula})")

    def assert_not_exists(self, build_formula: Callable[[], str]) -> None:
        """Assert that `build_formula()` is false for all values of the variables it declares."""
        first_command = len(self.commands)
        first_variable = len(self.variables)
        formula = build_formula()
        inner_commands = self.commands[first_command:]
        del self.commands[first_command:]
        assertions = [
            command[len("(assert ") : -1]
            for command in inner_commands
            if command.startswith("(assert ")
        ]
        binders = " ".join(f"({name} {sort})" for name, sort in self.variables[first_variable:])
        body = format_not(format_and([*assertions, formula]))
        self.add_assertion(f"(forall ({binders}) {body})" if binders else body)

    def declare_number(self, is_integer: bool = False) -> SmtLinearTerm:
        name = self.declare_variable("Int" if is_integer else "Real")
        return SmtLinearTerm({f"(to_real {name})" if is_integer else name: _ONE})

    def assert_bounds(
        self, a: SmtLinearTerm, low: fmpq | float | None, high: fmpq | float | None
    ) -> None:
        """Assert `low <= a <= high`. A bound that is None or infinite is omitted."""
        text = self.format_term(a)
        for relation, bound in ((">=", low), ("<=", high)):
            if bound is not None and not (isinstance(bound, float) and math.isinf(bound)):
                self.add_assertion(f"({relation} {text} {format_numeral(to_exact(bound))})")

    def promote_error(self, a: SmtLinearTerm) -> SmtLinearTerm:
        """Replace the error bound of `a` with a variable, so that all uses have the same error."""
        if a.error_bound == 0:
            return a
        error = self.declare_number()
        self.assert_bounds(error, -a.error_bound, a.error_bound)
        return SmtLinearTerm(a.coefficients | error.coefficients, a.constant)

    def bind_variable(self, a: SmtLinearTerm) -> SmtLinearTerm:
        """Return `a` as a term with at most one variable and no error bound."""
        if a.error_bound == 0 and len(a.coefficients) <= 1:
            return a
        variable = self.declare_number()
        self.assert_bounds(
            variable - SmtLinearTerm(a.coefficients),
            a.constant - a.error_bound,
            a.constant + a.error_bound,
        )
        return variable

    def format_term(self, a: SmtLinearTerm) -> str:
        a = self.promote_error(a)
        summands = [
            name if coefficient == 1 else f"(* {format_numeral(coefficient)} {name})"
            for name, coefficient in a.coefficients.items()
        ]
        if a.constant or not summands:
            summands.append(format_numeral(a.constant))
        return summands[0] if len(summands) == 1 else f"(+ {' '.join(summands)})"

    def format_relation(self, relation: str, low: SmtLinearTerm, high: SmtLinearTerm) -> str:
        """`low < high`, `low <= high` or `low = high`."""
        difference = self.promote_error(high - low)
        if difference.is_constant:
            holds = {
                "<": difference.constant > 0,
                "<=": difference.constant >= 0,
                "=": difference.constant == 0,
            }[relation]
            return TRUE if holds else FALSE
        variable_part = self.format_term(SmtLinearTerm(difference.coefficients))
        return f"({relation} {format_numeral(-difference.constant)} {variable_part})"

    def _encode_comparison(self, relation: str, low: SmtLinearTerm, high: SmtLinearTerm) -> str:
        difference = self.promote_error(high - low)
        if relation != "=" and not difference.is_constant:
            self.inequality_margins.append(difference)
        return self._bind_long_formula(self.format_relation(relation, make_constant(0), difference))

    def _bind_long_formula(self, formula: str) -> str:
        """Return `formula` or, if it is long, a variable equal to it, so that uses share it."""
        if len(formula) < 400:
            return formula
        name = self.declare_variable("Bool")
        self.add_assertion(f"(= {name} {formula})")
        return name

    def encode_ite[Value: (SmtLinearTerm, str)](self, condition: str, a: Value, b: Value) -> Value:
        if condition in (TRUE, FALSE):
            return a if condition == TRUE else b
        if isinstance(a, str):
            return self._bind_long_formula(f"(ite {condition} {a} {b})")
        result = self.declare_number()
        result_text, a_text, b_text = map(self.format_term, (result, a, b))
        self.add_assertion(f"(= {result_text} (ite {condition} {a_text} {b_text}))")
        return result

    def _encode_extremum(
        self, a: SmtLinearTerm, b: SmtLinearTerm, is_maximum: bool
    ) -> SmtLinearTerm:
        """Encode as two bounds, one of them attained, so the solver seldom needs a case split."""
        a, b = self.promote_error(a), self.promote_error(b)
        if (b - a).is_constant:
            is_ordered = self.format_relation("<=", a, b)
            if is_maximum:
                return self.encode_ite(is_ordered, b, a)
            return self.encode_ite(is_ordered, a, b)
        result = self.declare_number()
        pairs = [(operand, result) if is_maximum else (result, operand) for operand in (a, b)]
        for low, high in pairs:
            self.add_assertion(self.format_relation("<=", low, high))
        self.add_assertion(
            format_or([self.format_relation("<=", high, low) for low, high in pairs])
        )
        return result

    def _encode_product(self, a: SmtLinearTerm, b: SmtLinearTerm) -> SmtLinearTerm:
        for factor, other in ((a, b), (b, a)):
            if factor.is_constant:
                return other.scale_by(factor.constant)
        self.is_nonlinear = True
        result = self.declare_number()
        self.add_assertion(
            f"(= {self.format_term(result)} (* {self.format_term(a)} {self.format_term(b)}))"
        )
        return result

    def _encode_quotient(self, a: SmtLinearTerm, b: SmtLinearTerm) -> SmtLinearTerm:
        if b.is_constant:
            return a.scale_by(1 / b.constant if b.constant else _ZERO)
        b = self.promote_error(b)
        result = self.declare_number()
        is_divisor_zero, is_result_zero = (
            self.format_relation("=", term, make_constant(0)) for term in (b, result)
        )
        is_quotient = self.format_relation("=", self._encode_product(result, b), a)
        self.add_assertion(f"(ite {is_divisor_zero} {is_result_zero} {is_quotient})")
        return result

    def _encode_floor(self, a: SmtLinearTerm) -> SmtLinearTerm:
        a = self.promote_error(a)
        result = self.declare_number(is_integer=True)
        self.add_assertion(self.format_relation("<=", result, a))
        self.add_assertion(self.format_relation("<", a, result + make_constant(1)))
        return result

    def _encode_round(self, a: SmtLinearTerm) -> SmtLinearTerm:
        """Round to the nearest integer, ties to even."""
        shifted = self.promote_error(a) + make_constant(_HALF)
        half_up = self._encode_floor(shifted)
        is_odd = format_not(
            self.format_relation(
                "=", self._encode_floor(half_up.scale_by(_HALF)).scale_by(2), half_up
            )
        )
        return self.encode_ite(
            format_and([self.format_relation("=", half_up, shifted), is_odd]),
            half_up - make_constant(1),
            half_up,
        )

    def _encode_mod(self, a: SmtLinearTerm, b: SmtLinearTerm) -> SmtLinearTerm:
        a, b = self.promote_error(a), self.promote_error(b)
        remainder = a - self._encode_product(b, self._encode_floor(self._encode_quotient(a, b)))
        return self.encode_ite(
            self.format_relation("=", b, make_constant(0)), make_constant(0), remainder
        )

    def _encode_sqrt(self, a: SmtLinearTerm) -> SmtLinearTerm:
        root = self.declare_number()
        self.assert_bounds(root, 0, None)
        radicand = self._encode_extremum(a, make_constant(0), is_maximum=True)
        self.add_assertion(self.format_relation("=", self._encode_product(root, root), radicand))
        return root

    def _encode_sign(self, a: SmtLinearTerm) -> SmtLinearTerm:
        a = self.promote_error(a)
        zero = make_constant(0)
        non_positive_sign = self.encode_ite(
            self._encode_comparison("<", a, zero), make_constant(-1), zero
        )
        return self.encode_ite(
            self._encode_comparison("<", zero, a), make_constant(1), non_positive_sign
        )

    def encode_relative_error(
        self, a: SmtLinearTerm, relative: fmpq, absolute: fmpq
    ) -> SmtLinearTerm:
        """A value within `relative*|a| + absolute` of `a`, and not of the opposite sign."""
        self.is_approximate = True
        a = self.bind_variable(a)
        result = self.declare_number()
        absolute_error = make_constant(absolute)
        scaled_down, scaled_up = a.scale_by(1 - relative), a.scale_by(1 + relative)
        for sign, low, high in ((_ONE, scaled_down, scaled_up), (-_ONE, scaled_up, scaled_down)):
            is_within_error = format_and(
                [
                    self.format_relation("<=", low - absolute_error, result),
                    self.format_relation("<=", result, high + absolute_error),
                    self.format_relation("<=", make_constant(0), result.scale_by(sign)),
                ]
            )
            has_sign = self.format_relation("<=", make_constant(0), a.scale_by(sign))
            self.add_assertion(f"(=> {has_sign} {is_within_error})")
        return result

    def encode_rounding(
        self, a: SmtLinearTerm, magnitude: float, is_precise: bool
    ) -> SmtLinearTerm:
        """Enclose the float64 nearest to `a`, given that it is within +/- `magnitude`."""
        self.is_approximate = True
        if is_precise or not magnitude <= ABSOLUTE_ERROR_LIMIT:
            # The exact bound on underflow error is a long numeral, which slows the solver.
            return self.encode_relative_error(
                a, fmpq(1, 2**53), to_exact(FLOAT64_MIN_SUBNORMAL if is_precise else 2.0**-80)
            )
        return SmtLinearTerm(
            a.coefficients,
            a.constant,
            a.error_bound + to_exact(max(math.ulp(magnitude) / 2, FLOAT64_MIN_SUBNORMAL)),
        )

    def apply_operator(
        self, operator: str, a: Any = None, b: Any = None, c: Any = None
    ) -> SmtValue | None:
        """Encode the exact result of `operator`, or return None if the logic cannot express it.

        Each of `a`, `b` and `c` is a `SmtLinearTerm`, a formula or None, according to `operator`.
        """
        result: SmtValue
        match operator:
            case "add" | "sub":
                result = a + b if operator == "add" else a - b
                return (
                    self.bind_variable(result) if len(result.coefficients) > MAX_TERMS else result
                )
            case "mul":
                return self._encode_product(a, b)
            case "read":
                result = a
            case "neg":
                result = -a
            case "lt" | "le" | "eq":
                return self._encode_comparison({"lt": "<", "le": "<=", "eq": "="}[operator], a, b)
            case "and":
                return self._bind_long_formula(format_and([a, b]))
            case "or":
                return self._bind_long_formula(format_or([a, b]))
            case "not":
                return format_not(a)
            case "iff":
                return self._bind_long_formula(f"(= {a} {b})")
            case "ite":
                result = self.encode_ite(a, b, c)
            case "abs":
                a = self.promote_error(a)
                result = self._encode_extremum(a, -a, is_maximum=True)
            case "min" | "max":
                result = self._encode_extremum(a, b, is_maximum=operator == "max")
            case "square":
                a = self.promote_error(a)
                return self._encode_product(a, a)
            case "div":
                return self._encode_quotient(a, b)
            case "sign":
                result = self._encode_sign(a)
            case "floor":
                return self._encode_floor(a)
            case "round":
                result = self._encode_round(a)
            case "mod":
                result = self._encode_mod(a, b)
            case "sqrt":
                return self._encode_sqrt(a)
            case "float32":
                return self.encode_relative_error(a, fmpq(1, 2**24), fmpq(1, 2**150))
            case _:
                return None
        return result
