"""Distills a selector into a state machine by DAgger (Ross, Gordon and Bagnell, 2011)."""

import itertools
from collections.abc import Generator, Iterator

import numpy as np

from progverify.domains.intervals import Array
from progverify.errors import InputError
from progverify.learn.grid_task import MAX_CALLS_PER_CELL, GridTask, apply_bounded_penalty
from progverify.learn.pomp.minimization import minimize_machine
from progverify.learn.pomp.modes import ModeSet, has_mode_reference
from progverify.learn.pomp.option_env import OptionEnv
from progverify.learn.pomp.options import ExtractionOptions
from progverify.learn.pomp.selectors import CallableSelector, Selector
from progverify.learn.pomp.transition_trees import SelectorDataset, TransitionTrees
from progverify.learn.vector_env import CallLimits
from progverify.model.grid.control_flow import ControlFlowGraph
from progverify.runner.grid import kernel, scoring
from progverify.runner.grid.simulation import GridSimulation
from progverify.syntax.machine_nodes import Machine, Target
from progverify.syntax.traversal import walk_nodes
from progverify.typecheck.grid.problems import check_grid_world
from progverify.typecheck.loading import Policy, Spec

# The number of labeled decisions per round, and of rounds. The selector controls the first round,
# and the trees control the others.
_LABELS_PER_ROUND, _DAGGER_ROUNDS = 6_144, 3
# The denominators that probabilities are rounded to, and the reductions in squared error that a
# split must achieve. Every combination is tried.
_PROBABILITY_DENOMINATORS = (100, 10, 1)
_SPLIT_PENALTIES = (1e-9, 0.002, 0.01, 0.04)
# The number of episodes on which machines are compared, and the loss per transition target.
_EVALUATION_EPISODES, _TARGET_PENALTY = 64, 0.0002
_FAULT_PENALTY = 1e100


class DaggerExtractor:
    """`machine` is the best state machine so far."""

    def __init__(
        self,
        spec: Spec,
        task: GridTask,
        modes: ModeSet,
        teacher: Selector | CallableSelector,
        options: ExtractionOptions,
        seed: int,
    ) -> None:
        self._spec, self._task, self._modes = spec, task, modes
        self._teacher, self._seed = teacher, seed
        self._allows_mode_copies = not has_mode_reference(spec)
        self._history_length = options.memory if self._allows_mode_copies else 0
        run_count, teacher_history_length = (
            (32, teacher.memory) if isinstance(teacher, Selector) else (1, 0)
        )
        limits = CallLimits(max_calls=options.calls, max_calls_per_cell=MAX_CALLS_PER_CELL)
        self._option_env = OptionEnv(
            task, modes, run_count, max(teacher_history_length, self._history_length), limits, seed
        )
        self._labeled_rows = list[Array]()
        self.machine = modes.build_uniform_machine()

    def _collect_labels(
        self, student: TransitionTrees | None
    ) -> Generator[None, None, SelectorDataset]:
        option_env = self._option_env
        for step in range(_LABELS_PER_ROUND // len(option_env.history)):
            if step % 128 == 0:
                yield
            sensors = option_env.vector_env.read_sensors()
            probabilities = self._teacher.predict_probabilities(option_env)
            self._labeled_rows.append(np.hstack([sensors, option_env.history, probabilities]))
            option_env.step_sampled(
                student.predict_probabilities(sensors, option_env.history)
                if student
                else probabilities
            )
            option_env.reset_finished()
        rows = np.concatenate(self._labeled_rows)
        column_ends = np.cumsum([sensors.shape[1], option_env.history.shape[1]])
        unique_inputs, inverse_indices, counts = np.unique(
            rows[:, : column_ends[1]], axis=0, return_inverse=True, return_counts=True
        )
        sums = np.zeros((len(unique_inputs), probabilities.shape[1]))
        np.add.at(sums, inverse_indices.ravel(), rows[:, column_ends[1] :])
        # Whether the sensors and the mode history determine the selector's output.
        self._is_teacher_representable = np.allclose(
            sums[inverse_indices.ravel()] / counts[inverse_indices.ravel(), None],
            rows[:, column_ends[1] :],
            atol=1e-4,
        )
        return SelectorDataset(
            unique_inputs[:, : column_ends[0]],
            unique_inputs[:, column_ends[0] :].astype(np.int64),
            sums / counts[:, None],
            counts,
        )

    def _fit_trees(
        self, dataset: SelectorDataset, history_length: int, split_penalty: float
    ) -> TransitionTrees:
        sensors = [sensor.symbol for sensor in self._option_env.vector_env.grid.sensors]
        return TransitionTrees(sensors, self._modes, dataset, history_length, split_penalty)

    def iter_rounds(self) -> Iterator[None]:
        student = None
        for _ in range(_DAGGER_ROUNDS):
            dataset = yield from self._collect_labels(student)
            student = self._fit_trees(dataset, self._history_length, _SPLIT_PENALTIES[1])
        machines: dict[Machine, None] = {}
        for history_length, split_penalty in itertools.product(
            range(self._history_length + 1), _SPLIT_PENALTIES
        ):
            trees = self._fit_trees(dataset, history_length, split_penalty)
            quantized_machines = [
                self._minimize_if_allowed(machine)
                for machine in map(trees.to_machine, _PROBABILITY_DENOMINATORS)
                if machine
            ]
            predictions = trees.predict_probabilities(dataset.sensors, dataset.history)
            # A selector that a machine represents exactly is returned regardless of its score.
            if (
                quantized_machines
                and self._is_teacher_representable
                and np.allclose(predictions, dataset.probabilities)
                and np.allclose(100 * predictions, np.round(100 * predictions))
            ):
                self.machine = quantized_machines[0]
                return
            machines |= dict.fromkeys(quantized_machines)
            yield
        self.machine = self._select_best_machine(list(machines))

    def _minimize_if_allowed(self, machine: Machine) -> Machine:
        return minimize_machine(machine) if self._allows_mode_copies else machine

    def _select_best_machine(self, machines: list[Machine]) -> Machine:
        checked_world = check_grid_world(self._spec)
        control_flow_graph = ControlFlowGraph(checked_world.world)
        entries = [
            control_flow_graph.add_policy(checked_world.check_policy(Policy("", machine)))
            for machine in machines
        ]
        simulation = GridSimulation(checked_world.world, control_flow_graph, None, self._seed)
        means = np.zeros((len(machines), kernel.CALLS + 1))
        for row, entry in zip(means, entries, strict=True):
            try:
                row[:] = scoring.score_policies(
                    simulation, [entry], _EVALUATION_EPISODES, self._seed, self._task.core_count
                )[0]
            except InputError:  # The machine has a runtime fault.
                row[:] = -_FAULT_PENALTY
        gains = means[:, kernel.PROGRESS]
        sizes = np.array(
            [sum(isinstance(node, Target) for node in walk_nodes(machine)) for machine in machines]
        )
        fitnesses = apply_bounded_penalty(
            gains,
            self._task.suite.cost_weight * (gains - means[:, kernel.RETURN])
            + _TARGET_PENALTY * sizes,
        )
        return machines[np.lexsort((sizes, -fitnesses))[0]]
