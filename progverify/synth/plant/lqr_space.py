"""Affine controllers from the linear-quadratic regulator (LQR), as a function of its weights.

Any weights stabilize the linearized plant, so a search over them wastes few candidates. The state
feedback is converted to feedback on the sensors and their history by least squares.
"""

import numpy as np

from progverify.domains.intervals import Array
from progverify.syntax import nodes
from progverify.synth.plant.design_spaces import DesignSpace
from progverify.synth.plant.expression_generator import sum_terms
from progverify.synth.plant.linear_model import LinearModel
from progverify.synth.plant.lqr import solve_lqr
from progverify.transforms.holes import ValuedHole, build_numeral

_MAX_HISTORY_DEPTH = 4
# The standard deviations of the natural logarithms of the weights.
_STATE_WEIGHT_STD, _ACTION_WEIGHT_STD = 1.5, 2.0
# The runs of the linear loop on which the gains are fitted and the actions are measured.
_RUN_COUNT, _RUN_STEPS = 32, 40
# The penalties for each unit of log saturation, and of log time constant. Proofs of saturated loops
# lose precision, and those of slow loops need many steps.
_SATURATION_PENALTY, _TIME_CONSTANT_PENALTY = 0.7, 0.15


def compute_history_depths(model: LinearModel) -> range:
    """Return the history depths worth trying: up to one more than observing the state needs."""
    rows, state_count = model.sensor_matrix, len(model.state_matrix)
    for depth in range(_MAX_HISTORY_DEPTH):
        if np.linalg.matrix_rank(rows, rtol=1e-7) == state_count:
            return range(depth + 2 if depth else 1)
        rows = np.vstack([model.sensor_matrix, rows @ model.state_matrix])
    return range(_MAX_HISTORY_DEPTH + 1)


def _find_driven_states(model: LinearModel) -> Array:
    """Return whether each state depends on an action, after any number of steps."""
    is_driven = model.action_matrix.any(1)
    for _ in model.state_matrix:
        is_driven |= model.state_matrix[:, is_driven].any(1)
    return is_driven


def _build_features(sensor_names: list[str], depth: int) -> list[nodes.Expr]:
    """Return each sensor, and then its changes over 1 to `depth` steps."""
    sensors = [nodes.Name(name) for name in sensor_names]
    delayed = [
        (sensor, nodes.Call("prev", (sensor, build_numeral(delay)) if delay > 1 else (sensor,)))
        for delay in range(1, depth + 1)
        for sensor in sensors
    ]
    return [*sensors, *(nodes.Chain(pair, ("-",)) for pair in delayed)]


class LqrSpace(DesignSpace):
    """A point has the log weights of the states and the actions, and then the setpoint.

    The setpoint has a coordinate for each direction in which the equilibrium can move, and a slope
    in that direction for each reference: a sensor that no action affects. The methods raise
    `LinAlgError` if the plant is not stabilizable.
    """

    def __init__(
        self, model: LinearModel, sensor_names: list[str], action_names: list[str], depth: int
    ) -> None:
        self._model, self._depth = model, depth
        state_count, action_count = model.action_matrix.shape
        self._weight_stds = np.repeat(
            [_STATE_WEIGHT_STD, _ACTION_WEIGHT_STD], [state_count, action_count]
        )
        is_driven = _find_driven_states(model)
        equilibrium_conditions = np.vstack(
            [
                np.hstack([model.state_matrix - np.eye(state_count), model.action_matrix]),
                np.eye(state_count, state_count + action_count)[~is_driven],
            ]
        )
        self._setpoint_directions = np.linalg.svd(equilibrium_conditions)[2][state_count:]
        self._references = np.flatnonzero(
            ~model.sensor_matrix[:, is_driven].any(1) & (model.reading_scales > 0)
        )
        self.dimension = state_count + action_count * (2 + len(self._references))
        rng = np.random.default_rng(0)
        self._starts = rng.choice((-1.0, 1.0), (_RUN_COUNT, state_count))
        self._inputs = rng.uniform(-1, 1, (_RUN_STEPS, _RUN_COUNT, model.input_matrix.shape[1]))
        features = _build_features(sensor_names, depth)
        reading_scales = np.tile(model.reading_scales, depth + 1)
        assignments = []
        for name, scale in zip(action_names, model.action_scales.tolist(), strict=True):
            terms: list[nodes.Expr] = [
                nodes.Chain(
                    (ValuedHole(scale=scale / (reading_scale or 1.0) or 1.0), feature), ("*",)
                )
                for feature, reading_scale in zip(features, reading_scales.tolist(), strict=True)
            ]
            offset = ValuedHole(scale=scale or 1.0)
            assignments.append(nodes.Assignment(name, sum_terms([*terms, offset])))
        self.tree = nodes.Controller(tuple(assignments))

    def sample_points(self, count: int, rng: np.random.Generator) -> Array:
        """Half of the points keep the setpoint at the model's equilibrium."""
        points = super().sample_points(count, rng)
        weight_count = len(self._weight_stds)
        points[::2, weight_count : weight_count + len(self._setpoint_directions)] = 0
        return points

    def compute_designs(self, points: Array) -> tuple[Array, Array]:
        model, state_count = self._model, len(self._model.state_matrix)
        log_weights, setpoints = np.split(points, [len(self._weight_stds)], axis=1)
        weights = np.exp(np.clip(log_weights * self._weight_stds, -12, 12))
        state_gains, spectral_radii = solve_lqr(model, weights[:, None] * np.eye(weights.shape[1]))
        with np.errstate(all="ignore"):
            closed_loops = model.state_matrix + model.action_matrix @ state_gains
            gains, peak_actions = self._fit_sensor_gains(state_gains, closed_loops)
        sensor_gains = gains[..., : len(model.sensor_matrix)]
        setpoints = setpoints.reshape(len(points), 1 + len(self._references), -1)
        shifts = np.sinh(np.clip(2 * setpoints, -20, 20)) / 4 @ self._setpoint_directions
        # The constant action that moves the closed loop's equilibrium by each of `shifts`.
        feedforward = shifts[..., state_count:] * model.action_scales
        feedforward -= shifts[..., :state_count] @ model.sensor_matrix.T @ sensor_gains.mT
        sensor_gains[..., self._references] += (
            feedforward[:, 1:].mT / model.reading_scales[self._references]
        )
        offsets = model.equilibrium_actions - sensor_gains @ model.equilibrium_readings
        offsets += feedforward[:, 0]
        penalties = _SATURATION_PENALTY * np.log(np.maximum(peak_actions, 1))
        penalties -= _TIME_CONSTANT_PENALTY * np.log(np.maximum(1 - spectral_radii, 1e-6))
        return np.concatenate([gains, offsets[..., None]], 2).reshape(len(points), -1), penalties

    def _fit_sensor_gains(self, state_gains: Array, closed_loops: Array) -> tuple[Array, Array]:
        """Return the gains on the features, and the largest scaled action of each design."""
        model, depth = self._model, self._depth
        runs = [np.broadcast_to(self._starts, (len(state_gains), *self._starts.shape))]
        for inputs in self._inputs[:-1]:
            runs.append(runs[-1] @ closed_loops.mT + inputs @ model.input_matrix.T)
        # The axes are the design, the step, the run and the state.
        states = np.stack(runs, 1)
        actions = states @ state_gains.mT[:, None]
        readings = states @ model.sensor_matrix.T + self._inputs @ model.noise_matrix.T
        current = readings[:, depth:]
        changes = [current - readings[:, depth - delay : -delay] for delay in range(1, depth + 1)]
        features = np.concatenate([current, *changes], 3)
        features = features.reshape(len(states), -1, features.shape[3])
        targets = actions[:, depth:].reshape(len(states), -1, actions.shape[3])
        norms = np.linalg.norm(features, axis=1, keepdims=True)
        features = features / (norms := np.where(norms > 0, norms, 1.0))
        inverses = np.linalg.pinv(features.mT @ features, rtol=1e-10, hermitian=True)
        gains = (inverses @ features.mT @ targets).mT / norms
        return gains * model.action_scales[:, None], abs(actions).max((1, 2, 3))
