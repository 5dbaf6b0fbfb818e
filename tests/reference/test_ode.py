"""The rigorous ODE solver of the reference semantics, against closed-form solutions."""

import pytest
from flint import arb, ctx, fmpq

from progverify.domains.exact import BALL_BITS, PrecisionError, use_precision
from progverify.reference.plant import ode


def build_field(compute_rates):
    return lambda state, domain: compute_rates(domain.operators, *state)


ONE = fmpq(1)
# (vector field, initial state, the first state at time t)
SOLUTIONS = {
    "riccati": (lambda op, x: [op["add"](ONE, op["square"](x))], [0], arb.tan),
    "oscillator": (
        lambda op, x, v: [v, op["mul"](fmpq(-400), x)],
        [1, 0],
        lambda t: (20 * t).cos(),
    ),
    "quotient": (lambda op, x: [op["div"](ONE, x)], [1], lambda t: (1 + 2 * t).sqrt()),
    "gudermannian": (lambda op, x: [op["cos"](x)], [0], lambda t: t.sinh().atan()),
    "branch": (
        lambda op, x: [op["min"](op["abs"](x), fmpq(9))],
        [-1],
        lambda t: -(-t).exp(),
    ),
    # Its coefficients are 0 up to a degree above the minimum order.
    "flat": (
        lambda op, x, s: [op["square"](op["square"](op["square"](op["square"](s)))), ONE],
        [0, 0],
        lambda t: t**17 / 17,
    ),
}


@pytest.mark.parametrize(("bits", "max_radius"), [(ode.COARSE_BITS, 2**-58), (BALL_BITS, 2**-90)])
@pytest.mark.parametrize("name", SOLUTIONS)
def test_integrate_balls_encloses_the_solution(name, bits, max_radius):
    compute_rates, start, compute_solution = SOLUTIONS[name]
    with use_precision(bits):
        samples = ode.integrate_balls(build_field(compute_rates), start, ONE)
    assert len(samples) == ode.SAMPLE_COUNT
    with ctx.workprec(1_024):
        for number, (ball, *_) in enumerate(samples, 1):
            assert ball.contains(compute_solution(arb(number) / ode.SAMPLE_COUNT))
            assert ball.rad() < max_radius


@pytest.mark.parametrize("bits", [ode.COARSE_BITS, BALL_BITS])
def test_integrate_balls_across_a_branch_raises_precision_error(bits):
    field = build_field(lambda op, x, s: [op["abs"](s), ONE])
    with use_precision(bits), pytest.raises(PrecisionError):
        ode.integrate_balls(field, [0, fmpq(-1, 3)], ONE)


def test_partial_solution_encloses_solution_until_just_before_escape():
    field = build_field(lambda op, x: [op["square"](x)])
    with use_precision(ode.COARSE_BITS):
        for fraction, (state,) in ode.iter_partial_solution(field, [ONE], fmpq(2)):
            with ctx.workprec(512):
                assert state.contains(arb(1 / (1 - 2 * fraction)))
            if state > 10**4:
                break
    assert state > 10**4


def test_partial_solution_ends_before_switch_of_rates():
    field = build_field(lambda op, x: [ONE if op["lt"](x, fmpq(1, 3)) else -ONE])
    with use_precision(ode.COARSE_BITS):
        *_, (fraction, _) = ode.iter_partial_solution(field, [fmpq(0)], ONE)
    assert 0.33 < float(fraction) < 1 / 3
