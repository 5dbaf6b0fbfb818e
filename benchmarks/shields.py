"""Shields unsafe policies with default options, and proves each result again for ever.

    python benchmarks/shields.py [--seeds N] [--timeout SECONDS] [SPEC...]

Each SPEC has a policy and an `always` property. With no SPEC, the plants below are used.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import measure_call, print_table

import progverify
from progverify.syntax import nodes

SERVO = """
state x in [-0.5, 0.5]
state v in [-0.5, 0.5]
input gust in [-0.05, 0.05]
input noise in [-0.001, 0.001]
sensor position = x + noise
action u in [-1, 1]
step { x' = x + 0.1*v; v' = v + 0.1*(u + gust) }
policy {
  memory integral = 0
  integral' = integral + position
  u = -1.5*position - 0.2*integral' - 8*(position - prev(position))
}
property safe: always abs(x) <= 1
"""
PENDULUM = """
state theta in [-0.2, 0.2]
state omega in [-0.2, 0.2]
input gust in [-0.2, 0.2]
sensor theta
sensor omega
action u in [-8, 8]
flow 0.05 { der(theta) = omega; der(omega) = 10*sin(theta) + u + gust }
property safe: always abs(theta) <= 0.5
"""
COUPLED_MASSES = """
const A = [[1, 0.1, 0, 0], [0.02, 1, 0.03, 0], [0, 0, 1, 0.1], [0.01, 0, -0.02, 1]]
const B = [[0, 0], [0.1, 0.02], [0, 0], [-0.03, 0.1]]
state x[4] in [-0.2, 0.2]
input w[4] in [-0.002, 0.002]
sensor x
action u[2] in [-2, 2]
step { x' = A @ x + B @ u + w }
policy { u = [[-1, -0.05, 0, 0], [0, 0, -1, -0.02]] @ x }
property safe: always max(abs(x)) <= 1
"""
THRUSTERS = """
state x in [-0.1, 0.1]
state v in [-0.1, 0.1]
action thrust: {off, back, forward}
step {
  x' = x + 0.05*v
  v' = v + 0.05*(x + (if thrust == back then -2 else if thrust == forward then 2 else 0))
}
policy { thrust = if x > 0.1 then back else if x < -0.1 then forward else off }
property safe: always abs(x) <= 1
"""
THERMOSTAT = """
state temperature in [19.5, 20.5]
input outside in [0, 10]
sensor temperature
action heat: bool
step { temperature' = temperature + 0.01*(outside - temperature) + (if heat then 0.4 else 0) }
policy {
  memory was_on = false
  heat = temperature < 17.5 or (was_on and temperature < 21)
  was_on' = heat
}
property safe: always 18 <= temperature <= 22
"""
NETWORK_WIDTH = 64


def build_network_policy():
    """A tanh network, fitted near the origin to a feedback whose gain saturates too early."""
    rng = np.random.default_rng(0)
    first = rng.normal(0, 2, (NETWORK_WIDTH, 2)).round(3)
    second = rng.normal(0, NETWORK_WIDTH**-0.5, (NETWORK_WIDTH, NETWORK_WIDTH)).round(3)
    states = rng.uniform(-0.5, 0.5, (2_000, 2))
    hidden = np.tanh(np.tanh(states @ first.T) @ second.T)
    last = np.linalg.lstsq(hidden, -2.2 * np.tanh(states @ [9, 1.5]), rcond=1e-3)[0].round(3)
    return f"""policy {{
        let hidden = tanh({second.tolist()} @ tanh({first.tolist()} @ [theta, omega]))
        u = {last.tolist()} @ hidden
    }}"""


def load_specs(paths):
    if not paths:
        texts = {
            "servo, windup": SERVO,
            "pendulum, network": PENDULUM + build_network_policy(),
            "two actions": COUPLED_MASSES,
            "three values": THRUSTERS,
            "thermostat": THERMOSTAT,
        }
        return {name: progverify.parse_spec(text) for name, text in texts.items()}
    return {path.stem: progverify.load_spec(path) for path in paths}


def remove_step_bounds(spec):
    lines = (
        replace(line, bound=None) if isinstance(line, nodes.Property) else line
        for line in spec.lines
    )
    return replace(spec, lines=tuple(lines))


def measure_shield(spec, seed, timeout):
    before = progverify.verify(spec, timeout=30)[0].verdict
    seconds, result = measure_call(
        progverify.synthesize, spec, shield=spec.own_policy(), seed=seed, timeout=timeout
    )
    (proof, *_) = progverify.verify(remove_step_bounds(spec), result.policy)
    agreement = "none" if result.agreement is None else f"{result.agreement:.1%}"
    mean_return = "" if result.mean_return is None else result.mean_return
    return [before, seconds, agreement, mean_return, proof.verdict, proof.seconds, proof.method]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=60)
    arguments = parser.parse_args()
    rows = [
        [name, seed, *measure_shield(spec, seed, arguments.timeout)]
        for name, spec in load_specs(arguments.specs).items()
        for seed in range(arguments.seeds)
    ]
    headings = ["seed", "alone", "seconds", "agreement", "return", "for ever", "seconds", "method"]
    print_table("Shields", ["policy", *headings], rows)
