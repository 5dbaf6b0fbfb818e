import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import progverify
from progverify.importers import network_printer, onnx_operators
from tests.importers.controllers import (
    CLASS_SPEC,
    ENUM_SPEC,
    NUMBER_SPEC,
    SENSORS,
    import_model,
    predict_imported,
    run_policy,
    sample_rows,
)


def sample_weights(*shape, dtype=np.float32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def build_model(*steps, shape=("batch", 3), opset=17, dtype=np.float32):
    """A graph with a node for each step: (operator, *inputs, optional attributes).

    An input is an initializer's value or a name. `x` is the graph's input, `_` is the output of the
    previous node, and `v0` is that of the first.
    """
    graph_nodes, initializers, previous = [], [], "x"
    for index, (operator, *inputs) in enumerate(steps):
        attributes = inputs.pop() if inputs and isinstance(inputs[-1], dict) else {}
        names = []
        for value in inputs:
            if not isinstance(value, str):
                initializers.append(
                    numpy_helper.from_array(np.array(value), f"c{len(initializers)}")
                )
                value = initializers[-1].name
            names.append(previous if value == "_" else value)
        graph_nodes.append(
            helper.make_node(operator, names, [previous := f"v{index}"], **attributes)
        )
    data_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    output_type = TensorProto.INT64 if "ArgMax" in [step[0] for step in steps] else data_type
    graph = helper.make_graph(
        graph_nodes,
        "policy",
        [helper.make_tensor_value_info("x", data_type, shape)],
        [helper.make_tensor_value_info(previous, output_type, [None, None])],
        initializers,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def run_onnxruntime(model, rows):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    shape = [size if isinstance(size, int) else 1 for size in session.get_inputs()[0].shape]
    dtype = helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    inputs = np.array(rows, dtype).reshape(-1, *shape)
    return np.array([session.run(None, {"x": row})[0].ravel() for row in inputs])


W, BIAS, HALF = sample_weights(3, 2), sample_weights(2), np.float32(0.5)
DENSE = ("MatMul", "_", W)
SCORES = ("MatMul", "_", sample_weights(3, 3))
NETWORKS = {
    "perceptron": build_model(
        ("Gemm", "_", sample_weights(5, 3), sample_weights(5), {"transB": 1}),
        ("Relu", "_"),
        ("MatMul", "_", sample_weights(5, 4)),
        ("Add", sample_weights(4), "_"),
        ("Sigmoid", "_"),
        ("Gemm", "_", sample_weights(4, 2)),
        ("Tanh", "_"),
    ),
    "alpha and beta": build_model(("Gemm", "_", W, BIAS, {"alpha": 0.3, "beta": -2.0})),
    "input as transposed B": build_model(
        ("Gemm", W, "_", sample_weights(2, 1), {"transA": 1, "transB": 1})
    ),
    "input as transposed A": build_model(("Gemm", "_", W, HALF, {"transA": 1}), shape=(3, 1)),
    "vector input": build_model(("MatMul", W.T, "_"), ("Unsqueeze", "_", [0]), shape=(3,)),
    "constant on the left": build_model(
        DENSE, ("Sub", BIAS, "_"), ("Tanh", "_"), ("Add", "_", np.float32(3)), ("Div", BIAS, "_")
    ),
    "normalization": build_model(
        ("Sub", "_", sample_weights(1, 3)),
        ("Div", "_", sample_weights(3)),
        DENSE,
        ("Mul", "_", BIAS),
    ),
    "dense convolutions": build_model(
        ("Conv", "_", sample_weights(4, 1, 1, 3), sample_weights(4), {"kernel_shape": [1, 3]}),
        ("Relu", "_"),
        ("Conv", "_", sample_weights(2, 4, 1, 1)),
        ("Flatten", "_"),
        shape=(1, 1, 1, 3),
        opset=8,
    ),
    "clip with attributes": build_model(DENSE, ("Clip", "_", {"min": -0.5, "max": 1.0}), opset=9),
    "clip above": build_model(DENSE, ("Clip", "_", "", HALF)),
    "clip below": build_model(DENSE, ("Clip", "_", HALF)),
    "clip with crossed bounds": build_model(DENSE, ("Clip", "_", HALF, -HALF)),
    "min and max": build_model(DENSE, ("Max", "_", -abs(BIAS)), ("Min", abs(BIAS), "_")),
    "constant nodes": build_model(
        ("Constant", {"value": numpy_helper.from_array(W.T)}),
        ("Transpose", "_"),
        ("Identity", "_"),
        ("MatMul", "x", "_"),
        ("Constant", {"value_floats": [1.5, -2.0]}),
        ("Mul", "v3", "_"),
        ("Dropout", "_"),
    ),
    "transposed activations": build_model(
        ("MatMul", "_", sample_weights(3, 6)),
        ("Reshape", "_", [0, 2, -1]),
        ("Transpose", "_", {"perm": [0, 2, 1]}),
        ("Mul", "_", sample_weights(3, 1)),
        ("Flatten", "_"),
        ("MatMul", "_", sample_weights(6, 2)),
    ),
    "computed shape": build_model(
        ("Shape", "_"),
        ("Gather", "_", 0),
        ("Unsqueeze", "_", {"axes": [0]}),
        ("Concat", "_", [-1], {"axis": 0}),
        ("Reshape", "x", "_"),
        DENSE,
        shape=("batch", 1, 3),
        opset=11,
    ),
    "residual": build_model(SCORES, ("Relu", "_"), ("Add", "_", "x"), ("Mul", "_", "v0"), DENSE),
    "slice and concat": build_model(
        SCORES,
        ("Slice", "_", [-2], [9], [1]),
        ("Concat", "x", "_", sample_weights(1, 1), {"axis": 1}),
        ("MatMul", "_", sample_weights(6, 3)),
        ("Gather", "_", [2, 0], {"axis": 1}),
    ),
    "mean of a torch distribution": build_model(
        DENSE,
        ("Shape", "_"),
        ("ConstantOfShape", "_"),
        ("Exp", "v0"),
        ("Add", "v2", "_"),
        ("Shape", "_"),
        ("Div", "_", [1, 2]),
        ("Expand", "v0", "_"),
        ("Neg", "_"),
    ),
    "leaky relu": build_model(
        *(("LeakyRelu", "_", {"alpha": -0.5}), SCORES, ("LeakyRelu", "_", {"alpha": 2.0})),
        *(DENSE, ("LeakyRelu", "_")),
    ),
    "batch normalization": build_model(
        ("MatMul", "_", sample_weights(3, 4)),
        ("Reshape", "_", [1, 2, 2]),
        ("BatchNormalization", "_", *sample_weights(3, 2), abs(BIAS), {"epsilon": 0.1}),
        ("Flatten", "_"),
        ("MatMul", "_", sample_weights(4, 2)),
    ),
    "double": build_model(("MatMul", "_", W.astype(float) / 3), ("Tanh", "_"), dtype=np.float64),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_imported_network_matches_onnxruntime(name):
    rows = sample_rows(20)
    expected = run_onnxruntime(NETWORKS[name], rows)
    assert predict_imported(NETWORKS[name], rows) == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize(
    "steps",
    [
        [("ArgMax", "_", {"axis": 1})],
        [("ArgMax", "_", {"axis": -1, "select_last_index": 1})],
        [("Softmax", "_"), ("ArgMax", "_", {"axis": 1}), ("Identity", "_")],
        [
            ("ReduceLogSumExp", "_", {"axes": [-1]}),
            ("Sub", "v0", "_"),
            ("Softmax", "_"),
            ("ArgMax", "_", {"axis": 1}),
        ],
        [("Relu", "_"), ("LogSoftmax", "_"), ("Transpose", "_"), ("ArgMax", "_")],
    ],
)
def test_argmax_breaks_ties_as_onnxruntime_does(steps):
    model = build_model(("MatMul", "_", np.eye(3, dtype=np.float32)), *steps)
    rows = np.indices((3, 3, 3)).reshape(3, -1).T - 1.0
    expected = run_onnxruntime(model, rows)
    assert predict_imported(model, rows, CLASS_SPEC, 1).tolist() == expected.tolist()


def test_gemm_of_opset_6_accepts_leading_unit_dimensions():
    model = build_model(
        ("Sub", "_", sample_weights(1, 1, 1, 3), {"broadcast": 1}),
        ("Gemm", "_", W.T, BIAS, {"broadcast": 1, "transB": 1}),
        shape=(1, 1, 1, 3),
        opset=6,
    )
    expected = (sample_rows(5) - sample_weights(1, 1, 1, 3).ravel()) @ W + BIAS
    assert predict_imported(model, sample_rows(5)) == pytest.approx(expected, abs=1e-12)


def test_import_command_prints_layers_and_reports_the_difference(command):
    model = build_model(
        ("Gemm", "_", np.float32([[0.5, -1.25], [2, 3]]), np.float32([1, -2]), {"transB": 1}),
        ("Relu", "_"),
        ("MatMul", "_", np.float32([[1, 0], [0, 4]])),
        ("ArgMax", "_", {"axis": 1}),
        shape=(1, 2),
    )
    spec = "state y in [0, 1]\nstate speed = 0\naction push: {left, right}"
    files = {"m.onnx": model.SerializeToString(), "a.spec": spec}
    process = command("import", "m.onnx", "a.spec", files=files)
    assert process.stdout.splitlines() == [
        "const W1 = [[0.5, -1.25], [2, 3]]",
        "const b1 = [1, -2]",
        "const W2 = [[1, 0], [0, 4]]",
        "let x = [y, speed]",
        "let h1 = relu(W1 @ x + b1)",
        "let y_2 = W2 @ h1",
        "push = if argmax(y_2) == 0 then left else right",
    ]
    assert "500 sampled inputs with onnx.reference in float32: every action is" in process.stderr


def test_comparison_reports_the_float32_rounding_of_the_original():
    assert 0 < import_model(NETWORKS["perceptron"]).comparison.max_difference < 1e-6
    assert import_model(NETWORKS["double"]).comparison.max_difference < 1e-14


def test_comparison_counts_classes_that_differ_where_float32_saturates():
    offsets = ("Add", "_", np.float32([13, 14, 15]))
    comparison = import_model(
        build_model(offsets, ("Tanh", "_"), ("ArgMax", "_", {"axis": 1})), ENUM_SPEC
    ).comparison
    assert comparison.tie_mismatch_count > 0 and "the class differs on" in str(comparison)


def test_scores_select_an_enum_value_or_one_of_the_classes():
    model, rows = build_model(("Softmax", "_")), np.eye(3)
    assert predict_imported(model, rows, ENUM_SPEC).ravel().tolist() == ["left", "stay", "right"]
    assert predict_imported(model, rows, classes="5,-1,2")[:, 0].tolist() == [5, -1, 2]


def test_array_sensors_and_actions_map_to_inputs_and_outputs():
    spec = "input x[2] in [-2, 2]\ninput gear: {low, high}\naction u[2]"
    policy = import_model(build_model(DENSE), spec)
    assert run_policy(policy, spec, [[1, 2, "high"]])[0] == pytest.approx([1, 2, 1] @ W)


def test_verify_decides_properties_of_an_imported_network():
    model = build_model(("MatMul", "_", np.float32([[1], [1], [1]])), ("Relu", "_"))
    spec = progverify.parse_spec(
        NUMBER_SPEC + "property p: always 0 <= u <= 6.1\nproperty q: always u <= 5"
    )
    results = progverify.verify(spec, progverify.import_policy(model, spec))
    assert [result.verdict for result in results] == ["proved", "refuted"]


def test_validation_rejects_a_misread_operator(monkeypatch):
    monkeypatch.setitem(onnx_operators.OPERATORS, "Tanh", onnx_operators.OPERATORS["Sigmoid"])
    with pytest.raises(progverify.InputError, match="cannot be imported exactly"):
        import_model(NETWORKS["perceptron"])


def test_validation_rejects_weights_printed_with_too_few_digits(monkeypatch):
    build_row = network_printer._build_row
    monkeypatch.setattr(network_printer, "_build_row", lambda values: build_row(values.round(3)))
    with pytest.raises(progverify.InputError, match="cannot be imported exactly"):
        import_model(NETWORKS["perceptron"])


def test_spec_function_that_hides_an_activation_is_rejected():
    with pytest.raises(progverify.InputError, match=r"(?s):1:5: .* hides the built-in `relu`"):
        import_model(NETWORKS["perceptron"], "def relu(z) = min(max(z, 0), 1000)\n" + NUMBER_SPEC)


def modify_model(modify):
    modify(model := build_model(DENSE, ("Relu", "_")))
    return model


def mark_external(model):
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")


KERNEL = sample_weights(2, 1, 3)
REJECTED_MODELS = {
    "operators: `Elu`, `Sin`": build_model(("Sin", "_"), ("Elu", "_")),
    "`Relu` of the domain `com.example`": build_model(("Relu", "_", {"domain": "com.example"})),
    "attribute `slope` of Relu": build_model(("Relu", "_", {"slope": 0.1})),
    "`c0` is stored as external data": modify_model(mark_external),
    "defines the function `Relu`": modify_model(lambda model: model.functions.add(name="Relu")),
    "one output, and has `v1`, `v0`": modify_model(
        lambda model: model.graph.output.append(helper.make_tensor_value_info("v0", 1, [1, 2]))
    ),
    "is malformed": modify_model(lambda model: model.graph.initializer[0].dims.append(2)),
    "is invalid: Nodes in a graph": build_model(("Relu", "v1"), ("Relu", "x")),
    "opset from 1 to": build_model(DENSE, opset=99),
    "float or double, and is int64": build_model(("Identity", "_"), dtype=np.int64),
    "unsupported type float16": build_model(("MatMul", "_", W.astype(np.float16))),
    "a cast to INT64": build_model(("Cast", "_", {"to": TensorProto.INT64})),
    "infinite or NaN": build_model(("MatMul", "_", W * np.inf)),
    "constant zero": build_model(("Div", "_", np.float32([1, 0, 1]))),
    "batch size of 1": build_model(DENSE, shape=(8, 3)),
    "must be a constant": build_model(("Transpose", "_"), ("MatMul", "x", "_")),
    "`max` depends on the input": build_model(("Clip", "_", HALF, "x")),
    "`pads` is": build_model(("Conv", "_", KERNEL, {"pads": [1, 1]}), shape=(1, 1, 3)),
    "only a dense convolution": build_model(("Conv", "_", KERNEL[..., :2]), shape=(1, 1, 3)),
    "broadcasting at `axis` = 0": build_model(
        ("Add", "_", sample_weights(3), {"broadcast": 1, "axis": 0}), shape=(3, 1), opset=6
    ),
    "may be in training mode": build_model(
        ("BatchNormalization", "_", *sample_weights(4, 3), {"training_mode": 1})
    ),
    "training mode": build_model(("Dropout", "_", HALF, True)),
    r"\(ArgMax\) .* `axis` = 0 does not span": build_model(("ArgMax", "_")),
    r"\(Softmax\) .* `axis` = 0 does not span": build_model(("Softmax", "_", {"axis": 0})),
    "an input is computed by Softmax": build_model(("Softmax", "_"), DENSE),
    "an input is computed by ArgMax": build_model(("ArgMax", "_", {"axis": 1}), ("Add", "_", 1)),
    "output `v2` is computed by Exp": build_model(DENSE, ("Exp", "_"), ("Add", "_", "v0")),
    "an input is computed by Exp": build_model(("Exp", "_"), DENSE),
    "computed by ReduceLogSumExp": build_model(
        SCORES, ("ReduceLogSumExp", "_", {"axes": [1]}), ("Sub", "x", "_")
    ),
    "output is a Softmax": build_model(DENSE, ("Softmax", "_")),
    r"\(Reshape\) is invalid": build_model(("Reshape", "_", [2, 2])),
    "3 outputs, and the spec 2 actions": build_model(SCORES),
    "the model has 2 inputs": build_model(("Relu", "_"), shape=(1, 2)),
    "more than 1,000,000 parameters": build_model(
        ("Add", "_", sample_weights(500, 1, 1)), ("Add", "_", sample_weights(999, 1))
    ),
    "more than 5,000,000 elements": build_model(
        ("Add", "_", sample_weights(90_000, 1)), *[("Relu", "_")] * 20
    ),
    "nodes have more than 5,000,000": build_model(
        ("Expand", HALF, [999, 999]),
        ("MatMul", "x", sample_weights(3, 999)),
        *[("MatMul", "_", "v0")] * 6,
    ),
    r"\(Max\) .* 1,000,000 parameters": build_model(
        ("Expand", "_", [99_999, 3]), ("Max", "_", *["x"] * 9)
    ),
    "more than 5,000 inputs": build_model(("Concat", *["x"] * 5001, {"axis": 1})),
    "`axes` is empty": build_model(("Squeeze", "_", np.zeros(0, np.int64)), DENSE),
    r"`axes` = \[1\] does not span": build_model(
        ("Expand", "_", [3, 3]), ("ReduceLogSumExp", "_", {"axes": [1]})
    ),
    r"input '\\x1b\[2J'": build_model(("Relu", "\x1b[2J")),
    "more than 1,000 operations": build_model(*[("Relu", "_")] * 1001),
}


@pytest.mark.parametrize("message", REJECTED_MODELS)
def test_unsupported_model_is_rejected_by_name(message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(REJECTED_MODELS[message].SerializeToString())
    with pytest.raises(progverify.InputError, match=message):
        import_model(tmp_path / "m.onnx", output=tmp_path / "m.ctl")
    assert not (tmp_path / "m.ctl").exists()


def test_real_outputs_are_rejected_for_an_int_action():
    with pytest.raises(progverify.InputError, match=r"(?s)`u` is int.*--classes"):
        import_model(build_model(DENSE), CLASS_SPEC)


def test_corrupt_file_is_imported_or_raises_input_error(tmp_path):
    data, rng = NETWORKS["slice and concat"].SerializeToString(), np.random.default_rng(0)
    spec, error_count = progverify.parse_spec(SENSORS + "action u\naction w"), 0
    for _ in range(40):
        corrupted = bytearray(data)
        corrupted[rng.integers(len(data))] = rng.integers(256)
        (tmp_path / "m.onnx").write_bytes(corrupted)
        try:
            progverify.import_policy(tmp_path / "m.onnx", spec)
        except progverify.InputError:
            error_count += 1
    assert error_count > 10
