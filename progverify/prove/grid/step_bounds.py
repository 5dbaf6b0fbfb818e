"""Proves the step bounds of a property by ranking functions, and finds the least such bound."""

import math
from collections import Counter

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import AbstractionProof, PolynomialRanking, StepBoundProof
from progverify.check.grid.checker import GridChecker
from progverify.check.grid.handelman import ExactPolynomial, expand_polynomial, get_polynomial_ring
from progverify.check.grid.ranking_conditions import RankingConditions
from progverify.check.grid.step_bounds import PolynomialPiece, StepBound
from progverify.prove.grid.ranking_search import (
    ProgramTooLargeError,
    RankingProgram,
    TemplateShape,
    instantiate_template,
)
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream

METHOD_NAME = "ranking function"
# Successively tighter searches. A linear program of more than 20,000 columns can take minutes.
_COARSE_SHAPE = TemplateShape(reads_every_slot=False, max_merged_paths=1, max_columns=60_000)
_FINE_SHAPE = TemplateShape(reads_every_slot=True, max_merged_paths=1, max_columns=20_000)
_SHAPES = _COARSE_SHAPE, _FINE_SHAPE, _FINE_SHAPE._replace(max_merged_paths=16)
# `find_least_bound` minimizes a bound's mean over params up to this far above their minima.
_PARAM_SPAN = 200
# Each nested loop adds one to the degree of a bound.
_MAX_SEARCHED_DEGREE = 3


def prove_step_bounds(
    checker: GridChecker, abstraction: AbstractionProof, max_states: int
) -> ReportStream:
    """Search one `abstraction` of the property without its step bounds, if it has any."""
    if not checker.step_bounds:
        return
    try:
        conditions = checker.build_ranking_conditions(abstraction, max_states)
        rankings = tuple(_find_ranking(conditions, bound) for bound in checker.step_bounds)
        proof = StepBoundProof(abstraction, rankings)
        yield EvidenceReport(METHOD_NAME, checker.check_proof(proof, max_states))
    except EvidenceRejectedError as rejection:
        yield ProgressReport(
            METHOD_NAME, f"with a value bound of {abstraction.value_bound}, {rejection}"
        )


def _find_ranking(conditions: RankingConditions, bound: StepBound) -> PolynomialRanking:
    degree = max(1, *(piece.value.total_degree() for piece in bound))
    reason = f"no ranking function of degree {degree} is within the step bound"
    for shape in _SHAPES:
        search = RankingProgram(conditions, shape, bound, degree)
        excess_column = search.excess[()]
        if (solution := search.program.minimize({excess_column: 1.0})) is not None:
            if excess_column not in solution:
                return search.extract_ranking(solution)
            reason = f"only the step bound plus {solution[excess_column].ceil()} is shown"
    raise EvidenceRejectedError(reason)


def find_least_bound(
    checker: GridChecker, abstraction: AbstractionProof, max_states: int
) -> str | None:
    """Return the least step bound of the lowest degree that has a ranking function, as spec text.

    It bounds the steps until the property of `checker` is decided, and is not yet proved. Raises
    `EvidenceRejectedError` unless `abstraction` proves that property without its step bounds.
    """
    conditions = checker.build_ranking_conditions(abstraction, max_states)
    params = conditions.space.obligation.free_params
    ring = get_polynomial_ring(len(params) + 1)
    zero = [PolynomialPiece((), ring.constant(0))]
    for degree in range(1, _MAX_SEARCHED_DEGREE + 1):
        try:
            search = RankingProgram(conditions, _FINE_SHAPE, zero, degree, excess_degree=degree)
        except ProgramTooLargeError:
            search = RankingProgram(conditions, _COARSE_SHAPE, zero, degree, excess_degree=degree)
        costs = {
            column: math.prod(_PARAM_SPAN**power / (power + 1) for power in Counter(key).values())
            for key, column in search.excess.items()
        }
        if (solution := search.program.minimize(costs)) is not None:
            offsets = [
                variable - int(param.low)
                for variable, param in zip(ring.gens(), params, strict=False)
            ]
            bound = expand_polynomial(instantiate_template(search.excess, solution), offsets, ring)
            return _format_bound(bound, [param.symbol.name for param in params])
    return None


def _format_bound(bound: ExactPolynomial, names: list[str]) -> str:
    """Return an integer expression for `bound`, rounded down."""
    denominator = math.lcm(*(int(coefficient.q) for coefficient in bound.coeffs()))
    summands = []
    for powers, coefficient in sorted(bound.terms(), key=lambda term: -sum(term[0])):
        factors = [
            name if power == 1 else f"{name}^{power}"
            for name, power in zip(names, powers, strict=False)
            if power
        ]
        magnitude = abs(coefficient) * denominator
        if magnitude != 1 or not factors:
            factors.insert(0, str(magnitude))
        summands.append(("+ " if coefficient > 0 else "- ") + "*".join(factors))
    text = " ".join(summands).removeprefix("+ ") or "0"
    return text if denominator == 1 else f"floor(({text}) / {denominator})"
