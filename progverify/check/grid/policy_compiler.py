"""Compiles a policy in a grid world, with its monitor, for the explicit-state engine.

An edge makes calls up to and including an action. It ends earlier at a machine's transition, after
a change of mode, where the policy halts, and after `_MAX_SILENT_CALLS` calls with no action.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from progverify.check.explicit import graph, opcodes
from progverify.check.explicit.assembler import Label, Program, Register
from progverify.check.explicit.exploration import ExplicitModel
from progverify.check.explicit.graph import RunCondition
from progverify.check.grid.statement_compiler import StatementCompiler
from progverify.domains.exact import to_exact
from progverify.model.grid import control_flow
from progverify.model.grid.checker_source import encode_cell_value
from progverify.model.grid.obligations import GridObligation
from progverify.model.monitor import Status
from progverify.reference.grid.params import ParamValuation, get_call_budget
from progverify.syntax.typed import Symbol
from progverify.syntax.typed_world import FAILURE_REWARD, TransitionTable

_MAX_SILENT_CALLS = 64


class Measure(Enum):
    """What the edges of a graph measure."""

    # A duration is a number of actions.
    STEPS = auto()
    # Edges have rewards, and runs end at the horizon. A duration is a number of calls.
    RETURN = auto()
    # The same, but the state counts the calls, and runs end at the budget.
    RETURN_WITH_CALL_COUNT = auto()


@dataclass(frozen=True, eq=False)
class CompiledPolicy:
    obligation: GridObligation
    program: Program
    # The registers for the width, the number of cells and the call budget.
    argument_registers: tuple[Register, Register, Register]
    # The state registers with the addresses of the next control node and the mode's dispatch node.
    node_register: Register
    dispatch_register: Register
    nodes_by_address: Mapping[int, int]

    def build_model(self, valuation: ParamValuation, condition: RunCondition) -> ExplicitModel:
        world = self.obligation.problem.world
        height, width = int(valuation[world.height]), int(valuation[world.width])
        values = width, height * width, get_call_budget(world, valuation)
        arguments = dict(zip(self.argument_registers, values, strict=True))
        for index, param in enumerate(self.obligation.free_params):
            encoded = encode_cell_value(param.symbol, valuation[param.symbol])
            arguments[opcodes.FIRST_STATE_REGISTER + index] = encoded
        return ExplicitModel(self.program, condition, arguments, (height, width))


class PolicyCompiler(StatementCompiler):
    """If `must_end_at_goal`, a run that ends where the recurrence is false is a violation."""

    def __init__(
        self,
        obligation: GridObligation,
        measure: Measure = Measure.STEPS,
        must_end_at_goal: bool = False,
    ) -> None:
        counter_count = obligation.cfg.counter_count
        super().__init__(obligation, 5 + counter_count)
        assembler, policy = self.assembler, obligation.problem.policy
        self._measure, self._must_end_at_goal = measure, must_end_at_goal
        (
            self._node,
            self._dispatch,
            self._fuel,
            self._step_count,
            self._remaining_calls,
            *self._counters,
        ) = assembler.state_registers[obligation.state_size :]
        self._budget, self._return_address, self._condition, self._silent_calls = (
            assembler.create_variable() for _ in range(4)
        )
        self._table = policy if isinstance(policy, TransitionTable) else None
        self._code = obligation.cfg.code
        self._labels = {node: Label() for node in range(0, len(self._code), control_flow.NODE_SIZE)}
        # The labels of the functions of the obligation that the policy calls.
        self._routines: dict[str, Label] = {}

    def compile_policy(self) -> CompiledPolicy:
        assembler, obligation = self.assembler, self.obligation
        self.emit_prologue()
        self.initialize_grids()
        self.compile_statements(obligation.start_statements)
        assembler.move_value(opcodes.REWARD, assembler.zero)
        if self._measure is Measure.RETURN_WITH_CALL_COUNT:
            assembler.move_value(self._remaining_calls, self._budget)
        self._end_edge(obligation.entry_node)
        assembler.place_label(assembler.step_label)
        self.emit_prologue()
        with self.open_scope():
            self._compile_monitor()
        assembler.jump_indirectly(self._node)
        for node, label in self._labels.items():
            assembler.place_label(label)
            with self.open_scope():
                self._compile_node(node)
        for name, label in self._routines.items():
            assembler.place_label(label)
            with self.open_scope():
                self._compile_routine(name)
        return CompiledPolicy(
            obligation,
            assembler.build_program(),
            (self.width, self.cell_count, self._budget),
            self._node,
            self._dispatch,
            {label.address: node for node, label in self._labels.items()},
        )

    def emit_prologue(self) -> None:
        """Emit the code that both routines start with."""
        self.assembler.move_value(self._silent_calls, self.assembler.zero)

    def _set_constant(self, register: Register, value: float | Label) -> None:
        self.assembler.move_value(register, self.assembler.get_constant(value))

    def _test_constant(self, register: Register, value: int | Label) -> Register:
        return self.assembler.apply_operator("eq", register, self.assembler.get_constant(value))

    def _emit_edge_if(self, condition: Register, sink: int) -> None:
        with self.assembler.open_branch(condition):
            self.assembler.emit_edge(sink)

    def _end_edge(self, next_node: int) -> None:
        self._set_constant(self._node, self._labels[next_node])
        self.assembler.emit_edge()

    def _compile_monitor(self) -> None:
        assembler, obligation = self.assembler, self.obligation
        self.compile_statements(obligation.signals)
        status = self.compile_term(obligation.function_terms["judge"])
        self._emit_edge_if(self._test_constant(status, Status.VIOLATED), graph.VIOLATED)
        self._emit_edge_if(self._test_constant(status, Status.SATISFIED), graph.SATISFIED)
        is_unfinished = self._test_constant(status, Status.UNFINISHED)
        is_recurring = self._test_constant(status, Status.RECURRING)
        is_over = assembler.apply_operator(
            "max",
            self.compile_term(obligation.function_terms["is_over"]),
            self._test_constant(self._node, self._labels[control_flow.END]),
        )
        with assembler.open_branch(is_over):
            self._emit_edge_if(is_unfinished, graph.VIOLATED)
            if self._must_end_at_goal:
                self._emit_edge_if(self._test_constant(is_recurring, 0), graph.VIOLATED)
            assembler.emit_edge(graph.VIOLATED if obligation.monitor.goal else graph.SATISFIED)
        for condition, mark in ((is_unfinished, graph.UNFINISHED), (is_recurring, graph.RECURRING)):
            with assembler.open_branch(condition):
                self._set_constant(opcodes.MARK, mark)
        horizon = obligation.problem.world.horizon
        if self._measure is not Measure.STEPS and horizon is not None:
            self._emit_edge_if(self._test_constant(self._step_count, horizon), graph.SATISFIED)

    def _count_call(self, uses_fuel: bool) -> None:
        assembler = self.assembler
        if uses_fuel and self._table and self._table.fuel:
            with assembler.open_branch(self._fuel, is_negated=True):
                assembler.jump_indirectly(self._dispatch)
            assembler.update_register(self._fuel, "sub", assembler.one)
        assembler.update_register(self._silent_calls, "add", assembler.one)
        if self._measure is Measure.RETURN:
            assembler.update_register(opcodes.DURATION, "add", assembler.one)
        elif self._measure is Measure.RETURN_WITH_CALL_COUNT:
            self._emit_edge_if(self._test_constant(self._remaining_calls, 0), graph.SATISFIED)
            assembler.update_register(self._remaining_calls, "sub", assembler.one)

    def _branch_on_routine(self, name: str, on_true: int, on_false: int) -> None:
        assembler, continuation = self.assembler, Label()
        self._set_constant(self._return_address, continuation)
        assembler.jump_to(self._routines.setdefault(name, Label()))
        assembler.place_label(continuation)
        assembler.jump_if(self._condition, self._labels[on_true])
        assembler.jump_to(self._labels[on_false])

    def _set_state(self, symbol: Symbol, value: int) -> None:
        if self.obligation.get_state_slot(symbol) is not None:
            self._set_constant(self.get_register(symbol), value)

    def _compile_node(self, node: int) -> None:
        assembler, labels, problem = self.assembler, self._labels, self.obligation.problem
        kind, first, second, third = self._code[node : node + control_flow.NODE_SIZE]
        match kind:
            case control_flow.ACT:
                self._count_call(uses_fuel=True)
                self._set_constant(self._node, labels[second])
                assembler.jump_to(self._routines.setdefault(f"act{first}", Label()))
            case control_flow.TEST | control_flow.LOOP_TEST:
                if kind == control_flow.LOOP_TEST:
                    limit = assembler.get_constant(_MAX_SILENT_CALLS)
                    with assembler.open_branch(
                        assembler.apply_operator("le", limit, self._silent_calls)
                    ):
                        self._end_edge(node)
                self._count_call(uses_fuel=True)
                self._branch_on_routine(f"sense{first}", second, third)
            case control_flow.GUARD:
                self._branch_on_routine(f"sense{first}", second, third)
            case control_flow.GUARD_CONDITION:
                self._branch_on_routine(f"ask{first}", second, third)
            case control_flow.REPEAT_INIT:
                self._set_constant(self._counters[first], third)
                assembler.jump_to(labels[second])
            # A REPEAT that makes no call leaves a node that nothing leads to, and has no counter.
            case control_flow.REPEAT_NEXT if first < len(self._counters):
                assembler.update_register(self._counters[first], "sub", assembler.one)
                assembler.jump_if(self._counters[first], labels[second])
                assembler.jump_to(labels[third])
            case control_flow.DISPATCH:
                self._count_call(uses_fuel=False)
                for register in (self._fuel, *self._counters):
                    assembler.move_value(register, assembler.zero)
                self._set_constant(self._dispatch, labels[node])
                assembler.jump_to(labels[second])
            case control_flow.TRANSITION:
                with assembler.open_branch(self._silent_calls):
                    self._end_edge(node)
                self._compile_transition(node, first, second)
            case control_flow.ENTER_MODE:
                self._set_state(problem.mode, first)
                self._set_constant(self._fuel, self._code[third + 3])
                self._set_constant(self._dispatch, labels[third])
                self._end_edge(second)
            case control_flow.HALT:
                if node == control_flow.STUCK:
                    with assembler.open_branch(self._silent_calls):
                        self._end_edge(node)
                    self._set_state(problem.stuck, 1)
                elif node == control_flow.STOPPED and self._table:
                    self._set_state(problem.mode, len(self._table.mode_names) - 1)
                self._end_edge(control_flow.END)
            case _:
                assembler.reject_model("the policy reached a node that has no code")

    def _compile_transition(self, node: int, transition_index: int, target_count: int) -> None:
        assert self._table is not None
        assembler = self.assembler
        choice = assembler.choose_index(assembler.get_constant(target_count))
        if target_count > 1:
            assembler.record_value(choice)
        for index, (_, probability) in enumerate(self._table.transitions[transition_index].targets):
            with assembler.open_branch(self._test_constant(choice, index)):
                factor = assembler.get_constant(to_exact(probability))
                assembler.update_register(opcodes.PROBABILITY, "mul", factor)
                entry = self._code[node + control_flow.NODE_SIZE * (index + 1) + 2]
                assembler.jump_to(self._labels[entry])

    def _compile_routine(self, name: str) -> None:
        assembler, obligation = self.assembler, self.obligation
        if not name.startswith("act"):
            assembler.move_value(
                self._condition, self.compile_term(obligation.function_terms[name])
            )
            assembler.jump_indirectly(self._return_address)
            return
        if self._measure is Measure.STEPS:
            assembler.move_value(opcodes.DURATION, assembler.one)
        self.compile_statements(obligation.action_statements[int(name.removeprefix("act"))])
        if self._measure is not Measure.STEPS:
            world = obligation.problem.world
            with assembler.open_branch(self.get_register(world.failed)):
                self._set_constant(opcodes.REWARD, FAILURE_REWARD)
            if world.horizon is not None:
                assembler.update_register(self._step_count, "add", assembler.one)
        assembler.emit_edge()
