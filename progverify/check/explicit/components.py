"""The strongly connected components of a state graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from progverify.check.explicit.graph import StateGraph
from progverify.jit.intrinsics import jit_function, to_int64
from progverify.jit.uncompiled import select_kernel

_UNASSIGNED = 2**32 - 1


@jit_function
def _run_tarjan(
    offsets: Any,
    targets: Any,
    label_ids: Any,
    is_included: Any,
    component_ids: Any,
    order: Any,
    low_links: Any,
    call_stack: Any,
) -> None:
    """Tarjan's algorithm, without recursion.

    Its stack of unassigned nodes grows down from the end of `order`, and a node's index is its
    height in that stack. A row of `call_stack` has a node, its height and its next edge's offset.
    """
    node_count = len(order)
    height = assigned_count = component_count = 0
    for root in range(node_count):
        node, depth = root, 0
        while depth or not low_links[node]:
            if not low_links[node]:
                height += 1
                order[node_count - height], low_links[node] = node, height
                call_stack[depth, 0], call_stack[depth, 1], call_stack[depth, 2] = node, height, 0
                depth += 1
            source = to_int64(call_stack[depth - 1, 0])
            edge = offsets[source] + call_stack[depth - 1, 2]
            while edge < offsets[source + 1]:
                if is_included[label_ids[edge]]:
                    node = to_int64(targets[edge])
                    if not low_links[node]:
                        break
                    if component_ids[node] == _UNASSIGNED:
                        low_links[source] = min(low_links[source], low_links[node])
                edge += 1
            if edge < offsets[source + 1]:
                # The same edge is examined again after the search from its target.
                call_stack[depth - 1, 2] = edge - offsets[source]
                continue
            depth -= 1
            if low_links[source] == call_stack[depth, 1]:
                while height >= call_stack[depth, 1]:
                    member = order[node_count - height]
                    order[assigned_count], component_ids[member] = member, component_count
                    assigned_count += 1
                    height -= 1
                component_count += 1


def compute_components(
    graph: StateGraph, is_label_included: NDArray[np.bool_] | None = None
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Return each node's component, and the nodes in the order of their components.

    An edge never leads to a component with a greater id. Only edges with included labels count.
    """
    if is_label_included is None:
        is_label_included = np.ones(len(graph.labels.marks), np.bool_)
    node_count = graph.node_count
    component_ids = np.full(node_count, _UNASSIGNED, np.uint32)
    order = np.empty(node_count, np.uint32)
    select_kernel(_run_tarjan)(
        graph.offsets,
        graph.targets,
        graph.label_ids,
        is_label_included,
        component_ids,
        order,
        np.zeros(node_count, np.uint32),
        np.empty((node_count, 3), np.uint32),
    )
    return component_ids, order
