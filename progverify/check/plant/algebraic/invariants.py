"""Checks a polynomial invariant and its ranking function."""

from collections.abc import Sequence

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Clause, PlantChoices, PolynomialInvariant
from progverify.check.plant.algebraic.encoding import PolynomialEncoding
from progverify.check.plant.algebraic.polynomials import (
    EncodedState,
    list_coordinates,
    validate_polynomials,
)
from progverify.check.plant.algebraic.step_queries import StepQueries, derive_box
from progverify.check.plant.smt_encoding import EncodingOrigin
from progverify.domains.smtlib import format_and, format_not
from progverify.model.plant.obligations import PlantObligation
from progverify.syntax.typed import Choice


def encode_entry_state(
    obligation: PlantObligation, timeout: float | None, prefix: PlantChoices | None = None
) -> EncodedState:
    """Encode every initial state, or the last state of `prefix`, which must be a valid run."""
    system = obligation.system
    encoding = PolynomialEncoding(
        system,
        EncodingOrigin.INITIAL_STATE,
        obligation.analysis.compute_bounds_up_to,
        timeout=timeout,
    )
    if prefix is None:
        encoding.add_assertion(obligation.assumption, 0)
        encoding.add_assertion(obligation.start_condition, 0)
        return EncodedState(encoding, list_coordinates(obligation), 0)
    start_choices = {
        term: register.initial_value
        for term, register in system.registers.items()
        if isinstance(register.initial_value, Choice)
    }
    encoding.fix_choices(start_choices, prefix.start, 0)
    for step, inputs in enumerate(prefix.inputs):
        encoding.fix_choices(system.inputs, inputs, step)
    return EncodedState(encoding, list_coordinates(obligation), len(prefix.inputs) - 1)


def validate_clauses(obligation: PlantObligation, clauses: Sequence[Clause]) -> None:
    for clause in clauses:
        for inequality in clause:
            validate_polynomials(obligation, [inequality.polynomial, inequality.cofactor])


def check_inductive(entry: EncodedState, queries: StepQueries, clauses: Sequence[Clause]) -> None:
    """Check that `clauses` hold at `entry`, and that no flow and no step leaves them."""
    for clause in clauses:
        entry.encoding.require_unsat(
            format_not(entry.format_clause(clause)), "a start outside the invariant"
        )
    for clause in clauses if queries.rates else ():
        queries.encoding.require_unsat(
            queries.format_flow_exit(clauses, clause), "a flow that leaves the invariant"
        )
    transition = queries.format_transition(clauses)
    for clause in clauses:
        queries.encoding.require_unsat(
            format_and([transition, format_not(queries.successor.format_clause(clause))]),
            "a step that leaves the invariant",
        )


def check_polynomial_invariant(
    obligation: PlantObligation, proof: PolynomialInvariant, timeout: float | None
) -> None:
    """`timeout` is in seconds per query."""
    clauses = proof.clauses
    validate_clauses(obligation, clauses)
    validate_polynomials(obligation, proof.ranking)
    box = derive_box(obligation, clauses)
    queries = StepQueries(obligation, box, timeout)
    check_inductive(encode_entry_state(obligation, timeout), queries, clauses)
    queries.encoding.require_unsat(
        queries.format_violation(clauses), "a step inside the invariant that fails"
    )
    if needs_ranking(obligation):
        queries.encoding.require_unsat(
            queries.format_unranked(clauses, proof.ranking),
            "a step that does not decrease the ranking function",
        )
    elif proof.ranking:
        raise EvidenceRejectedError("the obligation has no use for a ranking function")


def needs_ranking(obligation: PlantObligation) -> bool:
    """A step bound already makes every run stop."""
    return obligation.recurrence_goal is not None or (
        obligation.must_stop and obligation.bound is None
    )
