"""The runtime of an obligation's generated source: grid access and nondeterministic choice.

The same source runs over `ConcreteGrid` and `AbstractGrid`.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction

from progverify.check.errors import EvidenceRejectedError
from progverify.check.grid.path_enumeration import InfeasiblePathError, PathEnumerator
from progverify.check.grid.symbolic_int import PathCondition, SlotValue, SymbolicInt, divide, sign
from progverify.model.grid.obligations import GridObligation

SlotMemory = list[SlotValue]
# The maximum number of outcomes that are enumerated for one choice.
MAX_OUTCOMES = 2_000_000


class GridFaultError(Exception):
    """The world has a fault on the current path through a routine."""


class GridDomain(ABC):
    def __init__(self, obligation: GridObligation, enumerator: PathEnumerator) -> None:
        self.obligation, self.enumerator = obligation, enumerator
        self.path_condition = PathCondition(enumerator)
        terms = obligation.generator.terms.all_terms
        self._read_slots = {term.value for term in terms if term.operator == "var"}
        self.functions: dict[str, Callable[..., SlotValue]] = {
            "Fraction": Fraction,
            "Fault": GridFaultError,
            "floor": math.floor,
        }
        self.functions |= {"divide": divide, "sign": sign}
        self.functions |= {
            "read": self.read_cell,
            "write": self.write_cell,
            "count": self.count_cells,
            "some": self.has_matching_cell,
            "choose": self.choose_values,
            "scatter": self.choose_cells,
        }
        exec(obligation.source, self.functions)

    @abstractmethod
    def initialize_grids(self, memory: SlotMemory) -> None:
        """Store the initial value of each grid in `memory`."""

    @abstractmethod
    def read_cell(
        self, memory: SlotMemory, grid: int, row: SlotValue, column: SlotValue, outside: int
    ) -> SlotValue: ...

    @abstractmethod
    def write_cell(
        self, memory: SlotMemory, grid: int, row: SlotValue, column: SlotValue, value: SlotValue
    ) -> None: ...

    @abstractmethod
    def count_cells(self, memory: SlotMemory, counter_index: int) -> SlotValue: ...

    @abstractmethod
    def has_matching_cell(self, memory: SlotMemory, counter_index: int) -> bool: ...

    @abstractmethod
    def choose_cells(
        self, memory: SlotMemory, site_index: int, count: SlotValue, value: SlotValue
    ) -> bool: ...

    def evaluate_at_cell(
        self,
        memory: SlotMemory,
        index_slots: tuple[int, int],
        row: SlotValue,
        column: SlotValue,
        function: str,
    ) -> SlotValue:
        """Call `function` with `row` and `column` in `index_slots`, then restore those slots."""
        row_slot, column_slot = index_slots
        saved = memory[row_slot], memory[column_slot]
        memory[row_slot], memory[column_slot] = row, column
        value = self.functions[function](memory)
        memory[row_slot], memory[column_slot] = saved
        return value

    def get_initial_value(
        self, memory: SlotMemory, grid: int, row: SlotValue, column: SlotValue
    ) -> SlotValue:
        initial = self.obligation.grids[grid].initial
        if isinstance(initial, tuple):
            return initial[row][column]
        return self.evaluate_at_cell(
            memory, self.obligation.index_slots, row, column, f"first{grid}"
        )

    def enumerate_truth_values(self, predicate: Callable[[], object]) -> set[bool]:
        """Return the booleans that `predicate` may give. The path condition is left unchanged."""
        path_condition = self.path_condition
        saved_bounds, saved_atom = path_condition.bounds, path_condition.last_atom

        def evaluate_predicate() -> bool:
            path_condition.bounds, path_condition.last_atom = dict(saved_bounds), saved_atom
            return bool(predicate())

        results = set(self.enumerator.iter_path_results(evaluate_predicate))
        path_condition.bounds, path_condition.last_atom = saved_bounds, saved_atom
        return results

    def choose_values(
        self,
        memory: SlotMemory,
        slots: list[int],
        bounds: list[tuple[SlotValue, SlotValue]],
        where: Callable[[SlotMemory], SlotValue],
        is_any: bool = False,
    ) -> bool:
        """Branch over the values in `bounds` that satisfy `where`, and store them in `slots`.

        Return False if no such values are found. `is_any` means that `where` always holds, so the
        outcomes need not be enumerated.
        """

        def assign_slots(values: Iterable[SlotValue]) -> None:
            for slot, value in zip(slots, values, strict=True):
                memory[slot] = value

        def try_values(values: Iterable[SlotValue]) -> bool:
            assign_slots(values)
            return bool(where(memory))

        if any(type(bound) is SymbolicInt for pair in bounds for bound in pair):
            # A choice must be shown to have an outcome, or runs that have none would be lost.
            samplers = [_build_boundary_sampler(low, high) for low, high in bounds]
            saved_memory = list(memory)

            def has_outcome() -> bool:
                memory[:] = saved_memory
                return any(try_values(values) for values in _iter_lazy_product(samplers))

            # The branches of `where` fork the path only if some of them have no outcome.
            is_certain = not is_any and self.enumerate_truth_values(has_outcome) == {True}
            memory[:] = saved_memory
            if not (is_certain or has_outcome()):
                return False
            if not try_values([self.path_condition.create_variable(*pair) for pair in bounds]):
                raise InfeasiblePathError
            return True

        ranges = [range(low, high + 1) for low, high in bounds]
        if math.prod(max(high - low + 1, 0) for low, high in bounds) > MAX_OUTCOMES:
            raise EvidenceRejectedError(f"a choice has more than {MAX_OUTCOMES:,} outcomes")
        if not all(ranges):
            return False
        if is_any:
            ranges = [
                values if slot in self._read_slots else values[:1]
                for slot, values in zip(slots, ranges, strict=True)
            ]
            quotient = self.enumerator.choose_branch(math.prod(map(len, ranges)))
            for slot, values in zip(reversed(slots), reversed(ranges), strict=True):
                quotient, index = divmod(quotient, len(values))
                memory[slot] = values[index]
            return True
        outcomes = list(filter(try_values, itertools.product(*ranges)))
        if outcomes:
            assign_slots(outcomes[self.enumerator.choose_branch(len(outcomes))])
        return bool(outcomes)


def _build_boundary_sampler(low: SlotValue, high: SlotValue) -> Callable[[], Iterator[SlotValue]]:
    return lambda: (value for value in (low, high, low + 1, high - 1) if low <= value <= high)


def _iter_lazy_product(
    samplers: list[Callable[[], Iterator[SlotValue]]],
) -> Iterator[tuple[SlotValue, ...]]:
    """Like `itertools.product`, but lazy, because each symbolic comparison forks the path."""
    if not samplers:
        yield ()
    else:
        yield from (
            (first, *quotient)
            for first in samplers[0]()
            for quotient in _iter_lazy_product(samplers[1:])
        )
