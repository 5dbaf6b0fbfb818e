"""Evaluates a grid world's layers along a finished trace, so that no run or proof pays for them."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from progverify.check.grid.symbolic_int import divide, sign
from progverify.check.value_conversion import from_number, to_number
from progverify.model.grid.checker_source import CheckerSourceGenerator
from progverify.reference.grid.params import list_free_params
from progverify.render.scenes import LAYER_CHANGES, LAYER_PREFIX, is_blank
from progverify.results import Step
from progverify.syntax.typed import CLOCK, Symbol
from progverify.syntax.typed_world import GridWorld, Layer

# This many take seconds. A trace that needs more is left without its layers.
MAX_CELL_EVALUATIONS = 1_000_000

Matrix = list[list[Any]]
# The values of the generated code's slots. A grid is a tuple of rows.
Memory = list[Any]


class _EvaluationLimitError(Exception):
    """The layers need more than `MAX_CELL_EVALUATIONS` evaluations."""


def _read_cell(memory: Memory, grid_slot: int, row: int, column: int, outside: int) -> Any:
    rows = memory[grid_slot]
    return rows[row][column] if 0 <= row < len(rows) and 0 <= column < len(rows[0]) else outside


def _describe_cell(layer: Layer, numbers: Sequence[int]) -> str | int | None:
    """Return the label of a cell, or the value of a layer that is one int. A blank cell is None."""
    pairs = zip(numbers, layer.values, strict=True)
    values = [from_number(int(number), expr.type) for number, expr in pairs]
    if any(map(is_blank, values)):
        return None
    if len(values) == 1 and type(values[0]) is int:
        return values[0]
    return " ".join(layer.name if value is True else str(value) for value in values)


class _LayerEvaluator:
    """Runs the checker's generated source, which is much faster than the reference semantics."""

    def __init__(self, world: GridWorld, params: Step) -> None:
        self._world, self._generator = world, CheckerSourceGenerator(world)
        generator = self._generator
        self._height, self._width = params[world.height.name], params[world.width.name]
        self._evaluation_count = 0
        self._namespace: dict[str, Any] = {
            "read": _read_cell,
            "count": self._count_cells,
            "some": lambda memory, index: self._count_cells(memory, index) > 0,
            "divide": divide,
            "floor": math.floor,
            "sign": sign,
            "Fraction": Fraction,
        }
        # For each layer: its function, the slots of its indices, and the other slots that it reads.
        self._compiled_layers: dict[Layer, tuple[Any, tuple[int, int], set[int]]] = {}
        for layer in world.layers:
            with generator.bind_cell_indices(layer.indices) as index_slots:
                terms = [generator.lower_expression(value) for value in layer.values]
            read_slots = set().union(*map(generator.find_read_slots, terms)) - set(index_slots)
            function = self._compile(f"[{', '.join(map(generator.emit_term, terms))}]")
            self._compiled_layers[layer] = function, index_slots, read_slots
        self._predicates = [
            self._compile(counter.predicate_source) for counter in generator.cell_counters
        ]
        for source, name in generator.functions.items():
            self._namespace[name] = self._compile(source)
        self._grids = {grid.symbol.name: grid.symbol for grid in world.grids}
        free_params = [param.symbol for param in list_free_params(world)]
        for symbol in (*free_params, *world.states, *self._grids.values(), CLOCK):
            generator.get_slot(symbol)
        self._memory: Memory = [0] * len(generator.slots)
        for symbol in free_params:
            self._store(symbol, to_number(params[symbol.name], symbol.type))
        self._cache: dict[tuple[Any, ...], Matrix] = {}

    def _compile(self, source: str) -> Any:
        """`source` has only slot numbers and constants, and no text from the spec."""
        return eval(f"lambda m: {source}", self._namespace)

    def _store(self, symbol: Symbol, value: Any) -> None:
        self._memory[self._generator.get_slot(symbol)] = value

    def _map_cells(self, function: Callable[[Memory], Any], index_slots: tuple[int, int]) -> Matrix:
        self._evaluation_count += self._height * self._width
        if self._evaluation_count > MAX_CELL_EVALUATIONS:
            raise _EvaluationLimitError
        memory, (row_slot, column_slot) = self._memory, index_slots
        matrix: Matrix = []
        for row in range(self._height):
            matrix.append([])
            for column in range(self._width):
                memory[row_slot], memory[column_slot] = row, column
                matrix[-1].append(function(memory))
        return matrix

    def _count_cells(self, memory: Memory, index: int) -> int:
        counter = self._generator.cell_counters[index]
        key = index, *(memory[slot] for slot in counter.read_slots)
        if key not in self._cache:
            self._cache[key] = self._map_cells(self._predicates[index], counter.index_slots)
        return sum(map(sum, self._cache[key]))

    def load_step(self, step_index: int, step: Step) -> None:
        """Call this for each step in order, since a step may have only the changes to a grid."""
        self._store(CLOCK, step_index)
        for symbol in self._world.states:
            self._store(symbol, to_number(step[symbol.name], symbol.type))
        for name in self._grids.keys() & step.keys():
            grid = self._grids[name]
            rows = (tuple(to_number(cell, grid.type) for cell in row) for row in step[name])
            self._store(grid, tuple(rows))
        changes = step.get("changes")
        for name, row, column, value in changes if isinstance(changes, list) else ():
            grid = self._grids[name]
            old_rows = self._memory[self._generator.get_slot(grid)]
            new_row = list(old_rows[row])
            new_row[column] = to_number(value, grid.type)
            self._store(grid, (*old_rows[:row], tuple(new_row), *old_rows[row + 1 :]))

    def evaluate_layer(self, layer: Layer) -> Matrix:
        """Return the same object whenever the values that `layer` reads are the same."""
        function, index_slots, read_slots = self._compiled_layers[layer]
        key = layer, *(self._memory[slot] for slot in read_slots)
        if key not in self._cache:
            self._cache[key] = self._map_cells(
                lambda memory: _describe_cell(layer, function(memory)), index_slots
            )
        return self._cache[key]


def _list_changes(key: str, old_cells: Matrix, new_cells: Matrix) -> list[list[Any]]:
    return [
        [key, row, column, new_value]
        for row, (old_row, new_row) in enumerate(zip(old_cells, new_cells, strict=True))
        for column, (old_value, new_value) in enumerate(zip(old_row, new_row, strict=True))
        if old_value != new_value
    ]


def add_layers(world: GridWorld, params: Step, steps: list[Step]) -> list[Step]:
    """Return `steps` with each layer's cells in the first one, and their changes in the others."""
    if not world.layers:
        return steps
    evaluator = _LayerEvaluator(world, params)
    previous_cells: dict[str, Matrix] = {}
    layered_steps = []
    for step_index, step in enumerate(steps):
        evaluator.load_step(step_index, step)
        try:
            cells = {
                LAYER_PREFIX + layer.name: evaluator.evaluate_layer(layer) for layer in world.layers
            }
        except _EvaluationLimitError:
            return steps
        changes = [
            change
            for key, old_cells in previous_cells.items()
            if old_cells is not cells[key]
            for change in _list_changes(key, old_cells, cells[key])
        ]
        if step_index == 0:
            layered_steps.append(step | cells)
        else:
            layered_steps.append(step | {LAYER_CHANGES: changes} if changes else step)
        previous_cells = cells
    return layered_steps
