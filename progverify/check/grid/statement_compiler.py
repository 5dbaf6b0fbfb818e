"""Compiles a grid world's statements for the explicit-state engine."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from flint import fmpq

from progverify.check.explicit import opcodes
from progverify.check.explicit.assembler import Label, Register
from progverify.check.explicit.graph import FAULT
from progverify.check.grid.expression_compiler import ExpressionCompiler
from progverify.domains.exact import ExactNumber
from progverify.syntax import typed_world
from progverify.syntax.limits import MAX_LOOP_ITERATIONS
from progverify.syntax.typed import CLOCK, Binding
from progverify.syntax.typed_world import GridStatement, GridStatements

# The maximum number of outcomes that are enumerated for one choice.
MAX_OUTCOMES = 20_000_000
# There are far more subsets than that if they have more members and more non-members than this.
_MAX_COUNTED_CELLS = 64
# The records before and after the cells of a subset.
_SUBSET_START, _SUBSET_END = -1, -2


def _count_subsets(available_count: ExactNumber, size: ExactNumber) -> ExactNumber:
    """A binomial coefficient, or a power of 2 if `size` is -1. It is exact up to `MAX_OUTCOMES`."""
    available_count, size = int(available_count), int(size)
    if size < 0:
        return fmpq(2 ** min(available_count, _MAX_COUNTED_CELLS))
    return fmpq(math.comb(available_count, min(size, available_count - size, _MAX_COUNTED_CELLS)))


def decode_outcomes(records: Sequence[ExactNumber]) -> list[int]:
    """Convert the records of a path to outcomes, as the reference semantics numbers them."""
    outcomes: list[int] = []
    size_index = 0
    for record in map(int, records):
        if record == _SUBSET_END:
            outcomes[size_index] = len(outcomes) - size_index - 1
            continue
        if record == _SUBSET_START:
            size_index = len(outcomes)
        outcomes.append(record)
    return outcomes


class StatementCompiler(ExpressionCompiler):
    """A path has the probability of its choices, and records them for `decode_outcomes`."""

    def _emit_fault_unless(self, condition: Register) -> None:
        with self.assembler.open_branch(condition, is_negated=True):
            self.assembler.emit_edge(FAULT)

    def apply_choice_probability(self, outcome_count: Register) -> None:
        """Account for a uniform choice among `outcome_count` outcomes."""
        assembler = self.assembler
        limit = assembler.get_constant(MAX_OUTCOMES)
        with assembler.open_branch(assembler.apply_operator("lt", limit, outcome_count)):
            assembler.reject_model("there are too many worlds to enumerate")
        assembler.update_register(opcodes.PROBABILITY, "div", outcome_count)

    def choose_index(self, count: Register) -> Register:
        return self.assembler.choose_index(count)

    def choose_membership(self, remaining_size: Register, remaining_count: Register) -> Register:
        """Whether a subset has the next of `remaining_count` elements, given `remaining_size`.

        That size is from 1 to `remaining_count` - 1, or negative if any size is allowed.
        """
        assembler = self.assembler
        branch = assembler.choose_index(assembler.get_constant(2))
        # A subset of a given size tries its member first, so that few choices stay open. A free
        # subset omits it first, so that the first counterexample has few members.
        is_free = assembler.apply_operator("lt", remaining_size, assembler.zero)
        return assembler.apply_operator("eq", branch, is_free)

    def _choose_subset(
        self,
        count: Register,
        size: Register | None,
        open_candidate: Callable[[Register], AbstractContextManager[None]],
        emit_member: Callable[[Register], None],
    ) -> None:
        """Choose `size`, or any number, of the indices below `count` that are candidates."""
        assembler, end = self.assembler, Label()
        apply, zero, one = assembler.apply_operator, assembler.zero, assembler.one
        remaining_count = assembler.copy_value(zero)
        with assembler.open_loop(count) as index, open_candidate(index):
            assembler.update_register(remaining_count, "add", one)
        if size is not None:
            self._emit_fault_unless(apply("le", zero, size))
            self._emit_fault_unless(apply("le", size, remaining_count))
        remaining_size = assembler.copy_value(assembler.get_constant(-1) if size is None else size)
        self.apply_choice_probability(
            assembler.apply_function(_count_subsets, remaining_count, remaining_size)
        )
        with assembler.open_loop(count) as index:
            assembler.jump_unless(remaining_size, end)
            with open_candidate(index):
                is_member = apply("eq", remaining_size, remaining_count)
                with assembler.open_branch(is_member, is_negated=True):
                    choice = self.choose_membership(remaining_size, remaining_count)
                    assembler.move_value(is_member, choice)
                assembler.update_register(remaining_count, "sub", one)
                with assembler.open_branch(is_member):
                    assembler.update_register(remaining_size, "sub", one)
                    emit_member(index)
        assembler.place_label(end)

    def _compile_choose(self, statement: typed_world.Choose) -> None:
        assembler = self.assembler
        apply = assembler.apply_operator
        # For each binder: its register, its lower bound and its number of values.
        binders, outcome_count = [], assembler.one
        for symbol, low_bound, high_bound in statement.binders:
            low = assembler.copy_value(self.compile_expression(low_bound))
            span = apply("sub", self.compile_expression(high_bound), low)
            self._emit_fault_unless(apply("le", assembler.zero, span))
            binders.append((self.get_register(symbol), low, apply("add", span, assembler.one)))
            outcome_count = apply("mul", outcome_count, binders[-1][2])

        def assign_outcome(outcome: Register) -> None:
            for target, low, length in reversed(binders[1:]):
                apply("add", low, apply("mod", outcome, length), target=target)
                outcome = apply("floor_div", outcome, length)
            apply("add", binders[0][1], outcome, target=binders[0][0])

        @contextmanager
        def open_candidate(outcome: Register) -> Iterator[None]:
            assign_outcome(outcome)
            with self.open_condition(where):
                yield

        limit = assembler.get_constant(MAX_OUTCOMES)
        with assembler.open_branch(apply("lt", limit, outcome_count)):
            assembler.reject_model(f"a choice has more than {MAX_OUTCOMES:,} outcomes")
        where = self.generator.lower_expression(statement.where)
        if where is self.generator.terms.true:
            self.apply_choice_probability(outcome_count)
            assign_outcome(outcome := self.choose_index(outcome_count))
            assembler.record_value(outcome)
        else:
            # The loop ends at the chosen outcome, so the binders keep its values.
            self._choose_subset(
                outcome_count, assembler.one, open_candidate, assembler.record_value
            )

    def _compile_scatter(self, statement: typed_world.ChooseCells) -> None:
        assembler, generator = self.assembler, self.generator
        with generator.bind_cell_indices(statement.indices) as index_slots:
            where = generator.lower_expression(statement.where)
        value = assembler.copy_value(self.compile_expression(statement.value))
        size = self.compile_expression(statement.count) if statement.count else None
        # `where` reads the grid as it was before the statement.
        array = assembler.copy_value(self.get_register(statement.grid))

        @contextmanager
        def open_candidate(cell_index: Register) -> Iterator[None]:
            self.select_cell(index_slots, cell_index)
            with self.open_condition(where):
                yield

        def store_cell(cell_index: Register) -> None:
            assembler.emit(opcodes.STORE_ELEMENT, array, value, cell_index)
            assembler.record_value(cell_index)

        assembler.record_value(assembler.get_constant(_SUBSET_START))
        self._choose_subset(self.cell_count, size, open_candidate, store_cell)
        assembler.record_value(assembler.get_constant(_SUBSET_END))
        assembler.move_value(self.get_register(statement.grid), array)

    def compile_statements(self, statements: GridStatements) -> None:
        for statement in statements:
            with self.open_scope(is_isolated=True):
                self._compile_statement(statement)

    def _compile_statement(self, statement: GridStatement) -> None:
        assembler, lower = self.assembler, self.generator.lower_expression
        match statement:
            case Binding(symbol, value):
                result = self.compile_expression(value)
                if symbol is CLOCK and (limit := self.obligation.clock_limit) is not None:
                    result = assembler.apply_operator("min", result, assembler.get_constant(limit))
                assembler.move_value(self.get_register(symbol), result)
            case typed_world.Store(grid, row, column, value):
                index = self.compute_cell_index(*map(self.compile_expression, (row, column)))
                element = self.compile_expression(value)
                assembler.emit(opcodes.STORE_ELEMENT, self.get_register(grid), element, index)
            case typed_world.Conditional(arms):
                end = Label()
                for condition, body in arms:
                    with self.open_condition(lower(condition)):
                        self.compile_statements(body)
                        assembler.jump_to(end)
                assembler.place_label(end)
            case typed_world.Loop(condition, body):
                remaining_count = assembler.copy_value(assembler.get_constant(MAX_LOOP_ITERATIONS))
                assembler.place_label(start := Label())
                with self.open_condition(lower(condition)):
                    self._emit_fault_unless(remaining_count)
                    assembler.update_register(remaining_count, "sub", assembler.one)
                    self.compile_statements(body)
                    assembler.jump_to(start)
            case typed_world.Choose():
                self._compile_choose(statement)
            case typed_world.ChooseCells() if self.generator.is_empty_scatter(statement):
                assembler.record_value(assembler.zero)
            case typed_world.ChooseCells():
                self._compile_scatter(statement)
            case typed_world.AddReward(amount, is_cost):
                name = "sub" if is_cost else "add"
                assembler.update_register(opcodes.REWARD, name, self.compile_expression(amount))
