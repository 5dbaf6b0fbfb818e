"""Generates the source of a grid world's three compiled functions: `build`, `act` and `sense`.

The source depends only on the world's rules: not on params, a map, a policy or a property. In it,
`m` is the memory array, and `r` and `c` are a cell's row and column.
"""

from progverify.domains.exact import approximate_float, to_exact
from progverify.domains.floats import FLOAT64
from progverify.model.grid.expression_source import OPERATOR_TEMPLATES, CellCounter
from progverify.model.grid.statement_source import Lines, StatementGenerator, indent_lines
from progverify.model.terms import Sort, Term
from progverify.runner import operator_templates as operators
from progverify.runner.grid import memory
from progverify.runner.grid.memory import COST, HEIGHT, REWARD, SCRATCH_OFFSET, WIDTH
from progverify.syntax import typed_world
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import CLOCK, Binding, Symbol
from progverify.syntax.typed_world import FAILURE_REWARD, GridWorld

_SOURCE_HEADER = f"""\
{operators.PRELUDE}from numba import cfunc, njit

from progverify.jit.intrinsics import GRID_SIGNATURE, as_float64
from progverify.runner.grid.memory import *

jit_helper = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
entry_point = cfunc(GRID_SIGNATURE, cache=KEEP, error_model="numpy", forceinline=True)
"""


class GridSourceGenerator(StatementGenerator):
    """Both branches of a conditional are evaluated, as no expression of a world can fault."""

    operator_templates = operators.FLOAT_TEMPLATES | OPERATOR_TEMPLATES | {
        "div": "({0} / {1})",
        "and": "({0} & {1})",
        "or": "({0} | {1})",
        "floor": "np.int64(np.floor({0}))",
        "round": "np.int64(np.rint({0}))",
        "sign": "np.int64(np.sign({0}))",
    }  # fmt: skip

    def __init__(self, world: GridWorld) -> None:
        super().__init__(world, FLOAT64, memory.HEADER_SIZE)
        for symbol in (*(param.symbol for param in world.params), *world.states):
            self.get_slot(symbol)
        self._grids = {
            grid.symbol: (grid_index, grid) for grid_index, grid in enumerate(world.grids)
        }
        self.values[CLOCK] = self.terms.make_variable(self.get_slot(CLOCK), "int")
        self.reads_clock = False
        # The first pass discovers the cell counters, which every store must update in the second.
        self._emit_routines()
        self.faults.clear()
        routines = self._emit_routines()
        self.first_cell = memory.HEADER_SIZE + len(self.slots)
        lines = [_SOURCE_HEADER, f"CELLS = {self.first_cell}"]
        for source, name in self.functions.items():
            lines += ["@jit_helper", f"def {name}(m):", f"    return {source}"]
        for index, counter in enumerate(self.cell_counters):
            lines += [
                "@jit_helper",
                f"def count_cells{index}(m):",
                *indent_lines(self._emit_counter_body(counter)),
            ]
        # Three functions, since a small one has few registers to save at each call.
        for name, body in routines.items():
            lines += ["@entry_point", f"def {name}(m, selector):", *indent_lines(body)]
        self.module_source = "\n".join([*lines, ""])

    def emit_real(self, value: object) -> str:
        return f"({approximate_float(to_exact(value))!r})"

    def emit_variable(self, slot: int, sort: Sort) -> str:
        return f"as_float64(m)[{slot}]" if sort == "real" else f"m[{slot}]"

    def emit_cell_read(self, grid: Symbol, row: str, column: str) -> str:
        index, declaration = self._grids[grid]
        members, outside = grid.type.members, declaration.outside
        outside = members.index(outside) if isinstance(outside, str) else int(outside)
        return f"read_cell(m, CELLS + {index}, {len(self._grids)}, {row}, {column}, {outside})"

    def emit_cell_count(self, number: int, is_counted: bool) -> str:
        is_incremental = self.cell_counters[number].is_local
        count = (
            f"m[{self.get_slot(('cell_count', number))}]"
            if is_incremental
            else f"count_cells{number}(m)"
        )
        return count if is_counted else f"({count} > 0)"

    def emit_operation(self, term: Term, parts: list[str]) -> str:
        if term.operator != "ite":
            return super().emit_operation(term, parts)
        cast = "np.float64" if term.sort == "real" else "np.int64"
        return f"select_value({parts[0]} != 0, {cast}({parts[1]}), {cast}({parts[2]}))"

    def emit_fault(self, number: int) -> str:
        return f"return {-1 - number}"

    def emit_assignment(self, statement: Binding) -> Lines:
        if statement.symbol is CLOCK and not self.reads_clock:
            return []  # Counting steps would hide every cycle.
        target = self.emit_variable(
            self.get_slot(statement.symbol), "real" if statement.symbol.type == REAL else "int"
        )
        return [f"{target} = {self.emit_expression(statement.value)}"]

    def emit_store(self, statement: typed_world.Store) -> Lines:
        row, column = self.emit_expression(statement.row), self.emit_expression(statement.column)
        cell_index = f"get_cell_index(m, {row}, {column})"
        lines = [
            f"value = np.int64({self.emit_expression(statement.value)})",
            f"cell_index = {cell_index}",
        ]
        position = (
            f"{self.emit_expression(statement.row)}, {self.emit_expression(statement.column)}"
        )
        return [
            *lines,
            "if cell_index >= 0:",
            *indent_lines(self._emit_cell_write(statement.grid, position)),
        ]

    def _emit_cell_write(self, grid: Symbol, position: str) -> Lines:
        """Emit a store of `value` at `cell_index`, and updates of the affected cell counters."""
        affected_counters = [
            (index, counter)
            for index, counter in enumerate(self.cell_counters)
            if counter.is_local and self.get_slot(grid) in counter.read_slots
        ]

        def emit_counter_updates(sign: str) -> Lines:
            return [
                f"m[{self.get_slot(('cell_count', index))}] {sign}= "
                f"np.int64({counter.predicate_source})"
                for index, counter in affected_counters
            ]

        return [
            *([f"r, c = {position}"] if affected_counters else []),
            *(
                f"m[{counter.index_slots[0]}], m[{counter.index_slots[1]}] = r, c"
                for _, counter in affected_counters
            ),
            *emit_counter_updates("-"),
            f"m[CELLS + {self._grids[grid][0]} + {len(self._grids)} * cell_index] = value",
            *emit_counter_updates("+"),
        ]

    def emit_choose(self, statement: typed_world.Choose, failure: str) -> Lines:
        lines = ["total, selected, valid_count = 1, -1, 0"]
        decode_lines: Lines = []
        for index, (symbol, low, high) in enumerate(statement.binders):
            lines += [
                f"low{index} = {self.emit_expression(low)}",
                f"span{index} = max({self.emit_expression(high)} - low{index} + 1, 0)",
            ]
            lines.append(f"total *= span{index}")
            # The outcome is decoded in mixed radix. The first binder takes the last quotient.
            decode_lines[:0] = [
                f"rest, offset = divmod_unsigned(rest, span{index})" if index else "offset = rest",
                f"m[{self.get_slot(symbol)}] = low{index} + offset",
            ]
        accept_lines = [
            "valid_count += 1",
            "selected = outcome if should_replace_sample(m, valid_count) else selected",
            "if attempt < MAX_RANDOM_ATTEMPTS:",
            "    break",
        ]
        attempt_lines = [
            "outcome = rest = get_candidate(m, attempt, total)",
            *decode_lines,
            f"if {self.emit_expression(statement.where)}:",
            *indent_lines(accept_lines),
        ]
        lines += ["for attempt in range(count_attempts(m, total)):", *indent_lines(attempt_lines)]
        return [
            *lines,
            "if selected < 0:",
            *indent_lines([failure]),
            "record_choice(m, selected)",
            "rest = selected",
            *decode_lines,
        ]

    def _emit_cell_loop(self, indices: tuple[int, int], body: Lines) -> Lines:
        inner = [f"m[{indices[0]}], m[{indices[1]}] = r, c", *body]
        columns = [f"for c in range(m[{WIDTH}]):", *indent_lines(inner)]
        return [f"for r in range(m[{HEIGHT}]):", *indent_lines(columns)]

    def _emit_counter_body(self, counter: CellCounter) -> Lines:
        return [
            "count = 0",
            *self._emit_cell_loop(
                counter.index_slots, [f"count += np.int64({counter.predicate_source})"]
            ),
            "return count",
        ]

    def emit_scatter(self, statement: typed_world.ChooseCells, failure: str) -> Lines:
        with self.bind_cell_indices(statement.indices) as indices:
            candidate_lines = [
                f"m[m[{SCRATCH_OFFSET}] + total] = r * m[{WIDTH}] + c",
                f"total += np.int64({self.emit_expression(statement.where)})",
            ]
        count_arguments = (
            f"True, {self.emit_expression(statement.count)}" if statement.count else "False, 0"
        )
        store_lines = [
            f"cell_index = m[m[{SCRATCH_OFFSET}] + chosen_index]",
            *self._emit_cell_write(statement.grid, f"divmod(cell_index, m[{WIDTH}])"),
        ]
        return [
            f"total, value = 0, np.int64({self.emit_expression(statement.value)})",
            *self._emit_cell_loop(indices, candidate_lines),
            f"chosen_count = sample_cells(m, total, {count_arguments})",
            "if chosen_count < 0:",
            *indent_lines([failure]),
            "for chosen_index in range(chosen_count):",
            *indent_lines(store_lines),
        ]

    def emit_reward(self, statement: typed_world.AddReward) -> Lines:
        name = "cost" if statement.is_cost else "reward"
        failure = self.register_fault(
            f"this {name} is not a finite number", statement.amount.syntax.position
        )
        return [
            f"{name} += {self.emit_expression(statement.amount)}",
            f"if not abs({name}) < math.inf:",
            *indent_lines([failure]),
        ]

    def _emit_initialization(self) -> Lines:
        lines = []
        for index, grid in self._grids.values():
            if not isinstance(grid.initial, tuple):
                with self.bind_cell_indices(grid.indices) as indices:
                    target = f"m[CELLS + {index} + {len(self._grids)} * (r * m[{WIDTH}] + c)]"
                    lines += self._emit_cell_loop(
                        indices, [f"{target} = {self.emit_expression(grid.initial)}"]
                    )
        incremental_indices = [
            counter_index
            for counter_index, counter in enumerate(self.cell_counters)
            if counter.is_local
        ]
        lines += [
            f"m[{self.get_slot(('cell_count', counter_index))}] = count_cells{counter_index}(m)"
            for counter_index in incremental_indices
        ]
        return lines + self.emit_statements(self.world.start)

    def _emit_routines(self) -> dict[str, Lines]:
        world = self.world
        is_done = f"np.int64({self.emit_expression(self.world.is_done)})"
        lines = []
        for index, perception in enumerate(world.perceptions, len(world.actions)):
            lines += [
                f"if selector == {index}:",
                f"    return np.int64({self.emit_expression(perception.value)})",
            ]
        sensor_lines = [
            f"m[m[{SCRATCH_OFFSET}] + {sensor_index}] = {self.emit_expression(sensor.value)}"
            for sensor_index, sensor in enumerate(world.sensors)
        ]
        routines = {
            "sense": [*lines, *sensor_lines, "return 0"],
            "build": [*self._emit_initialization(), f"return {is_done}"],
        }
        lines = ["reward = cost = 0.0", *self.emit_statements(world.before)]
        for index, statements in enumerate(world.actions.values()):
            lines += [
                f"{'elif' if index else 'if'} selector == {index}:",
                *indent_lines(self.emit_statements(statements)),
            ]
        lines += self.emit_statements(world.after)
        lines += [
            f"if m[{self.get_slot(world.failed)}]:",
            f"    reward, cost = {FAILURE_REWARD}, 0.0",
        ]
        lines += [f"as_float64(m)[{REWARD}], as_float64(m)[{COST}] = reward, cost"]
        self.reads_clock = self.is_emitted(self.values[CLOCK])
        lines.append(f"return {is_done} + REWARD_FLAG * np.int64((reward != 0.0) | (cost != 0.0))")
        return routines | {"act": lines}
