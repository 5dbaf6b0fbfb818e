"""Converts scikit-learn's decision trees to expressions with identical predictions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.importers.definitions import Definitions
from progverify.importers.sklearn_estimator import FittedEstimator
from progverify.importers.sklearn_features import build_features
from progverify.importers.target import (
    ImportTarget,
    build_conditional,
    build_literal,
    build_membership_test,
    encode_label,
)
from progverify.importers.validation import Conversion, Prediction
from progverify.syntax import nodes
from progverify.syntax.limits import MAX_NESTING
from progverify.syntax.nodes import Expr
from progverify.syntax.typed import Symbol
from progverify.transforms.holes import build_numeral

TREE_CLASSES = (
    *("DecisionTreeClassifier", "DecisionTreeRegressor"),
    *("ExtraTreeClassifier", "ExtraTreeRegressor"),
)
# Test points in addition to the corners of each leaf's region.
_RANDOM_POINT_COUNT = 200

# For each feature, the indices of the test values that reach a node.
type _Region = list[NDArray[np.intp]]
# Maps a label or a number that a model predicts to the value of an action.
type OutputEncoder = Callable[[Any], float]


class Tree(NamedTuple):
    """The columns of a tree's nodes. At a leaf, `left` is negative.

    `route_rows` is scikit-learn's `decision_path`, if the tree may have categorical splits.
    """

    left: NDArray[np.intp]
    right: NDArray[np.intp]
    feature: NDArray[np.intp]
    threshold: Array
    depth: int
    route_rows: Callable[[np.ndarray], Any] | None = None


def read_tree(estimator: Any) -> Tree:
    tree = estimator.tree_
    columns = tree.children_left, tree.children_right, tree.feature, tree.threshold
    return Tree(*columns, tree.max_depth, tree.decision_path)


def list_class_labels(estimator: Any) -> list[list[Any]] | None:
    """The classes of each output of a classifier, or None for a regressor."""
    if (classes := getattr(estimator, "classes_", None)) is None:
        return None
    return [labels.tolist() for labels in (classes if isinstance(classes, list) else [classes])]


def build_output_encoders(
    estimator: Any, actions: Sequence[Symbol], target: ImportTarget
) -> list[OutputEncoder]:
    if (labels := list_class_labels(estimator)) is not None:
        return list(map(target.build_class_encoder, labels, actions, strict=True))
    if target.classes:
        raise InputError("this model is a regressor, and has no classes to name")
    return [partial(encode_label, symbol=action) for action in actions]


class TreeConverter:
    """Builds expressions for `trees`, and collects test points on the boundary of each leaf."""

    def __init__(
        self, fitted: FittedEstimator, trees: Sequence[Tree], target: ImportTarget, is_float32: bool
    ) -> None:
        if any(tree.depth >= MAX_NESTING for tree in trees):
            raise InputError(f"a tree of this model is more than {MAX_NESTING:,} levels deep")
        self.sensors = target.resolve_positional_inputs(fitted.input.size, fitted.input_names)
        self.definitions = Definitions(target)
        thresholds = [
            np.concatenate([tree.threshold[tree.feature == index] for tree in trees])
            for index in range(len(self.sensors))
        ]
        self._fitted = fitted
        self._features = build_features(
            fitted, self.sensors, thresholds, is_float32, self.definitions
        )
        self._sizes = [len(feature.codes) for feature in self._features]
        # A point has the index of a test value for each feature.
        self._points: list[list[int]] = []

    def convert_tree(self, tree: Tree, build_leaf: Callable[[int], list[Expr]]) -> list[Expr]:
        """An expression for each output. `build_leaf` gives them at the index of a leaf."""
        return self._convert_node(tree, build_leaf, 0, [np.arange(size) for size in self._sizes])

    def _convert_node(
        self, tree: Tree, build_leaf: Callable[[int], list[Expr]], node: int, region: _Region
    ) -> list[Expr]:
        left, right, index = tree.left[node], tree.right[node], tree.feature[node]
        if left < 0:
            self._add_boundary_points(region)
            return build_leaf(node)
        feature, values = self._features[index], region[index]
        if feature.is_categorical:
            goes_left = self._route_categories(tree, left, index, region)
        else:
            goes_left = feature.codes[values] <= tree.threshold[node]
        branches = [(left, values[goes_left]), (right, values[~goes_left])]
        if goes_left.all() or not goes_left.any():
            return self._convert_node(tree, build_leaf, left if goes_left.all() else right, region)
        if feature.operand is not None:
            threshold = build_numeral(tree.threshold[node])
            guard: Expr = nodes.Chain((feature.operand, threshold), ("<=",))
        else:
            if feature.sensor.type.is_numeric and goes_left[-1]:
                # Unknown categories cannot be listed, so they take the `else` branch.
                branches.reverse()
            readings = [feature.readings[value_index] for value_index in branches[0][1]]
            guard = build_membership_test(feature.sensor, readings)
        first, second = [
            self._convert_node(
                tree, build_leaf, child, [*region[:index], subset, *region[index + 1 :]]
            )
            for child, subset in branches
        ]
        return [build_conditional(guard, *pair) for pair in zip(first, second, strict=True)]

    def _route_categories(
        self, tree: Tree, left: int, index: int, region: _Region
    ) -> NDArray[np.bool]:
        """Which values of feature `index` reach the node `left`, according to the tree itself.

        That covers bitset splits, hash splits and the routing of unknown categories alike.
        """
        assert tree.route_rows is not None
        point = [
            feature.codes[indices[0]]
            for feature, indices in zip(self._features, region, strict=True)
        ]
        rows = np.tile(np.array(point, np.float32), (len(region[index]), 1))
        rows[:, index] = self._features[index].codes[region[index]]
        return tree.route_rows(rows)[:, [left]].toarray().ravel().astype(bool)

    def _add_boundary_points(self, region: _Region) -> None:
        """The lowest and highest corners, and each category at least once."""
        columns = [
            values if feature.is_categorical else values[[0, -1]]
            for feature, values in zip(self._features, region, strict=True)
        ]
        for index in range(max(map(len, columns))):
            self._points.append([column[index % len(column)] for column in columns])

    def predict_points(
        self, encoders: Sequence[OutputEncoder], max_count: int | None = None
    ) -> list[Prediction]:
        """The model's predictions at the test points, or at a random `max_count` of them."""
        rng = np.random.default_rng(0)
        random_points = rng.integers(self._sizes, size=(_RANDOM_POINT_COUNT, len(self._sizes)))
        points = self._points + random_points.tolist()
        if max_count is not None:
            points = [points[index] for index in rng.permutation(len(points))[:max_count]]
        pairs = [list(zip(self._features, point, strict=True)) for point in points]
        inputs = [[feature.inputs[index] for feature, index in row] for row in pairs]
        has_categories = any(feature.is_categorical for feature in self._features)
        outputs = self._fitted.predict_rows(np.array(inputs, object if has_categories else float))
        return [
            Prediction(
                [feature.readings[index] for feature, index in row],
                [encode(label) for encode, label in zip(encoders, labels, strict=True)],
            )
            for row, labels in zip(pairs, outputs.tolist(), strict=True)
        ]


def from_tree(fitted: FittedEstimator, target: ImportTarget) -> Conversion:
    estimator = fitted.estimator
    converter = TreeConverter(fitted, [tree := read_tree(estimator)], target, is_float32=True)
    actions = target.resolve_outputs(estimator.n_outputs_)
    encoders = build_output_encoders(estimator, actions, target)
    labels, values = list_class_labels(estimator), estimator.tree_.value

    def build_leaf(node: int) -> list[Expr]:
        outputs = values[node, :, 0].tolist()
        if labels is not None:
            pairs = zip(labels, values[node], strict=True)
            outputs = [classes[scores[: len(classes)].argmax()] for classes, scores in pairs]
        return [
            build_literal(encode(output), action)
            for encode, output, action in zip(encoders, outputs, actions, strict=True)
        ]

    expressions = dict(zip(actions, converter.convert_tree(tree, build_leaf), strict=True))
    return Conversion(
        expressions,
        converter.sensors,
        converter.predict_points(encoders),
        fitted.reference,
        converter.definitions.list_statements(),
    )
