"""Model-based reinforcement learning of a lookup table: it alternates sampling and planning."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from progverify.domains.intervals import Array
from progverify.syntax import nodes
from progverify.synth.plant.tables.criteria import Criterion, TransitionSampler
from progverify.synth.plant.tables.decision_lists import build_table_controller
from progverify.synth.plant.tables.encoding import MAX_TABLE_ROWS, TableEncoding
from progverify.synth.plant.tables.planning import TablePlanner, plan_exploration
from progverify.synth.plant.tables.sampling_kernel import START_KEY
from progverify.synth.plant.tables.transition_counts import (
    TransitionCounts,
    collect_keys,
    compute_standard_errors,
    estimate_model,
    merge_counts,
)

# A model in which every pair has one outcome is complete once each has this many samples.
_DETERMINISTIC_SAMPLE_COUNT = 5


@dataclass(frozen=True)
class TableEstimate:
    """What has been learned so far. Each table has an action index for each of `keys`."""

    keys: Array
    table: Array
    # For each criterion: its samples, and the table that explores its least sampled pairs.
    samples: tuple[TransitionCounts, ...] = ()
    exploration_tables: tuple[Array, ...] = ()
    controller: nodes.Controller | None = None
    # Whether `controller` meets every constraint in the estimated models.
    is_feasible: bool = False
    # Whether more samples are unlikely to change the models.
    is_complete: bool = False


INITIAL_ESTIMATE = TableEstimate(np.array([START_KEY]), np.zeros(1, np.int64))


class TableLearner:
    """Its methods do not change it, so they can run in child processes."""

    def __init__(self, sampler: TransitionSampler, encoding: TableEncoding) -> None:
        self._sampler, self._encoding = sampler, encoding

    def create_sampling_tasks(
        self,
        criteria: list[Criterion],
        estimate: TableEstimate,
        step_count: int,
        rng: random.Random,
    ) -> list[Callable[[], TransitionCounts]]:
        """Two tasks of `step_count` steps for each criterion: one exploits, and one explores."""
        exploration_tables = estimate.exploration_tables or [estimate.table] * len(criteria)
        return [
            partial(
                self._sampler.sample_steps,
                criterion,
                estimate.keys,
                table,
                step_count,
                rng.getrandbits(63),
            )
            for criterion, exploration_table in zip(criteria, exploration_tables, strict=True)
            for table in (estimate.table, exploration_table)
        ]

    def update_estimate(
        self,
        criteria: list[Criterion],
        estimate: TableEstimate,
        new_samples: list[TransitionCounts],
        explores_only: bool,
    ) -> TableEstimate | None:
        """Add the results of the sampling tasks, and plan. Returns None if there are too many keys.

        With `explores_only`, the controller is not updated if there is a new key.
        """
        samples = tuple(
            merge_counts(
                [*estimate.samples[index : index + 1], *new_samples[2 * index : 2 * index + 2]]
            )
            for index in range(len(criteria))
        )
        if len(keys := collect_keys(samples)) > MAX_TABLE_ROWS + 1:
            return None
        action_count, models, exploration_tables = len(self._encoding.joint_actions), [], []
        is_complete = len(keys) == len(estimate.keys)
        for criterion, counts in zip(criteria, samples, strict=True):
            # One step leaves the start, and a monitor may read the action of the last step.
            is_delayed = criterion.monitor_index is not None and self._sampler.reads_action(
                criterion
            )
            model, pair_counts = estimate_model(
                counts, keys, action_count, criterion.horizon + 1 + is_delayed
            )
            models.append(model)
            exploration_tables.append(plan_exploration(model, pair_counts))
            is_complete &= _is_deterministic(counts, pair_counts)
        table = np.zeros(len(keys), np.int64)
        table[keys.searchsorted(estimate.keys)] = estimate.table
        has_new_keys = len(keys) > len(estimate.keys)
        estimate = replace(
            estimate,
            keys=keys,
            table=table,
            samples=samples,
            exploration_tables=tuple(exploration_tables),
            is_complete=is_complete,
        )
        if len(keys) == 1 or (explores_only and has_new_keys):
            return estimate
        planner = TablePlanner(criteria, models)
        table = planner.find_best_table(table)
        # With several sensors, neighbouring entries predict an action better than a few samples do.
        is_smoothed = [c.monitor_index for c in criteria] == [None] and len(
            self._encoding.sensors
        ) > 1
        standard_errors = (
            compute_standard_errors(
                samples[0], keys, planner.compute_state_values(table), pair_counts
            )
            if is_smoothed
            else np.zeros_like(pair_counts)
        )
        controller, compressed = build_table_controller(
            self._encoding, keys, table, planner, standard_errors
        )
        is_feasible = not planner.compute_sort_key(compressed)[0]
        return replace(estimate, table=table, controller=controller, is_feasible=is_feasible)


def _is_deterministic(samples: TransitionCounts, pair_counts: Array) -> bool:
    """Whether each pair of a reached state has many samples, all with one target and one reward."""
    pair_counts = pair_counts[1:][pair_counts[1:].any(1)]
    outcome_count = np.count_nonzero(samples.transitions[:, 0] != START_KEY)
    return bool(
        outcome_count == pair_counts.size
        and pair_counts.min(initial=_DETERMINISTIC_SAMPLE_COUNT) >= _DETERMINISTIC_SAMPLE_COUNT
        and np.allclose(samples.total_squares * samples.counts, samples.total_rewards**2, 1e-9, 0)
    )
