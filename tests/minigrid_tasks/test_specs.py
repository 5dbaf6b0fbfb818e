"""The bundled MiniGrid specs against the `minigrid` package: initial worlds and dynamics."""

import random
from collections import Counter
from functools import cache

import gymnasium
import pytest
from minigrid.core.constants import COLOR_NAMES

import progverify
from progverify.reference.grid.params import list_first_valuations
from progverify.reference.grid.state import GridWorldState
from progverify.simulators.minigrid_bridge import MiniGridBridge
from progverify.typecheck.grid.problems import check_grid_world

ENVIRONMENT_IDS = {
    "lava_gap": "MiniGrid-LavaGapS6-v0",
    "put_near": "MiniGrid-PutNear-6x6-N2-v1",
    "red_blue_door": "MiniGrid-RedBlueDoors-6x6-v0",
    "door_key": "MiniGrid-DoorKey-8x8-v0",
    "crossing": "MiniGrid-LavaCrossingS9N1-v0",
    "multi_room": "MiniGrid-MultiRoom-N2-S4-v0",
    "unlock_pickup": "MiniGrid-UnlockPickup-v0",
}
DIRECTIONS = ["east", "south", "west", "north"]
COLORS = ["red", "green", "blue", "purple", "yellow", "grey"]
# Evaluates the spec's own description of any cell.
PROBE_LINES = """
state probe_row = 0
state probe_col = 0
sensor probe_kind = kind_at(probe_row, probe_col)
sensor probe_color = color_at(probe_row, probe_col)
sensor probe_state = door_state_at(probe_row, probe_col)
"""


class PinnedState(GridWorldState):
    """The reference semantics, where each `choose` takes given values and must allow them."""

    def start_with(self, choices):
        self._choices = choices
        self.progress = 0
        if self.world.grids[0].symbol in self.values:
            self._execute_statements(self.world.start)
        else:
            self.initialize()

    def _execute_choose(self, statement):
        values = {symbol: self._choices[symbol.name] for symbol, _, _ in statement.binders}
        for symbol, low, high in statement.binders:
            assert self.evaluate_expression(low) <= values[symbol] <= self.evaluate_expression(high)
        assert self.evaluate_expression(statement.where, values)
        self.values |= values

    def get_value(self, name):
        return next(value for symbol, value in self.values.items() if symbol.name == name)

    def describe_cell(self, row, column):
        probe = dict(zip(self.world.states[-4:-2], (int(row), int(column)), strict=True))
        sensors = {sensor.symbol.name: sensor.value for sensor in self.world.sensors}
        kind = self.evaluate_expression(sensors["probe_kind"], probe)
        if kind == "empty":
            return None
        color = self.evaluate_expression(sensors["probe_color"], probe)
        state = self.evaluate_expression(sensors["probe_state"], probe) if kind == "door" else None
        return kind, color, state


@cache
def load_world(task, lines):
    return check_grid_world(progverify.parse_spec(f"use minigrid.{task}\n{lines}")).world


def create_state(task, lines=""):
    world = load_world(task, lines + PROBE_LINES)
    return PinnedState(world, list_first_valuations(world, 1)[0], None, track_rewards=True)


def describe_object(cell):
    if cell is None:
        return None
    state = ["open", "closed", "locked"][cell.encode()[2]] if cell.type == "door" else None
    return cell.type, cell.color, state


def get_origin(env):
    """The package's (column, row) of the spec's top left cell."""
    tops = [room.top for room in getattr(env, "rooms", [])] or [(0, 0)]
    return tuple(int(min(coordinates)) for coordinates in zip(*tops, strict=True))


def read_choices(task, env):
    """The value of each of the spec's `choose` variables in the package's current world."""
    left, top = get_origin(env)
    choices = {"col": env.agent_pos[0] - left, "row": env.agent_pos[1] - top}
    choices["direction"] = env.agent_dir
    interior_obstacles = []
    for index, cell in enumerate(env.grid.grid):
        row, column = divmod(index, env.width)
        if cell and cell.type not in ("wall", "lava"):
            is_blue_door = task == "red_blue_door" and cell.color == "blue"
            name = "blue_door" if is_blue_door else cell.type
            choices |= {f"{name}_row": row - top, f"{name}_col": column - left}
            choices[f"{name}_index"] = COLORS.index(cell.color)
        elif cell and 0 < row < env.height - 1 and 0 < column < env.width - 1:
            interior_obstacles.append((row, column))
    if task == "door_key":
        choices["barrier_col"] = choices["door_col"]
    elif task == "lava_gap":
        choices["gap_col"], choices["gap_row"] = env.gap_pos
    elif task == "crossing":
        is_vertical = interior_obstacles[0][1] == interior_obstacles[1][1]
        along, across = list(zip(*interior_obstacles, strict=True))[:: 1 if is_vertical else -1]
        (choices["gap_offset"],) = set(range(1, env.width - 1)) - set(along)
        assert across[0] % 2 == 0
        choices |= {"is_vertical": is_vertical, "half_offset": across[0] // 2}
    elif task == "multi_room":
        first, second = env.rooms
        door = second.entryDoorPos
        choices["side"] = 0 if door[0] == second.top[0] else 1 if door[1] == second.top[1] else 2
        axis = 0 if choices["side"] else 1
        for number, room in enumerate((first, second), 1):
            choices[f"cols{number}"], choices[f"rows{number}"] = room.size
            choices[f"offset{number}"] = door[axis] - room.top[axis]
    return {name: int(value) for name, value in choices.items()}


def has_bundled_mission(task, env):
    return task != "put_near" or (env.move_type, env.target_type) == ("ball", "box")


def assert_cells_match(state, env, cells):
    left, top = get_origin(env)
    for row, column in cells:
        is_inside = top + row < env.height and left + column < env.width
        cell = env.grid.get(left + column, top + row) if is_inside else None
        assert state.describe_cell(row, column) == describe_object(cell), (row, column)


def compare_episode(task, env, state, bridge, agent, rng, max_steps):
    """Take the same actions in both. Returns whether the episode was solved, failed or neither."""
    observation, _ = env.reset()
    while not has_bundled_mission(task, env):
        observation, _ = env.reset()
    state.start_with(read_choices(task, env))
    agent.reset()
    world, (left, top) = state.world, get_origin(env)
    all_cells = [(row, column) for row in range(state.height) for column in range(state.width)]
    assert_cells_match(state, env, all_cells)
    # Uniformly random actions rarely open a door, so some episodes mostly follow a solution.
    random_fraction, terminated, reward = rng.choice([0.0, 0.1, 0.3, 1.0]), False, 0
    while not terminated and env.step_count < max_steps:
        readings = bridge.compute_readings(observation)
        assert readings == {
            perception.symbol.name: state.evaluate_expression(perception.value)
            for perception in world.perceptions
        }
        actions = None if rng.random() < random_fraction else agent(readings)
        action = actions["action"] if actions else rng.choice(list(world.actions))
        observation, reward, terminated, _, _ = env.step(bridge.action_indices[action])
        state.apply_action(action)
        assert (state.get_value("col") + left, state.get_value("row") + top) == tuple(env.agent_pos)
        assert state.get_value("facing") == DIRECTIONS[env.agent_dir]
        assert state.get_value("carried") == (env.carrying.type if env.carrying else "empty")
        assert_cells_match(state, env, [(env.front_pos[1] - top, env.front_pos[0] - left)])
        assert state.evaluate_expression(world.is_done) == terminated
        assert state.get_value("solved") == (reward > 0)
    assert_cells_match(state, env, all_cells)
    assert (state.progress == 1) == (reward > 0)
    return "solved" if reward > 0 else "failed" if terminated else "unfinished"


def compare_episodes(
    task, episode_count, environment_id=None, lines="", max_steps=300, **env_options
):
    # The package's reward is negative after `max_steps`, which the spec leaves to its property.
    env = gymnasium.make(
        environment_id or ENVIRONMENT_IDS[task], max_steps=1000, **env_options
    ).unwrapped
    env.reset(seed=0)
    state, rng = create_state(task, lines), random.Random(0)
    bridge = MiniGridBridge(load_world(task, lines), env)
    agent = progverify.as_callable(f"found.minigrid.{task}")
    return Counter(
        compare_episode(task, env, state, bridge, agent, rng, max_steps)
        for _ in range(episode_count)
    )


@pytest.mark.parametrize("task", ENVIRONMENT_IDS)
def test_spec_matches_package_step_for_step(task):
    assert compare_episodes(task, 1, max_steps=25).total() == 1


@pytest.mark.slow
@pytest.mark.parametrize("task", ENVIRONMENT_IDS)
def test_spec_matches_package_in_full_episodes(task):
    outcomes = compare_episodes(task, 6)
    assert outcomes["solved"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "environment_id", "lines", "env_options"),
    [
        ("lava_gap", "MiniGrid-LavaGapS7-v0", "param size = 7", {}),
        ("put_near", None, "param size = 7", {"size": 7}),
        ("red_blue_door", None, "param size = 7", {"size": 7}),
        ("door_key", "MiniGrid-DoorKey-5x5-v0", "param size = 5", {}),
        ("crossing", "MiniGrid-SimpleCrossingS9N1-v0", "param barrier = wall", {}),
        ("crossing", None, "param size = 11", {"size": 11}),
        ("multi_room", None, "param size = 6", {"maxRoomSize": 6}),
    ],
)
def test_spec_matches_package_with_other_params(task, environment_id, lines, env_options):
    assert compare_episodes(task, 1, environment_id, lines, 40, **env_options).total() == 1


@pytest.mark.parametrize("task", sorted(ENVIRONMENT_IDS.keys() - {"put_near"}))
def test_max_steps_matches_package(task):
    state = create_state(task)
    assert state.get_value("max_steps") == gymnasium.make(ENVIRONMENT_IDS[task]).unwrapped.max_steps


class RetryError(Exception):
    """The package's rejection sampling has rejected a draw."""


class EnumeratingRng:
    """Replaces the package's generator, to visit every sequence of `draw_count` draws."""

    def __init__(self, draw_count):
        self._draw_count, self._stack, self._position = draw_count, [], 0

    def advance_sequence(self):
        """Returns False once every sequence has been visited."""
        while self._stack and self._stack[-1][0] + 1 == self._stack[-1][1]:
            self._stack.pop()
        self._position = 0
        if self._stack:
            self._stack[-1][0] += 1
        return bool(self._stack)

    def integers(self, low, high):
        if self._position == self._draw_count:
            raise RetryError
        if self._position == len(self._stack):
            self._stack.append([low, high])
        self._position += 1
        return self._stack[self._position - 1][0]

    def choice(self, options):
        return options[self.integers(0, len(options))]

    def shuffle(self, items):
        """With one crossing, only the first item is used."""
        items.insert(0, items.pop(self.integers(0, len(items))))


def iter_package_worlds(task, draw_count):
    """Yield the environment in each world that it can generate, with fixed colors.

    A world that takes a rejected draw is also generated without it, so such sequences are skipped.
    """
    env = gymnasium.make(ENVIRONMENT_IDS[task]).unwrapped
    env.np_random = rng = EnumeratingRng(draw_count)
    place_object, choose_integer = env.place_obj, env._rand_int

    def place_without_retry(obj, top=None, size=None, reject_fn=None, max_tries=None):
        return place_object(obj, top, size, reject_fn, max_tries=0)

    def choose_element(options):
        if set(options) <= set(COLOR_NAMES):
            return "red"
        return next(kinds) if "ball" in options else rng.choice(options)

    env.place_obj, env._rand_elem = place_without_retry, choose_element
    if task == "multi_room":
        # Only the offset of the rooms has this range, and the spec leaves it out.
        env._rand_int = lambda low, high: 10 if high == 23 else choose_integer(low, high)
    while True:
        kinds, env.agent_pos = iter(["ball", "box"]), (-1, -1)
        try:
            env._gen_grid(env.width, env.height)
        except RetryError, RecursionError:
            pass
        else:
            if has_bundled_mission(task, env):
                yield env
        if not rng.advance_sequence():
            return


@pytest.mark.parametrize(
    ("task", "draw_count", "world_count"),
    [
        ("lava_gap", 2, 8),
        ("crossing", 3, 42),
        pytest.param("multi_room", 13, 768, marks=pytest.mark.slow),
        pytest.param("red_blue_door", 5, 1_024, marks=pytest.mark.slow),
        pytest.param("put_near", 9, 8_736, marks=pytest.mark.slow),
        pytest.param("door_key", 7, 20_400, marks=pytest.mark.slow),
        pytest.param("unlock_pickup", 8, 39_468, marks=pytest.mark.slow),
    ],
)
def test_spec_allows_every_world_of_package(task, draw_count, world_count):
    state, worlds = create_state(task), set()
    for env in iter_package_worlds(task, draw_count):
        choices = read_choices(task, env)
        state.start_with(choices)
        worlds.add(tuple(sorted(choices.items())))
    assert len(worlds) == world_count
