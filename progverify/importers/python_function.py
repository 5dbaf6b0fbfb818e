"""Converts a function in a Python file to a controller. The file is parsed, and never run."""

import ast
import codecs
import io
import tokenize
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from inspect import Parameter

from progverify.errors import InputError, Position, Source
from progverify.importers.python_actions import build_action_expressions, encode_actions
from progverify.importers.python_emitter import Emitter
from progverify.importers.python_interpreter import Function, Interpreter
from progverify.importers.python_values import (
    EnumReading,
    Observation,
    ObservationUseError,
    Value,
    build_symbolic_reading,
)
from progverify.importers.sampling import compute_sample_count, sample_readings
from progverify.importers.target import ImportTarget
from progverify.importers.validation import Conversion, Prediction
from progverify.syntax import nodes
from progverify.syntax.nodes import BOOL, INT, REAL
from progverify.syntax.traversal import walk_nodes
from progverify.syntax.typed import Symbol

MAX_SOURCE_BYTES = 2**20
_ENTRY_NAME = "play"
_REFERENCE = "an interpretation of the function's syntax tree (the file was never run)"
# Python's `**` calls `pow`, and a controller's `^` multiplies, so their last bits may differ.
_POWER_TOLERANCE = 1e-6
# The cost of a step, in the interpreter and in the controller, as a number of expression nodes.
_OPERATIONS_PER_STEP = 4

# The sensors that each parameter receives: one, an array sensor's, or all of them as a list.
type _Inputs = dict[str, Symbol | tuple[Symbol, ...] | list[Symbol]]


def _parse_module(source: Source) -> ast.Module:
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(source.text.encode()).readline)
        if codecs.lookup(encoding).name not in ("utf-8", "ascii"):
            message = f"this file declares the encoding `{encoding}`, and must be UTF-8"
            raise InputError(message, Position(source, 0))
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source.text, source.name)
            # Only the compiler reports some errors, such as a repeated parameter.
            compile(module, source.name, "exec", dont_inherit=True)
    except SyntaxError as error:
        preceding_lines = source.text.split("\n")[: (error.lineno or 1) - 1]
        offset = sum(len(line) + 1 for line in preceding_lines) + max(error.offset or 1, 1) - 1
        position = Position(source, min(offset, len(source.text)))
        raise InputError(f"this is not valid Python: {error.msg}", position) from None
    return module


def _select_function(interpreter: Interpreter, source: Source) -> Function:
    """The function `play`, or else the only one that no other function refers to."""
    variables = interpreter.global_variables
    functions = {name: value for name, value in variables.items() if isinstance(value, Function)}
    if _ENTRY_NAME in functions:
        return functions[_ENTRY_NAME]
    if _ENTRY_NAME in variables:
        raise InputError(f"`{_ENTRY_NAME}` should be a function that {source.name} defines")
    referenced_names = {
        node.id
        for name, function in functions.items()
        for node in ast.walk(function.node)
        if isinstance(node, ast.Name) and node.id != name and node.id not in function.local_names
    }
    if len(names := [name for name in functions if name not in referenced_names]) != 1:
        raise InputError(
            f"{source.name} should define one policy, and has {len(names)} candidate functions",
            hint=f"name the policy `{_ENTRY_NAME}`",
        )
    return functions[names[0]]


def _group_sensors(sensors: Sequence[Symbol]) -> dict[str, Symbol | tuple[Symbol, ...]]:
    """Each scalar sensor, and the elements of each array sensor, by name."""
    groups: dict[str, list[Symbol]] = {}
    for sensor in sensors:
        groups.setdefault(nodes.split_element_name(sensor.name)[0], []).append(sensor)
    return {
        name: items[0] if items[0].name == name else tuple(items)
        for name, items in groups.items()
        if items[0].name == name
        or all(nodes.split_element_name(item.name)[1] == index for index, item in enumerate(items))
    }


def _list_input_choices(function: Function, target: ImportTarget) -> list[_Inputs]:
    """The ways to pass the sensors. A second applies if the first's list is used as a number."""
    groups = _group_sensors(target.problem.observed_symbols)
    names = [
        name
        for name, parameter in function.signature.parameters.items()
        if parameter.default is Parameter.empty or name in groups or target.is_renamed(name)
    ]
    if not names:  # No default applies if the policy would read no sensor.
        names = list(function.signature.parameters)
    is_named = not target.has_explicit_features and all(name in groups for name in names)
    by_name: list[_Inputs] = [{name: groups[name] for name in names}] if is_named else []
    if len(names) != 1 or target.is_renamed(names[0]):
        if by_name:
            return by_name
        return [dict(zip(names, target.resolve_positional_inputs(len(names), names), strict=True))]
    if by_name and isinstance(groups[names[0]], tuple):
        return by_name
    sensors = target.resolve_positional_inputs(None)
    return [{names[0]: sensors}, *([{names[0]: sensors[0]}] if len(sensors) == 1 else by_name)]


def _call_policy(
    interpreter: Interpreter, function: Function, inputs: _Inputs, read: Callable[[Symbol], Value]
) -> Value:
    def read_group(group: Symbol | Sequence[Symbol]) -> Value:
        if isinstance(group, Symbol):
            return read(group)
        items = tuple(map(read, group))
        if isinstance(group, tuple):
            return items
        groups = _group_sensors(group)
        return Observation(items, {name: read_group(item) for name, item in groups.items()})

    arguments, keywords = [], {}
    for name, parameter in function.signature.parameters.items():
        value = read_group(inputs[name]) if name in inputs else parameter.default
        if parameter.kind is Parameter.KEYWORD_ONLY:
            keywords[name] = value
        else:
            arguments.append(value)
    return interpreter.call_function(function, arguments, keywords)


def _read_sample(readings: Mapping[Symbol, float], sensor: Symbol) -> Value:
    if sensor.type.members:
        return EnumReading(sensor, int(readings[sensor]))
    return {BOOL: bool, INT: int, REAL: float}[sensor.type](readings[sensor])


def _convert_function(
    source: Source, loader: Interpreter, function: Function, inputs: _Inputs, target: ImportTarget
) -> Conversion:
    emitter = Emitter(target)
    translator = Interpreter(source, emitter, loader.global_variables)
    with translator.locate_errors(function.node):
        result = _call_policy(translator, function, inputs, build_symbolic_reading)
        expressions = build_action_expressions(result, target, emitter)
    statements = emitter.definitions.list_statements()
    constants = [
        sign * node.value
        for node in walk_nodes((*statements, *expressions.values()))
        if isinstance(node, nodes.Integer | nodes.Real)
        for sign in (1, -1)
    ]
    groups = [[group] if isinstance(group, Symbol) else group for group in inputs.values()]
    sensors = [sensor for group in groups for sensor in group]
    sample_count = compute_sample_count(_OPERATIONS_PER_STEP * emitter.step_count)
    tolerance, predictions = _POWER_TOLERANCE * emitter.has_power, []
    for row in sample_readings(target, sensors, sample_count, constants).tolist():
        interpreter = Interpreter(source, Emitter(target), loader.global_variables)
        read = partial(_read_sample, dict(zip(sensors, row, strict=True)))
        with suppress(InputError):  # Python raises an exception for this row, or overflows.
            values = encode_actions(_call_policy(interpreter, function, inputs, read), target)
            expected = [values[action] for action in expressions]
            tolerances = [tolerance * (1 + abs(value)) for value in expected]
            predictions.append(Prediction(row, expected, tolerances))
    return Conversion(expressions, sensors, predictions, _REFERENCE, statements)


def from_python_source(source: Source, target: ImportTarget) -> Conversion:
    try:
        loader = Interpreter(source, Emitter(target))
        loader.load_module(_parse_module(source))
        function = _select_function(loader, source)
        with loader.locate_errors(function.node):
            *preferred_choices, last_choice = _list_input_choices(function, target)
        for inputs in preferred_choices:
            with suppress(ObservationUseError):
                return _convert_function(source, loader, function, inputs, target)
        return _convert_function(source, loader, function, last_choice, target)
    except RecursionError, MemoryError:  # Python's parser raises either.
        raise InputError(f"the code in {source.name} is nested too deeply") from None
