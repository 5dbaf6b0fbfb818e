"""Fits one channel's labels, with a decision tree whose leaves are PIDs or constants."""

from dataclasses import dataclass

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from progverify.domains.intervals import Array
from progverify.learn.propel.features import FeatureExtractor, create_rounded_hole
from progverify.syntax import nodes
from progverify.syntax.nodes import Expr
from progverify.synth.plant.expression_generator import sum_terms

# The minimum relative reduction in squared error: of a leaf by a term, and of the tree by a split.
_MIN_TERM_GAIN, _MIN_SPLIT_GAIN = 0.03, 0.08
# Nearly collinear columns would otherwise get large gains that cancel.
_RIDGE_PENALTY = 1e-3
_QUANTILE_COUNT, _MIN_SAMPLES, _CENSORING_ROUNDS = 8, 32, 5


@dataclass(frozen=True)
class RegressionDataset:
    """Rows of features from `FeatureExtractor`, and the channel's target value for each."""

    features: FeatureExtractor
    columns: Array
    labels: Array
    limits: tuple[float, float]
    half_range: float

    @property
    def negligible_error(self) -> float:
        """The total squared error if each label is missed by 1% of `half_range`."""
        return len(self.labels) * (self.half_range / 100) ** 2

    def select_rows(self, rows: Array) -> RegressionDataset:
        return RegressionDataset(
            self.features, self.columns[rows], self.labels[rows], self.limits, self.half_range
        )


def _fit_ridge_regression(columns: Array, labels: Array) -> tuple[Array, Array]:
    """Return the weights, with the intercept last, and the predictions."""
    means, stds = columns.mean(axis=0), np.maximum(columns.std(axis=0), 1e-12)
    standardized = (columns - means) / stds
    gram = standardized.T @ standardized / len(standardized) + _RIDGE_PENALTY * np.eye(len(means))
    weights = np.linalg.solve(gram, standardized.T @ labels / len(standardized)) / stds
    intercept = labels.mean() - means @ weights
    return np.append(weights, intercept), columns @ weights + intercept


def _select_features(dataset: RegressionDataset, max_terms: int) -> list[int]:
    """Select up to `max_terms` columns by greedy forward selection on the squared error."""
    columns = dataset.columns[:, : 3 * dataset.features.numeric_count]
    selected_columns: list[int] = []
    standardized = (columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), 1e-12)
    gram, residual_covariances = (
        standardized.T @ standardized / len(standardized),
        standardized.T @ dataset.labels / len(standardized),
    )
    error = dataset.labels.var()
    for _ in range(min(max_terms, len(gram))):
        gains = residual_covariances**2 / (gram.diagonal() + _RIDGE_PENALTY)
        gains[selected_columns] = 0
        # Among columns with similar gains, prefer the one that needs less history.
        best_column = int(
            (gains * np.repeat([1, 0.9, 0.7], dataset.features.numeric_count)).argmax()
        )
        if gains[best_column] <= _MIN_TERM_GAIN * error + 1e-12 * dataset.half_range**2:
            break
        selected_columns.append(best_column)
        projection = gram[best_column] / (gram[best_column, best_column] + _RIDGE_PENALTY)
        error, residual_covariances = (
            error - gains[best_column],
            residual_covariances - projection * residual_covariances[best_column],
        )
        gram = gram - np.outer(projection, gram[best_column])
    return selected_columns


def _fit_censored_regression(
    dataset: RegressionDataset, selected_columns: list[int]
) -> tuple[Array, float]:
    """Return the weights and their error. A label at a limit only bounds the unclipped value."""
    (low, high), labels = dataset.limits, dataset.labels
    inputs = dataset.columns[:, selected_columns]
    is_informative = np.ones(len(labels), bool)
    for _ in range(_CENSORING_ROUNDS):
        weights = _fit_ridge_regression(inputs[is_informative], labels[is_informative])[0]
        values = inputs @ weights[:-1] + weights[-1]
        is_informative = ((labels > low) | (values > low)) & ((labels < high) | (values < high))
        if is_informative.sum() < _MIN_SAMPLES:
            break
    return weights, float(((values.clip(low, high) - labels) ** 2).sum())


class _LinearLeaf:
    def __init__(self, dataset: RegressionDataset, max_terms: int) -> None:
        self.dataset, self.selected_columns = dataset, _select_features(dataset, max_terms)
        self.weights, self.error = _fit_censored_regression(dataset, self.selected_columns)
        # Backward elimination: a term may have been selected only to fit the censored labels.
        for column in self.selected_columns[::-1]:
            remaining_columns = [other for other in self.selected_columns if other != column]
            weights, error = _fit_censored_regression(dataset, remaining_columns)
            if error <= (1 + _MIN_TERM_GAIN) * self.error + dataset.negligible_error:
                self.selected_columns, self.weights, self.error = remaining_columns, weights, error

    def to_expression(self, stds: Array) -> Expr:
        dataset = self.dataset
        weights = dict(zip(self.selected_columns, self.weights.tolist(), strict=False))
        magnitudes = np.maximum(np.sqrt((dataset.columns**2).mean(axis=0)), np.maximum(stds, 1e-12))
        terms = dataset.features.build_terms(weights, dataset.half_range / magnitudes)
        return sum_terms([*terms, create_rounded_hole(self.weights[-1], dataset.half_range / 2)])

    def find_best_split(self, max_terms: int) -> tuple[int, float, _LinearLeaf, _LinearLeaf] | None:
        """Find the split that fits best with the selected columns and the tested column."""
        dataset, splits = self.dataset, []
        for column in dataset.features.memoryless_columns:
            column_values = dataset.columns[:, column]
            inputs = dataset.columns[:, sorted({*self.selected_columns, column})]
            for threshold in np.unique(
                np.quantile(column_values, np.arange(1, _QUANTILE_COUNT) / _QUANTILE_COUNT)
            ):
                is_above = column_values > threshold
                if _MIN_SAMPLES <= is_above.sum() <= len(column_values) - _MIN_SAMPLES:
                    sides = ((inputs[mask], dataset.labels[mask]) for mask in (is_above, ~is_above))
                    error = sum(
                        (
                            (
                                _fit_ridge_regression(side_inputs, side_labels)[1].clip(
                                    *dataset.limits
                                )
                                - side_labels
                            )
                            ** 2
                        ).sum()
                        for side_inputs, side_labels in sides
                    )
                    splits.append((error, column, (threshold + column_values[is_above].min()) / 2))
        if not splits:
            return None
        _, column, threshold = min(splits)
        is_above = dataset.columns[:, column] > threshold
        return (
            column,
            threshold,
            _LinearLeaf(dataset.select_rows(is_above), max_terms),
            _LinearLeaf(dataset.select_rows(~is_above), max_terms),
        )


def fit_pid_tree(dataset: RegressionDataset, max_leaves: int, max_terms: int) -> Expr:
    root, stds = _LinearLeaf(dataset, max_terms), dataset.columns.std(axis=0)
    frontier = {root: root.find_best_split(max_terms) if max_leaves > 1 else None}
    applied_splits = {}
    while len(frontier) < max_leaves:
        gains = {
            node: node.error - node_split[2].error - node_split[3].error
            for node, node_split in frontier.items()
            if node_split
        }
        leaf = max(gains, key=gains.__getitem__, default=None)
        if (
            leaf is None
            or gains[leaf]
            <= _MIN_SPLIT_GAIN * sum(node.error for node in frontier) + dataset.negligible_error
        ):
            break
        split = frontier.pop(leaf)
        assert split is not None
        applied_splits[leaf] = split
        frontier |= {
            child: child.find_best_split(max_terms) if len(frontier) + 2 < max_leaves else None
            for child in split[2:]
        }

    def build_expression(leaf: _LinearLeaf) -> Expr:
        if leaf not in applied_splits:
            return leaf.to_expression(stds)
        column, threshold, above, below = applied_splits[leaf]
        guard = dataset.features.build_guard(column, threshold, stds[column])
        return nodes.build_conditional(((guard, build_expression(above)),), build_expression(below))

    return build_expression(root)


def fit_regression_tree(dataset: RegressionDataset, max_leaves: int) -> Expr:
    guard_columns, stds = dataset.features.history_columns, dataset.columns.std(axis=0)
    if max_leaves < 2 or not guard_columns:
        return create_rounded_hole(dataset.labels.mean(), dataset.half_range / 2)
    model = DecisionTreeRegressor(max_leaf_nodes=max_leaves, min_samples_leaf=4, random_state=0)
    tree = model.fit(dataset.columns[:, guard_columns], dataset.labels).tree_

    def build_expression(node: int) -> Expr:
        if tree.feature[node] < 0:
            return create_rounded_hole(tree.value[node].item(), dataset.half_range / 2)
        column = guard_columns[tree.feature[node]]
        guard = dataset.features.build_guard(column, tree.threshold[node], stds[column])
        return nodes.build_conditional(
            ((guard, build_expression(tree.children_right[node])),),
            build_expression(tree.children_left[node]),
        )

    return build_expression(0)
