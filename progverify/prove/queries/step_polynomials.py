"""Finds a bound on the steps to a goal, as a polynomial in a grid world's unbounded params."""

from collections.abc import Iterator
from contextlib import suppress

from progverify.check.errors import EvidenceRejectedError
from progverify.check.grid.checker import GridChecker
from progverify.prove.grid.methods import iter_abstractions
from progverify.prove.grid.step_bounds import find_least_bound
from progverify.prove.queries.attempts import Claim
from progverify.syntax.typed_world import GridProblem

# If these abstractions give no bound, then a finer one seldom does.
_ABSTRACTION_COUNT, _MAX_STATES = 3, 20_000


def iter_step_polynomials(claim: Claim) -> Iterator[str]:
    """Yield at most one candidate for `claim`, an `eventually` with no bound, as spec text."""
    assert isinstance(claim.problem, GridProblem)
    checker = GridChecker(claim.problem, claim.prop)
    for abstraction in list(iter_abstractions(checker.obligation))[:_ABSTRACTION_COUNT]:
        with suppress(EvidenceRejectedError):
            if bound := find_least_bound(checker, abstraction, _MAX_STATES):
                yield bound
                return
