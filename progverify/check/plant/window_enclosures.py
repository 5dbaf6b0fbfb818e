"""Encloses a condition on an input window over many cells at once, in intervals or affine forms.

Cells are stacked in an array of shape (2, cells, variables).
"""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from progverify.domains.intervals import Array
from progverify.model.plant.interval_analysis import enclose_term
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import COMPARISONS, Term

# Only this many comparisons guide the choice of a split.
_MAX_ATOMS = 64
# The weight of the linear part of an affine form in its imprecision. It matters only where several
# comparisons interact.
_LINEAR_WEIGHT = 1 / 32
_GENERATOR_COUNT, _MAX_LOADED_ENTRIES = 16, 2**20


class Enclosure(NamedTuple):
    # Of shape (2, cells): the bounds of the condition, each 0 or 1.
    condition: Array
    # Of shape (cells, atoms): whether each comparison is undecided, and the error in its operands.
    is_undecided: Array
    imprecision: Array


class CellEvaluator(Protocol):
    def enclose_cells(self, cells: Array) -> Enclosure: ...

    def refute_by_cases(self, cell: Array) -> bool:
        """Whether a case split on its comparisons shows the condition false on one `cell`."""


def _list_atoms(condition: Term) -> list[Term]:
    """The comparisons of which `condition` is a boolean combination."""
    visited, pending = {condition}, [condition]
    for term in pending:
        for argument in term.arguments:
            if argument.sort == "bool" and argument not in visited:
                visited.add(argument)
                pending.append(argument)
    return [term for term in pending if term.operator in COMPARISONS][:_MAX_ATOMS]


class IntervalEvaluator:
    """Needs no compiled kernel. `variables` are the terms of a cell's last axis."""

    def __init__(self, condition: Term, variables: list[Term]) -> None:
        self._condition, self._variables = condition, variables
        self._atoms = _list_atoms(condition)

    def enclose_cells(self, cells: Array) -> Enclosure:
        bounds = {term: cells[:, :, index] for index, term in enumerate(self._variables)}
        condition = enclose_term(self._condition, bounds)
        is_undecided = np.zeros((cells.shape[1], len(self._atoms)), bool)
        imprecision = np.zeros(is_undecided.shape)
        for index, atom in enumerate(self._atoms):
            is_undecided[:, index] = bounds[atom][0] != bounds[atom][1]
            imprecision[:, index] = sum(np.ptp(bounds[term], axis=0) for term in atom.arguments)
        return Enclosure(np.broadcast_to(condition, cells.shape[:2]), is_undecided, imprecision)

    def refute_by_cases(self, cell: Array) -> bool:
        return False


class AffineEvaluator:
    """Runs the reachability engine on the `obligation` of an input window, for one step."""

    def __init__(self, obligation: PlantObligation, condition: Term, variables: list[Term]) -> None:
        # These import numba.
        from progverify.check.plant.reachability.engine import ReachSets
        from progverify.check.plant.reachability.model import compile_reach_model, list_variables

        obligation = replace(
            obligation,
            assumption=obligation.system.terms.true,
            violation=condition,
            final_violation=condition,
        )
        atoms = _list_atoms(condition)
        observed = [condition, *(term for atom in atoms for term in (atom, *atom.arguments))]
        self._columns = list(map(variables.index, list_variables(obligation)))
        row_size = (len(self._columns) + len(observed)) * (3 * len(self._columns) + 32)
        self._batch_size = max(_MAX_LOADED_ENTRIES // row_size, 1)
        self._sets = ReachSets(
            compile_reach_model(obligation, observed),
            _GENERATOR_COUNT,
            max_loaded_sets=self._batch_size,
        )
        self._sets.set_goal(0, None, False)

    def enclose_cells(self, cells: Array) -> Enclosure:
        batches = [
            self._enclose_batch(cells[:, start : start + self._batch_size])
            for start in range(0, cells.shape[1], self._batch_size)
        ]
        conditions, undecided_masks, imprecisions = zip(*batches, strict=True)
        return Enclosure(np.hstack(conditions), np.vstack(undecided_masks), np.vstack(imprecisions))

    def _enclose_batch(self, cells: Array) -> Enclosure:
        self._sets.load_boxes(cells[:, :, self._columns], is_first_step=True)
        forms = self._sets.observe_terms(max_width=len(self._columns))
        errors = forms.errors + _LINEAR_WEIGHT * abs(forms.coefficients).sum(2)
        is_undecided = forms.bounds[0, :, 1::3] != forms.bounds[1, :, 1::3]
        return Enclosure(forms.bounds[:, :, 0], is_undecided, errors[:, 2::3] + errors[:, 3::3])

    def refute_by_cases(self, cell: Array) -> bool:
        from progverify.check.plant.reachability.transitions import SAFE

        self._sets.load_boxes(cell[:, None, self._columns], is_first_step=True)
        return self._sets.advance_until(1) == SAFE and not len(self._sets)
