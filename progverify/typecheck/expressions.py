"""Type-checks expressions, resolving names and inlining calls of `def`s."""

import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from progverify.domains.exact import EXACT, PrecisionError
from progverify.domains.operators import FUNCTION_NAMES, INFIX_OPERATORS, OPERATORS
from progverify.errors import InputError, Position, suggest_name
from progverify.reference.expressions import EvaluationError, evaluate
from progverify.reference.expressions import Value as ConstantValue
from progverify.syntax import nodes, typed
from progverify.syntax.builder import make_nesting_error
from progverify.syntax.limits import (
    MAX_EXPONENT,
    MAX_FUNCTION_OPERATIONS,
    MAX_HISTORY,
    MAX_NESTING,
)
from progverify.syntax.nodes import BOOL, INT, REAL, Type
from progverify.syntax.typed import Symbol, SymbolKind
from progverify.typecheck.array_values import (
    ArrayValue,
    CheckedValue,
    Value,
    get_shape,
    join_types,
    list_elements,
    map_elements,
    require_scalar,
)
from progverify.typecheck.expression_limits import LimitChecker, VisitedProducts, iter_reads
from progverify.typecheck.scope import CONSTANT, POLICY, Closure, Scope

BUILT_IN_FUNCTIONS = (*FUNCTION_NAMES, "clip", "prev", "PID")
_BUILT_IN_BY_LOWERCASE = {name.lower(): name for name in BUILT_IN_FUNCTIONS}


class SymbolTable(Protocol):
    """The part of a spec's declarations that `ExpressionChecker` uses."""

    constants: dict[Symbol, ConstantValue]
    enumerations: dict[str, list[Type]]
    functions: dict[str, Closure]

    def resolve_symbol(self, name: str, position: Position) -> Symbol | None: ...
    def get_names(self) -> Iterable[str]: ...
    def get_sensor_names(self) -> Iterable[str]: ...
    def narrow_to_int(self, symbols: Iterable[Symbol]) -> None: ...


def describe_type(value_type: Type) -> str:
    return {"real": "a real", "int": "an int", "bool": "a bool"}.get(
        value_type.name, f"one of {value_type}"
    )


def is_built_in(name: str) -> bool:
    return name.lower() in _BUILT_IN_BY_LOWERCASE


class ExpressionChecker:
    # Built-in functions whose names are not reserved: a `def` of the same name replaces one.
    library_functions: tuple[str, ...] = ()

    def __init__(self, declarations: SymbolTable) -> None:
        self.declarations = declarations
        self.limit_checker = LimitChecker()
        self._depth = 0
        self._call_stack: list[nodes.Function] = []
        self._inlined_node_count = 0

    def check_expression(
        self, expr: nodes.Expr, scope: Scope, expected_type: Type | None = None
    ) -> typed.Expr:
        """Check a root expression and its limits. It must have `expected_type`, unless that is
        None.
        """
        result = (
            self._expect_type(expr, scope, expected_type)
            if expected_type
            else require_scalar(self._infer_type(expr, scope), expr)
        )
        self.limit_checker.check_limits(result, scope.context)
        return result

    def infer_value(self, expr: nodes.Expr, scope: Scope, type_hint: Type | None = None) -> Value:
        """Infer a scalar or an array. Each of its elements must then pass `check_expression`."""
        return self._infer_type(expr, scope, type_hint)

    def check_constant(
        self, expr: nodes.Expr, expected_type: Type, scope: Scope | None = None
    ) -> ConstantValue:
        """Return the exact value of `expr`, which may read only constant params."""
        scope = scope or Scope(CONSTANT)
        return self.evaluate_constant(self.check_constant_reads(expr, scope, expected_type))

    def check_constant_reads(
        self,
        expr: nodes.Expr,
        scope: Scope,
        expected_type: Type | None = None,
        visited: VisitedProducts | None = None,
    ) -> typed.Expr:
        result = self.check_expression(expr, scope, expected_type)
        for read in iter_reads(result, visited=visited):
            if read.symbol not in self.declarations.constants:
                message = f"this must be a constant, and `{read.symbol.name}` can vary"
                raise InputError(message, read.syntax.position, CONSTANT.hint)
        return result

    def evaluate_constant(self, constant: typed.Expr) -> ConstantValue:
        try:
            return evaluate(constant, [self.declarations.constants], 0, EXACT)
        except EvaluationError as fault:
            raise InputError(fault.reason, fault.position) from None
        except PrecisionError:
            raise InputError("this constant cannot be computed", constant.syntax.position) from None

    def reject_self_reference(self, expr: typed.Expr, symbol: Symbol) -> None:
        for read in iter_reads(expr):
            if read.symbol is symbol:
                raise InputError(
                    f"`{symbol.name}` is defined in terms of itself", read.syntax.position
                )

    def check_integer_constant(
        self, expr: nodes.Expr, low: int, high: int, scope: Scope | None = None
    ) -> int:
        """Return the value of `expr`, which must be a constant integer from `low` to `high`."""
        value = self.check_constant(expr, INT, scope)
        if not low <= value <= high:
            raise InputError(f"expected an integer from {low:,} to {high:,}", expr.position)
        return int(value)

    def _expect_type(self, expr: nodes.Expr, scope: Scope, expected_type: Type) -> typed.Expr:
        return require_scalar(self._expect_elements(expr, scope, expected_type), expr)

    def _expect_elements(self, expr: nodes.Expr, scope: Scope, expected_type: Type) -> Value:
        result = self._infer_type(expr, scope, expected_type)
        if result.type == expected_type or (result.type, expected_type) == (INT, REAL):
            return result
        hint = None
        if (result.type, expected_type) == (REAL, INT):
            for element in list_elements(result):
                self.limit_checker.check_limits(element, scope.context)
                self.declarations.narrow_to_int(_find_real_sources(element))
            hint = "`floor` and `round` give ints"
        elif result.type.is_numeric and expected_type == BOOL:
            hint = "compare it with something, as in `x > 0`"
        elif result.type == BOOL and expected_type.is_numeric:
            hint = "write `if ... then 1 else 0`"
        description = "a number" if expected_type == REAL else describe_type(expected_type)
        raise InputError(
            f"expected {description}, but this is {describe_type(result.type)}", expr.position, hint
        )

    def _infer_type(self, expr: nodes.Expr, scope: Scope, type_hint: Type | None = None) -> Value:
        """`type_hint` only disambiguates a name that is a value of several enumerations."""
        self._depth += 1
        if self._call_stack:
            self._inlined_node_count += 1
        try:
            if self._depth > MAX_NESTING:
                raise make_nesting_error(expr.position)
            return self._infer_node(expr, scope, type_hint)
        finally:
            self._depth -= 1

    def _map_elements(
        self,
        build: Callable[[Sequence[Any]], typed.Expr],
        operands: Sequence[Value],
        expr: nodes.Expr,
    ) -> Value:
        for operand in operands:
            if isinstance(operand, ArrayValue):
                self.limit_checker.add_operations(math.prod(get_shape(operand)), expr.position)
        return map_elements(build, operands, expr)

    def _infer_node(self, expr: nodes.Expr, scope: Scope, type_hint: Type | None) -> Value:
        match expr:
            case CheckedValue():
                return expr.value
            case nodes.Real(value):
                return typed.Literal(REAL, expr, value)
            case nodes.Name():
                return self._resolve_name(expr, scope, type_hint)
            case nodes.Chain():
                return self._infer_chain(expr, scope)
            case nodes.Integer(value):
                return typed.Literal(INT, expr, value)
            case nodes.Unary("not", operand):
                return typed.Apply(BOOL, expr, "not", (self._expect_type(operand, scope, BOOL),))
            case nodes.Unary(_, operand):
                return self._map_elements(
                    lambda items: typed.Apply(items[0].type, expr, "neg", tuple(items)),
                    [self._expect_elements(operand, scope, REAL)],
                    expr,
                )
            case nodes.Call():
                return self._infer_call(expr, scope, type_hint)
            case nodes.If(arms, otherwise):
                conditions = [self._expect_type(condition, scope, BOOL) for condition, _ in arms]
                branches = [*(result for _, result in arms), otherwise]
                return self._map_elements(
                    lambda items: typed.If(
                        join_types(items),
                        expr,
                        tuple(zip(conditions, items, strict=False)),
                        items[-1],
                    ),
                    self._unify_operands(branches, scope, type_hint),
                    expr,
                )
            case nodes.Boolean(value):
                return typed.Literal(BOOL, expr, value)
            case nodes.Power(base, exponent):
                typed_base = self._expect_elements(base, scope, REAL)
                power = self.check_integer_constant(exponent, -MAX_EXPONENT, MAX_EXPONENT, scope)
                return self._map_elements(
                    lambda items: typed.Power(
                        items[0].type if power >= 0 else REAL, expr, items[0], power
                    ),
                    [typed_base],
                    expr,
                )
            case nodes.Primed(name) if name in scope.next_symbols:
                return typed.Read(scope.next_symbols[name].type, expr, scope.next_symbols[name])
            case nodes.Primed(name):
                self._resolve_name(nodes.Name(name, position=expr.position), scope, None)
                hint = "a next value is known after the statement that assigns it, and in `reward`"
                raise InputError(f"`{name}'` has no value here", expr.position, hint)
            case nodes.Cell() | nodes.Quantified():
                raise InputError(
                    "only a grid world has cells", expr.position, "put `use karel` first"
                )
            case nodes.Array() | nodes.NumericRow() | nodes.Index() | nodes.Load():
                raise _make_array_error(expr)
            case nodes.Temporal():
                hint = "in a `property`, it may be an operand of `not`, `and`, `or` and `implies`"
                raise InputError("a temporal operator is not allowed here", expr.position, hint)
            case nodes.Hole():
                raise InputError(
                    "this hole is not filled", expr.position, "replace it with a number"
                )

    def _unify_operands(
        self, operands: Iterable[nodes.Expr], scope: Scope, type_hint: Type | None
    ) -> list[Value]:
        """Check `operands`, which must all be numeric or all have the same type."""
        results: dict[int, Value] = {}
        expected_type = None
        # An ambiguous enum value takes its type from the other operands, so it is checked last.
        for index, operand in sorted(
            enumerate(operands), key=lambda pair: self._is_ambiguous_enum_value(pair[1])
        ):
            result = (
                self._expect_elements(operand, scope, expected_type)
                if expected_type
                else self._infer_type(operand, scope, type_hint)
            )
            expected_type = REAL if result.type.is_numeric else result.type
            results[index] = result
        return [results[index] for index in range(len(results))]

    def _is_ambiguous_enum_value(self, expr: nodes.Expr) -> bool:
        enumerations = self.declarations.enumerations
        return isinstance(expr, nodes.Name) and len(enumerations.get(expr.name, ())) > 1

    def _infer_chain(self, expr: nodes.Chain, scope: Scope) -> Value:
        operators = expr.operators
        if "@" in operators:
            raise _make_array_error(expr)
        if operators[0] in INFIX_OPERATORS:
            values = [self._expect_elements(operand, scope, REAL) for operand in expr.operands]
            return self._build_arithmetic(expr, values, operators)
        if set(operators) <= {"==", "!="}:
            values = self._unify_operands(expr.operands, scope, None)
            operands = [require_scalar(*pair) for pair in zip(values, expr.operands, strict=True)]
        else:
            expected_type = REAL if operators[0] in nodes.RELATIONS else BOOL
            operands = [
                self._expect_type(operand, scope, expected_type) for operand in expr.operands
            ]
        return typed.Chain(BOOL, expr, tuple(operands), operators)

    def _build_arithmetic(
        self, expr: nodes.Chain, operands: Sequence[Value], operators: tuple[str, ...]
    ) -> Value:
        return self._map_elements(
            lambda items: typed.Chain(
                REAL if "/" in operators else join_types(items), expr, tuple(items), operators
            ),
            operands,
            expr,
        )

    def _read_symbol(self, symbol: Symbol, expr: nodes.Name, scope: Scope, is_local: bool) -> Value:
        if (
            is_local
            or symbol.kind in scope.context.readable_kinds
            or symbol in scope.readable_symbols
        ):
            return typed.Read(symbol.type, expr, symbol)
        if symbol.kind is SymbolKind.ACTION and scope.context is POLICY:
            message = f"the action `{expr.name}` is read before it is assigned"
            raise InputError(message, expr.position)
        message = f"{scope.context.description} cannot read the {symbol.kind} `{expr.name}`"
        raise InputError(message, expr.position, scope.context.hint)

    def _resolve_name(self, expr: nodes.Name, scope: Scope, type_hint: Type | None) -> Value:
        name = expr.name
        local = scope.names.get(name)
        if isinstance(local, Symbol):
            return self._read_symbol(local, expr, scope, is_local=True)
        if local is not None:
            return local
        # A mode may share its name with anything in the spec.
        if type_hint and type_hint.name == "mode" and name in type_hint.members and name != "mode":
            return typed.Literal(type_hint, expr, name)
        if symbol := self.declarations.resolve_symbol(name, expr.position):
            return self._read_symbol(symbol, expr, scope, is_local=False)
        if name == "pi":
            return typed.Apply(REAL, expr, "pi", ())
        if enum_types := self.declarations.enumerations.get(name):
            if type_hint not in enum_types and len(enum_types) > 1:
                raise InputError(
                    f"`{name}` could belong to {enum_types[0]} or to {enum_types[1]}", expr.position
                )
            return typed.Literal(
                type_hint if type_hint in enum_types else enum_types[0], expr, name
            )
        raise self.make_unknown_name_error(expr, scope.names)

    def make_unknown_name_error(self, expr: nodes.Name, local_names: Iterable[str]) -> InputError:
        candidates = [
            *local_names,
            *self.declarations.get_names(),
            *self.declarations.enumerations,
            "pi",
        ]
        return InputError(
            f"unknown name `{expr.name}`", expr.position, suggest_name(expr.name, candidates)
        )

    def resolve_callee(self, call: nodes.Call, scope: Scope) -> Closure | nodes.Call:
        """Return the closure of the called `def`, or else `call` as a canonical built-in call."""
        name, lowercase_name = call.name, call.name.lower()
        if closure := scope.functions.get(name) or self.declarations.functions.get(name):
            return closure
        if lowercase_name in _BUILT_IN_BY_LOWERCASE:
            return (
                call
                if name in BUILT_IN_FUNCTIONS
                else replace(call, name=_BUILT_IN_BY_LOWERCASE[lowercase_name])
            )
        if lowercase_name in self.library_functions:
            return replace(call, name=lowercase_name)
        sensors = list(self.declarations.get_sensor_names())
        if canonical_name := {"pid": "PID", "obs": "prev"}.get(lowercase_name[:3]):
            matches = [sensor for sensor in sensors if sensor.lower() == lowercase_name[3:]]
            if len(matches) > 1 and name[3:] not in matches:
                raise InputError(
                    f"`{name}` could mean `{matches[0]}` or `{matches[1]}`", call.position
                )
            if matches:
                sensor = nodes.Name(
                    name[3:] if name[3:] in matches else matches[0], position=call.position
                )
                arity = 4 if canonical_name == "PID" else 1
                check_argument_count(call, arity, arity)
                return replace(call, name=canonical_name, arguments=(sensor, *call.arguments))
        candidates = [*scope.functions, *self.declarations.functions, *BUILT_IN_FUNCTIONS]
        candidates += self.library_functions
        if canonical_name:
            candidates += [name[:3] + sensor for sensor in sensors]
        raise InputError(
            f"unknown function `{name}`", call.position, suggest_name(name, candidates)
        )

    def _infer_call(self, expr: nodes.Call, scope: Scope, type_hint: Type | None) -> Value:
        call = self.resolve_callee(expr, scope)
        if isinstance(call, Closure):
            return self._inline_call(expr, call, scope, type_hint)
        return self._infer_built_in(expr, call, scope, type_hint)

    def _infer_built_in(
        self, expr: nodes.Call, call: nodes.Call, scope: Scope, type_hint: Type | None
    ) -> Value:
        """`call` is the canonical form of `expr`."""
        if call.name == "prev":
            check_argument_count(call, 1, 2)
            operand = self._infer_type(call.arguments[0], scope, type_hint)
            steps = 1
            if len(call.arguments) > 1:
                steps = self.check_integer_constant(call.arguments[1], 0, MAX_HISTORY, scope)
            return self._map_elements(
                lambda items: typed.Prev(items[0].type, expr, items[0], steps), [operand], expr
            )
        operator = OPERATORS.get(call.name)
        arity = operator.arity if operator else {"clip": 3, "PID": 5}[call.name]
        check_argument_count(call, arity, None if call.name in ("min", "max") else arity)

        def build_call(items: Sequence[typed.Expr]) -> typed.Expr:
            if call.name == "PID":
                return typed.Pid(REAL, expr, items[0], items[1], tuple(items[2:]))
            if operator is None or operator.result_type == "same":
                return typed.Apply(join_types(items), expr, call.name, tuple(items))
            return typed.Apply(Type(operator.result_type), expr, call.name, tuple(items))

        arguments = [self._expect_elements(argument, scope, REAL) for argument in call.arguments]
        return self._map_elements(build_call, arguments, expr)

    def _inline_call(
        self, call: nodes.Call, closure: Closure, scope: Scope, type_hint: Type | None
    ) -> Value:
        definition = closure.definition
        check_argument_count(call, len(definition.parameters), len(definition.parameters))
        if any(definition is other for other in self._call_stack):
            raise InputError(
                f"`{call.name}` calls itself, and a `def` cannot recurse", call.position
            )
        arguments = tuple([self._infer_type(argument, scope) for argument in call.arguments])
        if not self._call_stack:
            self._inlined_node_count = 0
        elif self._inlined_node_count > MAX_FUNCTION_OPERATIONS:
            outermost, limit = self._call_stack[0], MAX_FUNCTION_OPERATIONS
            message = f"after inlining, `{outermost.name}` has more than {limit:,} operations"
            raise InputError(message, outermost.name_position)
        arguments_by_name: dict[str, Symbol | Value] = {
            **dict(zip(definition.parameters, arguments, strict=True))
        }
        names = ChainMap(arguments_by_name, closure.names)  # type: ignore[arg-type]
        body_scope = replace(scope, names=names, functions=closure.functions)
        self._call_stack.append(definition)
        try:
            body = self._infer_type(definition.body, body_scope, type_hint)
        finally:
            self._call_stack.pop()
        self.limit_checker.add_operations(len(arguments) + 1, call.position)
        # The elements of an array are evaluated only where the body reads them.
        scalars = tuple(argument for argument in arguments if not isinstance(argument, ArrayValue))
        return self._map_elements(
            lambda items: typed.InlinedCall(items[0].type, call, scalars, items[0]), [body], call
        )


def _make_array_error(expr: nodes.Expr) -> InputError:
    return InputError("a grid world has no arrays", expr.position)


def _find_real_sources(expr: typed.Expr) -> list[Symbol]:
    """Return the real symbols that make `expr` real, excluding those in guards or under `floor`."""
    operands: Iterable[typed.Expr] = ()
    match expr:
        case _ if expr.type != REAL:
            pass
        case typed.Read():
            return [expr.symbol]
        case typed.Chain() if "/" not in expr.operators:
            operands = expr.operands
        case typed.Apply() if expr.function == "clip" or (
            expr.function != "interp" and OPERATORS[expr.function].result_type == "same"
        ):
            operands = expr.arguments
        case typed.If():
            operands = (*(value for _, value in expr.arms), expr.otherwise)
        case (
            typed.Power(base=operand)
            | typed.Prev(operand=operand)
            | typed.InlinedCall(body=operand)
        ):
            operands = (operand,)
    return [symbol for operand in operands for symbol in _find_real_sources(operand)]


def check_argument_count(call: nodes.Call, min_count: int, max_count: int | None) -> None:
    actual_count = len(call.arguments)
    if actual_count < min_count or (max_count is not None and actual_count > max_count):
        expected_count = (
            f"{min_count}" if max_count == min_count else f"{min_count} or {max_count or 'more'}"
        )
        hint = "write `PID(signal, target, kp, ki, kd)`" if call.name == "PID" else None
        plural = "" if expected_count == "1" else "s"
        raise InputError(
            f"`{call.name}` takes {expected_count} argument{plural}, not {actual_count}",
            call.position,
            hint,
        )
