"""Compiles terms to a tape: arrays of nodes, arguments and numbers, which the kernels interpret."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from progverify.check.plant.reachability import opcodes as op
from progverify.check.plant.reachability.forms import ARENA_START, GENERATOR_LIMIT
from progverify.check.plant.reachability.machine import FORM_FIELD_COUNT, Machine
from progverify.check.plant.reachability.products import compute_relative_error
from progverify.domains import intervals
from progverify.domains.intervals import Array, Interval
from progverify.model.plant.interval_analysis import enclose_constant
from progverify.model.plant.linear_combinations import WeightedSum, to_weighted_sum
from progverify.model.terms import COMPARISONS, Sort, Term, evaluate_memoized

SORT_FLAGS = {"bool": op.IS_BOOLEAN, "int": op.IS_INTEGER, "real": 0}
# The size of an arena in float64s (256 MiB). Only the part that is used is resident.
_MAX_ARENA_SIZE = 2**25
# The forms that one operation may create, at most.
_FORMS_PER_NODE = 16


@dataclass(frozen=True)
class Tape:
    nodes: Array
    arguments: Array
    numbers: Array
    row_count: int
    # The initial `Machine.values`.
    values: Array

    def create_machine(self, generator_limit: int, generator_capacity: int) -> Machine:
        """Operations create generators up to `generator_limit`; flows, up to the capacity."""
        node_count = len(self.nodes)
        arena = np.empty(
            min(_FORMS_PER_NODE * node_count * generator_capacity, _MAX_ARENA_SIZE) + ARENA_START
        )
        arena[:ARENA_START] = ARENA_START, 0, 0
        arena[GENERATOR_LIMIT] = generator_limit
        return Machine(
            nodes=self.nodes,
            arguments=self.arguments,
            numbers=self.numbers,
            row_count=self.row_count,
            values=self.values.copy(),
            margins=np.zeros_like(self.values),
            pending=np.zeros_like(self.values),
            assumed_bounds=np.tile(intervals.UNBOUNDED.T, (node_count, 1)),
            is_evaluated=self.nodes[:, op.OPCODE] == op.PRESET,
            trail=np.empty(node_count, np.int64),
            counters=np.zeros(2, np.int64),
            arena=arena,
            stack=np.zeros((node_count + 1, 2), np.int64),
            scratch=np.empty((6, generator_capacity)),
        )


class TapeBuilder:
    """Node i, for i below `len(row_sorts)`, is row i of a zonotope.

    `all_terms` includes every term that will be compiled, so that the rows of each matrix product
    can be grouped. A subclass gives each variable its node.
    """

    def __init__(self, row_sorts: Sequence[Sort], all_terms: Iterable[Term]) -> None:
        self.row_count = len(row_sorts)
        self.term_nodes: dict[Term, int] = {}
        self._nodes: list[list[int]] = []
        self._arguments: list[int] = []
        self._numbers: list[float] = []
        self._constants: dict[int, Interval] = {}
        self._weighted_sums: dict[Term, WeightedSum | None] = {}
        self._constant_trees: set[int] = set()
        self._products: dict[tuple[Term, ...], list[Term]] = defaultdict(list)
        self._row_nodes: dict[Term, int] = {}
        self._counted_nodes = 0
        for term in all_terms:
            if term.operator == "dot":
                self._products[term.arguments].append(term)
        for sort in row_sorts:
            self.add_node(op.PRESET, SORT_FLAGS[sort])

    def add_node(self, opcode: int, flags: int, arguments: Sequence[int] = ()) -> int:
        for argument in arguments:
            flags |= self._nodes[argument][op.FLAGS] & op.IS_INTERSAMPLE
        self._nodes.append([opcode, flags, len(self._arguments), len(arguments), 0, 0])
        self._arguments += arguments
        return len(self._nodes) - 1

    def add_constant(self, bounds: Interval, sort: Sort) -> int:
        """Add a node for an arbitrary value within `bounds`."""
        node = self.add_node(op.PRESET, SORT_FLAGS[sort])
        self._constants[node] = bounds
        return node

    def compile_term(self, root: Term) -> int:
        node = evaluate_memoized(root, self.term_nodes, self.get_operands, self.compile_node)
        self._mark_tree_roots([node])
        return node

    def get_operands(self, term: Term) -> Sequence[Term]:
        if term.operator == "after":
            return term.arguments[1:]
        if term not in self._weighted_sums:
            self._weighted_sums[term] = to_weighted_sum(term)
        return summands.terms if (summands := self._weighted_sums[term]) else term.arguments

    def compile_node(self, term: Term) -> int:
        """Add the node of `term`, whose operands are compiled."""
        operator, flags = term.operator, SORT_FLAGS[term.sort]
        operands = [self.term_nodes[operand] for operand in self.get_operands(term)]
        if operator == "const":
            return self.add_constant(enclose_constant(term), term.sort)
        if operator == "pi":
            return self.add_constant(intervals.PI, term.sort)
        if operator == "ite" and term.sort != "bool":
            return self._add_conditional(flags, operands)
        self._mark_tree_roots(operands)
        if operator == "dot":
            if term not in self._row_nodes:
                rows = self._products[term.arguments]
                first = self._add_product(
                    rows, operands, [row.value for row in rows], len(operands)
                )
                self._row_nodes |= {row: first + index for index, row in enumerate(rows)}
            return self._row_nodes[term]
        if summands := self._weighted_sums.get(term):
            return self._add_product([term], operands, [summands.weights], summands.operation_count)
        if operator in COMPARISONS:
            compares_integers = all(argument.sort == "int" for argument in term.arguments)
            flags |= op.IS_ATOM | (op.COMPARES_INTEGERS if compares_integers else 0)
        opcode = op.FORWARD if operator == "after" else op.OPCODES[operator]
        return self.add_node(opcode, flags | (op.IS_ROUNDED if term.is_rounded else 0), operands)

    def _add_conditional(self, flags: int, operands: list[int]) -> int:
        is_tree = all(
            branch in self._constants or branch in self._constant_trees for branch in operands[1:]
        )
        node = self.add_node(op.ITE, flags if is_tree else flags | op.FORKS_ON_GUARD, operands)
        if is_tree:
            self._constant_trees.add(node)
        else:
            self._mark_tree_roots(operands)
        return node

    def _mark_tree_roots(self, nodes: Iterable[int]) -> None:
        for node in self._constant_trees.intersection(nodes):
            self._nodes[node][op.FLAGS] |= op.FORKS_ON_VALUE

    def _add_product(
        self,
        rows: Sequence[Term],
        operands: list[int],
        weights: Iterable[Sequence[float]],
        operation_count: int,
    ) -> int:
        first = self.add_node(op.PRODUCT, SORT_FLAGS[rows[0].sort], operands)
        self._nodes[first][op.FIRST_NUMBER :] = len(self._numbers), len(rows)
        self._numbers.append(compute_relative_error(operation_count, len(operands)))
        for row_weights in weights:
            self._numbers += row_weights
        for row in rows[1:]:
            self.add_node(op.ELEMENT, SORT_FLAGS[row.sort], [first])
        return first

    def mark_shared_nodes(self, roots: Iterable[int]) -> None:
        """Mark the numeric nodes with several uses, among those added since the last call."""
        use_counts = Counter(roots)
        for opcode, _, first, count, *_ in self._nodes[self._counted_nodes :]:
            if opcode != op.ELEMENT:
                use_counts.update(self._arguments[first : first + count])
        for node, use_count in use_counts.items():
            fields = self._nodes[node]
            if (
                use_count > 1
                and node >= self._counted_nodes
                and not fields[op.FLAGS] & op.IS_BOOLEAN
            ):
                fields[op.FLAGS] |= op.IS_SHARED
        self._counted_nodes = len(self._nodes)

    def build_tape(self) -> Tape:
        values = np.zeros((len(self._nodes), FORM_FIELD_COUNT))
        bounds = np.hstack([np.empty((2, 0)), *self._constants.values()])
        values[list(self._constants), :4] = np.vstack(
            [bounds, *intervals.to_midpoint_radius(bounds)]
        ).T
        return Tape(
            np.array(self._nodes, np.int64).reshape(-1, 6),
            np.array(self._arguments, np.int64),
            np.array(self._numbers, float),
            self.row_count,
            values,
        )
