"""Houdini's algorithm over ladders: weakens each template until their conjunction is inductive."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import count

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Clause, Inequality
from progverify.check.plant.algebraic.polynomials import EncodedState
from progverify.check.plant.algebraic.step_queries import StepQueries, derive_box
from progverify.check.smt_solver import SatResult, parse_s_expression
from progverify.domains.exact import ExactNumber, approximate_float, to_exact
from progverify.domains.intervals import Array
from progverify.domains.smtlib import TRUE, format_and, format_not, format_or
from progverify.prove.plant.algebraic.guards import add_constant, scale_polynomial
from progverify.prove.plant.algebraic.templates import (
    Offset,
    Template,
    TemplateGenerator,
    evaluate_clause,
    evaluate_polynomial,
)

# In seconds of CPU time. A template whose query takes longer is discarded.
QUERY_TIMEOUT = 0.5
# After this many rounds of lemmas a model counts as a counterexample, even if it is spurious.
LEMMA_ROUNDS = 10
# A template that has failed only at the start takes the value of the model this many times.
_EXACT_START_COUNT = 2
# The candidates are tested for allowing a failure once in this many counterexamples.
_FAILURE_TEST_PERIOD = 4
_MAX_OFFSET_BITS = 256
_NEIGHBOR_COUNT, _ROLLOUT_LENGTH = 256, 24
# A sampled successor must exceed an offset by this many tolerances.
_SAMPLE_MARGIN = 1_000


class Houdini:
    def __init__(
        self,
        generator: TemplateGenerator,
        templates: list[Template],
        fixed_inputs: Mapping[str, ExactNumber] | None = None,
    ) -> None:
        self._generator = generator
        self._sampler = generator.sampler
        self._fixed_inputs = fixed_inputs
        # The offsets of each template that are not yet refuted. The first is the candidate.
        self._ladders = {template: list(template.offsets) for template in templates}
        self._clauses: dict[tuple[Template, Offset], Clause] = {}
        self._flow_index = 0
        self._box_clauses = self._list_box_clauses()
        self.queries = self._create_queries()

    def _build_clause(self, template: Template, offset: Offset) -> Clause:
        if (template, offset) not in self._clauses:
            slack = add_constant(scale_polynomial(template.polynomial, -1), offset.value)
            generator = self._generator
            cofactor = (
                generator.symbolic_system.compute_cofactor(slack) if generator.flow_states else ()
            )
            inequality = Inequality(slack, not offset.is_inclusive, cofactor)
            self._clauses[template, offset] = (*template.exemptions, inequality)
        return self._clauses[template, offset]

    def list_clauses(self) -> list[Clause]:
        return [
            self._build_clause(template, ladder[0]) for template, ladder in self._ladders.items()
        ]

    def _list_box_clauses(self) -> list[Clause]:
        """Return the weakest bounds on single coordinates. They limit the rounding errors."""
        return [
            self._build_clause(template, ladder[-1])
            for template, ladder in self._ladders.items()
            if not template.exemptions
            and sum(len(part.factors) for part in template.polynomial) == 1
        ]

    def _create_queries(self) -> StepQueries:
        obligation = self._generator.obligation
        box = derive_box(obligation, self._box_clauses)
        return StepQueries(obligation, box, QUERY_TIMEOUT, self._fixed_inputs)

    def _update_queries(self) -> None:
        if (box_clauses := self._list_box_clauses()) != self._box_clauses:
            self._box_clauses = box_clauses
            self.queries = self._create_queries()

    def _weaken_template(self, template: Template, value: ExactNumber | None) -> None:
        """Discard the current offset and any that excludes `value`, or all offsets for None."""
        ladder = [] if value is None else self._ladders[template][1:]
        self._ladders[template] = [offset for offset in ladder if offset >= Offset(value)]
        if not self._ladders[template]:
            del self._ladders[template]

    def _find_excluded_values(
        self, state: EncodedState, premise: str
    ) -> dict[Template, ExactNumber | None]:
        """Return the templates that fail at `state` in one model of `premise`, with their values.

        The value is None if the solver timed out.
        """
        solver = state.encoding.solver
        formulas = list(map(state.format_clause, self.list_clauses()))
        result = state.encoding.check_formula(
            format_and([premise, format_not(format_and(formulas))]), LEMMA_ROUNDS
        )
        if result is SatResult.UNSAT:
            return {}
        if (model := solver.get_model()) is None:
            raise EvidenceRejectedError("the solver timed out")
        failed = [
            template
            for template, formula in zip(self._ladders, formulas, strict=True)
            if not model.evaluate_formula(parse_s_expression(formula))
        ]
        if result is SatResult.UNKNOWN:
            return {failed[0]: None}
        # Only the first failure is checked against the products.
        return {
            template: model.evaluate_solution(state.encode_polynomial(template.polynomial))
            for template in (failed[:1] if solver.products else failed)
        }

    def _sample_excluded_values(self, point: Array) -> dict[Template, ExactNumber]:
        """Run from states near `point`, which has the coordinates and then the inputs.

        The solver's counterexamples are barely outside one template; their neighbors go further.
        """
        sampler = self._sampler
        obligation, size, rng = sampler.obligation, len(sampler.coordinates), sampler.rng
        leaves = [*sampler.coordinates, *obligation.inputs]
        shape = _NEIGHBOR_COUNT, len(leaves)
        radii = (abs(point) + 1) * 10 ** rng.uniform(-4, 0, shape) * (rng.random(shape) < 0.5)
        radii[0] = 0
        if self._fixed_inputs is not None:
            radii[:, size:] = 0
        bounds = np.array(list(map(obligation.analysis.invariant_bounds.get_endpoints, leaves)))
        with np.errstate(all="ignore"):
            points = np.clip(point + radii * rng.normal(size=shape), *bounds.T)
        points = np.where([term.sort == "real" for term in leaves], points, np.rint(points))
        is_inside = np.ones(_NEIGHBOR_COUNT, dtype=bool)
        for clause in self.list_clauses():
            is_inside &= evaluate_clause(clause, points[:, :size])
        successors = sampler.list_successors(points[is_inside], _ROLLOUT_LENGTH)
        excluded = {}
        for template, ladder in self._ladders.items() if len(successors) else ():
            results, tolerances = evaluate_polynomial(template.polynomial, successors)
            results -= _SAMPLE_MARGIN * tolerances + 1e-12
            is_applicable = np.isfinite(results) & ~evaluate_clause(template.exemptions, successors)
            maximum = results[is_applicable].max(initial=-np.inf)
            if maximum > approximate_float(ladder[0].value):
                excluded[template] = to_exact(maximum)
        return excluded

    def _weaken_to_entry(self, entry: EncodedState) -> None:
        failure_counts: Counter[Template] = Counter()
        while excluded := self._find_excluded_values(entry, TRUE):
            for template, value in excluded.items():
                failure_counts[template] += 1
                is_short = value is not None and value.height_bits() < _MAX_OFFSET_BITS
                if (
                    self._generator.is_algebraic
                    and is_short
                    and failure_counts[template] <= _EXACT_START_COUNT
                ):
                    current, *others = self._ladders[template]
                    weaker = {offset for offset in (*others, Offset(value)) if offset > current}
                    self._ladders[template] = [current, *sorted(weaker)]
                self._weaken_template(template, value)

    def _weaken_for_flow(self) -> bool:
        """Move the next template that a flow may leave to its next offset, if there is one."""
        clauses = self.list_clauses()
        pairs = list(zip(self._ladders, clauses, strict=True)) if self.queries.rates else []
        # Resume at the template that failed last, so that the others are not checked each time.
        for index in np.roll(range(len(pairs)), -self._flow_index):
            template, clause = pairs[index]
            formula = self.queries.format_flow_exit(clauses, clause)
            result = self.queries.encoding.check_formula(formula, LEMMA_ROUNDS)
            if result is not SatResult.UNSAT:
                value = self._ladders[template][0].value if result is SatResult.SAT else None
                self._weaken_template(template, value)
                self._flow_index = index
                return True
        return False

    def _weaken_for_step(self) -> bool:
        queries, sampler = self.queries, self._sampler
        leaves = [*sampler.coordinates, *sampler.obligation.inputs]
        observed = [queries.encoding.encode_number(term, 0) for term in leaves]
        premise = queries.format_transition(self.list_clauses())
        excluded = self._find_excluded_values(queries.successor, premise)
        if excluded and not queries.rates:
            point = np.array(
                list(map(approximate_float, queries.solver.get_numeric_values(observed)))
            )
            for template, value in self._sample_excluded_values(point).items():
                if (known := excluded.get(template, value)) is not None:
                    excluded[template] = max(known, value)
        for template, value in excluded.items():
            self._weaken_template(template, value)
        return bool(excluded)

    def find_invariant(
        self, entry: EncodedState, format_failure: Callable[[StepQueries, list[Clause]], str]
    ) -> list[Clause] | None:
        """Return inductive clauses that hold at `entry` and rule out `format_failure`, or None."""
        self._weaken_to_entry(entry)

        def may_fail() -> bool:
            failure = format_failure(self.queries, self.list_clauses())
            return self.queries.encoding.check_formula(failure, LEMMA_ROUNDS) is not SatResult.UNSAT

        for iteration in count():
            self._update_queries()
            # The candidates only get weaker, so a failure that they allow stays allowed.
            if iteration % _FAILURE_TEST_PERIOD == 0 and may_fail():
                return None
            if not (self._weaken_for_flow() or self._weaken_for_step()):
                break
        return None if may_fail() else self.list_clauses()

    def minimize_clauses(
        self, clauses: list[Clause], format_failure: Callable[[StepQueries, list[Clause]], str]
    ) -> list[Clause]:
        """Remove, last first, each clause without which the rest are still an invariant."""
        queries = StepQueries(self._generator.obligation, {}, QUERY_TIMEOUT, self._fixed_inputs)
        for clause in clauses[::-1]:
            rest = [other for other in clauses if other is not clause]
            leaves = format_not(queries.successor.format_clauses(rest))
            failures = [
                format_failure(queries, rest),
                format_and([queries.format_transition(rest), leaves]),
                *(queries.format_flow_exit(rest, other) for other in rest),
            ]
            if queries.encoding.check_formula(format_or(failures), LEMMA_ROUNDS) is SatResult.UNSAT:
                clauses = rest
        return clauses
