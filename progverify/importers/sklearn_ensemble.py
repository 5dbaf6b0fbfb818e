"""Converts scikit-learn's forests and boosted trees, summing the trees in the library's order."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from progverify.domains.intervals import Array
from progverify.domains.operators import LIBRARY_ULPS
from progverify.errors import InputError
from progverify.importers.class_selection import build_argmax_selection, build_threshold_selection
from progverify.importers.library_classes import identify_class
from progverify.importers.sampling import compute_sample_count
from progverify.importers.sklearn_estimator import FittedEstimator
from progverify.importers.sklearn_tree import (
    TREE_CLASSES,
    Tree,
    TreeConverter,
    build_output_encoders,
    list_class_labels,
    read_tree,
)
from progverify.importers.target import ImportTarget, build_operator_chain, parse_finite_number
from progverify.importers.validation import Conversion
from progverify.syntax import nodes
from progverify.syntax.nodes import REAL, Expr
from progverify.transforms.holes import build_numeral

# A tree is printed once for each score that it adds to. This many leaves take a minute to parse.
MAX_LEAF_COUNT = 100_000
# The number of expression nodes that the reference semantics evaluates for one split.
_OPERATIONS_PER_SPLIT = 4


class _Member(NamedTuple):
    """At a leaf, `tree` adds that node's row of `values` to the scores from `first_score` on."""

    tree: Tree
    values: Array
    first_score: int = 0


class _Ensemble(NamedTuple):
    """Each score is its `initial` value plus its members' values, divided by `divisor`.

    The scores are a regressor's outputs, or their logarithms if `is_logarithmic`. A classifier has
    a score for each class of each output, or a single score whose `relation` to 0 selects class 1.
    """

    members: list[_Member]
    initial: Array
    divisor: float = 1.0
    relation: str = ">"
    is_float32: bool = True
    is_logarithmic: bool = False


def _read_member_tree(estimator: Any) -> Tree:
    identify_class(estimator, "sklearn", TREE_CLASSES)
    return read_tree(estimator)


def _read_forest(forest: Any) -> _Ensemble:
    labels = list_class_labels(forest)
    widths = [1] * forest.n_outputs_ if labels is None else list(map(len, labels))
    members = [
        _Member(
            _read_member_tree(estimator),
            np.hstack([estimator.tree_.value[:, i, :width] for i, width in enumerate(widths)]),
        )
        for estimator in forest.estimators_
    ]
    return _Ensemble(members, np.zeros(sum(widths)), len(members))


def _read_gradient_boosting(booster: Any) -> _Ensemble:
    if booster.init_ != "zero":
        hint = "`init` must predict a constant: leave it as None, or use 'zero'"
        identify_class(booster.init_, "sklearn", ("DummyClassifier", "DummyRegressor"), hint)
        if booster.init_.strategy == "stratified":
            raise InputError("an `init` with the strategy `stratified` is random", hint=hint)
    members = [
        _Member(_read_member_tree(tree), booster.learning_rate * tree.tree_.value[:, 0], index)
        for stage in booster.estimators_
        for index, tree in enumerate(stage)
    ]
    initial = booster._raw_predict_init(np.zeros((1, booster.n_features_in_), np.float32))[0]
    return _Ensemble(members, initial, relation=">=")


def _read_histogram_boosting(booster: Any) -> _Ensemble:
    if booster.is_categorical_ is not None:
        raise InputError(f"`{type(booster).__name__}.categorical_features` cannot be imported")
    link = "IdentityLink"
    if not hasattr(booster, "classes_"):
        link = identify_class(booster._loss.link, "sklearn", ("IdentityLink", "LogLink"))
    members = []
    for stage in booster._predictors:
        for index, predictor in enumerate(stage):
            records = predictor.nodes
            left = np.where(records["is_leaf"], -1, records["left"].astype(np.intp))
            splits = records["right"], records["feature_idx"], records["num_threshold"]
            tree = Tree(left, *splits, predictor.get_max_depth())
            members.append(_Member(tree, records["value"][:, None], index))
    initial = np.ravel(booster._baseline_prediction)
    return _Ensemble(members, initial, is_float32=False, is_logarithmic=link == "LogLink")


def _read_adaboost(booster: Any) -> _Ensemble:
    """A tree adds its weight to its class's score, and subtracts it evenly from the others."""
    classes, members = booster.classes_, []
    for estimator, weight in zip(booster.estimators_, booster.estimator_weights_, strict=False):
        tree = _read_member_tree(estimator)
        if estimator.is_categorical_ is not None:
            raise InputError("`categorical_features` in an AdaBoostClassifier cannot be imported")
        votes = estimator.classes_[estimator.tree_.value[:, 0].argmax(axis=1)]
        penalty = -1 / max(len(classes) - 1, 1) * weight
        members.append(_Member(tree, np.where(votes[:, None] == classes, weight, penalty)))
    return _Ensemble(members, np.zeros(len(classes)), booster.estimator_weights_.sum())


ENSEMBLE_READERS: dict[str, Callable[[Any], _Ensemble]] = {
    f"{prefix}{kind}": reader
    for prefix, reader in {
        "RandomForest": _read_forest,
        "ExtraTrees": _read_forest,
        "GradientBoosting": _read_gradient_boosting,
        "HistGradientBoosting": _read_histogram_boosting,
    }.items()
    for kind in ("Classifier", "Regressor")
} | {"AdaBoostClassifier": _read_adaboost}


def _build_leaf(values: Array, node: int) -> list[Expr]:
    return [build_numeral(parse_finite_number(value, "a leaf's value")) for value in values[node]]


def _build_scores(ensemble: _Ensemble, converter: TreeConverter) -> list[Expr]:
    """An expression for each score, which reads a `let` for each of its trees."""
    initial = _build_leaf(ensemble.initial[None], 0)
    summands = [[] if value == build_numeral(0) else [value] for value in initial]
    for number, member in enumerate(ensemble.members, 1):
        outputs = converter.convert_tree(member.tree, partial(_build_leaf, member.values))
        for index, output in enumerate(outputs, member.first_score):
            name = f"tree{number}" if len(outputs) == 1 else f"tree{number}_{index}"
            summands[index].append(converter.definitions.add_let(name, output))
    scores = [build_operator_chain("+", terms) for terms in summands]
    if ensemble.divisor != 1:
        scores = [nodes.Chain((score, build_numeral(ensemble.divisor)), ("/",)) for score in scores]
    return [nodes.Call("exp", (score,)) for score in scores] if ensemble.is_logarithmic else scores


def from_ensemble(fitted: FittedEstimator, target: ImportTarget) -> Conversion:
    ensemble = ENSEMBLE_READERS[fitted.class_name](fitted.estimator)
    members = ensemble.members
    leaf_count = sum((tree.left < 0).sum() * values.shape[1] for tree, values, _ in members)
    if leaf_count > MAX_LEAF_COUNT:
        raise InputError(
            f"this ensemble has {leaf_count:,} leaf values, and the limit is {MAX_LEAF_COUNT:,}",
            hint="fit it with a lower `n_estimators`, `max_depth` or `max_leaf_nodes`",
        )
    labels = list_class_labels(fitted.estimator)
    actions = target.resolve_outputs(len(ensemble.initial if labels is None else labels))
    encoders = build_output_encoders(fitted.estimator, actions, target)
    converter = TreeConverter(fitted, [tree for tree, _, _ in members], target, ensemble.is_float32)
    scores, definitions = _build_scores(ensemble, converter), converter.definitions
    expressions = {}
    for index, (action, encode) in enumerate(zip(actions, encoders, strict=True)):
        if labels is None:
            if action.type != REAL:
                raise InputError(f"a regressor gives reals, and `{action.name}` is {action.type}")
            expressions[action] = scores[index]
            continue
        values = list(map(encode, labels[index]))
        own_scores, scores = scores[: len(values)], scores[len(values) :]
        names = [definitions.add_let(f"score{i}", score) for i, score in enumerate(own_scores)]
        expressions[action] = (
            build_threshold_selection(names[0], ensemble.relation, 0, values, action)
            if len(names) < len(values)
            else build_argmax_selection(nodes.build_array(names), values, action, definitions)
        )
    split_count = sum(tree.depth * values.shape[1] for tree, values, _ in members)
    sample_count = compute_sample_count(_OPERATIONS_PER_SPLIT * split_count)
    predictions = converter.predict_points(encoders, sample_count)
    if ensemble.is_logarithmic:  # numpy and libm may each err in `exp`.
        predictions = [
            item._replace(tolerances=(2 * LIBRARY_ULPS * np.spacing(item.actions)).tolist())
            for item in predictions
        ]
    return Conversion(
        expressions, converter.sensors, predictions, fitted.reference, definitions.list_statements()
    )
