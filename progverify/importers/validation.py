"""Compares an imported controller, as printed, with the predictions of the original model."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from progverify.domains.floats import FLOAT64
from progverify.errors import InputError
from progverify.importers.comparison import Comparison
from progverify.reference.expressions import EvaluationError, ProductCache, Value, evaluate
from progverify.syntax.nodes import BOOL, ControllerStatement, Expr
from progverify.syntax.typed import PlantProblem, Symbol

# The tolerance of a class whose score ties with another to within the original's rounding error.
TIE_TOLERANCE = math.inf


class Prediction(NamedTuple):
    """The original model's actions for some sensor readings. An enum value is its index.

    `tolerances` has the difference allowed for each action. By default, none is allowed.
    """

    readings: Sequence[float]
    actions: Sequence[float]
    tolerances: Sequence[float] = ()


class Conversion(NamedTuple):
    """An expression for each action, which may read the names that `definitions` declare.

    The readings of `predictions` are those of `sensors`. `reference` says what computed them.
    """

    expressions: dict[Symbol, Expr]
    sensors: Sequence[Symbol]
    predictions: Sequence[Prediction]
    reference: str
    definitions: Sequence[ControllerStatement] = ()


def decode_value(number: float, symbol: Symbol) -> str | bool | float:
    """The value of `symbol` that a model encodes as `number`."""
    if symbol.type.members:
        return symbol.type.members[int(number)]
    return bool(number) if symbol.type == BOOL else number


def _format_values(symbols: Sequence[Symbol], numbers: Sequence[float]) -> str:
    return ", ".join(
        f"{symbol.name} = {decode_value(number, symbol)}"
        for symbol, number in zip(symbols[:12], numbers, strict=False)
    )


def _run_controller(problem: PlantProblem, readings: Mapping[str, Value]) -> dict[str, Value]:
    """The value of each action, by name, before it is clipped to its range."""
    frame = {
        sensor: readings[sensor.name]
        for sensor in problem.observed_symbols
        if sensor.name in readings
    }
    products: ProductCache = {}
    for binding in problem.policy.bindings:
        frame[binding.symbol] = evaluate(binding.value, [frame], 0, FLOAT64, products)
    return {action.symbol.name: frame[action.symbol] for action in problem.actions}


def validate_controller(problem: PlantProblem, conversion: Conversion) -> Comparison:
    """Raise `InputError` unless the policy of `problem` reproduces every prediction."""
    sensors, actions = conversion.sensors, list(conversion.expressions)
    differences, tie_mismatch_count = [], 0
    for readings, expected_values, tolerances in conversion.predictions:
        pairs = zip(sensors, readings, strict=True)
        try:
            results = _run_controller(
                problem, {sensor.name: decode_value(reading, sensor) for sensor, reading in pairs}
            )
        except EvaluationError as fault:
            raise InputError(
                f"the model cannot be imported exactly: for {_format_values(sensors, readings)}"
                f" it has a result, and the controller has a fault ({fault.reason})"
            ) from None
        has_tie_mismatch = False
        for action, expected, tolerance in zip(
            actions, expected_values, tolerances or [0.0] * len(actions), strict=True
        ):
            actual = results[action.name]
            if action.type.is_numeric:
                differences.append(difference := abs(actual - expected))
            else:
                difference = 0.0 if actual == decode_value(expected, action) else TIE_TOLERANCE
            if not difference <= tolerance:
                raise InputError(
                    f"the model cannot be imported exactly: for {_format_values(sensors, readings)}"
                    f" it predicts {_format_values([action], [expected])},"
                    f" and the controller gives {actual}"
                )
            has_tie_mismatch |= difference > 0 and tolerance == TIE_TOLERANCE
        tie_mismatch_count += has_tie_mismatch
    return Comparison(
        conversion.reference,
        len(conversion.predictions),
        max(differences, default=None),
        tie_mismatch_count,
    )
