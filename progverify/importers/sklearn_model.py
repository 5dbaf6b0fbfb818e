"""Converts a fitted scikit-learn estimator, alone or after scalers in a pipeline."""

from typing import Any

from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from progverify.errors import InputError
from progverify.importers import sklearn_ensemble, sklearn_network
from progverify.importers.library_classes import identify_class
from progverify.importers.network import Input, Vector, apply_clip, apply_elementwise
from progverify.importers.network_conversion import from_network
from progverify.importers.sklearn_estimator import FittedEstimator
from progverify.importers.sklearn_tree import TREE_CLASSES, from_tree
from progverify.importers.target import ImportTarget
from progverify.importers.validation import Conversion

_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
_NETWORKS = (*sklearn_network.LINEAR_CLASSES, *sklearn_network.MLP_CLASSES)
_ESTIMATORS = (*TREE_CLASSES, *sklearn_ensemble.ENSEMBLE_READERS, *_NETWORKS)
_ESTIMATOR_HINT = (
    "the supported estimators are scikit-learn's own decision trees, random forests, extra trees, "
    "gradient boosting, AdaBoostClassifier, linear models and MLPs"
)


def _list_steps(model: Any) -> list[Any]:
    """The estimators that `model` applies, in order, without the pipelines that contain them."""
    if model is None or isinstance(model, str):  # "passthrough"
        return []
    if not hasattr(model, "steps"):
        return [model]
    identify_class(model, "sklearn", ("Pipeline",))
    return [estimator for _, step in model.steps for estimator in _list_steps(step)]


def _require_fitted(estimator: Any) -> None:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise InputError(f"this `{type(estimator).__name__}` is not fitted") from None


def _apply_scaler(source: Vector, scaler: Any, name: str) -> Vector:
    """The operations of `scaler.transform` in the same order, so that they round alike."""
    # The thresholds of a tree are located by bisection, which needs an increasing function.
    if scaler.scale_ is not None and not (scaler.scale_ > 0).all():
        raise InputError(f"`{name}.scale_` has an element that is not positive")
    match name:
        case "StandardScaler":
            steps = [("-", scaler.mean_, scaler.with_mean), ("/", scaler.scale_, scaler.with_std)]
        case "RobustScaler":
            steps = [
                ("-", scaler.center_, scaler.with_centering),
                ("/", scaler.scale_, scaler.with_scaling),
            ]
        case "MinMaxScaler":
            steps = [("*", scaler.scale_, True), ("+", scaler.min_, True)]
        case _:
            steps = [("/", scaler.scale_, True)]
    for operator, values, is_enabled in steps:
        source = apply_elementwise(operator, source, values) if is_enabled else source
    if getattr(scaler, "clip", False):
        return apply_clip(source, *getattr(scaler, "feature_range", (-1.0, 1.0)))
    return source


def from_sklearn(model: Any, target: ImportTarget) -> Conversion:
    if not (steps := _list_steps(model)):
        raise InputError("this pipeline has no estimator")
    *scalers, estimator = steps
    scaler_names = [identify_class(scaler, "sklearn", _SCALERS) for scaler in scalers]
    name = identify_class(estimator, "sklearn", _ESTIMATORS, _ESTIMATOR_HINT)
    for step in steps:
        _require_fitted(step)
    if not (input_count := getattr(steps[0], "n_features_in_", 0)):
        raise InputError(f"this `{type(steps[0]).__name__}` has no `n_features_in_`")
    source = Input(input_count)
    features: Vector = source
    for scaler, scaler_name in zip(scalers, scaler_names, strict=True):
        features = _apply_scaler(features, scaler, scaler_name)
    input_names = getattr(steps[0], "feature_names_in_", None)
    fitted = FittedEstimator(
        model, estimator, name, source, features, None if input_names is None else [*input_names]
    )
    if name in _NETWORKS:
        return from_network(sklearn_network.read_sklearn_network(fitted), target)
    if name in TREE_CLASSES:
        return from_tree(fitted, target)
    return sklearn_ensemble.from_ensemble(fitted, target)
