"""Karel programs and state machines as one control-flow graph, in a flat list of ints.

A node is four ints, its kind and three fields. It is identified by the offset of the first.

    ACT                action, next                   a call
    TEST               perception, on true, on false  a call
    LOOP_TEST          perception, on true, on false  a call: the test of a WHILE
    DISPATCH           mode, next, fuel               a call; a fuel of 0 means no limit
    REPEAT_INIT        counter, next, times           sets a REPEAT's counter
    REPEAT_NEXT        counter, body, next            decrements it; repeats unless the result is 0
    GUARD              perception, on true, on false  part of a transition's guard
    GUARD_CONDITION    condition, on true, on false   the same, for an index into `conditions`
    TRANSITION         transition, target count       fires; its TRANSITION_TARGET nodes follow it
    TRANSITION_TARGET  limit, next                    taken if a sample of [0, 2^53) is below limit
    ENTER_MODE         mode, next, dispatch node      zeroes the counters
    HALT               is stuck, is stopped

Actions are numbered from 0, and the perceptions are numbered after them.
"""

from itertools import accumulate

from progverify.syntax import typed
from progverify.syntax.karel.aliases import select_aliases
from progverify.syntax.karel.nodes import ActionCall, Body, Program, Repeat, While
from progverify.syntax.machine_nodes import START, STOP
from progverify.syntax.typed_world import GridWorld, Transition, TransitionTable

(
    ACT,
    TEST,
    LOOP_TEST,
    DISPATCH,
    REPEAT_INIT,
    REPEAT_NEXT,
    GUARD,
    GUARD_CONDITION,
    TRANSITION,
    TRANSITION_TARGET,
    ENTER_MODE,
    HALT,
) = range(12)
NODE_SIZE = 4
END, STUCK, STOPPED = 0, NODE_SIZE, 2 * NODE_SIZE


class _CaseInsensitiveIndex(dict[str, int]):
    """Maps a name to its index, ignoring case."""

    def __missing__(self, name: str) -> int:
        self[name] = {key.lower(): index for key, index in self.items()}[name.lower()]
        return self[name]


class ControlFlowGraph:
    """Holds any number of policies. An unknown action or perception raises `KeyError`."""

    def __init__(self, world: GridWorld) -> None:
        self.code = [HALT, 0, 0, 0, HALT, 1, 0, 0, HALT, 0, 1, 0]
        self.conditions: list[typed.Expr] = []
        self.counter_count = 0
        self.action_indices = _CaseInsensitiveIndex(
            {name: index for index, name in enumerate(world.actions)}
        )
        indexed_perceptions = list(enumerate(world.perceptions, len(world.actions)))
        self.perception_indices = _CaseInsensitiveIndex(
            {perception.symbol.name: index for index, perception in indexed_perceptions}
        )
        for alias, name in select_aliases(self.perception_indices).items():
            self.perception_indices[alias] = self.perception_indices[name]
        self._index_by_symbol = {
            perception.symbol: index for index, perception in indexed_perceptions
        }

    def add_policy(self, policy: Program | TransitionTable) -> int:
        """Compile `policy` and return its entry node."""
        if isinstance(policy, Program):
            return self._compile_block(policy.body, END, 0)
        names = policy.mode_names
        dispatch_nodes = {
            name: self._add_node(DISPATCH, index, STUCK, policy.fuel or 0)
            for index, name in enumerate(names[:-1])
        }
        entry_nodes = {STOP: STOPPED}
        for name, program in policy.modes.items():
            body = self._compile_block(program.body, dispatch_nodes[name], 0)
            entry_nodes[name] = self._add_node(
                ENTER_MODE, names.index(name), body, dispatch_nodes[name]
            )
        for index, transition in reversed(list(enumerate(policy.transitions))):
            entry = self._compile_transition(index, transition, entry_nodes)
            # Prepend the transition to those that its origin's DISPATCH node tries.
            next_field = dispatch_nodes[transition.origin] + 2
            if transition.guard:
                entry = self._compile_guard(transition.guard, entry, self.code[next_field])
            self.code[next_field] = entry
        return dispatch_nodes[START]

    def _add_node(self, kind: int, a: int, b: int, c: int = 0) -> int:
        self.code += (kind, a, b, c)
        return len(self.code) - NODE_SIZE

    def _compile_block(self, body: Body, successor: int, depth: int) -> int:
        code = self.code
        for statement in body[::-1]:
            node = len(code)
            if isinstance(statement, ActionCall):
                code += (ACT, self.action_indices[statement.name], successor, 0)
            elif isinstance(statement, Repeat):
                code += (REPEAT_NEXT, depth, 0, successor)
                body_entry = code[node + 2] = self._compile_block(statement.body, node, depth + 1)
                # A REPEAT that makes no call is omitted, so that every cycle contains a call.
                if body_entry == node or not statement.times:
                    continue
                self.counter_count = max(self.counter_count, depth + 1)
                node = self._add_node(REPEAT_INIT, depth, body_entry, statement.times)
            else:
                condition = statement.condition
                is_loop = isinstance(statement, While)
                code += (
                    LOOP_TEST if is_loop else TEST,
                    self.perception_indices[condition.name],
                    successor,
                    successor,
                )
                body_field, else_field = node + 2, node + 3
                if condition.negated:
                    body_field, else_field = else_field, body_field
                code[body_field] = self._compile_block(
                    statement.body, node if is_loop else successor, depth
                )
                if not isinstance(statement, While) and statement.otherwise:
                    code[else_field] = self._compile_block(statement.otherwise, successor, depth)
            successor = node
        return successor

    def _compile_transition(
        self, index: int, transition: Transition, entry_nodes: dict[str, int]
    ) -> int:
        node = self._add_node(TRANSITION, index, len(transition.targets))
        for (name, _), cumulative in zip(
            transition.targets,
            accumulate(probability for _, probability in transition.targets),
            strict=True,
        ):
            self._add_node(TRANSITION_TARGET, int(cumulative * 2**53), entry_nodes[name])
        return node

    def _compile_guard(self, guard: typed.Expr, on_true: int, on_false: int) -> int:
        match guard:
            case typed.Read(symbol=symbol) if symbol in self._index_by_symbol:
                return self._add_node(GUARD, self._index_by_symbol[symbol], on_true, on_false)
            case typed.Apply(function="not"):
                return self._compile_guard(guard.arguments[0], on_false, on_true)
            case typed.Chain(operators=("and" | "or" as connective, *_)):
                entry = on_true if connective == "and" else on_false
                for operand in reversed(guard.operands):
                    if connective == "and":
                        entry = self._compile_guard(operand, entry, on_false)
                    else:
                        entry = self._compile_guard(operand, on_true, entry)
                return entry
        self.conditions.append(guard)
        return self._add_node(GUARD_CONDITION, len(self.conditions) - 1, on_true, on_false)
