"""Memoizes the transitions of an episode suite, and records which calls matter in them."""

import numpy as np

from progverify.domains.intervals import Array
from progverify.jit.cache import load_generated_module
from progverify.runner.grid import memory
from progverify.runner.grid.simulation import GridKernelPlan
from progverify.syntax.typed import Binding, SymbolKind
from progverify.syntax.typed_world import Store
from progverify.synth.grid.compiled import evaluation, transitions
from progverify.synth.grid.episode_suite import GridEpisodeSuite
from progverify.synth.grid.search_space import GenomeLayout, collect_action_statements

# The maximum number of states in one cache. At about 200 bytes each, that is 13 MB.
_CAPACITY = 2**16
# Each action and perception has a bit in an int64.
_MAX_CALLS = 63
# A run on the table does not poll the stop flag, so it must be short.
_MAX_CALL_BUDGET = 2**24
# How much more often a mutation samples a call that matters than one that has not so far.
_RELEVANT_CALL_WEIGHT = 8


def is_cacheable(suite: GridEpisodeSuite, layout: GenomeLayout) -> bool:
    """Whether the policy is a program, and the world's state is a few deterministic scalars."""
    simulation = suite.simulation
    return not (
        layout.is_graph
        or layout.entry_node
        or layout.action_count + layout.perception_count > _MAX_CALLS
        or suite.arrays.episodes[:, evaluation.CALL_BUDGET].max() > _MAX_CALL_BUDGET
        or suite.is_stochastic
        or simulation.source_generator.reads_clock
        or any(isinstance(item, Store) for item in collect_action_statements(simulation.world))
    )


class TransitionCache:
    """Call `prepare_round` before each use of `arrays`. Not thread-safe.

    Running `arrays` with the plan from `adapt_plan` gives the same outcomes as running the suite,
    unless the cache fills up. An action that leads to a new state is then a fault.
    """

    def __init__(self, suite: GridEpisodeSuite, layout: GenomeLayout) -> None:
        self._suite, world = suite, suite.simulation.world
        plan, get_slot = suite.simulation.plan, suite.simulation.source_generator.get_slot
        # The slots that the evaluation of an episode reads.
        self._observed_slots = list(
            dict.fromkeys(
                [plan.solved_slot, plan.failed_slot, *suite.arrays.monitors[:, 1].tolist()]
            )
        )
        assigned_slots = [
            get_slot(statement.symbol)
            for statement in collect_action_statements(world)
            if isinstance(statement, Binding) and statement.symbol.kind is SymbolKind.STATE
        ]
        self._key_slots = np.array(list(dict.fromkeys(self._observed_slots + assigned_slots)))
        key_size = transitions.KEY_HEADER_SIZE + len(self._key_slots)
        self._keys = np.zeros((_CAPACITY, key_size), np.int64)
        self._rows = np.zeros((_CAPACITY, 1 + len(world.actions)), np.int64)
        self._buckets = np.zeros(2 * _CAPACITY, np.int64)
        self._counters = np.zeros((2, layout.max_length), np.int64)
        self._context = np.zeros(transitions.CONTEXT_SIZE, np.int64)
        self._set_context(
            {
                transitions.ACT_ADDRESS: plan.act_address,
                transitions.SENSE_ADDRESS: plan.sense_address,
                transitions.KEY_SLOTS: self._key_slots.ctypes.data,
                transitions.KEYS: self._keys.ctypes.data,
                transitions.ROWS: self._rows.ctypes.data,
                transitions.BUCKETS: self._buckets.ctypes.data,
                transitions.COUNTERS: self._counters[0].ctypes.data,
                transitions.SAVED_COUNTERS: self._counters[1].ctypes.data,
                transitions.HORIZON: plan.horizon,
                transitions.ACTION_COUNT: len(world.actions),
                transitions.PERCEPTION_COUNT: len(world.perceptions),
                transitions.OBSERVED_COUNT: len(self._observed_slots),
                transitions.KEY_SIZE: key_size,
                transitions.CAPACITY: _CAPACITY,
            }
        )
        self._entry_point = load_generated_module(transitions.ENTRY_POINT_SOURCE).run_program
        self._clear_states()

    def _set_context(self, values_by_field: dict[int, int]) -> None:
        self._context[list(values_by_field)] = list(values_by_field.values())

    def _get_proxy_slot(self, slot: int) -> int:
        return transitions.FIRST_OBSERVED + self._observed_slots.index(slot)

    def _clear_states(self) -> None:
        """Keep only the initial states of the suite's current episodes."""
        # The context holds addresses, so these references keep the arrays alive.
        self._suite_arrays = source = self._suite.arrays
        self._world_memory = np.zeros(self._suite.max_memory_size, np.int64)
        self._buckets[:] = 0
        self._set_context(
            {
                transitions.SUITE_MEMORY: source.memory.ctypes.data,
                transitions.SUITE_EPISODES: source.episodes.ctypes.data,
                transitions.EPISODE_STRIDE: source.episodes.shape[1],
                transitions.WORLD_MEMORY: self._world_memory.ctypes.data,
                transitions.STATE_COUNT: 0,
            }
        )
        episodes, monitors = source.episodes.copy(), source.monitors.copy()
        proxy_size = transitions.FIRST_OBSERVED + len(self._observed_slots)
        proxies = np.zeros((len(episodes), proxy_size), np.int64)
        for slot in (memory.HEIGHT, memory.WIDTH):
            proxies[:, slot] = source.memory[episodes[:, evaluation.MEMORY_OFFSET] + slot]
        proxies[:, transitions.CONTEXT] = self._context.ctypes.data
        transitions.add_initial_states(self._context, proxies)
        episodes[:, evaluation.MEMORY_OFFSET] = proxy_size * np.arange(len(episodes))
        episodes[:, evaluation.MEMORY_LENGTH] = proxy_size
        monitors[:, 1] = list(map(self._get_proxy_slot, monitors[:, 1].tolist()))
        self.arrays = source._replace(
            memory=proxies.ravel(),
            episodes=episodes,
            monitors=monitors,
            table_runner_address=self._entry_point.address,
        )

    @property
    def is_full(self) -> bool:
        return bool(self._context[transitions.STATE_COUNT] == _CAPACITY)

    def prepare_round(self) -> None:
        """Clear the cache if the suite has grown, or if less than half of it is free."""
        if (
            self._suite_arrays is not self._suite.arrays
            or self._context[transitions.STATE_COUNT] > _CAPACITY // 2
        ):
            self._clear_states()

    def adapt_plan(self, plan: GridKernelPlan) -> GridKernelPlan:
        """Return `plan` with the slots of a proxy memory."""
        return plan._replace(
            solved_slot=self._get_proxy_slot(plan.solved_slot),
            failed_slot=self._get_proxy_slot(plan.failed_slot),
        )

    def weight_calls(self, layout: GenomeLayout) -> GenomeLayout:
        """Return `layout` with less weight on actions with no effect and on constant perceptions.

        Both are judged by the states so far, so they keep some weight.
        """
        context = self._context
        relevant_calls = context[transitions.EFFECTIVE_ACTIONS] | (
            context[transitions.TRUE_PERCEPTIONS] & context[transitions.FALSE_PERCEPTIONS]
        )

        def repeat_indices(first_call: int, count: int) -> Array:
            is_relevant = relevant_calls >> np.arange(first_call, first_call + count) & 1
            return np.repeat(np.arange(count), np.where(is_relevant, _RELEVANT_CALL_WEIGHT, 1))

        return layout._replace(
            action_pool=repeat_indices(0, layout.action_count),
            perception_pool=repeat_indices(layout.action_count, layout.perception_count),
        )
