import numpy as np
import pytest
from sklearn import ensemble, linear_model, preprocessing
from sklearn.base import clone, is_classifier
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import progverify
from progverify.importers import sklearn_ensemble
from tests.importers.controllers import CLASS_SPEC, import_model, predict_imported, sample_rows

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

# Multiples of 0.5, so that every threshold of a tree is a multiple of 0.25.
TRAINING_ROWS = np.round(sample_rows(80, 0) * 2) / 2
TARGETS = np.sin(TRAINING_ROWS @ [1, 2, -1])
CLASSES = np.digitize(TARGETS, [-0.4, 0.4]) * 3


def fit_estimator(estimator, labels=None):
    if labels is None:
        labels = CLASSES if is_classifier(estimator) else TARGETS
    seeds = {name: 0 for name in estimator.get_params() if name.endswith("random_state")}
    return clone(estimator).set_params(**seeds).fit(TRAINING_ROWS, labels)


def sample_threshold_rows():
    """Readings at a threshold, or a few float64 or half a float32 ulp away from it."""
    rng = np.random.default_rng(0)
    thresholds = rng.integers(-8, 9, (80, 3)) / 4
    half_ulps = np.spacing(thresholds.astype(np.float32)) / 2 * rng.integers(-1, 2, (80, 3))
    return thresholds + half_ulps + np.spacing(thresholds) * rng.integers(-2, 3, (80, 3))


def predict_both(estimator, rows):
    expected = np.reshape(estimator.predict(rows), (len(rows), -1))
    return predict_imported(estimator, rows, output_count=expected.shape[1]), expected


SMALL = {"n_estimators": 4, "max_depth": 3}
HISTOGRAM = {"max_iter": 3, "max_depth": 3, "min_samples_leaf": 3}


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        # Fully grown trees vote 0 or 1, so that two of them often tie.
        (ensemble.RandomForestClassifier(2), None),
        (ensemble.RandomForestClassifier(**SMALL), np.c_[CLASSES, TARGETS > 0]),
        (ensemble.RandomForestRegressor(**SMALL), np.c_[TARGETS, -(TARGETS**2)]),
        (ensemble.RandomForestRegressor(**SMALL, categorical_features=[1]), None),
        (ensemble.ExtraTreesClassifier(**SMALL), CLASSES > 0),
        (ensemble.GradientBoostingClassifier(**SMALL), None),
        (ensemble.GradientBoostingClassifier(**SMALL, loss="exponential"), CLASSES > 3),
        (ensemble.GradientBoostingRegressor(**SMALL, loss="huber"), None),
        (ensemble.HistGradientBoostingClassifier(**HISTOGRAM), None),
        (ensemble.HistGradientBoostingRegressor(**HISTOGRAM), None),
        (ensemble.AdaBoostClassifier(n_estimators=4), None),
        (ensemble.AdaBoostClassifier(n_estimators=4), CLASSES > 3),
        (make_pipeline(preprocessing.StandardScaler(), DecisionTreeRegressor(max_depth=4)), None),
        (
            make_pipeline(
                preprocessing.MinMaxScaler((-1, 2), clip=True),
                ensemble.HistGradientBoostingRegressor(**HISTOGRAM),
            ),
            None,
        ),
    ],
)
def test_trees_match_predict_exactly_at_thresholds_and_ties(estimator, labels):
    actual, expected = predict_both(fit_estimator(estimator, labels), sample_threshold_rows())
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        (linear_model.LinearRegression(), np.c_[TARGETS, CLASSES]),
        (linear_model.Ridge(fit_intercept=False), None),
        (linear_model.LogisticRegression(), None),
        (linear_model.RidgeClassifier(), CLASSES > 3),
        (MLPRegressor(hidden_layer_sizes=(4, 3), max_iter=3), None),
        (MLPClassifier((4,), "tanh", max_iter=3), None),
        (ensemble.HistGradientBoostingRegressor("poisson", **HISTOGRAM), CLASSES),
        (
            make_pipeline(
                preprocessing.RobustScaler(),
                "passthrough",
                make_pipeline(
                    preprocessing.MaxAbsScaler(clip=True),
                    preprocessing.StandardScaler(with_mean=False),
                ),
                MLPRegressor(hidden_layer_sizes=(4,), activation="logistic", max_iter=3),
            ),
            None,
        ),
    ],
)
def test_estimator_matches_predict_to_float64_precision(estimator, labels):
    actual, expected = predict_both(fit_estimator(estimator, labels), 2 * sample_rows())
    assert actual == pytest.approx(expected.astype(float), abs=1e-13)


def test_binary_classifiers_match_predict_at_a_score_of_zero():
    linear = fit_estimator(linear_model.LogisticRegression(), CLASSES > 3)
    linear.coef_, linear.intercept_ = np.array([[1.0, 0, 0]]), np.zeros(1)
    perceptron = fit_estimator(MLPClassifier((), max_iter=1), CLASSES > 3)
    perceptron.coefs_, perceptron.intercepts_ = [linear.coef_.T], [linear.intercept_]
    boosters = [
        booster.fit([[0, 0, 0]] * 2, [0, 1])
        for booster in (
            ensemble.GradientBoostingClassifier(n_estimators=1),
            ensemble.HistGradientBoostingClassifier(max_iter=1),
        )
    ]
    rows = np.outer([-1e-300, 0, 1e-300, 1.6e-16, 1.7e-16, 1], [1, 0, 0])
    for estimator in (linear, perceptron, *boosters):
        actual, expected = predict_both(estimator, rows)
        assert actual.tolist() == expected.tolist()


def test_pipeline_inputs_are_matched_by_feature_name():
    pipeline = fit_estimator(make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge()))
    expected = pipeline.predict(sample_rows()[:, ::-1])
    pipeline[0].feature_names_in_ = np.array(["c", "b", "a"], object)
    assert predict_imported(pipeline, sample_rows())[:, 0] == pytest.approx(expected)


class OffsetScaler(preprocessing.StandardScaler):
    def transform(self, rows):
        return super().transform(rows) + (np.asarray(rows) > 1e6)


class NamedRidge(linear_model.Ridge):
    def describe_model(self):
        return "a subclass that changes no prediction"


def test_subclass_is_rejected_only_if_a_method_is_replaced():
    estimator = fit_estimator(NamedRidge())
    assert import_model(estimator).comparison.max_difference < 1e-15
    estimator._decision_function = lambda rows: np.zeros(len(rows))
    with pytest.raises(progverify.InputError, match=r"`NamedRidge\._decision_function`"):
        import_model(estimator)


@pytest.mark.parametrize(
    ("estimator", "labels", "message"),
    [
        (SVC(), None, "`SVC` cannot"),
        (linear_model.PoissonRegressor(), CLASSES, "`PoissonRegressor` cannot"),
        (make_pipeline(PCA(), linear_model.Ridge()), None, "`PCA` cannot"),
        (make_pipeline(OffsetScaler(), linear_model.Ridge()), None, r"`OffsetScaler\.transform`"),
        (ensemble.GradientBoostingRegressor(**SMALL, init=NamedRidge()), None, "`init` must"),
        (MLPClassifier((2,), max_iter=1), np.c_[TARGETS > 0, TARGETS > 0.5], "multilabel"),
        (
            ensemble.HistGradientBoostingRegressor(max_iter=1, categorical_features=[0]),
            None,
            "categorical_features",
        ),
        (ensemble.RandomForestRegressor(1), None, "`u` is int"),
    ],
)
def test_unsupported_estimator_is_rejected_by_name(estimator, labels, message):
    with pytest.raises(progverify.InputError, match=message):
        import_model(fit_estimator(estimator, labels), CLASS_SPEC)


def test_ensemble_above_the_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(sklearn_ensemble, "MAX_LEAF_COUNT", 10)
    with pytest.raises(progverify.InputError, match="leaf values, and the limit is 10"):
        import_model(fit_estimator(ensemble.RandomForestRegressor(**SMALL)))
