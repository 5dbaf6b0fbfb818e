"""Finds the terms of a transition system that the expressions of its spec were lowered to."""

from progverify.model.expressions import ExpressionLowering
from progverify.model.plant.transition_system import TransitionSystem
from progverify.model.terms import Term
from progverify.syntax.typed import Expr


def lower_again(system: TransitionSystem, expr: Expr, in_policy: bool = False) -> Term:
    """Terms are interned, so this returns the term of `system`, if that has one for `expr`.

    Otherwise it adds terms, which would change later evidence. So call it in a worker process.
    """
    lowering = ExpressionLowering(system.terms.plant_domain)
    lowering.terms, lowering.values = system.terms, system.values
    return lowering.lower_expression(expr, in_policy)
