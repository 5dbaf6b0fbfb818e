"""Random `TapeCase`s for each part of the reachability engine."""

import math
import sys
from dataclasses import replace
from random import Random

from progverify.domains.exact import round_down, round_up, to_exact
from progverify.domains.intervals import FLOAT64_MAX
from progverify.domains.operators import FLOAT32_OVERFLOW, OPERATORS
from progverify.floating_point import SMALLEST_SUBNORMAL
from progverify.fuzz.reachability.tape_law import Operation, TapeCase
from progverify.model.terms import COMPARISONS

_EDGE_MAGNITUDES = (
    *(0.0, 0.0, 0.1, 0.5, 1.0, 1.0, 1.5, 2.5, 3.0, 2.0**53, FLOAT64_MAX),
    *(SMALLEST_SUBNORMAL, 3 * SMALLEST_SUBNORMAL, sys.float_info.min, 2.0**-537, 2.0**512),
    # The limits and the ties of float32.
    *(2.0**-150, 3 * 2.0**-150, 1 + 2.0**-24, 1 + 3 * 2.0**-24, FLOAT32_OVERFLOW),
    # Where an elementary function changes its method, overflows or underflows.
    *(0.7, 0.75, 1.4, 19.0, 2.0**40, 709.782712893384, 745.1332191019411, 800.0),
)
_CONNECTIVES = ("not", "not", "and", "or", "iff")
_NUMERIC_OPERATORS = ["read", *(name for name, signature in OPERATORS.items() if signature.arity)]


def _get_arity(operator: str) -> int:
    if operator in OPERATORS:
        return OPERATORS[operator].arity
    return 2 if operator in COMPARISONS else 1


def _sample_hard_number(rng: Random) -> float:
    multiple = rng.randint(1, 2 ** rng.choice([2, 2, 10, 38]))
    magnitude = rng.choice(
        [
            rng.choice(_EDGE_MAGNITUDES),
            multiple * rng.choice([math.pi / 2, math.pi / 4, math.log(2) / 2]),
            rng.uniform(0, 4),
            math.ldexp(rng.random(), rng.randint(-30, 42)),
            math.ldexp(rng.random(), rng.randint(-1074, 1023)),
        ]
    )
    if rng.random() < 0.2:
        magnitude = math.nextafter(magnitude, rng.choice([0.0, FLOAT64_MAX]))
    return rng.choice([-1, 1]) * magnitude


def build_row(center: float, error: float, coefficients: list[float]) -> list[float]:
    """Return a row of a `TapeCase` with the tightest bounds that its affine part implies."""
    extent = sum(abs(to_exact(value)) for value in (error, *coefficients))
    low, high = round_down(to_exact(center) - extent), round_up(to_exact(center) + extent)
    return [low, high, center, error, *coefficients]


def _sample_interval_row(rng: Random) -> list[float]:
    """A row without generators: a point, or a narrow, wide or infinite interval."""
    first = _sample_hard_number(rng)
    neighbors = math.nextafter(first, 0.0), first + rng.uniform(-4, 4)
    infinity = rng.choice([-math.inf, math.inf])
    low, high = sorted([first, rng.choice([first, *neighbors, _sample_hard_number(rng), infinity])])
    if math.isinf(high - low):
        return [-math.inf if rng.random() < 0.2 else low, high, 0.0, math.inf]
    center = low / 2 + high / 2
    error = max(to_exact(high) - to_exact(center), to_exact(center) - to_exact(low))
    return [low, high, center, round_up(error)]


def _sample_form_row(rng: Random, width: int, is_float: bool) -> list[float]:
    """If `is_float`, the error is large enough to include a float64 at each point."""
    is_hard = rng.random() < 0.15
    center = _sample_hard_number(rng) if is_hard else rng.choice([0, 1, 1, 4]) * rng.uniform(-1, 1)
    scale = (abs(center) / 8 if is_hard else 1.0) * rng.choice([1e-15, 1e-7, 0.01, 0.3, 1, 1, 3])
    coefficients = [scale * rng.uniform(-1, 1) * rng.choice([0, 1, 1, 1]) for _ in range(width)]
    error = rng.choice([0.0, 0.0, scale * rng.random()])
    if is_float:
        error += math.ulp(center) + width * math.ulp(scale)
    row = build_row(center, error, coefficients)
    if rng.random() < 0.2:
        # Bounds may be tighter than the affine part.
        side = rng.randrange(2)
        row[side] = center + (row[side] - center) * (0.1 + 0.8 * rng.random())
    return row


def _sample_form_rows(rng: Random, row_count: int, is_float: bool) -> list[list[float]]:
    width = rng.choice([1, 1, 2, 3, 6, 30 if rng.random() < 0.2 else 2])
    return [_sample_form_row(rng, width, is_float) for _ in range(row_count)]


class _CaseBuilder:
    def __init__(self, rng: Random, rows: list[list[float]], is_rounded: bool) -> None:
        self.rng, self.rows, self.is_rounded = rng, rows, is_rounded
        self.operations: list[Operation] = []

    def add_operation(self, operator: str, *operands: int, numbers: tuple[float, ...] = ()) -> int:
        self.operations.append(Operation(operator, operands, self.is_rounded, numbers))
        return len(self.rows) + len(self.operations) - 1

    def add_constant(self, value: float) -> int:
        return self.add_operation("const", numbers=(value,))

    def add_numeric(self, operator: str, operands: list[int]) -> int:
        return self.add_operation(operator, *self.rng.sample(operands, _get_arity(operator)))

    def add_condition(self, operands: list[int], depth: int) -> int:
        rng = self.rng
        operator = rng.choice(["lt", "le", *COMPARISONS, *_CONNECTIVES * depth])
        if operator in COMPARISONS:
            threshold = self.add_constant(rng.choice([0.0, rng.uniform(-1, 1)]))
            return self.add_operation(operator, *rng.sample([*operands, threshold], 2))
        parts = [
            self.add_condition(operands, depth - 1) for _ in range(1 if operator == "not" else 2)
        ]
        return self.add_operation("eq" if operator == "iff" else operator, *parts)

    def add_layer(self, inputs: list[int], size: int, has_hard_weights: bool) -> list[int]:
        """Add a matrix product, or the same sums written out, and then a bias."""
        rng, outputs = self.rng, []
        is_written_out = rng.random() < 0.3
        for _ in range(size):
            weights = [
                _sample_hard_number(rng) if has_hard_weights else rng.gauss() * (rng.random() < 0.9)
                for _ in inputs
            ]
            if is_written_out:
                total, *summands = (
                    self.add_operation("mul", self.add_constant(weight), operand)
                    for weight, operand in zip(weights, inputs, strict=True)
                )
                for summand in summands:
                    total = self.add_operation(rng.choice(["add", "sub"]), total, summand)
            else:
                total = self.add_operation("dot", *inputs, numbers=tuple(weights))
            if rng.random() < 0.5:
                total = self.add_operation("add", total, self.add_constant(rng.gauss()))
            outputs.append(total)
        return outputs

    def add_activation(self, name: str, operand: int) -> int:
        if name == "relu":
            return self.add_operation("max", operand, self.add_constant(0.0))
        if name == "tanh":
            return self.add_operation("tanh", operand)
        half = self.add_constant(0.5)
        tanh = self.add_operation("tanh", self.add_operation("mul", half, operand))
        return self.add_operation("add", half, self.add_operation("mul", half, tanh))

    def build_case(self, results: list[int]) -> TapeCase:
        rng = self.rng
        case = TapeCase(self.rows, self.operations, results, rng.getrandbits(32))
        if rng.random() < 0.1:
            limits = rng.randrange(16 * case.generator_count + 16), rng.randrange(8)
            return replace(case, memory_limits=limits)
        return case


def sample_bounds_case(rng: Random, operator: str | None = None) -> TapeCase:
    """One operator, on intervals with hard bounds."""
    operator = operator or rng.choice([*_NUMERIC_OPERATORS, *COMPARISONS])
    arity = _get_arity(operator)
    rows = [_sample_interval_row(rng) for _ in range(arity)]
    builder = _CaseBuilder(rng, rows, rng.random() < 0.3)
    return builder.build_case([builder.add_operation(operator, *range(arity))])


def sample_forms_case(rng: Random, operator: str | None = None) -> TapeCase:
    """A few operations on correlated affine forms; only `operator` if it is given."""
    is_rounded = rng.random() < 0.3
    builder = _CaseBuilder(rng, _sample_form_rows(rng, 3, is_rounded), is_rounded)
    operands, results = [0, 1, 2], []
    for _ in range(1 if operator else rng.choice([1, 1, 2, 4])):
        name = operator or rng.choice([*_NUMERIC_OPERATORS, "mul", "ite", "ite", "ite"])
        if name == "ite":
            results.append(builder.add_condition(operands, rng.randrange(3)))
            results.append(builder.add_operation(name, results[-1], *rng.sample(operands, 2)))
        else:
            results.append(builder.add_numeric(name, operands))
        operands.append(results[-1])
    return builder.build_case(results[::-1])


def sample_network_case(rng: Random) -> TapeCase:
    """A matrix product with hard weights, or a network of up to three layers."""
    is_rounded, hidden_layer_count = rng.random() < 0.5, rng.randrange(3)
    builder = _CaseBuilder(rng, _sample_form_rows(rng, rng.randint(1, 4), is_rounded), is_rounded)
    values, activation = list(range(len(builder.rows))), rng.choice(["relu", "tanh", "sigmoid"])
    for _ in range(hidden_layer_count):
        sums = builder.add_layer(values, rng.choice([1, 2, 3, 5, 9]), has_hard_weights=False)
        values = [builder.add_activation(activation, value) for value in sums]
    has_hard_weights = not hidden_layer_count and rng.random() < 0.5
    return builder.build_case(builder.add_layer(values, rng.randint(1, 3), has_hard_weights))


def sample_zonotope_case(rng: Random) -> TapeCase:
    """One step that reduces the order of a zonotope, and may fork it at a guard."""
    row_count, width = rng.randint(2, 4), rng.choice([2, 4, 8, 16])
    # Generators are absorbed only into nearly parallel ones.
    axes = [[rng.gauss() for _ in range(row_count)] for _ in range(rng.randint(1, 3))]
    spread, generators = rng.choice([0.0, 1e-9, 0.01, 0.1, 1.0]), []
    for _ in range(width):
        length = rng.gauss() / width
        generators.append([length * (value + spread * rng.gauss()) for value in rng.choice(axes)])
    rows = [
        build_row(rng.gauss(0, 0.2), rng.choice([0.0, 0.0, 0.01]), list(coefficients))
        for coefficients in zip(*generators, strict=True)
    ]
    builder, results = _CaseBuilder(rng, rows, False), list(range(row_count))
    max_forks = rng.choice([0, 8])
    if max_forks:
        # The last row records the outcome, so that a point must be in the set for that outcome.
        is_integer = rng.random() < 0.3
        operands = [builder.add_operation("floor", row) if is_integer else row for row in results]
        condition = builder.add_condition(operands, rng.randrange(2))
        flags = builder.add_constant(0.0), builder.add_constant(1.0)
        results[-1] = builder.add_operation("ite", condition, *flags)
    return replace(
        builder.build_case(results),
        protected_count=rng.choice([0, 0, 1, width]),
        max_generators=rng.choice([0, 1, 2, 3, 2 * width]),
        max_forks=max_forks,
    )
