"""Rewrites the plant's case splits on a quantized action as sums, which have the same values.

An action is quantized if the policy sets it to `if s > c0 then v0 else if s > c1 then v1 ... else
vk`, with c0 > c1 > ... Any E(action) then equals E(vk) plus, for each i with s > ci, the difference
E(vi) - E(vi+1). Affine forms keep the dependence of each summand on s. They lose it in a nested
conditional, whose guards are conjunctions.

A sum evaluates the case that is taken and some others, so it may have more faults, never fewer.
Each read of the action is of the current step, because a plant cannot take `prev` of an action.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

from progverify.syntax import typed
from progverify.syntax.typed import Binding, PlantProblem, Symbol, SymbolKind
from progverify.typecheck.expression_limits import iter_reads, map_fields


def _match_threshold(condition: typed.Expr) -> tuple[Symbol, float] | None:
    """Return s and c if `condition` is `s > c`, for a `let` s and a numeral c."""
    match condition:
        case typed.Chain(operands=(typed.Read(symbol=symbol), bound), operators=(">",)) if (
            symbol.kind is SymbolKind.LET
        ):
            match bound:
                case typed.Literal(value=int() | float() as value):
                    return symbol, value
                case typed.Apply(
                    function="neg", arguments=(typed.Literal(value=int() | float() as value),)
                ):
                    return symbol, -value
    return None


def _is_quantized(binding: Binding) -> bool:
    """Whether `binding` quantizes an enum action. With two values, its guard is already simple."""
    symbol, value = binding.symbol, binding.value
    if not (symbol.kind is SymbolKind.ACTION and symbol.type.members):
        return False
    if not (isinstance(value, typed.If) and len(value.arms) > 1):
        return False
    cases = [*(case for _, case in value.arms), value.otherwise]
    thresholds = [_match_threshold(condition) for condition, _ in value.arms]
    return all(isinstance(case, typed.Literal) for case in cases) and all(
        upper and lower and upper[0] is lower[0] and upper[1] > lower[1]
        for upper, lower in pairwise(thresholds)
    )


def _create_rewriter(replace_node: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a function that replaces each outermost node for which `replace_node` is not None."""

    @cache
    def rewrite_product(product: typed.MatrixProduct) -> Any:
        return map_fields(product, rewrite_node)

    def rewrite_node(node: Any) -> Any:
        if isinstance(node, typed.MatrixProduct):
            return rewrite_product(node)
        return replace_node(node) or map_fields(node, rewrite_node)

    return rewrite_node


def _expand_case_splits(
    equations: tuple[Binding, ...], action: Symbol, quantizer: typed.If
) -> tuple[Binding, ...]:
    def substitute_action(expr: typed.Expr, value: typed.Expr) -> Any:
        return _create_rewriter(
            lambda node: value if isinstance(node, typed.Read) and node.symbol is action else None
        )(expr)

    def expand_conditional(node: Any) -> typed.Expr | None:
        if not (isinstance(node, typed.If) and node.type.is_numeric):
            return None
        symbols = {read.symbol for condition, _ in node.arms for read in iter_reads(condition)}
        if symbols != {action}:
            return None
        conditions, values = zip(*quantizer.arms, strict=True)
        cases = [substitute_action(node, value) for value in (*values, quantizer.otherwise)]
        zero, summands = typed.Literal(node.type, node.syntax, 0), [cases[-1]]
        for condition, pair in zip(conditions, pairwise(cases), strict=True):
            difference = typed.Chain(node.type, node.syntax, pair, ("-",))
            summands.append(typed.If(node.type, node.syntax, ((condition, difference),), zero))
        return typed.Chain(node.type, node.syntax, tuple(summands), ("+",) * len(conditions))

    rewrite_node = _create_rewriter(expand_conditional)
    return tuple(replace(equation, value=rewrite_node(equation.value)) for equation in equations)


def expand_quantized_actions(problem: PlantProblem) -> PlantProblem:
    """Only an obligation that rules out the plant's faults may use the result."""
    step, flow = problem.step, problem.flow
    for binding in filter(_is_quantized, problem.policy.bindings):
        assert isinstance(binding.value, typed.If)
        step = _expand_case_splits(step, binding.symbol, binding.value)
        if flow:
            equations = _expand_case_splits(flow.bindings, binding.symbol, binding.value)
            flow = replace(flow, bindings=equations)
    return replace(problem, step=step, flow=flow)
