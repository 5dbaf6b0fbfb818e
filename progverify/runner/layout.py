"""Assigns each value a slot in the runner's single float64 array."""

from collections.abc import Iterator

from progverify.model.terms import Term

# The slots with fixed indices, which the kernel accesses directly.
(
    IS_FIRST_STEP,
    ASSUMPTIONS_HOLD,
    DONE,
    REWARD,
    PERIOD,
    HOLD_VALUE,
    GOAL_VALUE,
    HOLD_MARGIN,
    GOAL_MARGIN,
) = range(9)
# Whether the last integration of a flow stopped at its limit on substeps.
IS_TOO_STIFF = GOAL_MARGIN + 1
# For an interpreted plant: the addresses of the interpreter, of its bytecode and of the offset of
# each phase. An address is below 2^53, so a slot holds it exactly.
INTERPRETER_ADDRESS, CODE_ADDRESS, ENTRIES_ADDRESS = range(IS_TOO_STIFF + 1, IS_TOO_STIFF + 4)
# The phases of an environment's code.
(
    PHASE_ASSUME,
    PHASE_SENSE,
    PHASE_DONE,
    PHASE_PREPARE_FLOW,
    PHASE_DERIVATIVES,
    PHASE_ADVANCE,
) = range(6)


class SlotLayout:
    def __init__(self) -> None:
        self.initial_values = [0.0] * (ENTRIES_ADDRESS + 1)
        self.slots: dict[Term, int] = {}
        self._constant_slots: dict[float, int] = {}
        self._weight_slots: dict[Term, int] = {}

    def allocate_slots(self, count: int) -> int:
        """Allocate `count` consecutive slots, and return the index of the first."""
        self.initial_values += [0.0] * count
        return len(self.initial_values) - count

    def assign_slot(self, term: Term) -> int:
        if term not in self.slots:
            self.slots[term] = self.allocate_slots(1)
        return self.slots[term]

    def intern_constant(self, value: float) -> int:
        if value not in self._constant_slots:
            self._constant_slots[value] = self.allocate_slots(1)
            self.initial_values[-1] = value
        return self._constant_slots[value]

    def intern_weights(self, dot: Term) -> int:
        """Return the slot that has the number of weights of `dot`. The weights follow it."""
        if dot not in self._weight_slots:
            self._weight_slots[dot] = len(self.initial_values)
            self.initial_values += (float(len(dot.value)), *dot.value)
        return self._weight_slots[dot]


class HistoryBuffers:
    """Shift registers for the past values of the signals that `prev` terms read."""

    def __init__(self, layout: SlotLayout, terms: list[Term]) -> None:
        self.layout = layout
        self.depths: dict[Term, int] = {}
        for signal, steps in (term.value for term in terms if term.operator == "prev"):
            self.depths[signal] = max(self.depths.get(signal, 0), steps)
        # For each signal: the slot of its current value, and the first slot of its buffer.
        self._buffer_slots: dict[Term, tuple[int, int]] = {}

    def needs_buffer(self, signal: Term) -> bool:
        return signal in self.depths and signal not in self._buffer_slots

    def allocate_buffer(self, signal: Term, current_slot: int) -> int:
        """Allocate the history buffer of `signal`, and return its first slot."""
        self._buffer_slots[signal] = current_slot, self.layout.allocate_slots(self.depths[signal])
        return self._buffer_slots[signal][1]

    def get_slot(self, prev: Term) -> int:
        signal, steps = prev.value
        return int(self._buffer_slots[signal][1] + steps - 1)

    def iter_shifts(self) -> Iterator[tuple[int, int]]:
        """Yield the (target, source) copies that shift every history by one step.

        Later signals come first, as the current value of one may be a past value of an earlier one.
        """
        for signal, (current_slot, first) in reversed(self._buffer_slots.items()):
            for slot in reversed(range(first, first + self.depths[signal])):
                yield slot, slot - 1 if slot > first else current_slot
