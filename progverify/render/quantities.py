"""Extracts the quantities that a controller's property compares, and their thresholds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from progverify.model.monitor import compile_monitor
from progverify.model.plant.interval_analysis import enclose_constant
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.transition_system import TransitionSystem
from progverify.model.terms import Term
from progverify.syntax import nodes, typed
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.typed import Expr, PlantProblem, Property
from progverify.syntax.typed_formulas import derive_property, list_conditions


@dataclass
class Quantity:
    name: str
    expr: Expr
    term: Term
    thresholds: set[float] = field(default_factory=set)
    # The bounds that the condition requires unconditionally, as top-level conjuncts.
    lower_bound: float = -math.inf
    upper_bound: float = math.inf

    @property
    def is_bounded(self) -> bool:
        return self.lower_bound > -math.inf or self.upper_bound < math.inf


class _Comparison(NamedTuple):
    left: Expr
    relation: str
    right: Expr
    is_required: bool

    def swap_operands(self) -> _Comparison:
        relation = self.relation.translate(str.maketrans("<>", "><"))
        return _Comparison(self.right, relation, self.left, self.is_required)


def extract_quantities(
    problem: PlantProblem, prop: Property
) -> tuple[TransitionSystem, list[Quantity]]:
    """Return a transition system with a term for each quantity of `prop`, and the quantities.

    If `prop` compares no numbers, the quantities are its conditions.
    """
    conditions = list_conditions(prop) or list(problem.done_conditions)
    # The conditions of a settling, response or nested property need not hold at every step.
    is_required = compile_monitor(prop).final is None and prop.variable_bound is None
    comparisons = [
        comparison
        for condition in conditions
        for comparison in _iter_comparisons(condition, is_required)
    ]
    sides = [side for comparison in comparisons for side in (comparison.left, comparison.right)]
    exprs = [*conditions, *sides, *map(_strip_abs, sides)]
    # Lowering gives a term for each property's `hold`, whatever its type.
    probes = [
        replace(derive_property(prop, nodes.TemporalOperator.ALWAYS, expr), name=f"#{index}")
        for index, expr in enumerate(exprs)
    ]
    system = lower_exact(replace(problem, properties=(*problem.properties, *probes)))
    terms = {expr: system.formulas[f"#{index}"].hold for index, expr in enumerate(exprs)}
    quantities: dict[Term, Quantity] = {}

    def get_quantity(expr: Expr) -> Quantity:
        name = format_expression(expr.syntax)
        return quantities.setdefault(terms[expr], Quantity(name, expr, terms[expr]))

    both_orders = (
        ordered
        for comparison in comparisons
        for ordered in (comparison, comparison.swap_operands())
    )
    for side, relation, other, is_required in both_orders:
        if terms[side].operator == "const":
            continue
        if terms[other].operator != "const":
            get_quantity(side)
            continue
        threshold = float(enclose_constant(terms[other])[0, 0])
        operand = _strip_abs(side)
        quantity = get_quantity(operand)
        is_abs = operand is not side
        quantity.thresholds |= {threshold, -threshold} if is_abs else {threshold}
        if is_required and relation in ("<", "<=", "=="):
            quantity.upper_bound = min(quantity.upper_bound, threshold)
            quantity.lower_bound = max(quantity.lower_bound, -threshold if is_abs else -math.inf)
        if is_required and relation in (">", ">=", "==") and not is_abs:
            quantity.lower_bound = max(quantity.lower_bound, threshold)
    if quantities.keys() <= {system.clock}:
        for condition in conditions:
            get_quantity(condition)
    return system, list(quantities.values())


def _strip_abs(expr: Expr) -> Expr:
    return expr.arguments[0] if isinstance(expr, typed.Apply) and expr.function == "abs" else expr


def _iter_comparisons(condition: Expr, is_required: bool) -> Iterator[_Comparison]:
    stack = [(condition, is_required)]
    while stack:
        expr, is_required = stack.pop()
        parts: tuple[Expr, ...] = ()
        match expr:
            case typed.Chain(operands=operands) if operands[0].type.is_numeric:
                for comparison in zip(operands, expr.operators, operands[1:], strict=False):
                    yield _Comparison(*comparison, is_required)
            case typed.Chain():
                parts, is_required = expr.operands, is_required and expr.operators[0] == "and"
            case typed.Apply(function="not"):
                parts, is_required = expr.arguments, False
            case typed.If():
                parts, is_required = (*(branch for _, branch in expr.arms), expr.otherwise), False
            case typed.InlinedCall():
                parts = (expr.body,)
        stack.extend((part, is_required) for part in reversed(parts))
