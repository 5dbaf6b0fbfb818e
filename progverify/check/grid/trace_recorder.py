"""Records a run of a grid world as plain data, with one entry per step."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from progverify.check.value_conversion import from_number, to_display_value, to_number
from progverify.domains.intervals import Array
from progverify.reference.grid.params import ParamValuation
from progverify.syntax.typed import Symbol
from progverify.syntax.typed_world import GridProblem, TransitionTable


class TraceRecorder:
    """An entry has the value of each state variable, and the `action` taken from there.

    The first and last entries also have the grids. The others have the `changes` to cells since the
    previous entry, if there are any.
    """

    def __init__(self, problem: GridProblem, valuation: ParamValuation) -> None:
        self.problem = problem
        self.params = {
            symbol.name: to_display_value(value, symbol.type)
            for symbol, value in valuation.items()
            if "." not in symbol.name
        }
        self.steps: list[dict[str, Any]] = []
        self._grids = {
            grid_index: grid.symbol
            for grid_index, grid in enumerate(problem.world.grids)
            if "." not in grid.symbol.name
        }
        self._previous_cells: Array | None = None
        self._conversion_cache: tuple[list[Any], Array] = [], np.empty(0)

    def record_step(
        self, states: Sequence[int], cells: Array, mode: int, stuck: bool, action: str | None
    ) -> None:
        """`cells` is indexed by [grid, row, column]. Booleans and enum values count from 0."""
        problem = self.problem
        pairs = zip(self.problem.world.states, states, strict=True)
        entry = {symbol.name: from_number(value, symbol.type) for symbol, value in pairs}
        if isinstance(problem.policy, TransitionTable):
            entry |= {"mode": problem.policy.mode_names[mode], "stuck": stuck}
        entry["action"] = action
        if self._previous_cells is None or action is None:
            for grid_index, grid in self._grids.items():
                entry[grid.name] = [
                    [from_number(cell, grid.type) for cell in row]
                    for row in cells[grid_index].tolist()
                ]
            self._previous_cells = cells.copy()
        elif (is_changed := cells != self._previous_cells).any():
            entry["changes"] = [
                [
                    changed_grid.name,
                    row,
                    column,
                    from_number(int(cells[grid_index, row, column]), changed_grid.type),
                ]
                for grid_index, row, column in np.argwhere(is_changed).tolist()
                if (changed_grid := self._grids.get(grid_index))
            ]
            self._previous_cells = cells.copy()
        self.steps.append(entry)

    def record_reference_step(self, values: Mapping[Symbol, Any], action: str | None) -> None:
        """Like `record_step`, for `values` from the reference semantics."""
        problem = self.problem
        symbols = [grid.symbol for grid in self.problem.world.grids]
        grids = [values[symbol].rows for symbol in symbols]
        if grids != self._conversion_cache[0]:
            numbers = [
                [[to_number(cell, symbol.type) for cell in row] for row in rows]
                if symbol.type.members
                else rows
                for symbol, rows in zip(symbols, grids, strict=True)
            ]
            self._conversion_cache = grids, np.array(numbers, np.int64)
        states = [to_number(values[symbol], symbol.type) for symbol in problem.world.states]
        mode = to_number(values[problem.mode], problem.mode.type)
        self.record_step(states, self._conversion_cache[1], mode, values[problem.stuck], action)
