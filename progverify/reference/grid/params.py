"""Enumerates and validates the valuations of a grid world's params."""

import itertools
from collections.abc import Iterator, Mapping

from progverify.domains.exact import EXACT, to_exact
from progverify.errors import InputError
from progverify.reference.expressions import EvaluationError, Value, evaluate
from progverify.syntax.limits import MAX_CELLS, MAX_INTEGER
from progverify.syntax.nodes import BOOL
from progverify.syntax.typed import Binding, Choice, Symbol
from progverify.syntax.typed_world import GridWorld

# A value for every param.
ParamValuation = dict[Symbol, Value]
# The call budget of a spec that declares no `budget`.
DEFAULT_CALL_BUDGET = 10_000
# The maximum number of candidate valuations that are tested against the assumptions.
_MAX_PARAM_CANDIDATES = 20_000


class GridTooLargeError(InputError):
    """The grid has more than `MAX_CELLS` cells."""


def list_free_params(world: GridWorld) -> list[Choice]:
    return [param for param in world.params if isinstance(param, Choice)]


def build_valuation(world: GridWorld, free_values: Mapping[str, int]) -> ParamValuation | None:
    """Extend `free_values` to every param. Return None if a range or an assumption is violated.

    In `free_values`, booleans and enum values are encoded as indices from 0.
    """
    valuation: ParamValuation = {}
    try:
        for param in world.params:
            symbol = param.symbol
            if isinstance(param, Binding):
                valuation[symbol] = evaluate(param.value, [valuation], 0, EXACT)
                continue
            number, value_type = free_values.get(symbol.name), symbol.type
            if (
                not isinstance(number, int)
                or number < param.low
                or (param.high is not None and number > param.high)
            ):
                return None
            if value_type == BOOL:
                valuation[symbol] = bool(number)
            elif value_type.members:
                valuation[symbol] = value_type.members[number]
            else:
                valuation[symbol] = to_exact(number)
        if not all(evaluate(assumption, [valuation], 0, EXACT) for assumption in world.assumptions):
            return None
        for requirement, message in world.requirements:
            if not evaluate(requirement, [valuation], 0, EXACT):
                raise InputError(
                    f"{message}, with {describe_valuation(world, valuation)}",
                    requirement.syntax.position,
                )
    except EvaluationError as fault:
        raise InputError(fault.reason, fault.position) from None
    _check_sizes(world, valuation)
    return valuation


def _check_sizes(world: GridWorld, valuation: ParamValuation) -> None:
    height, width = valuation[world.height], valuation[world.width]
    for grid in world.grids:
        if not isinstance(grid.initial, tuple):
            continue
        if (height, width) != (len(grid.initial), len(grid.initial[0])):
            message = f"this map is not {height} by {width}, as the params say"
            raise InputError(message, grid.symbol.position)
    if min(height, width) < 1 or height * width > MAX_CELLS:
        message = f"a grid has from 1 to {MAX_CELLS:,} cells, not {height} by {width}"
        error_type = InputError if min(height, width) < 1 else GridTooLargeError
        raise error_type(message, world.height.position)
    for symbol, value in valuation.items():
        if symbol.type.is_numeric and abs(value) > MAX_INTEGER:
            raise InputError(f"`{symbol.name}` is more than 2^53", symbol.position)
    if world.budget and valuation[world.budget] < 0:
        raise InputError("the budget is negative", world.budget.position)


def describe_valuation(world: GridWorld, valuation: ParamValuation) -> str:
    int_params = [
        symbol
        for symbol in valuation
        if symbol.type.name == "int" and symbol is not world.budget and "." not in symbol.name
    ]
    return ", ".join(f"{symbol.name} = {valuation[symbol]}" for symbol in int_params)


def get_call_budget(world: GridWorld, valuation: ParamValuation) -> int:
    return int(valuation[world.budget].floor()) if world.budget else DEFAULT_CALL_BUDGET


def iter_param_choices(world: GridWorld) -> Iterator[dict[str, int]]:
    """Yield every assignment of the free params, by L-infinity distance from the lower bounds."""
    free_params = list_free_params(world)
    spans = [None if param.high is None else int(param.high - param.low) for param in free_params]
    for radius in itertools.count():
        face_axes = [axis for axis, span in enumerate(spans) if span is None or span >= radius]
        if radius and not face_axes:
            return
        shell = {
            offsets
            for face_axis in face_axes or [-1]
            for offsets in itertools.product(
                *(
                    [radius]
                    if axis == face_axis
                    else range(min(radius, radius if span is None else span) + 1)
                    for axis, span in enumerate(spans)
                )
            )
        }
        for offsets in sorted(shell, key=lambda point: (sum(point), point)):
            yield {
                param.symbol.name: int(param.low) + offset
                for param, offset in zip(free_params, offsets, strict=True)
            }


def list_first_valuations(world: GridWorld, count: int = 64) -> list[ParamValuation]:
    """Return the first `count` valid valuations, or fewer. Raise `InputError` if there are none."""
    candidates = (
        build_valuation(world, free_values)
        for free_values in itertools.islice(iter_param_choices(world), _MAX_PARAM_CANDIDATES)
    )
    if valuations := list(
        itertools.islice((valuation for valuation in candidates if valuation is not None), count)
    ):
        return valuations
    message = (
        f"no run can start: no params among the first {_MAX_PARAM_CANDIDATES:,}"
        " meet the assumptions"
    )
    raise InputError(message, world.assumptions[0].syntax.position, "narrow a param by its range")
