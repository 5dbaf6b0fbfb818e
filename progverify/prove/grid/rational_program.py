"""Linear programs with exact solutions: HiGHS finds a vertex, which is recomputed in rationals."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from flint import fmpq

from progverify.domains.exact import ExactNumber

# A coefficient for each row, or a value for each column.
SparseVector = dict[int, ExactNumber]
# A smaller value in a solution of HiGHS is taken to be 0.
_ZERO_TOLERANCE = 1e-8
# The simplex method can stall on a degenerate program. An iteration limit is deterministic.
_ITERATIONS_PER_ROW = 4


class RationalProgram:
    """Equations over columns that are nonnegative or free. A row is named by any hashable key."""

    def __init__(self) -> None:
        self._row_indices: dict[Hashable, int] = {}
        self._columns: list[SparseVector] = []
        self._lower_bounds: list[float] = []
        self._right_sides: SparseVector = {}

    @property
    def column_count(self) -> int:
        return len(self._columns)

    def add_column(self, is_free: bool = False) -> int:
        self._columns.append({})
        self._lower_bounds.append(-np.inf if is_free else 0.0)
        return len(self._columns) - 1

    def add_entry(self, row_key: Hashable, column: int | None, value: ExactNumber) -> None:
        """Add `value` to a coefficient of `column`, or to the right-hand side if that is None."""
        row = self._row_indices.setdefault(row_key, len(self._row_indices))
        vector = self._right_sides if column is None else self._columns[column]
        vector[row] = vector.get(row, 0) + value

    def minimize(self, costs: Mapping[int, float]) -> SparseVector | None:
        """Return the nonzero columns of an optimal vertex, or None if none is found."""
        # HiGHS keeps a task scheduler for each thread, and that of this one may predate a fork.
        with ThreadPoolExecutor(1) as executor:
            values = executor.submit(self._solve_in_floats, costs).result()
        if values is None:
            return None
        return self._solve_exactly(np.flatnonzero(np.abs(values) > _ZERO_TOLERANCE).tolist())

    def _solve_in_floats(self, costs: Mapping[int, float]) -> np.ndarray | None:
        import highspy

        highs = highspy.Highs()
        for option, value in (("output_flag", False), ("threads", 1), ("solver", "simplex")):
            highs.setOptionValue(option, value)
        row_count = len(self._row_indices)
        highs.setOptionValue("simplex_iteration_limit", 1000 + _ITERATIONS_PER_ROW * row_count)
        right_sides = np.array([float(self._right_sides.get(row, 0)) for row in range(row_count)])
        no_indices = np.zeros(0, np.int32)
        highs.addRows(row_count, right_sides, right_sides, 0, no_indices, no_indices, np.zeros(0))
        starts = np.cumsum([0, *map(len, self._columns)], dtype=np.int32)
        highs.addCols(
            self.column_count,
            np.array([costs.get(column, 0.0) for column in range(self.column_count)]),
            np.array(self._lower_bounds),
            np.full(self.column_count, np.inf),
            starts[-1],
            starts[:-1],
            np.array([row for column in self._columns for row in column], np.int32),
            np.array([float(value) for column in self._columns for value in column.values()]),
        )
        highs.run()
        if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        return np.array(highs.getSolution().col_value)

    def _solve_exactly(self, support: list[int]) -> SparseVector | None:
        """Solve for the columns in `support` by sparse Gaussian elimination, shortest row first."""
        rows: dict[int, SparseVector] = {row: {} for row in self._row_indices.values()}
        right_sides = {row: fmpq(self._right_sides.get(row, 0)) for row in rows}
        rows_by_column: dict[int, set[int]] = defaultdict(set)
        for column in support:
            for row, value in self._columns[column].items():
                if value:
                    rows[row][column] = fmpq(value)
                    rows_by_column[column].add(row)
        queue = sorted((len(entries), row) for row, entries in rows.items())
        pivots = []
        while queue:
            length, row = heapq.heappop(queue)
            if row not in rows or len(rows[row]) != length:
                continue
            entries = rows.pop(row)
            if not entries:
                if right_sides[row]:
                    return None
                continue
            for column in entries:
                rows_by_column[column].remove(row)
            pivot = min(entries, key=lambda column: len(rows_by_column[column]))
            pivots.append((pivot, entries, right_sides[row]))
            for other_row in sorted(rows_by_column[pivot]):
                other_entries = rows[other_row]
                factor = other_entries[pivot] / entries[pivot]
                right_sides[other_row] -= factor * right_sides[row]
                for column, value in entries.items():
                    other_entries[column] = other_entries.get(column, 0) - factor * value
                    rows_by_column[column].add(other_row)
                    if not other_entries[column]:
                        del other_entries[column]
                        rows_by_column[column].remove(other_row)
                heapq.heappush(queue, (len(other_entries), other_row))
        solution: SparseVector = {}
        for pivot, entries, right_side in reversed(pivots):
            known = sum(value * solution.get(column, 0) for column, value in entries.items())
            if right_side != known:
                solution[pivot] = (right_side - known) / entries[pivot]
        return solution
