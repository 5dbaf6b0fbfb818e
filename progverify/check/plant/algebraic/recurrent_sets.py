"""Refutes a liveness property by a run that stays in a set of states where its goal is false."""

from collections.abc import Sequence
from dataclasses import replace

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Clause, Inequality, PlantChoices, RecurrentSet
from progverify.check.obligations import CheckedEvidence, ObligationKind, build_termination_property
from progverify.check.plant.algebraic.invariants import (
    check_inductive,
    encode_entry_state,
    validate_clauses,
)
from progverify.check.plant.algebraic.polynomials import list_coordinates
from progverify.check.plant.algebraic.step_queries import StepQueries, derive_box
from progverify.check.plant.checker import CheckedPlantEvidence, PlantChecker
from progverify.check.plant.replay import PlantTrace, replay_plant_run
from progverify.domains.exact import approximate_float
from progverify.domains.smtlib import format_and, format_not, format_or
from progverify.floating_point import require_default_mode
from progverify.model.monitor import compile_monitor
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term

# The trace shows this many steps after the run has entered the set.
_SHOWN_STEP_COUNT = 4


def is_refutable_by_recurrent_set(checker: PlantChecker) -> bool:
    """Whether a run refutes the property if it is pending for ever, or faults while pending.

    That excludes step bounds, monitors with state, and settling, whose obligation is only
    sufficient: a run that never stops may still settle.
    """
    monitor = compile_monitor(checker.prop)
    return (
        checker.kind is ObligationKind.PROPERTY
        and monitor.constrains_every_run
        and (monitor.must_stop or monitor.recurrence is not None)
        and not monitor.has_deadline
        and not monitor.must_settle
        and monitor.circuit is None
    )


def format_set_exit(queries: StepQueries, clauses: Sequence[Clause]) -> str:
    """A step in `clauses` that is not pending, or whose flow may escape."""
    is_resolved = [queries.current.format_clauses(clauses), format_not(queries.format_pending(0))]
    return format_or([format_and(is_resolved), queries.format_escape(clauses)])


def check_recurrent_set(
    checker: PlantChecker, evidence: RecurrentSet, timeout: float | None = None
) -> CheckedPlantEvidence:
    """Return the evidence with the start of its run. `timeout` is in seconds per query."""
    require_default_mode()
    obligation, prefix, clauses = checker.obligation, evidence.prefix, evidence.clauses
    if not is_refutable_by_recurrent_set(checker) or not prefix.inputs:
        raise EvidenceRejectedError("a recurrent set refutes only an unbounded liveness property")
    validate_clauses(obligation, clauses)
    trace = _replay_pending_run(checker, prefix)
    queries = StepQueries(obligation, derive_box(obligation, clauses), timeout, prefix.inputs[-1])
    check_inductive(encode_entry_state(obligation, timeout, prefix), queries, clauses)
    queries.encoding.require_unsat(
        format_set_exit(queries, clauses), "a step in the recurrent set that meets the goal"
    )
    reason = f"the run never meets the goal from step {len(prefix.inputs) - 1} on"
    if obligation.system.inputs:
        reason += ", with the inputs of that step repeated"
    if clauses:
        conditions = [
            " or ".join(_format_inequality(obligation, inequality) for inequality in clause)
            for clause in clauses
        ]
        reason += ": every step keeps " + " and ".join(f"`{text}`" for text in conditions)
    else:
        reason += ": interval bounds rule the goal out"
    return CheckedEvidence(checker.kind, evidence, replace(trace, reason=reason, margin=None))


def _replay_pending_run(checker: PlantChecker, prefix: PlantChoices) -> PlantTrace:
    """Replay the start of the run, as a counterexample to the property with a step bound."""
    prop = checker.prop
    if compile_monitor(prop).recurrence is not None:
        prop = build_termination_property(prop)
    inputs = prefix.inputs + prefix.inputs[-1:] * _SHOWN_STEP_COUNT
    trace = replay_plant_run(
        checker.obligation.system.problem,
        replace(prop, bound=len(inputs) - 1),
        PlantChoices(prefix.start, inputs),
        history_length=None,
        faults_only=False,
    )
    if trace.is_fault or len(trace.steps) != len(inputs):
        raise EvidenceRejectedError("the run ends near its entry into the recurrent set")
    return trace


def format_coordinate(term: Term) -> str:
    if term.operator == "prev":
        signal, steps = term.value
        return f"prev({format_coordinate(signal)}, {steps})"
    if term.operator == "read":
        return format_coordinate(term.arguments[0])
    return str(term.value) if term.operator == "var" else "..."


def _format_inequality(obligation: PlantObligation, inequality: Inequality) -> str:
    """Format `inequality` for a message, with its constant on the right and rounded numbers."""
    names = list(map(format_coordinate, list_coordinates(obligation)))
    names = [form.format(name) for form in ("{}", "sin({})", "cos({})") for name in names]
    monomials = [monomial for monomial in inequality.polynomial if monomial.factors]
    sign = -1 if monomials and monomials[0].coefficient < 0 else 1
    summands = []
    for monomial in monomials:
        coefficient = sign * approximate_float(monomial.coefficient)
        scale = [] if abs(coefficient) == 1 else [f"{abs(coefficient):.6g}"]
        product = "*".join([*scale, *(names[factor] for factor in monomial.factors)])
        summands.append(f"{'-' if coefficient < 0 else '+'} {product}")
    offset = sum(
        approximate_float(monomial.coefficient)
        for monomial in inequality.polynomial
        if not monomial.factors
    )
    relation = (">" if sign > 0 else "<") + ("" if inequality.is_strict else "=")
    return f"{' '.join(summands).removeprefix('+ ') or '0'} {relation} {-sign * offset + 0.0:.6g}"
