"""Maps the inputs and outputs of an imported model to the sensors and actions of a spec."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from progverify.errors import InputError, suggest_name
from progverify.syntax import nodes
from progverify.syntax.nodes import BOOL, INT, Expr
from progverify.syntax.typed import PlantProblem, Read, Symbol, SymbolKind
from progverify.transforms.holes import build_numeral
from progverify.typecheck.loading import Spec
from progverify.typecheck.plant.problems import check_environment

# An int input with more values than this is treated as unbounded.
_MAX_DOMAIN_SIZE = 1_000


def parse_finite_number(value: Any, description: str) -> float:
    try:
        result = float(value.replace("−", "-") if isinstance(value, str) else value)
    except TypeError, ValueError, OverflowError:
        result = math.nan
    if not math.isfinite(result):
        raise InputError(f"{description} should be a finite number, and is `{str(value)[:40]}`")
    return result


def list_discrete_values(symbol: Symbol) -> list[Expr]:
    """The values of a boolean or enum `symbol`, which a model encodes as 0, 1 and so on."""
    if symbol.type == BOOL:
        return [nodes.Boolean(False), nodes.Boolean(True)]
    return [nodes.Name(name) for name in symbol.type.members]


def build_index_test(sensor: Symbol, indices: Sequence[int]) -> Expr:
    """The condition that the non-numeric `sensor` has the value at one of `indices`."""
    name, values = nodes.Name(sensor.name), list_discrete_values(sensor)
    if len(indices) in (0, len(values)):
        return nodes.Boolean(bool(indices))
    if sensor.type == BOOL:
        return name if indices[0] else nodes.Unary("not", name)
    return build_operator_chain(
        "or", [nodes.Chain((name, values[index]), ("==",)) for index in indices]
    )


def build_membership_test(sensor: Symbol, values: Sequence[float]) -> Expr:
    """The condition that `sensor` has one of `values`, as `encode_label` gives them."""
    if not (sensor.type.is_numeric and values):
        return build_index_test(sensor, sorted({int(value) for value in values}))
    name = nodes.Name(sensor.name)
    return build_operator_chain(
        "or", [nodes.Chain((name, build_numeral(value)), ("==",)) for value in values]
    )


def match_name[Value](name: str, values: Mapping[str, Value]) -> Value | None:
    """The entry for `name`, or else the only entry whose key differs from it in letter case."""
    if name in values:
        return values[name]
    matches = [value for key, value in values.items() if key.lower() == name.strip().lower()]
    return matches[0] if len(matches) == 1 else None


def encode_label(label: Any, symbol: Symbol) -> float:
    """`label` as a value of `symbol`. A boolean or enum value, by name or index, is its index."""
    if symbol.type.is_numeric:
        value = parse_finite_number(label, f"a value for `{symbol.name}`")
        if symbol.type == INT and not value.is_integer():
            raise InputError(f"`{symbol.name}` is an int, and the model gives it {value}")
        return value
    text, names = str(label).strip(), symbol.type.members or ("false", "true")
    if (
        index := match_name(text, {name: position for position, name in enumerate(names)})
    ) is not None:
        return float(index)
    if re.fullmatch(r"\d{1,9}(\.0*)?", text) and float(text) < len(names):
        return float(text)
    hint = f"its values are {', '.join(names)}"
    if symbol.kind is SymbolKind.ACTION:
        hint = f"give each class one of {', '.join(names)}, in order, with --classes"
    raise InputError(f"`{text[:40]}` is not a value of `{symbol.name}`", hint=hint)


def build_literal(value: float, symbol: Symbol) -> Expr:
    """The expression for a result of `encode_label`."""
    return (
        build_numeral(value) if symbol.type.is_numeric else list_discrete_values(symbol)[int(value)]
    )


def _collect_domains(problem: PlantProblem) -> dict[Symbol, Sequence[float]]:
    """The values of each sensor with a small domain. A state's range bounds only its start."""
    ranges = {
        choice.symbol: range(int(choice.low), int(choice.high) + 1)
        for choice in problem.inputs
        if choice.symbol.type == INT
        and choice.high is not None
        and choice.high - choice.low < _MAX_DOMAIN_SIZE
    }
    aliases = {
        sensor.symbol: sensor.value.symbol
        for sensor in problem.sensors
        if isinstance(sensor.value, Read)
    }
    domains = {
        sensor: ranges.get(aliases.get(sensor, sensor), range(len(list_discrete_values(sensor))))
        for sensor in problem.observed_symbols
    }
    return {sensor: values for sensor, values in domains.items() if values}


def build_operator_chain(operator: str, operands: Sequence[Expr]) -> Expr:
    return (
        nodes.Chain(tuple(operands), (operator,) * (len(operands) - 1))
        if len(operands) > 1
        else operands[0]
    )


def build_conditional(guard: Expr, then_value: Expr, else_value: Expr) -> Expr:
    if isinstance(guard, nodes.Boolean):
        return then_value if guard.value else else_value
    return (
        then_value
        if then_value == else_value
        else nodes.build_conditional(((guard, then_value),), else_value)
    )


def build_sensor_value(sensor: Symbol) -> Expr:
    """The reading of `sensor` as a number."""
    if sensor.type.is_numeric:
        return nodes.Name(sensor.name)
    arms = tuple(
        (build_index_test(sensor, [index]), build_numeral(index))
        for index in range(1, len(list_discrete_values(sensor)))
    )
    return nodes.If(arms, build_numeral(0)) if arms else build_numeral(0)


def build_gain_term(gain: float, sensor: Symbol) -> Expr:
    return nodes.Chain((build_numeral(gain), build_sensor_value(sensor)), ("*",))


def _collect_declared_names(spec: Spec, problem: PlantProblem) -> set[str]:
    names = {line.name for line in spec.lines if isinstance(line, nodes.NamedStatement)}
    return names.union(*(symbol.type.members for symbol in problem.displayed_symbols))


class ImportTarget:
    """The sensors and actions of `spec` that a model is mapped to.

    `features` names the sensor for each of the model's inputs, in order or as NAME=SENSOR.
    `classes` has the action value for each of the model's classes.
    """

    def __init__(
        self, spec: Spec, features: Sequence[str] | None, classes: Sequence[Any] | None
    ) -> None:
        self.spec = spec
        self.problem = problem = check_environment(spec)
        self.declared_names = _collect_declared_names(spec, problem)
        self._sensors = {sensor.name: sensor for sensor in problem.observed_symbols}
        feature_specs = [str(feature) for feature in features or ()]
        self._feature_renames = dict(
            feature.split("=", 1) for feature in feature_specs if "=" in feature
        )
        if self._feature_renames and len(self._feature_renames) != len(feature_specs):
            hint = (
                "give either a sensor for each input, in order, or NAME=SENSOR once for each name"
            )
            raise InputError("these --features are mixed or repeated", hint=hint)
        self._ordered_features = [] if self._feature_renames else feature_specs
        self.has_explicit_features = bool(feature_specs)
        self.has_ordered_features = bool(self._ordered_features)
        self.sensor_names = list(self._sensors)
        self.classes = classes
        self.actions = [action.symbol for action in problem.actions]
        self.feature_count = len(self._ordered_features or self._sensors)
        self.domains = _collect_domains(problem)

    def accepts_shape(self, row_count: int, column_count: int) -> bool:
        """Whether a gain matrix of this shape, with no labels, fits the sensors and actions."""
        if column_count == 1 and len(self.actions) == 1:
            return row_count == self.feature_count
        return column_count == self.feature_count and row_count <= len(self.actions)

    def has_sensors(self, names: Sequence[str]) -> bool:
        return all(match_name(name, self._sensors) for name in names)

    def is_renamed(self, name: str) -> bool:
        return name in self._feature_renames

    def resembles_sensor(self, name: str) -> bool:
        return bool(
            get_close_matches(
                name.lower(), [sensor_name.lower() for sensor_name in self._sensors], n=1
            )
        )

    def _resolve_sensors(self, names: Sequence[str], are_model_names: bool) -> list[Symbol]:
        """The sensor for each of `names`. NAME=SENSOR applies only if `are_model_names`."""
        for name in (
            key for key in self._feature_renames if not (are_model_names and key in names)
        ):
            hint = (
                suggest_name(name, names)
                if are_model_names
                else "list a sensor for each input, in order"
            )
            raise InputError(f"the model reads no input called `{name}`", hint=hint)
        sensors = []
        for name in (self._feature_renames.get(model_name, model_name) for model_name in names):
            if (sensor := match_name(name, self._sensors)) is None:
                hints = (
                    suggest_name(name, self._sensors),
                    f"rename it with --features {name}=SENSOR",
                )
                hint = "; or ".join(text.rstrip("?") for text in hints if text)
                raise InputError(f"the spec has no sensor `{name}`", hint=hint)
            if sensor in sensors:
                raise InputError(f"two of the model's inputs would be the sensor `{sensor.name}`")
            sensors.append(sensor)
        return sensors

    def resolve_positional_inputs(
        self, input_count: int | None, names: Sequence[str] | None = None
    ) -> list[Symbol]:
        """The sensors for a model with `input_count` ordered inputs, optionally with `names`."""
        feature_names = self._ordered_features or [str(name) for name in names or self._sensors]
        sensors = self._resolve_sensors(feature_names, bool(names))
        if input_count not in (None, len(sensors)):
            sensor_names = ", ".join(sensor.name for sensor in sensors[:12])
            message = (
                f"the model has {input_count} inputs, "
                f"and there are {len(sensors)} features: {sensor_names}"
            )
            raise InputError(
                message, hint="name a sensor for each input, in order, with --features"
            )
        return sensors

    def resolve_named_inputs(self, names: Sequence[str]) -> list[Symbol]:
        """The sensors for a model that lists only the inputs that it reads.

        The names `x_0`, `x_1` and so on may be input indices.
        """
        indices = [int(name[2:]) for name in names if re.fullmatch(r"x_\d{1,9}", name)]
        if self._feature_renames or len(indices) < len(names):
            if self._ordered_features:
                hint = "write --features NAME=SENSOR"
                raise InputError("this model's inputs have names, and no order", hint=hint)
            return self._resolve_sensors(names, True)
        sensors = self.resolve_positional_inputs(None)
        hint = "name a sensor for each input, in order, with --features"
        by_index = [sensors[index] for index in indices if index < len(sensors)]
        if not self._ordered_features and self.has_sensors(names):
            by_name = self._resolve_sensors(names, True)
            if by_name != by_index and len(by_index) == len(names):
                raise InputError(
                    f"`{names[0]}` may be that sensor, or a zero-based index", hint=hint
                )
            return by_name
        if len(by_index) < len(names):
            message = f"the model reads input {max(indices)}, and there are {len(sensors)} features"
            raise InputError(message, hint=hint)
        return by_index

    def resolve_outputs(self, output_count: int) -> list[Symbol]:
        """The first `output_count` actions. The remaining actions must have defaults."""
        if not 0 < output_count <= len(self.actions):
            message = (
                f"the model has {output_count} outputs, and the spec {len(self.actions)} actions"
            )
            raise InputError(message)
        return self.actions[:output_count]

    def build_class_encoder(self, labels: Sequence[Any], action: Symbol) -> Callable[[Any], float]:
        """A function from each of a classifier's `labels` to a value of `action`."""
        if self.classes and len(self.classes) != len(labels):
            raise InputError(
                f"the model has {len(labels)} classes, not {len(self.classes)}",
                hint=f"in order, they are {', '.join(map(str, labels[:12]))}",
            )
        renames = dict(zip(labels, self.classes or labels, strict=True))
        return lambda label: encode_label(renames.get(label, label), action)
