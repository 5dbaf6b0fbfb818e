"""The state of a grid world, and the interpreter of its statements."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from fractions import Fraction
from functools import lru_cache

from flint import arb

from progverify.domains.exact import EXACT, MAX_RATIONAL_BITS
from progverify.domains.floats import FLOAT64
from progverify.domains.operators import ArithmeticFaultError, OverflowFaultError
from progverify.errors import Position
from progverify.reference.expressions import EvaluationError, GridValue, Value, evaluate
from progverify.reference.grid.choices import Chooser, NoOutcomeError
from progverify.reference.grid.params import ParamValuation
from progverify.syntax import typed_world
from progverify.syntax.limits import MAX_LOOP_ITERATIONS
from progverify.syntax.nodes import BOOL, INT
from progverify.syntax.typed import Binding, Expr, Symbol, TypedNode
from progverify.syntax.typed_world import (
    FAILURE_REWARD,
    LOOP_LIMIT_MESSAGE,
    NO_OUTCOME_MESSAGE,
    GridStatements,
    GridWorld,
)


@lru_cache(maxsize=2**10)
def _collect_symbols(expr: Expr) -> tuple[Symbol, ...]:
    symbols: dict[Symbol, None] = {}
    stack: list[object] = [expr]
    while stack:
        if isinstance(node := stack.pop(), Symbol):
            symbols[node] = None
        elif isinstance(node, TypedNode):
            stack += [getattr(node, field.name) for field in fields(node)]
        elif isinstance(node, tuple):
            stack += node
    return tuple(symbols)


@lru_cache(maxsize=2**12)
def _evaluate_cached(expr: Expr, *values: Value) -> Value:
    """Memoized, because a run evaluates the same expressions on the same values many times."""
    value = evaluate(expr, [dict(zip(_collect_symbols(expr), values, strict=True))], 0, EXACT)
    if expr.type == INT and isinstance(value, arb):
        message = f"this int has more than {MAX_RATIONAL_BITS:,} bits"
        raise EvaluationError(OverflowFaultError(message), expr.syntax.position)
    return int(value) if expr.type == INT else value


class GridWorldState:
    """Call `initialize` first. If `track_rewards`, each step's float64 reward is summed exactly."""

    def __init__(
        self, world: GridWorld, valuation: ParamValuation, chooser: Chooser, track_rewards: bool
    ) -> None:
        self.world, self.chooser, self.track_rewards = world, chooser, track_rewards
        self.values: dict[Symbol, Value] = {
            symbol: int(value) if symbol.type == INT else value
            for symbol, value in valuation.items()
        }
        self.height, self.width = int(valuation[world.height]), int(valuation[world.width])
        self.progress = self.costs = Fraction(0)
        self._step_reward = self._step_cost = 0.0

    def evaluate_expression(
        self, expr: Expr, overrides: Mapping[Symbol, Value] | None = None
    ) -> Value:
        values = self.values | dict(overrides) if overrides else self.values
        return _evaluate_cached(expr, *[values.get(symbol) for symbol in _collect_symbols(expr)])

    def take_snapshot(self, symbols: Iterable[Symbol]) -> tuple[Value, ...]:
        """Return a key that is equal for two states only if they agree on `symbols`."""
        values = (self.values[symbol] for symbol in symbols)
        return tuple(value.rows if isinstance(value, GridValue) else value for value in values)

    def initialize(self) -> None:
        for grid in self.world.grids:
            rows = tuple(
                tuple(self._compute_initial_cell(grid, row, column) for column in range(self.width))
                for row in range(self.height)
            )
            self.values[grid.symbol] = GridValue(rows, grid.outside)
        self._execute_statements(self.world.start)

    def _compute_initial_cell(self, grid: typed_world.Grid, row: int, column: int) -> Value:
        if isinstance(grid.initial, tuple):
            return (
                bool(grid.initial[row][column])
                if grid.symbol.type == BOOL
                else grid.initial[row][column]
            )
        return self.evaluate_expression(
            grid.initial, dict(zip(grid.indices, (row, column), strict=True))
        )

    def apply_action(self, action: str) -> None:
        self._step_reward = self._step_cost = 0.0
        self._execute_statements(self.world.before + self.world.actions[action] + self.world.after)
        if self.values[self.world.failed]:
            reward, cost = FAILURE_REWARD, 0.0
        else:
            reward, cost = self._step_reward, self._step_cost
        if self.track_rewards:
            self.progress += Fraction(reward)
            self.costs += Fraction(cost)

    def _execute_statements(self, statements: GridStatements) -> None:
        for statement in statements:
            match statement:
                case Binding(symbol, value):
                    self.values[symbol] = self.evaluate_expression(value)
                case typed_world.Store(grid, row, column, value):
                    self._store_cell(
                        grid,
                        self.evaluate_expression(row),
                        self.evaluate_expression(column),
                        self.evaluate_expression(value),
                    )
                case typed_world.Conditional(arms):
                    self._execute_statements(
                        next((body for test, body in arms if self.evaluate_expression(test)), ())
                    )
                case typed_world.Loop():
                    self._execute_loop(statement)
                case typed_world.Choose():
                    self._execute_choose(statement)
                case typed_world.ChooseCells():
                    self._execute_choose_cells(statement)
                case typed_world.AddReward(amount, is_cost) if self.track_rewards:
                    increment = evaluate(amount, [self.values], 0, FLOAT64)
                    if is_cost:
                        self._step_cost += increment
                    else:
                        self._step_reward += increment

    def _store_cell(self, grid: Symbol, row: int, column: int, value: Value) -> None:
        self.values[grid] = self.values[grid].replace_cell(row, column, value)

    def _execute_loop(self, loop: typed_world.Loop) -> None:
        iteration_count = 0
        while self.evaluate_expression(loop.condition):
            iteration_count += 1
            if iteration_count > MAX_LOOP_ITERATIONS:
                raise EvaluationError(
                    ArithmeticFaultError(LOOP_LIMIT_MESSAGE), loop.condition.syntax.position
                )
            self._execute_statements(loop.body)

    def _choose_outcome(
        self, outcome_count: int, is_feasible: Callable[[int], bool], position: Position
    ) -> int:
        try:
            return self.chooser(outcome_count, is_feasible)
        except NoOutcomeError:
            raise EvaluationError(ArithmeticFaultError(NO_OUTCOME_MESSAGE), position) from None

    def _execute_choose(self, statement: typed_world.Choose) -> None:
        ranges = {
            symbol: range(self.evaluate_expression(low), self.evaluate_expression(high) + 1)
            for symbol, low, high in statement.binders
        }

        def decode_outcome(outcome: int) -> dict[Symbol, int]:
            values = {}
            for symbol, value_range in reversed(ranges.items()):
                outcome, index = divmod(outcome, len(value_range))
                values[symbol] = value_range[index]
            return values

        outcome_count = math.prod(map(len, ranges.values()))
        selected = self._choose_outcome(
            outcome_count,
            lambda outcome: self.evaluate_expression(statement.where, decode_outcome(outcome)),
            statement.position,
        )
        self.values |= decode_outcome(selected)

    def _execute_choose_cells(self, statement: typed_world.ChooseCells) -> None:
        cell_count = self.height * self.width
        value = self.evaluate_expression(statement.value)
        candidates = {
            cell_index
            for cell_index in range(cell_count)
            if self.evaluate_expression(
                statement.where,
                dict(zip(statement.indices, divmod(cell_index, self.width), strict=True)),
            )
        }
        required_count = (
            None if statement.count is None else self.evaluate_expression(statement.count)
        )
        selected_count = self._choose_outcome(
            len(candidates) + 1,
            lambda count: required_count is None or count == required_count,
            statement.position,
        )
        for _ in range(selected_count):
            cell = self._choose_outcome(cell_count, candidates.__contains__, statement.position)
            candidates.remove(cell)
            self._store_cell(statement.grid, *divmod(cell, self.width), value)
