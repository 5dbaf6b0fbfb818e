"""The quantities that a lookup table is planned for, and the sampling of steps for each."""

import math
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from progverify.domains.intervals import Array
from progverify.jit.rng import to_uint64_seed
from progverify.simulators.gym_simulator import GymSimulator
from progverify.syntax.typed import SymbolKind
from progverify.synth.plant.objective import Objective
from progverify.synth.plant.sensors import collect_reads
from progverify.synth.plant.sketch import Sketch
from progverify.synth.plant.tables import sampling_kernel
from progverify.synth.plant.tables.encoding import TableEncoding
from progverify.synth.plant.tables.transition_counts import TransitionCounts, count_transitions
from progverify.typecheck.loading import Spec

# Longer episodes are cut off, both in sampling and in planning.
_MAX_HORIZON = 1_000
# A property of every run counts as satisfied with this probability, which allows for the cut-off.
_CERTAINTY = 1 - 1e-6


@dataclass(frozen=True)
class Criterion:
    """The value `offset + sign*E[total reward]`, of which more is better.

    `monitor_index` is as in `Sketch.run_episodes`. With None, the rewards are the spec's.
    """

    monitor_index: int | None
    horizon: int
    sign: float
    offset: float = 0.0
    # The value that is required, or None for the objective.
    minimum: float | None = None


def list_criteria(objective: Objective) -> list[Criterion]:
    """The objective if there is one, the properties, and the probability bounds."""
    suite = objective.suite

    def build_criterion(index: int, is_desired: bool, minimum: float | None) -> Criterion:
        # The kernel's reward is for reaching a goal, or else for a violation.
        is_reward_desired = suite.is_safety(index) != is_desired
        sign, offset = (1.0, 0.0) if is_reward_desired else (-1.0, 1.0)
        return Criterion(index, min(suite.get_horizon(index), _MAX_HORIZON), sign, offset, minimum)

    criteria = []
    if objective.maximizes_return:
        criteria.append(Criterion(None, min(suite.horizon, _MAX_HORIZON), 1.0))
    criteria += [
        build_criterion(index, True, _CERTAINTY)
        for index in range(suite.property_count)
        if not suite.is_negated(index)
    ]
    return criteria + [
        build_criterion(index, target.is_desired, target.required_frequency)
        for index, target in suite.event_targets.items()
    ]


class TransitionSampler:
    """An external simulator is used only through `reset` and `step`."""

    def __init__(self, spec: Spec, encoding: TableEncoding) -> None:
        self._spec, self._encoding = spec, encoding
        self._selector, self._hole_values = encoding.build_selector()
        self._sketch = Sketch(spec, self._selector)

    def reads_action(self, criterion: Criterion) -> bool:
        """Whether the action at a step can decide `criterion` at that same step."""
        index, sketch = criterion.monitor_index, self._sketch
        prop = None if index is None else sketch.monitored_properties[index]
        conditions = (prop.hold, prop.goal, prop.trigger, prop.formula) if prop else ()
        symbols = collect_reads((sketch.problem.done_conditions, conditions))
        return any(symbol.kind is SymbolKind.ACTION for symbol in symbols)

    def sample_steps(
        self, criterion: Criterion, keys: Array, table: Array, step_count: int, seed: int
    ) -> TransitionCounts:
        """Take about `step_count` steps, with the actions of `table` at `keys` or random ones."""
        return self._run_kernel(self._sketch, criterion, keys, table, step_count, seed)

    def compile_kernel(self) -> None:
        """Compile or load the sampling kernel, without opening an external simulator."""
        sketch = Sketch(self._spec, self._selector)
        sketch.problem = replace(sketch.problem, simulator=None)
        keys = np.zeros(1, np.int64)
        self._run_kernel(sketch, Criterion(None, 0, 1.0), keys, keys, 0, 0)

    def _run_kernel(
        self,
        sketch: Sketch,
        criterion: Criterion,
        keys: Array,
        table: Array,
        step_count: int,
        seed: int,
    ) -> TransitionCounts:
        simulation, buffers = sketch.get_simulation(criterion.monitor_index)
        plan, sensors = simulation.plan, self._encoding.sensors
        names = [symbol.name for symbol in simulation.problem.displayed_symbols]
        thresholds = np.full((len(sensors), max(len(s.thresholds) for s in sensors) + 1), np.inf)
        for row, sensor in zip(thresholds, sensors, strict=True):
            row[: len(sensor.thresholds)] = sensor.thresholds
        sampling = sampling_kernel.SamplingPlan(
            sensor_slots=plan.trace_slots[[names.index(sensor.symbol.name) for sensor in sensors]],
            offsets=np.array([sensor.offset for sensor in sensors], float),
            radices=np.array([sensor.radix for sensor in sensors], np.int64),
            thresholds=thresholds,
            hole_values=self._hole_values,
            horizon=criterion.horizon,
            reads_action=self.reads_action(criterion),
            fault_reward=math.nan if criterion.monitor_index is None else float(not plan.has_goal),
        )
        capacity = step_count + criterion.horizon + 2
        transitions, rewards = np.zeros((capacity, 3), np.int64), np.zeros(capacity)
        simulator = simulation.simulator
        with simulator.seed_once() if isinstance(simulator, GymSimulator) else nullcontext():
            row_count = sampling_kernel.sample_transitions(
                plan,
                buffers,
                sampling,
                keys,
                table,
                to_uint64_seed(seed),
                step_count,
                transitions,
                rewards,
            )
        simulation.raise_pending_error()
        rewards = rewards[:row_count]
        return count_transitions(transitions[:row_count], np.ones(row_count), rewards, rewards**2)
