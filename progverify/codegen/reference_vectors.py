"""Test vectors for an exported policy: readings and their results in the reference semantics."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction

from progverify.check.value_conversion import from_number, to_number
from progverify.codegen.routines import PolicyInterface, build_interface, isolate_policy
from progverify.domains.floats import FLOAT64
from progverify.reference.expressions import EvaluationError
from progverify.reference.grid.choices import NoOutcomeError
from progverify.reference.grid.params import list_first_valuations
from progverify.reference.grid.run import GridRun
from progverify.reference.plant.run import PlantRun
from progverify.syntax import typed
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import PlantProblem, Symbol
from progverify.syntax.typed_world import GridProblem, Transition
from progverify.typecheck.expression_limits import walk_typed_expression

_RUN_COUNT = 4
# The maximum length of a run, and the maximum number of calls in one step of a Karel policy.
_MAX_STEPS = 24
_MAX_CALLS_PER_STEP = 20


class PolicyStatus(IntEnum):
    OK = 0
    BAD_READING = 1
    FAULT = 2
    HALTED = 3
    IDLE = 4
    BAD_ARITHMETIC = 5


@dataclass(frozen=True)
class ReferenceVector:
    """One step. `actions` is empty unless `status` is OK."""

    is_first: bool
    readings: Sequence[float]
    status: PolicyStatus
    actions: Sequence[float] = ()


def iter_vectors_for_readings(
    problem: PlantProblem, rows: Iterable[Sequence[float]]
) -> Iterator[ReferenceVector]:
    """The vectors of one run on the readings in `rows`, up to the first status that is not OK."""
    actions = build_interface(problem).actions
    problem = isolate_policy(problem)
    run = PlantRun(problem, {}, FLOAT64)
    for row in rows:
        pairs = zip((choice.symbol for choice in problem.inputs), row, strict=True)
        try:
            run.set_inputs(
                {symbol.name: from_number(value, symbol.type) for symbol, value in pairs}
            )
            run.run_policy()
            status = PolicyStatus.HALTED if run.is_done() else PolicyStatus.OK
        except EvaluationError:
            status = PolicyStatus.FAULT
        if status is not PolicyStatus.OK:
            yield ReferenceVector(run.t == 0, row, status)
            return
        values = [
            float(to_number(run.frames[-1][action.symbol], action.symbol.type)) + 0.0
            for action in actions
        ]
        yield ReferenceVector(run.t == 0, row, status, values)
        run.advance_step()


def _iter_plant_vectors(
    problem: PlantProblem, interface: PolicyInterface, rng: random.Random
) -> Iterator[ReferenceVector]:
    """Readings are sampled at and next to the policy's constants, its likely branch thresholds."""
    subexpressions = (
        expression
        for binding in problem.policy.bindings
        for expression, *_ in walk_typed_expression(binding.value)
    )
    constants = [
        float(expression.value)
        for expression in subexpressions
        if isinstance(expression, typed.Literal) and expression.type.is_numeric
    ]

    def sample_reading(symbol: Symbol) -> float:
        if not symbol.type.is_numeric:
            return float(rng.randrange(len(symbol.type.members) or 2))
        constant = rng.choice(constants or [1.0]) * rng.choice((1, -1))
        neighbor = math.nextafter(constant, rng.choice((0, math.copysign(1e308, constant))))
        value = rng.choice(
            (constant, neighbor, constant * rng.random(), rng.gauss(), rng.gauss(0, 0.1))
        )
        return value if symbol.type == REAL else float(round(value))

    def sample_row() -> list[float]:
        row = list(map(sample_reading, interface.readings))
        random_number = rng.random()
        if interface.is_random:
            row.append(random_number)
        return row

    for _ in range(_RUN_COUNT):
        rows = (sample_row() for _ in range(_MAX_STEPS))
        yield from iter_vectors_for_readings(problem, rows)


def _iter_grid_vectors(
    problem: GridProblem, interface: PolicyInterface, rng: random.Random
) -> Iterator[ReferenceVector]:
    def choose_outcome(outcome_count: int, is_possible: Callable[[int], bool]) -> int:
        first_outcome = rng.randrange(outcome_count or 1)
        outcomes = (
            index % outcome_count for index in range(first_outcome, first_outcome + outcome_count)
        )
        if (outcome := next(filter(is_possible, outcomes), None)) is None:
            raise NoOutcomeError
        return outcome

    for valuation in (list_first_valuations(problem.world, _RUN_COUNT) * _RUN_COUNT)[:_RUN_COUNT]:
        run = GridRun(problem, valuation, choose_outcome, track_rewards=False)
        try:
            run.start()
            for _ in range(_MAX_STEPS):
                if not (vector := _record_grid_step(run, interface)):
                    break
                yield vector
                if vector.status is not PolicyStatus.OK:
                    break
        except EvaluationError:
            continue


def _record_grid_step(run: GridRun, interface: PolicyInterface) -> ReferenceVector | None:
    """Execute one step of `run` and return its vector.

    The vector's random number is the midpoint of the interval of numbers that select the same
    target as `run` did in each random transition.
    """
    world = run.problem.world
    is_first = run.t == 0
    low, width = Fraction(0), Fraction(1)
    readings = [
        float(to_number(run.state.evaluate_expression(sensor.value), sensor.symbol.type))
        for sensor in world.sensors
    ]
    action: str | None = None
    for _ in range(_MAX_CALLS_PER_STEP):
        if action or run.is_done:
            break
        action = run.execute_call()
        if not isinstance(run.last_executed, Transition):
            continue
        for name, probability in run.last_executed.targets:
            if name == run.state.values[run.problem.mode]:
                width *= probability
                break
            low += width * probability
    if interface.is_random:
        readings.append(float(low + width / 2))
    if width < 1e-9 or not (action or run.has_halted):
        return None
    if not action:
        return ReferenceVector(is_first, readings, PolicyStatus.HALTED)
    return ReferenceVector(
        is_first, readings, PolicyStatus.OK, [float(list(world.actions).index(action))]
    )


def generate_reference_vectors(problem: PlantProblem | GridProblem) -> list[ReferenceVector]:
    """The result is deterministic: the random seed is fixed."""
    interface = build_interface(problem)
    rng = random.Random(0)
    if isinstance(problem, PlantProblem):
        vectors = list(_iter_plant_vectors(problem, interface, rng))
    else:
        vectors = list(_iter_grid_vectors(problem, interface, rng))
    reading_count = len(interface.readings)
    if interface.is_random:
        reading_count += 1
    if reading_count:
        for value in (math.nan, math.inf):
            vectors.append(ReferenceVector(True, [value] * reading_count, PolicyStatus.BAD_READING))
    return vectors
