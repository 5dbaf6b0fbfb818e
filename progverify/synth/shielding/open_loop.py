"""Opens the loop for linearization: only the relevant states, with actions as real levels."""

from dataclasses import dataclass, replace

import numpy as np

from progverify.check.obligations import ObligationKind
from progverify.check.plant.clip_abstraction import build_abstract_obligation
from progverify.check.plant.flowpipe import compute_initial_box
from progverify.check.plant.reachability.engine import ReachSets
from progverify.check.plant.reachability.model import compile_reach_model, list_variables
from progverify.domains.exact import to_exact
from progverify.domains.intervals import Array
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term, collect_subterms
from progverify.syntax import nodes, typed
from progverify.syntax.typed import Action, Binding, Choice, PlantProblem, Symbol, SymbolKind
from progverify.synth.plant.linear_model import LinearModel, compute_jacobian, linearize_step
from progverify.synth.shielding.errors import NoShieldError
from progverify.synth.shielding.template import GuardedAction

# The fallback's gains are tuned by CMA-ES, which is too slow for more.
MAX_STATE_COUNT = 50
# A finite difference spans this fraction of a variable's scale, so that it crosses small steps.
_DIFFERENCE_FRACTION = 0.1
# In the search for an equilibrium, actions have this Newton weight, and states have 1.
_ACTION_NEWTON_WEIGHT = 100.0
_UNLIMITED_MAGNITUDE = 2.0**64
# Wider limits give no information about the typical value of an action.
_MAX_HALF_RANGE = 1e6


@dataclass(frozen=True)
class OpenLoopModel:
    """The actions of `linear_model` are `guarded_actions`, and its sensors are `sensor_names`."""

    linear_model: LinearModel
    guarded_actions: list[GuardedAction]
    sensor_names: list[str]
    # Each comparison in the properties changes its value where its row gives 1 or -1. There is a
    # column for each scaled state and then for each scaled action.
    constraint_slopes: Array


def _count_values(action: Action) -> int:
    """The number of values of a boolean or an enum, and 0 for a number."""
    return 0 if action.symbol.type.is_numeric else len(action.symbol.type.members or (False, True))


def _get_level_range(action: Action) -> tuple[float, float]:
    if not action.symbol.type.is_numeric:
        return -1.0, 1.0
    return action.limits or (-_UNLIMITED_MAGNITUDE, _UNLIMITED_MAGNITUDE)


def _open_loop(problem: PlantProblem, reading_limit: float) -> PlantObligation:
    """The obligation of the only property, with each action replaced by an unclipped input."""
    inputs, bindings = [], []
    for action in problem.actions:
        symbol = Symbol(f"input {action.symbol.name}", SymbolKind.INPUT, action.symbol.type)
        count = _count_values(action)
        bounds = (0, count - 1) if count else (-_UNLIMITED_MAGNITUDE, _UNLIMITED_MAGNITUDE)
        inputs.append(Choice(symbol, *map(to_exact, bounds)))
        read = typed.Read(symbol.type, nodes.Name(symbol.name), symbol)
        bindings.append(Binding(action.symbol, read))
    open_loop = replace(
        problem,
        inputs=(*problem.inputs, *inputs),
        actions=tuple(replace(action, limits=None) for action in problem.actions),
        policy=replace(problem.policy, bindings=(*problem.policy.bindings, *bindings)),
    )
    (prop,) = problem.properties
    return build_abstract_obligation(open_loop, prop, ObligationKind.PROPERTY, (), reading_limit)


def _select_sensors(obligation: PlantObligation) -> dict[str, Term]:
    """The numeric sensors that add no dynamics to those that the obligation depends on."""
    system, sensors = obligation.system, {}
    allowed_registers = {*obligation.state_terms, *system.params}
    for symbol in system.problem.observed_symbols:
        cone = system.compute_cone_of_influence([system.values[symbol]])
        if symbol.type.is_numeric and allowed_registers >= system.registers.keys() & set(cone):
            sensors[symbol.name] = system.values[symbol]
    return sensors


class _PlantSampler:
    """Evaluates the next states, sensors and comparisons at points, with centered inputs."""

    def __init__(self, obligation: PlantObligation, actions: list[Action]) -> None:
        system = obligation.system
        self.sensors = _select_sensors(obligation)
        variables = list_variables(obligation, list(self.sensors.values()))
        states = [term for term in variables if system.is_state_term(term) and term.sort == "real"]
        if len(states) > MAX_STATE_COUNT:
            raise NoShieldError(
                f"the properties depend on {len(states)} states, and the limit is {MAX_STATE_COUNT}"
            )
        atoms = [
            term
            for term in collect_subterms([obligation.violation])
            if term.operator in ("lt", "le")
        ]
        outputs = [*map(system.get_next_term, states), *self.sensors.values()]
        left_terms, right_terms = ([atom.arguments[side] for atom in atoms] for side in (0, 1))
        observed = list(dict.fromkeys([*variables, *outputs, *left_terms, *right_terms]))
        self._indices = [
            [observed.index(term) for term in terms] for terms in (outputs, left_terms, right_terms)
        ]
        self._sets = ReachSets(compile_reach_model(obligation, observed, is_checked=False), 0)
        self._sets.load_boxes(compute_initial_box(obligation, variables)[0][:, None], True)
        low, high = self._sets.observe_terms(max_width=0).bounds[:, 0, : len(variables)]
        is_real = np.array([term.sort == "real" for term in variables])
        self._nominal = np.where(is_real, (low + high) / 2, np.floor((low + high) / 2))
        self._state_columns = [variables.index(term) for term in states]
        columns = {term.value: index for index, term in enumerate(variables)}
        self._action_columns = [columns[f"input {action.symbol.name}"] for action in actions]
        self.start_center = self._nominal[self._state_columns]
        self.start_radius = (high - low)[self._state_columns] / 2
        self.is_dynamic = np.array([system.get_next_term(term) is not term for term in states])

    def evaluate_point(self, states: Array, actions: Array) -> Array:
        point = self._nominal.copy()
        point[self._state_columns], point[self._action_columns] = states, actions
        self._sets.load_boxes(np.array([[point], [point]]), is_first_step=False)
        values = self._sets.observe_terms(max_width=0).bounds[:, 0].mean(0)
        outputs, left, right = (values[indices] for indices in self._indices)
        return np.concatenate([outputs, right - left])


def _order_values(
    sampler: _PlantSampler, actions: list[Action], centers: Array, index: int
) -> Array:
    """Sort the values of discrete action `index` along the principal axis of their effects."""
    points = np.tile(centers, (_count_values(actions[index]), 1))
    points[:, index] = range(len(points))
    state_count = len(sampler.start_center)
    effects = np.array([sampler.evaluate_point(sampler.start_center, point) for point in points])
    effects = np.nan_to_num(effects[:, :state_count] - effects[0, :state_count], posinf=0, neginf=0)
    positions = effects @ np.linalg.svd(effects - effects.mean(0))[2][0]
    return np.argsort(positions if positions[-1] >= 0 else -positions, kind="stable")


@np.errstate(all="ignore")
def build_open_loop_model(problem: PlantProblem, reading_limit: float) -> OpenLoopModel:
    """`problem` has one property, and a policy whose readings must be within `reading_limit`."""
    obligation = _open_loop(problem, reading_limit)
    if obligation.system.clock in obligation.state_terms:
        raise NoShieldError("the plant depends on `t`, so it has no equilibrium to stabilize")
    input_names = {term.value for term in obligation.inputs}
    actions = [
        action
        for action in problem.actions
        if f"input {action.symbol.name}" in input_names and _count_values(action) != 1
    ]
    if not actions:
        raise NoShieldError("no action affects the properties")
    sampler = _PlantSampler(obligation, actions)
    if not sampler.is_dynamic.any():
        raise NoShieldError("the properties depend on no real state that a feedback could control")
    state_count = len(sampler.start_center)
    limits = np.array([_get_level_range(action) for action in actions], float)
    half_ranges = np.maximum(limits[:, 1] / 2 - limits[:, 0] / 2, 1e-9)
    centers = np.where(half_ranges < _MAX_HALF_RANGE, limits.mean(1), np.clip(0, *limits.T))
    guarded_actions = [
        GuardedAction(action, tuple(_order_values(sampler, actions, centers, index).tolist()))
        if _count_values(action)
        else GuardedAction(action)
        for index, action in enumerate(actions)
    ]

    def evaluate_levels(point: Array) -> Array:
        """The effect of a discrete or integer action is interpolated between two values."""
        states, levels = point[:state_count], point[state_count:]
        lowest, changes = levels.copy(), []
        for index, guarded in enumerate(guarded_actions):
            if guarded.order:
                lowest[index] = guarded.order[0]
                changes.append((index, guarded.order[-1], (levels[index] + 1) / 2))
            elif guarded.action.symbol.type == nodes.INT:
                lowest[index] = np.floor(levels[index])
                changes.append((index, lowest[index] + 1, levels[index] - lowest[index]))
        result = base = sampler.evaluate_point(states, lowest)
        for index, value, weight in changes:
            changed = np.where(np.arange(len(levels)) == index, value, lowest)
            result = result + weight * (sampler.evaluate_point(states, changed) - base)
        return result

    radius = np.where(sampler.start_radius > 1e-9, sampler.start_radius, 0.0)
    state_scales = np.where(radius > 0, radius, radius.max() or 1.0)
    point = np.concatenate([sampler.start_center, centers])
    scales = np.concatenate([state_scales, np.minimum(half_ranges, 1.0)])
    # A real action's scale is at most the amount that moves the states by their scales in a step.
    jacobian = compute_jacobian(evaluate_levels, point, scales, _DIFFERENCE_FRACTION)
    effects = jacobian[:state_count, state_count:]
    effects = np.linalg.norm(effects / state_scales[:, None], axis=0) / scales[state_count:]
    is_scaled = [action.symbol.type == nodes.REAL for action in actions] & (effects > 0)
    action_scales = np.minimum(half_ranges, np.where(is_scaled, 1 / effects, _MAX_HALF_RANGE))
    scales[state_count:] = action_scales
    weights = np.concatenate([sampler.is_dynamic, np.full(len(actions), _ACTION_NEWTON_WEIGHT)])
    try:
        model = linearize_step(
            evaluate_levels,
            point,
            scales,
            (state_count, len(actions), 0),
            difference_step=_DIFFERENCE_FRACTION,
            newton_weights=weights,
        )
    except FloatingPointError:
        message = "the plant is undefined near the center of its initial states"
        raise NoShieldError(message) from None
    return _separate_constraints(model, guarded_actions, list(sampler.sensors))


def _separate_constraints(
    model: LinearModel, guarded_actions: list[GuardedAction], sensor_names: list[str]
) -> OpenLoopModel:
    """The readings of `model` are `sensor_names`, followed by the margin of each comparison."""
    sensor_count = len(sensor_names)
    slopes = np.hstack([model.sensor_matrix, model.feedthrough_matrix])[sensor_count:]
    slopes /= abs(model.equilibrium_readings[sensor_count:, None])

    def select_sensor_rows(array: Array) -> Array:
        return np.nan_to_num(array[:sensor_count], posinf=0, neginf=0)

    sensor_model = replace(
        model,
        sensor_matrix=select_sensor_rows(model.sensor_matrix),
        feedthrough_matrix=select_sensor_rows(model.feedthrough_matrix),
        noise_matrix=select_sensor_rows(model.noise_matrix),
        reading_scales=select_sensor_rows(model.reading_scales),
        equilibrium_readings=select_sensor_rows(model.equilibrium_readings),
    )
    return OpenLoopModel(
        sensor_model, guarded_actions, sensor_names, slopes[(abs(slopes) < 1e6).all(1)]
    )
