"""Gains and demonstrations, as spreadsheets, pandas, numpy and MATLAB save them."""

import io
import json

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import progverify
from progverify.syntax.statement_printer import unparse_tree
from progverify.synth.demonstrations import read_demos
from progverify.synth.grid.demonstrations import _encode_demonstration
from progverify.typecheck.dispatch import build_problem
from progverify.typecheck.plant.problems import check_environment
from tests.paths import DATA_DIRECTORY

DATA = DATA_DIRECTORY / "tables"
SPEC = DATA / "three_sensors.spec"
ONE_ROW = "u = -1.5*x - 2.25*v - 3*w\n"
TWO_ROWS = ONE_ROW + "b = -4*x - 5*v - 6*w\n"
TWO_GAINS = "u = -1.5*x - 2.25*v\n"
ERROR_VALUES = ["#DIV/0!", "#N/A", "#NAME?", "#WERT!", "#NV", "#¡VALOR!", "#ЗНАЧ!", "###", "#ZAHL"]


def import_file(path, features=None, spec=SPEC):
    return unparse_tree(progverify.import_policy(path, spec, features=features).tree)


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="k.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def read_runs(path):
    problem = check_environment(progverify.load_spec(SPEC))
    symbols = [*problem.observed_symbols[:2], problem.actions[0].symbol]
    return [
        np.transpose(list(columns.values())).tolist()
        for columns in read_demos([path]).to_columns(symbols)
    ]


def save_mat(variables, **options):
    scipy.io.savemat(stream := io.BytesIO(), variables, **options)
    return stream.getvalue()


@pytest.mark.parametrize(
    "name", ["matlab.txt", "numpy_repr.txt", "pandas_header.csv", "pandas_index.csv"]
)
def test_saved_gain_file_imports_three_gains(name):
    assert import_file(DATA / f"gains_{name}") == ONE_ROW


@pytest.mark.parametrize("name", ["decimal_comma.tsv", "quoted_decimal_comma.csv"])
def test_gain_file_with_decimal_commas_imports_two_gains(name):
    assert import_file(DATA / f"gains_{name}", "x,v") == TWO_GAINS
    with pytest.raises(progverify.InputError, match="the model has 2 inputs"):
        import_file(DATA / f"gains_{name}")


def test_saved_files_with_error_cells_are_rejected_at_the_cell():
    with pytest.raises(progverify.InputError, match=r":2:1: error: .* `#DIV/0!`"):
        import_file(DATA / "gains_error_cells.csv")
    with pytest.raises(progverify.InputError, match=":3:1: error: `x` is `#N/A`"):
        read_runs(DATA / "demos_error_cell.csv")


@pytest.mark.parametrize("value", [*ERROR_VALUES, "NA", "nan", ""])
def test_error_value_in_first_column_is_not_a_comment(write_file, value):
    for text in (f"{value},2,3\n4,5,6", f"x;v;w\n{value};2;3\n4;5;6"):
        with pytest.raises(progverify.InputError, match=r":[12]:1: error: a gain"):
            import_file(write_file(text))
    with pytest.raises(progverify.InputError, match=":2:1: error: `x` is"):
        read_runs(write_file(f"x,v,u\n{value},2,3\n4,5,6"))


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n1.5,2.25,3\n4,5,6",
        ",0,1,2\n0,1.5,2.25,3\n1,4,5,6",
        "Unnamed: 0,x,v,w\n0,1.5,2.25,3\n1,4,5,6",
        '"","x","v","w"\n"1",1.5,2.25,3\n"2",4,5,6',
        ",x,v,w\nb,4,5,6\nu,1.5,2.25,3",
        "x,v,note,w\n1.5,2.25,checked,3\n4,5,,6",
        "LQR gains,,\n,,\n1.5,2.25,3\n4,5,6",
        "action,x,v,w\nU,1.5,2.25,3\nB,4,5,6",
        "LQR gains,,\nExported on,2024-01-02,\n,,\nx,v,w\n1.5,2.25,3\n4,5,6",
        "sep=;\n1,5;2,250;3\n4;5;6",
        "\t1,5\t2,250\t3\n\t4\t5\t6",
        "##########\n#TODO tune\n#1,2,3\n1.5,2.25,3 # first\n4,5,6",
        "% from lqr\nK = [1.5, 2.25, 3; 4, 5, 6]; % tuned",
        "K = [1.5 2.25 3\n     4 5 6]",
        "np.array([[1.5 , 2.25, 3.  ],\n       [4.  , 5.  , 6.  ]], dtype=float32)",
        ">> K = lqr(A,B,Q,R)\n\nK =\n\n 1.0e+03 *\n\n  0.0015 0.00225 0.003\n 0.004 0.005 0.006",
        "K =\n\n 1.0e-01 *\n\n Columns 1 through 2\n\n 15 22.5\n 40 50\n\n Column 3\n\n 30\n 60\n",
        "K =\n\n Columns 1 and 2:\n\n 1.5 2.25\n 4 5\n\n Column 3:\n\n 3\n 6\n",
    ],
)
def test_two_row_gain_text_imports_the_same_matrix(write_file, text):
    assert sorted(import_file(write_file(text)).splitlines()) == sorted(TWO_ROWS.splitlines())


@pytest.mark.parametrize(
    "text", ["[1.5 2.25\n 3. ]", ",0\nw,3\nx,1.5\nv,2.25", "K,1.5,2.25,3", "1,5;2,25;3"]
)
def test_gain_vector_text_imports_one_row(write_file, text):
    policy = progverify.import_policy(write_file(text), SPEC)
    actions = progverify.as_callable(SPEC, policy)({"x": 100, "v": 10, "w": 1})
    assert actions == {"u": -175.5, "b": 0}


@pytest.mark.parametrize(
    ("text", "features", "message"),
    [
        ("1,2;3,4", "x,v", "ambiguous"),
        ("1,2,3;4,5,6", None, "ambiguous"),
        ("0,1\n2,3", "x,v", "may be gains, or the column numbers"),
        ("1,234\t2\t3", None, "thousands separator"),
        ("1.234;2,5;3", None, "thousands separator"),
        ("[1,5 2,25]", None, "a comma may be a decimal mark"),
        ("1,5 2,25", None, "is `5 2`"),
        ("1,2,#N/A", "x,v", "is `#N/A`"),
        ("1\t\t2\t3", None, "a gain is missing"),
        ("1_0,2,3", None, "is `1_0`"),
        ("x,v\n1,2,3", None, "3 cells, and the heading has 2"),
        ("NA,NA,NA\n1,2,3", "x,v,w", "is `NA`"),
        (",x,v,w\nu,1,2,3\nc,4,5,6", None, "no such action"),
        ("[1 2 3]'", None, "unexpected text"),
        ("[[1, 2, 3], 4]", None, "do not hold a matrix"),
        ("array([[1, 2, 3]]", None, "a missing"),
        ("array([1, ..., 3])", None, "is `...`"),
        ("K =\n 1 2 3\nP =\n 4 5 6", None, "more than one variable"),
        ("K =\n Column 1\n 1\n Columns 3 through 4\n 2 3", None, "start at column 2"),
        ("K =\n Columns 1 through 2\n 1 2\n 4 5\n Column 3\n 3", None, "should have 2 rows"),
        ("K =\n", None, "no gain"),
        ("[]", None, "no gain"),
    ],
)
def test_ambiguous_or_malformed_gain_text_is_rejected(write_file, text, features, message):
    with pytest.raises(progverify.InputError, match=message):
        import_file(write_file(text), features)


def test_gain_text_with_one_possible_shape_is_not_ambiguous(write_file):
    spec = progverify.parse_spec("state x = 0\nstate v = 0\naction u")
    for text in ("1,5;2,25", "0,1\n1.5,2.25", "0\n1.5\n2.25", "1.5\n2.25"):
        assert import_file(write_file(text), spec=spec) == TWO_GAINS
    assert import_file(write_file("0\n2"), spec=spec) == "u = -2*v\n"


@pytest.mark.parametrize(
    ("variables", "options"),
    [
        ({"A": np.eye(3), "K": [1.5, 2.25, 3]}, {"do_compression": True}),
        ({"gain": np.float32([1.5, 2.25, 3]), "note": "lqr"}, {}),
        ({"K": [1.5, 2.25, 3]}, {"format": "4"}),
    ],
)
def test_mat_file_imports_k_or_its_only_numeric_variable(write_file, variables, options):
    assert import_file(write_file(save_mat(variables, **options), "k.mat")) == ONE_ROW


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"A": np.eye(3), "B": np.eye(3)}, "holds: A, B"),
        ({"K": {"gain": 1}}, "is struct"),
        ({"K": scipy.sparse.eye_array(3)}, "is sparse"),
        ({"K": [1j, 2, 3]}, "complex"),
        ({"K": np.zeros(1_000_001, np.int8)}, "more than 1,000,000 elements"),
        ({"K": [1, 2, 3], "log": np.zeros(2**26, np.int8)}, "decompresses to more than 64 MiB"),
    ],
)
def test_mat_file_without_a_usable_matrix_is_rejected(write_file, variables, message):
    with pytest.raises(progverify.InputError, match=message):
        import_file(write_file(save_mat(variables, do_compression=True), "k.mat"))


def test_corrupt_or_hdf5_mat_file_is_rejected(write_file):
    data = save_mat({"K": [1.5, 2.25, 3]})
    for content, message in [
        (data[:-9], "not a readable MAT-file"),
        (b"# Created by Octave\n" * 9, "not a readable MAT-file"),
        # An invalid element type, on which scipy's compiled reader may crash.
        (data[:176] + b"\x00" + data[177:], "MAT-file"),
        (data[:124] + b"\x00\x02IM", "v7.3"),
    ]:
        with pytest.raises(progverify.InputError, match=message):
            import_file(write_file(content, "k.mat"))


@pytest.mark.parametrize(
    "text",
    [
        "Drive log\n\nx,v,u\n0.5,1,2\n# paused\n1.5,-2,3",
        ",x,v,u,0\n0,0.5,1,2,7\n1,1.5,-2,3,7",
        "x\tv\tu\n0,5\t1\t2\n1,5\t−2\t3",
        'x,v,u,note\n"0,5",1,2,"a, b;\nc"\n"1,5",-2,3,run #2',
        "x,v,u,\n0.5,1,2,unnamed\n1.5,-2,3",
        "%time,x,v,u\n7,0.5,1,2\n8,1.5,-2,3",
        "# logged\n# x v u\n0.5 1 2\n1.5 -2 3",
    ],
)
def test_demonstration_table_reads_the_same_steps(write_file, text):
    assert read_runs(write_file(text)) == [[[0.5, 1, 2], [1.5, -2, 3]]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,5,6", "no heading"),
        ('x,v,u,note\n1,2,3,"open\n4,5,6,a', ":2:1: error: this is not CSV"),
        ("x,v,u,episode\n1,2,3,a\n4,5,6,", "`episode` is ``"),
        ('note,x,v,u\n"a,b",1,2,two', ":2:11: error: `u` is `two`"),
    ],
)
def test_malformed_demonstration_table_is_rejected(write_file, text, message):
    with pytest.raises(progverify.InputError, match=message):
        read_runs(write_file(text))


def test_karel_demonstration_with_negative_cell_index_is_rejected(write_file):
    program = progverify.parse_policy("DEF run m( move m)")
    world = build_problem(progverify.load_spec("karel"), program).world
    step = {"row": 0, "col": 0, "facing": "east", "bumped": False, "action": "move"}
    step |= {"solved": False, "failed": False}
    step |= {"wall": [[False]], "markers": [[0]], "changes": [["markers", -1, 0, 1]]}
    [demo] = read_demos([write_file(json.dumps({"steps": [step]}), "d.json")]).runs
    with pytest.raises(progverify.InputError, match="do not fit the grids"):
        _encode_demonstration(world, demo)
