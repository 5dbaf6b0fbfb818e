"""Laws that compare grid proofs with exhaustive search in the reference semantics."""

import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import AbstractionProof, ExplicitStateProof
from progverify.check.grid.checker import GridChecker
from progverify.check.grid.path_enumeration import PathEnumerator
from progverify.errors import InputError, InternalError
from progverify.fuzz.karel.oracle import WorldCase
from progverify.fuzz.oracle import Disagreement
from progverify.reference.expressions import EvaluationError
from progverify.reference.grid.choices import NoOutcomeError
from progverify.reference.grid.params import list_first_valuations
from progverify.reference.grid.run import GridRun
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.typed import SymbolKind
from progverify.syntax.typed_world import GridProblem

_MAX_STATES = 3_000
# No property from `claims` distinguishes between values of `t` at or above this one.
_MAX_DISTINGUISHED_STEP = 7
_ABSTRACTIONS = (
    AbstractionProof(1),
    AbstractionProof(2, 0, 1, forgets_cells=True),
    AbstractionProof(4, 1, 2),
)
_JOINED_ABSTRACTION = AbstractionProof(3, 1, 2, partition_radius=0)
# The operators for which the end of a run is not itself a violation.
_OPERATORS_ALLOWING_END = (
    TemporalOperator.ALWAYS,
    TemporalOperator.ALWAYS_EVENTUALLY,
    TemporalOperator.TERMINATES,
    TemporalOperator.REACHABLE,
)
_GRID_SIZES = ((3, 3), (3, 4), (4, 3), (5, 5), (3, 9), (8, 4))


class _StateLimitError(Exception):
    pass


def _build_state_space(
    problem: GridProblem,
) -> tuple[list[GridRun], Callable[[GridRun], list[GridRun]]]:
    """The initial states, and a function that lists a state's successors after one call."""
    enumerator = PathEnumerator()

    def choose_outcome(outcome_count: int, is_possible: Callable[[int], bool]) -> int:
        if not (outcomes := list(filter(is_possible, range(outcome_count)))):
            raise NoOutcomeError
        return outcomes[enumerator.choose_branch(len(outcomes))]

    def list_successors(
        run: GridRun, advance: Callable[[GridRun], object] = GridRun.execute_call
    ) -> list[GridRun]:
        def execute_path() -> GridRun:
            successor = copy.copy(run)
            advance(successor)
            return successor

        return list(enumerator.iter_path_results(execute_path))

    (valuation,) = list_first_valuations(problem.world, 1)
    unstarted_run = GridRun(problem, valuation, choose_outcome, track_rewards=False)
    return list_successors(unstarted_run, GridRun.start), list_successors


def decide_by_brute_force(problem: GridProblem) -> bool:
    """Whether the first property holds, decided on the graph of all reachable states."""
    prop = problem.properties[0]
    worklist, list_successors = _build_state_space(problem)
    operator = prop.operator

    def get_state_key(run: GridRun) -> Hashable:
        kinds = (SymbolKind.STATE, SymbolKind.GRID, SymbolKind.MEMORY)
        snapshot = run.state.take_snapshot(
            symbol for symbol in run.state.values if symbol.kind in kinds
        )
        return run.control_state, min(run.t, _MAX_DISTINGUISHED_STEP), snapshot

    # The successors of each state at which the property is still undecided.
    edges: dict[Hashable, set[Hashable]] = {}
    # The states that meet the goal of an `always eventually`.
    recurring: set[Hashable] = set()
    allows_end = operator in _OPERATORS_ALLOWING_END
    while worklist:
        run = worklist.pop()
        is_invariant_true, is_goal_true = (
            condition is None or run.state.evaluate_expression(condition)
            for condition in (prop.hold, prop.goal)
        )
        is_past_bound = prop.bound is not None and run.t > prop.bound
        if operator is TemporalOperator.REACHABLE and is_goal_true:
            return True
        if operator is TemporalOperator.AT_STEP and run.t == prop.bound and not is_goal_true:
            return False
        if operator is TemporalOperator.AT_STEP:
            is_met = run.t == prop.bound
        elif allows_end:
            is_met = is_past_bound
        else:
            is_met = is_goal_true and not is_past_bound
        if is_met or get_state_key(run) in edges:
            continue
        if is_past_bound or not is_invariant_true or (run.is_done and not allows_end):
            return False
        successors = [] if run.is_done else list_successors(run)
        edges[get_state_key(run)] = set(map(get_state_key, successors))
        if operator is TemporalOperator.ALWAYS_EVENTUALLY and is_goal_true:
            recurring.add(get_state_key(run))
        worklist += successors
        if len(edges) > _MAX_STATES:
            raise _StateLimitError
    if operator in (TemporalOperator.ALWAYS, TemporalOperator.REACHABLE):
        return operator is TemporalOperator.ALWAYS
    # The greatest fixed point: the states from which some path avoids the goal forever, or, for
    # `almost surely`, from which every path does.
    quantifier = all if operator is TemporalOperator.ALMOST_SURELY else any
    remaining = edges.keys() - recurring
    while True:
        retained = {
            state
            for state in remaining
            if quantifier(successor in remaining for successor in edges[state])
        }
        if len(retained) == len(remaining):
            return not remaining
        remaining = retained


def _iter_verdicts(
    checker: GridChecker, proofs: tuple[ExplicitStateProof | AbstractionProof, ...]
) -> Iterator[tuple[object, bool]]:
    for proof in proofs:
        try:
            with suppress(EvidenceRejectedError):
                has_trace = checker.check_proof(proof, _MAX_STATES).trace is not None
                yield proof, has_trace == (checker.prop.operator is TemporalOperator.REACHABLE)
        except InternalError as error:
            raise Disagreement(str(error)) from None


def check_fixed_size_proofs(case: WorldCase) -> None:
    """At a fixed size, explicit-state and abstraction verdicts agree with brute force."""
    problem = case.problem()
    with suppress(_StateLimitError, EvaluationError, InputError):
        holds = decide_by_brute_force(problem)
        for proof, is_proved in _iter_verdicts(
            GridChecker(problem, problem.properties[0]), (ExplicitStateProof(), *_ABSTRACTIONS)
        ):
            if is_proved != holds:
                raise Disagreement(
                    f"the property is {holds} by brute force, but {is_proved} by {proof}"
                )


def check_parametric_proofs(case: WorldCase) -> None:
    """An abstraction's verdict for every size agrees with brute force at each of `_GRID_SIZES`."""
    problem = case.problem("param height in 3..", "param width in 3..")
    for proof, is_proved in _iter_verdicts(
        GridChecker(problem, problem.properties[0]), (_JOINED_ABSTRACTION, *_ABSTRACTIONS[::2])
    ):
        for height, width in _GRID_SIZES:
            with suppress(_StateLimitError, EvaluationError):
                sized_problem = case.problem(f"param height = {height}", f"param width = {width}")
                if decide_by_brute_force(sized_problem) != is_proved:
                    raise Disagreement(
                        f"the property is {is_proved} for every size by {proof},"
                        f" but not at {height} by {width}"
                    )
        return
