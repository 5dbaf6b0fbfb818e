"""Generates the source of a grid world with a fourth function, `judge`: an event's monitor."""

from progverify.model.grid.monitor_state import add_monitor_state
from progverify.model.grid.statement_source import Lines
from progverify.model.monitor import build_status_expression, compile_monitor
from progverify.model.terms import Term, collect_subterms
from progverify.runner.grid.environment_source import GridSourceGenerator
from progverify.runner.grid.event_kernel import INTEGER_TOO_LARGE
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.nodes import INT
from progverify.syntax.typed import CLOCK, Binding, Property
from progverify.syntax.typed_world import AddReward, GridProblem, Store

_SOURCE_PREFIX = "from progverify.runner.grid.event_kernel import record_overflow\n"
_PRODUCT_OPERATORS = ("mul", "square")
_OVERFLOW_FLAG = "overflow"


def _may_overflow(term: Term) -> bool:
    """Whether `term` is int arithmetic on a product. Stored ints have a range check instead."""
    return (
        term.sort == "int"
        and term.operator in ("add", "sub", *_PRODUCT_OPERATORS)
        and any(subterm.operator in _PRODUCT_OPERATORS for subterm in collect_subterms([term]))
    )


def _emit_range_check(value: str) -> Lines:
    return [
        f"if not -{MAX_INTEGER} <= {value} <= {MAX_INTEGER}:",
        f"    return {INTEGER_TOO_LARGE}",
    ]


class EventSourceGenerator(GridSourceGenerator):
    """`world` includes the registers of `monitor`. As in a proof, rewards are not evaluated."""

    def __init__(self, problem: GridProblem, event: Property) -> None:
        self._problem = problem
        world, self.monitor, self._signals = add_monitor_state(
            problem.world, compile_monitor(event)
        )
        super().__init__(world)
        self.module_source = _SOURCE_PREFIX + self.module_source

    def emit_operation(self, term: Term, parts: list[str]) -> str:
        result = super().emit_operation(term, parts)
        if not _may_overflow(term):
            return result
        approximation = super().emit_operation(term, [f"np.float64({part})" for part in parts])
        return f"record_overflow(m, {self.get_slot(_OVERFLOW_FLAG)}, {result}, {approximation})"

    def emit_reward(self, statement: AddReward) -> Lines:
        return []

    def emit_assignment(self, statement: Binding) -> Lines:
        lines, symbol = super().emit_assignment(statement), statement.symbol
        # `judge` evaluates the signals, and cannot return a fault.
        is_signal = any(symbol is signal.symbol for signal in self._signals)
        if symbol.type != INT or symbol is CLOCK or is_signal:
            return lines
        return [*lines, *_emit_range_check(self.emit_variable(self.get_slot(symbol), "int"))]

    def emit_store(self, statement: Store) -> Lines:
        lines = super().emit_store(statement)
        return [*lines, *_emit_range_check("value")] if statement.grid.type == INT else lines

    def _emit_routines(self) -> dict[str, Lines]:
        self.mode_slot = self.get_slot(self._problem.mode)
        self.stuck_slot = self.get_slot(self._problem.stuck)
        # This comes first, as the other routines count steps only if something reads the clock.
        lines = self.emit_statements(self._signals)
        status = self.emit_expression(build_status_expression(self.monitor.list_status_cases()))
        lines += [
            f"status = np.int64({status})",
            f"return {INTEGER_TOO_LARGE} if m[{self.get_slot(_OVERFLOW_FLAG)}] else status",
        ]
        return super()._emit_routines() | {"judge": lines}
