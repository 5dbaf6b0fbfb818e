"""Generates Python source for a grid world's expressions, over one sequence `m` of values.

The runner compiles such source and the checker executes it; each has a subclass for its dialect.
Names become indices into `m`, so no user text is emitted.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from progverify.domains.operators import NumberDomain
from progverify.model.expressions import ExpressionLowering
from progverify.model.terms import Sort, Term, collect_subterms, evaluate_memoized, get_sort
from progverify.syntax import typed
from progverify.syntax.typed import Symbol
from progverify.syntax.typed_world import GridWorld

OPERATOR_TEMPLATES = {
    "add": "({0} + {1})",
    "sub": "({0} - {1})",
    "mul": "({0} * {1})",
    "mod": "({0} % {1})",
    "neg": "(-{0})",
    "square": "({0} ** 2)",
    "abs": "abs({0})",
    "min": "min({0}, {1})",
    "max": "max({0}, {1})",
    "lt": "({0} < {1})",
    "le": "({0} <= {1})",
    "eq": "({0} == {1})",
    "iff": "({0} == {1})",
    "not": "(not {0})",
    "after": "{1}",
}
# Longer source is extracted into a function. That keeps the nesting of parentheses within Python's
# limit, and avoids duplicating a shared subterm.
_MAX_INLINE_LENGTH = 600


@dataclass(frozen=True)
class CellCounter:
    """Counts the cells that satisfy a predicate, which reads a cell from `index_slots`."""

    index_slots: tuple[int, int]
    predicate: Term = field(compare=False)
    predicate_source: str
    # The slots that the predicate reads, other than `index_slots`.
    read_slots: tuple[int, ...]
    # Whether the predicate reads only params, and grids at the current cell.
    is_local: bool


class ExpressionGenerator(ExpressionLowering, ABC):
    operator_templates: dict[str, str]

    def __init__(self, world: GridWorld, domain: NumberDomain, first_slot: int = 0) -> None:
        super().__init__(domain)
        self.world = world
        self.slots: dict[Hashable, int] = {}
        self.cell_counters: list[CellCounter] = []
        # Maps the source of each extracted function of `m` to its name.
        self.functions: dict[str, str] = {}
        self._first_slot = first_slot
        self._sources: dict[Term, str] = {}
        self._nesting_depth = 0
        # The term of each expression, by id. Holding the expression keeps its id unique. A term
        # depends on the bindings of cell indices, so this is cleared whenever they change.
        self._lowered_nodes: dict[int, tuple[typed.Expr, Term]] = {}

    @abstractmethod
    def emit_real(self, value: object) -> str:
        """Emit a constant that is not an integer."""

    @abstractmethod
    def emit_variable(self, slot: int, sort: Sort) -> str: ...

    @abstractmethod
    def emit_cell_read(self, grid: Symbol, row: str, column: str) -> str: ...

    @abstractmethod
    def emit_cell_count(self, number: int, is_counted: bool) -> str:
        """Emit the count of cell counter `number` if `is_counted`, else whether it is nonzero."""

    def get_slot(self, key: Hashable) -> int:
        return self.slots.setdefault(key, self._first_slot + len(self.slots))

    def define_function(self, source: str) -> str:
        return self.functions.setdefault(source, f"part{len(self.functions)}")

    @contextmanager
    def bind_cell_indices(self, indices: tuple[Symbol, Symbol]) -> Iterator[tuple[int, int]]:
        """Bind a row and a column index to slots, which are shared at each nesting depth."""
        slots = (
            self.get_slot(("row", self._nesting_depth)),
            self.get_slot(("column", self._nesting_depth)),
        )
        for symbol, slot in zip(indices, slots, strict=True):
            self.values[symbol] = self.terms.make_variable(slot, "int")
        self._nesting_depth += 1
        self._lowered_nodes.clear()
        yield slots
        self._nesting_depth -= 1
        self._lowered_nodes.clear()

    def lower_expression(self, expr: typed.Expr, in_policy: bool = False, lag: int = 0) -> Term:
        # Each use of a `def`'s parameter is the argument's own node, so nested calls share nodes.
        if id(expr) not in self._lowered_nodes:
            self._lowered_nodes[id(expr)] = expr, self._lower_node(expr)
        return self._lowered_nodes[id(expr)][1]

    def _lower_node(self, expr: typed.Expr) -> Term:
        terms = self.terms
        match expr:
            case typed.Read(symbol=symbol) if symbol not in self.values:
                return terms.make_variable(self.get_slot(symbol), get_sort(symbol.type))
            case typed.Cell():
                position = self.lower_expression(expr.row), self.lower_expression(expr.column)
                return terms.make_uninterpreted(
                    "cell", position, get_sort(expr.type), expr.grid.symbol
                )
            case typed.Quantified(quantifier=quantifier):
                with self.bind_cell_indices(expr.indices) as indices:
                    body = self.lower_expression(expr.body)
                counter_index = self._register_cell_counter(
                    indices, terms.negate(body) if quantifier == "all" else body
                )
                count = terms.make_uninterpreted("census", (), get_sort(expr.type), counter_index)
                return terms.negate(count) if quantifier == "all" else count
        return super().lower_expression(expr)

    def find_read_slots(self, root: Term) -> set[int]:
        slots = set()
        for term in collect_subterms([root]):
            if term.operator == "census":
                slots.update(self.cell_counters[term.value].read_slots)
            elif term.operator == "var":
                slots.add(term.value)
            elif term.operator == "cell":
                slots.add(self.get_slot(term.value))
        return slots

    def _register_cell_counter(self, indices: tuple[int, int], body: Term) -> int:
        current_cell = tuple(self.terms.make_variable(slot, "int") for slot in indices)
        local_slots = {*indices, *(self.get_slot(param.symbol) for param in self.world.params)}

        def is_local_term(term: Term) -> bool:
            if term.operator == "cell":
                return term.arguments == current_cell
            if term.operator == "var":
                return term.value in local_slots
            return term.operator != "census"

        is_local = all(map(is_local_term, collect_subterms([body])))
        read_slots = tuple(sorted(self.find_read_slots(body) - set(indices)))
        counter = CellCounter(indices, body, self.emit_term(body), read_slots, is_local)
        if counter not in self.cell_counters:
            self.cell_counters.append(counter)
        return self.cell_counters.index(counter)

    def emit_expression(self, expr: typed.Expr) -> str:
        return self.emit_term(self.lower_expression(expr))

    def emit_term(self, term: Term) -> str:
        return evaluate_memoized(
            term, self._sources, lambda subterm: subterm.arguments, self._format_term
        )

    def is_emitted(self, term: Term) -> bool:
        return term in self._sources

    def _format_term(self, term: Term) -> str:
        parts = [self._sources[argument] for argument in term.arguments]
        match term.operator, term.arguments:
            case "const", _:
                return self.emit_real(term.value) if term.sort == "real" else f"({int(term.value)})"
            case "var", _:
                return self.emit_variable(term.value, term.sort)
            case "census", _:
                return self.emit_cell_count(term.value, term.sort == "int")
            case "cell", _:
                text = self.emit_cell_read(term.value, *parts)
            case "floor", (Term(operator="div", arguments=(a, b)),) if a.sort == b.sort == "int":
                text = f"({self._sources[a]} // {self._sources[b]})"
            case _:
                text = self.emit_operation(term, parts)
        if len(text) > _MAX_INLINE_LENGTH or text.count("(") > _MAX_INLINE_LENGTH // 4:
            return f"{self.define_function(text)}(m)"
        return text

    def emit_operation(self, term: Term, parts: list[str]) -> str:
        return self.operator_templates[term.operator].format(*parts)
