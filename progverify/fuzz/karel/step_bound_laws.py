"""A law that compares step bounds for every size with explicit-state model checking."""

from contextlib import suppress

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import AbstractionProof
from progverify.check.grid.checker import GridChecker
from progverify.errors import InputError
from progverify.fuzz.karel.oracle import WorldCase
from progverify.fuzz.oracle import Disagreement
from progverify.prove.grid.step_bounds import find_least_bound, prove_step_bounds
from progverify.prove.reports import EvidenceReport

_ABSTRACTION = AbstractionProof(3, 1, 2, partition_radius=0)
_MAX_ABSTRACT_STATES, _MAX_CONCRETE_STATES = 1_000, 100_000
_GRID_SIZES = ((3, 3), (3, 4), (4, 3), (5, 5), (6, 7), (3, 14), (13, 4))


def _build_checker(case: WorldCase, formula: str) -> GridChecker:
    ranges = "param height in 3..", "param width in 3.."
    problem = case.problem(*ranges, f"property bounded: {formula}")
    return GridChecker(problem, problem.properties[-1])


def check_step_bounds(case: WorldCase) -> None:
    """The least bound that the search finds is proved, and no run at `_GRID_SIZES` exceeds it."""
    try:
        checker = _build_checker(case, "terminates")
        bound = find_least_bound(checker, _ABSTRACTION, _MAX_ABSTRACT_STATES)
    except EvidenceRejectedError:
        return
    if bound is None:
        return
    checker = _build_checker(case, f"always t <= {bound}")
    (report,) = prove_step_bounds(checker, _ABSTRACTION, _MAX_ABSTRACT_STATES)
    if not isinstance(report, EvidenceReport):
        raise Disagreement(f"the search finds the bound {bound}, but {report.message}")
    for height, width in _GRID_SIZES:
        params = {"height": height, "width": width}
        with suppress(EvidenceRejectedError, InputError):
            if checker.find_counterexample(params, _MAX_CONCRETE_STATES):
                raise Disagreement(f"the bound {bound} is proved, but fails at {height} by {width}")
