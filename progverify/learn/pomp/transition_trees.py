"""Fits a decision tree per mode to a selector's outputs, and converts the trees to a machine.

A tree may test the mode history. A machine cannot, so it has a copy of the mode for each history.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from progverify.domains.intervals import Array
from progverify.learn.pomp.modes import ModeSet
from progverify.syntax import nodes
from progverify.syntax.machine_nodes import START, STOP, Machine, Target, Transition
from progverify.syntax.nodes import BOOL
from progverify.syntax.typed import Symbol
from progverify.synth.grid.machine_space import build_boolean_literal, conjoin_guards

_MAX_LEAVES, _MAX_MODE_COPIES = 64, 2_000

# The current mode and its predecessors, encoded as in `OptionEnv.history`.
ModeHistory = tuple[int, ...]
# A transition's guard conjuncts, and the numerator of each mode's probability.
GuardedDistribution = tuple[tuple[nodes.Expr, ...], tuple[int, ...]]


@dataclass(frozen=True)
class SelectorDataset:
    """One row per distinct input: the selector's mean output, and the number of occurrences."""

    sensors: Array
    history: Array
    probabilities: Array
    counts: Array


class TransitionTrees:
    """The trees observe the last `history_length` modes.

    A split must reduce the squared error by `split_penalty`.
    """

    def __init__(
        self,
        sensors: Sequence[Symbol],
        modes: ModeSet,
        dataset: SelectorDataset,
        history_length: int,
        split_penalty: float,
    ) -> None:
        self._sensors, self._modes, self._history_length = sensors, modes, history_length
        self._choice_count = len(modes.programs) + 1
        # Pairs of a sensor index and, for an enumeration, the index of one of its values.
        self._sensor_features = [
            (sensor_index, value_index)
            for sensor_index, sensor in enumerate(sensors)
            for value_index in range(len(sensor.type.members) or 1)
        ]
        features = self._build_features(dataset.sensors, dataset.history)
        self._trees = {}
        for mode in np.unique(dataset.history[:, 0]).tolist():
            row_mask = dataset.history[:, 0] == mode
            tree = DecisionTreeRegressor(
                max_leaf_nodes=_MAX_LEAVES,
                ccp_alpha=split_penalty / self._choice_count,
                random_state=0,
            )
            self._trees[mode] = tree.fit(
                features[row_mask], dataset.probabilities[row_mask], dataset.counts[row_mask]
            )
        # A mode with no samples uses the mean distribution of the dataset.
        self._default_probabilities = np.average(
            dataset.probabilities, axis=0, weights=dataset.counts
        )

    def _build_features(self, sensors: Array, history: Array) -> Array:
        columns = [
            sensors[:, sensor_index] == value_index
            if self._sensors[sensor_index].type.members
            else sensors[:, sensor_index]
            for sensor_index, value_index in self._sensor_features
        ]
        history_one_hot = history[:, 1 : 1 + self._history_length, None] == np.arange(
            self._choice_count
        )
        return np.column_stack(
            [*columns, history_one_hot.reshape(len(history), -1), np.zeros(len(history))]
        )

    def predict_probabilities(self, sensors: Array, history: Array) -> Array:
        features = self._build_features(sensors, history)
        probabilities = np.tile(self._default_probabilities, (len(history), 1))
        for mode, tree in self._trees.items():
            if (row_mask := history[:, 0] == mode).any():
                probabilities[row_mask] = tree.predict(features[row_mask])
        return probabilities

    def _build_split_conditions(
        self, feature_index: int, threshold: float
    ) -> tuple[nodes.Expr, nodes.Expr]:
        """Return the conditions for the left (<=) and right (>) children of a split."""
        sensor_index, value_index = self._sensor_features[feature_index]
        symbol = self._sensors[sensor_index]
        if symbol.type == BOOL:
            return build_boolean_literal(symbol.name, False), build_boolean_literal(
                symbol.name, True
            )
        bound: nodes.Expr
        if symbol.type.members:
            relations, bound = ("!=", "=="), nodes.Name(symbol.type.members[value_index])
        else:
            value = math.floor(threshold)
            bound = nodes.Integer(abs(value))
            relations, bound = ("<=", ">"), nodes.Unary("-", bound) if value < 0 else bound
        low, high = (
            nodes.Chain((nodes.Name(symbol.name), bound), (relation,)) for relation in relations
        )
        return low, high

    def _extract_branches(
        self, history: ModeHistory, denominator: int, node: int = 0
    ) -> list[GuardedDistribution]:
        if history[0] not in self._trees:
            return [((), quantize_probabilities(self._default_probabilities, denominator))]
        tree = self._trees[history[0]].tree_
        children = (tree.children_left[node], tree.children_right[node])
        feature_index = tree.feature[node]
        if feature_index < 0:
            return [((), quantize_probabilities(tree.value[node].ravel(), denominator))]
        if feature_index >= len(self._sensor_features):
            lag, mode = divmod(feature_index - len(self._sensor_features), self._choice_count)
            child = children[1] if history[1 + lag] == mode else children[0]
            return self._extract_branches(history, denominator, child)
        sides = [self._extract_branches(history, denominator, child) for child in children]
        if sides[0] == sides[1]:
            return sides[0]
        guarded_side = 1 if len(sides[1]) <= len(sides[0]) else 0
        condition = self._build_split_conditions(feature_index, tree.threshold[node])[guarded_side]
        return [
            ((condition, *guard), distribution) for guard, distribution in sides[guarded_side]
        ] + sides[1 - guarded_side]

    def to_machine(self, denominator: int) -> Machine | None:
        """Round probabilities to multiples of 1/`denominator`. Returns None if too large."""
        mode_names = [START, *self._modes.programs]
        names = {(0,) * (1 + self._history_length): START}
        programs = dict(self._modes.programs)
        transitions = []
        # The suffix is longer than any mode name, so the names of copies cannot collide.
        suffix_base = 10 ** max(map(len, mode_names))
        worklist = list(names)
        for history in worklist:
            for conditions, numerators in self._extract_branches(history, denominator):
                targets = {STOP: numerators[-1]}
                for mode in (np.flatnonzero(numerators[:-1]) + 1).tolist():
                    if (next_history := (mode, *history[:-1])) not in names:
                        suffix = f"_{suffix_base + len(names)}" if self._history_length else ""
                        names[next_history] = mode_names[mode] + suffix
                        programs[names[next_history]] = programs[mode_names[mode]]
                        worklist.append(next_history)
                    targets[names[next_history]] = numerators[mode - 1]
                transitions.append(
                    Transition(names[history], _build_targets(targets), conjoin_guards(conditions))
                )
            if len(names) > _MAX_MODE_COPIES:
                return None
        return ModeSet(programs, self._modes.fuel).build_machine(transitions)


def quantize_probabilities(probabilities: Array, denominator: int) -> tuple[int, ...]:
    """Return integer numerators that sum to `denominator`, by the largest remainder method."""
    exact = denominator * probabilities / probabilities.sum()
    numerators = np.floor(exact).astype(int)
    numerators[np.argsort(numerators - exact, kind="stable")[: denominator - numerators.sum()]] += 1
    return tuple(numerators.tolist())


def _build_targets(numerators: dict[str, int]) -> tuple[Target, ...]:
    numerators = {name: numerator for name, numerator in numerators.items() if numerator}
    is_uniform = len(set(numerators.values())) == 1
    return tuple(
        Target(name, None if is_uniform else nodes.Real(numerator / sum(numerators.values())))
        for name, numerator in numerators.items()
    )
