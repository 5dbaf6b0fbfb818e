"""Searches for a proof of an undecided property with its constant bounds loosened."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from progverify.check.verdicts import Verdict
from progverify.model.monitor import compile_monitor
from progverify.model.plant.transition_system import TransitionSystem
from progverify.prove.findings import WeakerProperty
from progverify.prove.plant.property_bounds import replace_limits
from progverify.prove.plant.source_terms import lower_again
from progverify.syntax import nodes, typed
from progverify.syntax.statement_printer import format_property
from progverify.syntax.traversal import replace_node
from progverify.syntax.typed import Expr, PlantProblem, Property

# Each bound moves by one of these fractions of its magnitude. They are searched by bisection.
_SLACK_FRACTIONS = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 3.0, 9.0)
_FIRST_INDEX = _SLACK_FRACTIONS.index(1.0)
# The fraction of the remaining time that one attempt may take.
_ATTEMPT_FRACTION = 0.4

# Takes a problem with one property, and a timeout in seconds.
DecideProblem = Callable[[PlantProblem, float], Verdict]


def loosen_property(system: TransitionSystem, prop: Property, fraction: float) -> Property | None:
    """Return None if `prop` has no constant bound. A bound of 0 moves by `fraction` itself."""

    def loosen_limit(limit: Expr, direction: int) -> Expr:
        term = lower_again(system, limit)
        if term.operator != "const" or not isinstance(term.value, float):
            return limit
        slack = fraction * (abs(term.value) or 1.0)
        if not 0 < slack < 1e300:
            return limit
        value = round(term.value + direction * slack, 1 - math.floor(math.log10(slack)))
        magnitude = abs(value)
        is_integer = magnitude.is_integer() and magnitude < 1e15
        literal = nodes.Integer(int(magnitude)) if is_integer else nodes.Real(magnitude)
        return typed.Literal(nodes.REAL, nodes.Unary("-", literal) if value < 0 else literal, value)

    condition = prop.goal or prop.hold
    if condition is None or compile_monitor(prop).is_negated:
        return None
    loosened = replace_limits(condition, loosen_limit)
    syntax = replace_node(prop.syntax, condition.syntax, loosened.syntax)
    if format_property(syntax) == format_property(prop.syntax):
        return None
    if prop.goal:
        return replace(prop, goal=loosened, syntax=syntax)
    return replace(prop, hold=loosened, syntax=syntax)


def iter_weaker_properties(
    system: TransitionSystem, prop: Property, deadline: float, decide: DecideProblem
) -> Iterator[WeakerProperty]:
    """Yield each that `decide` proves before `deadline`. Each is stronger than the last."""
    low, index, high = 0, _FIRST_INDEX, len(_SLACK_FRACTIONS)
    while low < high and (remaining_seconds := deadline - time.monotonic()) > 0:
        if (weaker := loosen_property(system, prop, _SLACK_FRACTIONS[index])) is None:
            return
        problem = replace(system.problem, properties=(weaker,))
        if decide(problem, _ATTEMPT_FRACTION * remaining_seconds) is Verdict.PROVED:
            yield WeakerProperty(format_property(weaker.syntax))
            high = index
        else:
            low = index + 1
        index = (low + high) // 2
