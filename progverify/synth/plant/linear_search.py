"""CMA-ES over dense linear gains for each action, then sparsification by backward elimination.

With many correlated sensors, adding one term at a time leads to poor local optima: a sensor is
often useful only in combination with another. So the gains are tuned jointly, along the principal
components of the observations.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from progverify.domains.intervals import Array
from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.syntax import nodes
from progverify.syntax.nodes import Expr
from progverify.syntax.traversal import transform_tree
from progverify.synth.plant.episode_suite import TUNING_STEPS
from progverify.synth.plant.expression_generator import split_terms, sum_terms
from progverify.synth.plant.mutations import Mutator
from progverify.synth.plant.objective import Objective, PlantCandidate, SketchEvaluator
from progverify.synth.plant.task_budget import TUNING_BUDGET_FRACTION, BudgetMeter
from progverify.synth.plant.tuning import MAX_TUNED_HOLES, run_cma_es
from progverify.transforms.holes import (
    ControllerTree,
    ValuedHole,
    assign_hole_values,
    collect_holes,
)

# The maximum number of sensors in a sparse combination, and the fraction of its standard deviation
# that it may lose by dropping more.
_MAX_KEPT_SENSORS, _SPARSIFICATION_TOLERANCE = 8, 0.1
# Principal components with a variance below the first value are mostly noise. Those with a variance
# above the second all get the same initial step.
_NOISE_VARIANCE, _SATURATION_VARIANCE = 0.05, 0.5
_POPULATION_SIZE, _SIGNIFICANT_DIGITS = 20, 4
# A sensor's standard deviation is at least this fraction of its range, unless the range is wider
# than `_MAX_BOUNDED_RANGE`.
_MIN_STD_FRACTION, _MAX_BOUNDED_RANGE = 0.001, 1e6
# The initial step, as a fraction of the magnitude of a combination or constant; and the minimum
# magnitude of a combination, as a fraction of its action scale. Larger steps make the actions
# oscillate between their limits.
_INITIAL_STEP_FRACTION, _MIN_OUTPUT_FRACTION = 0.16, 0.2
# The maximum fraction of a task's budget for the dense stages.
_DENSE_BUDGET_FRACTION = 0.55
# Returns a `Mutator` that is scaled to the observations under the given tree.
MutatorFactory = Callable[[ControllerTree], Mutator]


@dataclass(frozen=True)
class _LinearCombination:
    """An expression as `nonlinear_terms` + the sensors weighted by `gains` + `constant`."""

    nonlinear_terms: tuple[Expr, ...]
    gains: Mapping[str, float]
    constant: float
    action_scale: float

    @staticmethod
    def from_expression(
        value: Expr, action_scale: float, observations: Mapping[str, Array]
    ) -> _LinearCombination:
        nonlinear_terms, gains, constant = [], dict[str, float](), 0.0
        for term in split_terms(value):
            match term:
                case nodes.Chain((ValuedHole() as gain, nodes.Name(name)), ("*",)) if (
                    name in observations
                ):
                    gains[name] = gains.get(name, 0.0) + gain.value
                case ValuedHole():
                    constant += term.value
                case _:
                    nonlinear_terms.append(term)
        return _LinearCombination(tuple(nonlinear_terms), gains, constant, action_scale)


class _SensorStatistics:
    def __init__(
        self, observations: Mapping[str, Array], min_stds: Mapping[str, float], rng: random.Random
    ) -> None:
        self.stds = {
            name: np.hypot(values.std(), min_stds.get(name, 0))
            for name, values in observations.items()
        }
        self.values = {name: values for name, values in observations.items() if values.std() > 0}
        self._sampled_sensors = rng.sample([*self.values], min(len(self.values), MAX_TUNED_HOLES))

    def densify_gains(self, combination: _LinearCombination) -> _LinearCombination:
        names = (
            name
            for name in self.values
            if name in self._sampled_sensors or name in combination.gains
        )
        return replace(
            combination, gains={name: combination.gains.get(name, 0.0) for name in names}
        )

    def compute_moments(self, names: Sequence[str]) -> tuple[Array, Array, Array]:
        """Return the means, standard deviations and correlations of the sensors in `names`."""
        rows = np.array([self.values[name] for name in names]).reshape(
            len(names), -1 if names else 1
        )
        means, stds = rows.mean(1), np.array([self.stds[name] for name in names])
        standardized = (rows - means[:, None]) / stds[:, None]
        return means, stds, standardized @ standardized.T / standardized.shape[1]

    def compute_search_directions(self, combination: _LinearCombination) -> Array:
        """Return directions in (gains, constant) space that change the sum by similar amounts."""
        means, stds, correlations = self.compute_moments(list(combination.gains))
        weights = stds * list(combination.gains.values())
        output_magnitude = np.hypot(
            np.sqrt(abs(weights @ correlations @ weights)),
            combination.constant + weights / stds @ means,
        )
        step = np.clip(
            output_magnitude,
            _MIN_OUTPUT_FRACTION * combination.action_scale,
            combination.action_scale,
        )
        variances, eigenvectors = np.linalg.eigh(correlations)
        variances = variances.clip(0)
        gains = (
            eigenvectors
            * np.sqrt(
                variances / (variances + _NOISE_VARIANCE) / (variances + _SATURATION_VARIANCE)
            )
        ).T
        gains = gains[variances > _NOISE_VARIANCE / 10] / stds
        return step * np.block([[gains, -(gains @ means)[:, None]], [0 * means, 1.0]])

    def sparsify_gains(self, combination: _LinearCombination) -> _LinearCombination:
        """Backward elimination: drop one sensor at a time, and refit the sum by least squares."""
        names = list(combination.gains)
        means, stds, correlations = self.compute_moments(names)
        dense_weights = stds * list(combination.gains.values())
        kept_indices, weights = list(range(len(names))), dense_weights
        correlations += _NOISE_VARIANCE / 10 * np.eye(len(names))
        max_squared_error = _SPARSIFICATION_TOLERANCE**2 * max(
            dense_weights @ correlations @ dense_weights, (0.1 * combination.action_scale) ** 2
        )
        while kept_indices:
            inverse = np.linalg.inv(correlations[np.ix_(kept_indices, kept_indices)])
            weakest_index = int(np.argmin(weights[kept_indices] ** 2 / inverse.diagonal()))
            reduced_weights = weights.copy()
            reduced_weights[kept_indices] -= (
                weights[kept_indices[weakest_index]]
                / inverse[weakest_index, weakest_index]
                * inverse[weakest_index]
            )
            if (
                len(kept_indices) <= _MAX_KEPT_SENSORS
                and (reduced_weights - dense_weights)
                @ correlations
                @ (reduced_weights - dense_weights)
                > max_squared_error
            ):
                break
            weights = reduced_weights
            del kept_indices[weakest_index]
        gains = {names[index]: float(weights[index] / stds[index]) for index in kept_indices}
        shift = float((dense_weights - weights) / stds @ means)
        return replace(combination, gains=gains, constant=combination.constant + shift)


def _substitute_combinations(
    tree: ControllerTree,
    combinations: Sequence[tuple[Expr, _LinearCombination]],
    statistics: _SensorStatistics,
) -> ControllerTree:
    """Return `tree` with each expression in `combinations` replaced by its linear combination."""

    def replace_expression(node: Expr) -> Expr | None:
        for combination in (match for expression, match in combinations if expression is node):
            gains = (
                (
                    ValuedHole(value=gain, scale=combination.action_scale / statistics.stds[name]),
                    nodes.Name(name),
                )
                for name, gain in combination.gains.items()
            )
            terms = (nodes.Chain(factors, ("*",)) for factors in gains)
            return sum_terms(
                [
                    *combination.nonlinear_terms,
                    *terms,
                    ValuedHole(value=combination.constant, scale=combination.action_scale / 2),
                ]
            )
        return None

    return transform_tree(tree, replace_expression)


class _LinearSearch:
    """The tree being tuned. Observations depend on it, so each stage collects new ones."""

    def __init__(
        self,
        objective: Objective,
        tree: ControllerTree,
        create_mutator: MutatorFactory,
        max_candidates: int,
        rng: random.Random,
    ) -> None:
        self.objective, self.tree, self.create_mutator = objective, tree, create_mutator
        self.max_candidates, self.rng = max_candidates, rng
        ranges = {
            choice.symbol.name: np.ptp(compute_sampling_bounds(choice))
            for choice in objective.suite.problem.inputs
        }
        self._min_stds = {
            name: _MIN_STD_FRACTION * value
            for name, value in ranges.items()
            if value < _MAX_BOUNDED_RANGE
        }
        self.candidate_count = 0

    def _extract_combinations(self) -> list[tuple[Expr, _LinearCombination]]:
        get_action_scale = self._mutator.generator.get_action_scale
        observations = self._statistics.values
        return [
            (
                expression,
                _LinearCombination.from_expression(
                    expression, get_action_scale(action), observations
                ),
            )
            for expression, action in self._mutator.collect_real_expressions(self.tree)
        ]

    def run_stage(
        self,
        transform_combination: Callable[
            [_SensorStatistics, _LinearCombination], _LinearCombination
        ],
        generations: int,
        horizon: int,
        is_budget_exhausted: Callable[[], bool],
    ) -> None:
        self._mutator = self.create_mutator(self.tree)
        statistics = self._statistics = _SensorStatistics(
            self._mutator.generator.observations, self._min_stds, self.rng
        )
        self.tree = _substitute_combinations(
            self.tree,
            [
                (expression, transform_combination(statistics, combination))
                for expression, combination in self._extract_combinations()
            ],
            statistics,
        )
        evaluator = SketchEvaluator(self.objective.limit_horizon(horizon), self.tree)
        shape = (
            min(generations, (self.max_candidates - self.candidate_count) // _POPULATION_SIZE),
            _POPULATION_SIZE,
        )
        values, _, candidate_count = run_cma_es(
            evaluator,
            evaluator.sketch.values,
            self._compute_search_directions(),
            TUNING_STEPS,
            shape,
            self.rng,
            is_budget_exhausted,
        )
        self.tree = assign_hole_values(
            self.tree, (float(f"{value:.{_SIGNIFICANT_DIGITS}g}") for value in values)
        )
        self.candidate_count += candidate_count

    def _compute_search_directions(self) -> Array:
        holes = collect_holes(self.tree)
        remaining_indices, blocks = {id(hole): index for index, hole in enumerate(holes)}, []
        for value, combination in self._extract_combinations():
            directions = self._statistics.compute_search_directions(combination)
            blocks.append(np.zeros((len(directions), len(holes))))
            blocks[-1][
                :,
                [
                    remaining_indices.pop(id(hole))
                    for hole in collect_holes(value)[-directions.shape[1] :]
                ],
            ] = directions
        if indices := self.rng.sample(
            [*remaining_indices.values()], min(len(remaining_indices), MAX_TUNED_HOLES // 2)
        ):
            blocks.append(np.zeros((len(indices), len(holes))))
            step_sizes = [max(abs(holes[index].value), holes[index].scale / 2) for index in indices]
            blocks[-1][range(len(indices)), indices] = step_sizes
        return _INITIAL_STEP_FRACTION * np.concatenate(blocks)


def search_linear_controller(
    objective: Objective,
    tree: ControllerTree,
    horizons: Sequence[int],
    create_mutator: MutatorFactory,
    generations: int,
    max_candidates: int,
    rng: random.Random,
    meter: BudgetMeter,
) -> tuple[PlantCandidate, ControllerTree, int]:
    """Run a dense stage for each of `horizons`, and then sparse stages.

    Returns the sparse candidate, the dense tree from which to resume, and the candidate count.
    """
    search = _LinearSearch(objective, tree, create_mutator, max_candidates, rng)
    for horizon in (horizon for horizon in horizons if meter() <= _DENSE_BUDGET_FRACTION):
        search.run_stage(
            _SensorStatistics.densify_gains,
            -(-generations * 3 // 4),
            horizon,
            lambda: meter() > _DENSE_BUDGET_FRACTION,
        )
    dense_tree = search.tree
    for _ in range(1 if horizons else 2):
        search.run_stage(
            _SensorStatistics.sparsify_gains,
            generations,
            objective.suite.horizon,
            lambda: meter() > TUNING_BUDGET_FRACTION,
        )
    evaluator = SketchEvaluator(objective, search.tree)
    return (
        evaluator.evaluate_candidate(evaluator.sketch.values),
        dense_tree,
        search.candidate_count + 1,
    )
