"""Graph genomes for state machines: linking, and the mutations of simulated annealing.

A genome is its length, followed by three integers for each node: a call, its successor, and its
successor if the call is a perception that is false. Node 0 is the entry, and STOP is the exit.
The calls are numbered as the actions, the perceptions, and then the tests of sensors.
"""

from typing import Any

from progverify.jit.intrinsics import get_pointer, jit_internal
from progverify.jit.rng import sample_index, sample_uniform
from progverify.model.grid import control_flow
from progverify.model.grid.control_flow import NODE_SIZE

STOP = -1
NODE_WIDTH = 3


@jit_internal
def link_graph(genome: Any, code: Any, layout: Any) -> int:
    """Write the nodes into `code` from `layout.first_free_node`. Returns the entry node."""
    node_count = genome[0] // NODE_WIDTH
    for node_index in range(node_count):
        offset, node = 1 + NODE_WIDTH * node_index, layout.first_free_node + NODE_SIZE * node_index
        code[node] = (
            control_flow.ACT if genome[offset] < layout.action_count else control_flow.LOOP_TEST
        )
        code[node + 1] = genome[offset]
        condition = genome[offset] - layout.action_count - layout.perception_count
        if condition >= 0:
            # Only a guard can read a sensor, so the test costs a dispatch.
            guard_node = node + NODE_SIZE * node_count
            code[node], code[node + 2], node = control_flow.DISPATCH, guard_node, guard_node
            code[guard_node], code[guard_node + 1] = control_flow.GUARD_CONDITION, condition
        for side in range(1, NODE_WIDTH):
            target = genome[offset + side]
            code[node + 1 + side] = (
                control_flow.END if target == STOP else layout.first_free_node + NODE_SIZE * target
            )
    return layout.first_free_node if genome[0] > 1 else control_flow.END


@jit_internal
def is_simple_graph(genome: Any, layout: Any) -> bool:
    """Whether each perception of a mutable grid guards only a single write."""
    for offset in range(1, genome[0], NODE_WIDTH):
        is_simple = (
            genome[offset] < layout.action_count or not layout.touches_mutable_grid[genome[offset]]
        )
        for side in range(1, NODE_WIDTH):
            arm = 1 + NODE_WIDTH * genome[offset + side]
            if (
                arm > 0
                and genome[arm] < layout.action_count
                and layout.touches_mutable_grid[genome[arm]]
            ):
                is_simple |= genome[arm + 1] == genome[offset + NODE_WIDTH - side]
        if not is_simple:
            return False
    return True


@jit_internal
def _remove_unreachable_nodes(genome: Any, start: int, layout: Any, buffers: Any) -> None:
    """Keep the nodes that are reachable from `start`, renumbered in breadth-first order."""
    new_indices, queue, old_genome = (
        get_pointer(buffers.block_partners),
        get_pointer(buffers.entry_nodes),
        get_pointer(buffers.scratch),
    )
    for offset in range(genome[0]):
        old_genome[offset], new_indices[offset] = genome[offset], STOP
    node_count, visited_count = 0, 0
    if start != STOP:
        new_indices[start], queue[0], node_count = 0, start, 1
    while visited_count < node_count:
        source, offset = 1 + NODE_WIDTH * queue[visited_count], 1 + NODE_WIDTH * visited_count
        genome[offset], visited_count = old_genome[source], visited_count + 1
        for side in range(1, NODE_WIDTH):
            target = old_genome[source + (side if old_genome[source] >= layout.action_count else 1)]
            if target != STOP and new_indices[target] == STOP:
                new_indices[target], queue[node_count], node_count = (
                    node_count,
                    target,
                    node_count + 1,
                )
            genome[offset + side] = STOP if target == STOP else new_indices[target]
    genome[0] = 1 + NODE_WIDTH * node_count


@jit_internal
def _sample_call(rng_state: Any, layout: Any) -> int:
    if layout.guard_count > 1 and sample_uniform(rng_state) < 0.2:
        first_condition = layout.action_count + layout.perception_count
        return first_condition + sample_index(rng_state, layout.guard_count - 1)
    if layout.perception_count and sample_uniform(rng_state) < 0.4:
        return layout.action_count + sample_index(rng_state, layout.perception_count)
    return sample_index(rng_state, layout.action_count)


@jit_internal
def _sample_target(rng_state: Any, node_count: int) -> int:
    return STOP if sample_uniform(rng_state) < 0.02 else sample_index(rng_state, node_count)


@jit_internal
def mutate_graph(genome: Any, layout: Any, buffers: Any, rng_state: Any) -> None:
    """Apply one random mutation to `genome` in place. It may add up to 6 nodes."""
    node_count, choice = genome[0] // NODE_WIDTH, sample_uniform(rng_state)
    # An edge is identified by its offset. Offset 0, the length, temporarily holds the entry edge.
    genome[0], node = (
        0 if node_count else STOP,
        1 + NODE_WIDTH * sample_index(rng_state, node_count),
    )
    edge = node + 1 + (genome[node] >= layout.action_count and sample_uniform(rng_state) < 0.5)
    edge = 0 if sample_index(rng_state, node_count + 1) == 0 else edge
    target = genome[edge]
    condition = genome[node] - layout.action_count - layout.perception_count
    if node_count and condition >= 0 and 0.08 <= choice < 0.16:
        # A neighbouring test usually has the next constant.
        neighbour = (condition + 2 * sample_index(rng_state, 2) - 1) % (layout.guard_count - 1)
        genome[node] += neighbour - condition
    elif node_count and choice < 0.18:
        genome[node] = _sample_call(rng_state, layout)
        genome[node + 1 + sample_index(rng_state, 2)] = (
            _sample_target(rng_state, node_count) if choice < 0.08 else genome[node + 1]
        )
    elif node_count and choice < 0.42:
        genome[edge] = _sample_target(rng_state, node_count)
    elif target != STOP and choice < 0.56:
        # Bypass the target node, for this edge or for every edge into it.
        successor = genome[1 + NODE_WIDTH * target + 1 + sample_index(rng_state, 2)]
        for offset in range(1 + NODE_WIDTH * node_count):
            if genome[offset] == target and (
                offset == edge or (choice < 0.5 and offset % NODE_WIDTH != 1)
            ):
                genome[offset] = successor
    else:
        # Insert new nodes on the edge, which may be copies of an existing path.
        copy_source = 1 + NODE_WIDTH * (
            target if target != STOP and choice < 0.64 else sample_index(rng_state, node_count)
        )
        is_copy = node_count > 0 and choice < 0.7
        for _ in range(6):
            new_node, side = 1 + NODE_WIDTH * node_count, 1 + sample_index(rng_state, 2)
            genome[edge], genome[new_node], node_count = (
                node_count,
                _sample_call(rng_state, layout),
                node_count + 1,
            )
            genome[new_node + 1] = genome[new_node + 2] = target
            if is_copy:
                for field_index in range(NODE_WIDTH):
                    genome[new_node + field_index] = genome[copy_source + field_index]
                copy_source = 1 + NODE_WIDTH * max(genome[new_node + side], 0)
            elif sample_uniform(rng_state) < (
                0.6 if genome[new_node] >= layout.action_count else 0.15
            ):
                genome[new_node + NODE_WIDTH - side] = _sample_target(rng_state, node_count)
            edge = new_node + (side if genome[new_node] >= layout.action_count else 1)
            target = genome[edge]
            if sample_uniform(rng_state) < (
                0.35
                if is_copy
                or (
                    genome[new_node + 1] == genome[new_node + 2] >= 0
                    and genome[new_node] >= layout.action_count
                )
                else 0.6
            ):
                break
    start, genome[0] = genome[0], 1 + NODE_WIDTH * node_count
    _remove_unreachable_nodes(genome, start, layout, buffers)
