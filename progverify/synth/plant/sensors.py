"""Selects the sensors that a search may put into a controller."""

from dataclasses import fields

from progverify.syntax import nodes, typed
from progverify.syntax.typed import PlantProblem, Symbol, SymbolKind
from progverify.typecheck.loading import Spec


def select_sensors(spec: Spec, problem: PlantProblem) -> list[Symbol]:
    """The symbols of `problem.observed_symbols`, without the disturbances of a closed loop.

    A disturbance is an input of a spec with no `sensor` line, unless the policy of `problem`,
    which is the user's sketch, prior or policy to repair, already reads it.
    """
    has_sensor_line = any(isinstance(line, nodes.Sensor) for line in spec.lines)
    if has_sensor_line or problem.simulator or not is_closed_loop(problem):
        return list(problem.observed_symbols)
    policy_reads = collect_reads(problem.policy.bindings)
    return [
        symbol
        for symbol in problem.observed_symbols
        if symbol.kind is not SymbolKind.INPUT or symbol in policy_reads
    ]


def is_closed_loop(problem: PlantProblem) -> bool:
    """Whether the dynamics read an action."""
    dynamics = problem.step + (problem.flow.bindings if problem.flow else ())
    return any(symbol.kind is SymbolKind.ACTION for symbol in collect_reads(dynamics))


def collect_reads(roots: tuple[object, ...]) -> set[Symbol]:
    """The symbols that the bindings, expressions and formulas among `roots` read."""
    symbols, visited = set[Symbol](), set[typed.TypedNode]()
    stack = list(roots)
    while stack:
        match stack.pop():
            case typed.Read(symbol=symbol):
                symbols.add(symbol)
            case typed.MatrixProduct() as product if product not in visited:
                visited.add(product)
                stack += product.vector
            case typed.TypedNode() as expression if expression not in visited:
                visited.add(expression)
                stack += [getattr(expression, field.name) for field in fields(expression)]
            case typed.Binding(value=operand) | typed.Negation(operand=operand):
                stack.append(operand)
            case typed.Temporal(hold=hold, goal=goal):
                stack += hold, goal
            case typed.Junction(operands=elements) | (tuple() as elements):
                stack += elements
    return symbols
