"""Probe runs: a few sampled runs, propagated as reach sets to estimate the reachable states."""

from collections.abc import Iterator, Sequence

import numpy as np

from progverify.check.plant.flowpipe import compute_initial_box
from progverify.check.plant.reachability.engine import ReachSets
from progverify.check.plant.reachability.model import compile_reach_model, list_variables
from progverify.domains import intervals
from progverify.domains.intervals import Array, Interval
from progverify.model.plant.obligations import PlantObligation
from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.model.terms import Term

PROBE_COUNT = 24
_GENERATOR_COUNT = 60


def _sample_points(box: Interval, is_real: Array, rng: np.random.Generator) -> Array:
    """Sample mostly the corners of `box`, and some interior points, as boxes of zero width."""
    shape = PROBE_COUNT, box.shape[1]
    is_corner = np.arange(PROBE_COUNT)[:, None] % 4 > 0
    fractions = np.where(is_corner, rng.integers(0, 2, shape), rng.random(shape))
    low, high = box[0], np.where(np.isfinite(box[1]), box[1], box[0] + 16)
    values = low * (1 - fractions) + high * fractions
    return np.array([np.where(is_real, values, np.rint(values))] * 2)


def truncate_normal_inputs(
    obligation: PlantObligation, variables: Sequence[Term], box: Interval
) -> Interval:
    """Return `box` with the sampling bounds of each `normal` input. No proof may rely on them."""
    box = box.copy()
    for index, term in enumerate(variables):
        if (choice := obligation.system.inputs.get(term)) and choice.distribution:
            box[:, index] = compute_sampling_bounds(choice)
    return box


def iter_probe_bounds(
    obligation: PlantObligation, terms: Sequence[Term], seed: int, cover_all_inputs: bool
) -> Iterator[Array]:
    """Yield the bounds of `terms` at each step, of shape (2, probes, terms), until all stop.

    With `cover_all_inputs` each probe covers every input. Otherwise it is a single run.
    """
    rng = np.random.default_rng(seed)
    model = compile_reach_model(obligation, terms, is_checked=False)
    variables = list_variables(obligation, terms)
    full_box, _ = compute_initial_box(obligation, variables)
    box = truncate_normal_inputs(obligation, variables, full_box)
    inputs = slice(model.state_count, None)
    boxes = _sample_points(box, model.is_real, rng)
    if cover_all_inputs:
        boxes[:, :, inputs] = full_box[:, None, inputs]
    sets = ReachSets(model, _GENERATOR_COUNT, max_loaded_sets=PROBE_COUNT)
    sets.load_boxes(boxes, is_first_step=True)
    while len(sets):
        yield sets.observe_terms(max_width=0).bounds
        sets.advance_until(sets.step + 1)
        if not cover_all_inputs:
            # Points need no generators, which would make each step far slower.
            boxes = np.array([intervals.to_midpoint_radius(sets.get_bounds())[0]] * 2)
            points = _sample_points(box[:, inputs], model.is_real[inputs], rng)
            boxes[:, :, inputs] = points[:, : len(sets)]
            sets.load_boxes(np.where(model.is_real, boxes, np.rint(boxes)), is_first_step=False)
