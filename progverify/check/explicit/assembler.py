"""Builds a program for the explicit-state engine.

A program has two routines. The start routine emits an edge to each initial state, and the step
routine emits the edges of the state in the state registers. Other registers have arbitrary values
when the step routine is entered. A path ends in `emit_edge`, `prune_path` or `reject_model`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit import opcodes
from progverify.domains.exact import EXACT, ExactNumber
from progverify.domains.floats import FLOAT64

# A register that is not a constant is its index. Constant number i is -1 - i.
Register = int
# A function of two exact numbers.
Operation = Callable[[ExactNumber, ExactNumber], float | ExactNumber]

_MAX_INSTRUCTIONS = 2_000_000
_EXACT_OPCODES = {
    "add": opcodes.ADD,
    "sub": opcodes.SUBTRACT,
    "mul": opcodes.MULTIPLY,
    "div": opcodes.DIVIDE,
    "floor_div": opcodes.FLOOR_DIVIDE,
    "mod": opcodes.MODULO,
    "abs": opcodes.ABSOLUTE,
    "min": opcodes.MINIMUM,
    "max": opcodes.MAXIMUM,
    "floor": opcodes.FLOOR,
    "round": opcodes.ROUND,
    "lt": opcodes.LESS,
    "le": opcodes.LESS_EQUAL,
    "eq": opcodes.EQUAL,
}
_ROUNDED_OPCODES = {
    "add": opcodes.FLOAT_ADD,
    "sub": opcodes.FLOAT_SUBTRACT,
    "mul": opcodes.FLOAT_MULTIPLY,
    "div": opcodes.FLOAT_DIVIDE,
    "mod": opcodes.MODULO,
    "read": opcodes.TO_FLOAT,
}


@dataclass(eq=False)
class Label:
    """A position in the code. It has an address once it is placed."""

    address: int = -1


@dataclass(frozen=True, eq=False)
class Program:
    """The registers after the first `variable_count` hold `constants`."""

    code: NDArray[np.uint32]
    step_address: int
    state_count: int
    variable_count: int
    constants: tuple[float | ExactNumber, ...]
    operations: tuple[Operation, ...]
    messages: tuple[str, ...]


def _create_operation(name: str, arity: int, is_rounded: bool) -> Operation:
    if name == "floor_div":
        return lambda a, b: EXACT.operators["floor"](EXACT.operators["div"](a, b))
    if name == "read":
        return lambda a, _: FLOAT64.convert(a)
    domain = FLOAT64 if is_rounded else EXACT
    return lambda *values: domain.operators[name](*map(domain.convert, values[:arity]))


class Assembler:
    """The code starts with the start routine. Place `step_label` where the step routine starts."""

    def __init__(self, state_count: int) -> None:
        first = opcodes.FIRST_STATE_REGISTER
        self.state_registers = range(first, first + state_count)
        self.step_label = Label()
        self._variable_count = self.state_registers.stop
        self._code: list[tuple[int, int | Label, Register, Register, int]] = []
        self._constants: list[float | ExactNumber | Label] = []
        self._constant_registers: dict[object, Register] = {}
        self._operations: list[Operation] = []
        self._operation_indices: dict[object, int] = {}
        self._messages: list[str] = []
        self._temporaries: list[Register] = []
        self._free_registers: list[Register] = []
        self.zero, self.one = self.get_constant(0), self.get_constant(1)

    def create_variable(self) -> Register:
        self._variable_count += 1
        return self._variable_count - 1

    def create_temporary(self) -> Register:
        """Return a register that is reserved until the innermost `open_scope` ends."""
        register = self._free_registers.pop() if self._free_registers else self.create_variable()
        self._temporaries.append(register)
        return register

    @contextmanager
    def open_scope(self) -> Iterator[None]:
        temporary_count = len(self._temporaries)
        yield
        self._free_registers += self._temporaries[temporary_count:]
        del self._temporaries[temporary_count:]

    def get_constant(self, value: float | ExactNumber | Label) -> Register:
        """Return a register with `value`, or with the address of a label."""
        key = value if isinstance(value, int | float | Label) else ("object", id(value))
        if key not in self._constant_registers:
            self._constants.append(value)
            self._constant_registers[key] = -len(self._constants)
        return self._constant_registers[key]

    def emit(
        self, opcode: int, target: int | Label = 0, a: Register = 0, b: Register = 0, extra: int = 0
    ) -> None:
        if len(self._code) >= _MAX_INSTRUCTIONS:
            raise EvidenceRejectedError(f"a step has more than {_MAX_INSTRUCTIONS:,} operations")
        self._code.append((opcode, target, a, b, extra))

    def apply_operator(
        self,
        name: str,
        *operands: Register,
        is_rounded: bool = False,
        target: Register | None = None,
    ) -> Register:
        """Apply an operator of `domains`, `floor_div` or `read`. A fault rejects the model.

        The result is exact, or float64's if `is_rounded`. `target` defaults to a new temporary.
        """
        opcode = (_ROUNDED_OPCODES if is_rounded else _EXACT_OPCODES).get(name, opcodes.COMPUTE)
        if (key := (name, is_rounded)) not in self._operation_indices:
            self._operation_indices[key] = len(self._operations)
            self._operations.append(_create_operation(name, len(operands), is_rounded))
        a, b, *_ = *operands, self.zero, self.zero
        target = self.create_temporary() if target is None else target
        self.emit(opcode, target, a, b, self._operation_indices[key])
        return target

    def apply_function(self, operation: Operation, a: Register, b: Register) -> Register:
        """Apply a pure Python function. It is called once for each distinct pair of operands."""
        self._operations.append(operation)
        target = self.create_temporary()
        self.emit(opcodes.COMPUTE, target, a, b, len(self._operations) - 1)
        return target

    def update_register(self, target: Register, name: str, operand: Register) -> None:
        """Apply the exact operator `name` to `target` and `operand`, in place."""
        self.apply_operator(name, target, operand, target=target)

    def move_value(self, target: Register, source: Register) -> None:
        if target != source:
            self.emit(opcodes.MOVE, target, source)

    def copy_value(self, source: Register) -> Register:
        target = self.create_temporary()
        self.move_value(target, source)
        return target

    def move_values(self, sources: Mapping[Register, Register]) -> None:
        """Assign each key its source simultaneously."""
        copies = {
            target: self.copy_value(source) if source in sources and source != target else source
            for target, source in sources.items()
        }
        for target, source in copies.items():
            self.move_value(target, source)

    def place_label(self, label: Label) -> None:
        label.address = len(self._code)

    def jump_to(self, label: Label) -> None:
        self.emit(opcodes.JUMP, label)

    def jump_if(self, condition: Register, label: Label) -> None:
        self.emit(opcodes.JUMP_IF_NONZERO, label, condition)

    def jump_unless(self, condition: Register, label: Label) -> None:
        self.emit(opcodes.JUMP_IF_ZERO, label, condition)

    def jump_indirectly(self, address: Register) -> None:
        self.emit(opcodes.JUMP_INDIRECT, a=address)

    @contextmanager
    def open_branch(self, condition: Register, is_negated: bool = False) -> Iterator[None]:
        """The code of the block runs only if `condition` is nonzero, or zero if `is_negated`."""
        end = Label()
        (self.jump_if if is_negated else self.jump_unless)(condition, end)
        yield
        self.place_label(end)

    @contextmanager
    def open_loop(self, count: Register) -> Iterator[Register]:
        """The code of the block runs for each index from 0 to `count` - 1."""
        index, start = self.copy_value(self.zero), Label()
        self.place_label(start)
        with self.open_branch(self.apply_operator("lt", index, count)):
            yield index
            self.update_register(index, "add", self.one)
            self.jump_to(start)

    def choose_index(self, count: Register) -> Register:
        """Fork the path for each index from 0 to `count` - 1. `count` must be a float64 integer."""
        target = self.create_temporary()
        self.emit(opcodes.CHOOSE, target, count)
        return target

    def record_value(self, source: Register) -> None:
        """Make `source` one of the values that `Exploration.get_records` returns for this path."""
        self.emit(opcodes.RECORD, a=source)

    def emit_edge(self, sink: int | None = None) -> None:
        """End the path with an edge to `sink`, or to the state in the state registers."""
        self.emit(opcodes.EMIT, extra=0 if sink is None else sink + 1)

    def prune_path(self) -> None:
        self.emit(opcodes.PRUNE)

    def reject_model(self, message: str) -> None:
        self._messages.append(message)
        self.emit(opcodes.REJECT, len(self._messages) - 1)

    def build_program(self) -> Program:
        self.reject_model("a routine has no end")

        def get_address(label: Label) -> int:
            assert label.address >= 0, "a label was not placed"
            return label.address

        code = np.array(
            [
                (opcode, get_address(target) if isinstance(target, Label) else target, *rest)
                for opcode, target, *rest in self._code
            ],
            np.int64,
        )
        assert (code[:, 1] >= 0).all(), "a constant is assigned"
        return Program(
            np.where(code < 0, self._variable_count - 1 - code, code).astype(np.uint32),
            get_address(self.step_label),
            len(self.state_registers),
            self._variable_count,
            tuple(
                get_address(value) if isinstance(value, Label) else value
                for value in self._constants
            ),
            tuple(self._operations),
            tuple(self._messages),
        )
