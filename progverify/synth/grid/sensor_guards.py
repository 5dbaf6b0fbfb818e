"""The tests of a world's `sensor` lines that the search may put into a machine's guards."""

import itertools
import random
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.runner.grid.stepper import GridStepper
from progverify.syntax import nodes, typed
from progverify.syntax.nodes import BOOL, INT
from progverify.syntax.typed import Symbol
from progverify.syntax.typed_logic import build_comparison
from progverify.syntax.typed_world import GridWorld
from progverify.transforms.holes import build_numeral
from progverify.typecheck.grid.statements import build_read

# The number of random walks in which the sensors are observed, and the maximum steps of each.
_WALK_COUNT, _WALK_STEPS = 48, 120
# The limits on the constants that one integer is compared with, and on the pairs of integers.
_MAX_CONSTANTS, _MAX_PAIRS = 16, 15
_NEGATED_RELATIONS = {"==": "!=", "<=": ">", "<": ">="}


def negate_guard(guard: nodes.Expr) -> nodes.Expr:
    """The negation of the syntax of one of `list_sensor_guards`."""
    if isinstance(guard, nodes.Chain):
        return nodes.Chain(guard.operands, (_NEGATED_RELATIONS[guard.operators[0]],))
    return nodes.Unary("not", guard)


def _observe_sensors(world: GridWorld) -> Array:
    """Return a row of the values of `world.sensors` for each step of some random walks."""
    stepper, rng, rows = GridStepper(world), random.Random(0), [np.zeros(len(world.sensors))]
    for episode_index in range(_WALK_COUNT):
        # A fault ends the walk. The search reports it if a policy cannot avoid it.
        with suppress(InputError):
            stepper.reset(0, episode_index)
            # Unequal weights take a counter much further from its start than a uniform walk does.
            weights = [rng.random() ** 3 for _ in world.actions]
            for action in rng.choices(range(len(weights)), weights, k=_WALK_STEPS):
                rows.append(stepper.observation)
                if stepper.has_ended:
                    break
                stepper.apply_action(action)
    return np.array(rows)


def _select_constants(values: Array) -> list[int]:
    """The distinct `values`. If there are too many: those nearest to 0, and some quantiles."""
    constants = np.unique(values)
    if len(constants) > _MAX_CONSTANTS:
        nearest = constants[np.argsort(abs(constants), kind="stable")[: _MAX_CONSTANTS // 2]]
        quantiles = np.quantile(values, np.linspace(0, 1, _MAX_CONSTANTS // 2), method="nearest")
        constants = np.union1d(nearest, quantiles)
    return list(map(int, constants))


def _iter_integer_guards(world: GridWorld, sensors: list[Symbol]) -> Iterator[typed.Expr]:
    columns = dict(
        zip((sensor.symbol for sensor in world.sensors), _observe_sensors(world).T, strict=True)
    )
    for sensor in sensors:
        literals = [
            typed.Literal(INT, build_numeral(constant), constant)
            for constant in _select_constants(columns[sensor])
        ]
        yield from (build_comparison(sensor, "<=", literal) for literal in literals[:-1])
        yield from (build_comparison(sensor, "==", literal) for literal in literals[1:])
    for left, right in itertools.islice(itertools.combinations(sensors, 2), _MAX_PAIRS):
        yield from (
            build_comparison(left, relation, build_read(right)) for relation in _NEGATED_RELATIONS
        )


def list_sensor_guards(world: GridWorld) -> list[typed.Expr]:
    """Each is a boolean sensor or a comparison. Neighbours differ least, as in their constants."""
    perceptions = {perception.symbol for perception in world.perceptions}
    sensors = [sensor.symbol for sensor in world.sensors if sensor.symbol not in perceptions]
    guards: list[typed.Expr] = [build_read(sensor) for sensor in sensors if sensor.type == BOOL]
    for sensor in sensors:
        for value in sensor.type.members:
            operands = build_read(sensor), typed.Literal(sensor.type, nodes.Name(value), value)
            syntax = nodes.Chain(tuple(operand.syntax for operand in operands), ("==",))
            guards.append(typed.Chain(BOOL, syntax, operands, ("==",)))
    if integer_sensors := [sensor for sensor in sensors if sensor.type == INT]:
        guards += _iter_integer_guards(world, integer_sensors)
    return guards
