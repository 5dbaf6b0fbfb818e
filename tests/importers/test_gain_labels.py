"""Comments and names that assign gains to sensors and actions."""

import numpy as np
import pytest

import progverify
from progverify.syntax.statement_printer import unparse_tree

SPEC = "state x in [-1, 1]\nstate v = 0\naction u default 0\naction brake default 0\n"
SINGLE_ACTION_SPEC = "state x in [-1, 1]\nstate v = 0\naction u\n"
SPEC_ORDER = "u = -1.5*x - 2.5*v\n"
REVERSED_ORDER = "u = -1.5*v - 2.5*x\n"
BRAKE_ROW = "brake = -1.5*x - 2.5*v\n"


class Series:
    """The attributes of a pandas Series that the importer reads."""

    index = ("x", "v")

    def __init__(self, name):
        self.name = name

    def __array__(self, dtype=None, copy=None):
        return np.array([1.5, 2.5])


def import_model(model, features=None, spec=SPEC):
    policy = progverify.import_policy(model, progverify.parse_spec(spec), features=features)
    return unparse_tree(policy.tree)


@pytest.fixture
def import_text(tmp_path):
    def write_and_import(text, features=None, spec=SPEC):
        (path := tmp_path / "k.txt").write_text(text)
        return import_model(path, features, spec)

    return write_and_import


@pytest.mark.parametrize(
    ("text", "position"),
    [
        ("# v,pos\n1.5,2.5", "1:3"),
        ("# v pos\n1.5 2.5", "1:3"),
        ("# v [m/s], x [m]\n1.5,2.5", "1:3"),
        ("# v [m/s], pos [m]\n1.5,2.5", "1:3"),
        ("% state = [v x]\nK = [1.5 2.5]", "1:3"),
        ("% state = [v pos]\nK = [1.5 2.5]", "1:3"),
        ("% u = -K x, x = [v; x]\nK = [1.5 2.5]", "1:3"),
        ("# action,v,x\nu,1.5,2.5", "1:3"),
        ("# action,v,pos\nu,1.5,2.5", "1:3"),
        ("# v,x,note\n1.5,2.5", "1:3"),
        ("# v,pos,note\n1.5,2.5", "1:3"),
        ("# units: v [m/s], x [m]\n1.5,2.5", "1:3"),
        ("# K_v, K_x\n1.5,2.5", "1:3"),
        ("# v,pos\n0,1\n1.5,2.5", "1:3"),
        ("# v,pos\n1.5\n2.5", "1:3"),
        ("# tuned\n# first v, then x\n1.5,2.5", "2:3"),
        ("K = [1.5 2.5]; % v, x", "1:18"),
        ("1.5 # v\n2.5 # x", "1:7"),
    ],
)
def test_contradicting_comment_requires_features(import_text, text, position):
    with pytest.raises(progverify.InputError, match=f":{position}: error: this comment") as error:
        import_text(text, spec=SINGLE_ACTION_SPEC)
    assert "--features or in a header row" in error.value.hint
    assert import_text(text, "v,x", SINGLE_ACTION_SPEC) == REVERSED_ORDER
    assert import_text(text, "x,v", SINGLE_ACTION_SPEC) == SPEC_ORDER


@pytest.mark.parametrize(
    ("text", "features"),
    [
        ("# v,x\n1.5,2.5", None),
        ("# v,pos\nv,x\n1.5,2.5", None),
        ("# v,pos\nv,1.5\nx,2.5", None),
        ("# v,pos\n1.5,2.5", "pos=x"),
        ("# v,x\n# v [m/s], x [m]\n1.5,2.5", None),
        ("# x,v\n# v,x\n1.5,2.5", "v,x"),
    ],
)
def test_header_or_features_determine_sensor_order(import_text, text, features):
    assert import_text(text, features) == REVERSED_ORDER


def test_comment_that_contradicts_comment_heading_is_rejected(import_text):
    with pytest.raises(progverify.InputError, match=r":2:3: error: .* read: v, x"):
        import_text("# v,x\n# x [m], v [m/s]\n1.5,2.5")


@pytest.mark.parametrize(
    "comment",
    [
        "# LQR gains",
        "% u = -K x",
        "% u = -K*x",
        "% state = [x v]",
        "# x [m], v [m/s]",
        "# pos,v",
        "# action,x,v",
        "# v is measured with noise",
        "# tuned by hand, x is in meters",
    ],
)
def test_consistent_comment_is_ignored(import_text, comment):
    assert import_text(f"{comment}\n1.5,2.5") == SPEC_ORDER
    assert import_text(f"{comment}\nu,1.5,2.5") == SPEC_ORDER


def test_consistent_comment_with_trailing_item_is_ignored(import_text):
    assert import_text("# x,v,note\n1.5,2.5") == SPEC_ORDER


@pytest.mark.parametrize("name", ["brake", "K_brake", "K.brake", "gains.K_brake", "brake.K"])
def test_name_selects_action(import_text, name):
    assert import_text(f"{name} = [1.5 2.5]") == BRAKE_ROW
    assert import_text(f",x,v\n{name},1.5,2.5") == BRAKE_ROW
    assert import_model(Series(name)) == BRAKE_ROW


@pytest.mark.parametrize("name", ["K_brak", "K.brak", "brak", "K_br", "K_lqr_tuned_brake"])
def test_name_that_resembles_action_is_rejected(import_text, name):
    for text in (f"{name} = [1.5 2.5]", f",x,v\n{name},1.5,2.5"):
        with pytest.raises(progverify.InputError, match="write `K_brake`"):
            import_text(text)
    with pytest.raises(progverify.InputError, match="write `K_brake`"):
        import_model(Series(name))


@pytest.mark.parametrize("name", ["K", "K_lqr", "gains"])
def test_title_selects_first_action(import_text, name):
    assert import_text(f"{name} = [1.5 2.5]") == SPEC_ORDER
    assert import_text(f",x,v\n{name},1.5,2.5") == SPEC_ORDER
    assert import_model(Series(name)) == SPEC_ORDER


@pytest.mark.parametrize("name", [None, 0])
def test_unnamed_series_selects_first_action(name):
    assert import_model(Series(name)) == SPEC_ORDER


def test_similar_name_selects_the_only_action(import_text):
    assert import_text("K_u2 = [1.5 2.5]", spec=SINGLE_ACTION_SPEC) == SPEC_ORDER


def test_unit_symbols_do_not_reorder_gains(tmp_path):
    path = tmp_path / "gains.csv"
    path.write_text("# units: V, A\n1.5,2.5\n")
    spec = "state a in [-1, 1]\nstate v = 0\naction u\n"
    assert import_model(path, spec=spec) == "u = -1.5*a - 2.5*v\n"
