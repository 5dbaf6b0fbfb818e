"""Maps the result of a Python policy to the actions of a spec."""

from collections.abc import Mapping

from progverify.errors import InputError, suggest_name
from progverify.importers.class_selection import build_lookup
from progverify.importers.python_emitter import Emitter
from progverify.importers.python_values import (
    EnumReading,
    Kind,
    Symbolic,
    Value,
    is_boolean,
    is_enum_reading,
    is_string,
    to_number,
)
from progverify.importers.target import ImportTarget, build_literal, encode_label
from progverify.syntax import nodes
from progverify.syntax.nodes import BOOL, Expr
from progverify.syntax.typed import Symbol


def _match_actions(result: Value, target: ImportTarget) -> dict[Symbol, Value]:
    """`result` is one action, a sequence of the first actions, or a dict of actions by name."""
    if not isinstance(result, dict):
        values = result if isinstance(result, tuple) else (result,)
        return dict(zip(target.resolve_outputs(len(values)), values, strict=True))
    if not result:
        raise InputError("the function returns an empty dict")
    actions, matches = {action.name: action for action in target.actions}, {}
    for key, value in result.items():
        entries = {key: value}
        if isinstance(value, tuple) and value:
            entries = {nodes.format_element_name(key, i): item for i, item in enumerate(value)}
        for name, item in entries.items():
            if name not in actions:
                message = f"the function returns {name[:40]!r}, and the spec has no such action"
                raise InputError(message, hint=suggest_name(name[:40], actions))
            matches[actions[name]] = item
    return matches


def _is_label(value: Value, action: Symbol, target: ImportTarget) -> bool:
    """Whether `value` stands for itself as an enum value, and not for an index."""
    if is_string(value):
        if target.classes:
            raise InputError("--classes applies to the results 0, 1 and so on, not to strings")
        return True
    return is_enum_reading(value) and value.sensor.type == action.type and not target.classes


def _encode_number(number: float, action: Symbol, target: ImportTarget) -> float:
    if not target.classes:
        return encode_label(number, action)
    if number not in range(len(target.classes)):
        raise InputError(f"--classes has no entry for the result {number}")
    return encode_label(target.classes[int(number)], action)


def _encode_constant(value: Value, action: Symbol, target: ImportTarget) -> float:
    if not _is_label(value, action, target):
        number = to_number(value)
        assert not isinstance(number, Symbolic)
        return _encode_number(number, action, target)
    if isinstance(value, EnumReading):
        return value.index
    _require_labels({value}, action)
    return action.type.members.index(value)


def encode_actions(result: Value, target: ImportTarget) -> dict[Symbol, float]:
    """The value of each action in the constant `result`. An enum value is its index."""
    return {
        action: _encode_constant(value, action, target)
        for action, value in _match_actions(result, target).items()
    }


def _require_labels(labels: set[str] | frozenset[str], action: Symbol) -> None:
    for label in sorted(labels - set(action.type.members)):
        message = f"the function returns {label[:40]!r}, which is not a value of `{action.name}`"
        raise InputError(message, hint=f"its type is {action.type}")


def _list_constants(root: Expr, values_by_name: Mapping[str, Expr], action: Symbol) -> list[float]:
    """The values that `root` can have, if it only selects among numerals."""
    constants, visited_names, stack = set(), set(), [root]
    while stack:
        match stack.pop():
            case nodes.Integer(value) | nodes.Real(value):
                constants.add(value)
            case nodes.Unary("-", nodes.Integer(value) | nodes.Real(value)):
                constants.add(-value)
            case nodes.If(arms, otherwise):
                stack += [otherwise, *(result for _, result in arms)]
            case nodes.Name(name) if name in values_by_name:
                stack += [] if name in visited_names else [values_by_name[name]]
                visited_names.add(name)
            case _:
                raise InputError(
                    f"the function computes a number for `{action.name}`, which needs a class",
                    hint="return a constant from each branch: a value's name, or its index",
                )
    return sorted(constants)


def _build_class(expr: Expr, action: Symbol, target: ImportTarget, emitter: Emitter) -> Expr:
    """The value of `action` for the class index `expr`."""
    if isinstance(expr, nodes.If):
        arms = [(guard, _build_class(item, action, target, emitter)) for guard, item in expr.arms]
        otherwise = _build_class(expr.otherwise, action, target, emitter)
        return nodes.build_conditional(tuple(arms), otherwise)
    indices = _list_constants(expr, emitter.values_by_name, action)
    values = [(index, _encode_number(index, action, target)) for index in indices]
    return build_lookup(expr, values, action)


def _build_action(value: Value, action: Symbol, target: ImportTarget, emitter: Emitter) -> Expr:
    if not isinstance(value, Symbolic):
        return build_literal(_encode_constant(value, action, target), action)
    emitter.count_nodes(value.expr)
    if _is_label(value, action, target):
        _require_labels(value.labels, action)
        return value.expr
    if is_boolean(value) and action.type == BOOL and not target.classes:
        return value.expr
    number = to_number(value)
    assert isinstance(number, Symbolic) and number.kind is Kind.NUMBER
    if action.type.is_numeric and not target.classes:
        return number.expr
    return _build_class(number.expr, action, target, emitter)


def build_action_expressions(
    result: Value, target: ImportTarget, emitter: Emitter
) -> dict[Symbol, Expr]:
    return {
        action: _build_action(value, action, target, emitter)
        for action, value in _match_actions(result, target).items()
    }
