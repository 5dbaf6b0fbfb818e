"""The law for operations on a zonotope: the result contains the image of each of its points."""

import math
import random
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from flint import fmpq

from progverify.check.plant.reachability.engine import AffineTable
from progverify.check.plant.reachability.model import ReachModel, compile_flow
from progverify.check.plant.reachability.opcodes import FIRST_VARIABLE
from progverify.check.plant.reachability.tape import TapeBuilder
from progverify.domains import exact, intervals
from progverify.domains.exact import EXACT, ExactNumber, PrecisionError, to_exact
from progverify.domains.floats import FLOAT64
from progverify.domains.intervals import FLOAT64_MAX
from progverify.domains.operators import ArithmeticFaultError, OverflowFaultError
from progverify.fuzz.reachability.inspection import InspectedSets
from progverify.fuzz.reachability.membership import assert_contained, split_zonotopes
from progverify.model.terms import COMPARISONS, Sort, Term, TermFactory

_POINT_COUNT = 12
_ORACLE_BITS = 256
_NO_LIMIT = 2**30


class Operation(NamedTuple):
    """An operator of `model.terms`. `numbers` is the value of a `const`, or a `dot`'s weights."""

    operator: str
    # Indices of values: first the rows of the zonotope, and then the results of the operations.
    operands: tuple[int, ...] = ()
    is_rounded: bool = False
    numbers: tuple[float, ...] = ()


@dataclass(frozen=True)
class TapeCase:
    # For each variable: two bounds, a center, an error, and its coefficients.
    rows: list[list[float]]
    operations: list[Operation]
    # The indices of the values to check.
    results: list[int]
    # Selects the points of the zonotope.
    seed: int = 0
    # If given, `results` are the next values of the rows, which a step stores after order
    # reduction. Only the first `protected_count` generators keep their meaning.
    protected_count: int | None = None
    max_generators: int = 0
    max_forks: int = 0
    # The number of coefficients and of generators that the operations may use.
    memory_limits: tuple[int, int] = (_NO_LIMIT, _NO_LIMIT)

    @property
    def generator_count(self) -> int:
        return len(self.rows[0]) - 4


def _build_term(factory: TermFactory, operation: Operation, operands: list[Term]) -> Term:
    match operation.operator:
        case "const":
            return factory.make_constant(operation.numbers[0])
        case "dot":
            return factory.make_dot(operation.numbers, operands, operation.is_rounded)
        case "read":
            return factory.make_read(*operands)
        case "not":
            return factory.negate(*operands)
        case "and":
            return factory.conjoin(operands)
        case "or":
            return factory.disjoin(operands)
        case "ite":
            return factory.make_ite(*operands)
        case operator if operator in COMPARISONS:
            return factory.make_comparison(operator, *operands)
        case operator:
            return factory.apply_operator(operator, *operands, in_policy=operation.is_rounded)


def _compile_model(case: TapeCase) -> ReachModel:
    factory, row_count = TermFactory(EXACT), len(case.rows)
    terms = [factory.make_variable(index, "real") for index in range(row_count)]
    for operation in case.operations:
        terms.append(_build_term(factory, operation, [terms[i] for i in operation.operands]))
    row_sorts: list[Sort] = ["bool", "bool", *(term.sort for term in terms[:row_count])]
    builder = TapeBuilder(row_sorts, factory.all_terms)
    builder.term_nodes |= {terms[index]: FIRST_VARIABLE + index for index in range(row_count)}
    true, false = builder.compile_term(factory.true), builder.compile_term(factory.false)
    nodes = [builder.compile_term(terms[index]) for index in case.results]
    builder.mark_shared_nodes(nodes)
    is_real = np.ones(row_count, bool)
    return ReachModel(
        tape=builder.build_tape(),
        flow=compile_flow(None),
        roots=np.array([true, false, false, false], np.int64),
        next_nodes=np.array([false, false, *nodes], np.int64),
        invariant_bounds=np.tile(intervals.UNBOUNDED.T, (FIRST_VARIABLE + row_count, 1)),
        reads_intersample_states=False,
        assumable_nodes=np.zeros(0, np.int64),
        observed_nodes=np.array(nodes, np.int64),
        state_count=row_count,
        is_numeric=is_real,
        is_real=is_real,
        is_dynamic=is_real,
    )


def enclose_results(case: TapeCase) -> list[AffineTable]:
    """Run the engine, and return its one table of `case.results`."""
    capacity = max(case.generator_count, case.max_generators)
    sets = InspectedSets(_compile_model(case), capacity, case.max_forks)
    sets.limit_memory(*case.memory_limits)
    sets.load_zonotope(np.array(case.rows), case.protected_count or 0, case.max_generators)
    if case.protected_count is None:
        return [sets.observe_terms()]
    sets.advance_until(1)
    return [sets.get_variables()]


def _apply_operation(operation: Operation, operands: list[Any]) -> Any:
    domain = FLOAT64 if operation.is_rounded else EXACT
    match operation.operator, operands:
        case "const", _:
            return operation.numbers[0]
        case "read", [value]:
            return FLOAT64.convert(value)
        case "not", [value]:
            return not value
        case "and", _:
            return all(operands)
        case "or", _:
            return any(operands)
        case "ite", [condition, a, b]:
            return a if condition else b
        case "dot", _:
            vector = list(map(domain.convert, operands))
            return domain.convert(domain.multiply_matrix((operation.numbers,), vector)[0])
    try:
        return domain.operators[operation.operator](*map(domain.convert, operands))
    except ArithmeticFaultError as fault:
        if operation.is_rounded or isinstance(fault, OverflowFaultError):
            raise
        # Terms are total: an undefined result is 0.
        return 0


def _sample_noise(rng: random.Random, coefficients: list[list[float]]) -> list[float]:
    """A vertex of the zonotope, a point on an edge or on a diagonal, or an inner point."""
    with np.errstate(all="ignore"):
        direction = [rng.gauss() * rng.choice([0, 1, 1]) for _ in coefficients]
        noise = [-1.0 if value < 0 else 1.0 for value in np.dot(direction, coefficients)]
    match rng.randrange(5):
        case 0 if noise:
            noise[rng.randrange(len(noise))] = rng.uniform(-1, 1)
        case 1:
            factor = rng.choice([0.0, rng.random(), rng.random()])
            noise = [factor * value for value in noise]
        case 2:
            noise = [rng.uniform(-1, 1) for _ in noise]
    return noise


def _sample_value(
    rng: random.Random, row: list[float], noise: list[fmpq], is_float: bool
) -> fmpq | None:
    """A value that `row` allows at `noise`, or None if there is none."""
    low, high = to_exact(max(row[0], -FLOAT64_MAX)), to_exact(min(row[1], FLOAT64_MAX))
    if row[3] < math.inf:
        terms = (to_exact(value) * weight for value, weight in zip(row[4:], noise, strict=True))
        center, error = sum(terms, to_exact(row[2])), to_exact(row[3])
        low, high = max(low, center - error), min(high, center + error)
    if is_float and low <= high:
        low, high = to_exact(exact.round_up(low)), to_exact(exact.round_down(high))
    if low > high:
        return None
    inner = low + (high - low) * to_exact(rng.random())
    # Functions have their extrema, poles and jumps at multiples of these.
    nearest = exact.approximate_float(inner)
    critical = nearest - math.remainder(nearest, rng.choice([0.5, math.pi / 2, math.inf]))
    value = rng.choice([low, high, to_exact(nearest), to_exact(critical)])
    return min(max(value, low), high)


def _iter_points(case: TapeCase) -> Iterator[tuple[list[fmpq], list[ExactNumber]]]:
    """Yield values of the generators, each with all the values that the case computes there."""
    rng = random.Random(case.seed)
    # The operands of the policy's operations are float64s.
    float_rows = {
        index
        for operation in case.operations
        if operation.is_rounded
        for index in operation.operands
    }
    for _ in range(_POINT_COUNT):
        noise = list(map(to_exact, _sample_noise(rng, [row[4:] for row in case.rows])))
        values = [
            _sample_value(rng, row, noise, index in float_rows)
            for index, row in enumerate(case.rows)
        ]
        if any(value is None for value in values):
            continue
        with suppress(ArithmeticFaultError, PrecisionError):
            for operation in case.operations:
                values.append(_apply_operation(operation, [values[i] for i in operation.operands]))
            yield noise, list(map(to_exact, values))


def check_tape_case(case: TapeCase) -> None:
    known_count = case.generator_count if case.protected_count is None else case.protected_count
    with np.errstate(all="ignore"), exact.use_precision(_ORACLE_BITS):
        zonotopes = split_zonotopes(enclose_results(case)[0], known_count)
        for noise, values in _iter_points(case):
            arguments = list(map(exact.approximate_float, values[: len(case.rows)]))
            point = [values[index] for index in case.results]
            with suppress(PrecisionError):
                description = f"the results for {arguments} are"
                assert_contained(description, zonotopes, noise[:known_count], point)
