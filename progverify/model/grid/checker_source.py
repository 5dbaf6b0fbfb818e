"""Generates the checker's source for a grid world, with exact arithmetic and no rewards.

Fixed params are constants in the source. The code that executes it must provide these functions:

    read(m, grid, r, c, outside)       write(m, grid, r, c, value)
    count(m, counter)                  some(m, counter)
    choose(m, slots, bounds, where, is_unconstrained)
                                       stores an outcome in `slots`; returns whether there is one
    scatter(m, site, count, value)     stores `value` in cells; returns whether there is an outcome
    divide(a, b)   floor(a)   sign(a)   Fraction(p, q)   Fault(number)
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from progverify.domains.exact import EXACT, to_exact
from progverify.model.grid.expression_source import OPERATOR_TEMPLATES
from progverify.model.grid.statement_source import Lines, StatementGenerator
from progverify.model.terms import Sort, Term, get_sort
from progverify.syntax import typed, typed_world
from progverify.syntax.typed import CLOCK, Binding, Choice, Symbol, SymbolKind
from progverify.syntax.typed_world import GridWorld


@dataclass(frozen=True)
class ScatterSite:
    """A `choose ... cells`. The function `predicate_name` reads a cell from `index_slots`."""

    grid_slot: int
    index_slots: tuple[int, int]
    predicate_name: str
    read_slots: frozenset[int]


class CheckerSourceGenerator(StatementGenerator):
    """`leading_keys` get the first slots. The clock saturates at `clock_limit`, if it is given."""

    operator_templates = OPERATOR_TEMPLATES | {
        "div": "divide({0}, {1})",
        "and": "({0} and {1})",
        "or": "({0} or {1})",
        "ite": "({1} if {0} else {2})",
        "floor": "floor({0})",
        "round": "round({0})",
        "sign": "sign({0})",
    }

    def __init__(
        self,
        world: GridWorld,
        leading_keys: Iterable[Hashable] = (),
        clock_limit: int | None = None,
    ) -> None:
        super().__init__(world, EXACT)
        for key in leading_keys:
            self.get_slot(key)
        self.scatter_sites: list[ScatterSite] = []
        # Each assigned slot with a term that it takes its value from.
        self.data_flows: list[tuple[int, Term]] = []
        # The grids that some statement writes.
        self.written_grids: set[int] = set()
        self._clock_limit = clock_limit
        self._outside_values = {
            grid.symbol: encode_cell_value(grid.symbol, grid.outside) for grid in world.grids
        }
        for param in world.params:
            symbol = param.symbol
            if isinstance(param, Choice):
                self.values[symbol] = self.terms.make_variable(
                    self.get_slot(symbol), get_sort(symbol.type)
                )
            else:
                self.values[symbol] = self.lower_expression(param.value)
        for sensor in world.sensors:
            if sensor.symbol.kind is SymbolKind.SENSOR:
                self.values[sensor.symbol] = self.lower_expression(sensor.value)

    def emit_real(self, value: object) -> str:
        return f"Fraction({to_exact(value).p}, {to_exact(value).q})"

    def emit_variable(self, slot: int, sort: Sort) -> str:
        return f"m[{slot}]"

    def emit_cell_read(self, grid: Symbol, row: str, column: str) -> str:
        return f"read(m, {self.get_slot(grid)}, {row}, {column}, {self._outside_values[grid]})"

    def emit_cell_count(self, number: int, is_counted: bool) -> str:
        return f"{'count' if is_counted else 'some'}(m, {number})"

    def emit_fault(self, number: int) -> str:
        return f"raise Fault({number})"

    def emit_assignment(self, statement: Binding) -> Lines:
        value = self.lower_expression(statement.value)
        if statement.symbol is CLOCK and self._clock_limit is not None:
            value = self.terms.apply_operator(
                "min", value, self.terms.make_constant(self._clock_limit)
            )
        self.data_flows.append((self.get_slot(statement.symbol), value))
        return [f"m[{self.get_slot(statement.symbol)}] = {self.emit_term(value)}"]

    def emit_store(self, statement: typed_world.Store) -> Lines:
        position = self.lower_expression(statement.row), self.lower_expression(statement.column)
        # Create the term of a read, so that analyses of cell indices cover this position too.
        self.terms.make_uninterpreted("cell", position, "int", statement.grid)
        self.written_grids.add(self.get_slot(statement.grid))
        parts = [*map(self.emit_term, position), self.emit_expression(statement.value)]
        return [f"write(m, {self.get_slot(statement.grid)}, {', '.join(parts)})"]

    def emit_choose(self, statement: typed_world.Choose, failure: str) -> Lines:
        slots = [self.get_slot(symbol) for symbol, *_ in statement.binders]
        self.data_flows += [
            (self.get_slot(symbol), self.lower_expression(bound))
            for symbol, low, high in statement.binders
            for bound in (low, high)
        ]
        bounds = ", ".join(
            f"({self.emit_expression(low)}, {self.emit_expression(high)})"
            for _, low, high in statement.binders
        )
        where = self.define_function(self.emit_expression(statement.where))
        is_unconstrained = self.lower_expression(statement.where) is self.terms.true
        call = f"choose(m, {slots}, [{bounds}], {where}, {is_unconstrained})"
        return [f"if not {call}:", f"    {failure}"]

    def is_empty_scatter(self, statement: typed_world.ChooseCells) -> bool:
        """Whether `statement` samples a map's unknown cells of one kind, and the map has none."""
        where = statement.where
        if (
            statement.count
            or not isinstance(where, typed.Cell)
            or "." not in where.grid.symbol.name
        ):
            return False
        (matrix,) = [grid.initial for grid in self.world.grids if grid.symbol is where.grid.symbol]
        return isinstance(matrix, tuple) and not any(map(any, matrix))

    def emit_scatter(self, statement: typed_world.ChooseCells, failure: str) -> Lines:
        if self.is_empty_scatter(statement):
            return ["choose(m, [], [], lambda m: True)"]  # The only outcome is 0: no cells.
        with self.bind_cell_indices(statement.indices) as indices:
            where = self.lower_expression(statement.where)
        read_slots = frozenset(self.find_read_slots(where) - set(indices))
        self.scatter_sites.append(
            ScatterSite(
                self.get_slot(statement.grid),
                indices,
                self.define_function(self.emit_term(where)),
                read_slots,
            )
        )
        self.written_grids.add(self.get_slot(statement.grid))
        count = self.emit_expression(statement.count) if statement.count else None
        value = self.emit_expression(statement.value)
        call = f"scatter(m, {len(self.scatter_sites) - 1}, {count}, {value})"
        return [f"if not {call}:", f"    {failure}"]

    def emit_reward(self, statement: typed_world.AddReward) -> Lines:
        return []


def encode_cell_value(grid: Symbol, value: int | bool | str) -> int:
    return grid.type.members.index(value) if isinstance(value, str) else int(value)
