"""Terms as bytecode, and the interpreter that runs it.

An instruction is four int32s: an opcode, a target, and two operands. Operands are slots; a target
is a slot or, for a jump, an offset in the code.
"""

from collections.abc import Generator, Iterable
from functools import cache
from typing import Any

from progverify.jit.cache import load_generated_module
from progverify.model.terms import Term, evaluate_trampolined
from progverify.runner import operator_templates
from progverify.runner.layout import IS_FIRST_STEP, HistoryBuffers, SlotLayout

END, COPY, JUMP, JUMP_IF_FALSE, JUMP_IF_TRUE, DOT, FILL = range(7)
OPCODES = {name: FILL + 1 + index for index, name in enumerate(operator_templates.FLOAT_TEMPLATES)}

_INTERPRETER_TEMPLATE = """\
{prelude}from numba import cfunc

from progverify.jit.intrinsics import INTERPRETER_SIGNATURE


@cfunc(INTERPRETER_SIGNATURE, cache=KEEP, error_model="numpy")
def interpret(slots, code, offset):
    while True:
        opcode = code[offset]
        target = code[offset + 1]
        a = slots[code[offset + 2]]
        b = slots[code[offset + 3]]
        offset += 4
{operations}\
        elif opcode == {DOT}:
            weights, vector, value = code[offset - 2] + 1, code[offset - 1], 0.0
            for index in range(np.int64(a)):
                value += slots[weights + index] * slots[vector + index]
        elif opcode == {COPY}:
            slots[target] = a
            continue
        elif opcode == {JUMP}:
            offset = np.int64(target)
            continue
        elif opcode == {JUMP_IF_FALSE}:
            if a == 0.0:
                offset = np.int64(target)
            continue
        elif opcode == {JUMP_IF_TRUE}:
            if a != 0.0:
                offset = np.int64(target)
            continue
        elif opcode == {FILL}:
            if slots[{IS_FIRST_STEP}] != 0.0:
                for slot in range(target, target + np.int64(b)):
                    slots[slot] = a
            continue
        else:
            return 0
        slots[target] = value
        if not abs(value) < math.inf:
            return 1
"""


@cache
def compile_interpreter() -> Any:
    operations = "".join(
        f"        {'elif' if index else 'if'} opcode == {OPCODES[name]}:\n"
        f"            value = {source.format('a', 'b')}\n"
        for index, (name, source) in enumerate(operator_templates.FLOAT_TEMPLATES.items())
    )
    names = {
        "prelude": operator_templates.PRELUDE,
        "operations": operations,
        "IS_FIRST_STEP": IS_FIRST_STEP,
    }
    source = _INTERPRETER_TEMPLATE.format_map(globals() | names)
    return load_generated_module(source).interpret


class Assembler:
    """Emits consecutive routines. A routine may use the slots that earlier ones computed."""

    def __init__(self, layout: SlotLayout, histories: HistoryBuffers) -> None:
        self.layout = layout
        self.histories = histories
        self.code: list[int] = []
        self._routine_start = 0
        # The slot of each term that is computed on every path to this point of the code.
        # A tuple of terms is the vector of a `dot`, which is copied to consecutive slots.
        self.computed_slots: dict[Any, int] = {}

    def emit_instruction(self, opcode: int, target: int = 0, a: int = 0, b: int = 0) -> int:
        """Append an instruction, and return the offset of its `target` field."""
        self.code += (opcode, target, a, b)
        return len(self.code) - 3

    def record_history(self, signal: Term) -> None:
        """Start recording the history of `signal`. Step 0 fills it with the current value."""
        if self.histories.needs_buffer(signal):
            now = self.compile_term(signal)
            depth = self.layout.intern_constant(self.histories.depths[signal])
            self.emit_instruction(FILL, self.histories.allocate_buffer(signal, now), now, depth)

    def finish_routine(self) -> int:
        """End the current routine, and return its entry offset."""
        self.emit_instruction(END)
        entry, self._routine_start = self._routine_start, len(self.code)
        return entry

    def emit_stores(self, pairs: Iterable[tuple[int, Term]]) -> None:
        for slot, term in pairs:
            self.emit_instruction(COPY, slot, self.compile_term(term))

    def compile_term(self, root: Term) -> int:
        """Emit the code for `root`, and return the slot of its value."""
        return evaluate_trampolined(root, self.computed_slots, self._compile_node)

    def _compile_node(self, term: Term) -> Generator[Term, int, int]:
        operator, layout = term.operator, self.layout
        if operator == "const":
            return layout.intern_constant(float(term.value))
        if operator == "var":
            return layout.slots[term]
        if operator == "prev":
            return self.histories.get_slot(term)
        if operator == "dot":
            vector_slot = yield from self._compile_vector(term.arguments)
            target = layout.allocate_slots(1)
            self.emit_instruction(DOT, target, layout.intern_weights(term), vector_slot)
            return target
        first = yield term.arguments[0]
        if operator == "after":
            return (yield term.arguments[1])
        target = layout.allocate_slots(1)
        if operator == "ite":
            skip = self.emit_instruction(JUMP_IF_FALSE, 0, first)
            yield from self._compile_branch(term.arguments[1], target)
            exit_jump = self.emit_instruction(JUMP)
            self.code[skip] = len(self.code)
            yield from self._compile_branch(term.arguments[2], target)
            self.code[exit_jump] = len(self.code)
        elif operator in ("and", "or"):
            self.emit_instruction(COPY, target, first)
            exit_jump = self.emit_instruction(
                JUMP_IF_FALSE if operator == "and" else JUMP_IF_TRUE, 0, first
            )
            yield from self._compile_branch(term.arguments[1], target)
            self.code[exit_jump] = len(self.code)
        else:
            second = (yield term.arguments[1]) if len(term.arguments) > 1 else 0
            self.emit_instruction(OPCODES[operator], target, first, second)
        return target

    def _compile_vector(self, vector: tuple[Term, ...]) -> Generator[Term, int, int]:
        if vector not in self.computed_slots:
            first_slot = self.layout.allocate_slots(len(vector))
            for slot, element in enumerate(vector, first_slot):
                self.emit_instruction(COPY, slot, (yield element))
            self.computed_slots[vector] = first_slot
        return self.computed_slots[vector]

    def _compile_branch(self, term: Term, target: int) -> Generator[Term, int]:
        """Emit code that may be skipped, so its terms are then dropped from `computed_slots`."""
        count = len(self.computed_slots)
        self.emit_instruction(COPY, target, (yield term))
        while len(self.computed_slots) > count:
            self.computed_slots.popitem()
