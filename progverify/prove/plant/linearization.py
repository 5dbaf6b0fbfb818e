"""Piecewise-affine linearization of a closed loop at the states that probe runs visit."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from progverify.check.plant.bmc_induction import iter_disjuncts
from progverify.check.plant.reachability.engine import AffineTable, ReachSets
from progverify.check.plant.reachability.model import compile_reach_model
from progverify.domains.intervals import Array, Interval
from progverify.model.plant.interval_analysis import enclose_choice
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term, collect_subterms
from progverify.prove.plant.probe_runs import iter_probe_bounds, truncate_normal_inputs

MAX_PIECES = 8
_PROBE_STEP_COUNT = 60
# Slopes are read from the affine forms over boxes of this relative radius around each point.
_LINEARIZATION_RADIUS = 2.0**-30
# Points are linearized in batches whose Jacobians have about this many float64 entries (16 MiB).
_BATCH_ENTRIES = 2**21


@dataclass(frozen=True)
class PiecewiseAffineModel:
    """An affine function is a row: its constant, then its slope on each state and each input."""

    # For each piece, a function for each next state.
    affine_maps: Array
    # Functions that must stay at most 0: the property, and the switches that never changed sign.
    constraints: Array
    # One row for each state that a probe run visited.
    visited_states: Array
    input_bounds: Interval

    def maximize_over_inputs(self, function: Array) -> tuple[Array, float]:
        """Return the slopes of `function` on the state, and the maximum of its other terms."""
        state_count = self.visited_states.shape[1]
        input_contribution = (self.input_bounds * function[1 + state_count :]).max(0).sum()
        return function[1 : 1 + state_count], float(function[0] + input_contribution)


def linearize_closed_loop(obligation: PlantObligation, seed: int) -> PiecewiseAffineModel | None:
    """Return None if a probed value is not finite, or there are more than `MAX_PIECES` pieces.

    Call it with numpy's warnings disabled.
    """
    variables = obligation.state_terms + obligation.inputs
    steps = iter_probe_bounds(obligation, variables, seed, cover_all_inputs=False)
    points = np.concatenate([bounds.mean(0) for bounds in islice(steps, _PROBE_STEP_COUNT)])
    if not np.isfinite(points).all():
        return None
    radii = np.array([0.0 if term.sort == "bool" else _LINEARIZATION_RADIUS for term in variables])
    radii = radii * np.maximum(abs(points).max(0), 1)
    next_terms = [obligation.system.get_next_term(term) for term in obligation.state_terms]
    violation_literals = [
        (term, polarity)
        for term, polarity in iter_disjuncts(obligation.violation, True)
        if term.operator in ("lt", "le")
    ]
    switches = [
        term
        for term in collect_subterms(next_terms)
        if term.operator in ("lt", "le", "min", "max", "abs")
    ]
    difference_batches: dict[Term, list[Array]] = {
        term: [] for term in (*dict(violation_literals), *switches)
    }
    maps = np.empty((0, len(next_terms), 1 + len(variables)))
    operands = (operand for term in difference_batches for operand in term.arguments)
    observed_terms = list(dict.fromkeys([*next_terms, *operands]))
    row_count = len(observed_terms) + len(variables)
    batch_size = min(max(_BATCH_ENTRIES // (row_count * (len(variables) + 8)), 1), len(points))
    model = compile_reach_model(obligation, observed_terms, is_checked=False)
    sets = ReachSets(model, 0, max_loaded_sets=batch_size)
    for offset in range(0, len(points), batch_size):
        batch = points[offset : offset + batch_size]
        sets.load_boxes(np.array([batch - radii, batch + radii]), is_first_step=False)
        table = sets.observe_terms(max_width=len(variables))
        linearizer = _Linearizer(table, observed_terms, sets.get_variables(), batch)
        batch_maps = np.stack([linearizer.linearize_term(term) for term in next_terms], 1)
        maps = _deduplicate_functions(np.concatenate([maps, batch_maps]))
        if len(maps) > MAX_PIECES:
            return None
        for term, differences in difference_batches.items():
            differences.append(linearizer.linearize_difference(term))
    if not len(maps):
        return None
    constraints = [
        np.concatenate(difference_batches[term]) * (1 if polarity else -1)
        for term, polarity in violation_literals
    ]
    for term in switches:
        difference = np.concatenate(difference_batches[term])
        values = difference[:, 0] + (difference[:, 1:] * points).sum(1)
        if (values > 0).all() or (values < 0).all():
            constraints.append(-np.sign(values[0]) * difference)
    functions = _deduplicate_functions(np.array(constraints).reshape(-1, 1 + len(variables)))
    inputs = (
        np.array(
            [enclose_choice(obligation.system.inputs[term])[:, 0] for term in obligation.inputs]
        )
        .reshape(-1, 2)
        .T
    )
    inputs = truncate_normal_inputs(obligation, obligation.inputs, inputs)
    return PiecewiseAffineModel(maps, functions, points[:, : len(obligation.state_terms)], inputs)


def _deduplicate_functions(functions: Array) -> Array:
    functions = functions[np.isfinite(functions).all(tuple(range(1, functions.ndim)))]
    distinct: list[Array] = []
    while len(functions) and len(distinct) < 1_000:
        distinct.append(functions[0])
        is_close = np.isclose(functions, functions[0], rtol=1e-9, atol=1e-9)
        functions = functions[~is_close.reshape(len(functions), -1).all(1)]
    return np.array(distinct).reshape(-1, *functions.shape[1:])


class _Linearizer:
    """Reads slopes from `table`, which has the forms of `terms` over small boxes round `points`."""

    def __init__(
        self, table: AffineTable, terms: list[Term], variables: AffineTable, points: Array
    ) -> None:
        self.table, self.points = table, points
        self.term_indices = {term: index for index, term in enumerate(terms)}
        self.radii = variables.coefficients.sum(2)

    def linearize_term(self, term: Term) -> Array:
        """Return the affine function of `term` at each point, or NaN where it is on a switch."""
        result = np.zeros((len(self.points), 1 + self.points.shape[1]))
        if term.sort == "bool":
            return result
        table, index = self.table, self.term_indices[term]
        coefficients = table.coefficients[:, index]
        radii = self.radii[:, : coefficients.shape[1]]
        result[:, 1 : 1 + radii.shape[1]] = np.where(radii > 0, coefficients / radii, 0.0)
        result[:, 0] = table.centers[:, index] - (result[:, 1:] * self.points).sum(1)
        tolerance = _LINEARIZATION_RADIUS * 1e-3 + 1e-3 * abs(coefficients).sum(1)
        result[table.errors[:, index] > tolerance] = np.nan
        return result

    def linearize_difference(self, term: Term) -> Array:
        """Linearize the last argument of `term`, minus the first if there are two."""
        *first, last = map(self.linearize_term, term.arguments)
        return last - first[0] if first else last
