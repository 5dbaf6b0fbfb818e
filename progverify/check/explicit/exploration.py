"""Explores the reachable states of a program breadth-first, and builds their graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit import kernel, opcodes
from progverify.check.explicit.assembler import Program, Register
from progverify.check.explicit.graph import (
    FAULT,
    MAX_STATES,
    ROOT,
    TRUNCATED,
    VIOLATED,
    EdgeLabels,
    RunCondition,
    StateGraph,
)
from progverify.check.explicit.paths import compute_shortest_paths, get_edge_source
from progverify.check.explicit.row_tables import RowTable, grow_array
from progverify.check.explicit.state_layout import StateLayout
from progverify.check.explicit.value_boxes import ValueBoxes
from progverify.check.explicit.violations import find_sink_run
from progverify.domains.exact import ExactNumber, PrecisionError
from progverify.domains.operators import ArithmeticFaultError
from progverify.jit.uncompiled import select_kernel

# The limit on edges, and on interned rows, is the first of these plus the second for each state.
_BASE_EDGE_LIMIT, _EDGES_PER_STATE = 2**19, 8
# The registers that open choices may save, and the values that one path may record.
_MAX_STACK_SIZE = 2**24
# Each memoized operation is computed in Python, and a boxed result may take kilobytes.
_MAX_OPERATIONS = 500_000
_FIRST_BATCH_SIZE = 256
_NO_LIMIT = 2**62


@dataclass(frozen=True, eq=False)
class ExplicitModel:
    program: Program
    condition: RunCondition
    # The values of registers when the start routine is entered. The others are 0.
    arguments: Mapping[Register, float | ExactNumber] = field(default_factory=dict)
    # The height and the width of every array.
    array_shape: tuple[int, int] = (1, 1)


class Exploration:
    """The result of `explore_states`. Keep only its `graph` to release the states."""

    graph: StateGraph

    def __init__(self, model: ExplicitModel, max_states: int) -> None:
        self.model, program = model, model.program
        self._max_states = min(max_states, MAX_STATES)
        self._max_edges = _BASE_EDGE_LIMIT + _EDGES_PER_STATE * self._max_states
        self._boxes = boxes = ValueBoxes()
        self._operation_count = 0
        self._initial_bits = np.zeros(program.variable_count + len(program.constants), np.int64)
        self._initial_bits[program.variable_count :] = [
            boxes.encode_value(value) for value in program.constants
        ]
        for register, value in model.arguments.items():
            self._initial_bits[register] = boxes.encode_value(value)
        self._bits = self._initial_bits.copy()
        self._stack = np.zeros((4, program.variable_count + 1), np.int64)
        self._records, self._results, self._offsets = (np.zeros(16, np.int64) for _ in range(3))
        self._targets, self._label_ids = (np.zeros(1024, np.uint32) for _ in range(2))
        self._layout = StateLayout(program.state_count)
        self._states = RowTable(self._layout.word_count, ROOT + 1)
        self._pool, self._labels = RowTable(kernel.ROW_WIDTH), RowTable(kernel.ROW_WIDTH)
        self._cursor = cursor = np.zeros(kernel.CURSOR_SIZE, np.int64)
        cursor[[kernel.NODE, kernel.ADDRESS, kernel.NODE_COUNT]] = ROOT, -1, ROOT + 1
        # Row 0 of the pool is the array of zeros. Label 0 is that of an edge to `TRUNCATED`.
        cursor[[kernel.POOL_COUNT, kernel.LABEL_COUNT]] = 1
        self._labels.rows[0, opcodes.PROBABILITY] = boxes.encode_value(1)
        height, width = cursor[[kernel.HEIGHT, kernel.WIDTH]] = model.array_shape
        cursor[kernel.TREE_DEPTH] = max(((height * width - 1).bit_length() + 1) // 2, 1)
        cursor[kernel.STEP_ADDRESS] = program.step_address
        self._reserve_space()

    @property
    def _record_count(self) -> int:
        return int(self._bits.view(np.float64)[opcodes.RECORD_COUNT])

    def _reserve_space(self) -> None:
        cursor = self._cursor.tolist()
        self._states.reserve_rows(cursor[kernel.NODE_COUNT], kernel.BATCH_SIZE + 2)
        self._labels.reserve_rows(cursor[kernel.LABEL_COUNT], 1)
        pool_margin = kernel.POOL_MARGIN + self.model.program.state_count
        self._pool.reserve_rows(cursor[kernel.POOL_COUNT], pool_margin)
        for array, length in (
            (self._stack, cursor[kernel.STACK_DEPTH] + 1),
            (self._records, self._record_count + 1),
            (self._results, len(self._pool.rows)),
            (self._offsets, len(self._states.rows)),
            (self._targets, cursor[kernel.EDGE_COUNT] + 1),
            (self._label_ids, cursor[kernel.EDGE_COUNT] + 1),
        ):
            while len(array) < length:
                grow_array(array)
        self._buffers = kernel.Buffers(
            self._cursor,
            self.model.program.code,
            self._bits.view(np.float64),
            self._bits,
            self._stack,
            self._records,
            self._layout.fields,
            self._states.rows,
            self._states.buckets,
            self._pool.rows,
            self._pool.buckets,
            self._results,
            self._labels.rows,
            self._labels.buckets,
            self._offsets,
            self._targets,
            self._label_ids,
            np.zeros(cursor[kernel.TREE_DEPTH], np.int64),
            np.zeros((kernel.BATCH_SIZE, 2), np.int64),
        )

    def _run_kernel(self, node_limit: int, edge_limit: int = _NO_LIMIT) -> None:
        """Run until the node `node_limit` or the edge `edge_limit` is next, or no node is left."""
        cursor, expand_nodes = self._cursor, select_kernel(kernel.expand_nodes)
        cursor[kernel.NODE_LIMIT] = node_limit
        while True:
            cursor[kernel.EDGE_LIMIT] = min(edge_limit, len(self._targets))
            status, subject = expand_nodes(self._buffers), int(cursor[kernel.SUBJECT])
            if status == kernel.NEEDS_RESULT:
                self._compute_result(subject)
                continue
            if status == kernel.REJECTED:
                raise EvidenceRejectedError(self.model.program.messages[subject])
            if status == kernel.DEAD_END:
                raise EvidenceRejectedError("in some state no choice meets the assumptions")
            if status == kernel.AT_EDGE_LIMIT and cursor[kernel.EDGE_COUNT] == edge_limit:
                return
            self._check_limits(status)
            if status == kernel.AT_NODE_LIMIT:
                return
            if status == kernel.NEEDS_WIDTH:
                width = int(cursor[kernel.REQUIRED_WIDTH])
                self._states.rows[cursor[kernel.NODE_COUNT] :] = 0
                self._states.replace_rows(
                    self._layout.widen_field(self._states.rows, subject, width)
                )
            self._reserve_space()

    def _check_limits(self, status: int) -> None:
        cursor = self._cursor
        if cursor[kernel.NODE_COUNT] - ROOT - 1 > self._max_states:
            raise EvidenceRejectedError(f"there are more than {self._max_states:,} states")
        if cursor[kernel.EDGE_COUNT] > self._max_edges:
            raise EvidenceRejectedError(f"there are more than {self._max_edges:,} transitions")
        if cursor[kernel.POOL_COUNT] > self._max_edges:
            raise EvidenceRejectedError("there are too many worlds to enumerate")
        stack_size = cursor[kernel.STACK_DEPTH] * self._stack.shape[1]
        if max(stack_size, self._record_count) > _MAX_STACK_SIZE:
            raise EvidenceRejectedError("a step may make too many choices to enumerate")
        node_edge_count = cursor[kernel.EDGE_COUNT] - self._offsets[cursor[kernel.NODE]]
        if status == kernel.AT_EDGE_LIMIT and node_edge_count > _BASE_EDGE_LIMIT:
            # The inverse of a path's probability estimates the number of paths.
            probability = self._boxes.decode_value(int(self._bits[opcodes.PROBABILITY]))
            if probability * self._max_edges < 1:
                raise EvidenceRejectedError("there are too many worlds to enumerate")

    def _compute_result(self, key: int) -> None:
        self._operation_count += 1
        if self._operation_count > min(_MAX_OPERATIONS, _BASE_EDGE_LIMIT // 64 + self._max_states):
            raise EvidenceRejectedError("the states have too many values that are not float64")
        a, b, operation, _ = self._pool.rows[key].tolist()
        try:
            result = self.model.program.operations[operation](
                self._boxes.decode_value(a), self._boxes.decode_value(b)
            )
        except ArithmeticFaultError as fault:
            raise EvidenceRejectedError(f"an operation may have no value: {fault}") from None
        except PrecisionError:
            raise EvidenceRejectedError("two numbers are too close to compare") from None
        self._results[key] = kernel.encode_result(self._boxes.encode_value(result))

    def _build_graph(self) -> StateGraph:
        """Return the graph so far, in which a node that is not expanded leads to `TRUNCATED`.

        It shares the kernel's arrays, so it is invalid once more nodes are expanded.
        """
        node, node_count = self._cursor[[kernel.NODE, kernel.NODE_COUNT]].tolist()
        first_edge = int(self._offsets[node])
        edge_count = first_edge + node_count - node
        for array in (self._targets, self._label_ids):
            array.resize(max(edge_count, self._cursor[kernel.EDGE_COUNT]) + 1, refcheck=False)
        self._offsets[node : node_count + 1] = np.arange(first_edge, edge_count + 1)
        self._targets[first_edge:], self._label_ids[first_edge:] = TRUNCATED, 0
        rows, boxes = self._labels.rows[: self._cursor[kernel.LABEL_COUNT]].copy(), self._boxes
        labels = EdgeLabels(
            boxes.enclose_values(rows[:, opcodes.PROBABILITY]),
            boxes.enclose_values(rows[:, opcodes.REWARD]),
            rows[:, opcodes.DURATION].view(np.float64).astype(np.int64),
            rows[:, opcodes.MARK].view(np.float64).astype(np.int64),
            lambda label: (
                boxes.decode_value(int(rows[label, opcodes.PROBABILITY])),
                boxes.decode_value(int(rows[label, opcodes.REWARD])),
            ),
        )
        return StateGraph(
            self._offsets[: node_count + 1],
            self._targets[:edge_count],
            self._label_ids[:edge_count],
            labels,
        )

    def _is_decided(self, stops_at_violation: bool) -> bool:
        """Whether the nodes that are not expanded yet cannot matter."""
        cursor, bound = self._cursor, self.model.condition.bound
        if cursor[kernel.NODE] == cursor[kernel.NODE_COUNT]:
            return True
        has_violation = stops_at_violation and cursor[kernel.VIOLATION_COUNT]
        if has_violation and find_sink_run(self._build_graph(), bound, (FAULT, VIOLATED)):
            return True
        durations = self._labels.rows[:, opcodes.DURATION].view(np.float64)
        if bound is None or cursor[kernel.LEVEL_COUNT] * durations.max() <= bound:
            return False
        return bool(compute_shortest_paths(self._build_graph()).distances[TRUNCATED] > bound)

    def expand_all(self, stops_at_violation: bool) -> None:
        """Expand batches of nodes, each of which doubles their number."""
        node_limit = _FIRST_BATCH_SIZE
        while True:
            try:
                self._run_kernel(node_limit)
            except EvidenceRejectedError:
                if self._cursor[kernel.NODE] > ROOT and self._is_decided(stops_at_violation):
                    break
                raise
            if self._is_decided(stops_at_violation):
                break
            node_limit *= 2
        self._reserve_space()  # So that `get_records` resizes no array of the graph.
        self.graph = self._build_graph()
        self._expanded_count = int(self._cursor[kernel.NODE])

    def get_records(self, edge: int) -> list[ExactNumber]:
        """Return the values that the path of `edge` records, by running its source again."""
        source, cursor = get_edge_source(self.graph, edge), self._cursor
        if source >= self._expanded_count:
            return []
        self._bits[:] = self._initial_bits
        cursor[[kernel.NODE, kernel.ADDRESS, kernel.STACK_DEPTH]] = source, -1, 0
        cursor[kernel.EDGE_COUNT] = self.graph.offsets[source]
        cursor[[kernel.NODE_LIMIT, kernel.EDGE_LIMIT]] = _NO_LIMIT, edge
        expand_nodes = select_kernel(kernel.expand_nodes)
        # Registers outside the state were reset, so this run may need operations not yet memoized.
        with np.errstate(all="ignore"):
            while (status := expand_nodes(self._buffers)) != kernel.AT_EDGE_LIMIT:
                if status == kernel.NEEDS_RESULT:
                    self._compute_result(int(cursor[kernel.SUBJECT]))
                else:
                    assert status == kernel.NEEDS_SPACE
                    self._reserve_space()
        return list(map(self._boxes.decode_value, self._records[: self._record_count].tolist()))

    def get_integer_values(self, register: Register) -> NDArray[np.int64]:
        """Return the value at each node of a state register that holds only integers."""
        states = self._states.rows[: self.graph.node_count]
        codes = self._layout.extract_codes(states, register - opcodes.FIRST_STATE_REGISTER)
        return np.where(codes & 2, -((codes + 2) >> 2), codes >> 2)


def explore_states(
    model: ExplicitModel, max_states: int = MAX_STATES, stops_at_violation: bool = False
) -> Exploration:
    """Raises `EvidenceRejectedError` if `model` is too large, or cannot be computed exactly.

    With `stops_at_violation`, the graph may be truncated anywhere if it has a run that reaches
    `VIOLATED` or `FAULT` within the bound.
    """
    # Uncompiled, the hash function overflows and the tests of exactness meet NaN.
    with np.errstate(all="ignore"):
        exploration = Exploration(model, max_states)
        exploration.expand_all(stops_at_violation)
    return exploration
