"""Type-checks the expressions of a grid world: cells, quantifiers and history.

Outside `reward` and `cost`, every expression is total and rational. Proofs rely on both.
"""

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import replace

from progverify.domains.operators import OPERATORS, Rounding
from progverify.errors import InputError, suggest_closest_name, suggest_name
from progverify.syntax import nodes, typed
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.karel.nodes import join_perception_name
from progverify.syntax.limits import MAX_HISTORY
from progverify.syntax.nodes import BOOL, INT, Type
from progverify.syntax.typed import Binding, Symbol, SymbolKind
from progverify.typecheck.array_values import Value, require_scalar, wrap_value
from progverify.typecheck.expression_limits import iter_reads, walk_typed_expression
from progverify.typecheck.expressions import ExpressionChecker, SymbolTable, check_argument_count
from progverify.typecheck.grid.history import declare_history
from progverify.typecheck.grid.perceptions import make_argument_error
from progverify.typecheck.scope import CONSTANT, Closure, ExpressionContext, Scope

_STATE_KINDS = frozenset(
    {SymbolKind.PARAM, SymbolKind.STATE, SymbolKind.GRID, SymbolKind.SENSOR, SymbolKind.CLOCK}
)

GRID_INITIALIZER = ExpressionContext(
    "a grid's initial value", frozenset({SymbolKind.PARAM}), "store cells in `start`", False
)
PARAM_EXPRESSION = ExpressionContext(
    "this line", frozenset({SymbolKind.PARAM}), "it may read only params", False
)
STATEMENT = ExpressionContext("the world", _STATE_KINDS, has_history=False)
REWARD = ExpressionContext("a reward or cost", _STATE_KINDS, has_history=False)
GUARD = ExpressionContext(
    "a guard", frozenset({SymbolKind.SENSOR}), "it reads perceptions and sensors", False
)
PROPERTY = ExpressionContext("a property", _STATE_KINDS | {SymbolKind.MEMORY})

_QUANTIFIERS = ("all", "any", "count")


class GridExpressionChecker(ExpressionChecker):
    def __init__(self, declarations: SymbolTable) -> None:
        super().__init__(declarations)
        self.sensors: dict[Symbol, typed.Expr] = {}
        self.divisors: list[typed.Expr] = []
        # One state per step of each `prev`, with the expression whose previous value it holds.
        self.history_bindings: list[Binding] = []
        # The enumeration of each parameterised perception, by the perception's name.
        self.parameter_types: dict[str, Type] = {}
        # The enumerations of parameters and layers. Their values resolve wherever that type is
        # expected, and convert to any other enumeration that has them.
        self.contextual_types: set[Type] = set()

    def resolve_extent(self, node: nodes.Node) -> tuple[Symbol, Symbol]:
        """Return the params `height` and `width`. Errors are reported at `node`."""
        sizes = []
        for name in ("height", "width"):
            if not self.declarations.resolve_symbol(name, node.position):
                hint = "declare it, or put `use karel` first"
                raise InputError(f"a grid world needs `param {name}`", node.position, hint)
            size = self._expect_type(nodes.Name(name, position=node.position), Scope(CONSTANT), INT)
            sizes += [read.symbol for read in iter_reads(size)]
        return sizes[0], sizes[1]

    def bind_cell_indices(
        self, names: Iterable[str], scope: Scope
    ) -> tuple[tuple[Symbol, Symbol], Scope]:
        """Return new row and column symbols, and `scope` extended with them under `names`."""
        row, column = (Symbol(name, SymbolKind.INDEX, INT) for name in names)
        bound_names = ChainMap({row.name: row, column.name: column}, scope.names)  # type: ignore[arg-type]
        return (row, column), replace(scope, names=bound_names)

    def resolve_grid(self, cell: nodes.Cell, scope: Scope) -> Symbol:
        resolved = super()._resolve_name(nodes.Name(cell.name, position=cell.position), scope, None)
        if not isinstance(resolved, typed.Read) or resolved.symbol.kind is not SymbolKind.GRID:
            raise InputError(f"`{cell.name}` is not a grid", cell.position)
        return resolved.symbol

    def _infer_node(self, expr: nodes.Expr, scope: Scope, type_hint: Type | None) -> typed.Expr:
        if isinstance(expr, nodes.Cell):
            grid = self.resolve_grid(expr, scope)
            row, column = (
                self._expect_type(index, scope, INT) for index in (expr.row, expr.column)
            )
            return typed.Cell(grid.type, expr, typed.Read(grid.type, expr, grid), row, column)
        if isinstance(expr, nodes.Quantified):
            return self._infer_quantified(expr, scope)
        result = require_scalar(super()._infer_node(expr, scope, type_hint), expr)
        if result.syntax is expr:
            self._require_total(result, scope)
        return result

    def _infer_quantified(self, expr: nodes.Quantified, scope: Scope) -> typed.Expr:
        if (quantifier := expr.name.lower()) not in _QUANTIFIERS:
            raise InputError(
                f"`{expr.name}` does not range over cells",
                expr.position,
                suggest_name(quantifier, _QUANTIFIERS),
            )
        if SymbolKind.GRID not in scope.context.readable_kinds:
            message = f"{scope.context.description} cannot range over cells"
            raise InputError(message, expr.position, scope.context.hint)
        indices, body_scope = self.bind_cell_indices(expr.indices, scope)
        body = self._expect_type(
            expr.body,
            replace(body_scope, context=STATEMENT) if scope.context is REWARD else body_scope,
            BOOL,
        )
        value_type = INT if quantifier == "count" else BOOL
        return typed.Quantified(
            value_type, expr, quantifier, indices, self.resolve_extent(expr), body
        )

    def _require_total(self, expr: typed.Expr, scope: Scope) -> None:
        position = expr.syntax.position
        divisors = []
        if scope.context is GUARD and expr.type == nodes.REAL:
            raise InputError("a guard in a grid world computes with integers", position)
        match expr:
            case typed.Apply(function="mod"):
                divisors = [expr.arguments[1]]
            case _ if scope.context is REWARD:
                pass
            case typed.Apply(function=name) if name in ("pi", "sqrt", "float32") or (
                name in OPERATORS and OPERATORS[name].rounding is Rounding.LIBRARY
            ):
                raise InputError(
                    f"in a grid world, only `reward` and `cost` may use `{name}`", position
                )
            case typed.Chain():
                pairs = zip(expr.operators, expr.operands[1:], strict=True)
                divisors = [operand for operator, operand in pairs if operator == "/"]
            case typed.Power() if expr.exponent < 0:
                divisors = [expr.base]
        for divisor in divisors:
            self.limit_checker.check_limits(divisor, STATEMENT)
            symbols = [read.symbol for read in iter_reads(divisor)]
            has_quantifier = any(
                isinstance(node, typed.Quantified) for node, _, _ in walk_typed_expression(divisor)
            )
            if has_quantifier or any(symbol.kind is not SymbolKind.PARAM for symbol in symbols):
                message = "here a divisor may read only params"
                raise InputError(
                    message, divisor.syntax.position, "`reward` and `cost` may have other divisors"
                )
            if not symbols and self.evaluate_constant(divisor) == 0:
                raise InputError("division by zero", divisor.syntax.position)
            if symbols:
                self.divisors.append(divisor)

    def _resolve_name(self, expr: nodes.Name, scope: Scope, type_hint: Type | None) -> typed.Expr:
        is_local = expr.name in scope.names
        if type_hint in self.contextual_types and expr.name in type_hint.members and not is_local:
            return typed.Literal(type_hint, expr, expr.name)
        is_mode = type_hint and type_hint.name == "mode" and expr.name in type_hint.members
        if expr.name in self.parameter_types and not is_local and not is_mode:
            values = self.parameter_types[expr.name].members
            raise make_argument_error(expr.name, values, None, expr.position)
        resolved = require_scalar(super()._resolve_name(expr, scope, type_hint), expr)
        if isinstance(resolved, typed.Literal) and resolved.type in self.contextual_types:
            if type_hint and resolved.value in type_hint.members:
                return typed.Literal(type_hint, expr, resolved.value)
            return resolved
        if isinstance(resolved, typed.Read) and resolved.symbol.kind is SymbolKind.GRID:
            raise InputError(
                f"`{expr.name}` is a grid", expr.position, f"write `{expr.name}[r, c]`"
            )
        if (
            isinstance(resolved, typed.Read)
            and resolved.symbol in self.sensors
            and scope.context is not GUARD
        ):
            return typed.InlinedCall(resolved.type, expr, (), self.sensors[resolved.symbol])
        return resolved

    def _get_enum_constant(self, expr: nodes.Expr, scope: Scope) -> str | None:
        """Return the enum value that `expr` names or is bound to, or else None."""
        if not isinstance(expr, nodes.Name):
            return None
        if expr.name not in scope.names:
            return expr.name if expr.name in self.declarations.enumerations else None
        local = scope.names[expr.name]
        return str(local.value) if isinstance(local, typed.Literal) and local.type.members else None

    def _unify_operands(
        self, operands: Iterable[nodes.Expr], scope: Scope, type_hint: Type | None
    ) -> list[Value]:
        """A perception's parameter takes the enumeration of the other operands."""
        operands = list(operands)
        bound_values = [
            scope.names.get(node.name) for node in operands if isinstance(node, nodes.Name)
        ]
        argument_types = [
            value.type
            for value in bound_values
            if isinstance(value, typed.Literal) and value.type in self.contextual_types
        ]
        if not argument_types:
            return super()._unify_operands(operands, scope, type_hint)
        constants = [self._get_enum_constant(operand, scope) for operand in operands]
        if None in constants:
            index = constants.index(None)
            value = self._infer_type(operands[index], scope, type_hint)
            common_type = value.type
            operands[index] = wrap_value(value, operands[index])
        else:
            declared_types = self.declarations.enumerations[str(constants[0])]
            common_type = next(
                (
                    candidate
                    for candidate in (type_hint, *declared_types, *argument_types)
                    if candidate and set(constants) <= set(candidate.members)
                ),
                argument_types[0],
            )
        return [self._expect_type(operand, scope, common_type) for operand in operands]

    def resolve_callee(self, call: nodes.Call, scope: Scope) -> Closure | nodes.Call:
        if call.name in self.parameter_types:
            return call
        try:
            return super().resolve_callee(call, scope)
        except InputError as error:
            if hint := suggest_closest_name(call.name, self.parameter_types):
                raise InputError(f"unknown function `{call.name}`", call.position, hint) from error
            raise

    def _infer_perception_call(self, call: nodes.Call, scope: Scope) -> typed.Expr:
        check_argument_count(call, 1, 1)
        argument, values = call.arguments[0], self.parameter_types[call.name].members
        value = self._get_enum_constant(argument, scope)
        if value is None or value not in values:
            text = value or format_expression(argument)
            raise make_argument_error(call.name, values, text, argument.position)
        name = nodes.Name(join_perception_name(call.name, value), position=call.position)
        return self._resolve_name(name, scope, None)

    def _infer_call(self, expr: nodes.Call, scope: Scope, type_hint: Type | None) -> typed.Expr:
        if expr.name in self.parameter_types:
            return self._infer_perception_call(expr, scope)
        call = self.resolve_callee(expr, scope)
        if not isinstance(call, nodes.Call) or call.name not in ("prev", "PID"):
            return require_scalar(super()._infer_call(expr, scope, type_hint), expr)
        if call.name == "PID" or scope.context is not PROPERTY:
            raise InputError(
                "in a grid world only a property has history, through `prev`", expr.position
            )
        check_argument_count(call, 1, 2)
        value = require_scalar(self._infer_type(call.arguments[0], scope, type_hint), expr)
        self.limit_checker.check_limits(value, scope.context)
        if value.type == nodes.REAL or any(
            read.symbol.kind is SymbolKind.INDEX for read in iter_reads(value)
        ):
            message = "here the operand of `prev` cannot be a real or read a quantifier's index"
            raise InputError(message, expr.position)
        steps = 1
        if len(call.arguments) > 1:
            steps = self.check_integer_constant(call.arguments[1], 0, MAX_HISTORY, scope)
        return declare_history(self.history_bindings, value, steps, expr)
