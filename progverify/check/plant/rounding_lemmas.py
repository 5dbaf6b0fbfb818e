"""Lazy SMT refinement: adds lemmas about rounding and library functions that a model violates.

An encoding allows each rounding any small error. That suffices for a property with a margin. A
tight property (`x <= 0.5 implies u == 0`) also needs the lemma that rounding is monotone.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from progverify.check.plant.smt_encoding import ApproximatedCall, SmtEncoding
from progverify.check.smt_solver import SatResult
from progverify.domains import intervals
from progverify.domains.exact import ExactNumber, round_to_nearest, to_exact
from progverify.domains.smtlib import SmtLinearTerm, format_and, format_not, make_constant

MAX_REFINEMENT_ROUNDS = 150
# Midpoint lemmas exclude one float at a time. That finds isolated counterexamples but rarely
# completes a proof, so they get few rounds.
MAX_POINT_ROUNDS = 12


class _RoundingInModel(NamedTuple):
    """The operand and the result of one rounding: their values in a model, and their terms."""

    operand_value: ExactNumber
    result_value: ExactNumber
    operand: SmtLinearTerm
    result: SmtLinearTerm


def check_sat_with_lemmas(encoding: SmtEncoding, rounds: int = MAX_REFINEMENT_ROUNDS) -> SatResult:
    """Check satisfiability, adding the lemmas that each model violates, up to `rounds` times."""
    point_rounds = 0
    for _ in range(rounds):
        result = encoding.solver.check_sat()
        if result is not SatResult.SAT or not encoding.exact_rounding:
            return result
        lemmas = _build_monotonicity_lemmas(encoding) + _build_interval_lemmas(encoding)
        if not lemmas and point_rounds < MAX_POINT_ROUNDS:
            lemmas = _build_midpoint_lemmas(encoding)
            point_rounds += 1
        if not lemmas:
            return result
        for lemma in lemmas:
            encoding.solver.add_assertion(lemma)
    return encoding.solver.check_sat()


def _attach_model_values(
    encoding: SmtEncoding, pairs: list[tuple[SmtLinearTerm, SmtLinearTerm]]
) -> list[_RoundingInModel]:
    values = encoding.solver.get_numeric_values([smt_term for pair in pairs for smt_term in pair])
    return [
        _RoundingInModel(values[2 * index], values[2 * index + 1], *pair)
        for index, pair in enumerate(pairs)
    ]


def _build_monotonicity_lemmas(encoding: SmtEncoding) -> list[str]:
    """If a <= b, then round(a) <= round(b). Rounding is odd, and fixes every float64."""
    relation = encoding.solver.format_relation
    floats = {term.value for term, _ in encoding.encoded_terms if term.operator == "const"}
    fixed_points = [make_constant(value) for value in floats if isinstance(value, float)]
    fixed_points += [result for _, result in encoding.roundings]
    pairs = [*encoding.roundings, *((smt_term, smt_term) for smt_term in fixed_points)]
    pairs += [(-operand, -result) for operand, result in pairs]
    lemmas = []
    roundings = _attach_model_values(encoding, pairs)
    roundings.sort(key=lambda rounding: (rounding.operand_value, -rounding.result_value))
    for low, high in pairwise(roundings):
        if low.result_value > high.result_value:
            premise = relation("<=", low.operand, high.operand)
            conclusion = relation("<=", low.result, high.result)
            lemmas.append(f"(=> {premise} {conclusion})")
    return lemmas


def _build_midpoint_lemmas(encoding: SmtEncoding) -> list[str]:
    """A value on either side of the midpoint of two adjacent floats rounds to that side."""
    relation = encoding.solver.format_relation
    lemmas = []
    for value, model_result, unrounded, result in _attach_model_values(
        encoding, encoding.roundings
    ):
        nearest = round_to_nearest(value)
        if not abs(nearest) < 1e308 or to_exact(nearest) == model_result:
            continue
        neighbors = math.nextafter(nearest, -math.inf), nearest, math.nextafter(nearest, math.inf)
        for low, high in pairwise(neighbors):
            midpoint = (to_exact(low) + to_exact(high)) / 2
            rounds_down = relation(
                "<=" if round_to_nearest(midpoint) == low else "<",
                unrounded,
                make_constant(midpoint),
            )
            down = relation("<=", result, make_constant(low))
            up = relation("<=", make_constant(high), result)
            lemmas.append(f"(ite {rounds_down} {down} {up})")
    return lemmas


def _build_interval_lemmas(encoding: SmtEncoding) -> list[str]:
    lemmas = [
        build_interval_lemma(encoding, approximation) for approximation in encoding.approximations
    ]
    return [lemma for lemma in lemmas if lemma]


def build_interval_lemma(encoding: SmtEncoding, call: ApproximatedCall) -> str | None:
    """Bound `call` on the widest box around its arguments that excludes the model's result."""
    solver = encoding.solver
    model_result, *point = solver.get_numeric_values([call.result, *call.arguments])
    radii = 4.0 ** np.arange(8, -30, -1)
    # Each box is tried centered on the point, and with the point at its low and its high corner.
    offsets = np.hstack([np.outer(side, radii) for side in ((-1, 1), (0, 1), (-1, 0))])
    offsets = offsets[:, np.argsort(offsets[0] - offsets[1], kind="stable")]
    with np.errstate(all="ignore"):
        boxes = [
            intervals.add(intervals.from_exact_bounds(argument, argument), offsets)
            for argument in point
        ]
        results = intervals.apply_operator(call.operator, call.is_rounded, *boxes)
    model_interval = intervals.from_exact_bounds(model_result, model_result)
    for index in np.flatnonzero(
        (model_interval[1] < results[0]) | (results[1] < model_interval[0])
    )[:1]:
        inside = [
            _encode_within_bounds(encoding, argument, box[:, index])
            for argument, box in zip(call.arguments, boxes, strict=True)
        ]
        bounded = _encode_within_bounds(encoding, call.result, results[:, index])
        return f"(or {format_not(format_and(inside))} {bounded})"
    return None


def _encode_within_bounds(
    encoding: SmtEncoding, smt_term: SmtLinearTerm, bounds: intervals.Array
) -> str:
    low, high = bounds.tolist()
    relation = encoding.solver.format_relation
    above = [relation("<=", make_constant(low), smt_term)] if math.isfinite(low) else []
    below = [relation("<=", smt_term, make_constant(high))] if math.isfinite(high) else []
    return format_and(above + below)
