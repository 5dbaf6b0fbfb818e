"""Synthesis of lookup tables over discrete sensors."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import progverify
from progverify.syntax import nodes
from progverify.syntax.typed import Symbol, SymbolKind
from progverify.synth.plant.tables.criteria import Criterion
from progverify.synth.plant.tables.decision_lists import build_table_controller
from progverify.synth.plant.tables.encoding import SensorEncoding, TableEncoding
from progverify.synth.plant.tables.planning import TablePlanner
from progverify.synth.plant.tables.sampling_kernel import END_KEY, START_KEY
from progverify.synth.plant.tables.transition_counts import count_transitions, estimate_model
from progverify.transforms.holes import build_numeral
from progverify.transforms.reparse import reparse_policy
from tests.frozen_lake import FROZEN_LAKE_PLANT

FROZEN_LAKE = FROZEN_LAKE_PLANT + "sensor obs = s\nquery wins: expected return\n"


def build_model(rows, state_count, action_count, horizon):
    """Each of `rows` is (source, action, target, count, mean reward)."""
    rows = np.array(rows, float)
    counts, rewards = rows[:, 3], rows[:, 4]
    samples = count_transitions(rows[:, :3].astype(int), counts, counts * rewards, counts * 0)
    return estimate_model(samples, np.arange(START_KEY, state_count), action_count, horizon)[0]


def build_random_model(rng, horizon):
    rows = [(START_KEY, 0, 0, 1, 0)] + [
        (source, action, target, rng.integers(1, 9), rng.random() * (target == END_KEY))
        for source, action in itertools.product(range(4), range(3))
        for target in (END_KEY, *rng.choice(4, 2, replace=False))
    ]
    return build_model(rows, 4, 3, horizon)


@pytest.mark.parametrize("seed", range(4))
def test_planner_finds_the_best_stationary_table_for_a_finite_horizon(seed):
    model = build_random_model(np.random.default_rng(seed), horizon=6)
    planner = TablePlanner([Criterion(None, 5, 1.0)], [model])
    tables = (np.array([0, *actions]) for actions in itertools.product(range(3), repeat=4))
    expected = min(map(planner.compute_sort_key, tables))
    table = planner.find_best_table(np.zeros(5, np.int64))
    assert planner.compute_sort_key(table) == pytest.approx(expected)


def test_planner_avoids_an_untried_action_if_every_reward_is_negative():
    model = build_model([(START_KEY, 0, 0, 1, 0), (0, 1, END_KEY, 1, -5)], 1, 2, 3)
    planner = TablePlanner([Criterion(None, 2, 1.0)], [model])
    assert planner.find_best_table(np.zeros(2, np.int64)).tolist() == [0, 1]


def test_decision_list_groups_cases_and_omits_unreachable_entries():
    best_actions = {0: 1, 1: 1, 3: 1, 4: 0, 5: 2, 6: 0, 7: 0, 8: 0}
    rows = [(START_KEY, 0, state, 1, 0) for state in best_actions] + [
        (state, action, END_KEY, 1, action == best_actions.get(state, 2))
        for state, action in itertools.product(range(9), range(3))
    ]
    planner = TablePlanner([Criterion(None, 1, 1.0)], [build_model(rows, 9, 3, 2)])
    sensor = SensorEncoding(Symbol("cell", SymbolKind.SENSOR, nodes.INT), 16, offset=-2)
    encoding = TableEncoding((sensor,), {"act": [build_numeral(index) for index in range(3)]})
    table = planner.find_best_table(np.zeros(10, np.int64))
    controller, _ = build_table_controller(
        encoding, np.arange(START_KEY, 9), table, planner, np.zeros((10, 3))
    )
    expected = progverify.parse_policy("act = if cell == 3 then 2 else if cell <= 1 then 1 else 0")
    assert reparse_policy(controller).tree == expected.tree


class LockEnv(gymnasium.Env):
    """Only one sequence of 8 actions earns a reward, and any other action ends the episode."""

    observation_space = spaces.Tuple((spaces.Discrete(9), spaces.MultiDiscrete([2, 3])))
    action_space = spaces.Discrete(3)
    CODE = (2, 0, 0, 1, 2, 1, 1, 0)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return (0, np.array([0, 2])), {}

    def step(self, action):
        is_correct = action == self.CODE[self.position]
        self.position += is_correct
        is_open = self.position == len(self.CODE)
        observation = self.position, np.array([0, 2])
        return observation, float(is_open), is_open or not is_correct, False, {}


def test_search_opens_a_combination_lock_in_a_simulator_with_tuple_observations():
    gymnasium.register("LockEnv-v0", LockEnv)
    result = progverify.synthesize("gym:LockEnv-v0", jobs=1, episodes=10)
    assert (result.mean_return, result.stopped_because) == (1, "nothing better was found")
    assert "obs1" not in result.text and "obs2" not in result.text


def test_gym_spec_rejects_a_dictionary_of_observations():
    class DictionaryEnv(LockEnv):
        observation_space = spaces.Dict({"position": spaces.Discrete(9)})

    gymnasium.register("DictionaryEnv-v0", DictionaryEnv)
    with pytest.raises(progverify.InputError, match="the space Dict"):
        progverify.synthesize("gym:DictionaryEnv-v0")


@pytest.mark.slow
@pytest.mark.parametrize("is_simulated", [False, True])
def test_search_reaches_the_optimum_of_frozen_lake(is_simulated):
    spec = progverify.parse_spec(FROZEN_LAKE)
    result = progverify.synthesize("gym:FrozenLake-v1" if is_simulated else spec, timeout=30)
    (answer,) = progverify.verify(spec, result.policy)
    assert answer.lower > 0.73


@pytest.mark.slow
def test_search_tunes_a_real_threshold_beside_a_category():
    spec = progverify.parse_spec("""
        input kind: int in [0, 5]
        input weight in [0, 1]
        action bin: {left, middle, right}
        def is_heavy(k, w) = w > 0.6 or k == 3
        reward if bin == (if kind == 1 or kind == 4 then left
          else if is_heavy(kind, weight) then right else middle) then 1 else 0
        horizon 20""")
    assert progverify.synthesize(spec, options={"target": 19.95}).mean_return > 19.9


@pytest.mark.slow
def test_search_gives_a_real_action_one_gain_for_each_category():
    spec = progverify.parse_spec("""
        state x in [-1, 1]
        state gear: int in [0, 3]
        action u in [-1, 1]
        step { x' = x + (if gear == 1 or gear == 2 then -0.2 else 0.2)*u }
        reward -abs(x')
        horizon 30""")
    assert progverify.synthesize(spec, options={"target": -1}).mean_return > -1.1


@pytest.mark.slow
def test_table_satisfies_a_property_that_reads_the_action():
    spec = progverify.parse_spec(FROZEN_LAKE + "property p: always s == 9 implies act != 1")
    result = progverify.synthesize(spec, options={"target": 0.2})
    assert result.certified and result.mean_return > 0.15
