"""Compiles a grid world's expressions for the explicit-state engine."""

from collections.abc import Iterator
from contextlib import contextmanager

from progverify.check.explicit import opcodes
from progverify.check.explicit.assembler import Assembler, Label, Register
from progverify.check.explicit.term_compiler import TermCompiler, TermEvaluator
from progverify.model.grid.checker_source import encode_cell_value
from progverify.model.grid.expression_source import CellCounter
from progverify.model.grid.obligations import GridObligation
from progverify.model.terms import Term
from progverify.syntax.typed import Expr, Symbol


class ExpressionCompiler(TermCompiler):
    """Each slot of the obligation is a register, and a grid's holds an array.

    The last `extra_state_count` state registers are left to the caller.
    """

    def __init__(self, obligation: GridObligation, extra_state_count: int) -> None:
        assembler = Assembler(obligation.state_size + extra_state_count)
        super().__init__(assembler, lambda leaf: self.get_slot_register(leaf.value))
        self.obligation, self.generator = obligation, obligation.generator
        self._slot_registers = dict(enumerate(assembler.state_registers[: obligation.state_size]))
        # The caller sets these as arguments of the model.
        self.width, self.cell_count = assembler.create_variable(), assembler.create_variable()
        self._outside_values = {
            grid.symbol: encode_cell_value(grid.symbol, grid.outside)
            for grid in obligation.problem.world.grids
        }

    def get_slot_register(self, slot: int) -> Register:
        if slot not in self._slot_registers:
            self._slot_registers[slot] = self.assembler.create_variable()
        return self._slot_registers[slot]

    def get_register(self, symbol: Symbol) -> Register:
        return self.get_slot_register(self.generator.get_slot(symbol))

    def compile_expression(self, expr: Expr) -> Register:
        return self.compile_term(self.generator.lower_expression(expr))

    @contextmanager
    def open_condition(self, condition: Term) -> Iterator[None]:
        """The block runs if `condition` holds now. It may assign what `condition` reads."""
        assembler, end = self.assembler, Label()
        with self.open_scope(is_isolated=True):
            self.compile_jump(condition, end, False)
        yield
        assembler.place_label(end)

    def compute_cell_index(self, row: Register, column: Register) -> Register:
        index = self.assembler.create_temporary()
        self.assembler.emit(opcodes.CELL_INDEX, index, row, column)
        return index

    def select_cell(self, index_slots: tuple[int, int], cell_index: Register) -> None:
        for name, slot in zip(("floor_div", "mod"), index_slots, strict=True):
            target = self.get_slot_register(slot)
            self.assembler.apply_operator(name, cell_index, self.width, target=target)

    def create_evaluator(self, term: Term) -> TermEvaluator:
        assembler = self.assembler
        if term.operator == "census":
            return self._count_cells(self.generator.cell_counters[term.value], term.sort == "int")
        if term.operator != "cell":
            return (yield from super().create_evaluator(term))
        index = self.compute_cell_index((yield term.arguments[0]), (yield term.arguments[1]))
        value = assembler.copy_value(assembler.get_constant(self._outside_values[term.value]))
        assembler.emit(opcodes.LOAD_ELEMENT, value, self.get_register(term.value), index)
        return value

    def _count_cells(self, counter: CellCounter, is_counted: bool) -> Register:
        """Unless `is_counted`, stop at the first match, and start from it the next time."""
        assembler, end = self.assembler, Label()
        total, cell_index = assembler.copy_value(assembler.zero), assembler.create_variable()
        with assembler.open_scope():
            index_registers = map(self.get_slot_register, counter.index_slots)
            saved = {register: assembler.copy_value(register) for register in index_registers}
            with assembler.open_loop(self.cell_count):
                self.select_cell(counter.index_slots, cell_index)
                with self.open_condition(counter.predicate):
                    assembler.update_register(total, "add", assembler.one)
                    if not is_counted:
                        assembler.jump_to(end)
                assembler.update_register(cell_index, "add", assembler.one)
                with assembler.open_branch(
                    assembler.apply_operator("eq", cell_index, self.cell_count)
                ):
                    assembler.move_value(cell_index, assembler.zero)
            assembler.place_label(end)
            assembler.move_values(saved)
        return total

    def initialize_grids(self) -> None:
        assembler, obligation = self.assembler, self.obligation
        for slot, grid in obligation.grids.items():
            array = self.get_slot_register(slot)
            if isinstance(grid.initial, tuple):
                cells = enumerate(value for row in grid.initial for value in row)
                for index, value in cells:
                    operands = assembler.get_constant(value), assembler.get_constant(index)
                    assembler.emit(opcodes.STORE_ELEMENT, array, *operands)
                continue
            with self.open_scope(), assembler.open_loop(self.cell_count) as index:
                self.select_cell(obligation.index_slots, index)
                value = self.compile_term(obligation.function_terms[f"first{slot}"])
                assembler.emit(opcodes.STORE_ELEMENT, array, value, index)
