import json
import pickle
import re

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor

import progverify
from progverify.importers import dtcontrol, sklearn_tree, target
from tests.paths import DATA_DIRECTORY

INPUT_DECLARATIONS = "input x in [-1, 1]\ninput v in [-1, 1]\ninput gear: {low, middle, high}\n"
REAL_ACTIONS_SPEC = INPUT_DECLARATIONS + "action u\naction w default 0\n"
PLANT_SPEC = "state x in [-1, 1]\nstate v = 0\naction u\naction w default 0\n"
SPLIT_WITHOUT_COEFF = {"op": "<=", "lhs": {"var": 0}, "rhs": 0}
# Trees that dtControl 2.1.15 learned from synthetic tables, each with dtControl's predictions.
DTCONTROL = json.loads((DATA_DIRECTORY / "dtcontrol.json").read_text())


def import_as_callable(model, spec, **options):
    spec = progverify.parse_spec(spec)
    agent = progverify.as_callable(spec, progverify.import_policy(model, spec, **options))
    return lambda row: list(agent(dict(zip(("x", "v", "gear"), row, strict=False))).values())


def sample_readings(count, seed):
    rng = np.random.default_rng(seed)
    return np.column_stack([rng.uniform(-1, 1, (count, 2)), rng.integers(3, size=count)])


def build_boundary_readings(tree):
    """Readings on both sides of each threshold and of the adjacent float32 rounding boundaries."""
    rows = []
    for node_index, (feature, threshold) in enumerate(
        zip(tree.feature, tree.threshold, strict=True)
    ):
        float32_neighbors = [
            float(np.nextafter(np.float32(threshold), np.float32(limit))) for limit in (-9, 9)
        ]
        boundaries = [
            threshold,
            *((neighbor + float(np.float32(threshold))) / 2 for neighbor in float32_neighbors),
        ]
        for value in (
            np.nextafter(boundary, boundary + direction)
            for boundary in boundaries
            for direction in (-1, 0, 1)
            if feature in (0, 1)
        ):
            batch = sample_readings(8, node_index)
            batch[:, feature] = value
            rows.append(batch)
    return np.concatenate(rows)


@pytest.mark.parametrize(
    ("estimator_class", "labels", "spec"),
    [
        (
            DecisionTreeClassifier,
            np.array(["a", "b", "c"]),
            INPUT_DECLARATIONS + "action u: {c, a, b}",
        ),
        (
            DecisionTreeClassifier,
            np.array([False, True, True]),
            INPUT_DECLARATIONS + "action u: bool",
        ),
        (DecisionTreeClassifier, np.array([[-1, 5], [0, 5], [1, 7]]), REAL_ACTIONS_SPEC),
        (DecisionTreeRegressor, np.array([[0.1, -2], [1e-9, 3], [7, 0]]), REAL_ACTIONS_SPEC),
    ],
)
def test_imported_tree_matches_sklearn_predictions(estimator_class, labels, spec):
    rows = sample_readings(300, 0)
    classes = (np.floor(3 * rows[:, 0] * rows[:, 1]) + rows[:, 2]).astype(int) % 3
    estimator = estimator_class(max_leaf_nodes=30, random_state=0).fit(rows, labels[classes])
    rows = np.concatenate([sample_readings(200, 1), build_boundary_readings(estimator.tree_)])
    predicted = estimator.predict(rows).reshape(len(rows), -1).tolist()
    assert list(map(import_as_callable(estimator, spec), rows)) == predicted


def test_verify_models_float32_rounding_of_imported_tree():
    tree = DecisionTreeClassifier().fit([[0], [1]], [0, 1])
    properties = (
        "property a: always x > 0.5 implies u == 1\nproperty b: always x > 0.5001 implies u == 1"
    )
    spec = progverify.parse_spec(REAL_ACTIONS_SPEC + properties)
    policy = progverify.import_policy(tree, spec, features="x")
    assert [result.verdict for result in progverify.verify(spec, policy)] == ["refuted", "proved"]


def test_import_maps_features_and_classes_in_order():
    tree = DecisionTreeClassifier().fit([[0, 0], [0, 1]], [3, 4])
    controller = import_as_callable(tree, REAL_ACTIONS_SPEC, features=["V", "x"], classes="-10, 10")
    assert [controller([x, 0, 0])[0] for x in (0, 1)] == [-10, 10]


def build_stump(*variables):
    """A tree that returns 1 if its inputs' sum, weighted 1, 10 and so on, is at most 0."""
    terms = [{"coeff": 10**index, "var": variable} for index, variable in enumerate(variables)]
    leaves = [
        {"children": [], "actual_label": [label], "edge_label": bool(label)} for label in (0, 1)
    ]
    return {"split": {"lhs": terms, "op": "<=", "rhs": 0}, "children": leaves}


@pytest.mark.parametrize(
    ("model", "features", "expected_pattern"),
    [
        (build_stump("x_0", "x_1"), None, r"1\*x_1 \+ 10\*x_2"),
        (build_stump("x_1", "x_2"), None, r"1\*x_1 \+ 10\*x_2"),
        (build_stump(0, 1), "x_0=x_2,x_1=x_1", r"1\*x_2 \+ 10\*x_1"),
        (build_stump("x_1"), "x_1,x_2", r"1\*x_2"),
        (build_stump("x_1"), None, "error: `x_1` may be that sensor, or a zero-based index"),
        (build_stump("a"), "x_2,x_1", "error: .* no order"),
        (build_stump("x_0", "x_1"), "x0=x_2,x1=x_1", "error: .* no input called `x0`"),
        (build_stump("x_0", "x_1"), "x_0=x_1", "error: two of"),
        ([1, 2], "a=x_2,b=x_1", "error: .* no input called `a`"),
        ([1, 2], "x_2,b=x_1", "error: .* mixed"),
    ],
)
def test_import_rejects_ambiguous_feature_mappings_and_resolves_the_rest(
    model, features, expected_pattern, tmp_path
):
    spec = progverify.parse_spec("input x_1 in [0, 1]\ninput x_2 in [0, 1]\naction u")
    try:
        progverify.import_policy(model, spec, tmp_path / "a.ctl", features=features)
        text = (tmp_path / "a.ctl").read_text()
    except progverify.InputError as error:
        text = str(error)
    assert re.search(expected_pattern, text)


def test_import_rejects_corrupt_npy_file(tmp_path):
    np.save(path := tmp_path / "k.npy", np.ones(2))
    path.write_bytes(path.read_bytes().replace(b"}", b" "))
    with pytest.raises(progverify.InputError, match="not an array"):
        progverify.import_policy(path, progverify.parse_spec(PLANT_SPEC))


def test_features_option_renames_model_inputs():
    controller = import_as_callable(
        DTCONTROL["linear"]["tree"], REAL_ACTIONS_SPEC, features="x=v, v=x"
    )
    for (x, v, gear), actions in DTCONTROL["linear"]["predictions"]:
        assert controller([v, x, gear])[:1] == actions


@pytest.mark.parametrize("name", DTCONTROL)
def test_imported_tree_matches_dtcontrol_predictions(name):
    controller = import_as_callable(DTCONTROL[name]["tree"], REAL_ACTIONS_SPEC)
    for row, actions in DTCONTROL[name]["predictions"]:
        assert controller(row)[: len(actions)] == actions


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("k.csv", "1.5,-2\n0,3e0\n"),
        ("K.CSV", '\ufeff"V","x"\r\n\r\n-2, 1.5,\r\n3,0,\r\n'),
        ("k.csv", "1,5;−2\n0;3\n"),
        ("k.txt", "# from lqr\n  1.5\t-2\n  0  3"),
        ("k.txt", "# v,x\n-2,1.5\n3,0"),
        ("k.txt", "[1.5 -2; 0 3]"),
        ("k.txt", "[[ 1.5\n -2. ]\n [ 0.   3. ]]"),
        ("k.json", "[[1.5, -2], [0, 3]]"),
    ],
)
def test_gain_matrix_imports_from_common_text_formats(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    gains, state = np.array([[1.5, -2], [0, 3]]), np.array([0.25, 4])
    assert import_as_callable(tmp_path / name, PLANT_SPEC)(state) == (-gains @ state).tolist()


def test_import_command_writes_controller_and_rejects_pickles(command, tmp_path):
    np.save(tmp_path / "k.npy", np.array([2.0, -0.5]))
    files = {"a.spec": PLANT_SPEC, "t.pkl": pickle.dumps(print)}
    assert command("import", "k.npy", "a.spec", "-o", "k.ctl", files=files).returncode == 0
    assert (tmp_path / "k.ctl").read_text() == "u = -2*x + 0.5*v\n"
    process = command("import", "t.pkl", "a.spec", "-o", "t.ctl")
    assert process.returncode == 2 and "is a pickle" in process.stderr
    np.save(tmp_path / "o.npy", np.array([print], object))
    assert command("import", "o.npy", "a.spec", "-o", "t.ctl").returncode == 2
    assert not (tmp_path / "t.ctl").exists()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("1,2\n3", "2:1: error: this row has 1 cells"),
        ("1,,2", "a gain is missing"),
        ("1,nan", "1:3: error: a gain should be a finite number"),
        ("V,v\n1,2", "two of the model's inputs"),
        ("x,speed\n1,2", "no sensor `speed`"),
        ([1, 2, 3], "the model has 3 inputs"),
        ([[1, 2]] * 3, "3 outputs"),
        ([[1, 2], [3]], "type of model cannot be imported"),
        ({"children": 3}, "not a tree of dtControl"),
        (
            {
                "children": [{"edge_label": label} for label in ("true", "false")],
                "split": SPLIT_WITHOUT_COEFF,
            },
            "coeff",
        ),
        ({"children": [], "actual_label": None}, "actual_label"),
        (DecisionTreeClassifier(), "`DecisionTreeClassifier` is not fitted"),
        (print, "type of model cannot be imported: `builtin_function_or_method`"),
    ],
)
def test_import_rejects_malformed_or_mismatched_model(tmp_path, model, message):
    if isinstance(model, str):
        (tmp_path / "k.csv").write_text(model)
        model = tmp_path / "k.csv"
    with pytest.raises(progverify.InputError, match=message):
        progverify.import_policy(model, progverify.parse_spec(PLANT_SPEC))


@pytest.mark.parametrize("estimator_class", [DecisionTreeRegressor, ExtraTreeRegressor])
@pytest.mark.parametrize(
    ("declaration", "categories", "unknown"),
    [
        ("gear: {a, b, c, d, e}", ["d", "a", "e", "b"], "c"),
        ("gear: {a, b, c, d, e}", [0, 1, 3, 4], 2),
        ("gear in 0..99", [10, 20, 30, 40], 25),
    ],
)
def test_categorical_tree_matches_predict_on_known_and_unknown_categories(
    estimator_class, declaration, categories, unknown
):
    rng = np.random.default_rng(0)
    indices, rows = rng.integers(4, size=80), rng.uniform(-1, 1, (80, 3)).astype(object)
    rows[:, 2] = np.array(categories, object)[indices]
    labels = np.array([5, 0, 7, 1])[indices] + (rows[:, 0] > 0.2)
    estimator = estimator_class(categorical_features=[2], max_depth=6, random_state=0)
    estimator.fit(rows, labels)
    rows[:20, 2] = unknown
    spec = f"input x in [-1, 1]\ninput v in [-1, 1]\ninput {declaration}\naction u"
    controller = import_as_callable(estimator, spec)
    assert [controller(row)[0] for row in rows] == estimator.predict(rows).tolist()


def test_false_property_of_categorical_tree_is_refuted():
    tree = DecisionTreeClassifier(categorical_features=[0]).fit(np.c_[:3], [0, 1, 0])
    spec = progverify.parse_spec(
        REAL_ACTIONS_SPEC
        + "property a: always u == 0\nproperty b: always gear == middle implies u == 1"
    )
    policy = progverify.import_policy(tree, spec, features="gear")
    assert [result.verdict for result in progverify.verify(spec, policy)] == ["refuted", "proved"]


def test_category_that_the_sensor_lacks_is_rejected():
    tree = DecisionTreeClassifier(categorical_features=[0]).fit(np.c_[["low", "top"]], [0, 1])
    with pytest.raises(progverify.InputError, match="`top` is not a value of `gear`"):
        import_as_callable(tree, REAL_ACTIONS_SPEC, features="gear")


def test_tree_fitted_with_missing_values_matches_predict():
    rows = sample_readings(100, 0)
    rows[::4, 0] = np.nan
    estimator = DecisionTreeRegressor().fit(rows, 9 * np.isnan(rows[:, 0]) + (rows[:, 0] > 0))
    assert np.inf in estimator.tree_.threshold
    controller, rows = import_as_callable(estimator, REAL_ACTIONS_SPEC), sample_readings(50, 1)
    assert [controller(row)[0] for row in rows] == estimator.predict(rows).tolist()


def test_subclass_that_overrides_predict_is_rejected():
    class ClippedTree(DecisionTreeRegressor):
        def predict(self, rows):
            return np.where(np.asarray(rows)[:, 0] > 1e6, 0, super().predict(rows))

    with pytest.raises(progverify.InputError, match=r"ClippedTree\.predict"):
        import_as_callable(ClippedTree().fit([[0], [1]], [0, 1]), REAL_ACTIONS_SPEC, features="x")


@pytest.mark.parametrize("direction", [-np.inf, np.inf])
def test_validation_rejects_threshold_off_by_one_float32(monkeypatch, direction):
    estimator = DecisionTreeRegressor().fit([[0], [1], [2], [3]], [0, 1, 2, 3])
    build_numeral = sklearn_tree.build_numeral
    shifted = float(np.nextafter(np.float32(2.5), np.float32(direction)))
    monkeypatch.setattr(
        sklearn_tree,
        "build_numeral",
        lambda value: build_numeral(shifted if value == 2.5 else value),
    )
    with pytest.raises(progverify.InputError, match="cannot be imported exactly: for x = 2"):
        import_as_callable(estimator, REAL_ACTIONS_SPEC, features="x")


def test_validation_rejects_gain_with_wrong_sign(monkeypatch):
    build_numeral = target.build_numeral
    monkeypatch.setattr(target, "build_numeral", lambda value: build_numeral(abs(value)))
    with pytest.raises(progverify.InputError, match=r"predicts u = -2\.0, .* gives 2\.0"):
        import_as_callable([-1, 2], PLANT_SPEC)


def build_leaf(*labels, edge=None):
    return {"actual_label": list(labels), "children": [], "split": None, "edge_label": edge}


def build_split(operator, *children, rhs="", coeff=1, edge=None):
    split = {"lhs": {"coeff": coeff, "var": "gear"}, "op": operator, "rhs": rhs}
    return {"actual_label": None, "children": list(children), "split": split, "edge_label": edge}


LOW, MIDDLE, HIGH = (
    build_leaf(index, edge=[name]) for index, name in enumerate(["low", "middle", "high"])
)
BRANCHES = build_leaf("0", edge="true"), build_leaf("1", edge="false")


def test_dtcontrol_leaf_with_named_actions_takes_the_lowest_category():
    spec, leaf = INPUT_DECLARATIONS + "action u: {high, low, off}", build_leaf("high", "off")
    assert import_as_callable(leaf, spec, classes="off,low,high")([0, 0, 0]) == ["off"]
    assert import_as_callable(leaf, spec, classes="low,high,off")([0, 0, 0]) == ["high"]
    with pytest.raises(progverify.InputError, match="does not number the categories"):
        import_as_callable(leaf, spec)


def test_dtcontrol_leaf_norm_combines_categories_and_numbers():
    spec = INPUT_DECLARATIONS + "action u: {off, low, high}\naction w"
    leaf = build_leaf("(off, 3.0)", "(high, 0.5)", "(low, 2.5)")
    assert import_as_callable(leaf, spec, classes="off,low,high")([0, 0, 0]) == ["high", 0.5]


def test_dtcontrol_split_may_omit_categories_that_cannot_reach_it():
    inner = build_split("multi", MIDDLE, HIGH, edge="false")
    controller = import_as_callable(
        build_split("==", BRANCHES[0], inner, rhs="low"), REAL_ACTIONS_SPEC
    )
    assert [controller([0, 0, gear])[0] for gear in range(3)] == [0, 1, 2]


def test_dtcontrol_split_on_a_number_needs_every_value_listed():
    tree = build_split("multi", build_leaf("5", edge=[1]), build_leaf("6", edge=[2, 3]))
    controller = import_as_callable(tree, "input gear in 1..3\nsensor gear\naction u")
    assert [controller([0, 0, gear])[0] for gear in (1, 2, 3)] == [5, 6, 6]
    with pytest.raises(progverify.InputError, match="no child for `gear` = 4"):
        import_as_callable(tree, "input gear in 1..4\naction u")
    with pytest.raises(progverify.InputError, match="only some of the values"):
        import_as_callable(tree, "state gear in 1..3\naction u")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (build_split("multi", LOW, HIGH), "no child for `gear` = middle"),
        (build_split("multi", LOW, MIDDLE, HIGH, rhs=1), "should be empty"),
        (build_split("==", *BRANCHES, rhs=1, coeff=2), "should be 1"),
        (build_split("<=", *BRANCHES, rhs=True), "finite number"),
        (build_split("<=", *BRANCHES, rhs=0) | {"negate": True}, "unknown key `negate`"),
        (build_split("<=", *BRANCHES, rhs=0) | {"actual_label": ["1"]}, "both a leaf and"),
        (build_leaf("1", "(0, 0)"), "differ in their number"),
        ([1, True, 3], "is `True`"),
        ([[1, None, 3]], "is `None`"),
        (np.ma.masked_equal([1, 2, 3], 2), "masked"),
    ],
)
def test_import_rejects_unsupported_model_content(model, message):
    with pytest.raises(progverify.InputError, match=message):
        import_as_callable(model, REAL_ACTIONS_SPEC)


TWO_ACTIONS = "input x in [-1, 1]\ninput v in [-1, 1]\naction a default 0\naction b default 0"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",b\nx,1\nv,2", "b = -1*x - 2*v"),
        ("b = [1 2]", "b = -1*x - 2*v"),
        ("K_B = [1 2]", "b = -1*x - 2*v"),
        ("# [v, x]:\n1,2", "a = -1*v - 2*x"),
        ("# v,x\n1\n2", "a = -1*v - 2*x"),
        ("# units: V, A\n1,2", "a = -1*x - 2*v"),
        (",x,v\nK,1,2", "a = -1*x - 2*v"),
        ("# columns: v, x\n1,2", "a = -1*v - 2*x"),
    ],
)
def test_gain_labels_select_actions_and_sensors(tmp_path, text, expected):
    (tmp_path / "gains.csv").write_text(text)
    policy = progverify.import_policy(tmp_path / "gains.csv", progverify.parse_spec(TWO_ACTIONS))
    assert policy.tree == progverify.parse_policy(expected).tree


@pytest.mark.parametrize(
    ("text", "label"),
    [(",x,v\nbb,1,2", "bb"), ("# v,xx\n1,2", "xx"), ("# was: x, v\n# v,x\n1,2", "two comments")],
)
def test_misspelled_gain_label_is_rejected(tmp_path, text, label):
    (tmp_path / "gains.csv").write_text(text)
    with pytest.raises(progverify.InputError, match=label):
        progverify.import_policy(tmp_path / "gains.csv", progverify.parse_spec(TWO_ACTIONS))


def test_validation_rejects_dtcontrol_threshold_off_by_one_float64(monkeypatch):
    tree = {**build_stump("x"), "split": {"lhs": {"coeff": 1, "var": "x"}, "op": "<=", "rhs": 0}}
    build_numeral = dtcontrol.build_numeral
    monkeypatch.setattr(dtcontrol, "build_numeral", lambda value: build_numeral(value - 5e-324))
    with pytest.raises(progverify.InputError, match="cannot be imported exactly: for x = 0"):
        import_as_callable(tree, REAL_ACTIONS_SPEC)
