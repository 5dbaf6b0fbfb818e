"""Runs with constant inputs, mostly from corners. Falsification tries these first."""

import math
import random
from collections.abc import Iterator

from progverify.check.evidence import PlantChoices
from progverify.domains.exact import to_exact
from progverify.model.plant.obligations import PlantObligation
from progverify.model.sampling_ranges import NORMAL_RADIUS_FACTORS, compute_sampling_bounds
from progverify.prove.plant.counterexamples import choices_from_floats
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import Choice, PlantProblem

SHORT_RUN_STEPS = 12
# (run count, step count) pairs: few enough for the reference semantics.
_INITIAL_RUN_BATCHES = ((16, SHORT_RUN_STEPS), (16, 100), (4, 1_500))
# The short runs for each of `NORMAL_RADIUS_FACTORS`.
_TAIL_RUN_COUNT = 8
# Far enough past the largest float64 to overflow after scaling by a small gain.
_OVERFLOW_MAGNITUDE, _OVERFLOW_RUN_STEPS = 10**350, 6


def may_loop(obligation: PlantObligation) -> bool:
    """Whether a counterexample to `obligation` may be a lasso."""
    return obligation.bound is None and not obligation.is_invariant


def iter_initial_runs(obligation: PlantObligation, seed: int) -> Iterator[PlantChoices]:
    problem = obligation.system.problem
    max_steps = math.inf if obligation.bound is None else obligation.bound + 1
    has_normal = any(choice.distribution for choice in problem.inputs)
    for run_count, step_count in _INITIAL_RUN_BATCHES:
        run_length = int(min(step_count, max_steps))
        yield from iter_constant_input_runs(problem, run_count, run_length, seed + step_count)
        if has_normal and step_count == SHORT_RUN_STEPS:
            for factor in NORMAL_RADIUS_FACTORS:
                yield from iter_constant_input_runs(
                    problem, _TAIL_RUN_COUNT, run_length, seed, factor
                )
        if step_count >= max_steps:
            return


def iter_overflow_runs(obligation: PlantObligation, seed: int) -> Iterator[PlantChoices]:
    """Yield short runs whose `normal` inputs exceed float64, so that a reading may overflow."""
    problem = obligation.system.problem
    if names := [choice.symbol.name for choice in problem.inputs if choice.distribution]:
        (run, *_) = iter_constant_input_runs(problem, 1, _OVERFLOW_RUN_STEPS, seed)
        for sign in (1, -1):
            overrides = dict.fromkeys(names, to_exact(sign * _OVERFLOW_MAGNITUDE))
            yield PlantChoices(run.start, tuple({**row, **overrides} for row in run.inputs))


def iter_constant_input_runs(
    problem: PlantProblem, run_count: int, step_count: int, seed: int, radius_factor: float = 1.0
) -> Iterator[PlantChoices]:
    """Yield runs with constant inputs, which assumptions seldom exclude.

    Most of them take their values from the corners of the ranges.
    """
    free_choices, rng = [*problem.start_choices, *problem.inputs], random.Random(seed)
    corners = rng.sample(
        range(2 ** min(len(free_choices), 30)), min(run_count, 2 ** len(free_choices))
    )
    bounds = [compute_sampling_bounds(choice, radius_factor) for choice in free_choices]
    points = [
        [endpoints[(corner >> (index % 30)) & 1] for index, endpoints in enumerate(bounds)]
        for corner in corners
    ]
    points += [
        [
            _sample_uniform(choice, *endpoints, rng)
            for choice, endpoints in zip(free_choices, bounds, strict=True)
        ]
        for _ in range(run_count // 4 if free_choices else 0)
    ]
    start_count = len(problem.start_choices)
    for point in points:
        choices = choices_from_floats(problem, point[:start_count], [point[start_count:]])
        yield PlantChoices(choices.start, choices.inputs * step_count)


def _sample_uniform(choice: Choice, low: float, high: float, rng: random.Random) -> float:
    if choice.symbol.type != REAL:
        return rng.randint(int(low), int(high))
    fraction = rng.random()
    return min(max(low * (1 - fraction) + high * fraction, low), high)
