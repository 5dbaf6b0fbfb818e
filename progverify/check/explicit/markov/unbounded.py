"""Encloses the value of a Markov chain that has no bound, by iterative refinement."""

import math
from collections.abc import Iterator

import numpy as np

from progverify.check.explicit.graph import ROOT
from progverify.check.explicit.markov.chain import MarkovChain
from progverify.check.explicit.markov.enclosure import Enclosure
from progverify.check.explicit.markov.linear_solver import LinearSolver
from progverify.check.explicit.markov.residuals import VerifiedResiduals, compute_residuals

# The error that the first solve aims at. Each refinement aims at `_REFINEMENT_FACTOR` of the last.
_INITIAL_ERROR = 2e-11
_REFINEMENT_FACTOR = 0.01
_MAX_SOLVE_COUNT = 5
# The relative residual that suffices for a vector of weights, whose drift need only be positive.
_WEIGHT_TOLERANCE = 0.25


def iter_unbounded_enclosures(chain: MarkovChain) -> Iterator[Enclosure]:
    """Yield enclosures from successive refinements. An ill-conditioned chain may yield none."""
    solver = LinearSolver(chain)
    expected_steps = solver.solve_system(np.ones(chain.graph.node_count), _WEIGHT_TOLERANCE)
    tolerance = _INITIAL_ERROR / max(1.0, abs(float(expected_steps[ROOT])))
    values = chain.settled_values.astype(np.float64)
    previous_magnitude = math.inf
    for solve_index in range(_MAX_SOLVE_COUNT):
        corrections = solver.solve_system(compute_residuals(chain, values), tolerance)
        residuals = VerifiedResiduals(chain, values, corrections)
        with np.errstate(all="ignore"):
            values += corrections
        del corrections
        if enclosure := residuals.enclose_value(expected_steps):
            yield enclosure
        if solve_index > 0:
            # These weights do not charge the greatest residual to every step of a run.
            expected_errors = solver.solve_system(
                residuals.magnitudes + tolerance, _WEIGHT_TOLERANCE * tolerance
            )
            if enclosure := residuals.enclose_value(expected_errors):
                yield enclosure
            del expected_errors
        magnitude = float(residuals.magnitudes.sum())
        if not magnitude < previous_magnitude / 2:
            return
        previous_magnitude = magnitude
        del residuals
        tolerance *= _REFINEMENT_FACTOR
