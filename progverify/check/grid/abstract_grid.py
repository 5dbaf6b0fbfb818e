"""An abstract domain for grids of symbolic size or content, with lazy initialization of cells.

The grid is partitioned into blocks, each with a set of possible values. Reading a cell branches on
its value and splits it from its block.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import pairwise, product, starmap

from progverify.check.grid.grid_domain import GridDomain, SlotMemory
from progverify.check.grid.grid_partition import (
    BlockContent,
    CellValue,
    GridPartition,
    join_contents,
)
from progverify.check.grid.linear_constraints import LinearExpression
from progverify.check.grid.path_enumeration import InfeasiblePathError, PathEnumerator
from progverify.check.grid.symbolic_int import SlotValue, SymbolicInt, to_linear_expression
from progverify.model.grid.checker_source import ScatterSite
from progverify.model.grid.obligations import GridObligation

# A `CellValue` is a concrete value; or this marker, for the cell's initial value; or a pair (site,
# value): the value that a `choose ... cells` stores, if its predicate holds at the cell.
INITIAL_VALUE = "first"
_INITIAL_VALUE_ONLY = frozenset({INITIAL_VALUE})
# The distances from an edge at which `_has_enough_cells` looks for a line of eligible cells.
_EDGE_OFFSETS = range(4)
# The start, inclusive, and the end, exclusive, of a range of rows or columns.
_IndexRange = Sequence[SlotValue]
# The minimum and the maximum number of cells. None is no maximum.
_CountBounds = tuple[int, int | None]


class AbstractGrid(GridDomain):
    """All grids share one `GridPartition`, in `partition_slot`.

    The number of cells that a `choose ... cells` picked is not tracked.
    """

    def __init__(self, obligation: GridObligation, enumerator: PathEnumerator) -> None:
        super().__init__(obligation, enumerator)
        self.partition_slot = obligation.state_size
        self._grid_indices = {
            grid: index for index, grid in enumerate(sorted(obligation.generator.written_grids))
        }
        self._constant_slots = {
            *range(len(obligation.free_params)),
            *(obligation.grids.keys() - self._grid_indices.keys()),
        }
        self._unread_content: BlockContent = (_INITIAL_VALUE_ONLY,) * len(self._grid_indices)
        self._count_cache: dict[Hashable, dict[Hashable, _CountBounds]] = {}
        self.last_read_cell: tuple[SlotValue, SlotValue] = (0, 0)

    def initialize_grids(self, memory: SlotMemory) -> None:
        memory[self.partition_slot] = GridPartition(
            (), (), (((_INITIAL_VALUE_ONLY,) * len(self._grid_indices),),)
        )

    def _is_inside(self, memory: SlotMemory, row: SlotValue, column: SlotValue) -> bool:
        height, width = self.functions["extent"](memory)
        return 0 <= row < height and 0 <= column < width

    def _find_band(self, cuts: tuple[LinearExpression, ...], index: SlotValue) -> int:
        for band, cut in enumerate(cuts):
            if index < self.path_condition.build_value(*cut):
                return band
        return len(cuts)

    def _isolate_row(
        self, partition: GridPartition, row: SlotValue, size: SlotValue
    ) -> tuple[GridPartition, int]:
        """Split `partition` so that `row` has its own band. Return it and the band's index."""
        band = self._find_band(partition.row_cuts, row)
        cuts = partition.row_cuts
        band_end = self.path_condition.build_value(*cuts[band]) if band < len(cuts) else size
        if row + 1 < band_end:
            partition = partition.split_band(band, to_linear_expression(row + 1))
        band_start = self.path_condition.build_value(*cuts[band - 1]) if band else 0
        if row > band_start:
            return partition.split_band(band, to_linear_expression(row)), band + 1
        return partition, band

    def _set_cell(
        self, memory: SlotMemory, grid: int, row: SlotValue, column: SlotValue, value: CellValue
    ) -> None:
        height, width = self.functions["extent"](memory)
        partition, column_band = self._isolate_row(
            memory[self.partition_slot].transpose(), column, width
        )
        partition, row_band = self._isolate_row(partition.transpose(), row, height)
        memory[self.partition_slot] = partition.replace_block_values(
            row_band, column_band, self._grid_indices[grid], frozenset({value})
        )

    def read_cell(
        self, memory: SlotMemory, grid: int, row: SlotValue, column: SlotValue, outside: int
    ) -> SlotValue:
        if not self._is_inside(memory, row, column):
            return outside
        if grid not in self._grid_indices:
            return self.get_initial_value(memory, grid, row, column)
        partition = memory[self.partition_slot]
        sites = self.obligation.generator.scatter_sites
        row_band = self._find_band(partition.row_cuts, row)
        column_band = self._find_band(partition.column_cuts, column)
        content = partition.contents[row_band][column_band]
        self.last_read_cell = row, column
        candidates: dict[SlotValue, CellValue] = {}
        for candidate in sorted(content[self._grid_indices[grid]], key=str):
            if candidate == INITIAL_VALUE:
                candidates[self.get_initial_value(memory, grid, row, column)] = candidate
            elif type(candidate) is not tuple:
                candidates.setdefault(candidate, candidate)
            elif self.evaluate_at_cell(
                memory,
                sites[candidate[0]].index_slots,
                row,
                column,
                sites[candidate[0]].predicate_name,
            ):
                candidates.setdefault(candidate[1], candidate)
        if not candidates:
            raise InfeasiblePathError
        value, candidate = list(candidates.items())[self.enumerator.choose_branch(len(candidates))]
        if len(candidates) > 1:
            self._set_cell(memory, grid, row, column, candidate)
        return value

    def write_cell(
        self, memory: SlotMemory, grid: int, row: SlotValue, column: SlotValue, value: SlotValue
    ) -> None:
        if self._is_inside(memory, row, column):
            self._set_cell(
                memory,
                grid,
                row,
                column,
                INITIAL_VALUE
                if value == self.get_initial_value(memory, grid, row, column)
                else value,
            )

    def choose_cells(
        self, memory: SlotMemory, site_index: int, count: SlotValue, value: SlotValue
    ) -> bool:
        site = self.obligation.generator.scatter_sites[site_index]
        partition = memory[self.partition_slot]
        if count is not None and not (count >= 0 and self._has_enough_cells(memory, site, count)):
            return False
        candidate = (site_index, value) if site.read_slots <= self._constant_slots else value
        added = tuple(
            frozenset({candidate} if grid == site.grid_slot else ()) for grid in self._grid_indices
        )
        self._unread_content = join_contents(self._unread_content, added)
        contents = tuple(
            tuple(join_contents(content, added) for content in band) for band in partition.contents
        )
        memory[self.partition_slot] = partition._replace(contents=contents)
        return True

    def _has_enough_cells(self, memory: SlotMemory, site: ScatterSite, count: SlotValue) -> bool:
        """Whether at least `count` cells are provably eligible, in total or along some edge."""
        height, width = self.functions["extent"](memory)

        def is_eligible(rows: _IndexRange, columns: _IndexRange) -> bool:
            return self._evaluate_over_region(
                memory,
                site.index_slots,
                site.predicate_name,
                memory[self.partition_slot],
                rows,
                columns,
            ) == {True}

        if type(height) is type(width) is int:
            cells = product(range(height), range(width))
            return count <= sum(
                1 for row, column in cells if is_eligible((row, row + 1), (column, column + 1))
            )

        def is_line_eligible(
            start_margin: int, end_margin: int, edge_offset: int, from_far_edge: bool, is_row: bool
        ) -> bool:
            length, depth = (width, height) if is_row else (height, width)
            line = depth - 1 - edge_offset if from_far_edge else edge_offset
            across, along = (line, line + 1), (start_margin, length - end_margin)
            fits = self.enumerate_truth_values(
                lambda: 0 <= line < depth and max(count, 1) <= along[1] - start_margin
            )
            if fits != {True}:
                return False
            return is_eligible(across, along) if is_row else is_eligible(along, across)

        lines = product(_EDGE_OFFSETS, _EDGE_OFFSETS, _EDGE_OFFSETS, (False, True), (True, False))
        return any(starmap(is_line_eligible, lines)) or count == 0

    def enumerate_truth_values(self, predicate: Callable[[], object]) -> set[bool]:
        saved_cell = self.last_read_cell
        results = super().enumerate_truth_values(predicate)
        self.last_read_cell = saved_cell
        return results

    def forget_distant_cells(self, memory: SlotMemory, radius: int) -> None:
        """Widen the chosen cells of blocks that are farther than `radius` from the last read."""
        partition, extent = memory[self.partition_slot], self.functions["extent"](memory)
        if any(type(size) is SymbolicInt for size in (*extent, *self.last_read_cell)) or any(
            cut[0] for cut in partition.row_cuts + partition.column_cuts
        ):
            return
        near_flags = []
        for cuts, size, index in zip(partition, extent, self.last_read_cell, strict=False):
            boundaries = [0, *(cut[1] for cut in cuts), size]
            near_flags.append(
                [
                    start <= index + radius and index - radius < stop
                    for start, stop in pairwise(boundaries)
                ]
            )
        contents = tuple(
            tuple(
                content
                if is_row_near and is_column_near
                else tuple(map(_widen_cell_values, content, self._unread_content, strict=True))
                for content, is_column_near in zip(band, near_flags[1], strict=True)
            )
            for band, is_row_near in zip(partition.contents, near_flags[0], strict=True)
        )
        memory[self.partition_slot] = partition._replace(contents=contents)

    def _evaluate_over_region(
        self,
        memory: SlotMemory,
        index_slots: tuple[int, int],
        predicate: str,
        partition: GridPartition,
        rows: _IndexRange,
        columns: _IndexRange,
    ) -> set[bool]:
        """Return the booleans that the function `predicate` may give in `rows` and `columns`."""

        def evaluate_at_any_cell() -> SlotValue:
            memory_copy = [
                *memory[: self.partition_slot],
                partition,
                *memory[self.partition_slot + 1 :],
            ]
            row, column = (
                start
                if to_linear_expression(stop - start) == ((), 1)
                else self.path_condition.create_variable(start, stop - 1)
                for start, stop in (rows, columns)
            )
            return self.evaluate_at_cell(memory_copy, index_slots, row, column, predicate)

        return self.enumerate_truth_values(evaluate_at_any_cell)

    def _evaluate_count_predicate(
        self,
        memory: SlotMemory,
        counter_index: int,
        partition: GridPartition,
        rows: _IndexRange,
        columns: _IndexRange,
    ) -> set[bool]:
        index_slots = self.obligation.generator.cell_counters[counter_index].index_slots
        return self._evaluate_over_region(
            memory, index_slots, f"census{counter_index}", partition, rows, columns
        )

    def _bound_block_count(
        self,
        memory: SlotMemory,
        counter_index: int,
        content: BlockContent,
        rows: _IndexRange,
        columns: _IndexRange,
    ) -> _CountBounds:
        """Bound the number of cells in one block that a local cell counter matches."""
        single_block = GridPartition((), (), ((content,),))
        if any(type(end) is SymbolicInt for end in (*rows, *columns)):
            results = self._evaluate_count_predicate(
                memory, counter_index, single_block, rows, columns
            )
            is_single_cell = all(
                to_linear_expression(stop - start) == ((), 1) for start, stop in (rows, columns)
            )
            minimum = 1 if results == {True} else 0
            if True not in results:
                return minimum, 0
            return minimum, 1 if is_single_cell else None
        cell_results = [
            self._evaluate_count_predicate(
                memory, counter_index, single_block, (row, row + 1), (column, column + 1)
            )
            for row in range(*rows)
            for column in range(*columns)
        ]
        return cell_results.count({True}), sum(1 for results in cell_results if True in results)

    def _bound_cell_count(
        self, memory: SlotMemory, counter_index: int, needs_count: bool
    ) -> _CountBounds:
        """Bound the number of matching cells.

        Unless `needs_count`, the result only tells whether each bound is 0.
        """
        partition = memory[self.partition_slot]
        height, width = self.functions["extent"](memory)
        if not self.obligation.generator.cell_counters[counter_index].is_local:
            results = self._evaluate_count_predicate(
                memory, counter_index, partition, (0, height), (0, width)
            )
            minimum = 1 if results == {True} else 0
            return minimum, None if True in results else 0
        params = tuple(map(to_linear_expression, memory[: len(self.obligation.free_params)]))
        context = (counter_index, params, frozenset(self.path_condition.bounds.items()))
        block_counts = self._count_cache.setdefault(context, {})
        rows, columns = (
            [((), 0), *cuts, to_linear_expression(size)]
            for cuts, size in ((partition.row_cuts, height), (partition.column_cuts, width))
        )
        minimum = 0
        maximum: int | None = 0
        for i, band in enumerate(partition.contents):
            for j, content in enumerate(band):
                key = content, rows[i], rows[i + 1], columns[j], columns[j + 1]
                if (block_count := block_counts.get(key)) is None:
                    boundaries = [self.path_condition.build_value(*end) for end in key[1:]]
                    block_count = block_counts[key] = self._bound_block_count(
                        memory, counter_index, content, boundaries[:2], boundaries[2:]
                    )
                minimum += block_count[0]
                maximum = (
                    None if maximum is None or block_count[1] is None else maximum + block_count[1]
                )
                if minimum and not needs_count:
                    return minimum, maximum
        return minimum, maximum

    def count_cells(self, memory: SlotMemory, counter_index: int) -> SlotValue:
        minimum, maximum = self._bound_cell_count(memory, counter_index, needs_count=True)
        return (
            minimum if minimum == maximum else self.path_condition.create_variable(minimum, maximum)
        )

    def has_matching_cell(self, memory: SlotMemory, counter_index: int) -> bool:
        minimum, maximum = self._bound_cell_count(memory, counter_index, needs_count=False)
        return minimum > 0 or (maximum != 0 and self.enumerator.choose_branch(2) == 0)


def _widen_cell_values(
    candidates: frozenset[CellValue], unread_values: frozenset[CellValue]
) -> frozenset[CellValue]:
    return unread_values if candidates <= unread_values else candidates
