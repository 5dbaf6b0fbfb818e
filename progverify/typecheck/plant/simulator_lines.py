"""Checks the declarations that connect a spec to an external simulator."""

from collections.abc import Sequence

from progverify.domains.exact import approximate_float
from progverify.errors import InputError, Position, suggest_name
from progverify.syntax import nodes, typed
from progverify.typecheck.declarations import Declarations
from progverify.typecheck.expression_limits import iter_reads
from progverify.typecheck.loading import GYM_PREFIX


def check_simulator(
    statements: Sequence[nodes.Node], declarations: Declarations, assumptions: Sequence[typed.Expr]
) -> typed.Simulator | None:
    simulators = [node for node in statements if isinstance(node, nodes.Simulator)]
    text_params = {node.name: node for node in statements if isinstance(node, nodes.TextParam)}
    if not simulators:
        for text_param in text_params.values():
            raise InputError("only a simulator reads a text param", text_param.name_position)
        return None
    if len(simulators) > 1:
        raise InputError(
            f"the spec already has a simulator, at {simulators[0].position}", simulators[1].position
        )
    simulator = simulators[0]
    supported_names = ["track"] if simulator.name == "torcs" else []
    if simulator.name != "torcs" and not simulator.name.startswith(GYM_PREFIX):
        hint = f'write `use torcs`, or `use "{GYM_PREFIX}Pendulum-v1"`'
        raise InputError(f"there is no simulator `{simulator.name}`", simulator.position, hint)
    for name, text_param in text_params.items():
        if other := declarations.nodes_by_name.get(name):
            raise InputError(
                f"`{name}` is already declared as a text param, at {text_param.position}",
                other.name_position,
            )
        if name not in supported_names:
            raise InputError(
                f"{simulator.name} reads no text param `{name}`",
                text_param.name_position,
                suggest_name(name, supported_names),
            )
    for statement in statements:
        if isinstance(statement, nodes.Variable) and isinstance(statement.value, nodes.Normal):
            message = "with a simulator, every input is a reading, so it cannot be `normal`"
            raise InputError(message, statement.value.position, "give it a range")
        if isinstance(statement, nodes.ProbabilityBound) or (
            isinstance(statement, nodes.Query) and statement.kind.is_probabilistic
        ):
            message = "with a simulator, the spec does not give the distribution of the inputs"
            raise InputError(message, statement.position, "estimate the return with `run`")
        if (
            isinstance(statement, nodes.Property)
            and statement.operator is not nodes.TemporalOperator.ALWAYS
        ) or (
            isinstance(statement, nodes.Query) and statement.kind is nodes.QueryKind.MAXIMUM_STEPS
        ):
            hint = "a proof models only the ranges of the simulator's readings, not its dynamics"
            raise InputError(
                "with a simulator, a property must be an `always`", statement.position, hint
            )
    for read in (read for assumption in assumptions for read in iter_reads(assumption)):
        if read.symbol.kind is typed.SymbolKind.PARAM and read.symbol not in declarations.constants:
            message = f"with a simulator, an `assume` cannot narrow `{read.symbol.name}`"
            raise InputError(message, read.symbol.position, "narrow this range itself")
    numeric_constants = {
        symbol: value for symbol, value in declarations.constants.items() if symbol.type.is_numeric
    }
    settings: list[tuple[str, float | str, Position]] = [
        (text_param.name, text_param.value, text_param.name_position)
        for text_param in text_params.values()
    ]
    settings += [
        (symbol.name, float(approximate_float(value)), symbol.position)
        for symbol, value in numeric_constants.items()
    ]
    return typed.Simulator(simulator.name, tuple(settings), simulator.position)
