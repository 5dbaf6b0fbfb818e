"""Converts a lookup table to a short controller: a decision list with one case for each value."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from progverify.domains.intervals import Array
from progverify.syntax import nodes
from progverify.syntax.nodes import BOOL, Expr
from progverify.synth.plant.tables.encoding import SensorEncoding, TableEncoding
from progverify.synth.plant.tables.planning import TablePlanner
from progverify.transforms.holes import ValuedHole, build_numeral

# The relative losses up to which an entry may take another action. They are tried in order.
_ENTRY_TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-9, -1.0)
# For this many of those tolerances, it may also lose this many standard errors. The list may then
# lose this multiple of the sum of those first-order losses.
_NOISY_ATTEMPTS, _NOISE_FACTOR, _NOISE_LOSS_FACTOR = 4, 1.0, 1.5
# The fraction of the objective that the whole list may lose.
_OBJECTIVE_TOLERANCE = 1e-3
# The number of times that states which the list newly reaches are added to those it must cover.
_MAX_REFINEMENTS = 6


@dataclass(frozen=True)
class _Box:
    """The codes from `lows` to `highs`, inclusive. A bound may be infinite."""

    lows: Array
    highs: Array

    def test_points(self, codes: Array) -> Array:
        return ((self.lows <= codes) & (codes <= self.highs)).all(1)


# The boxes in which an action has each value, by value index. The last value is the default.
_DecisionList = list[tuple[int, list[_Box]]]


def _grow_box(seed: Array, excluded: Array, is_ordered: Array, order: Array) -> _Box:
    """Extend a box from `seed`, along each sensor in `order`, up to the points of `excluded`."""
    box = _Box(seed.copy(), seed.copy())
    for sensor in order:
        box.lows[sensor], box.highs[sensor] = -np.inf, np.inf
        blocking, value = excluded[box.test_points(excluded), sensor], seed[sensor]
        if is_ordered[sensor]:
            box.lows[sensor] = blocking.max(initial=-np.inf, where=blocking < value) + 1
            box.highs[sensor] = blocking.min(initial=np.inf, where=blocking > value) - 1
        elif len(blocking):
            box.lows[sensor] = box.highs[sensor] = value
    return box


def _cover_points(required: Array, excluded: Array, is_ordered: Array) -> Iterator[_Box]:
    """Greedily cover `required` with boxes that contain no point of `excluded`."""
    sensors = np.arange(len(is_ordered))
    while len(required):
        box = max(
            (_grow_box(required[0], excluded, is_ordered, np.roll(sensors, s)) for s in sensors),
            key=lambda box: box.test_points(required).sum(),
        )
        covered = required[is_covered := box.test_points(required)]
        # One value reads better as an equality, and a range as that of the entries that it covers.
        is_open = (box.lows == -np.inf) & (box.highs == np.inf)
        is_single = (covered.min(0) == covered.max(0)) & ~is_open
        is_single &= (box.lows > -np.inf) & (box.highs < np.inf) | (len(sensors) == 1)
        yield _Box(
            np.where(is_single | (box.lows > -np.inf), covered.min(0), -np.inf),
            np.where(is_single | (box.highs < np.inf), covered.max(0), np.inf),
        )
        required = required[~is_covered]


def _build_decision_list(codes: Array, is_allowed: Array, is_ordered: Array) -> _DecisionList:
    """`is_allowed` has a row for each of `codes`, and a column for each value of one action."""
    # In reverse: each value is the one that suits the most points that later values do not.
    order, is_open = list[int](), np.ones(len(codes), bool)
    while is_open.any() or not order:
        order.insert(0, int(is_allowed[is_open].sum(0).argmax()))
        is_open &= ~is_allowed[:, order[0]]
    cases, is_open = _DecisionList(), np.ones(len(codes), bool)
    for position, value in enumerate(order[:-1]):
        is_required = is_open & ~is_allowed[:, order[position + 1 :]].any(1) & is_allowed[:, value]
        excluded = codes[is_open & ~is_allowed[:, value]]
        if boxes := list(_cover_points(codes[is_required], excluded, is_ordered)):
            cases.append((value, boxes))
            is_open &= ~np.any([box.test_points(codes) for box in boxes], 0)
    return [*cases, (order[-1], [])]


def _evaluate_decision_list(cases: _DecisionList, codes: Array) -> Array:
    values = np.full(len(codes), cases[-1][0])
    for value, boxes in reversed(cases):
        for box in boxes:
            values[box.test_points(codes)] = value
    return values


def _build_condition(sensor: SensorEncoding, low: float, high: float) -> Expr:
    name, sensor_type = nodes.Name(sensor.symbol.name), sensor.symbol.type
    if sensor_type == BOOL:
        return name if low > 0 else nodes.Unary("not", name)
    if sensor_type.members:
        return nodes.Chain((name, nodes.Name(sensor_type.members[int(low)])), ("==",))
    lower: Expr | None
    upper: Expr | None
    if thresholds := sensor.thresholds:
        scale = (thresholds[-1] - thresholds[0]) / len(thresholds) or 1.0
        lower, upper = (
            ValuedHole(value=thresholds[int(index)], scale=scale)
            if 0 <= index < len(thresholds)
            else None
            for index in (low - 1, high)
        )
    elif low == high:
        return nodes.Chain((name, build_numeral(low + sensor.offset)), ("==",))
    else:
        lower, upper = (
            build_numeral(code + sensor.offset) if np.isfinite(code) else None
            for code in (low, high)
        )
    upper_relation = "<" if thresholds else "<="
    if lower and upper:
        return nodes.Chain((lower, name, upper), ("<=", upper_relation))
    if upper:
        return nodes.Chain((name, upper), (upper_relation,))
    assert lower is not None
    return nodes.Chain((name, lower), (">=",))


def _join_conditions(conditions: list[Expr], connective: str) -> Expr:
    if len(conditions) == 1:
        return conditions[0]
    return nodes.Chain(tuple(conditions), (connective,) * (len(conditions) - 1))


def _build_expression(cases: _DecisionList, literals: list[Expr], encoding: TableEncoding) -> Expr:
    def build_box_condition(box: _Box) -> Expr:
        conditions = [
            _build_condition(sensor, low, high)
            for sensor, low, high in zip(encoding.sensors, box.lows, box.highs, strict=True)
            if low > -np.inf or high < np.inf
        ]
        return _join_conditions(conditions or [nodes.Boolean(True)], "and")

    arms = tuple(
        (_join_conditions(list(map(build_box_condition, boxes)), "or"), literals[value])
        for value, boxes in cases[:-1]
    )
    if arms and isinstance(value := arms[0][1], nodes.Boolean):
        return arms[0][0] if value.value else nodes.Unary("not", arms[0][0])
    return nodes.If(arms, literals[cases[-1][0]]) if arms else literals[cases[-1][0]]


def _compress_table(
    encoding: TableEncoding, codes: Array, is_allowed: Array, is_relevant: Array
) -> tuple[list[_DecisionList], Array]:
    """Return a list for each action, and the table that they define on all of `codes`."""
    is_ordered = np.array([sensor.symbol.type.is_numeric for sensor in encoding.sensors])
    lists, is_selected = [], np.ones_like(is_allowed)
    for value_indices in encoding.joint_actions.T:
        has_value = value_indices[:, None] == np.arange(value_indices.max() + 1)
        is_value_allowed = (is_allowed & is_selected) @ has_value
        lists.append(
            _build_decision_list(codes[is_relevant], is_value_allowed[is_relevant], is_ordered)
        )
        is_selected &= _evaluate_decision_list(lists[-1], codes)[:, None] == value_indices
    return lists, is_selected.argmax(1)


def build_table_controller(
    encoding: TableEncoding,
    keys: Array,
    table: Array,
    planner: TablePlanner,
    standard_errors: Array,
) -> tuple[nodes.Controller, Array]:
    """Return a controller that is as good as `table` for `planner`, and its own table.

    It may take any action in a state that it never reaches, and any of several that are tied or
    whose values differ by less than their `standard_errors`.
    """
    codes, (violation, cost) = encoding.decode_keys(keys[1:]) * 1.0, planner.compute_sort_key(table)
    states, visits = np.arange(len(table)), planner.compute_total_visits(table)
    changes = abs(planner.estimate_changes(table))
    losses = (changes / np.maximum(abs(planner.compute_values(table)), 1e-9)[:, None, None]).max(0)
    difference_errors = np.hypot(standard_errors, standard_errors[states, table, None])
    is_noise = changes[0] < _NOISE_FACTOR * visits[:, None] * difference_errors
    is_planned = table[:, None] == np.arange(losses.shape[1])
    for index, tolerance in enumerate(_ENTRY_TOLERANCES):
        is_noise &= index < _NOISY_ATTEMPTS
        is_allowed = is_planned | is_noise | (losses <= tolerance) & (visits > 0)[:, None]
        is_relevant = visits > 0
        for _ in range(_MAX_REFINEMENTS):
            lists, actions = _compress_table(encoding, codes, is_allowed[1:], is_relevant[1:])
            new_violation, new_cost = planner.compute_sort_key(result := np.append(0, actions))
            noise_loss = (is_noise * changes[0])[states, result].sum()
            max_cost = cost + _OBJECTIVE_TOLERANCE * abs(cost) + _NOISE_LOSS_FACTOR * noise_loss
            is_equivalent = new_violation <= violation and new_cost <= max_cost
            is_new = (planner.compute_total_visits(result) > 0) & ~is_relevant
            if is_equivalent or not is_new.any():
                break
            is_relevant |= is_new
        if is_equivalent:
            break
    assignments = (
        nodes.Assignment(name, _build_expression(cases, literals, encoding))
        for (name, literals), cases in zip(encoding.action_literals.items(), lists, strict=True)
    )
    return nodes.Controller(tuple(assignments)), result
