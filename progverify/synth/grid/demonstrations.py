"""Encodes a demonstration as an episode in a replay environment.

The environment replays the recorded perceptions, and rewards each action that matches the
demonstrated one.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from progverify.check.value_conversion import from_number
from progverify.domains.exact import to_exact
from progverify.domains.intervals import Array
from progverify.errors import InputError, suggest_name
from progverify.jit.cache import load_generated_module
from progverify.reference.expressions import GridValue
from progverify.reference.grid.choices import ScriptedChooser
from progverify.reference.grid.params import get_call_budget, list_first_valuations
from progverify.reference.grid.state import GridWorldState
from progverify.runner.grid import memory
from progverify.runner.grid.simulation import GridKernelPlan
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import CLOCK, Symbol
from progverify.syntax.typed_world import GridWorld
from progverify.synth.demonstrations import Demonstration, DemonstrationSet, DemoStep
from progverify.synth.grid.compiled.evaluation import GAIN, SATISFIED_COUNT
from progverify.synth.grid.episode_suite import GridEpisodeSuite

# Memory slots: first the state; then the constants, which are the number of demonstrated actions,
# whether the policy must terminate after them, the numbers of actions and perceptions, and the row
# width. One row per step follows, with the action, the perceptions and the sensors.
(
    _SOLVED,
    _FAILED,
    _STEP,
    _LENGTH,
    _MUST_TERMINATE,
    _ACTION_COUNT,
    _PERCEPTION_COUNT,
    _STRIDE,
    _ROWS,
) = range(memory.HEADER_SIZE, memory.HEADER_SIZE + 9)
_REPLAY_SOURCE = f"""\
from numba import cfunc
from progverify.jit.intrinsics import GRID_SIGNATURE, as_float64
from progverify.runner.grid.memory import *

@cfunc(GRID_SIGNATURE, cache=KEEP, error_model="numpy")
def act(m, task):
    if task != m[{_ROWS} + m[{_STEP}] * m[{_STRIDE}]]:
        m[{_SOLVED}] = 0
        return DONE_FLAG
    m[{_STEP}] += 1
    m[{_SOLVED}] = m[{_STEP}] == m[{_LENGTH}]
    as_float64(m)[REWARD], as_float64(m)[COST] = 1 / (m[{_LENGTH}] + 1), 0.0
    return REWARD_FLAG + DONE_FLAG * (m[{_SOLVED}] > m[{_MUST_TERMINATE}])

@cfunc(GRID_SIGNATURE, cache=KEEP, error_model="numpy")
def sense(m, task):
    row = {_ROWS} + m[{_STEP}] * m[{_STRIDE}] + 1
    m[SCRATCH_OFFSET] = row + m[{_PERCEPTION_COUNT}]
    return 0 if task == ALL_SENSORS else m[row + task - m[{_ACTION_COUNT}]]
"""
# The call budget for each demonstrated action.
_MAX_CALLS_PER_STEP = 256


def _parse_symbol_value(step: DemoStep, raw_value: Any, symbol: Symbol) -> Any:
    number = step.parse_value(raw_value, symbol.name, symbol.type)
    return to_exact(number) if symbol.type == REAL else from_number(int(number), symbol.type)


def _parse_grid(step: DemoStep, grid: Symbol) -> list[list[Any]]:
    rows = step.get_raw_value(grid.name)
    is_table = (
        isinstance(rows, list) and rows and all(isinstance(row, list) and row for row in rows)
    )
    if not is_table or len({len(row) for row in rows}) > 1:
        raise InputError(f"`{grid.name}` is not a list of rows of equal length", step.position)
    return [[_parse_symbol_value(step, cell, grid) for cell in row] for row in rows]


def _iter_states(
    world: GridWorld, demo: Demonstration
) -> Iterator[tuple[DemoStep, GridWorldState]]:
    """Yield each step of `demo` with the reconstructed state. The state object is reused."""
    state = GridWorldState(
        world, list_first_valuations(world, 1)[0], ScriptedChooser(()), track_rewards=False
    )
    grids = {grid.symbol.name: grid for grid in world.grids if "." not in grid.symbol.name}
    grid_cells: dict[str, list[list[Any]]] = {}
    for step_index, step in enumerate(demo.steps):
        recorded_params = [
            param.symbol
            for param in world.params
            if step_index == 0 and step.has_value(param.symbol.name)
        ]
        state.values |= {
            symbol: _parse_symbol_value(step, step.get_raw_value(symbol.name), symbol)
            for symbol in (*recorded_params, *world.states)
        }
        changed_grids = {name for name in grids if step_index == 0 or step.has_value(name)}
        grid_cells |= {name: _parse_grid(step, grids[name].symbol) for name in changed_grids}
        try:
            for name, row, column, value in step.values.get("changes", ()):
                if min(row, column) < 0:
                    raise IndexError(row, column)
                grid_cells[name][row][column] = _parse_symbol_value(step, value, grids[name].symbol)
                changed_grids.add(name)
        except TypeError, ValueError, LookupError:
            raise InputError(
                f"the `changes` at step {step_index} do not fit the grids", step.position
            ) from None
        for name in changed_grids:
            cells = tuple(map(tuple, grid_cells[name]))
            state.values[grids[name].symbol] = GridValue(cells, grids[name].outside)
            state.values |= {world.height: len(cells), world.width: len(cells[0])}
        state.values[CLOCK] = step_index
        yield step, state


def _encode_demonstration(world: GridWorld, demo: Demonstration) -> Array:
    rows, actions = [], {name.lower(): index for index, name in enumerate(world.actions)}
    for step, state in _iter_states(world, demo):
        action, is_last = str(step.get_raw_value("action")), step is demo.steps[-1]
        if not is_last and action.lower() not in actions:
            raise InputError(
                f"there is no action `{action}`", step.position, suggest_name(action, world.actions)
            )
        observations = [
            (binding.symbol.type, state.evaluate_expression(binding.value))
            for binding in (*world.perceptions, *world.sensors)
        ]
        encoded_values = [
            value_type.members.index(value) if value_type.members else int(value)
            for value_type, value in observations
        ]
        rows.append([-1 if is_last else actions[action.lower()], *encoded_values])
    call_count, action_count = demo.record.get("mean_calls"), len(rows) - 1
    call_budget = get_call_budget(
        world,
        {
            symbol: to_exact(value)
            for symbol, value in state.values.items()
            if symbol is world.budget
        },
    )
    is_truncated = action_count == world.horizon or (
        isinstance(call_count, int | float) and call_count >= call_budget
    )
    slots = np.zeros(_ROWS, np.int64)
    slots[[memory.TAPE_OFFSET, memory.HEIGHT, memory.WIDTH, _SOLVED]] = (
        _LENGTH,
        8,
        8,
        not action_count,
    )
    must_terminate = not (is_truncated or state.evaluate_expression(world.is_done))
    slots[_LENGTH:] = (
        action_count,
        must_terminate,
        len(actions),
        len(world.perceptions),
        len(rows[0]),
    )
    return np.concatenate([slots, np.ravel(rows)])


def add_demonstrations(
    suite: GridEpisodeSuite, world: GridWorld, demos: DemonstrationSet
) -> list[int]:
    """Add `demos` to `suite`. Returns their episode indices."""
    episode_indices = []
    for demo in demos.runs:
        slots = _encode_demonstration(world, demo)
        is_terminal = slots[_SOLVED] > slots[_MUST_TERMINATE]
        episode_indices.append(
            suite.add_episode(slots, _MAX_CALLS_PER_STEP * len(demo.steps), is_terminal, True, 0.0)
        )
    return episode_indices


def build_replay_plan(plan: GridKernelPlan) -> GridKernelPlan:
    """Derive the kernel plan that replays demonstrations from the grid world's `plan`."""
    replay_module = load_generated_module(_REPLAY_SOURCE)
    return plan._replace(
        act_address=replay_module.act.address,
        sense_address=replay_module.sense.address,
        horizon=MAX_INTEGER,
        first_state=_SOLVED,
        solved_slot=_SOLVED,
        failed_slot=_FAILED,
        mode_slot=memory.UNMONITORED_MODE_SLOT,
    )


def compute_agreement(outcomes: Array) -> float:
    """The mean fraction of demonstrated steps reproduced, with termination as one more step."""
    return float(np.where(outcomes[:, SATISFIED_COUNT], 1.0, outcomes[:, GAIN]).mean())
