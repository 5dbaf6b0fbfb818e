"""Detects the format of a model, converts the model to a controller, and checks the result."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from progverify.errors import InputError, Position
from progverify.files import iter_json_values, read_bytes, read_source
from progverify.importers.comparison import ImportedPolicy
from progverify.importers.dtcontrol import from_dtcontrol
from progverify.importers.gain_matrix import from_gains, label_matrix
from progverify.importers.library_classes import find_library_class
from progverify.importers.mat_file import read_mat_file
from progverify.importers.matrix_text import LabeledMatrix, read_matrix
from progverify.importers.network_conversion import from_network
from progverify.importers.python_function import MAX_SOURCE_BYTES, from_python_source
from progverify.importers.target import ImportTarget
from progverify.importers.validation import Conversion, validate_controller
from progverify.syntax import nodes
from progverify.syntax.traversal import walk_nodes
from progverify.transforms.holes import fill_holes
from progverify.transforms.reparse import reparse_policy
from progverify.typecheck.plant.problems import check_plant_problem

ONNX_SUFFIX = ".onnx"
# dtControl indents its JSON, which makes a tree of 10,000 leaves some tens of megabytes.
_MAX_JSON_BYTES = 128 * 2**20
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_MODEL_SUFFIXES = (ONNX_SUFFIX, ".py", ".json", *TABLE_SUFFIXES, ".npy", ".mat")
# torch's and stable-baselines3's files are archives that contain pickles.
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".pk", ".sav", ".p", ".pt", ".pth", ".zip")


def read_model(path: Path, target: ImportTarget) -> Any:
    suffix = path.suffix.lower()
    if suffix == ONNX_SUFFIX:
        from progverify.importers.onnx_model import load_onnx_file

        return load_onnx_file(path)
    if suffix == ".json":
        values = list(iter_json_values(source := read_source(path, limit=_MAX_JSON_BYTES)))
        if len(values) != 1:
            position = values[1][1] if values else Position(source, 0)
            raise InputError("this file should contain exactly one tree or matrix", position)
        return values[0][0]
    if suffix in TABLE_SUFFIXES:
        return read_matrix(read_source(path), target)
    if suffix == ".mat":
        return read_mat_file(path)
    if suffix == ".npy":
        try:
            return np.lib.format.read_array(io.BytesIO(read_bytes(path)), allow_pickle=False)
        except Exception as error:  # A corrupt header raises any of six exception types.
            raise InputError(f"{path} is not an array of numbers: {error}") from None
    if suffix in _PICKLE_SUFFIXES:
        hint = "if you trust it, load it in Python and pass the model to progverify.import_policy"
        raise InputError(f"{path} is a pickle, and reading one can run any code", hint=hint)
    hint = f"its name should end in {' or '.join(_MODEL_SUFFIXES)}"
    raise InputError(f"cannot determine the format of {path}", hint=hint)


def _convert_model(model: Any, target: ImportTarget) -> Conversion:
    """The module for an optional library is imported only for a model of that library."""
    if isinstance(model, Path):
        if model.suffix.lower() == ".py":
            return from_python_source(read_source(model, limit=MAX_SOURCE_BYTES), target)
        model = read_model(model, target)
    if find_library_class(model, "onnx") and hasattr(model, "opset_import"):
        from progverify.importers.onnx_model import read_onnx_network

        return from_network(read_onnx_network(model), target)
    if find_library_class(model, "stable_baselines3"):
        from progverify.importers.sb3_policy import read_sb3_network

        return from_network(read_sb3_network(model), target)
    if find_library_class(model, "torch") and hasattr(model, "forward"):
        from progverify.importers.torch_module import read_torch_network

        return from_network(read_torch_network(model, target.feature_count), target)
    if find_library_class(model, "sklearn"):
        from progverify.importers.sklearn_model import from_sklearn

        return from_sklearn(model, target)
    if isinstance(model, dict):
        return from_dtcontrol(model, target)
    return from_gains(model if isinstance(model, LabeledMatrix) else label_matrix(model), target)


def _reject_shadowed_functions(controller: nodes.Controller, target: ImportTarget) -> None:
    """A `def` of the spec, such as its own `relu`, would replace the built-in function."""
    if definitions := {
        line.name: line for line in target.spec.lines if isinstance(line, nodes.Function)
    }:
        for node in walk_nodes(controller):
            if isinstance(node, nodes.Call) and node.name in definitions:
                message = f"this `def` hides the built-in `{node.name}`, which the model needs"
                raise InputError(message, definitions[node.name].name_position, "rename it")


def convert_model(model: Any, target: ImportTarget, name: str) -> ImportedPolicy:
    """Convert `model` to a policy called `name`, and compare its printed text with `model`."""
    conversion = _convert_model(model, target)
    assignments = [
        nodes.Assignment(action.name, expression)
        for action, expression in conversion.expressions.items()
    ]
    controller = nodes.Controller((*conversion.definitions, *assignments))
    _reject_shadowed_functions(controller, target)
    policy = reparse_policy(fill_holes(controller), name)
    comparison = validate_controller(check_plant_problem(target.spec, policy), conversion)
    return ImportedPolicy(policy.name, policy.tree, comparison)
