"""Truncated power series in time, with Arb balls as coefficients.

Call the operators under `flint.ctx.workprec`. A piecewise operator raises `PrecisionError` unless
it takes the same branch on the whole ball of the constant coefficient.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce

from flint import arb, arb_series

from progverify.domains.exact import EXACT, ZERO, ExactNumber, PrecisionError, compare, to_exact
from progverify.domains.operators import Matrix, NumberDomain

type SeriesValue = arb_series | ExactNumber


def get_coefficient(value: SeriesValue, k: int) -> arb:
    """Return coefficient `k` of `value`. A number is a constant series."""
    if not isinstance(value, arb_series):
        return arb(value if k == 0 else 0)
    return value[k]


def _compare_series(a: SeriesValue, b: SeriesValue = ZERO) -> int:
    """Return the sign of `a - b` in a neighborhood of time 0."""
    if not isinstance(difference := _lift_to_series(operator.sub)(a, b), arb_series):
        return compare(difference, ZERO)
    if difference[0] > 0 or difference[0] < 0:
        return 1 if difference[0] > 0 else -1
    raise PrecisionError


def _lift_to_series(function: Callable[..., SeriesValue]) -> Callable[..., SeriesValue]:
    def apply(*values: SeriesValue) -> SeriesValue:
        arguments = [value if isinstance(value, arb_series) else arb(value) for value in values]
        try:
            result = function(*arguments)
        except ValueError, ZeroDivisionError:
            raise PrecisionError from None
        if not get_coefficient(result, 0).is_finite():
            raise PrecisionError
        return result

    return apply


def _lift_piecewise_constant(name: str) -> Callable[[SeriesValue], SeriesValue]:
    """Extend the piecewise constant operator `name` to series that avoid its discontinuities."""
    return lambda a: EXACT.operators[name](_inflate_ball(a[0]))


def _inflate_ball(ball: arb) -> arb:
    """Widen `ball`, so that a value exactly on a discontinuity raises `PrecisionError`."""
    return ball + arb(0, (abs(ball).upper() + 1) * arb(2) ** -150)


def _tanh(a: arb_series) -> arb_series:
    return 1 - 2 / ((2 * a).exp() + 1)


def _atan2(y: SeriesValue, x: SeriesValue) -> SeriesValue:
    y0, x0 = get_coefficient(y, 0), get_coefficient(x, 0)
    if not (x0 > 0 or y0 > 0 or y0 < 0):
        raise PrecisionError
    return arb.atan2(y0, x0) + ((y * x0 - x * y0) / (x * x0 + y * y0)).atan()


def _divide(a: SeriesValue, b: SeriesValue) -> SeriesValue:
    _compare_series(b)
    return a / b


def _require_positive_argument(
    function: Callable[[SeriesValue], SeriesValue],
) -> Callable[[SeriesValue], SeriesValue]:
    def apply(a: SeriesValue) -> SeriesValue:
        if _compare_series(a) < 0:
            raise PrecisionError
        return function(a)

    return apply


# These are defined for all operands.
_TOTAL_OPERATORS: dict[str, Callable[..., SeriesValue]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **{name: operator.methodcaller(name) for name in ("exp", "sin", "cos")},
    "square": lambda a: a * a,
}
# For operands whose constant coefficients have already passed the operator's checks.
_UNCHECKED_OPERATORS = _TOTAL_OPERATORS | {"div": operator.truediv}
_SERIES_OPERATORS: dict[str, Callable[..., SeriesValue]] = {
    **{name: _lift_to_series(function) for name, function in _TOTAL_OPERATORS.items()},
    **{name: _lift_to_series(operator.methodcaller(name)) for name in ("tan", "atan")},
    **{
        name: _lift_to_series(_require_positive_argument(operator.methodcaller(name)))
        for name in ("sqrt", "log")
    },
    **{name: _lift_piecewise_constant(name) for name in ("floor", "round", "float32")},
    "div": _lift_to_series(_divide),
    "tanh": _lift_to_series(_tanh),
    "atan2": _lift_to_series(_atan2),
    "mod": _lift_to_series(
        lambda a, b: a - b * arb(_lift_piecewise_constant("floor")(_divide(a, b)))
    ),
    "abs": lambda a: a * _compare_series(a),
    "sign": lambda a: to_exact(_compare_series(a)),
    "min": lambda a, b: a if _compare_series(a, b) < 0 else b,
    "max": lambda a, b: a if _compare_series(a, b) > 0 else b,
    "lt": lambda a, b: _compare_series(a, b) < 0,
    "le": lambda a, b: _compare_series(a, b) < 0,
    "eq": lambda a, b: _compare_series(a, b) == 0,
}


def _create_dispatcher(name: str) -> Callable[..., SeriesValue]:
    def apply(*values: SeriesValue) -> SeriesValue:
        has_series = any(isinstance(value, arb_series) for value in values)
        return (_SERIES_OPERATORS if has_series else EXACT.operators)[name](*values)

    return apply


def _multiply_matrix(
    operators: Mapping[str, Callable[..., SeriesValue]], rows: Matrix, vector: Sequence[SeriesValue]
) -> list[SeriesValue]:
    add, mul = operators["add"], operators["mul"]
    return [reduce(add, map(mul, map(to_exact, row), vector, strict=True)) for row in rows]


def _create_domain(operators: Mapping[str, Callable[..., SeriesValue]]) -> NumberDomain:
    return NumberDomain(
        lambda value: value if isinstance(value, arb_series) else to_exact(value),
        operators,
        partial(_multiply_matrix, operators),
    )


SERIES = _create_domain({name: _create_dispatcher(name) for name in EXACT.operators})


class SeriesTape:
    """The operations on series that one call of `function` made, in order.

    Every branch depends only on constant coefficients. So the tape computes `function` for all
    arguments that have the same constant coefficients as the recorded ones.
    """

    def __init__(
        self,
        function: Callable[[list[arb_series], NumberDomain], list[SeriesValue]],
        arguments: list[arb_series],
    ) -> None:
        # The arguments, then constants and results. Holding them keeps their ids unique.
        self._values: list[SeriesValue] = list(arguments)
        self._index_by_id = {id(argument): index for index, argument in enumerate(arguments)}
        # (operator, index of the result, indices of the operands)
        self._instructions: list[tuple[Callable[..., SeriesValue], int, list[int]]] = []
        domain = _create_domain({name: partial(self._record, name) for name in SERIES.operators})
        self._result_indices = list(map(self._intern_operand, function(arguments, domain)))

    def _intern_operand(self, value: SeriesValue) -> int:
        if isinstance(value, arb_series):
            return self._index_by_id[id(value)]
        self._values.append(arb(value))
        return len(self._values) - 1

    def _record(self, name: str, *operands: SeriesValue) -> SeriesValue:
        result = SERIES.operators[name](*operands)
        if isinstance(result, arb_series) and id(result) not in self._index_by_id:
            indices = list(map(self._intern_operand, operands))
            function = _UNCHECKED_OPERATORS.get(name) or _SERIES_OPERATORS[name]
            self._instructions.append((function, len(self._values), indices))
            self._index_by_id[id(result)] = len(self._values)
            self._values.append(result)
        return result

    def evaluate(self, arguments: list[arb_series]) -> list[SeriesValue]:
        values = arguments + self._values[len(arguments) :]
        try:
            for function, target, indices in self._instructions:
                values[target] = function(*[values[index] for index in indices])
        except ValueError, ZeroDivisionError:
            raise PrecisionError from None
        return [values[index] for index in self._result_indices]
