"""Integrates an ODE over one period: approximately in float64, or rigorously in Arb balls."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, islice
from typing import Any, NamedTuple

from flint import arb, arb_poly, arb_series, ctx, fmpq

from progverify.domains.exact import ExactNumber, PrecisionError, get_precision
from progverify.domains.floats import FLOAT64
from progverify.domains.operators import NumberDomain, OverflowFaultError
from progverify.domains.series import SERIES, SeriesTape, get_coefficient
from progverify.reference.expressions import Value

# Types of flint, which has no annotations.
Ball = Any  # arb
Series = Any  # arb_series
Polynomial = Any  # arb_poly
# Maps a state to its derivatives, both as numbers of the given domain.
VectorField = Callable[[list[Value], NumberDomain], list[Value]]

TOLERANCE = 1e-12
# The limit on the work for one period in float64. A substep of DOP853 takes 12 evaluations.
MAX_EVALUATIONS = 50_000
STIFF_FLOW_MESSAGE = f"the flow is too stiff to solve in {MAX_EVALUATIONS:,} evaluations"
# The number of sample times in one period. The last is the end of the period.
SAMPLE_COUNT = 16
_MAX_TAYLOR_ORDER, _ORDER_INCREMENT = 26, 3
# An estimate of how much larger the remainder is than the last term.
_REMAINDER_GROWTH = 2**6
_MAX_PICARD_ITERATIONS = 5
# Limits the work for one period in ball arithmetic to about 2**_MAX_HALVINGS substeps.
_MAX_HALVINGS = 12
# A solution that escapes is followed down to shorter substeps, while each one increases its
# greatest rate by this factor.
_MAX_ESCAPE_HALVINGS, _MIN_ESCAPE_GROWTH = 60, 1.01


class _Accuracy(NamedTuple):
    bits: int
    # The limit on the remainder of a substep, relative to 1 plus the magnitude of the state.
    tolerance: float
    min_order: int


class _Substep(NamedTuple):
    # Both are fractions of the period.
    start_time: fmpq
    end_time: fmpq
    # They enclose the solution as functions of the time since `start_time`.
    polynomials: list[Polynomial]
    end_state: list[Ball]


# A ball's radius must stay far below one float64 ULP, or the float64 that the policy reads cannot
# be determined. The coarse accuracy is enough for most runs of a few dozen steps.
COARSE_BITS = 128
_COARSE_ACCURACY = _Accuracy(COARSE_BITS, 2.0**-76, 8)
_FINE_ACCURACY = _Accuracy(256, 2.0**-110, _MAX_TAYLOR_ORDER)


def integrate_floats(
    vector_field: VectorField, start: list[float], period: float
) -> list[list[float]]:
    """Return the state at `SAMPLE_COUNT` evenly spaced times.

    Raises `OverflowFaultError` if the integration fails.
    """
    from scipy.integrate import solve_ivp

    evaluation_counter = count(1)

    def compute_rates(_: float, point: Iterable[float]) -> list[float]:
        # `solve_ivp` has no limit of its own.
        if next(evaluation_counter) > MAX_EVALUATIONS:
            raise OverflowFaultError(STIFF_FLOW_MESSAGE)
        return vector_field(list(map(float, point)), FLOAT64)

    solution = solve_ivp(
        compute_rates,
        (0, period),
        start,
        "DOP853",
        [period * (index + 1) / SAMPLE_COUNT for index in range(SAMPLE_COUNT - 1)] + [period],
        rtol=TOLERANCE,
        atol=TOLERANCE,
    )
    if not solution.success:
        raise OverflowFaultError("the flow has no finite solution")
    return solution.y.T.tolist()


def integrate_balls(
    vector_field: VectorField, start: list[ExactNumber], period: ExactNumber
) -> list[list[Ball]]:
    """Return enclosures of the state at `SAMPLE_COUNT` evenly spaced times.

    They are wider, and faster to compute, under `use_precision(COARSE_BITS)`. Raises
    `PrecisionError` if `vector_field` is discontinuous or stiff.
    """
    samples: list[list[Ball]] = []
    for substep in _iter_substeps(vector_field, start, period, _MAX_HALVINGS):
        with _use_series_precision():
            while (sample_time := fmpq(len(samples) + 1, SAMPLE_COUNT)) <= substep.end_time:
                offset = arb(period) * (sample_time - substep.start_time)
                samples.append([polynomial(offset) for polynomial in substep.polynomials])
    return samples


def iter_partial_solution(
    vector_field: VectorField, start: list[ExactNumber], period: ExactNumber
) -> Iterator[tuple[fmpq, list[Ball]]]:
    """Yield (fraction of `period`, state) at times strictly inside it, up to which the solution
    exists. This ends at a discontinuity of `vector_field`, or just before the solution escapes.
    """
    previous_rate = 0.0
    with suppress(PrecisionError):
        for substep in _iter_substeps(vector_field, start, period, _MAX_ESCAPE_HALVINGS):
            rate = max(abs(float(polynomial[1])) for polynomial in substep.polynomials)
            is_short = substep.end_time - substep.start_time < fmpq(1, 2**_MAX_HALVINGS)
            if substep.end_time == 1 or (is_short and rate <= previous_rate * _MIN_ESCAPE_GROWTH):
                return
            previous_rate = rate
            yield substep.end_time, substep.end_state


def _get_accuracy() -> _Accuracy:
    return _COARSE_ACCURACY if get_precision() <= COARSE_BITS else _FINE_ACCURACY


@contextmanager
def _use_series_precision() -> Iterator[None]:
    saved_cap = ctx.cap
    ctx.cap = _MAX_TAYLOR_ORDER + 2
    try:
        with ctx.workprec(_get_accuracy().bits):
            yield
    finally:
        ctx.cap = saved_cap


def _iter_substeps(
    vector_field: VectorField, start: list[ExactNumber], period: ExactNumber, max_halvings: int
) -> Iterator[_Substep]:
    """Raises `PrecisionError` at a substep shorter than `period` over 2**`max_halvings`."""
    state, elapsed, step_size = start, fmpq(0), fmpq(1)
    while elapsed < 1:
        with _use_series_precision():
            step_size = min(step_size * 2, 1 - elapsed)
            polynomials, step_size = _enclose_substep(
                vector_field, list(map(arb, state)), arb(period), step_size, max_halvings
            )
            state = [polynomial(arb(period) * step_size) for polynomial in polynomials]
        yield _Substep(elapsed, elapsed + step_size, polynomials, state)
        elapsed = elapsed + step_size


def _enclose_substep(
    vector_field: VectorField, state: list[Ball], period: Ball, step_size: fmpq, max_halvings: int
) -> tuple[list[Polynomial], fmpq]:
    """Return polynomials in time that enclose the solution, and the step size for which they do.

    The order rises until the terms are negligible. At the maximum order the step is halved instead.
    """
    accuracy = _get_accuracy()
    tolerances = [(abs(value).upper() + 1) * accuracy.tolerance for value in state]
    expansions = _iter_taylor_series(vector_field, state)
    order = accuracy.min_order
    series = next(islice(expansions, order, None))
    while True:
        h = period * step_size
        last_coefficients = [component[order] * _REMAINDER_GROWTH for component in series]
        if _are_negligible(last_coefficients, h**order, tolerances):
            remainders = _bound_remainders(vector_field, series, order, h)
            if remainders and _are_negligible(remainders, h ** (order + 1), tolerances):
                return [
                    arb_poly([*(component[degree] for degree in range(order + 1)), remainder])
                    for component, remainder in zip(series, remainders, strict=True)
                ], step_size
        if order < _MAX_TAYLOR_ORDER:
            increment = min(_ORDER_INCREMENT, _MAX_TAYLOR_ORDER - order)
            series = next(islice(expansions, increment - 1, None))
            order += increment
        else:
            step_size = step_size / 2
            if step_size < fmpq(1, 2**max_halvings):
                raise PrecisionError


def _are_negligible(coefficients: list[Ball], power: Ball, tolerances: list[Ball]) -> bool:
    return all(
        abs(coefficient * power) < tolerance
        for coefficient, tolerance in zip(coefficients, tolerances, strict=True)
    )


def _iter_taylor_series(vector_field: VectorField, state: list[Ball]) -> Iterator[list[Series]]:
    """Yield the solution's series of order 0, 1, 2 and so on, by Picard iteration."""
    series = [arb_series([value], prec=1) for value in state]
    tape = SeriesTape(vector_field, series)
    for length in count(2):
        yield series
        slopes = [
            slope if isinstance(slope, arb_series) else arb_series([slope], prec=length - 1)
            for slope in tape.evaluate(series)
        ]
        series = [slope.integral() + value for slope, value in zip(slopes, state, strict=True)]
        if any(component.prec < length for component in series):
            raise PrecisionError


def _bound_remainders(
    vector_field: VectorField, series: list[Series], order: int, h: Ball
) -> list[Ball] | None:
    """Enclose the coefficient of degree `order + 1` over times [0, h]; None if `h` is too large."""
    time_range = h * arb(0.5, 0.5)
    start = [component[0] for component in series]
    # Any first guess is sound, as only a box that contains its own Picard image is used.
    picard_image = [component[0] + time_range * component[1] for component in series]
    with suppress(PrecisionError):
        for _ in range(_MAX_PICARD_ITERATIONS):
            box = [
                bounds + arb(0, bounds.rad() / 2 + (abs(value).upper() + 1) * 1e-9)
                for bounds, value in zip(picard_image, start, strict=True)
            ]
            slopes = vector_field([arb_series([bounds], prec=1) for bounds in box], SERIES)
            picard_image = [
                value + time_range * get_coefficient(slope, 0)
                for value, slope in zip(start, slopes, strict=True)
            ]
            if all(
                outer.contains_interior(image)
                for outer, image in zip(box, picard_image, strict=True)
            ):
                expansions = _iter_taylor_series(vector_field, picard_image)
                enclosure = next(islice(expansions, order + 1, None))
                return [component[order + 1] for component in enclosure]
    return None
