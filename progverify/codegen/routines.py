"""Compiles a policy to one routine from readings `x` and state `s` to actions `y` and next state
`n`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from progverify.codegen.dialects import Dialect
from progverify.codegen.emitter import MatrixDeclaration, StatementEmitter
from progverify.domains.exact import EXACT, to_exact
from progverify.domains.operators import OPERATORS, Rounding
from progverify.errors import InputError
from progverify.model.expressions import ExpressionLowering
from progverify.model.grid.control_flow import ControlFlowGraph
from progverify.model.plant.lowering import lower_simulated
from progverify.model.terms import Term, collect_subterms, get_sort
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.machine_nodes import STOP, TRANSITION_CHOICE_NAME
from progverify.syntax.nodes import Type
from progverify.syntax.typed import Action, Choice, PlantProblem, Symbol, SymbolKind
from progverify.syntax.typed_world import GridProblem, GridWorld, TransitionTable


@dataclass(frozen=True)
class PolicyInterface:
    """If `is_random`, a random number in [0, 1] follows the readings."""

    readings: Sequence[Symbol]
    actions: Sequence[Action]
    is_random: bool
    modes: Sequence[str]


@dataclass(frozen=True)
class PolicyRoutine:
    """The generated statements of a policy, and its initial state `start`.

    A machine's mode is element 0 of the state. A grid policy has a control-flow `graph`, and its
    `lines` only assign the value of the guard with index `a` to `guard_value`.
    """

    start: Sequence[float]
    lines: Sequence[str]
    variables: Sequence[str]
    uses_library: bool = False
    graph: dict[str, list[int]] = field(default_factory=dict)
    matrices: Sequence[MatrixDeclaration] = ()


def isolate_policy(problem: PlantProblem) -> PlantProblem:
    """Remove the plant. The inputs become the sensors, and a machine's random transition choice."""
    random_inputs = [
        choice for choice in problem.inputs if choice.symbol.name == TRANSITION_CHOICE_NAME
    ]
    # A machine's halting condition is the first of `done_conditions`.
    done_conditions = problem.done_conditions[:1] if get_mode_names(problem) else ()
    return replace(
        problem,
        start=(),
        inputs=(
            *(Choice(symbol, to_exact(0), None) for symbol in problem.observed_symbols),
            *random_inputs,
        ),
        assumptions=(),
        start_conditions=(),
        sensors=(),
        done_conditions=done_conditions,
        step=(),
        flow=None,
        next_symbols={
            symbol: next_symbol
            for symbol, next_symbol in problem.next_symbols.items()
            if symbol.kind is SymbolKind.MEMORY
        },
        reward=None,
        properties=(),
        simulator=None,
    )


def get_mode_names(problem: PlantProblem) -> tuple[str, ...]:
    """A machine's implicit actions, `mode` and `stuck`, precede those that the spec declares."""
    return next((action.symbol.type.members for action in problem.actions if action.is_mode), ())


def build_grid_actions(world: GridWorld) -> list[Action]:
    return [Action(Symbol("action", SymbolKind.ACTION, Type("action", tuple(world.actions))), None)]


def build_interface(problem: PlantProblem | GridProblem) -> PolicyInterface:
    if isinstance(problem, PlantProblem):
        modes = get_mode_names(problem)
        actions = problem.actions[2:] if modes else problem.actions
        return PolicyInterface(
            problem.observed_symbols,
            actions,
            any(choice.symbol.name == TRANSITION_CHOICE_NAME for choice in problem.inputs),
            modes,
        )
    table = problem.policy if isinstance(problem.policy, TransitionTable) else None
    return PolicyInterface(
        [sensor.symbol for sensor in problem.world.sensors],
        build_grid_actions(problem.world),
        table is not None and any(len(transition.targets) > 1 for transition in table.transitions),
        table.mode_names if table else (),
    )


def _uses_library(terms: Sequence[Term]) -> bool:
    """Calls on constants have already been folded, so they do not depend on the math library."""
    operators = (OPERATORS.get(term.operator) for term in terms)
    return any(operator and operator.rounding is Rounding.LIBRARY for operator in operators)


def _build_plant_routine(problem: PlantProblem, dialect: Dialect) -> PolicyRoutine:
    system = lower_simulated(isolate_policy(problem))
    memory = [system.values[binding.symbol] for binding in problem.policy.memory]
    initial_state = [float(system.get_leaf_sources(term)[0].value) for term in memory]
    leaf_texts = {term: f"x[{index}]" for index, term in enumerate(system.inputs)}
    leaf_texts |= {term: f"s[{index}]" for index, term in enumerate(memory)}
    # The state layout: the memory, a first-step flag, and then each signal's history.
    is_first = f"s[{len(initial_state)}]"
    terms = collect_subterms(system.policy_terms)
    initial_state.append(1.0)
    prev_terms: dict[Term, dict[int, Term]] = {}
    for term in (subterm for subterm in terms if subterm.operator == "prev"):
        prev_terms.setdefault(term.value[0], {})[term.value[1]] = term
    actions = list(system.action_terms.values())
    next_terms = [system.get_next_term(term) for term in memory]
    emitter = StatementEmitter(
        dialect, [*system.policy_terms, *actions, *next_terms, *prev_terms], leaf_texts
    )
    emitter.emit_assignment(f"n[{len(memory)}]", "0.0")
    for signal in dict.fromkeys((*leaf_texts, *system.policy_terms)):
        value_text = emitter.emit_term(signal)
        for lag in range(1, max(prev_terms.get(signal, [0])) + 1):
            emitter.emit_assignment(f"n[{len(initial_state)}]", value_text)
            value_text = dialect.operator_formats["ite"].format(
                is_first, emitter.term_texts[signal], f"s[{len(initial_state)}]"
            )
            if prev_term := prev_terms[signal].get(lag):
                emitter.term_texts[prev_term] = value_text
            initial_state.append(0.0)
    for index, term in enumerate(next_terms):
        emitter.emit_assignment(f"n[{index}]", emitter.emit_term(term))
    if modes := get_mode_names(problem):
        mode, stuck, *actions = actions
        is_stopped = dialect.operator_formats["eq"].format(
            emitter.emit_term(mode), float(modes.index(STOP))
        )
        emitter.emit_assignment(
            "halted",
            dialect.operator_formats["ite"].format(emitter.emit_term(stuck), 1.0, is_stopped),
        )
    for index, term in enumerate(actions):
        emitter.emit_assignment(f"y[{index}]", emitter.emit_term(term))
    return PolicyRoutine(
        initial_state,
        emitter.lines,
        emitter.variables,
        _uses_library(terms),
        matrices=list(emitter.matrices.values()),
    )


def _build_grid_routine(problem: GridProblem, dialect: Dialect) -> PolicyRoutine:
    """The state is the mode, the node, the fuel or -1, the dispatch node, and the counters."""
    world = problem.world
    lowering = ExpressionLowering(EXACT)
    control_flow = ControlFlowGraph(world)
    sensor_indices = {sensor.symbol: index for index, sensor in enumerate(world.sensors)}
    entry = control_flow.add_policy(problem.policy)
    for symbol, index in sensor_indices.items():
        lowering.values[symbol] = lowering.terms.make_variable(index, get_sort(symbol.type))
    leaf_texts = {term: f"x[{term.value}]" for term in lowering.values.values()}
    guards = [lowering.lower_expression(condition) for condition in control_flow.conditions]
    if any(
        term.operator == "const" and abs(term.value) >= MAX_INTEGER
        for term in collect_subterms(guards)
    ):
        raise InputError("a guard has a constant of 2^53 or more, which an export cannot represent")
    emitter = StatementEmitter(dialect, guards, leaf_texts)
    for guard_index, guard in enumerate(guards):
        emitter.term_texts = dict(leaf_texts)
        emitter.begin_if(dialect.operator_formats["eq"].format("a", guard_index))
        emitter.emit_assignment("guard_value", emitter.emit_term(guard))
        emitter.end_if()
    graph = {
        "code": control_flow.code,
        # Maps a perception's index in the graph to its index in the readings.
        "reading_indices": [0] * len(world.actions)
        + [sensor_indices[perception.symbol] for perception in world.perceptions],
    }
    initial_state = [0.0, float(entry), -1.0, 0.0] + [0.0] * control_flow.counter_count
    return PolicyRoutine(
        initial_state,
        emitter.lines,
        emitter.variables,
        _uses_library(collect_subterms(guards)),
        graph,
    )


def build_routine(problem: PlantProblem | GridProblem, dialect: Dialect) -> PolicyRoutine:
    if isinstance(problem, PlantProblem):
        return _build_plant_routine(problem, dialect)
    return _build_grid_routine(problem, dialect)
