"""Reachability on a uniform partition: computes a fixpoint of cells, and checks each one."""

import itertools
import math

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import CellFixpoint
from progverify.check.plant.flowpipe import compute_initial_box
from progverify.check.plant.reachability.engine import ReachSets
from progverify.check.plant.reachability.model import compile_reach_model, list_variables
from progverify.check.plant.reachability.transitions import SAFE
from progverify.domains.intervals import Array
from progverify.model.plant.obligations import PlantObligation

MAX_CELLS = 2_000_000
_BATCH_SIZE = 4_096
_FORKS_PER_CELL = 4
_GENERATOR_COUNT = 8
# Cell indices are stored as float64, which represents integers exactly well beyond this.
_MAX_CELL_INDEX = 2.0**40


def check_cell_fixpoint(obligation: PlantObligation, proof: CellFixpoint) -> None:
    """Cell k of a real is [k*width, (k + 1)*width). Cell k of an integer or a boolean is k."""
    state_terms = obligation.state_terms
    if (
        not state_terms
        or len(proof.exponents) != len(state_terms)
        or not all(abs(exponent) < 900 for exponent in proof.exponents)
    ):
        raise EvidenceRejectedError("the cells do not give each variable a width")
    is_real = np.array([term.sort == "real" for term in state_terms])
    # Powers of two, so that cell boundaries are exact.
    widths = np.where(is_real, np.ldexp(1.0, np.array(proof.exponents, np.int32)), 1.0)
    max_cells = min(proof.max_cells, MAX_CELLS)
    visited: set[tuple[float, ...]] = set()
    worklist: list[tuple[float, ...]] = []

    def add_cells(bounds: Array) -> None:
        boxes = bounds[:, :, : len(state_terms)].transpose(1, 0, 2)
        for low, high in _compute_cell_ranges(boxes[~(boxes[:, 0] > boxes[:, 1]).any(1)], widths):
            if (
                math.prod(last - first + 1 for first, last in zip(low, high, strict=True))
                > max_cells
            ):
                raise EvidenceRejectedError(f"there are more than {max_cells:,} cells")
            new_cells = (
                set(
                    itertools.product(
                        *(range(first, last + 1) for first, last in zip(low, high, strict=True))
                    )
                )
                - visited
            )
            visited.update(new_cells)
            worklist.extend(new_cells)
            if len(visited) > max_cells:
                raise EvidenceRejectedError(f"there are more than {max_cells:,} cells")

    model = compile_reach_model(obligation, state_terms)
    initial_box, _ = compute_initial_box(obligation, list_variables(obligation))
    sets = ReachSets(model, _GENERATOR_COUNT, _FORKS_PER_CELL * _BATCH_SIZE, _BATCH_SIZE)
    sets.load_boxes(initial_box[:, None], is_first_step=True)
    with np.errstate(all="ignore"):
        add_cells(sets.observe_terms(max_width=0).bounds)
        while worklist:
            cells = np.array(worklist[:_BATCH_SIZE], float)
            del worklist[:_BATCH_SIZE]
            boxes = initial_box[:, None].repeat(len(cells), 1)
            upper_indices = np.where(is_real, cells + 1, cells)
            boxes[:, :, : len(state_terms)] = cells * widths, upper_indices * widths
            sets.load_boxes(boxes, is_first_step=False)
            if sets.advance_until(1) != SAFE:
                raise EvidenceRejectedError(
                    "a failure is not ruled out in a cell that runs may reach", "fails"
                )
            add_cells(sets.get_bounds())


def _compute_cell_ranges(boxes: Array, widths: Array) -> list[list[list[int]]]:
    """Return the distinct index ranges that `boxes`, of shape (boxes, 2, variables), overlap."""
    cells = np.floor(boxes / widths)
    cells[:, 0] -= cells[:, 0] * widths > boxes[:, 0]  # The quotient may have underflowed to zero.
    if not (abs(cells) < _MAX_CELL_INDEX).all():
        raise EvidenceRejectedError("the runs are not shown to stay bounded")
    return np.unique(cells.astype(np.int64), axis=0).tolist()
