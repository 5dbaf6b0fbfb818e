"""The SMT encoding of a transition system, unrolled lazily over the steps of a run.

The encoding over-approximates: every real run satisfies its constraints, so UNSAT is sound.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from progverify.check.evidence import PlantChoices
from progverify.check.smt_solver import SmtSolver
from progverify.domains import smtlib
from progverify.domains.exact import ExactNumber, get_rational_bounds, to_exact
from progverify.domains.smtlib import SmtLinearTerm, SmtValue
from progverify.model.plant.interval_analysis import TermBounds
from progverify.model.plant.transition_system import TransitionSystem
from progverify.model.terms import Term, evaluate_memoized
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.typed import Choice

TermAtStep = tuple[Term, int]
# An SMT-LIB formula (`str`) if the term's sort is "bool", and an `SmtLinearTerm` otherwise.
EncodedValue = Any


class EncodingOrigin(Enum):
    """What the encoding's step 0 is."""

    # The first step of a run.
    INITIAL_STATE = auto()
    # Any step: the state is arbitrary within its bounds.
    ARBITRARY_STATE = auto()
    # Any step of an open loop, whose history is computed from inputs at negative steps. A run is
    # extended backwards by repeating its first step, which matches the semantics of `prev`.
    INPUT_WINDOW = auto()


@dataclass(frozen=True)
class ApproximatedCall:
    """`result` stands for `operator` applied to `arguments`; the solver knows only bounds on it."""

    operator: str
    is_rounded: bool
    arguments: tuple[SmtLinearTerm, ...]
    result: SmtLinearTerm


class SmtEncoding:
    solver_type: type[SmtSolver] = SmtSolver
    # Whether `approximations` are recorded without `exact_rounding` too.
    records_calls = False

    def __init__(
        self,
        system: TransitionSystem,
        origin: EncodingOrigin,
        get_bounds: Callable[[int], TermBounds],
        exact_rounding: bool = False,
        timeout: float | None = None,
    ) -> None:
        """`get_bounds(step)` must hold at that step of every run that the encoding covers."""
        self.system = system
        self.origin = origin
        self.solver = self.solver_type(timeout)
        self.exact_rounding = exact_rounding
        self.encoded_terms: dict[TermAtStep, EncodedValue] = {}
        # Recorded only if `exact_rounding`: pairs (exact, nearest float64), and approximated calls.
        self.roundings: list[tuple[SmtLinearTerm, SmtLinearTerm]] = []
        self.approximations: list[ApproximatedCall] = []
        self._get_bounds = get_bounds
        # The entries of `encoded_terms` that were overwritten, each with its previous value.
        self._undo_log: list[tuple[TermAtStep, EncodedValue]] = []

    def encode_term(self, term: Term, step: int) -> EncodedValue:
        """Return an `SmtLinearTerm` for a numeric `term`, or a formula for a boolean one."""
        return evaluate_memoized(
            (term, step), self.encoded_terms, self._get_dependencies, self._compute_value
        )

    def add_assertion(self, term: Term, step: int, polarity: bool = True) -> None:
        formula = self.encode_term(term, step)
        self.solver.add_assertion(formula if polarity else smtlib.format_not(formula))

    @contextmanager
    def open_scope(self) -> Iterator[None]:
        """Push a solver scope. On exit, discard its terms and assertions, unless it raises."""
        solver = self.solver
        lists: list[list[Any]] = [
            self.roundings,
            self.approximations,
            solver.inequality_margins,
            solver.variables,
            self._undo_log,
        ]
        lengths = [len(items) for items in lists]
        term_count = len(self.encoded_terms)
        was_nonlinear = solver.is_nonlinear
        solver.commands.append("(push)")
        yield
        solver.commands.append("(pop)")
        solver.is_nonlinear = was_nonlinear
        self.encoded_terms.update(reversed(self._undo_log[lengths[-1] :]))
        for items, length in zip(lists, lengths, strict=True):
            del items[length:]
        while len(self.encoded_terms) > term_count:
            self.encoded_terms.popitem()

    def _resolve_alias(self, term: Term, step: int) -> TermAtStep | None:
        """Return the term and step that define a register or a `prev`, or None if it is free."""
        system, origin = self.system, self.origin
        if term.operator == "prev":
            signal, steps = term.value
            if origin is EncodingOrigin.INITIAL_STATE:
                return signal, max(step - steps, 0)
            if origin is EncodingOrigin.INPUT_WINDOW or step >= steps:
                return signal, step - steps
            return (system.terms.make_prev(signal, steps - step), 0) if step else None
        register = system.registers.get(term)
        if register is None or (term is system.clock and origin is EncodingOrigin.INPUT_WINDOW):
            return None
        if step:
            return (term, 0) if term in system.params else (register.next_value, step - 1)
        is_derived = isinstance(register.initial_value, Term) and (
            origin is EncodingOrigin.INITIAL_STATE or term in system.params
        )
        return (register.initial_value, 0) if is_derived else None  # type: ignore[return-value]

    def _get_dependencies(self, key: TermAtStep) -> list[TermAtStep]:
        term, step = key
        arguments = term.arguments
        if term.operator == "flow":
            return []
        if not arguments:
            return [alias] if (alias := self._resolve_alias(term, step)) else []
        if term.operator == "after":
            return [(arguments[1], step)]
        if term.operator in ("ite", "and", "or"):
            guard = self.encoded_terms.get((arguments[0], step))
            if guard is None:
                return [(arguments[0], step)]
            if guard == {"and": smtlib.FALSE, "or": smtlib.TRUE}.get(term.operator):
                return []
            if term.operator == "ite" and guard in (smtlib.TRUE, smtlib.FALSE):
                return [(arguments[1 if guard == smtlib.TRUE else 2], step)]
        return [(argument, step) for argument in arguments]

    def _compute_value(self, key: TermAtStep) -> SmtValue:
        term, step = key
        solver, operator = self.solver, term.operator
        if operator == "const":
            return (
                str(term.value).lower() if term.sort == "bool" else smtlib.make_constant(term.value)
            )
        if operator in ("var", "prev"):
            return self._encode_leaf(term, step)
        if operator == "flow":
            solver.is_approximate = True
            return self.declare_free_variable(term, step)
        arguments = [
            self.encoded_terms.get((argument, step), smtlib.FALSE) for argument in term.arguments
        ]
        result = (
            arguments[1] if operator == "after" else self._encode_operation(term, step, arguments)
        )
        # Every use of a value must see the same rounding error.
        return (
            solver.promote_error(result)
            if term.use_count > 1 and isinstance(result, SmtLinearTerm)
            else result
        )

    def _encode_operation(self, term: Term, step: int, arguments: list[EncodedValue]) -> SmtValue:
        solver = self.solver
        if term.operator == "dot":
            return self._encode_dot(term, self._get_bounds(step), arguments)
        result = solver.apply_operator(term.operator, *arguments)
        if isinstance(result, str):
            return result
        if result is None or term.operator == "float32":
            solver.is_approximate = True
            result = result or solver.declare_number()
            solver.assert_bounds(result, *self._get_bounds(step).get_endpoints(term))
            if self.exact_rounding or self.records_calls:
                bound_arguments = tuple(solver.bind_variable(argument) for argument in arguments)
                self.approximations.append(
                    ApproximatedCall(term.operator, term.is_rounded, bound_arguments, result)
                )
            return result
        return (
            self._encode_rounding(term, result, self._get_bounds(step))
            if term.is_rounded
            else result
        )

    def _encode_dot(
        self, term: Term, ranges: TermBounds, arguments: list[SmtLinearTerm]
    ) -> SmtLinearTerm:
        """Rounding is monotone, so the same float64 operations on magnitudes bound each result."""
        total: EncodedValue = None
        total_magnitude = 0.0
        for weight, element, value in zip(term.value, term.arguments, arguments, strict=True):
            if weight == 0:
                continue
            product = value.scale_by(to_exact(weight))
            if term.is_rounded:
                magnitude = abs(weight) * ranges.get_magnitude(element)
                total_magnitude += magnitude
                if abs(weight) != 1:
                    product = self._encode_intermediate_rounding(product, magnitude)
            if total is None:
                total = product
                continue
            total = self.solver.apply_operator("add", total, product)
            if term.is_rounded:
                total = self._encode_intermediate_rounding(total, total_magnitude)
        return total or smtlib.make_constant(0)

    def _encode_intermediate_rounding(
        self, value: SmtLinearTerm, magnitude: float
    ) -> SmtLinearTerm:
        if not self.exact_rounding:
            return self.solver.encode_rounding(value, magnitude, is_precise=False)
        value = self.solver.bind_variable(value)
        result = self.solver.encode_rounding(value, magnitude, is_precise=True)
        self.roundings.append((value, result))
        return result

    def _encode_rounding(
        self, term: Term, value: SmtLinearTerm, ranges: TermBounds
    ) -> EncodedValue:
        solver, magnitude = self.solver, ranges.get_magnitude(term)
        if term.sort == "int" and magnitude < MAX_INTEGER:
            return value
        if self.exact_rounding or term.sort == "int":
            value = solver.bind_variable(value)
        result = solver.encode_rounding(value, magnitude, self.exact_rounding)
        if term.sort == "int":
            limit = smtlib.make_constant(MAX_INTEGER)
            fits = [solver.format_relation("<=", side, limit) for side in (value, -value)]
            result = solver.encode_ite(smtlib.format_and(fits), value, result)
        if self.exact_rounding:
            self.roundings.append((value, result))
        if self.exact_rounding or (term.operator == "read" and term.use_count > 1):
            result = solver.bind_variable(result)
            solver.assert_bounds(result, *ranges.get_endpoints(term))
        return result

    def _encode_leaf(self, term: Term, step: int) -> EncodedValue:
        solver, system = self.solver, self.system
        if alias := self._resolve_alias(term, step):
            value = self.encoded_terms[alias]
            if isinstance(value, SmtLinearTerm):
                self._undo_log.append((alias, value))
                value = self.encoded_terms[alias] = solver.bind_variable(value)
            return value
        if term is system.clock and step:
            clock = self.encode_term(term, 0)
            return solver.apply_operator(
                "max", clock + smtlib.make_constant(step), smtlib.make_constant(0)
            )
        return self.declare_free_variable(term, step)

    def declare_free_variable(self, term: Term, step: int) -> EncodedValue:
        """Declare a variable for `term` at `step`, constrained only by its bounds."""
        solver = self.solver
        if term.sort == "bool":
            return solver.declare_variable("Bool")
        value = solver.declare_number(is_integer=term.sort == "int")
        if choice := self._find_choice(term):
            low = (None, None) if choice.low is None else get_rational_bounds(choice.low)
            high = (None, None) if choice.high is None else get_rational_bounds(choice.high)
            solver.assert_bounds(value, low[0], high[1])
            solver.is_approximate |= low[0] != low[1] or high[0] != high[1]
        solver.assert_bounds(value, *self._get_bounds(step).get_endpoints(term))
        return value

    def _find_choice(self, term: Term) -> Choice | None:
        """Return the choice that determines the free variable `term`, if there is one."""
        register = self.system.registers.get(term)
        if register and (self.origin is EncodingOrigin.INITIAL_STATE or term in self.system.params):
            return register.initial_value if isinstance(register.initial_value, Choice) else None
        return self.system.inputs.get(term)

    def extract_choices(self) -> PlantChoices:
        """Return the choices in the last SAT model, omitting those that were never encoded."""
        choices = [
            (key, choice) for key in self.encoded_terms if (choice := self._find_choice(key[0]))
        ]
        choices = [
            ((term, step), choice)
            for (term, step), choice in choices
            if step == 0 or term in self.system.inputs
        ]
        steps = [step for _, step in self.encoded_terms]
        first_step = min(steps, default=0)
        start: dict[str, ExactNumber] = {}
        inputs: list[dict[str, ExactNumber]] = [
            {} for _ in range(first_step, max(steps, default=0) + 1)
        ]
        numbers = iter(
            self.solver.get_numeric_values(
                [self.encoded_terms[key] for key, _ in choices if key[0].sort != "bool"]
            )
        )
        booleans = iter(
            self.solver.get_boolean_values(
                [self.encoded_terms[key] for key, _ in choices if key[0].sort == "bool"]
            )
        )
        for (term, step), choice in choices:
            value = to_exact(int(next(booleans))) if term.sort == "bool" else next(numbers)
            if term in self.system.inputs:
                inputs[step - first_step][choice.symbol.name] = value
            else:
                start[choice.symbol.name] = value
        return PlantChoices(start, tuple(inputs))
