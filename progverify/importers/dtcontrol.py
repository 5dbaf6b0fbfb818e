"""Converts a decision tree in dtControl's JSON format (Ashok et al., 2021) to a controller."""

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from operator import add
from typing import Any

from progverify.errors import InputError
from progverify.importers.sampling import MAX_SAMPLE_COUNT, sample_readings
from progverify.importers.target import (
    ImportTarget,
    build_conditional,
    build_gain_term,
    build_index_test,
    build_literal,
    build_membership_test,
    build_operator_chain,
    encode_label,
    list_discrete_values,
    match_name,
    parse_finite_number,
)
from progverify.importers.validation import Conversion, Prediction
from progverify.syntax import nodes
from progverify.syntax.limits import MAX_NESTING
from progverify.syntax.nodes import Expr
from progverify.syntax.typed import Symbol
from progverify.tables import normalize_number
from progverify.transforms.holes import build_numeral

# The values with which each discrete sensor reaches a node.
type _Domains = Mapping[Symbol, Sequence[float]]
# A guard, the child node that it selects, and the domains at that child.
type _Branch = tuple[Expr, Any, _Domains]


def _get_field(node: Any, name: str, expected_type: Any) -> Any:
    if not (isinstance(node, dict) and name in node and isinstance(node[name], expected_type)):
        raise InputError(f"this is not a tree of dtControl: a node has no valid `{name}`")
    return node[name]


def _check_keys(node: dict[str, Any], *known_keys: str) -> None:
    """An unknown key might change the meaning of `node`."""
    for key in node:
        if key not in known_keys:
            hint = f"the keys here are {', '.join(known_keys)}"
            raise InputError(f"this tree has the unknown key `{str(key)[:40]}`", hint=hint)


def _get_number(node: Any, name: str) -> float:
    return parse_finite_number(str(_get_field(node, name, object)), f"`{name}`")


def _split_label(label: Any) -> list[str]:
    """A label for several actions is written `(1.0, 2.0)`."""
    text = str(label).strip()
    parts = text[1:-1].split(",") if text[:1] + text[-1:] in ("()", "[]") else [text]
    return [part.strip(" '\"") for part in parts]


def _get_variable_name(term: Any) -> str:
    """By default, dtControl names its inputs x_0, x_1 and so on."""
    variable = _get_field(term, "var", int | str)
    return variable if isinstance(variable, str) else f"x_{variable}"


def _walk_objects(tree: Any) -> Iterator[dict[str, Any]]:
    stack = [tree]
    while stack:
        if isinstance(value := stack.pop(), dict):
            yield value
            stack += value.values()
        elif isinstance(value, list):
            stack += value


def _format_value(value: float, sensor: Symbol) -> str:
    return sensor.type.members[int(value)] if sensor.type.members else f"{value:.0f}"


class _TreeConverter:
    def __init__(self, tree: Any, target: ImportTarget) -> None:
        objects = list(_walk_objects(tree))
        names = sorted({_get_variable_name(node) for node in objects if "var" in node})
        self._target = target
        self.sensors = dict(zip(names, target.resolve_named_inputs(names), strict=True))
        leaves = [
            node["actual_label"] for node in objects if isinstance(node.get("actual_label"), list)
        ]
        # The indices of the outputs whose labels are category names.
        self._categorical_outputs = {
            index
            for labels in leaves
            for label in labels
            for index, part in enumerate(_split_label(label))
            if not normalize_number(part)
        }

    def _get_sensor(self, term: Any) -> Symbol:
        _check_keys(term, "coeff", "var")
        return self.sensors[_get_variable_name(term)]

    def _convert_term(self, term: Any) -> Expr:
        if isinstance(term, dict) and "intercept" in term:
            _check_keys(term, "intercept")
            return build_numeral(_get_number(term, "intercept"))
        return build_gain_term(_get_number(term, "coeff"), self._get_sensor(term))

    def _split_by_inequality(self, split: Any, domains: _Domains) -> tuple[Expr, list[_Domains]]:
        """The guard, and the domains where it is true and where it is false."""
        left, bound = split["lhs"], _get_number(split, "rhs")
        if not isinstance(left, dict) or _get_number(left, "coeff") != 1:
            terms = [
                self._convert_term(term) for term in (left if isinstance(left, list) else [left])
            ]
            total = build_operator_chain("+", terms or [build_numeral(0)])
            return nodes.Chain((total, build_numeral(bound)), ("<=",)), [domains, domains]
        sensor = self._get_sensor(left)
        if sensor.type.is_numeric:
            guard: Expr = nodes.Chain((nodes.Name(sensor.name), build_numeral(bound)), ("<=",))
        else:
            guard = build_index_test(
                sensor,
                [index for index in range(len(list_discrete_values(sensor))) if index <= bound],
            )
        values = [value for value in domains.get(sensor, ()) if value <= bound]
        return guard, self._partition_domains(domains, sensor, values)

    @staticmethod
    def _partition_domains(
        domains: _Domains, sensor: Symbol, values: Sequence[float]
    ) -> list[_Domains]:
        """`domains` where `sensor` is in `values`, and where it is not."""
        if sensor not in domains:
            return [{**domains, sensor: values} if values else domains, domains]
        selected = set(values)
        return [
            {
                **domains,
                sensor: [value for value in domains[sensor] if (value in selected) == is_selected],
            }
            for is_selected in (True, False)
        ]

    def _get_categorical_sensor(self, split: Any) -> Symbol:
        if _get_number(split["lhs"], "coeff") != 1:
            raise InputError("the `coeff` of a categorical split should be 1")
        return self._get_sensor(split["lhs"])

    def _split_by_category(self, node: Any, domains: _Domains) -> Iterator[_Branch]:
        """dtControl has no prediction for a category that no child lists."""
        sensor = self._get_categorical_sensor(node["split"])
        if node["split"].get("rhs", "") != "":
            raise InputError("the `rhs` of a `multi` split should be empty")
        for child in node["children"]:
            values = [
                encode_label(label, sensor) for label in _get_field(child, "edge_label", list)
            ]
            child_domains, domains = self._partition_domains(domains, sensor, values)
            yield build_membership_test(sensor, values), child, child_domains
        if sensor not in domains:
            raise InputError(
                f"a split of this tree lists only some of the values that `{sensor.name}` can have",
                hint=f"declare `{sensor.name}` as an enumeration, or as an int input with a range",
            )
        # Below a branch that no value takes, no category is missing.
        if all(domains.values()):
            value = _format_value(domains[sensor][0], sensor)
            raise InputError(
                f"a split of this tree has no child for `{sensor.name}` = {value}",
                hint="add that value to the `edge_label` of the child that should handle it",
            )

    def _convert_split(self, node: Any, domains: _Domains) -> list[_Branch]:
        split, children = _get_field(node, "split", dict), node["children"]
        _check_keys(split, "lhs", "op", "rhs")
        relation = _get_field(split, "op", str)
        if relation not in ("<=", "==", "multi") or not isinstance(split.get("lhs"), dict | list):
            hint = "only axis-aligned, linear and categorical splits are supported"
            raise InputError("a split of this tree cannot be imported", hint=hint)
        if relation == "multi":
            return list(self._split_by_category(node, domains))
        by_label = {
            str(_get_field(child, "edge_label", str | bool)).lower(): child for child in children
        }
        if len(children) != 2 or by_label.keys() != {"true", "false"}:
            raise InputError("a test in this tree lacks its `true` or its `false` child")
        if relation == "==":
            sensor = self._get_categorical_sensor(split)
            values = [encode_label(split.get("rhs"), sensor)]
            guard = build_membership_test(sensor, values)
            child_domains = self._partition_domains(domains, sensor, values)
        else:
            guard, child_domains = self._split_by_inequality(split, domains)
        return [
            (guard, by_label["true"], child_domains[0]),
            (nodes.Boolean(True), by_label["false"], child_domains[1]),
        ]

    def _compute_norm(self, label: list[str], labels: list[list[str]]) -> Fraction:
        """The squared norm of one of a leaf's `labels`, up to a term that is the same for all.

        A category counts as its number in dtControl's configuration, which the JSON omits.
        """
        norm, classes = (
            Fraction(),
            {str(name): index for index, name in enumerate(self._target.classes or ())},
        )
        for index, part in enumerate(label):
            if index not in self._categorical_outputs:
                norm += Fraction(parse_finite_number(part, "a label")) ** 2
            elif len(names := sorted({other_label[index] for other_label in labels})) > 1:
                if (
                    len(self._categorical_outputs) > 1
                    or (category := match_name(part, classes)) is None
                ):
                    allowed_names = " and ".join(f"`{name}`" for name in names[:12])
                    raise InputError(
                        f"a leaf allows {allowed_names}: dtControl "
                        "takes the lowest category, and the JSON does not number the categories",
                        hint="export the tree with no `category_names` for its actions"
                        if len(self._categorical_outputs) > 1
                        else "list the action's `category_names`, in order, with --classes",
                    )
                norm += category**2
        return norm

    def read_leaf(self, node: Any) -> dict[Symbol, float]:
        """Select the first allowed action of minimum norm, as dtControl's generated C does."""
        if not (labels := list(map(_split_label, _get_field(node, "actual_label", list)))):
            raise InputError("a leaf of this tree has no action")
        if len({len(label) for label in labels}) > 1:
            raise InputError("the labels of a leaf differ in their number of actions")
        parts: list[Any] = min(labels, key=lambda label: self._compute_norm(label, labels))
        if (classes := self._target.classes) and not self._categorical_outputs:
            indices = [parse_finite_number(part, "with --classes, a label") for part in parts]
            if not all(index.is_integer() and 0 <= index < len(classes) for index in indices):
                raise InputError(f"--classes has no entry for the label {', '.join(parts)}")
            parts = [classes[int(index)] for index in indices]
        elif classes:
            for part in (
                text for index, text in enumerate(parts) if index in self._categorical_outputs
            ):
                if match_name(part, dict.fromkeys(map(str, classes), True)) is None:
                    raise InputError(f"--classes has no entry for the label {part}")
        actions = self._target.resolve_outputs(len(parts))
        return {
            action: encode_label(part, action) for part, action in zip(parts, actions, strict=True)
        }

    def _evaluate_term(self, term: Any, readings: Mapping[Symbol, float]) -> float:
        if "intercept" in term:
            return _get_number(term, "intercept")
        return _get_number(term, "coeff") * readings[self._get_sensor(term)]

    def _takes_edge(self, split: Any, label: Any, readings: Mapping[Symbol, float]) -> bool:
        left = split["lhs"]
        if split["op"] == "<=":
            terms = left if isinstance(left, list) else [left]
            total = reduce(add, (self._evaluate_term(term, readings) for term in terms), 0.0)
            is_true = total <= _get_number(split, "rhs")
            return math.isfinite(total) and is_true == (str(label).lower() == "true")
        sensor = self._get_sensor(left)
        if split["op"] == "multi":
            return any(readings[sensor] == encode_label(category, sensor) for category in label)
        is_true = readings[sensor] == encode_label(split["rhs"], sensor)
        return is_true == (str(label).lower() == "true")

    def find_leaf(self, node: Any, readings: Mapping[Symbol, float]) -> Any:
        """The leaf that `readings` reach in a tree that `convert_node` has accepted.

        It is None if a reading is not a listed category, or a linear split overflows.
        """
        while node is not None and (children := node["children"]):
            split = node["split"]
            node = next(
                (
                    item
                    for item in children
                    if self._takes_edge(split, item["edge_label"], readings)
                ),
                None,
            )
        return node

    def convert_node(self, node: Any, domains: _Domains, depth: int) -> list[Expr]:
        """An expression for each output."""
        if depth >= MAX_NESTING:
            raise InputError(f"this tree is more than {MAX_NESTING:,} levels deep")
        children = _get_field(node, "children", list)
        _check_keys(node, "actual_label", "children", "split", "edge_label")
        if node.get("actual_label" if children else "split") is not None:
            raise InputError("a node of this tree is both a leaf and a split, or has no children")
        if not children:
            return [build_literal(value, action) for action, value in self.read_leaf(node).items()]
        *arms, (_, result) = [
            (guard, self.convert_node(child, child_domains, depth + 1))
            for guard, child, child_domains in self._convert_split(node, domains)
        ]
        for guard, expressions in reversed(arms):
            if len(expressions) != len(result):
                raise InputError("the leaves of this tree differ in their number of actions")
            result = [
                build_conditional(guard, *pair) for pair in zip(expressions, result, strict=True)
            ]
        return result


def from_dtcontrol(tree: Any, target: ImportTarget) -> Conversion:
    """The JSON has no predictions, so the controller is compared with a walk of the JSON."""
    converter = _TreeConverter(tree, target)
    outputs = converter.convert_node(tree, target.domains, 0)
    sensors, predictions = list(converter.sensors.values()), []
    thresholds = [
        _get_number(node, "rhs") for node in _walk_objects(tree) if node.get("op") == "<="
    ]
    for row in sample_readings(target, sensors, MAX_SAMPLE_COUNT, thresholds).tolist():
        readings = dict(zip(sensors, row, strict=True))
        if (leaf := converter.find_leaf(tree, readings)) is not None:
            predictions.append(Prediction(row, list(converter.read_leaf(leaf).values())))
    expressions = dict(zip(target.actions, outputs, strict=False))
    return Conversion(expressions, sensors, predictions, "a direct evaluation of the JSON tree")
