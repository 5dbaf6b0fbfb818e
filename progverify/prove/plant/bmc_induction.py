"""SMT-based methods: single-step queries, BMC, k-induction and lasso search."""

import itertools
import time

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import BmcProof, KInductionProof, PlantChoices, SingleStepProof
from progverify.check.plant.checker import CheckedPlantEvidence, PlantChecker
from progverify.check.plant.smt_encoding import EncodingOrigin, SmtEncoding
from progverify.check.smt_solver import SatResult
from progverify.domains import smtlib
from progverify.prove.findings import SafeSteps
from progverify.prove.plant.counterexamples import (
    complete_choices,
    extract_counterexample,
    minimize_counterexample,
    try_replay,
)
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream
from progverify.workers.process_group import lower_priority

# A solver without a result after this many seconds seldom finds one, so other tasks get priority.
_PRIORITY_TIMEOUT = 0.5
_INDUCTION_DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


def _recover_counterexample(
    checker: PlantChecker, rejection: EvidenceRejectedError, seed: int
) -> CheckedPlantEvidence | None:
    has_model = isinstance(rejection.hint, SmtEncoding)
    evidence = extract_counterexample(checker, rejection.hint, seed) if has_model else None
    return evidence and minimize_counterexample(checker, evidence)


def prove_by_single_step(checker: PlantChecker, seed: int) -> ReportStream:
    """Query Z3 on a single step. The exact rounding model is used only if the coarse one fails."""
    method = "open-loop query" if checker.obligation.is_open_loop else "one-step query"
    for exact_rounding in (False, True):
        try:
            yield EvidenceReport(method, checker.check_proof(SingleStepProof(exact_rounding)))
            return
        except EvidenceRejectedError as rejection:
            if evidence := _recover_counterexample(checker, rejection, seed):
                yield EvidenceReport(method, evidence)
                return
            if checker.obligation.is_open_loop:
                cause = ", but not one that replays" if rejection.hint else ""
                yield ProgressReport(method, f"{rejection}{cause}")


def prove_by_bmc(checker: PlantChecker, seed: int) -> ReportStream:
    start_time = time.monotonic()
    exact_rounding = False
    depth = 0
    while True:
        try:
            yield EvidenceReport("unrolling", checker.check_proof(BmcProof(depth, exact_rounding)))
            return
        except EvidenceRejectedError as rejection:
            if evidence := _recover_counterexample(checker, rejection, seed):
                yield EvidenceReport("unrolling", evidence)
                return
            if checker.is_safe_to_depth(depth, exact_rounding):
                yield ProgressReport("unrolling", SafeSteps(depth))
                depth += 1
            elif exact_rounding:
                yield ProgressReport("unrolling", f"step {depth} may fail, by too little to replay")
                return
            else:
                exact_rounding = True
        if time.monotonic() > start_time + _PRIORITY_TIMEOUT:
            lower_priority()


def prove_by_k_induction(checker: PlantChecker, seed: int) -> ReportStream:
    start_time = time.monotonic()
    for depth, exact_rounding in itertools.product(_INDUCTION_DEPTHS, (False, True)):
        if exact_rounding and depth > 2:
            continue
        try:
            yield EvidenceReport(
                "induction",
                checker.check_proof(KInductionProof(depth, exact_rounding), timeout=2.0 * depth),
            )
            return
        except EvidenceRejectedError as rejection:
            if evidence := _recover_counterexample(checker, rejection, seed):
                yield EvidenceReport("induction", evidence)
                return
            yield ProgressReport("induction", f"not shown to be inductive over {depth} steps")
        if time.monotonic() > start_time + _PRIORITY_TIMEOUT:
            lower_priority()


def search_lasso(checker: PlantChecker, _: int) -> ReportStream:
    """Search by BMC for a lasso: a run that revisits a state without meeting its goal."""
    obligation = checker.obligation
    system, goal = obligation.system, obligation.recurrence_goal or obligation.stop_condition
    state_terms = system.compute_cone_of_influence(
        variable for variable in system.values.values() if variable is not system.clock
    )
    if system.clock in state_terms or system.clock in obligation.state_terms:
        return
    state_terms = [
        term for term in state_terms if system.is_state_term(term) or term in system.inputs
    ]
    encoding = SmtEncoding(
        system, EncodingOrigin.INITIAL_STATE, obligation.analysis.compute_bounds_up_to
    )
    solver = encoding.solver
    encoding.add_assertion(obligation.start_condition, 0)
    encoding.add_assertion(obligation.assumption, 0)
    for last_step in itertools.count(1):
        encoding.add_assertion(obligation.stop_condition, last_step - 1, False)
        encoding.add_assertion(obligation.assumption, last_step)
        loop_conditions, goal_negations, settled_values = [], [], []
        for loop_start in reversed(range(last_step)):
            goal_negations.append(smtlib.format_not(encoding.encode_term(goal, loop_start)))
            pairs = [
                (
                    variable.sort,
                    encoding.encode_term(variable, loop_start),
                    encoding.encode_term(variable, last_step),
                )
                for variable in state_terms
            ]
            equalities = [
                str(
                    solver.apply_operator(
                        "iff" if sort == "bool" else "eq", first_value, last_value
                    )
                )
                for sort, first_value, last_value in pairs
            ]
            if obligation.settled_condition:
                settled_values.append(
                    encoding.encode_term(obligation.settled_condition, loop_start)
                )
                equalities.append(smtlib.format_not(smtlib.format_and(settled_values)))
            loop_conditions.append(smtlib.format_and([*goal_negations, *equalities]))
        with encoding.open_scope():
            solver.add_assertion(smtlib.format_or(loop_conditions))
            if solver.check_sat() is SatResult.SAT:
                choices = complete_choices(system.problem, encoding.extract_choices())
                # A lasso closes only once its history repeats too, so the last inputs are repeated.
                if evidence := try_replay(
                    checker,
                    PlantChoices(choices.start, choices.inputs + choices.inputs[-1:] * last_step),
                ):
                    yield EvidenceReport("loop search", evidence)
                    return
        yield ProgressReport("loop search", f"no loop was found within {last_step} steps")
        if last_step == 8:
            lower_priority()
