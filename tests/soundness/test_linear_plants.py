"""On random closed loops, no proof is contradicted by simulation."""

import random

import pytest

import progverify


def generate_closed_loop_spec(rng):
    def sample_number(low, high):
        return round(rng.uniform(low, high), 2)

    def sample_leaf():
        linear = (
            f"{sample_number(-1.5, 0)}*p + {sample_number(-1.5, 0)}*v + {sample_number(-0.1, 0.1)}"
        )
        pid = (
            f"PID(p, 0, {sample_number(0, 1)}, {sample_number(0, 0.05)}, {sample_number(0, 3)}) - v"
        )
        return rng.choice([linear, linear, pid, f"{linear} - 0.1*prev(v, 2)"])

    guard = rng.choice(
        [f"p > {sample_number(-0.3, 0.3)}", f"abs(v) < {sample_number(0, 0.5)}", "p < v"]
    )
    policy = rng.choice([sample_leaf(), f"if {guard} then {sample_leaf()} else {sample_leaf()}"])
    return f"""
        state x in [{sample_number(-1, 0)}, {sample_number(0, 1)}]
        state v in [-0.2, {sample_number(0, 0.4)}]
        input push in [{sample_number(-0.05, 0)}, {sample_number(0, 0.05)}]
        sensor p = x + {rng.choice([0, 0.1])}*push
        sensor v
        action u in [{sample_number(-2, -0.3)}, {sample_number(0.3, 2)}]
        step {{
          x' = x + 0.2*v
          v' = {sample_number(0.8, 1)}*v + 0.2*(u + push)
        }}
        policy {{ {policy} }}
    """


def simulate_peak_magnitude(spec, name, horizon, seeds):
    runs = [
        progverify.run(spec, episodes=1, horizon=horizon, trace=True, seed=seed) for seed in seeds
    ]
    return max(abs(step[name]) for run in runs for step in run.steps)


@pytest.mark.parametrize("seed", range(8))
def test_threshold_below_a_simulated_value_is_refuted(decide, seed):
    rng = random.Random(seed)
    text, name = generate_closed_loop_spec(rng), rng.choice("xvu")
    horizon, bound = rng.choice([(200, ""), (15, " for 15 steps")])
    peak = simulate_peak_magnitude(progverify.parse_spec(text), name, horizon, range(40))
    property_text = f"always abs({name}) <= {peak * (1 - 1e-9)!r}{bound}"
    assert decide(text, property_text).verdict == "refuted"


def test_proved_bound_holds_in_simulations_with_new_seeds(decide):
    proved_count = 0
    for seed in range(100, 108):
        text = generate_closed_loop_spec(random.Random(seed))
        spec = progverify.parse_spec(text)
        limit = 1.4 * simulate_peak_magnitude(spec, "x", 100, range(20))
        if decide(text, f"always abs(x) <= {limit!r}", timeout=4):
            proved_count += 1
            assert simulate_peak_magnitude(spec, "x", 500, range(20, 80)) <= limit
    assert proved_count >= 2
