"""Checks by SMT that a polytope is an inductive invariant: initiation, safety and consecution."""

import math
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import Facet, InvariantPolytope
from progverify.check.plant.bmc_induction import require_unsat
from progverify.check.plant.smt_encoding import EncodingOrigin, SmtEncoding
from progverify.check.smt_solver import SatResult
from progverify.domains import smtlib
from progverify.domains.exact import to_exact
from progverify.domains.smtlib import SmtLinearTerm
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term, collect_subterms

# With more switches (comparisons, min and max) than this, a query for each costs more than it
# saves.
_MAX_SWITCHES = 32


def check_invariant_polytope(obligation: PlantObligation, polytope: InvariantPolytope) -> None:
    """The bounds of `polytope.box` count as facets too, appended after `polytope.facets`."""
    dimension = len(obligation.state_terms)
    facets = list(polytope.facets)
    if len(polytope.box) != dimension or any(len(facet.normal) != dimension for facet in facets):
        raise EvidenceRejectedError("the polytope has the wrong number of dimensions")
    intervals = [(float(low), float(high)) for low, high in polytope.box]
    for index, (low, high) in enumerate(intervals):
        axis = np.eye(dimension)[index]
        bounds = [(-axis, -low), (axis, high)]
        facets += [
            Facet(tuple(normal.tolist()), offset) for normal, offset in bounds if offset != math.inf
        ]
    if not all(math.isfinite(value) for facet in facets for value in (*facet.normal, facet.offset)):
        raise EvidenceRejectedError("the polytope has a number that is not finite")

    initial_encoding = SmtEncoding(
        obligation.system, EncodingOrigin.INITIAL_STATE, obligation.analysis.compute_bounds_up_to
    )
    initial_encoding.add_assertion(obligation.assumption, 0)
    initial_encoding.add_assertion(obligation.start_condition, 0)
    for slack in _encode_facet_slacks(obligation.state_terms, initial_encoding, facets):
        with initial_encoding.open_scope():
            initial_encoding.solver.add_assertion(
                smtlib.format_not(_encode_nonnegative(initial_encoding, slack))
            )
            require_unsat(initial_encoding, "a run to start outside the polytope")

    box = {
        term: np.array(bounds)[:, None]
        for term, bounds in zip(obligation.state_terms, intervals, strict=True)
    }
    ranges = obligation.analysis.refine_bounds(box)
    step_encoding = SmtEncoding(obligation.system, EncodingOrigin.ARBITRARY_STATE, lambda _: ranges)
    step_encoding.add_assertion(obligation.assumption, 0)
    slacks_before = _encode_facet_slacks(obligation.state_terms, step_encoding, facets)
    next_terms = [obligation.system.get_next_term(term) for term in obligation.state_terms]
    _resolve_constant_switches(step_encoding, next_terms, slacks_before)
    slacks_after = _encode_facet_slacks(next_terms, step_encoding, facets)
    with step_encoding.open_scope():
        _require_unsat_in_polytope(
            step_encoding,
            step_encoding.encode_term(obligation.violation, 0),
            slacks_before,
            (),
            "a step inside the polytope to fail",
        )
    step_encoding.add_assertion(obligation.stop_condition, 0, False)
    for facet, slack in zip(facets, slacks_after, strict=True):
        leaves_facet = smtlib.format_not(_encode_nonnegative(step_encoding, slack))
        _require_unsat_in_polytope(
            step_encoding,
            leaves_facet,
            slacks_before,
            facet.support,
            "a step to leave the polytope",
        )


def _resolve_constant_switches(
    step_encoding: SmtEncoding, roots: list[Term], slacks: list[SmtLinearTerm]
) -> None:
    """Replace each switch whose outcome is constant on the polytope by its value there."""
    switches = [
        term for term in collect_subterms(roots) if term.operator in ("lt", "le", "min", "max")
    ]
    if len(switches) > _MAX_SWITCHES:
        return
    for term in switches:
        left, right = (step_encoding.encode_term(argument, 0) for argument in term.arguments)
        outcomes = {"min": (left, right), "max": (right, left)}.get(
            term.operator, (smtlib.TRUE, smtlib.FALSE)
        )
        for (low, high), value in zip(((left, right), (right, left)), outcomes, strict=True):
            with suppress(EvidenceRejectedError):
                _require_unsat_in_polytope(
                    step_encoding,
                    step_encoding.solver.format_relation("<=", high, low),
                    slacks,
                    (),
                    "a switch",
                )
                step_encoding.encoded_terms.setdefault((term, 0), value)
                break


def _encode_facet_slacks(
    terms: list[Term], encoding: SmtEncoding, facets: list[Facet]
) -> list[SmtLinearTerm]:
    """Encode `offset - normal * point` for each facet. `terms` are the point's coordinates."""
    one, zero = smtlib.make_constant(1), smtlib.make_constant(0)
    state = [encoding.encode_term(term, 0) for term in terms]
    numbers = [
        encoding.solver.encode_ite(value, one, zero) if isinstance(value, str) else value
        for value in state
    ]
    return [
        sum(
            (
                value.scale_by(-to_exact(coefficient))
                for coefficient, value in zip(facet.normal, numbers, strict=True)
            ),
            smtlib.make_constant(facet.offset),
        )
        for facet in facets
    ]


def _encode_nonnegative(encoding: SmtEncoding, slack: SmtLinearTerm) -> str:
    return encoding.solver.format_relation("<=", smtlib.make_constant(0), slack)


def _require_unsat_in_polytope(
    encoding: SmtEncoding,
    formula: str,
    slacks: list[SmtLinearTerm],
    support: Iterable[int],
    event: str,
) -> None:
    """Reject unless `formula` is unsatisfiable in the polytope.

    Hundreds of facets at once are too slow, so those not in `support` are asserted lazily, when a
    model violates them.
    """
    solver = encoding.solver
    facet_indices = [index for index in support if 0 <= index < len(slacks)]
    with encoding.open_scope():
        solver.add_assertion(formula)
        while True:
            for index in facet_indices:
                solver.add_assertion(_encode_nonnegative(encoding, slacks[index]))
            result = solver.check_sat()
            if result is not SatResult.SAT:
                break
            slack_values = solver.get_numeric_values(slacks)
            facet_indices = sorted(
                (index for index, value in enumerate(slack_values) if value < 0),
                key=slack_values.__getitem__,
            )[:2]
            if not facet_indices:
                break
    if result is SatResult.SAT:
        raise EvidenceRejectedError(f"the solver found a model that allows {event}")
    if result is not SatResult.UNSAT:
        raise EvidenceRejectedError(f"the solver could not decide whether a model allows {event}")
