"""Tunes the constants of one tree by CMA-ES, least squares, or local search on the proof gap."""

import random
from collections.abc import Callable

import numpy as np
from cmaes import CMA

from progverify.domains.intervals import Array
from progverify.synth.plant.episode_suite import TUNING_STEPS
from progverify.synth.plant.objective import PlantCandidate, SketchEvaluator
from progverify.synth.plant.task_budget import TUNING_BUDGET_FRACTION, BudgetMeter
from progverify.transforms.holes import assign_hole_values

# CMA-ES is quadratic in the dimension. A larger tree has only a subset of its holes tuned at once.
MAX_TUNED_HOLES = 32
# The number of attempts to reduce the gap of a peak-to-peak bound, and of a slower flowpipe.
_PEAK_BOUND_ATTEMPTS, _FLOWPIPE_ATTEMPTS = 30, 1


def run_cma_es(
    evaluator: SketchEvaluator,
    start: Array,
    directions: Array,
    step_budget: int,
    shape: tuple[int, int],
    rng: random.Random,
    is_budget_exhausted: Callable[[], bool],
) -> tuple[Array, Array, int]:
    """Each row of `directions` is an initial step. `shape` is (generations, population size).

    Returns the final mean, the best values of the last generation, and the candidate count.
    """
    dimension, (generations, population_size) = len(directions), shape
    # CMA-ES needs two dimensions.
    optimizer = CMA(
        np.zeros(max(dimension, 2)), 1.0, seed=rng.getrandbits(31), population_size=population_size
    )

    def compute_values(points: Array) -> Array:
        return evaluator.sketch.project_values(start + points[:, :dimension] @ directions)

    best, candidate_count = start, 0
    for _ in range(generations):
        points = np.array([optimizer.ask() for _ in range(population_size)])
        sort_keys, candidate_count = (
            evaluator.compute_sort_keys(rows := compute_values(points), step_budget, rng),
            candidate_count + population_size,
        )
        order = sorted(range(len(sort_keys)), key=sort_keys.__getitem__)
        best = rows[order[0]]
        optimizer.tell([(points[index], rank) for rank, index in enumerate(order)])
        if optimizer.should_stop() or is_budget_exhausted():
            break
    return compute_values(optimizer.mean[None])[0], best, candidate_count


def _select_sensitive_holes(evaluator: SketchEvaluator, rng: random.Random) -> list[int]:
    """Return the indices of up to `MAX_TUNED_HOLES` holes that affect violation or margin."""
    sketch, hole_count = evaluator.sketch, len(evaluator.sketch.holes)
    indices = rng.sample(range(hole_count), min(hole_count, 16 * MAX_TUNED_HOLES))
    rows = np.tile(sketch.values, (len(indices) + 1, 1))
    rows[range(len(indices)), indices] += [sketch.holes[index].scale / 4 for index in indices]
    *keys, baseline_key = (
        sort_key[:2]
        for sort_key in evaluator.compute_sort_keys(sketch.project_values(rows), TUNING_STEPS, rng)
    )
    return [index for index, key in zip(indices, keys, strict=True) if key != baseline_key][
        :MAX_TUNED_HOLES
    ] or indices[:MAX_TUNED_HOLES]


def tune_constants(
    evaluator: SketchEvaluator,
    step_sizes: Array,
    generations: int,
    step_budget: int,
    max_candidates: int,
    rng: random.Random,
    meter: BudgetMeter,
) -> tuple[PlantCandidate, int]:
    """Try at most `max_candidates` value vectors, each for `step_budget` simulation steps."""
    start = evaluator.sketch.project_values(evaluator.sketch.values)
    if np.count_nonzero(step_sizes) > MAX_TUNED_HOLES:
        step_sizes = step_sizes * np.isin(
            np.arange(len(step_sizes)), _select_sensitive_holes(evaluator, rng)
        )
    population_size = 8 + int(np.count_nonzero(step_sizes))
    if not step_sizes.any() or max_candidates < population_size:
        return evaluator.evaluate_candidate(start), 1
    shape = min(generations, max_candidates // population_size), population_size
    directions = step_sizes * (np.flatnonzero(step_sizes)[:, None] == np.arange(len(step_sizes)))
    *final_values, candidate_count = run_cma_es(
        evaluator,
        start,
        directions,
        step_budget,
        shape,
        rng,
        lambda: meter() > TUNING_BUDGET_FRACTION,
    )
    if evaluator.imitation_evaluator:
        final_values.append(_refine_least_squares(evaluator, final_values[-1], step_sizes))
    return min(
        map(evaluator.evaluate_candidate, (start, *final_values)),
        key=evaluator.objective.compute_sort_key,
    ), candidate_count


def _refine_least_squares(evaluator: SketchEvaluator, start: Array, step_sizes: Array) -> Array:
    """Refine `start` by nonlinear least squares on the imitation residuals."""

    from scipy.optimize import least_squares

    def compute_values(point: Array) -> Array:
        row = start.copy()
        row[step_sizes > 0] += point * step_sizes[step_sizes > 0]
        return evaluator.sketch.project_values(row)

    imitation_evaluator = evaluator.imitation_evaluator
    assert imitation_evaluator is not None
    with np.errstate(all="ignore"):
        fit = least_squares(
            lambda point: imitation_evaluator.compute_residuals(compute_values(point)).ravel(),
            np.zeros(np.count_nonzero(step_sizes)),
            max_nfev=8,
        )
    return compute_values(fit.x)


def minimize_proof_gap(
    evaluator: SketchEvaluator, step_fraction: float, rng: random.Random
) -> tuple[PlantCandidate, float, int]:
    """Search locally for a smaller proof gap. Returns the candidate, its gap and the count tried.

    Each attempt is slow, so this is stochastic hill climbing. Constants are kept to 3 significant
    digits, as rounding them afterwards could invalidate the proof.
    """
    sketch, objective = evaluator.sketch, evaluator.objective
    best, candidate_count = sketch.values, 0
    min_gap, warm_start = objective.compute_proof_gap(evaluator.tree)
    while min_gap and candidate_count < (
        _PEAK_BOUND_ATTEMPTS
        if any(bounds is not None for bounds in warm_start.values())
        else _FLOWPIPE_ATTEMPTS
    ):
        step_sizes = [
            step_fraction * max(abs(value), hole.scale / 50)
            if hole.value != hole.original_value
            else 0.0
            for value, hole in zip(best, sketch.holes, strict=True)
        ]
        perturbed = [
            float(f"{rng.gauss(value, step_size):.3g}") if step_size else value
            for value, step_size in zip(best, step_sizes, strict=True)
        ]
        values, candidate_count = sketch.project_values(np.array(perturbed)), candidate_count + 1
        if evaluator.evaluate_candidate(values).violation:
            continue
        gap, bounds = objective.compute_proof_gap(
            tree := assign_hole_values(evaluator.tree, values), warm_start
        )
        # The verifier has no warm start, so the gap must also be 0 without one.
        if not gap and warm_start and objective.compute_proof_gap(tree)[0]:
            gap = 1e-9
        if gap <= min_gap:
            best, min_gap, warm_start = values, gap, bounds
    return evaluator.evaluate_candidate(best), min_gap, candidate_count
