"""Proves a sketch unrealizable from a finite set of example runs, by SMT over its holes.

The holes are params of the problem. The runs fix every other choice, so the formula is over the
holes alone. It states only necessary conditions for a completion on those runs: faults are ignored,
and each rounding may go either way. So if it is unsatisfiable, no completion exists.
"""

from collections.abc import Iterable, Mapping

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PlantChoices
from progverify.check.plant.replay import decode_choices
from progverify.check.plant.smt_encoding import EncodedValue, EncodingOrigin, SmtEncoding
from progverify.check.smt_solver import SatResult, SmtSolver
from progverify.check.unrealizability import Unrealizability
from progverify.check.verdicts import Verdict
from progverify.domains import smtlib
from progverify.domains.exact import ExactNumber, PrecisionError, round_up, to_exact
from progverify.domains.operators import OPERATORS
from progverify.domains.smtlib import SmtLinearTerm, SmtValue
from progverify.model.monitor import compile_monitor
from progverify.model.plant.interval_analysis import enclose_term
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.model.terms import Term
from progverify.reference.expressions import EvaluationError
from progverify.reference.plant.run import PlantRun
from progverify.syntax.typed import HOLE_PREFIX, PlantProblem, Property

# Only this many steps of a run are encoded.
MAX_STEPS = 200


class _NonlinearError(Exception):
    pass


class _ConcreteRunEncoding(SmtEncoding):
    """Folds every term that is independent of the holes, so that its product with one is linear."""

    def _encode_operation(self, term: Term, step: int, arguments: list[EncodedValue]) -> SmtValue:
        terms = self.system.terms
        solver = self.solver
        is_numeric = term.operator in OPERATORS or term.operator == "read"
        if is_numeric and all(argument.is_constant for argument in arguments):
            operands = [terms.make_constant(argument.constant) for argument in arguments]
            value = (
                terms.make_read(*operands)
                if term.operator == "read"
                else terms.apply_operator(term.operator, *operands, in_policy=term.is_rounded)
            )
            if value.operator == "const":
                return smtlib.make_constant(value.value)
            with np.errstate(all="ignore"):
                bounds = enclose_term(value, {})[:, 0]
            if np.isfinite(bounds).all():
                low, high = map(to_exact, bounds.tolist())
                return SmtLinearTerm({}, (low + high) / 2, (high - low) / 2)
        if term.operator == "mul":
            for factor, other in (arguments, arguments[::-1]):
                if not factor.coefficients and 0 < factor.error_bound < abs(factor.constant):
                    relative_error = factor.error_bound / abs(factor.constant)
                    product = solver.encode_relative_error(
                        other.scale_by(factor.constant), relative_error, 0
                    )
                    arguments = [product, smtlib.make_constant(1)]
                    break
        result = super()._encode_operation(term, step, arguments)
        if solver.is_nonlinear:
            raise _NonlinearError
        return result

    def _compute_value(self, key: tuple[Term, int]) -> SmtValue:
        # A constant with an error bound keeps that bound, and its uses need not agree on the error.
        term, step = key
        if term.arguments and term.operator not in ("flow", "after"):
            operands = [self.encoded_terms.get((argument, step)) for argument in term.arguments]
            if all(
                isinstance(argument, SmtLinearTerm) and not argument.coefficients
                for argument in operands
            ):
                return self._encode_operation(term, step, operands)
        return super()._compute_value(key)


class HoleConstraints:
    """Necessary conditions on the holes. A CEGIS loop can query `solver` for a candidate."""

    def __init__(self, problem: PlantProblem) -> None:
        self.problem = problem
        self._obligation_builder = ObligationBuilder(lower_exact(problem))
        self._base_encoding = self._build_encoding()
        self.solver: SmtSolver = self._base_encoding.solver
        values = self._obligation_builder.system.values
        self._variables_by_term = {
            values[choice.symbol]: self._base_encoding.encode_term(values[choice.symbol], 0)
            for choice in problem.start_choices
            if choice.symbol.name.startswith(HOLE_PREFIX)
        }
        self.hole_variables: dict[str, SmtLinearTerm] = {
            term.value: value for term, value in self._variables_by_term.items()
        }
        self._run_count = 0

    def _build_encoding(self) -> _ConcreteRunEncoding:
        return _ConcreteRunEncoding(
            self._obligation_builder.system,
            EncodingOrigin.INITIAL_STATE,
            self._obligation_builder.analysis.compute_bounds_up_to,
        )

    def add_run_constraint(self, prop: Property, choices: PlantChoices) -> None:
        """Assert that `prop` holds on the run `choices`, while that is linear in the holes.

        Raises `EvidenceRejectedError` if the spec does not allow the run.
        """
        inputs = choices.inputs[:MAX_STEPS]
        self._check_run_allowed(choices.start, inputs)
        monitor = compile_monitor(prop)
        if self.problem.flow or not monitor.constrains_every_run:
            return
        system = self._obligation_builder.system
        encoding = self._build_encoding()
        encoding.solver = solver = self.solver
        encoding.encoded_terms |= {
            (hole, 0): value for hole, value in self._variables_by_term.items()
        }
        assignments = [(0, self.problem.start_choices, choices.start)]
        assignments += [
            (step, list(self.problem.inputs), values) for step, values in enumerate(inputs)
        ]
        for step, step_choices, values in assignments:
            for term, name in (
                (system.values[choice.symbol], choice.symbol.name) for choice in step_choices
            ):
                if term not in self._variables_by_term:
                    boolean = smtlib.TRUE if values[name] == 1 else smtlib.FALSE
                    encoding.encoded_terms[term, step] = (
                        boolean if term.sort == "bool" else smtlib.make_constant(values[name])
                    )
        formula = system.formulas[prop.name]
        is_pending = smtlib.TRUE
        goal, deadline = formula.goal, monitor.deadline
        for step in range(len(inputs) if deadline is None else min(len(inputs), deadline + 1)):
            command_count = len(solver.commands)
            try:
                holds = encoding.encode_term(formula.hold, step)
                done = encoding.encode_term(system.done, step)
                is_met = encoding.encode_term(goal, step) if goal else smtlib.FALSE
            except _NonlinearError:
                del solver.commands[command_count:]
                solver.is_nonlinear = False
                break
            if goal:
                may_wait = smtlib.FALSE if step == deadline else smtlib.format_not(done)
                holds = smtlib.format_or([is_met, smtlib.format_and([holds, may_wait])])
            solver.add_assertion(smtlib.format_or([smtlib.format_not(is_pending), holds]))
            is_over = smtlib.format_or([is_met, done])
            is_pending = str(solver.apply_operator("and", is_pending, smtlib.format_not(is_over)))
        self._run_count += 1

    def _check_run_allowed(
        self, start: Mapping[str, ExactNumber], inputs: Iterable[Mapping[str, ExactNumber]]
    ) -> None:
        problem = self.problem
        # Assumptions read no hole, so any value in a hole's range is valid here.
        hole_values = {
            choice.symbol.name: to_exact(round_up(choice.low))
            for choice in problem.start_choices
            if choice.symbol.name in self.hole_variables
        }
        try:
            run = PlantRun(problem, decode_choices(problem.start_choices, {**start, **hole_values}))
            for values in inputs:
                if not run.set_inputs(decode_choices(problem.inputs, values)):
                    raise EvidenceRejectedError("the assumptions do not allow these inputs")
                run.frames.append(dict(run.frames[-1]))
        except EvaluationError, PrecisionError:
            raise EvidenceRejectedError(
                "it cannot be decided whether the assumptions allow this run"
            ) from None

    def check_unrealizable(self) -> str:
        """Return an explanation. Raises `EvidenceRejectedError` unless no completion exists."""
        if self.solver.check_sat() is not SatResult.UNSAT:
            raise EvidenceRejectedError("these runs do not rule out every completion")
        runs = "1 run" if self._run_count == 1 else f"{self._run_count} runs"
        return f"no numbers in the holes' ranges satisfy the properties, even on {runs}"


def check_unrealizability(constraints: HoleConstraints) -> Unrealizability:
    """Raises `EvidenceRejectedError` unless `constraints` rule out every completion."""
    explanation = constraints.check_unrealizable()
    properties = constraints.problem.properties
    verdicts = {properties[0].name: Verdict.REFUTED} if len(properties) == 1 else {}
    return Unrealizability(explanation, verdicts)
