"""Nonlinear open loops with thin margins: the verdict and the time of `verify` for each.

Each is listed with a bound that holds and a slightly tighter one that does not.

    python -m benchmarks.open_loops
"""

from typing import NamedTuple

import progverify


class OpenLoop(NamedTuple):
    """`claim` is true with `true_bound` in place of `{}`, and false with `false_bound`."""

    plant: str
    claim: str
    true_bound: str
    false_bound: str


OPEN_LOOPS = {
    "damped sine": OpenLoop(
        "input x in [0, 20]", "always exp(-0.2*x)*sin(3*x) <= {}", "0.90258", "0.902578"
    ),
    "small angle": OpenLoop(
        "input x in [-0.5, 0.5]",
        "always abs(sin(x) - (x - x^3/6)) <= {}",
        "0.0002589",
        "0.0002588",
    ),
    "tiny notch": OpenLoop(
        "input x in [1e-300, 1]", "always abs(log(x) + 400) + 1 >= {}", "0.999999", "1.000001"
    ),
    "wide range": OpenLoop(
        "input x in [-1e150, 1e150]", "always atan(x)/(1 + x^2) <= {}", "0.41195", "0.41194"
    ),
    "camel": OpenLoop(
        "input x in [-3, 3]\ninput y in [-2, 2]",
        "always (4 - 2.1*x^2 + x^4/3)*x^2 + x*y + (4*y^2 - 4)*y^2 >= {}",
        "-1.03163",
        "-1.03162",
    ),
    "disc": OpenLoop(
        "input x in [-2, 2]\ninput y in [-2, 2]\nassume x^2 + y^2 <= 1",
        "always sin(x) + sin(y) <= {}",
        "1.29928",
        "1.29927",
    ),
    "guarded division": OpenLoop(
        "input x in [-9, 9]\nassume abs(x) >= 0.1", "always sin(x)/x <= {}", "0.99834", "0.99833"
    ),
    "slew rate": OpenLoop(
        "input x in [-3, 3]\nassume abs(x - prev(x)) <= 0.1\naction u\npolicy { u = tanh(2*x) }",
        "always abs(u - prev(u)) <= {}",
        "0.1994",
        "0.1993",
    ),
    "two steps": OpenLoop(
        "input x in [-3, 3]\nassume abs(x - prev(x)) <= 0.1\naction u\npolicy { u = sin(x) }",
        "always u - prev(u, 2) <= {}",
        "0.2",
        "0.1996",
    ),
    "soft start": OpenLoop(
        "param gain in [1, 2]\ninput e in [-1, 1]",
        "always gain*tanh(e)*t*exp(-t/50) <= {} for 1000 steps",
        "28.018",
        "28.017",
    ),
    "switched steering": OpenLoop(
        "input v in [1, 30]\ninput e in [-2, 2]\ninput heading in [-0.5, 0.5]\naction steer\n"
        "policy { steer = if v < 10 then 0.2*heading + atan(0.5*e/v) else atan(e/v)*10/v }",
        "always abs(v^2*tan(steer)) <= {}",
        "20.24",
        "20.23",
    ),
    "three-link arm": OpenLoop(
        "input q[3] in [-2, 2]",
        "always sin(q[0])*cos(q[1]) + 0.8*sin(q[0] + q[1])*cos(q[2]) + 0.5*cos(sum(q)) <= {}",
        "2.0075",
        "2.007",
    ),
    "network": OpenLoop(
        "input x[4] in [-1, 1]\naction u\npolicy {\n"
        "let h = tanh([[1, -2, 0.5, 1], [2, 1, -1, 0.5], [-1, 1, 2, 1], [1, 1, 1, -2]] @ x)\n"
        "u = h[0]*h[1] - 0.5*h[2] + 0.7*h[3] }",
        "always u <= {}",
        "1.897",
        "1.896",
    ),
    "five inputs on a ball": OpenLoop(
        "input x[5] in [-1, 1]\nassume sum(x*x) <= 1",
        "always sum(tanh(x)) <= {}",
        "2.11",
        "2.09",
    ),
    "six inputs": OpenLoop(
        "input x[6] in [0, 2]",
        "always sum(x*exp(-x)) + 0.1*cos(x[0] - x[5]) <= {}",
        "2.33",
        "2.3072",
    ),
}


def main() -> None:
    for name, loop in OPEN_LOOPS.items():
        for bound, expected in ((loop.true_bound, "proved"), (loop.false_bound, "refuted")):
            spec = progverify.parse_spec(f"{loop.plant}\nproperty p: {loop.claim.format(bound)}")
            (result,) = progverify.verify(spec, timeout=20)
            remark = "" if result.verdict == expected else f" (expected {expected})"
            print(f"{name:24}{result.verdict:9}{result.seconds:6.2f} s  {result.method}{remark}")


if __name__ == "__main__":
    main()
