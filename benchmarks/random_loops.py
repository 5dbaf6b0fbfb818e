"""Seeded random stable control loops, and their worst runs. It uses no code of progverify.

    benchmarks/random_loops.py SEED [--linear]

prints one loop's spec. `queries.py` measures `maximum` on a hundred of them.
"""

import argparse
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, signal

FEATURES = ("saturation", "noise", "delay", "observer")
MAX_CLOSED_LOOP_RADIUS = 0.985
MAX_GAIN = 50
# A saturated loop counts as diverging if a run exceeds this multiple of its linear worst case.
DIVERGENCE_FACTOR = 5


@dataclass(frozen=True, eq=False)
class RandomLoop:
    """x' = A x + B u + w and y = C x + n. The controller reads y `delay` steps late.

    It applies u = -K y, or with an observer gain L, u = -K xh. The query is about x[output_index].
    """

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    K: np.ndarray
    L: np.ndarray | None
    delay: int
    start_radius: float
    process_noise: float
    sensor_noise: float
    action_limits: np.ndarray | None = None
    output_index: int = 0

    @property
    def features(self):
        flags = self.action_limits is not None, self.process_noise, self.delay, self.L is not None
        return [name for name, is_present in zip(FEATURES, flags, strict=True) if is_present]

    @property
    def output(self):
        return f"abs(x[{self.output_index}])"

    def format_spec(self, claim=None):
        """The spec's text. Its last line is `claim`, by default the query for the peak output."""
        (state_count, action_count), sensor_count = self.B.shape, len(self.C)
        matrices = {"A": self.A, "B": self.B, "C": self.C, "K": self.K, "L": self.L}
        lines = [f"const {name} = {m.tolist()}" for name, m in matrices.items() if m is not None]
        lines.append(f"state x[{state_count}] in [-{self.start_radius}, {self.start_radius}]")
        if is_noisy := self.process_noise > 0:
            lines.append(f"input w[{state_count}] in [-{self.process_noise}, {self.process_noise}]")
            lines.append(f"input n[{sensor_count}] in [-{self.sensor_noise}, {self.sensor_noise}]")
        limits = self.action_limits
        action_range = "" if limits is None else f" in [{(-limits).tolist()}, {limits.tolist()}]"
        reading = f"prev(y, {self.delay})" if self.delay else "y"
        statements = [f"u = -(K @ {reading})"]
        if self.L is not None:
            statements = [
                f"memory xh[{state_count}] = 0",
                "u = -(K @ xh)",
                f"xh' = A @ xh + B @ u + L @ ({reading} - C @ xh)",
            ]
        lines += [
            f"sensor y = C @ x{' + n' * is_noisy}",
            f"action u[{action_count}]{action_range}",
            f"step {{ x' = A @ x + B @ u{' + w' * is_noisy} }}",
            "policy {",
            *(f"  {statement}" for statement in statements),
            "}",
            claim or f"query peak: maximum {self.output}",
        ]
        return "\n".join(lines) + "\n"

    @cached_property
    def system(self):
        return AugmentedSystem(self)


class AugmentedSystem:
    """z' = F z + E d + G clip(H z + J d), from z = S s + D d. Every s and d is in [-1, 1].

    z is the plant's state, then the estimate, then the earlier readings. d is the noise.
    """

    def __init__(self, loop):
        (state_count, action_count), sensor_count = loop.B.shape, len(loop.C)
        estimate_count = 0 if loop.L is None else state_count
        history_offset = state_count + estimate_count
        size = history_offset + loop.delay * sensor_count
        # Each signal is a matrix that acts on (z, d).
        basis = np.eye(size + state_count + sensor_count)
        x, estimate, history, w, n = np.split(
            basis, [state_count, history_offset, size, size + state_count]
        )
        y = loop.C @ x + loop.sensor_noise * n
        readings = np.vstack([y, history])
        reading = readings[-sensor_count:]
        rows, action_rows = [loop.A @ x + loop.process_noise * w], [loop.B]
        if loop.L is not None:
            rows.append(loop.A @ estimate + loop.L @ (reading - loop.C @ estimate))
            action_rows.append(loop.B)
        self.F, self.E = np.hsplit(np.vstack([*rows, readings[:-sensor_count]]), [size])
        self.G = np.vstack([*action_rows, np.zeros((len(history), action_count))])
        self.H, self.J = np.hsplit(-loop.K @ (reading if loop.L is None else estimate), [size])
        # Before step 0, each reading equals that of step 0.
        start = np.vstack([x, 0 * estimate, *[y] * loop.delay])
        self.S, self.D = loop.start_radius * start[:, :state_count], start[:, size:]
        self.limits = math.inf if loop.action_limits is None else loop.action_limits
        self.radius = abs(np.linalg.eigvals(self.F + self.G @ self.H)).max()

    def compute_linear_peaks(self, rows):
        """The supremum of each of abs(`rows` @ z) over all steps and runs, without saturation."""
        transition, noise = self.F + self.G @ self.H, self.E + self.G @ self.J
        peaks = abs(rows @ self.S).sum(1) + abs(rows @ self.D).sum(1)
        later_noise = np.zeros(len(rows))
        while abs(rows).max() > 1e-14:
            response, rows = rows @ noise, rows @ transition
            first_step = abs(rows @ self.S).sum(1) + abs(rows @ self.D + response).sum(1)
            peaks = np.maximum(peaks, first_step + later_noise)
            later_noise += abs(response).sum(1)
        return peaks

    def simulate_runs(self, starts, noises):
        """Return the states, and which actions are unsaturated, by step and then by run."""
        z, states, masks = starts @ self.S.T + noises[0] @ self.D.T, [], []
        for noise in noises:
            command = z @ self.H.T + noise @ self.J.T
            states.append(z)
            masks.append(abs(command) < self.limits)
            action = np.clip(command, -self.limits, self.limits)
            z = z @ self.F.T + noise @ self.E.T + action @ self.G.T
        return np.array(states), masks

    def compute_gradients(self, masks, output_index, target_steps):
        """The gradients of each run's output at its target step, by the start and by the noise."""
        adjoint, noise_gradients = np.zeros((len(target_steps), len(self.F))), []
        for step in reversed(range(len(masks))):
            command_adjoint = adjoint @ self.G * masks[step]
            noise_gradients.append(adjoint @ self.E + command_adjoint @ self.J)
            adjoint = adjoint @ self.F + command_adjoint @ self.H
            adjoint[target_steps == step, output_index] += 1
        noise_gradients[-1] += adjoint @ self.D
        return adjoint @ self.S, np.array(noise_gradients[::-1])


def compute_exact_peak(loop):
    """The worst case of the output of a loop with no saturation."""
    assert loop.action_limits is None
    return loop.system.compute_linear_peaks(np.eye(len(loop.system.F))[[loop.output_index]])[0]


def search_best_run(loop):
    """The greatest output on any run that is found: among many short runs, and some long ones."""
    horizon = int(np.clip(math.log(1e-4) / math.log(loop.system.radius), 150, 500))
    return max(_maximize_output(loop, 24, 2_048, 8), _maximize_output(loop, horizon, 96, 12))


def _maximize_output(loop, horizon, run_count, iteration_count):
    """Conditional gradient ascent from `run_count` random runs of `horizon` steps.

    Each run maximizes the output at one step. The loop is odd, so one sign suffices.
    """
    system, rng = loop.system, np.random.default_rng(0)
    target_steps = np.geomspace(1, horizon - 1, run_count).astype(int)
    starts = rng.choice([-1.0, 1.0], (run_count, system.S.shape[1]))
    noises = np.tile(rng.choice([-1.0, 1.0], (run_count, system.E.shape[1])), (horizon, 1, 1))
    best_value = 0.0
    for iteration in range(iteration_count):
        states, masks = system.simulate_runs(starts, noises)
        outputs = states[:, :, loop.output_index]
        best_value = max(best_value, abs(outputs).max())
        if iteration >= iteration_count // 2:
            target_steps = outputs.argmax(0)
        gradients = system.compute_gradients(masks, loop.output_index, target_steps)
        starts, noises = (
            np.where(gradient == 0, values, np.sign(gradient))
            for gradient, values in zip(gradients, (starts, noises), strict=True)
        )
    return best_value


def _design_gain(A, B, rng):
    """A stabilizing gain, by LQR or, for one in three, by pole placement."""
    if rng.random() < 1 / 3:
        poles = np.linalg.eigvals(A)
        poles *= rng.uniform(0.92, 0.98) * np.minimum(1, 0.98 / abs(poles))
        return signal.place_poles(A, B, poles, rtol=-1, maxiter=1).gain_matrix
    weights = 10 ** rng.uniform(-1, 1) * np.eye(B.shape[1])
    cost = linalg.solve_discrete_are(A, B, np.eye(len(A)), weights)
    return np.linalg.solve(weights + B.T @ cost @ B, B.T @ cost @ A)


def _sample_linear_loop(rng, state_count, features):
    action_count, sensor_count = rng.integers(1, min(state_count // 2, 3) + 1, 2)
    period, radius = rng.uniform(0.05, 0.25), rng.uniform(0.9, 1.03)
    rates = rng.normal(size=(state_count, state_count + action_count))
    rates[:, :state_count] /= math.sqrt(state_count)
    shift = math.log(radius) / period - np.linalg.eigvals(rates[:, :state_count]).real.max()
    rates[:, :state_count] += shift * np.eye(state_count)
    # Zero-order hold.
    discrete = linalg.expm(period * np.pad(rates, ((0, action_count), (0, 0)))).round(6)
    A, B = np.hsplit(discrete[:state_count], [state_count])
    C, L = np.eye(state_count), None
    if "observer" in features:
        C = rng.normal(size=(sensor_count, state_count)).round(3)
        L = _design_gain(A.T, C.T, rng).T.round(6)
    process_noise, sensor_noise = (10 ** rng.uniform(-2.3, -1, 2)).round(4) * ("noise" in features)
    return RandomLoop(
        A,
        B,
        C,
        _design_gain(A, B, rng).round(6),
        L,
        delay=int(rng.integers(1, 4)) * ("delay" in features),
        start_radius=round(rng.uniform(0.1, 1), 2),
        process_noise=float(process_noise),
        sensor_noise=float(sensor_noise),
    )


def build_random_loop(seed, is_linear=False):
    """A stable loop of 2 to 12 plant states, with each of `FEATURES` at random, and at least one.

    With `is_linear` it has no saturation. An action's limit is 30 to 80% of the greatest command
    without saturation, and it changes the worst run. The output is a state that can exceed its
    initial range by a fifth.
    """
    rng = np.random.default_rng(seed)
    state_count, features = rng.integers(2, 13), []
    while not features:
        features = [name for name in FEATURES[is_linear:] if rng.random() < 0.5]
    while True:
        try:
            loop = _sample_linear_loop(rng, state_count, features)
        except ValueError:  # Pole placement rejects repeated poles.
            continue
        system = loop.system
        gains = [abs(gain).max() for gain in (loop.K, loop.L) if gain is not None]
        if system.radius > MAX_CLOSED_LOOP_RADIUS or max(gains) > MAX_GAIN:
            continue
        peaks = system.compute_linear_peaks(np.eye(state_count, len(system.F)))
        if not len(candidates := np.flatnonzero(peaks > 1.2 * loop.start_radius)):
            continue
        loop = replace(loop, output_index=int(rng.choice(candidates)))
        if "saturation" not in features:
            return loop
        limits = rng.uniform(0.3, 0.8) * system.compute_linear_peaks(system.H)
        loop = replace(loop, action_limits=np.maximum(limits.round(4), 1e-4))
        peak = peaks[loop.output_index]
        is_changed = abs(_maximize_output(loop, 150, 24, 6) / peak - 1) > 0.005
        # A bounded action keeps a stable plant bounded, so only an unstable one needs long runs.
        horizon = 1_500 if abs(np.linalg.eigvals(loop.A)).max() > 0.995 else 150
        if is_changed and _maximize_output(loop, horizon, 24, 4) < DIVERGENCE_FACTOR * peak:
            return loop


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seed", type=int)
    parser.add_argument("--linear", action="store_true", help="no saturation")
    arguments = parser.parse_args()
    print(build_random_loop(arguments.seed, arguments.linear).format_spec(), end="")
