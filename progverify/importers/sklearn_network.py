"""Reads a scikit-learn linear model or multilayer perceptron as a network."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.special import expit

from progverify.errors import InputError
from progverify.importers.network import Decision, Network, Vector, apply_dense, apply_elementwise
from progverify.importers.sampling import find_boundaries
from progverify.importers.sklearn_estimator import FittedEstimator

# The `predict` of each is `X @ coef_.T + intercept_`, or the class that those scores select.
LINEAR_CLASSES = (
    *("LinearRegression", "Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV"),
    *("MultiTaskLasso", "MultiTaskLassoCV", "MultiTaskElasticNet", "MultiTaskElasticNetCV"),
    *("Lars", "LarsCV", "LassoLars", "LassoLarsCV", "LassoLarsIC"),
    *("OrthogonalMatchingPursuit", "OrthogonalMatchingPursuitCV", "BayesianRidge", "ARDRegression"),
    *("HuberRegressor", "QuantileRegressor", "TheilSenRegressor", "SGDRegressor", "LinearSVR"),
    *("LogisticRegression", "LogisticRegressionCV", "RidgeClassifier", "RidgeClassifierCV"),
    *("SGDClassifier", "Perceptron", "LinearSVC", "LinearDiscriminantAnalysis"),
)
MLP_CLASSES = ("MLPRegressor", "MLPClassifier")
_ACTIVATIONS = {"relu": "relu", "tanh": "tanh", "logistic": "sigmoid", "identity": None}


def _apply_linear_model(estimator: Any, features: Vector) -> Vector:
    weights = estimator.coef_.toarray() if issparse(estimator.coef_) else estimator.coef_
    return apply_dense(features, np.atleast_2d(weights), estimator.intercept_)


def _apply_perceptron(estimator: Any, features: Vector) -> Vector:
    """The output layer before a classifier's softmax or logistic function."""
    if estimator.activation not in _ACTIVATIONS:
        raise InputError(f"the activation `{estimator.activation}` cannot be imported")
    if not hasattr(estimator, "classes_") and estimator.out_activation_ != "identity":
        raise InputError(f"the output activation `{estimator.out_activation_}` cannot be imported")
    layers = zip(estimator.coefs_, estimator.intercepts_, strict=True)
    for index, (weights, bias) in enumerate(layers):
        if index and (activation := _ACTIVATIONS[estimator.activation]):
            features = apply_elementwise(activation, features)
        features = apply_dense(features, weights.T, bias)
    return features


def _build_decision(fitted: FittedEstimator, scores: Vector) -> Decision:
    binarizer = getattr(fitted.estimator, "_label_binarizer", None)
    if binarizer is not None and binarizer.y_type_.startswith("multilabel"):
        raise InputError(f"a multilabel `{fitted.class_name}` cannot be imported")
    labels = np.asarray(fitted.estimator.classes_).tolist()
    if len(labels) == scores.size:
        return Decision(scores, labels)
    if (len(labels), scores.size) != (2, 1):
        raise InputError(f"this classifier has {len(labels)} classes and {scores.size} scores")
    if fitted.class_name not in MLP_CLASSES:
        return Decision(scores, labels, 0.0)
    # The logistic function of a small positive score rounds to 0.5, which selects the first class.
    return Decision(scores, labels, float(find_boundaries(lambda x: expit(x) <= 0.5, 1)[0]))


def read_sklearn_network(fitted: FittedEstimator) -> Network:
    apply_model = _apply_perceptron if fitted.class_name in MLP_CLASSES else _apply_linear_model
    output = apply_model(fitted.estimator, fitted.features)
    return Network(
        fitted.input,
        (_build_decision(fitted, output),) if hasattr(fitted.estimator, "classes_") else output,
        fitted.predict_rows,
        fitted.reference,
        float(np.finfo(np.float64).eps),
        fitted.input_names,
    )
