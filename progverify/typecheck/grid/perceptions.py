"""Expands each parameterised perception into one ordinary perception per value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from progverify.errors import InputError, Position, suggest_name
from progverify.syntax.karel.nodes import Condition, join_perception_name, split_perception_name
from progverify.syntax.world_nodes import Perception


def expand_perception(perception: Perception) -> list[Perception]:
    """Return the perception `name(value)` for each value of the parameter, if there is one."""
    if perception.parameter is None:
        return [perception]
    values_by_lowercase: dict[str, str] = {}
    for value in perception.parameter.type.members:
        if (earlier := values_by_lowercase.setdefault(value.lower(), value)) != value:
            message = f"Karel programs cannot distinguish `{value}` from `{earlier}`"
            raise InputError(message, perception.parameter.position)
    return [
        replace(perception, name=join_perception_name(perception.name, value))
        for value in perception.parameter.type.members
    ]


def make_argument_error(
    name: str, values: Sequence[str], argument: str | None, position: Position
) -> InputError:
    """Return the error for calling `name` with an `argument` that is not in `values`."""
    if not values:
        return InputError(f"the perception `{name}` takes no argument", position)
    if argument is None:
        message = f"the perception `{name}` takes one of {{{', '.join(values)}}} as its argument"
        return InputError(message, position, f"write `{join_perception_name(name, values[0])}`")
    message = f"`{argument}` is not a value of the parameter of `{name}`"
    return InputError(message, position, suggest_name(argument, values))


def group_perception_values(perceptions: Iterable[str]) -> Mapping[str, list[str]]:
    """Map each declared name to the values of its parameter, which are none if it has none."""
    values_by_name: dict[str, list[str]] = {}
    for name, value in map(split_perception_name, perceptions):
        values_by_name.setdefault(name, []).extend([value] if value else [])
    return values_by_name


def make_unknown_condition_error(condition: Condition, perceptions: Iterable[str]) -> InputError:
    """Return the error for a `condition` that is not one of the expanded `perceptions`."""
    name, argument = split_perception_name(condition.name)
    values_by_name = group_perception_values(perceptions)
    for declared_name, values in values_by_name.items():
        if declared_name.lower() == name.lower():
            position = condition.argument_position or condition.position
            return make_argument_error(declared_name, values, argument, position)
    hint = suggest_name(name, values_by_name)
    return InputError(f"there is no perception `{name}`", condition.position, hint)
