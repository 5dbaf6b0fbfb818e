"""Converts a gain matrix K to the controller u = -Kx."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np

from progverify.errors import InputError, suggest_name
from progverify.importers.matrix_text import LabeledMatrix
from progverify.importers.target import (
    ImportTarget,
    build_gain_term,
    build_operator_chain,
    list_discrete_values,
    match_name,
    parse_finite_number,
)
from progverify.importers.validation import Conversion, Prediction
from progverify.syntax.typed import Symbol
from progverify.tables import is_name
from progverify.transforms.holes import build_numeral

_GAIN_TITLE_PATTERN = re.compile(r"k|k_\w+|gains?|values?", re.IGNORECASE)


def label_matrix(model: Any) -> LabeledMatrix:
    """`model`, with its labels if it is a DataFrame or a Series."""
    index = getattr(model, "index", None)
    row_names = [str(label) for label in index] if isinstance(index, Iterable) else None
    if hasattr(model, "columns"):
        return LabeledMatrix(model, [str(label) for label in model.columns], row_names)
    name = getattr(model, "name", None)
    return LabeledMatrix(model, row_names, variable=name if isinstance(name, str) else None)


def _drop_range_labels(names: list[str] | None) -> list[str] | None:
    """None if `names` is a default index: from 0, as in pandas, or from 1, as in R."""
    ranges = [[str(start + offset) for offset in range(len(names or ()))] for start in (0, 1)]
    return None if names in ranges else names


def convert_to_array(values: Any) -> Any:
    try:
        gains = np.array(values, ndmin=2)
    except ValueError:
        gains = np.zeros(0)
    # numpy would turn a boolean among numbers into 0 or 1.
    if gains.size and isinstance(values, list):
        for value in np.array(values, object).flat:
            if value is None or isinstance(value, bool | str):
                raise InputError(f"a gain should be a finite number, and is `{repr(value)[:40]}`")
    if gains.dtype.kind == "c":
        raise InputError("a gain matrix should be real, and this one is complex")
    if gains.ndim != 2 or gains.dtype.kind not in "iuf":
        raise InputError(
            f"this type of model cannot be imported: `{type(values).__name__}`",
            hint="a model is an ONNX, torch, stable-baselines3 or scikit-learn model, the path of "
            "a .py file with a function, a tree of dtControl, or a gain matrix",
        )
    if np.ma.isMaskedArray(values) and np.ma.getmaskarray(values).any():
        raise InputError("a gain is missing: this matrix has masked elements")
    return gains


def _match_actions(row_names: list[str], target: ImportTarget) -> list[Symbol]:
    actions = {action.name: action for action in target.actions}
    matched = []
    for name in row_names:
        if (action := match_name(name, actions)) is None:
            message = f"a row is labeled `{name[:40]}`, and the spec has no such action"
            raise InputError(message, hint=suggest_name(name, actions))
        if action in matched:
            raise InputError(f"two rows are labeled with the action `{action.name}`")
        matched.append(action)
    return matched


def _find_similar_action(name: str, action_names: list[str]) -> str | None:
    """The action that `name` misspells, abbreviates, or contains as a word."""
    name = name.lower()
    actions = {action.lower(): action for action in action_names}
    matches = get_close_matches(name, actions, n=1) or [
        action
        for action in actions
        if (len(name) > 1 and action.startswith(name)) or action in re.split(r"[\W_]", name)
    ]
    return actions[matches[0]] if matches else None


def _select_single_action(
    label: str | None, variable: str | None, target: ImportTarget
) -> list[str] | None:
    """The row names of a one-row matrix. Its `label` or `variable` may be `u`, `K_u` or `K.u`."""
    actions = {action.name: action for action in target.actions}
    for name in filter(None, (label, variable)):
        for component in reversed(name.split(".")):
            suffix = re.sub(r"(?i)^k_", "", component)
            if action := match_name(component, actions) or match_name(suffix, actions):
                return [action.name]
            is_title = suffix == component and _GAIN_TITLE_PATTERN.fullmatch(component)
            if len(actions) == 1 or is_title:
                continue
            if similar_action := _find_similar_action(suffix, list(actions)):
                raise InputError(
                    f"the gains are named `{name[:40]}`, and the spec has no such action",
                    hint=f"write `K_{similar_action}` for the action `{similar_action}`, "
                    "or `K` for the first action",
                )
    # A title such as `K` names no action. With several actions, any other label is a misspelling.
    if label and len(actions) > 1 and not _GAIN_TITLE_PATTERN.fullmatch(label):
        return [label]
    return None


def from_gains(matrix: LabeledMatrix, target: ImportTarget) -> Conversion:
    """K has a row for each action. For one action, it may be a column vector."""
    if target.classes:
        raise InputError("a gain matrix has no classes to name")
    gains = convert_to_array(matrix.values)
    column_names, row_names = map(_drop_range_labels, (matrix.column_names, matrix.row_names))
    if gains.shape[1] == 1 and row_names and target.has_sensors(row_names):
        gains, column_names, row_names = gains.T, row_names, column_names
    elif gains.shape[1] == 1 and len(target.actions) == 1 and not row_names:
        gains = gains.T
    if column_names and len(set(column_names)) < len(column_names):
        raise InputError(f"the column names are not unique: {', '.join(column_names[:12])}")
    sensors = target.resolve_positional_inputs(gains.shape[1], column_names)
    if len(gains) == 1 and (not row_names or is_name(row_names[0])):
        row_names = _select_single_action(
            row_names[0] if row_names else None, matrix.variable, target
        )
    actions = _match_actions(row_names, target) if row_names else target.resolve_outputs(len(gains))
    expressions = {}
    for action, row in zip(actions, gains.tolist(), strict=True):
        if not action.type.is_numeric:
            raise InputError(f"a gain matrix gives numbers, and `{action.name}` is {action.type}")
        terms = [
            build_gain_term(-parse_finite_number(gain, "a gain"), sensor)
            for gain, sensor in zip(row, sensors, strict=True)
            if gain
        ]
        expressions[action] = build_operator_chain("+", terms or [build_numeral(0)])
    # At a unit vector the product is exact in any order of summation.
    points = np.diag([float(len(list_discrete_values(sensor)) != 1) for sensor in sensors])
    products = -(points @ gains.astype(float).T)
    predictions = list(map(Prediction, points.tolist(), products.tolist(), strict=True))
    return Conversion(expressions, sensors, predictions, "-Kx, at each unit vector")
