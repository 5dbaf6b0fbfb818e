"""The time to synthesize and prove a controller for a feedback loop, with default options.

    python benchmarks/loop_synthesis.py [--seeds N] [LOOP...]

A loop is chosen by any part of its name. With a reward, the search would use its whole timeout, so
the time is that of the first proof.
"""

import argparse
import math
import statistics
from typing import NamedTuple

from common import print_table

import progverify

SERVO = """
state x in [-0.5, 0.5]
state v in [-0.5, 0.5]
input gust in [-0.05, 0.05]
action u in [-1, 1]
step { x' = x + 0.1*v; v' = v + 0.1*(u + gust) }
"""
# Of 20,000 uniform samples of the three gains, 2 meet the requirements.
MOTOR = """
const dt = 0.01
const A = [[0.9744, 0.2238], [-0.0448, 0.8133]]
const B = [0.0232, 0.1809]
const E = [-0.9881, 0.0232]
state x[2] = 0
state queued[2] = 0
input load in [-0.005, 0.005]
input noise in [-0.02, 0.02]
sensor speed = x[0] + noise
action volts in [-12, 12]
step { queued' = [volts, queued[0]]; x' = A @ x + B*queued[1] + E*load }
policy {
  let error = 10 - speed
  memory integral = 0
  integral' = integral + dt*error
  volts = ??[0, 2]*error + ??[0, 10]*integral' - ??[0, 0.1]*(speed - prev(speed)) / dt
}
property overshoot: always x[0] <= 10.3
property settles: eventually always abs(x[0] - 10) <= 0.15 within 40 steps
property rate: always abs(volts - prev(volts)) <= 0.45
"""
DELAYED_SERVO = """
state x in [-0.5, 0.5]
state v in [-0.3, 0.3]
state queued[3] = 0
input gust in [-0.05, 0.05]
input noise in [-0.002, 0.002]
sensor position = x + noise
action u in [-1, 1]
step { queued' = [u, queued[0], queued[1]]; x' = x + 0.1*v; v' = v + 0.1*(queued[2] + gust) }
property safe: always abs(x) <= 0.9
"""
CART_POLE = """
state x in [-0.2, 0.2]
state v in [-0.1, 0.1]
state theta in [-0.05, 0.05]
state omega in [-0.05, 0.05]
input push in [-0.1, 0.1]
action force in [-5, 5]
step {
  x' = x + 0.02*v
  v' = v + 0.02*(force + push - 0.7*sin(theta))
  theta' = theta + 0.02*omega
  omega' = omega + 0.02*(15.8*sin(theta) - 1.46*(force + push)*cos(theta))
}
property safe: always abs(x) <= 0.8 and abs(theta) <= 0.15
"""
THREE_MASSES = """
const K = [[-2, 1, 0], [1, -2, 1], [0, 1, -1]]
state x[3] in [-0.2, 0.2]
state v[3] in [-0.1, 0.1]
input w in [-0.02, 0.02]
action u in [-1, 1]
step { v' = v + 0.1*(K @ x + [u, 0, w]); x' = x + 0.1*v' }
property safe: always max(abs(x)) <= 0.6
"""
TRIPLE_INTEGRATOR = """
state x in [-0.3, 0.3]
state v in [-0.2, 0.2]
state a in [-0.1, 0.1]
input w in [-0.03, 0.03]
action u in [-1, 1]
step { x' = x + 0.1*v; v' = v + 0.1*a; a' = a + 0.1*(u + w) }
property safe: always abs(x) <= 0.7
property settles: eventually always abs(x) <= 0.05 within 100 steps
"""
TWO_TANKS = """
state h1 in [0.3, 0.5]
state h2 in [0.2, 0.4]
input d in [-0.01, 0.01]
action q in [0, 1]
step { h1' = h1 + 0.2*(q + d - 0.5*sqrt(h1)); h2' = h2 + 0.1*(sqrt(h1) - sqrt(h2)) }
property level: always h1 <= 0.9
property settles: eventually always abs(h2 - 0.5) <= 0.02 within 60 steps
"""
PLANAR_QUADROTOR = """
state position[2] in [-0.3, 0.3]
state velocity[2] in [-0.1, 0.1]
state phi in [-0.05, 0.05]
state omega in [-0.05, 0.05]
input wind in [-0.05, 0.05]
action thrust in [6, 14]
action torque in [-4, 4]
step {
  position' = position + 0.05*velocity
  velocity' = velocity + 0.05*[wind - thrust*sin(phi), thrust*cos(phi) - 9.8]
  phi' = phi + 0.05*omega
  omega' = omega + 0.05*torque
}
property safe: always abs(position[0]) <= 0.7 and abs(position[1]) <= 0.5
"""


class Loop(NamedTuple):
    text: str
    timeout: float = 60.0


LOOPS = {
    "servo": Loop(SERVO + "property safe: always abs(x) <= 1"),
    "PID sketch for a DC motor": Loop(MOTOR),
    "servo with delay, one noisy sensor": Loop(DELAYED_SERVO),
    "triple integrator, settling": Loop(TRIPLE_INTEGRATOR),
    "two tanks, settling": Loop(TWO_TANKS),
    "cart-pole": Loop(CART_POLE),
    "cart-pole with a reward": Loop(
        CART_POLE + "reward -x'^2 - 10*theta'^2 - 0.01*force^2\nhorizon 300", timeout=10
    ),
    "three masses": Loop(THREE_MASSES),
    "planar quadrotor": Loop(PLANAR_QUADROTOR),
}


def measure_time_to_proof(result, has_reward):
    if not result.certified:
        return math.inf
    proof_times = [point.seconds for point in result.curve if point.proved_return is not None]
    return proof_times[0] if has_reward and proof_times else result.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    rows = []
    for name, loop in LOOPS.items():
        if arguments.names and not any(part in name for part in arguments.names):
            continue
        spec = progverify.parse_spec(loop.text)
        results = [
            progverify.synthesize(spec, timeout=loop.timeout, seed=seed)
            for seed in range(arguments.seeds)
        ]
        seconds = [measure_time_to_proof(result, "reward" in loop.text) for result in results]
        certified_text = f"{sum(result.certified for result in results)} of {len(results)}"
        candidate_count = statistics.median(result.candidates for result in results)
        rows.append(
            [name, certified_text, statistics.median(seconds), max(seconds), round(candidate_count)]
        )
    print_table(
        "Feedback loops", ["loop", "certified", "median, s", "worst, s", "candidates"], rows
    )


if __name__ == "__main__":
    main()
