"""Generates lines of Python source for a grid world's statements."""

from abc import abstractmethod
from collections.abc import Iterable

from progverify.domains.operators import NumberDomain
from progverify.errors import Position
from progverify.model.grid.expression_source import ExpressionGenerator
from progverify.syntax import typed_world
from progverify.syntax.limits import MAX_LOOP_ITERATIONS
from progverify.syntax.typed import Binding
from progverify.syntax.typed_world import (
    LOOP_LIMIT_MESSAGE,
    NO_OUTCOME_MESSAGE,
    GridStatement,
    GridStatements,
    GridWorld,
)

Lines = list[str]


def indent_lines(lines: Iterable[str]) -> Lines:
    return ["    " + line for line in lines] or ["    pass"]


class StatementGenerator(ExpressionGenerator):
    def __init__(self, world: GridWorld, domain: NumberDomain, first_slot: int = 0) -> None:
        super().__init__(world, domain, first_slot)
        # The message and the source position of each fault.
        self.faults: list[tuple[str, Position]] = []

    @abstractmethod
    def emit_assignment(self, statement: Binding) -> Lines: ...

    @abstractmethod
    def emit_store(self, statement: typed_world.Store) -> Lines: ...

    @abstractmethod
    def emit_choose(self, statement: typed_world.Choose, failure: str) -> Lines:
        """`failure` is the statement to execute if there is no outcome."""

    @abstractmethod
    def emit_scatter(self, statement: typed_world.ChooseCells, failure: str) -> Lines: ...

    @abstractmethod
    def emit_reward(self, statement: typed_world.AddReward) -> Lines: ...

    @abstractmethod
    def emit_fault(self, number: int) -> str:
        """Emit the statement that aborts a routine with `faults[number]`."""

    def register_fault(self, reason: str, position: Position) -> str:
        self.faults.append((reason, position))
        return self.emit_fault(len(self.faults) - 1)

    def emit_statements(self, statements: GridStatements, depth: int = 0) -> Lines:
        return [line for statement in statements for line in self._emit_statement(statement, depth)]

    def _emit_statement(self, statement: GridStatement, depth: int) -> Lines:
        match statement:
            case Binding():
                return self.emit_assignment(statement)
            case typed_world.Store():
                return self.emit_store(statement)
            case typed_world.Choose():
                return self.emit_choose(
                    statement, self.register_fault(NO_OUTCOME_MESSAGE, statement.position)
                )
            case typed_world.ChooseCells():
                return self.emit_scatter(
                    statement, self.register_fault(NO_OUTCOME_MESSAGE, statement.position)
                )
            case typed_world.AddReward():
                return self.emit_reward(statement)
            case typed_world.Conditional(arms):
                lines: Lines = []
                for condition, body in arms:
                    lines.append(f"{'elif' if lines else 'if'} {self.emit_expression(condition)}:")
                    lines += indent_lines(self.emit_statements(body, depth + 1))
                return lines
            case typed_world.Loop(condition, body):
                counter = f"rounds{depth}"
                failure = self.register_fault(LOOP_LIMIT_MESSAGE, condition.syntax.position)
                limit_check = [
                    f"{counter} += 1",
                    f"if {counter} > {MAX_LOOP_ITERATIONS}:",
                    *indent_lines([failure]),
                ]
                loop_body = indent_lines(limit_check + self.emit_statements(body, depth + 1))
                return [f"{counter} = 0", f"while {self.emit_expression(condition)}:", *loop_body]
