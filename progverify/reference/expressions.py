"""Evaluates a typed expression at one step of a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

from progverify.domains.exact import EXACT
from progverify.domains.operators import (
    INFIX_OPERATORS,
    ArithmeticFaultError,
    NumberDomain,
    OverflowFaultError,
)
from progverify.errors import Position
from progverify.syntax import typed
from progverify.syntax.typed import PID_HISTORY, Expr, Symbol

# A number of a `NumberDomain` (float, fmpq, arb or arb_series), a bool, the name of an enum value,
# or a `GridValue`. The type checker has already determined which.
Value = Any
# The value of every symbol at one step.
Frame = Mapping[Symbol, Value]
# The value of each matrix product at a step, for one sequence of frames and one domain.
ProductCache = dict[tuple[typed.MatrixProduct, int], Sequence[Value]]


class EvaluationError(Exception):
    """An arithmetic fault, with the position of the expression that raised it."""

    def __init__(self, fault: ArithmeticFaultError, position: Position) -> None:
        super().__init__(fault, position)
        self.reason = str(fault)
        self.is_overflow = isinstance(fault, OverflowFaultError)
        self.position = position


@dataclass(frozen=True, eq=False)
class GridValue:
    """The value of a grid. Instances compare by identity, so compare `rows` for equality."""

    rows: tuple[tuple[Value, ...], ...]
    outside: Value

    def contains_cell(self, row: int, column: int) -> bool:
        return 0 <= row < len(self.rows) and 0 <= column < len(self.rows[0])

    def replace_cell(self, row: int, column: int, value: Value) -> GridValue:
        if not self.contains_cell(row, column) or self.rows[row][column] == value:
            return self
        new_row = (*self.rows[row][:column], value, *self.rows[row][column + 1 :])
        return GridValue((*self.rows[:row], new_row, *self.rows[row + 1 :]), self.outside)


def evaluate(
    expr: Expr,
    frames: Sequence[Frame],
    t: int,
    domain: NumberDomain,
    products: ProductCache | None = None,
) -> Value:
    """Return the value of `expr` at step `t` of `frames`, computed in `domain`."""
    try:
        return _evaluate_node(expr, frames, t, domain, {} if products is None else products)
    except ArithmeticFaultError as fault:
        raise EvaluationError(fault, expr.syntax.position) from None


def _evaluate_node(
    expr: Expr, frames: Sequence[Frame], t: int, domain: NumberDomain, products: ProductCache
) -> Value:
    def evaluate_operand(operand: Expr, steps_ago: int = 0) -> Value:
        return evaluate(operand, frames, max(t - steps_ago, 0), domain, products)

    operations = domain.operators
    match expr:
        case typed.Literal():
            return domain.convert(expr.value) if expr.type.is_numeric else expr.value
        case typed.Read():
            if (value := frames[t].get(expr.symbol)) is None:
                raise ArithmeticFaultError(f"`{expr.symbol.name}` has no value")
            return domain.convert(value) if expr.type.is_numeric else value
        case typed.Cell():
            grid = frames[t][expr.grid.symbol]
            row = int(evaluate_operand(expr.row))
            column = int(evaluate_operand(expr.column))
            value = grid.rows[row][column] if grid.contains_cell(row, column) else grid.outside
            return domain.convert(value) if expr.type.is_numeric else value
        case typed.Quantified():
            body_values = _iter_quantifier_values(expr, dict(frames[t]))
            if expr.type.is_numeric:
                return domain.convert(sum(body_values))
            return all(body_values) if expr.quantifier == "all" else any(body_values)
        case typed.Prev():
            return evaluate_operand(expr.operand, expr.steps)
        case typed.If():
            for condition, result in expr.arms:
                if evaluate_operand(condition):
                    return evaluate_operand(result)
            return evaluate_operand(expr.otherwise)
        case typed.Apply(function="not"):
            return not evaluate_operand(expr.arguments[0])
        case typed.Apply(function="clip"):
            value, low, high = [evaluate_operand(argument) for argument in expr.arguments]
            return operations["min"](operations["max"](value, low), high)
        case typed.Apply(function="min" | "max"):
            return reduce(
                operations[expr.function],
                [evaluate_operand(argument) for argument in expr.arguments],
            )
        case typed.Apply(function="argmax"):
            values = [evaluate_operand(argument) for argument in expr.arguments]
            best_index = 0
            for index in range(1, len(values)):
                if operations["lt"](values[best_index], values[index]):
                    best_index = index
            return domain.convert(best_index)
        case typed.Apply(function="interp"):
            value, *table = [evaluate_operand(argument) for argument in expr.arguments]
            return _interpolate(value, table[: len(table) // 2], table[len(table) // 2 :], domain)
        case typed.Apply():
            return operations[expr.function](
                *[evaluate_operand(argument) for argument in expr.arguments]
            )
        case typed.Power():
            base, one = evaluate_operand(expr.base), domain.convert(1)
            power = reduce(operations["mul"], [base] * abs(expr.exponent), one)
            return power if expr.exponent >= 0 else operations["div"](one, power)
        case typed.Pid():
            add, sub, mul = operations["add"], operations["sub"], operations["mul"]
            history = [evaluate_operand(expr.signal, lag) for lag in range(PID_HISTORY + 1)]
            target, kp, ki, kd = [
                evaluate_operand(operand) for operand in (expr.target, *expr.gains)
            ]
            errors = [sub(target, reading) for reading in history]
            proportional = mul(kp, errors[0])
            integral = mul(ki, reduce(add, errors))
            derivative = mul(kd, sub(history[1], history[0]))
            return reduce(add, (proportional, integral, derivative))
        case typed.InlinedCall():
            for argument in expr.arguments:
                evaluate_operand(argument)
            return evaluate_operand(expr.body)
        case typed.Chain(operators=("and", *_)):
            return all(evaluate_operand(operand) for operand in expr.operands)
        case typed.Chain(operators=("or", *_)):
            return any(evaluate_operand(operand) for operand in expr.operands)
        case typed.Chain(operators=("implies", *_)):
            return not all(
                evaluate_operand(premise) for premise in expr.operands[:-1]
            ) or evaluate_operand(expr.operands[-1])
        case typed.Chain():
            value = evaluate_operand(expr.operands[0])
            for operator, operand in zip(expr.operators, expr.operands[1:], strict=True):
                right = evaluate_operand(operand)
                if operator in INFIX_OPERATORS:
                    value = operations[INFIX_OPERATORS[operator]](value, right)
                elif evaluate_relation(operator, value, right, domain):
                    value = right
                else:
                    return False
            return value if expr.type.is_numeric else True
        case typed.ProductRow():
            return domain.convert(evaluate_operand(expr.product)[expr.index])
        case typed.MatrixProduct():
            if (expr, t) not in products:
                vector = [evaluate_operand(element) for element in expr.vector]
                products[expr, t] = domain.multiply_matrix(expr.rows, vector)
            return products[expr, t]


def _interpolate(x: Value, xs: list[Value], ys: list[Value], domain: NumberDomain) -> Value:
    add, sub, mul, div = (domain.operators[name] for name in ("add", "sub", "mul", "div"))
    if domain.operators["le"](x, xs[0]):
        return ys[0]
    for index in range(len(xs) - 1):
        if domain.operators["lt"](x, xs[index + 1]):
            slope = div(sub(ys[index + 1], ys[index]), sub(xs[index + 1], xs[index]))
            return add(ys[index], mul(slope, sub(x, xs[index])))
    return ys[-1]


def _iter_quantifier_values(expr: typed.Quantified, frame: dict[Symbol, Value]) -> Iterator[bool]:
    for cell in product(*(range(int(frame[size])) for size in expr.extent)):
        frame.update(zip(expr.indices, cell, strict=True))
        yield evaluate(expr.body, [frame], 0, EXACT)


def evaluate_relation(relation: str, left: Value, right: Value, domain: NumberDomain) -> bool:
    """Whether `left relation right` holds."""
    if relation in ("==", "!="):
        is_equal = (
            left == right if isinstance(left, bool | str) else domain.operators["eq"](left, right)
        )
        return bool(is_equal) == (relation == "==")
    low, high = (left, right) if "<" in relation else (right, left)
    return bool(domain.operators["le" if "=" in relation else "lt"](low, high))
