"""Encloses a probability or an expected return, by the cheapest method first."""

from collections.abc import Iterator

from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit.graph import ROOT
from progverify.check.explicit.markov.bounded import compute_bounded_enclosure
from progverify.check.explicit.markov.chain import MarkovChain
from progverify.check.explicit.markov.elimination import solve_by_elimination
from progverify.check.explicit.markov.enclosure import Enclosure
from progverify.check.explicit.markov.unbounded import iter_unbounded_enclosures

# State elimination does about a million operations in a second.
_MAX_QUICK_OPERATIONS, _MAX_OPERATIONS = 10_000, 4_000_000
_NEGLIGIBLE_VALUE = 1e-17
# A large chain with a bound first gets a faster pass, which may neglect this much in each step and
# in total. The error is seldom a tenth of that.
_MIN_COARSE_EDGE_COUNT, _MAX_COARSE_VALUE, _MAX_COARSE_TOTAL = 1_000_000, 1e-11, 1e-9


def iter_enclosures(chain: MarkovChain, prefers_exact: bool = True) -> Iterator[Enclosure]:
    """Yield nested enclosures of the value at `ROOT`: at least one, and none after a point.

    With `prefers_exact`, a chain of about a thousand edges at most is solved in rationals at once.
    Raises `EvidenceRejectedError` if no method gives a bound.
    """
    tightest = None
    for enclosure in _iter_method_results(chain, prefers_exact):
        if enclosure is None:
            continue
        if not chain.is_return and not chain.is_settled[ROOT]:
            # Without a bound, a node that is not settled can reach both outcomes.
            is_open = chain.bound is None
            enclosure = enclosure.intersect(Enclosure(fmpq(0), fmpq(1), is_open, is_open))
        tightest = enclosure.intersect(tightest or enclosure)
        yield tightest
        if tightest.width == 0:
            return
    if tightest is None:
        raise EvidenceRejectedError("the Markov chain is too ill-conditioned for float64")


def _iter_method_results(chain: MarkovChain, prefers_exact: bool) -> Iterator[Enclosure | None]:
    if chain.is_settled[ROOT]:
        value = fmpq(int(chain.settled_values[ROOT]))
        yield Enclosure(value, value)
        return
    if prefers_exact:
        yield solve_by_elimination(chain, _MAX_QUICK_OPERATIONS)
    if chain.bound is None:
        yield from iter_unbounded_enclosures(chain)
    else:
        coarse_value = min(_MAX_COARSE_VALUE, _MAX_COARSE_TOTAL / (chain.bound + 1))
        if len(chain.graph.targets) > _MIN_COARSE_EDGE_COUNT and coarse_value > _NEGLIGIBLE_VALUE:
            yield compute_bounded_enclosure(chain, coarse_value)
        yield compute_bounded_enclosure(chain, _NEGLIGIBLE_VALUE)
        # Rationals grow with each step. If balls take too long, they would take longer.
        if (ball := solve_by_elimination(chain, _MAX_OPERATIONS, uses_balls=True)) is None:
            return
        yield ball
    yield solve_by_elimination(chain, _MAX_OPERATIONS)
