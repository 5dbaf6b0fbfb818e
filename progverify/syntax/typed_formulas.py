"""Traversals of typed temporal formulas, and rewrites of typed properties."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from progverify.syntax import nodes
from progverify.syntax.nodes import INT, TemporalOperator
from progverify.syntax.typed import (
    Apply,
    Chain,
    Expr,
    Formula,
    Junction,
    Negation,
    Property,
    Temporal,
)
from progverify.syntax.typed_logic import TRUE, conjoin, negate, to_expression


def list_subformulas(formula: Formula) -> tuple[Formula, ...]:
    match formula:
        case Negation():
            return (formula.operand,)
        case Junction():
            return formula.operands
        case Temporal():
            return tuple(filter(None, (formula.hold, formula.goal)))
    return ()


def walk_formula(formula: Formula) -> Iterator[Formula]:
    """Yield `formula` and its subformulas in source order, down to the conditions."""
    stack = [formula]
    while stack:
        yield stack[-1]
        stack += reversed(list_subformulas(stack.pop()))


def list_conditions(prop: Property) -> list[Expr]:
    """Return the boolean expressions that the temporal operators of `prop` apply to."""
    if prop.operator is TemporalOperator.FORMULA and prop.formula:
        return [node for node in walk_formula(prop.formula) if isinstance(node, Expr)]
    return [condition for condition in (prop.hold, prop.trigger, prop.goal) if condition]


def compute_horizon(formula: Formula) -> int | Expr | None:
    """Return the last step that `formula` can read, or None if it has an operator with no bound.

    The result is an expression over params if any bound is.
    """
    bound = formula.bound if isinstance(formula, Temporal) else 0
    horizons = [compute_horizon(operand) for operand in list_subformulas(formula)]
    if bound is None or None in horizons:
        return None
    longest: int | Expr = max((steps for steps in horizons if isinstance(steps, int)), default=0)
    for horizon in horizons:
        if isinstance(horizon, Expr):
            operands = to_expression(longest), horizon
            longest = Apply(INT, horizon.syntax, "max", operands) if longest else horizon
    return add_steps(bound, longest)


def add_steps(left: int | Expr, right: int | Expr) -> int | Expr:
    """Return the sum of two step counts, each a constant or an expression over params."""
    if isinstance(left, int) and isinstance(right, int):
        return left + right
    if not left or not right:
        return left or right
    operands = to_expression(left), to_expression(right)
    syntax = (left if isinstance(left, Expr) else operands[1]).syntax
    return Chain(INT, syntax, operands, ("+",))


def map_conditions(
    formula: Formula, rewrite: Callable[[Expr], Expr], is_positive: bool = True
) -> Formula:
    """Apply `rewrite` to each condition as it would be in negation normal form."""
    match formula:
        case Negation():
            operand = map_conditions(formula.operand, rewrite, not is_positive)
            return replace(formula, operand=operand)
        case Junction():
            operands = [map_conditions(part, rewrite, is_positive) for part in formula.operands]
            return replace(formula, operands=tuple(operands))
        case Temporal():
            hold, goal = (
                operand and map_conditions(operand, rewrite, is_positive)
                for operand in (formula.hold, formula.goal)
            )
            return replace(formula, hold=hold, goal=goal)
    return rewrite(formula) if is_positive else negate(rewrite(negate(formula)))


def derive_property(
    prop: Property, operator: TemporalOperator, hold: Expr | None = None, bound: int | None = None
) -> Property:
    """Return a property that has only the name and the syntax of `prop`."""
    return Property(prop.name, operator, hold, None, bound, prop.syntax)


def add_invariant(prop: Property, condition: Expr) -> Property:
    """Return a settling, response or nested property that also requires `always condition`."""
    if condition is TRUE:
        return prop
    if (formula := prop.formula) is None:
        return replace(prop, hold=conjoin([condition, prop.hold or TRUE]))
    syntax, horizon = condition.syntax, compute_horizon(formula)
    invariant = Temporal(syntax, TemporalOperator.ALWAYS, condition, None, horizon)
    return replace(prop, formula=Junction(syntax, "and", (invariant, formula)))


def accepts_deadline(prop: Property) -> bool:
    """Whether `prop` is a settling or response property that has no step bound."""
    is_unbounded = prop.bound is None and prop.variable_bound is None
    operators = TemporalOperator.EVENTUALLY_ALWAYS, TemporalOperator.RESPONSE
    return is_unbounded and prop.operator in operators


def impose_deadline(prop: Property, steps: int) -> Property:
    """Return `prop` with `within steps` added, which implies `prop`."""
    assert accepts_deadline(prop) and prop.goal and steps >= 0
    if prop.trigger is None:
        return replace(prop, bound=steps)
    eventually, always = TemporalOperator.EVENTUALLY, TemporalOperator.ALWAYS
    syntax = nodes.Temporal(eventually, None, prop.goal.syntax, nodes.Integer(steps))
    response = Temporal(syntax, eventually, None, prop.goal, steps)
    implication = Junction(syntax, "or", (Negation(syntax, prop.trigger), response))
    hold = Junction(syntax, "and", (prop.hold or TRUE, implication))
    formula = Temporal(syntax, always, hold, None, None)
    return replace(derive_property(prop, TemporalOperator.FORMULA), formula=formula)
