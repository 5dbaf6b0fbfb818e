"""The concrete domain for grids: a known size and known cells, with hash-consed rows."""

import math

from progverify.check.errors import EvidenceRejectedError
from progverify.check.grid.grid_domain import GridDomain, SlotMemory
from progverify.check.grid.path_enumeration import PathEnumerator
from progverify.check.grid.symbolic_int import SlotValue
from progverify.model.grid.obligations import GridObligation

# The maximum number of subsets that are enumerated for one `choose ... cells`.
MAX_SUBSETS = 70_000


class ConcreteGrid(GridDomain):
    """A grid is a tuple of row ids. Equal rows have the same id.

    Hashing a `SymbolicInt` raises, so one never enters a grid or a cache key.
    """

    def __init__(self, obligation: GridObligation, enumerator: PathEnumerator) -> None:
        super().__init__(obligation, enumerator)
        self._rows: list[tuple[SlotValue, ...]] = []
        self._row_ids: dict[tuple[SlotValue, ...], int] = {}
        self._cache: dict[tuple[SlotValue, ...], SlotValue] = {}

    def _intern_row(self, cells: tuple[SlotValue, ...]) -> int:
        row_id = self._row_ids.setdefault(cells, len(self._rows))
        if row_id == len(self._rows):
            self._rows.append(cells)
        return row_id

    def initialize_grids(self, memory: SlotMemory) -> None:
        rows, columns = map(range, self.functions["extent"](memory))
        for grid in self.obligation.grids:
            key = (
                "first",
                grid,
                *(memory[slot] for slot in self.obligation.initializer_reads[grid]),
                rows,
                columns,
            )
            if key not in self._cache:
                cells = (
                    tuple(self.get_initial_value(memory, grid, row, column) for column in columns)
                    for row in rows
                )
                self._cache[key] = tuple(map(self._intern_row, cells))
            memory[grid] = self._cache[key]

    def read_cell(
        self, memory: SlotMemory, grid: int, row: SlotValue, column: SlotValue, outside: int
    ) -> SlotValue:
        if 0 <= row < len(memory[grid]):
            cells = self._rows[memory[grid][row]]
            if 0 <= column < len(cells):
                return cells[column]
        return outside

    def write_cell(
        self, memory: SlotMemory, grid: int, row: SlotValue, column: SlotValue, value: SlotValue
    ) -> None:
        rows = memory[grid]
        if 0 <= row < len(rows):
            cells = self._rows[rows[row]]
            if 0 <= column < len(cells):
                row_id = self._intern_row((*cells[:column], value, *cells[column + 1 :]))
                memory[grid] = (*rows[:row], row_id, *rows[row + 1 :])

    def count_cells(self, memory: SlotMemory, counter_index: int) -> SlotValue:
        counter = self.obligation.generator.cell_counters[counter_index]
        cache = self._cache
        height, width = self.functions["extent"](memory)
        key = (counter_index, height, width, *[memory[slot] for slot in counter.read_slots])
        if key not in cache:
            total = 0
            for row in range(height):
                # A local counter's result for a row depends only on that row of each grid.
                row_key = (
                    counter_index,
                    row,
                    *[
                        value[row] if counter.is_local and type(value) is tuple else value
                        for value in key[1:]
                    ],
                    "row",
                )
                if row_key not in cache:
                    cells = (
                        self.evaluate_at_cell(
                            memory, counter.index_slots, row, column, f"census{counter_index}"
                        )
                        for column in range(width)
                    )
                    cache[row_key] = sum(1 for is_match in cells if is_match)
                total += cache[row_key]
            cache[key] = total
        return cache[key]

    def has_matching_cell(self, memory: SlotMemory, counter_index: int) -> bool:
        return self.count_cells(memory, counter_index) > 0

    def choose_cells(
        self, memory: SlotMemory, site_index: int, count: SlotValue, value: SlotValue
    ) -> bool:
        site = self.obligation.generator.scatter_sites[site_index]
        height, width = self.functions["extent"](memory)
        key = ("where", site_index, height, width, *(memory[slot] for slot in site.read_slots))
        if key not in self._cache:
            cells = (divmod(cell_index, width) for cell_index in range(height * width))
            self._cache[key] = [
                (row, column)
                for row, column in cells
                if self.evaluate_at_cell(memory, site.index_slots, row, column, site.predicate_name)
            ]
        available = self._cache[key]
        if count is not None and count not in range(len(available) + 1):
            return False
        chosen = [available[index] for index in self._choose_subset(len(available), count)]
        for row, column in chosen:
            self.write_cell(memory, site.grid_slot, row, column, value)
        return True

    def _choose_subset(self, available: int, count: int | None) -> list[int]:
        """Branch over sets of `count` indices below `available`; if None, smaller sets first."""
        subset_count = 2**available if count is None else math.comb(available, count)
        if subset_count > MAX_SUBSETS:
            raise EvidenceRejectedError("there are too many worlds to enumerate")
        if count is None:
            count = self.enumerator.choose_branch(available + 1)
        indices: list[int] = []
        first_index = 0
        for remaining_count in reversed(range(count)):
            option_count = available - remaining_count - first_index
            index = first_index + self.enumerator.choose_branch(option_count)
            indices.append(index)
            first_index = index + 1
        return indices
