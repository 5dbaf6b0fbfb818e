"""Formulas about one step from any state in a set of clauses. Each describes a counterexample."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Clause, Inequality, Polynomial
from progverify.check.plant.algebraic.encoding import ONE, PolynomialEncoding
from progverify.check.plant.algebraic.flows import find_discontinuities, list_flow_equations
from progverify.check.plant.algebraic.polynomial_solver import ZERO
from progverify.check.plant.algebraic.polynomials import (
    EncodedState,
    list_coordinates,
)
from progverify.check.plant.smt_encoding import EncodingOrigin
from progverify.domains.exact import ExactNumber, round_down, round_up
from progverify.domains.intervals import Interval
from progverify.domains.smtlib import (
    FALSE,
    TRUE,
    SmtLinearTerm,
    SmtTermBuilder,
    format_and,
    format_not,
    format_or,
    make_constant,
)
from progverify.model.plant.faults import build_fault_condition, create_domain_error_rule
from progverify.model.plant.obligations import PlantObligation
from progverify.model.plant.transition_system import ExactFlow
from progverify.model.terms import Term

# The least decrease of a ranking function: at a step, or per unit of time in a flow.
MIN_DECREASE = fmpq(1, 2**30)
# The flow rule examines this neighborhood of the boundary, and allows this Lipschitz constant.
# Any positive values are sound.
_BOUNDARY_WIDTH = make_constant(fmpq(1, 2**60))
_LIPSCHITZ_CONSTANT = 2**20
# Rates within this multiple of the state's norm cannot make a solution escape. Any value is sound.
_GROWTH_CONSTANT = 2**60


def derive_box(obligation: PlantObligation, clauses: Sequence[Clause]) -> dict[Term, Interval]:
    """Return the bounds that the clauses of the form `a*x + b >= 0` put on the coordinates."""
    coordinates = list_coordinates(obligation)
    box: dict[Term, Interval] = {}
    for clause in clauses:
        polynomial = clause[0].polynomial if len(clause) == 1 else ()
        match [monomial for monomial in polynomial if monomial.factors]:
            case [monomial] if (
                len(monomial.factors) == 1
                and monomial.factors[0] < len(coordinates)
                and monomial.coefficient
            ):
                offset = sum((other.coefficient for other in polynomial if not other.factors), 0)
                limit = -offset / monomial.coefficient
                term = coordinates[monomial.factors[0]]
                bounds = box.setdefault(term, np.array([[-np.inf], [np.inf]]))
                if monomial.coefficient > 0:
                    bounds[0] = max(bounds[0, 0], round_down(limit))
                else:
                    bounds[1] = min(bounds[1, 0], round_up(limit))
    return box


def _format_rank_decrease(
    solver: SmtTermBuilder, ranks: Sequence[tuple[SmtLinearTerm, SmtLinearTerm]]
) -> str:
    """The lexicographic order on `ranks`, pairs (before, after). It is well-founded.

    All negative values of a component count as one value, which is less than the others.
    """
    relation = solver.format_relation
    formula = FALSE
    for before, after in reversed(ranks):
        decreases = [
            relation("<=", ZERO, before),
            relation("<=", after + make_constant(MIN_DECREASE), before),
        ]
        is_nonincreasing = format_or([relation("<=", after, before), relation("<", after, ZERO)])
        formula = format_or([format_and(decreases), format_and([is_nonincreasing, formula])])
    return formula


class StepQueries:
    """Step 0 of `encoding` is any reachable state in `box`.

    In a flow, `during` is the state at any time in the period and `end` is the state at its end;
    both have the memory, history and step number of `current`.
    """

    def __init__(
        self,
        obligation: PlantObligation,
        box: Mapping[Term, Interval],
        timeout: float | None,
        fixed_inputs: Mapping[str, ExactNumber] | None = None,
    ) -> None:
        """With `fixed_inputs` the assumption is not asserted, and only `stop` ends a run."""
        self.obligation = obligation
        system = obligation.system
        bounds = obligation.analysis.refine_bounds(box)
        self.encoding = encoding = PolynomialEncoding(
            system, EncodingOrigin.ARBITRARY_STATE, lambda _: bounds, timeout=timeout
        )
        self.solver = encoding.solver
        if fixed_inputs is None:
            encoding.add_assertion(obligation.assumption, 0)
        else:
            encoding.fix_choices(system.inputs, fixed_inputs, 0)
        coordinates = list_coordinates(obligation)
        self.current = EncodedState(encoding, coordinates, 0)
        self.successor = EncodedState(encoding, coordinates, 1)
        equations = list_flow_equations(obligation)
        self.rates = {
            coordinates.index(state): encoding.encode_number(rate, 0)
            for state, (_, rate) in equations.items()
        }
        self._rate_terms = [rate for _, rate in equations.values()]
        during_terms = [equations[term][0] if term in equations else term for term in coordinates]
        end_terms = [
            system.get_next_term(term) if term in equations else term for term in coordinates
        ]
        self.during = EncodedState(encoding, during_terms, 0)
        self.end = EncodedState(encoding, end_terms, 0)
        self._is_before_bound = TRUE
        if obligation.bound is not None:
            clock = self.current.encode_monomial((coordinates.index(system.clock),))
            limit = make_constant(obligation.bound)
            self.solver.assert_bounds(clock, None, obligation.bound)
            self._is_before_bound = self.solver.format_relation("<", clock, limit)
        self._continues = format_and(
            [format_not(encoding.encode_term(obligation.stop_condition, 0)), self._is_before_bound]
        )

    def is_flowing(self, polynomial: Polynomial) -> bool:
        count = len(self.current.terms)
        return any(
            factor % count in self.rates for monomial in polynomial for factor in monomial.factors
        )

    def _iter_barriers(self, clauses: Sequence[Clause]) -> Iterator[tuple[str, Inequality]]:
        """For each clause that a flow can change, yield whether it needs its flowing inequality."""
        for clause in clauses:
            flowing = [literal for literal in clause if self.is_flowing(literal.polynomial)]
            if len(flowing) > 1:
                raise EvidenceRejectedError("a clause has several inequalities that a flow changes")
            if flowing:
                held = [literal for literal in clause if literal is not flowing[0]]
                yield format_not(self.current.format_clause(held)), flowing[0]

    def _format_near(self, clauses: Sequence[Clause], floor: SmtLinearTerm) -> str:
        """A step that continues, and a time at which each barrier is above the negative `floor`.

        This set of states is open, so what holds of locally bounded rates in it holds of Filippov's
        too. A query must not also restrict `during` to the clauses, whose set may be closed.
        """
        parts = [self.current.format_clauses(clauses), self._continues]
        for is_needed, barrier in self._iter_barriers(clauses):
            value = self.during.encode_polynomial(barrier.polynomial)
            is_above = self.solver.format_relation("<", floor, value)
            parts.append(format_or([format_not(is_needed), is_above]))
        return format_and(parts)

    def _format_irregular_rates(self) -> str:
        """The encoded rates at `during` are no evidence that a solution stays in the clauses.

        Continuous encoded rates have solutions, which are the flow's own while they stay where
        nothing faults. Otherwise the value encoded for a fault could stop a solution that the flow
        drives into that fault. Rates that jump must also be locally bounded, as Filippov requires.
        """
        has_jumps, has_poles = find_discontinuities(self._rate_terms)
        if not has_jumps and not has_poles:
            return FALSE
        terms = self.obligation.system.terms
        rule = create_domain_error_rule(terms, self.obligation.analysis.invariant_bounds)
        fault = self.encoding.encode_term(build_fault_condition(terms, self._rate_terms, rule), 0)
        return format_or([fault, self._format_fast_growth() if has_jumps and has_poles else FALSE])

    def format_flow_exit(self, clauses: Sequence[Clause], clause: Clause) -> str:
        """If this is unsatisfiable for each `clause` in `clauses`, no flow leaves them.

        Let p < 0 be the least barrier just after a flow has left. Each barrier is then above 2p,
        and dp/dt >= g*p for a g that is bounded near that time. By Gronwall's inequality p cannot
        have fallen from 0. Likewise a strict barrier cannot fall to 0 while dp/dt >= -g*p.
        """
        relation = self.solver.format_relation
        for is_needed, barrier in self._iter_barriers([clause]):
            value = self.during.encode_polynomial(barrier.polynomial)
            cofactor = self.during.encode_polynomial(barrier.cofactor)
            rate = self.during.encode_lie_derivative(barrier.polynomial, self.rates)
            excess = rate - self.solver.multiply_terms(cofactor, value)
            distance = value if barrier.is_strict else -value
            floor = -_BOUNDARY_WIDTH if barrier.is_strict else value.scale_by(2)
            is_falling = relation("<", excess, distance.scale_by(-_LIPSCHITZ_CONSTANT))
            return format_and(
                [
                    is_needed,
                    self._format_near(clauses, floor),
                    relation("<", ZERO, distance),
                    relation("<", distance, _BOUNDARY_WIDTH),
                    format_or([is_falling, self._format_irregular_rates()]),
                ]
            )
        return FALSE

    def format_escape(self, clauses: Sequence[Clause]) -> str:
        """If this is unsatisfiable the rates grow at most linearly, so no solution escapes."""
        if not self.rates:
            return FALSE
        is_near = self._format_near(clauses, -_BOUNDARY_WIDTH)
        return format_and([is_near, self._format_fast_growth()])

    def _format_fast_growth(self) -> str:
        """Some rate at `during` exceeds a linear bound in the norm of the state."""
        solver = self.solver
        norm: SmtLinearTerm = ONE
        for index in range(len(self.obligation.state_terms)):
            norm += solver.apply_operator("abs", self.during.encode_monomial((index,)))  # type: ignore[operator]
        limit = norm.scale_by(_GROWTH_CONSTANT)
        exceeds = [
            solver.format_relation("<", limit, signed_rate)
            for rate in self.rates.values()
            for signed_rate in (rate, -rate)
        ]
        return format_or(exceeds)

    def format_transition(self, clauses: Sequence[Clause]) -> str:
        """A step from `clauses` that has a successor. It presumes that no flow leaves them."""
        states = [self.current, self.end] if self.rates else [self.current]
        return format_and([*(state.format_clauses(clauses) for state in states), self._continues])

    def format_violation(self, clauses: Sequence[Clause]) -> str:
        """A step from `clauses` that fails. It presumes that no flow leaves them.

        An escape is a violation whatever `during` is, so `during` is then the witness of fast
        growth, which may be just outside `clauses`. Any other violation needs no escape.
        """
        obligation, encoding = self.obligation, self.encoding
        flow = obligation.system.flow
        parts = [self.current.format_clauses(clauses)]
        is_witness = self.during.format_clauses(clauses) if self.rates else TRUE
        if isinstance(flow, ExactFlow) and flow.escape_condition in obligation.cone_of_influence:
            escapes = encoding.encode_term(flow.escape_condition, 0)
            is_witness = self.solver.encode_ite(escapes, self.format_escape(clauses), is_witness)
        parts.append(format_or([format_not(self._continues), is_witness]))
        violation = encoding.encode_term(obligation.violation, 0)
        if obligation.bound is not None:
            final_violation = encoding.encode_term(obligation.final_violation, 0)
            violation = self.solver.encode_ite(self._is_before_bound, violation, final_violation)
        return format_and([*parts, violation])

    def format_pending(self, step: int) -> str:
        """The inputs at `step` are allowed, and the run neither stops nor meets its goal there."""
        obligation, encoding = self.obligation, self.encoding
        goals = [obligation.stop_condition, obligation.recurrence_goal]
        parts = [format_not(encoding.encode_term(goal, step)) for goal in goals if goal]
        return format_and([encoding.encode_term(obligation.assumption, step), *parts])

    def format_unranked(self, clauses: Sequence[Clause], ranking: Sequence[Polynomial]) -> str:
        """A transition between pending steps that does not decrease `ranking`.

        It presumes that `clauses` are inductive, and asserts bounds on step 1 that rely on that.
        """
        if len(ranking) == 1 and self.is_flowing(ranking[0]):
            return self._format_unranked_flow(clauses, ranking[0])
        ranks = [
            (self.current.encode_polynomial(rank), self.successor.encode_polynomial(rank))
            for rank in ranking
        ]
        return format_and(
            [
                self.format_transition(clauses),
                self.successor.format_clauses(clauses),
                self.format_pending(0),
                self.format_pending(1),
                format_not(_format_rank_decrease(self.solver, ranks)),
            ]
        )

    def _format_unranked_flow(self, clauses: Sequence[Clause], polynomial: Polynomial) -> str:
        """A pending step has a rank >= 0, which falls in time until it is negative."""
        relation = self.solver.format_relation
        before, during, end, after = (
            state.encode_polynomial(polynomial)
            for state in (self.current, self.during, self.end, self.successor)
        )
        rate = self.during.encode_lie_derivative(polynomial, self.rates)
        is_too_slow = [
            self._format_near(clauses, -_BOUNDARY_WIDTH),
            relation("<", make_constant(-MIN_DECREASE), during),
            relation("<", make_constant(-MIN_DECREASE), rate),
        ]
        failures = [relation("<", before, ZERO), format_and(is_too_slow), relation("<", end, after)]
        return format_and(
            [self.format_transition(clauses), self.format_pending(0), format_or(failures)]
        )
