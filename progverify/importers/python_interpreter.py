"""Interprets the statements of a Python policy from their syntax trees, without running the file.

Where a condition depends on the sensors, both branches are interpreted and their results merged.
With constant arguments there is no such condition, and the result is the one that Python computes.
"""

import ast
from collections import ChainMap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from inspect import Parameter, Signature
from keyword import iskeyword
from typing import NamedTuple, TypeGuard

from progverify.errors import InputError, Source
from progverify.importers.python_emitter import Emitter, StepLimitError
from progverify.importers.python_expressions import ExpressionEvaluator, make_construct_error
from progverify.importers.python_library import MODULES, resolve_library_name
from progverify.importers.python_operators import apply_binary
from progverify.importers.python_values import (
    LibraryName,
    Symbolic,
    Undefined,
    Value,
    make_type_error,
    negate_condition,
    to_sequence,
)

# The modules whose names may be imported for annotations, which are never evaluated.
_ANNOTATION_MODULES = ("__future__", "typing", "collections.abc", "numpy.typing")
_UNASSIGNED = Undefined("may be read before it is assigned")
# These change a function's local names, or make it a generator, even if they are never reached.
_SCOPE_CONSTRUCTS = (
    *(ast.Yield, ast.YieldFrom, ast.Global, ast.Nonlocal, ast.Import, ast.ImportFrom),
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Try, ast.TryStar, ast.Match),
)
_MAIN_GUARD = ast.dump(ast.parse("__name__ == '__main__'", mode="eval").body)

# The first map has the variables that statements assign.
type _Scope = ChainMap[str, Value]


@dataclass(frozen=True, eq=False)
class Function:
    """A function that the file defines. The defaults in `signature` are values."""

    node: ast.FunctionDef
    signature: Signature
    local_names: frozenset[str]


class _Outcome(NamedTuple):
    """Statements return `value` if `has_returned` holds."""

    has_returned: bool | Symbolic = False
    value: Value = None


def _is_assigned_name(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.dump(node.test) == _MAIN_GUARD and not node.orelse


class Interpreter(ExpressionEvaluator):
    """`global_variables` are those that `load_module` defines."""

    def __init__(
        self, source: Source, emitter: Emitter, global_variables: dict[str, Value] | None = None
    ) -> None:
        super().__init__(source, emitter)
        self.global_variables = global_variables or {}
        self._call_stack: list[Function] = []

    def load_module(self, module: ast.Module) -> None:
        scope = ChainMap(self.global_variables)
        for node in module.body:
            with self.locate_errors(node):
                if isinstance(node, ast.FunctionDef):
                    scope[node.name] = self._define_function(node, scope)
                elif isinstance(node, ast.Import | ast.ImportFrom):
                    scope.update(self._iter_imports(node))
                elif "__name__" in scope or not _is_main_guard(node):
                    self._execute_statement(node, scope)
                if "__builtins__" in scope:
                    raise InputError("a definition of `__builtins__` cannot be imported")
        for guard in filter(_is_main_guard, module.body):
            self._reject_redefinitions(guard)

    def _reject_redefinitions(self, guard: ast.stmt) -> None:
        """A global that `guard` assigns has one value in a script, and another in a module."""
        for node in ast.walk(guard):
            if _is_assigned_name(node) and node.id in self.global_variables:
                message = f"`{node.id}` is redefined if this file is run as a script"
                raise InputError(message, self.get_position(node), "define it once")

    def _iter_imports(self, node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Value]]:
        for alias in node.names:
            is_from = isinstance(node, ast.ImportFrom)
            module = alias.name
            if isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
            if module in _ANNOTATION_MODULES and alias.name != "*" and (is_from or alias.asname):
                value: Value = Undefined("can be used only in an annotation")
            elif module in MODULES:
                qualified_name = f"{module}.{alias.name}"
                value = resolve_library_name(qualified_name) if is_from else LibraryName(module)
            else:
                hint = f"a policy may import {' and '.join(MODULES)}"
                raise InputError(f"the module `{module}` cannot be imported", hint=hint)
            yield alias.asname or alias.name, value

    def _define_function(self, node: ast.FunctionDef, scope: _Scope) -> Function:
        arguments = node.args
        if node.decorator_list:
            raise InputError(
                "a decorator cannot be imported", self.get_position(node.decorator_list[0])
            )
        if arguments.vararg or arguments.kwarg:
            raise InputError("`*` and `**` parameters cannot be imported")
        if node.type_params:
            raise InputError("a type parameter cannot be imported")
        kinds = [
            *((item, Parameter.POSITIONAL_ONLY) for item in arguments.posonlyargs),
            *((item, Parameter.POSITIONAL_OR_KEYWORD) for item in arguments.args),
            *((item, Parameter.KEYWORD_ONLY) for item in arguments.kwonlyargs),
        ]
        # Python normalizes identifiers to NFKC, which can turn one into a keyword.
        for name in (item.arg for item, _ in kinds if iskeyword(item.arg)):
            raise InputError(f"the name of the parameter `{name}` is a keyword")
        defaults = [*arguments.defaults, *arguments.kw_defaults]
        defaults[:0] = [None] * (len(kinds) - len(defaults))
        parameters = [
            Parameter(item.arg, kind)
            if default is None
            else Parameter(item.arg, kind, default=self.evaluate_expression(default, scope))
            for (item, kind), default in zip(kinds, defaults, strict=True)
        ]
        local_names = set()
        for child in (child for statement in node.body for child in ast.walk(statement)):
            if _is_assigned_name(child):
                local_names.add(child.id)
            elif isinstance(child, _SCOPE_CONSTRUCTS):
                with self.locate_errors(child):
                    raise make_construct_error(child)
        return Function(node, Signature(parameters), frozenset(local_names))

    def call_function(
        self, function: Value, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value:
        if not isinstance(function, Function):
            raise make_type_error("a function", function)
        name = function.node.name
        if function in self._call_stack:
            raise InputError(f"`{name}` calls itself, and recursion cannot be imported")
        try:
            bound = function.signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise InputError(f"this call of `{name}` is invalid: {error}") from None
        bound.apply_defaults()
        self.emitter.count_steps(len(function.local_names))
        local_variables = dict.fromkeys(function.local_names, _UNASSIGNED) | {
            key: self.emitter.bind_value(key, value) for key, value in bound.arguments.items()
        }
        self._call_stack.append(function)
        scope = ChainMap(local_variables, self.global_variables)
        outcome = self._execute_block(function.node.body, scope)
        self._call_stack.pop()
        if outcome.has_returned is not True:
            position = self.get_position(function.node)
            hint = "end it with a `return`, or give its last `if` an `else`"
            raise InputError(f"`{name}` can reach its end without a `return`", position, hint)
        return self.emitter.bind_value(name, outcome.value) if self._call_stack else outcome.value

    def _execute_block(self, statements: Iterable[ast.stmt], scope: _Scope) -> _Outcome:
        early_returns: list[tuple[ast.stmt, Symbolic, Value]] = []
        result = _Outcome()
        with self.emitter.assume_condition():
            for node in statements:
                with self.locate_errors(node):
                    outcome = self._execute_statement(node, scope)
                if isinstance(outcome.has_returned, Symbolic):
                    early_returns.append((node, outcome.has_returned, outcome.value))
                    self.emitter.extend_path(negate_condition(outcome.has_returned))
                elif outcome.has_returned:
                    result = outcome
                    break
        for node, condition, value in reversed(early_returns):
            with self.locate_errors(node):
                result = self._merge_outcomes(condition, _Outcome(True, value), result)
        return result

    def _merge_outcomes(self, condition: Symbolic, first: _Outcome, second: _Outcome) -> _Outcome:
        has_returned = self.emitter.select_value(condition, first.has_returned, second.has_returned)
        if first.has_returned is False or second.has_returned is False:
            return _Outcome(has_returned, (second if first.has_returned is False else first).value)
        return _Outcome(
            has_returned, self.emitter.select_value(condition, first.value, second.value)
        )

    def _execute_statement(self, node: ast.stmt, scope: _Scope) -> _Outcome:
        match node:
            case ast.Return(None):
                raise InputError("this `return` has no value")
            case ast.Return(ast.expr() as result):
                return _Outcome(True, self.evaluate_expression(result, scope))
            case ast.If():
                return self._execute_conditional(node, scope)
            case ast.For(orelse=[]):
                return self._execute_block(self._unroll_loop(node, scope), scope)
            case ast.For():
                raise InputError("the `else` of a loop cannot be imported")
            case ast.Assign(targets, expression):
                value = self.evaluate_expression(expression, scope)
                for target in targets:
                    self._assign_target(target, value, scope)
            case ast.AnnAssign(target, _, ast.expr() as expression):
                self._assign_target(target, self.evaluate_expression(expression, scope), scope)
            case ast.AugAssign(target, operator, expression):
                operands = [self.evaluate_expression(item, scope) for item in (target, expression)]
                self._assign_target(target, apply_binary(self.emitter, operator, *operands), scope)
            case ast.Pass() | ast.AnnAssign(ast.Name()) | ast.Expr(ast.Constant()):
                pass
            case ast.AnnAssign():  # Python evaluates the `f()` of `f().name: int`.
                raise InputError("an annotation of an item or attribute cannot be imported")
            case _:
                raise make_construct_error(node)
        return _Outcome()

    def _unroll_loop(self, node: ast.For, scope: _Scope) -> Iterator[ast.stmt]:
        """Yield the body for each item, after assigning that item to the loop variable."""
        for item in to_sequence(self.evaluate_expression(node.iter, scope)):
            self._assign_target(node.target, item, scope)
            yield from node.body

    def _assign_target(self, target: ast.expr, value: Value, scope: _Scope) -> None:
        with self.locate_errors(target):
            if isinstance(target, ast.Name):
                scope[target.id] = self.emitter.bind_value(target.id, value)
            elif isinstance(target, ast.Tuple | ast.List):
                for item in (item for item in target.elts if isinstance(item, ast.Starred)):
                    raise make_construct_error(item)
                if len(items := to_sequence(value)) != len(target.elts):
                    raise InputError(f"this unpacks {len(items)} values into {len(target.elts)}")
                for item_target, item in zip(target.elts, items, strict=True):
                    self._assign_target(item_target, item, scope)
            else:
                hint = "a policy has no state; assign to a local variable"
                raise InputError("assignment to an item or attribute cannot be imported", hint=hint)

    def _execute_conditional(self, node: ast.If, scope: _Scope) -> _Outcome:
        condition = self.evaluate_condition(node.test, scope)
        if not isinstance(condition, Symbolic):
            return self._execute_block(node.body if condition else node.orelse, scope)
        first_scope, second_scope = scope.new_child(), scope.new_child()
        with self.emitter.assume_condition(condition):
            first = self._execute_block(node.body, first_scope)
        with self.emitter.assume_condition(negate_condition(condition)):
            second = self._execute_block(node.orelse, second_scope)
        if first.has_returned is True or second.has_returned is True:
            scope.update((second_scope if first.has_returned is True else first_scope).maps[0])
        else:
            for name in {**first_scope.maps[0], **second_scope.maps[0]}:
                scope[name] = self._merge_variable(
                    name, condition, first_scope[name], second_scope[name]
                )
        return self._merge_outcomes(condition, first, second)

    def _merge_variable(self, name: str, condition: Symbolic, first: Value, second: Value) -> Value:
        """Values that cannot be merged are an error only if the variable is read."""
        for value in (value for value in (first, second) if isinstance(value, Undefined)):
            return value
        try:
            return self.emitter.bind_value(
                name, self.emitter.select_value(condition, first, second)
            )
        except StepLimitError:
            raise
        except InputError as error:
            return Undefined(f"depends on a condition, and cannot be merged: {error.message}")
