"""Splits a property into upper bounds on the step number, and a property without them.

The bounds are piecewise polynomial in the params. If they hold in every state of a run up to the
one that decides the remaining property, then both properties have the same value on that run.
"""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

from progverify.check.grid.handelman import MAX_DEGREE, ExactPolynomial, get_polynomial_ring
from progverify.domains.exact import to_exact
from progverify.model.grid.checker_source import CheckerSourceGenerator
from progverify.model.monitor import Monitor, compile_monitor
from progverify.model.terms import Term, collect_subterms
from progverify.syntax import typed
from progverify.syntax.typed import CLOCK, Choice, Expr, Property
from progverify.syntax.typed_logic import build_comparison, conjoin
from progverify.syntax.typed_world import GridWorld

_MAX_PIECES = 16
_ORDER_RELATIONS = ("<", "<=", ">", ">=")
_POLYNOMIAL_OPERATORS: dict[str, Callable[..., ExactPolynomial]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "square": lambda value: value * value,
}


class PolynomialPiece(NamedTuple):
    """A function equals `value` where each of `guards` is at least 0.

    The variables are the free params in order, and then the step number.
    """

    guards: tuple[ExactPolynomial, ...]
    value: ExactPolynomial


# The pieces cover all values of the params. None of them reads the step number.
StepBound = list[PolynomialPiece]


class _NotPolynomialError(Exception):
    pass


def split_step_bounds(world: GridWorld, prop: Property) -> tuple[Property, list[StepBound]]:
    """Return `prop` without its step bounds, and those bounds. The list is empty if it has none.

    A step bound is a `within`, or a conjunct such as `t <= 4*size`.
    """
    monitor = compile_monitor(prop)
    deadline = monitor.variable_deadline or monitor.deadline
    other_requirements = replace(
        monitor, invariant=None, goal=None, deadline=None, variable_deadline=None
    )
    # With no goal, `deadline` limits the steps that are checked, and is not a bound to prove.
    if other_requirements != Monitor() or (monitor.goal is None and deadline is not None):
        return prop, []
    bounds: list[StepBound] = []

    def remove_bounds(condition: Expr) -> Expr:
        remaining = []
        for conjunct in _iter_conjuncts(condition):
            if bound := _parse_step_bound(world, conjunct):
                bounds.append(bound)
            else:
                remaining.append(conjunct)
        return conjoin(remaining)

    match deadline:
        # The type checker clamps a `within` at 0, which only raises the bound.
        case typed.Apply(function="max", arguments=(unclamped, typed.Literal(value=0))):
            deadline = unclamped
    if deadline is not None:
        remove_bounds(build_comparison(CLOCK, "<=", deadline))
        if not bounds:
            return prop, []
    hold, goal = (condition and remove_bounds(condition) for condition in (prop.hold, prop.goal))
    return replace(prop, hold=hold, goal=goal, bound=None, variable_bound=None), bounds


def _iter_conjuncts(condition: Expr) -> Iterator[Expr]:
    match condition:
        case typed.InlinedCall(arguments=()):
            yield from _iter_conjuncts(condition.body)
        case typed.Chain(operators=("and", *_)):
            for operand in condition.operands:
                yield from _iter_conjuncts(operand)
        case typed.Chain(operators=relations) if set(relations).issubset(_ORDER_RELATIONS):
            for relation, operands in zip(relations, pairwise(condition.operands), strict=True):
                yield replace(condition, operands=operands, operators=(relation,))
        case _:
            yield condition


def _parse_step_bound(world: GridWorld, conjunct: Expr) -> StepBound | None:
    """Return a bound such that `t <= bound` implies `conjunct`, or None."""
    if not isinstance(conjunct, typed.Chain) or len(conjunct.operators) != 1:
        return None
    (relation,) = conjunct.operators
    if relation not in _ORDER_RELATIONS:
        return None
    params = [param.symbol for param in world.params if isinstance(param, Choice)]
    generator = CheckerSourceGenerator(world, [*params, CLOCK])
    low, high = map(generator.lower_expression, conjunct.operands)
    if relation in (">", ">="):
        low, high = high, low
    # `low + 1 <= high` implies `low < high`.
    margin = 1 if relation in ("<", ">") else 0
    # An integer that is at most `x` is at most `floor(x)`.
    if high.operator == "floor" and low.sort == "int":
        (high,) = high.arguments
    ring = get_polynomial_ring(len(params) + 1)
    *_, clock = variables = ring.gens()
    try:
        pieces = _expand_term(generator.terms.apply_operator("sub", high, low), variables)
    except _NotPolynomialError:
        return None
    bound = []
    for guards, slack in pieces:
        slope = slack.derivative(len(params))
        if not slope.is_constant() or slope.leading_coefficient() >= 0:
            return None
        if any(guard.derivative(len(params)) for guard in guards):
            return None
        bound.append(PolynomialPiece(guards, clock - (slack - margin) / slope))
    return bound


def _expand_term(root: Term, variables: tuple[ExactPolynomial, ...]) -> list[PolynomialPiece]:
    """Return `root` as a piecewise polynomial. Slot `i` is `variables[i]`."""
    expansions: dict[Term, list[PolynomialPiece]] = {}
    for term in collect_subterms([root]):
        pieces = expansions[term] = []
        for operands in product(*(expansions[argument] for argument in term.arguments)):
            guards = tuple(guard for operand in operands for guard in operand.guards)
            values = [operand.value for operand in operands]
            for piece in _apply_operator(term, values, variables):
                pieces.append(PolynomialPiece(guards + piece.guards, piece.value))
                is_too_large = max(len(pieces), len(guards)) > _MAX_PIECES
                if is_too_large or piece.value.total_degree() > MAX_DEGREE:
                    raise _NotPolynomialError
    return expansions[root]


def _apply_operator(
    term: Term, values: list[ExactPolynomial], variables: tuple[ExactPolynomial, ...]
) -> list[PolynomialPiece]:
    match term.operator, values:
        case "const", _:
            return [PolynomialPiece((), variables[0].context().constant(to_exact(term.value)))]
        case "var", _ if term.value < len(variables):
            return [PolynomialPiece((), variables[term.value])]
        case "div", (dividend, divisor) if divisor and divisor.is_constant():
            return [PolynomialPiece((), dividend / divisor)]
        case "max", (a, b):
            return [PolynomialPiece((a - b,), a), PolynomialPiece((b - a,), b)]
        case "min", (a, b):
            return [PolynomialPiece((b - a,), a), PolynomialPiece((a - b,), b)]
        case name, _ if name in _POLYNOMIAL_OPERATORS:
            return [PolynomialPiece((), _POLYNOMIAL_OPERATORS[name](*values))]
    raise _NotPolynomialError
