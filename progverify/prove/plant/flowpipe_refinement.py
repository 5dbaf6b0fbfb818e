"""Flowpipe refinement: branch and bound on every core, with several limits on forks at guards."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from progverify.check.evidence import Box, FlowpipeSegment
from progverify.check.plant.branch_and_bound import BatchFunction, Cell, CellOutcome, CellPartition
from progverify.check.plant.checker import FlowpipeTarget, PlantChecker
from progverify.check.plant.flowpipe import SearchLimits
from progverify.workers.cluster import get_active_cluster
from progverify.workers.process_group import get_core_count
from progverify.workers.threads import map_threaded

# Forking suits guards that are seldom crossed, and relaxation suits those that chatter. The first
# limit is tried first, 0 once a set has forked, and each later one once the last was reached.
_FORK_LIMITS = (32, 512, 8_192)
# The work of a batch of cells: a few hundredths of a second on a thread, and more on a cluster.
_BATCH_WORK, _CLUSTER_BATCH_WORK = 2**25, 2**29
_MAX_BATCH_SIZE = 256
_MIN_CELL_WORK = 2**30
_DIVERGENCE_FACTOR = 10.0


@dataclass(frozen=True)
class _Strategy:
    segment: FlowpipeSegment
    partition: CellPartition
    # It starts once each other strategy has done this much work.
    start_work: int

    @cached_property
    def max_residual(self) -> float:
        """A residual that small cells stay below, as the center of the box does."""
        flowpipe = self.partition.flowpipe
        center = np.where(
            flowpipe.model.is_dynamic & flowpipe.model.is_real, flowpipe.box.mean(0), flowpipe.box
        )
        result = flowpipe.propagate_cell(
            flowpipe.create_sets(), center, SearchLimits(_MIN_CELL_WORK)
        )
        max_width = np.ptp(flowpipe.box, axis=0).max(initial=0.0)
        return _DIVERGENCE_FACTOR * max(result.residual, max_width)


def _apply_to_batch(function: BatchFunction, batch: list[Cell], _: object) -> list[CellOutcome]:
    return function(batch)


def _map_batches(function: BatchFunction, batches: list[list[Cell]]) -> Iterable[list[CellOutcome]]:
    if len(batches) == 1:
        return map(function, batches)
    return map_threaded(
        partial(_apply_to_batch, function), batches, get_core_count(), allow_cluster=True
    )


class FlowpipeRefiner:
    """Call `check_and_refine` until it returns a checked segment, or until `is_exhausted`."""

    def __init__(
        self,
        checker: PlantChecker,
        origin: Box | None,
        target: FlowpipeTarget,
        step_count: int,
        splits: tuple[tuple[int, int], ...] = (),
    ) -> None:
        self.checker, self.origin, self.target = checker, origin, target
        state_count = len(checker.obligation.state_terms)
        self._segment = FlowpipeSegment(
            step_count,
            splits,
            generator_count=min(max(100, 12 * state_count), 4 * state_count + 200),
        )
        self._strategies: dict[int, _Strategy] = {}
        self._add_strategy(_FORK_LIMITS[0])
        # The cells that failed in the last call, and the partition that they are from.
        self.failures: list[CellOutcome] = []
        self.partition = self._strategies[_FORK_LIMITS[0]].partition

    def _add_strategy(self, max_forks: int, start_work: int = 0) -> None:
        if max_forks not in self._strategies:
            segment = replace(self._segment, max_forks=max_forks)
            partition = self.checker.create_partition(segment, self.origin, self.target)
            self._strategies[max_forks] = _Strategy(segment, partition, start_work)

    def _list_partitions(self) -> list[CellPartition]:
        return [strategy.partition for strategy in self._strategies.values()]

    @property
    def is_exhausted(self) -> bool:
        return all(partition.is_stuck for partition in self._list_partitions())

    @property
    def has_failed_unsplit(self) -> bool:
        """Whether every strategy has failed on the unsplit box."""
        return all(partition.checked_cell_count for partition in self._list_partitions())

    @property
    def work(self) -> int:
        return sum(partition.work for partition in self._list_partitions())

    @property
    def proved_fraction(self) -> float:
        return max(partition.proved_fraction for partition in self._list_partitions())

    @property
    def last_safe_step(self) -> int:
        return max(partition.safe_step_count for partition in self._list_partitions()) - 1

    def check_and_refine(self, max_work: float = math.inf) -> FlowpipeSegment | None:
        """With a finite `max_work`, check one cell on this thread, and stop after that much."""
        strategy = min(
            (strategy for strategy in self._strategies.values() if not strategy.partition.is_stuck),
            key=lambda strategy: max(strategy.partition.work, strategy.start_work),
        )
        self.partition = partition = strategy.partition
        cluster = get_active_cluster()
        batch_count = cluster.thread_count if cluster else get_core_count()
        batch_work = _CLUSTER_BATCH_WORK if cluster else _BATCH_WORK
        batch_size = batch_work * partition.checked_cell_count // (partition.work + 1)
        batch_size = min(max(batch_size, 1), _MAX_BATCH_SIZE)
        if max_work < math.inf:
            batch_count = batch_size = 1
        else:
            # One expensive cell must not starve the other strategies. It is retried with more.
            max_work = max(_MIN_CELL_WORK, 2 * self.work)
        # Stopping diverged cells early is worth its reference run only if cells are expensive.
        is_expensive = (
            partition.splits and partition.work > _BATCH_WORK * partition.checked_cell_count / 8
        )
        with np.errstate(all="ignore"):
            limits = SearchLimits(max_work, strategy.max_residual if is_expensive else math.inf)
            self.failures = partition.refine_cells(batch_count, batch_size, _map_batches, limits)
        if partition.is_proved:
            return replace(strategy.segment, splits=tuple(partition.splits))
        peak_set_count = max(
            (failure.result.peak_set_count for failure in self.failures), default=0
        )
        max_forks = strategy.segment.max_forks
        if peak_set_count > 1:
            self._add_strategy(0)
        if peak_set_count >= max_forks > 0:
            for limit in [limit for limit in _FORK_LIMITS if limit > max_forks][:1]:
                # One cell with the greatest limit may cost more than a whole proof with the others.
                self._add_strategy(limit, partition.work if limit == _FORK_LIMITS[-1] else 0)
        return None
