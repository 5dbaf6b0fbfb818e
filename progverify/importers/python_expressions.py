"""Evaluates the expressions of a Python policy from their syntax trees."""

import ast
import builtins
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import accumulate

from progverify.errors import InputError, Position, Source, suggest_name
from progverify.importers.python_emitter import Emitter
from progverify.importers.python_library import call_library_function, resolve_library_name
from progverify.importers.python_operators import apply_binary, apply_comparison, apply_unary
from progverify.importers.python_values import (
    LibraryName,
    Observation,
    Symbolic,
    Undefined,
    Value,
    compute_constant,
    is_boolean,
    make_type_error,
    negate_condition,
    to_boolean,
    to_integer_constant,
    to_sequence,
)

type Variables = Mapping[str, Value]

_CONSTRUCT_NAMES = {
    **{"While": "a `while` loop", "Try": "a `try` statement", "With": "a `with` statement"},
    **{"Match": "a `match` statement", "Lambda": "a `lambda`", "ClassDef": "a `class`"},
    **{"FunctionDef": "a nested `def`", "AsyncFunctionDef": "an `async def`"},
    **{"NamedExpr": "the operator `:=`", "JoinedStr": "an f-string", "Starred": "`*` unpacking"},
    **{"Expr": "an expression statement", "ImportFrom": "`import`", "Delete": "`del`"},
    **dict.fromkeys(("ListComp", "SetComp", "DictComp", "GeneratorExp"), "a comprehension"),
}


def make_construct_error(node: ast.AST) -> InputError:
    name = type(node).__name__
    return InputError(
        f"{_CONSTRUCT_NAMES.get(name, f'`{name.lower()}`')} cannot be imported",
        hint="a policy may use assignments, `if`, `for` over a constant range, `return`, "
        "arithmetic, comparisons and calls",
    )


def _get_entry(mapping: Mapping[str, Value], key: Value, description: str) -> Value:
    if not isinstance(key, str):
        raise make_type_error("a constant string", key)
    if key not in mapping:
        hint = suggest_name(key[:40], mapping)
        raise InputError(f"there is no {description} {key[:40]!r}", hint=hint)
    return mapping[key]


class ExpressionEvaluator(ABC):
    """An operation on constants is computed. One on symbolic values is translated."""

    def __init__(self, source: Source, emitter: Emitter) -> None:
        self.emitter = emitter
        self._source = source

    @abstractmethod
    def call_function(
        self, function: Value, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value:
        """The result of a function that the file defines."""

    def get_position(self, node: ast.stmt | ast.expr) -> Position:
        lines = self._source.text.split("\n")
        line_offsets = list(accumulate((len(line) + 1 for line in lines), initial=0))
        # `col_offset` counts UTF-8 bytes.
        prefix = lines[node.lineno - 1].encode()[: node.col_offset].decode()
        return Position(self._source, line_offsets[node.lineno - 1] + len(prefix))

    @contextmanager
    def locate_errors(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        """Count a step, and give the position of `node` to an `InputError` that has none."""
        try:
            self.emitter.count_steps()
            yield
        except InputError as error:
            error.at = error.at or self.get_position(node)
            raise

    def evaluate_expression(self, node: ast.expr, variables: Variables) -> Value:
        with self.locate_errors(node):
            return self._evaluate_node(node, variables)

    def evaluate_condition(self, node: ast.expr, variables: Variables) -> bool | Symbolic:
        with self.locate_errors(node):
            return to_boolean(self._evaluate_node(node, variables))

    def _evaluate_node(self, node: ast.expr, variables: Variables) -> Value:
        evaluate = partial(self.evaluate_expression, variables=variables)
        match node:
            case ast.Constant(int() | float() as number):
                return compute_constant(lambda: number)
            case ast.Constant(str() | None as constant):
                return constant
            case ast.Constant(constant):
                raise InputError(f"a constant of type {type(constant).__name__} cannot be imported")
            case ast.Name(name):
                return self._read_variable(name, variables)
            case ast.Tuple(items) | ast.List(items):
                return tuple([evaluate(item) for item in items])
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                return {self._evaluate_key(key, variables): evaluate(item) for key, item in pairs}
            case ast.UnaryOp(unary_operator, operand):
                return apply_unary(unary_operator, evaluate(operand))
            case ast.BinOp(left, operator, right):
                return apply_binary(self.emitter, operator, evaluate(left), evaluate(right))
            case ast.BoolOp(connective, operands):
                thunks = [partial(evaluate, operand) for operand in operands]
                return self._short_circuit(isinstance(connective, ast.And), thunks)
            case ast.Compare():
                return self._short_circuit(True, self._iter_comparisons(node, variables))
            case ast.IfExp(test, body, orelse):
                condition = self.evaluate_condition(test, variables)
                if not isinstance(condition, Symbolic):
                    return evaluate(body if condition else orelse)
                with self.emitter.assume_condition(condition):
                    first = evaluate(body)
                with self.emitter.assume_condition(negate_condition(condition)):
                    return self.emitter.select_value(condition, first, evaluate(orelse))
            case ast.Subscript(container, index):
                return self._select_item(evaluate(container), index, variables)
            case ast.Attribute(owner, name):
                return self._read_attribute(evaluate(owner), name)
            case ast.Call():
                return self._evaluate_call(node, variables)
        raise make_construct_error(node)

    def _read_variable(self, name: str, variables: Variables) -> Value:
        if name not in variables:
            if hasattr(builtins, name):
                return resolve_library_name(name)
            raise InputError(f"unknown name `{name}`", hint=suggest_name(name, variables))
        if isinstance(value := variables[name], Undefined):
            raise InputError(f"the variable `{name}` {value.reason}")
        return value

    def _read_attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, LibraryName):
            return resolve_library_name(f"{owner.name}.{name}")
        if isinstance(owner, Observation):
            return _get_entry(owner.by_name, name, "sensor")
        raise InputError(f"the attribute `{name}` cannot be imported")

    def _evaluate_key(self, node: ast.expr | None, variables: Variables) -> str:
        if node is None:
            raise InputError("`**` unpacking cannot be imported")
        if not isinstance(key := self.evaluate_expression(node, variables), str):
            raise make_type_error("a constant string as a key", key)
        return key

    def _select_item(self, container: Value, node: ast.expr, variables: Variables) -> Value:
        if isinstance(node, ast.Slice):
            start, stop, step = (
                None
                if part is None
                else to_integer_constant(self.evaluate_expression(part, variables))
                for part in (node.lower, node.upper, node.step)
            )
            if step == 0:
                raise InputError("the step of a slice cannot be 0")
            self.emitter.count_steps(len(items := to_sequence(container)[start:stop:step]))
            return items
        key = self.evaluate_expression(node, variables)
        if isinstance(container, dict):
            return _get_entry(container, key, "key")
        if isinstance(container, Observation) and isinstance(key, str):
            return _get_entry(container.by_name, key, "sensor")
        items = to_sequence(container)
        if isinstance(key, bool):  # numpy reads it as a mask.
            raise make_type_error("an integer index", key)
        if not -len(items) <= (index := to_integer_constant(key)) < len(items):
            raise InputError(f"the index {index} is out of range for a length of {len(items)}")
        return items[index]

    def _iter_comparisons(
        self, node: ast.Compare, variables: Variables
    ) -> Iterator[Callable[[], Value]]:
        """A function for each link of a chain such as `a < b < c`, to be called in order."""
        operands = [self.evaluate_expression(node.left, variables)]

        def compare_next(operator: ast.cmpop, operand: ast.expr) -> Value:
            value = self.evaluate_expression(operand, variables)
            is_reused = operand is not node.comparators[-1]
            operands.append(self.emitter.bind_value("operand", value) if is_reused else value)
            return apply_comparison(self.emitter, operator, *operands[-2:])

        for pair in zip(node.ops, node.comparators, strict=True):
            yield partial(compare_next, *pair)

    def _short_circuit(self, is_conjunction: bool, thunks: Iterable[Callable[[], Value]]) -> Value:
        """Python's `and` or `or`, whose result is the operand that decides it."""
        *leading_thunks, last_thunk = thunks
        undecided: list[tuple[Symbolic, Value]] = []
        with self.emitter.assume_condition():
            for thunk in leading_thunks:
                result = thunk()
                if not is_boolean(result):
                    result = self.emitter.bind_value("operand", result)
                if isinstance(truth := to_boolean(result), Symbolic):
                    decided = (not is_conjunction) if is_boolean(result) else result
                    undecided.append((truth, decided))
                    self.emitter.extend_path(truth if is_conjunction else negate_condition(truth))
                elif truth != is_conjunction:
                    break
            else:
                result = last_thunk()
        for truth, decided in reversed(undecided):
            branches = (result, decided) if is_conjunction else (decided, result)
            result = self.emitter.select_value(truth, *branches)
        return result

    def _evaluate_call(self, node: ast.Call, variables: Variables) -> Value:
        function = self.evaluate_expression(node.func, variables)
        arguments = [self.evaluate_expression(argument, variables) for argument in node.args]
        keywords = {}
        for keyword in node.keywords:
            if keyword.arg is None or isinstance(function, LibraryName):
                raise InputError(f"the argument `{keyword.arg or '**'}` cannot be imported")
            keywords[keyword.arg] = self.evaluate_expression(keyword.value, variables)
        if isinstance(function, LibraryName):
            return call_library_function(self.emitter, function.name, arguments)
        return self.call_function(function, arguments, keywords)
