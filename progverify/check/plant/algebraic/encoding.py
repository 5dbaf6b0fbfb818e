"""The encoding of a transition system for a `PolynomialSolver`, with lemmas about its calls."""

import math
from collections.abc import Callable, Mapping

from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.plant.algebraic.flows import evaluate_series, get_polynomial_flow
from progverify.check.plant.algebraic.polynomial_solver import ZERO, PolynomialSolver
from progverify.check.plant.rounding_lemmas import build_interval_lemma
from progverify.check.plant.smt_encoding import (
    ApproximatedCall,
    EncodedValue,
    EncodingOrigin,
    SmtEncoding,
    TermAtStep,
)
from progverify.check.smt_solver import SatResult
from progverify.domains.exact import (
    EXACT,
    ExactNumber,
    approximate_float,
    get_rational_bounds,
    to_exact,
    use_precision,
)
from progverify.domains.smtlib import (
    FALSE,
    SmtLinearTerm,
    format_and,
    format_not,
    format_or,
    make_constant,
)
from progverify.model.plant.interval_analysis import TermBounds
from progverify.model.plant.transition_system import TransitionSystem
from progverify.model.terms import Term
from progverify.syntax.typed import Choice

# A query is repeated with tighter bounds on `sin`, `exp` and the like at most this many times.
MAX_LEMMA_ROUNDS = 100
# A tangent has its numbers rounded to this, and is added only for a value that is this wrong.
_TANGENT_QUANTUM, _TANGENT_BITS, _MIN_TANGENT_DISTANCE = fmpq(1, 2**24), 64, 1e-4
ONE = make_constant(1)


class PolynomialEncoding(SmtEncoding):
    """Use `check_formula` instead of `open_scope`."""

    solver: PolynomialSolver
    solver_type = PolynomialSolver
    records_calls = True

    def __init__(
        self,
        system: TransitionSystem,
        origin: EncodingOrigin,
        get_bounds: Callable[[int], TermBounds],
        timeout: float | None,
    ) -> None:
        super().__init__(system, origin, get_bounds, timeout=timeout)
        self._polynomial_flow = get_polynomial_flow(system)
        # For each step, the arbitrary time in its period.
        self._elapsed_times: dict[int, SmtLinearTerm] = {}
        self._trigonometric_values: dict[object, SmtLinearTerm] = {}

    def encode_trigonometric(self, operator: str, argument: SmtLinearTerm) -> SmtLinearTerm:
        """The exact `sin` or `cos`. Equal arguments share a variable, so equal products cancel."""
        argument = self.solver.promote_error(argument)
        key = operator, frozenset(argument.coefficients.items()), argument.constant
        if key not in self._trigonometric_values:
            result = self._trigonometric_values[key] = self.solver.declare_number()
            self.solver.assert_bounds(result, -1.0, 1.0)
            if argument == ZERO:
                value = float(operator == "cos")
                self.solver.assert_bounds(result, value, value)
            self.approximations.append(ApproximatedCall(operator, False, (argument,), result))
        return self._trigonometric_values[key]

    def _encode_operation(
        self, term: Term, step: int, arguments: list[EncodedValue]
    ) -> EncodedValue:
        if term.operator in ("sin", "cos") and not term.is_rounded:
            return self.encode_trigonometric(term.operator, arguments[0])
        return super()._encode_operation(term, step, arguments)

    def _get_dependencies(self, key: TermAtStep) -> list[TermAtStep]:
        term, step = key
        if term.operator == "flow" and self._polynomial_flow:
            return [(argument, step) for argument in term.arguments]
        return super()._get_dependencies(key)

    def _compute_value(self, key: TermAtStep) -> EncodedValue:
        term, step = key
        if term.operator != "flow" or not (flow := self._polynomial_flow):
            return super()._compute_value(key)
        kind, index = term.value
        if kind == "escapes":
            return FALSE
        period = flow.taylor.period.value
        if kind == "during" and step not in self._elapsed_times:
            self._elapsed_times[step] = self.solver.declare_number()
            self.solver.assert_bounds(self._elapsed_times[step], 0.0, period)
        time = self._elapsed_times[step] if kind == "during" else make_constant(period)
        arguments = [self.encoded_terms[argument, step] for argument in term.arguments]
        result = ZERO
        for coefficient in reversed(evaluate_series(flow, index, arguments, self._encode_exact)):
            result = self.solver.multiply_terms(result, time) + coefficient
        return self.solver.promote_error(result)

    def _encode_exact(self, term: Term, values: dict[Term, EncodedValue]) -> EncodedValue:
        arguments = [values[argument] for argument in term.arguments]
        if term.operator == "const":
            return str(term.value).lower() if term.sort == "bool" else make_constant(term.value)
        if term.operator == "dot":
            pairs = zip(arguments, map(to_exact, term.value), strict=True)
            return sum((argument.scale_by(weight) for argument, weight in pairs), ZERO)
        return self.solver.apply_operator(term.operator, *arguments)

    def fix_choices(
        self, choices: Mapping[Term, Choice], values: Mapping[str, ExactNumber], step: int
    ) -> None:
        """Give each of `choices` its entry of `values` at `step`, before any of them is encoded."""
        for term, choice in choices.items():
            value = values[choice.symbol.name]
            self.encoded_terms[term, step] = (
                str(value != 0).lower() if term.sort == "bool" else make_constant(value)
            )

    def encode_number(self, term: Term, step: int) -> SmtLinearTerm:
        value = self.encode_term(term, step)
        if isinstance(value, str):
            return self.solver.encode_ite(value, ONE, ZERO)
        return self.solver.promote_error(value)

    def declare_free_variable(self, term: Term, step: int) -> EncodedValue:
        value = super().declare_free_variable(term, step)
        if not isinstance(value, str):
            self.solver.leaf_names.update(value.coefficients)
        return value

    def _build_tangent_lemma(self, call: ApproximatedCall) -> str | None:
        """Bound a sine or cosine by its tangent, near enough to the model to exclude its value.

        Within r of the point of tangency the error is at most r^2/2, as |sin''| and |cos''| <= 1.
        """
        solver = self.solver
        (argument,) = call.arguments
        model_result, model_argument = solver.get_numeric_values([call.result, argument])
        center = (model_argument / _TANGENT_QUANTUM).floor() * _TANGENT_QUANTUM
        with use_precision(_TANGENT_BITS + center.height_bits()):
            bounds = [get_rational_bounds(EXACT.operators[name](center)) for name in ("sin", "cos")]
        assert all(high - low <= _TANGENT_QUANTUM for low, high in bounds)
        # Each is within 2 quanta of the true value.
        sine, cosine = ((low / _TANGENT_QUANTUM).floor() * _TANGENT_QUANTUM for low, _ in bounds)
        value, slope = (sine, cosine) if call.operator == "sin" else (cosine, -sine)
        distance = approximate_float(min(abs(model_result - value), fmpq(1)))
        if distance < _MIN_TANGENT_DISTANCE:
            return None
        radius = fmpq(int(256 * math.sqrt(distance)), 256)
        error = radius**2 / 2 + 2 * _TANGENT_QUANTUM * (1 + radius)
        offset = argument - make_constant(center)
        deviation = call.result - make_constant(value) - offset.scale_by(slope)
        is_near, is_within_error = (
            format_and(
                solver.format_relation("<=", side, make_constant(limit)) for side in (term, -term)
            )
            for term, limit in ((offset, radius), (deviation, error))
        )
        return format_or([format_not(is_near), is_within_error])

    def _build_call_lemmas(self, formula: str) -> list[str]:
        model = self.solver.get_model()
        names = model.list_relevant_variables(formula) if model and self.approximations else ()
        lemmas = [
            self._build_tangent_lemma(call)
            if call.operator in ("sin", "cos") and not call.is_rounded
            else build_interval_lemma(self, call)
            for call in self.approximations
            if not call.result.coefficients.keys().isdisjoint(names)
        ]
        return list(filter(None, lemmas))

    def check_formula(self, formula: str, max_rounds: int = MAX_LEMMA_ROUNDS) -> SatResult:
        """Check `formula`. Up to `max_rounds` times, add bounds on calls that a model violates."""
        while (result := self.solver.check_formula(formula)) is SatResult.SAT and max_rounds:
            if not (lemmas := self._build_call_lemmas(formula)):
                break
            for lemma in lemmas:
                self.solver.add_assertion(lemma)
            max_rounds -= 1
        return result

    def require_unsat(self, formula: str, event: str) -> None:
        if self.check_formula(formula) is not SatResult.UNSAT:
            raise EvidenceRejectedError(f"the solver could not rule out {event}")
