"""Checks that a spec's assumptions are satisfiable at step 0 and free of deadlock, by SMT.

A deadlock is a step at which the assumptions allow no input.
"""

from functools import cached_property

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import FeasibleStart, PlantChoices
from progverify.check.obligations import CheckedEvidence, ObligationKind
from progverify.check.plant.replay import PlantTrace, decode_choices
from progverify.check.plant.rounding_lemmas import check_sat_with_lemmas
from progverify.check.plant.smt_encoding import EncodingOrigin, SmtEncoding
from progverify.check.smt_solver import SatResult
from progverify.domains.exact import PrecisionError
from progverify.errors import InputError
from progverify.model.plant.obligations import ObligationBuilder
from progverify.model.terms import Term, compute_history_depth
from progverify.reference.expressions import EvaluationError
from progverify.reference.plant.run import PlantRun
from progverify.syntax.typed import PlantProblem

# How many steps past the assumptions' own history to search for a deadlock.
_DEADLOCK_SEARCH_DEPTH = 24


def check_feasible_start(problem: PlantProblem, choices: PlantChoices) -> None:
    """Check that the assumptions allow the first step of a run."""
    try:
        run = PlantRun(problem, decode_choices(problem.start_choices, choices.start))
        if run.set_inputs(decode_choices(problem.inputs, choices.inputs[0])):
            return
    except EvaluationError:
        return  # The run starts, and its fault refutes every property.
    except PrecisionError:
        pass
    raise EvidenceRejectedError("no start was found that the assumptions allow")


class FeasibilityChecker:
    """Raises `InputError` if the spec is vacuous, and `EvidenceRejectedError` if undecided."""

    kind = ObligationKind.FEASIBILITY

    def __init__(self, builder: ObligationBuilder) -> None:
        self.obligation_builder = builder
        self.system = builder.system
        self.assumption = builder.assumption
        self.terms = self.system.compute_cone_of_influence([self.assumption])
        self.inputs = [term for term in self.terms if term in self.system.inputs]
        self.params = [term for term in self.terms if term in self.system.params]
        self.history_length = compute_history_depth(self.terms)
        self.position = self.system.problem.all_assumptions[0].syntax.position

    def check_evidence(self, evidence: object) -> CheckedEvidence[PlantTrace]:
        if not isinstance(evidence, FeasibleStart):
            raise EvidenceRejectedError("the evidence is not about the assumptions")
        if evidence.start:
            check_feasible_start(self.system.problem, evidence.start)
        elif self.start_hint:
            raise EvidenceRejectedError("no start is given that the assumptions allow")
        self._check_no_deadlock()
        return CheckedEvidence(self.kind, evidence)

    def _build_encoding(self, origin: EncodingOrigin, exact_rounding: bool = False) -> SmtEncoding:
        return SmtEncoding(
            self.system,
            origin,
            lambda _: self.obligation_builder.analysis.invariant_bounds,
            exact_rounding,
        )

    @cached_property
    def start_hint(self) -> PlantChoices | None:
        """None if the solver has shown that a start exists, or else a candidate to check."""
        encoding = self._build_encoding(EncodingOrigin.INITIAL_STATE, exact_rounding=True)
        encoding.add_assertion(self.assumption, 0)
        encoding.add_assertion(self.obligation_builder.start_condition, 0)
        result = check_sat_with_lemmas(encoding)
        if result is SatResult.UNSAT and self.system.problem.start_conditions:
            raise InputError("no run can start: no start meets the assumptions", self.position)
        if result is SatResult.UNSAT:
            message = "no run can start: no choice of params and inputs meets the assumptions"
            raise InputError(message, self.position, "at step 0, `prev(x)` is `x`")
        if result is SatResult.UNKNOWN:
            return PlantChoices({}, ({},))
        return encoding.extract_choices() if encoding.solver.is_approximate else None

    def _check_no_deadlock(self) -> None:
        if not self.inputs:
            return
        if (
            self.params
            and self._query_deadlock(EncodingOrigin.INITIAL_STATE, 0) is not SatResult.UNSAT
        ):
            raise EvidenceRejectedError(
                "it could not be shown that an input is allowed for every param"
            )
        if self.history_length == 0 or self._can_repeat_inputs():
            return
        if (
            self._query_deadlock(EncodingOrigin.INPUT_WINDOW, self.history_length + 1)
            is SatResult.UNSAT
        ):
            return
        for step in range(1, self.history_length + _DEADLOCK_SEARCH_DEPTH):
            self._query_deadlock(EncodingOrigin.INITIAL_STATE, step)
        raise EvidenceRejectedError(
            "it could not be shown that some input is allowed at every step"
        )

    def _can_repeat_inputs(self) -> bool:
        """Whether the assumptions always allow the previous inputs to be repeated."""
        encoding = self._build_encoding(EncodingOrigin.INPUT_WINDOW)
        for step in range(-self.history_length, 1):
            encoding.add_assertion(self.assumption, step)
        for term in self.inputs:
            encoding.encoded_terms[term, 1] = encoding.encode_term(term, 0)
        encoding.add_assertion(self.assumption, 1, False)
        return encoding.solver.check_sat() is SatResult.UNSAT

    def _query_deadlock(self, origin: EncodingOrigin, step: int) -> SatResult:
        """Check whether, after `step` allowed steps, there can be no allowed input."""
        encoding = self._build_encoding(origin)
        solver = encoding.solver
        for earlier_step in range(step):
            encoding.add_assertion(self.assumption, earlier_step)
        for conjunct in self._collect_param_assumptions():
            encoding.add_assertion(conjunct, 0)
        start_condition = self.obligation_builder.start_condition
        if origin is EncodingOrigin.INITIAL_STATE and not set(self.params).isdisjoint(
            self.system.compute_cone_of_influence([start_condition])
        ):
            encoding.add_assertion(start_condition, 0)
        for term in self.params:
            encoding.encode_term(term, step)
        first_step = -self.history_length if origin is EncodingOrigin.INPUT_WINDOW else 0
        for term in self.inputs:
            for earlier_step in range(first_step, step):
                encoding.encode_term(term, earlier_step)
        solver.assert_not_exists(lambda: encoding.encode_term(self.assumption, step))
        result = solver.check_sat(non_incremental=True)
        if solver.is_approximate:
            return SatResult.UNKNOWN
        if result is SatResult.SAT and origin is EncodingOrigin.INITIAL_STATE:
            cause = "after some allowed inputs" if step else "for some values of the params"
            raise InputError(
                f"{cause}, the assumptions allow no input at step {step}", self.position
            )
        return result

    def _collect_param_assumptions(self) -> list[Term]:
        """Return the conjuncts of the assumption that read no input. They constrain the params."""
        conjuncts = []
        stack = [self.system.assumption]
        while stack:
            term = stack.pop()
            if term.operator == "and":
                stack.extend(term.arguments)
            elif not any(
                dependency in self.system.inputs
                for dependency in self.system.compute_cone_of_influence([term])
            ):
                conjuncts.append(self.obligation_builder.build_assumption(term))
        return conjuncts
