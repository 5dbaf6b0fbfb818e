"""Linearizes a plant at an equilibrium, by finite differences."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from progverify.domains.floats import FLOAT64
from progverify.domains.intervals import Array
from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.reference.expressions import EvaluationError
from progverify.reference.plant.run import PlantRun
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import PlantProblem, SymbolKind

# A Riccati equation is solved for each candidate, in time cubic in the number of states.
_MAX_STATE_COUNT = 24
_DIFFERENCE_STEP, _MAX_NEWTON_STEPS, _EQUILIBRIUM_TOLERANCE = 1e-5, 8, 1e-9


@dataclass(frozen=True)
class LinearModel:
    """x' = A x + B u + E w and y = C x + D u + F w, for deviations from an equilibrium.

    The states x, the actions u and the inputs w are divided by their scales. The sensors y are not.
    """

    state_matrix: Array
    action_matrix: Array
    input_matrix: Array
    sensor_matrix: Array
    feedthrough_matrix: Array
    noise_matrix: Array
    # How far each reading varies over the initial set, the params and the inputs.
    reading_scales: Array
    action_scales: Array
    equilibrium_actions: Array
    equilibrium_readings: Array


class _OpenLoopStep:
    """One step of a plant, as a function of its real states, actions, inputs and params."""

    def __init__(self, problem: PlantProblem, sensor_names: list[str]) -> None:
        self._problem = problem
        self.states = [
            symbol for symbol in problem.get_symbols(SymbolKind.STATE) if symbol.type == REAL
        ]
        self.inputs = [choice.symbol for choice in problem.inputs if choice.symbol.type == REAL]
        params = [
            choice.symbol
            for choice in problem.start_choices
            if (choice.symbol.kind, choice.symbol.type) == (SymbolKind.PARAM, REAL)
        ]
        actions = [action.symbol for action in problem.actions]
        self._variables = [*self.states, *actions, *self.inputs, *params]
        sensors = {symbol.name: symbol for symbol in problem.observed_symbols}
        self._sensors = [sensors[name] for name in sensor_names]
        choices = [*problem.start_choices, *problem.inputs]
        bounds = {choice.symbol: compute_sampling_bounds(choice) for choice in choices}
        self._nominal_choices = {
            symbol.name: low / 2 + high / 2 if symbol.type == REAL else int(low)
            for symbol, (low, high) in bounds.items()
        }
        start = PlantRun(problem, self._nominal_choices, FLOAT64).frames[0]
        bounds |= {action.symbol: action.limits or (-1.0, 1.0) for action in problem.actions}
        lows, highs = np.array(
            [bounds.get(symbol) or [start.get(symbol, 0.0)] * 2 for symbol in self._variables],
            float,
        ).T
        self.center, self.scales = lows / 2 + highs / 2, highs / 2 - lows / 2
        # A state with one initial value is assumed to vary as much as the others.
        state_scales = self.scales[: len(self.states)]
        state_scales[state_scales == 0] = state_scales.max(initial=0.0) or 1.0

    def evaluate_step(self, point: Array) -> Array:
        """Return the next states, followed by the readings of the sensors."""
        run = PlantRun(self._problem, self._nominal_choices, FLOAT64)
        run.set_inputs(self._nominal_choices)
        frame = run.frames[0]
        frame.update(zip(self._variables, point.tolist(), strict=True))
        run.read_sensors()
        run.advance_step()
        next_states = [run.frames[1][symbol] for symbol in self.states]
        return np.array([*next_states, *(frame[symbol] for symbol in self._sensors)], float)


def linearize_plant(problem: PlantProblem, sensor_names: list[str]) -> LinearModel | None:
    """Linearize at the equilibrium nearest to the center of the initial set and the action ranges.

    Returns None unless real actions drive real states that the sensors observe.
    """
    if any(action.symbol.type != REAL for action in problem.actions):
        return None
    try:
        step = _OpenLoopStep(problem, sensor_names)
        if not 0 < len(step.states) <= _MAX_STATE_COUNT:
            return None
        with np.errstate(over="raise", invalid="raise"):
            sizes = len(step.states), len(problem.actions), len(step.inputs)
            model = linearize_step(step.evaluate_step, step.center, step.scales, sizes)
    except EvaluationError, FloatingPointError, np.linalg.LinAlgError:
        return None
    return model if model.action_matrix.any() and model.sensor_matrix.any() else None


def compute_jacobian(
    function: Callable[[Array], Array], point: Array, scales: Array, difference_step: float
) -> Array:
    """Return the central differences of `function`, with respect to `point / scales`."""
    offsets = np.diag(scales * difference_step)
    differences = [function(point + offset) - function(point - offset) for offset in offsets]
    return np.transpose(differences) / (2 * difference_step)


def linearize_step(
    evaluate_step: Callable[[Array], Array],
    center: Array,
    scales: Array,
    sizes: tuple[int, int, int],
    *,
    difference_step: float = _DIFFERENCE_STEP,
    newton_weights: Array | float = 1.0,
) -> LinearModel:
    """Linearize at the equilibrium that the Gauss-Newton method finds from `center`.

    `evaluate_step` maps a point to the next states, followed by the readings. A point has the
    states, the actions and the inputs, whose counts are `sizes`, and then any params. Each Newton
    step changes the states and actions by the least norm, after division by `newton_weights`, so
    a weight of 0 fixes a variable. Where there is no equilibrium, the last iterate is used.
    Raises `FloatingPointError` if a next state or its derivative is not finite.
    """
    (state_count, action_count, input_count), point = sizes, center.copy()
    free_count, state_scales = state_count + action_count, scales[:state_count]
    for iteration in range(_MAX_NEWTON_STEPS + 1):
        values = evaluate_step(point)
        jacobian = compute_jacobian(evaluate_step, point, scales, difference_step)
        jacobian[:state_count] /= state_scales[:, None]
        residual = (values[:state_count] - point[:state_count]) / state_scales
        if not (np.isfinite(jacobian[:state_count]).all() and np.isfinite(residual).all()):
            raise FloatingPointError(f"`evaluate_step` is not finite near {point}")
        if abs(residual).max() < _EQUILIBRIUM_TOLERANCE or iteration == _MAX_NEWTON_STEPS:
            break
        slopes = jacobian[:state_count, :free_count] - np.eye(state_count, free_count)
        correction = np.linalg.lstsq(slopes * newton_weights, residual, rcond=1e-9)[0]
        point[:free_count] -= correction * newton_weights * scales[:free_count]
    dynamics, sensing = jacobian[:state_count], jacobian[state_count:]
    inputs = slice(free_count, free_count + input_count)
    return LinearModel(
        state_matrix=dynamics[:, :state_count],
        action_matrix=dynamics[:, state_count:free_count],
        input_matrix=dynamics[:, inputs],
        sensor_matrix=sensing[:, :state_count],
        feedthrough_matrix=sensing[:, state_count:free_count],
        noise_matrix=sensing[:, inputs],
        reading_scales=abs(sensing).sum(1),
        action_scales=scales[state_count:free_count],
        equilibrium_actions=point[state_count:free_count],
        equilibrium_readings=values[state_count:],
    )
