"""Finds the best lookup table on estimated models, one for each criterion.

A table has one action for each state, whatever the step, so no Bellman equation gives the optimum
for a finite horizon or under constraints. Discounted policy iteration on the Lagrangian proposes
tables, their undiscounted values rank them, and a local search improves the best.
"""

from collections.abc import Sequence

import numpy as np

from progverify.domains.intervals import Array
from progverify.synth.plant.tables import planning_kernels
from progverify.synth.plant.tables.criteria import Criterion
from progverify.synth.plant.tables.planning_kernels import SparseModel

# The effective horizons 1/(1 - discount), as multiples of the longest horizon.
_HORIZON_FACTORS = (0.1, 0.4, 1.0, 4.0, 30.0)
_MAX_POLICY_ITERATIONS, _MULTIPLIER_UPDATES = 100, 12
# A multiplier is first changed by this factor, and by its square root after each reversal.
_MULTIPLIER_FACTOR = 4.0
# The local search evaluates this many changes of one entry in a pass, and this many in all.
_CHANGES_PER_PASS, _MAX_CHANGES = 64, 400
_EXPLORATION_DISCOUNT = 0.98
# A relative difference below this is rounding error.
_EPSILON = 1e-9


def compute_visits(model: SparseModel, table: Array) -> Array:
    """The expected number of visits to each state within the horizon."""
    visits = np.zeros(len(table))
    planning_kernels.propagate_occupancy(model, table, np.zeros((2, len(table))), visits)
    return visits


def compute_advantages(model: SparseModel, table: Array, discount: float) -> Array:
    """The discounted gain from taking each action once in each state, then following `table`."""
    action_values = np.zeros_like(model.rewards)
    planning_kernels.compute_action_values(
        model, table, discount, np.zeros(len(table)), action_values
    )
    values = np.take_along_axis(action_values, table[:, None], 1)
    advantages = np.where(
        abs(action_values - values) > _EPSILON * abs(values), action_values, values
    )
    # The start has only one action.
    advantages[0] = values[0]
    return advantages - values


def compile_planning_kernels() -> None:
    no_edges = np.zeros(0, np.int64)
    model = SparseModel(np.zeros(2, np.int64), no_edges, np.zeros(0), np.zeros((1, 1)), 0)
    compute_visits(model, table := np.zeros(1, np.int64))
    compute_advantages(model, table, 1.0)


def _iterate_policy(
    models: Sequence[SparseModel], weights: Array, table: Array, discount: float
) -> Array:
    """Policy iteration from `table`, for the weighted sum of the values in `models`."""
    visited = set[bytes]()
    while len(visited) < _MAX_POLICY_ITERATIONS and table.tobytes() not in visited:
        visited.add(table.tobytes())
        advantages = np.tensordot(
            weights, [compute_advantages(model, table, discount) for model in models], 1
        )
        table = np.where(advantages.max(1) > 0, advantages.argmax(1), table)
    return table


def plan_exploration(model: SparseModel, pair_counts: Array) -> Array:
    """Return a table that seeks the pairs with the fewest samples."""
    rewards = np.where(pair_counts, 1, 1 / (1 - _EXPLORATION_DISCOUNT)) / np.sqrt(pair_counts + 1)
    # Without this, staying among well-known states would pay more than a rare pair that ends a run.
    rewards = np.maximum(rewards - np.median(rewards[pair_counts > 0]), 0) + _EPSILON * rewards
    table = rewards.argmax(1)
    table[0] = 0
    return _iterate_policy(
        [model._replace(rewards=rewards)], np.ones(1), table, _EXPLORATION_DISCOUNT
    )


class TablePlanner:
    """A NaN reward in `models` is replaced by the worst that its criterion could have."""

    def __init__(self, criteria: Sequence[Criterion], models: Sequence[SparseModel]) -> None:
        self.models = [
            model._replace(rewards=_orient_rewards(criterion, model))
            for criterion, model in zip(criteria, models, strict=True)
        ]
        self._offsets = np.array([criterion.offset for criterion in criteria])
        self._is_objective = np.array([criterion.minimum is None for criterion in criteria])
        self._minimums = np.array([criterion.minimum or 0.0 for criterion in criteria])
        self._horizon = max(model.horizon for model in models)
        # The discount with which the best table was found.
        self._discount = 1.0

    def compute_values(self, table: Array) -> Array:
        """The value of each criterion."""
        rows = np.arange(len(table))
        totals = [
            compute_visits(model, table) @ model.rewards[rows, table] for model in self.models
        ]
        return self._offsets + totals

    def _compute_deficits(self, values: Array) -> Array:
        return np.where(self._is_objective, 0, np.maximum(self._minimums - values - _EPSILON, 0))

    def compute_sort_key(self, table: Array) -> tuple[float, float]:
        """The total violation of the constraints, and the negated objective. Lower is better."""
        values = self.compute_values(table)
        return float(self._compute_deficits(values).sum()), -float(values @ self._is_objective)

    def compute_total_visits(self, table: Array) -> Array:
        return np.sum([compute_visits(model, table) for model in self.models], 0)

    def compute_state_values(self, table: Array) -> Array:
        """The discounted value of each state, for the first criterion."""
        values, model = np.zeros(len(table)), self.models[0]
        planning_kernels.compute_action_values(
            model, table, self._discount, values, np.zeros_like(model.rewards)
        )
        return values

    def estimate_changes(self, table: Array) -> Array:
        """The first-order change of each criterion, from changing each entry to each action."""
        return np.array(
            [
                compute_visits(model, table)[:, None]
                * compute_advantages(model, table, self._discount)
                for model in self.models
            ]
        )

    def find_best_table(self, start: Array) -> Array:
        """The result is no worse than `start`."""
        table, results = start, list[tuple[tuple[float, float], Array, float, Array]]()
        for factor in _HORIZON_FACTORS:
            discount = 1 - 1 / (1 + factor * self._horizon)
            weights, factors, directions = np.ones((3, len(self.models)))
            factors *= _MULTIPLIER_FACTOR
            for _ in range(1 if self._is_objective.all() else _MULTIPLIER_UPDATES):
                table = _iterate_policy(self.models, weights, table, discount)
                results.append((self.compute_sort_key(table), table, discount, weights))
                is_violated = self._compute_deficits(self.compute_values(table)) > 0
                new_directions = np.where(is_violated, 1.0, -1.0)
                factors = np.where(new_directions == directions, factors, np.sqrt(factors))
                directions = new_directions
                weights = np.where(self._is_objective, 1, weights * factors**directions)
        _, table, self._discount, weights = min(results, key=lambda result: result[0])
        return self._improve_locally(min(table, start, key=self.compute_sort_key), weights)

    def _improve_locally(self, table: Array, weights: Array) -> Array:
        """Change one entry at a time, in order of the estimated gain of the Lagrangian."""
        sort_key, change_count, has_improved = self.compute_sort_key(table), 0, True
        while has_improved and change_count < _MAX_CHANGES:
            gains = np.tensordot(weights, self.estimate_changes(table), 1)
            gains[self.compute_total_visits(table) == 0] = gains[0] = -np.inf
            gains[np.arange(len(table)), table] = -np.inf
            pairs, has_improved = np.argsort(-gains, None, "stable")[:_CHANGES_PER_PASS], False
            for pair in pairs[np.isfinite(gains.ravel()[pairs])]:
                trial, change_count = table.copy(), change_count + 1
                state, action = divmod(pair, gains.shape[1])
                trial[state] = action
                trial_key = self.compute_sort_key(trial)
                if trial_key < (sort_key[0], sort_key[1] - _EPSILON * abs(sort_key[1])):
                    table, sort_key, has_improved = trial, trial_key, True
        return table


def _orient_rewards(criterion: Criterion, model: SparseModel) -> Array:
    rewards = criterion.sign * model.rewards
    if criterion.monitor_index is not None:
        return np.nan_to_num(rewards, nan=min(criterion.sign, 0))
    magnitude = np.nanmax(abs(rewards), initial=0.0) or 1.0
    return np.nan_to_num(rewards, nan=-2 * magnitude * model.horizon)
