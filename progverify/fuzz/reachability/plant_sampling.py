"""Random `PlantCase`s: nonlinear plants with two states, under smooth and switching policies."""

from random import Random

from progverify.fuzz.reachability.plant_law import MAX_LIMIT, PlantCase

_SUMMANDS = (
    *("{}", "{}", "{}*{}", "{}^2", "{}^3", "sin(2*{})", "cos({} + {})", "tanh({})", "atan(3*{})"),
    *("exp({})", "log(3 + {}^2)", "sqrt(2 + {}^2)", "tan({} / 3)", "{} / (2 + {}^2)", "prev({})"),
    *("abs({})", "max({}, {})", "(if {} > 0 then {} else 1)", "sigmoid({})"),
)
_POLICIES = (
    "u = {a}",
    "u = {a}*s + {b}*sin(s)",
    "u = if s > {threshold} then {a} - sin(s) else {b}*s",
    "u = if s < {threshold} then {a} else if s < {threshold} + 0.05 then {b} else 0",
    "u = sign(s - {threshold}) + round(8*s) / 8",
    "memory total = 0\nu = {a}*s - total\ntotal' = clip(total + s, -0.5, 0.5)",
    "memory is_up = true\nu = if is_up then -1 else 1\n"
    "is_up' = s > {threshold} - (if is_up then 0.1 else 0)",
    "u = [{b}, -1, {a}] @ {activation}([[{a}, 1], [-2, {b}], [1, -1]] @ [s, prev(s)] + {a})",
)


def _sample_number(rng: Random) -> str:
    return f"({rng.uniform(-1, 1):.2f})"


def _sample_derivative(rng: Random) -> str:
    return " + ".join(
        f"{_sample_number(rng)}*{template.format(*rng.choices('xxyysk', k=2))}"
        for template in rng.sample(_SUMMANDS, rng.randint(1, 3))
    )


def _sample_case(rng: Random, dynamics: str, step_count: int, max_forks: int) -> PlantCase:
    radius = rng.choice([0.0, 1e-6, 0.01, 0.1, 0.3])
    # A power of two is the same number in the spec as in float64.
    disturbance = rng.choice([0.0, 2.0**-8, 2.0**-4]) if radius > 1e-3 else 0.0
    centers = {name: rng.uniform(-0.7, 0.7) for name in "xyk"}
    cell = {name: (center - radius, center + radius) for name, center in centers.items()}
    # A rotation gives x maxima between steps.
    rotation = rng.choice([0, 0, 3])
    derivatives = (
        f"{_sample_derivative(rng)} + {rotation}*y + w",
        f"{_sample_derivative(rng)} - {rotation}*x + u",
    )
    spec = f"""\
param limit in [-{MAX_LIMIT}, {MAX_LIMIT}]
param k in [-2, 2]
state x in [-2, 2]
state y in [-2, 2]
input w in [-{disturbance}, {disturbance}]
sensor s = y - x
action u in [-1, 1]
{dynamics.format(*derivatives)}
property holds: always x <= limit for {step_count} steps
"""
    policy = rng.choice(_POLICIES).format(
        a=_sample_number(rng),
        b=_sample_number(rng),
        threshold=f"({centers['y'] - centers['x'] + rng.uniform(-radius, radius):.9f})",
        activation=rng.choice(["relu", "tanh", "sigmoid"]),
    )
    cell["w"] = -disturbance, disturbance
    return PlantCase(spec, policy, cell, rng.choice([4, 12, 100]), max_forks, rng.getrandbits(32))


def _sample_flow(rng: Random) -> str:
    return f"flow {rng.choice([0.02, 0.1, 0.3, 0.7])} {{{{ der(x) = {{}}; der(y) = {{}} }}}}"


def sample_flow_case(rng: Random) -> PlantCase:
    """One or two periods of a flow, without forks."""
    return _sample_case(rng, _sample_flow(rng), rng.randint(1, 2), 0)


def sample_flowpipe_case(rng: Random) -> PlantCase:
    """Several steps with forks, mostly in discrete time."""
    max_forks = rng.choice([2, 8, 32])
    if rng.random() < 0.2:
        return _sample_case(rng, _sample_flow(rng), 3, max_forks)
    return _sample_case(rng, "step {{ x' = x + ({}) / 5; y' = y + ({}) / 5 }}", 8, max_forks)
