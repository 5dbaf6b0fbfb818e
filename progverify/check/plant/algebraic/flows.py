"""The two kinds of flow: those whose solution is a polynomial in time, and the others."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from progverify.model.plant.obligations import PlantObligation
from progverify.model.plant.transition_system import ExactFlow, TransitionSystem
from progverify.model.terms import Term, collect_subterms, evaluate_memoized

_RATIONAL_OPERATORS = {"const", "var", "add", "sub", "mul", "div", "neg", "square", "dot", "ite"}
# In the SMT encoding `sqrt` is 0 below 0. An `ite` jumps only where its condition does.
_CONTINUOUS_OPERATORS = {
    *("add", "sub", "mul", "neg", "square", "dot", "ite", "after", "abs", "min", "max"),
    *("sqrt", "exp", "sin", "cos", "tanh", "atan"),
}
# These are continuous wherever they do not fault.
_POLE_OPERATORS = {"div", "log", "tan"}


class Discontinuities(NamedTuple):
    """With neither, the rates are continuous in the flowing states, even where they fault."""

    has_jumps: bool
    has_poles: bool


def find_discontinuities(rates: Iterable[Term]) -> Discontinuities:
    """Classify the operations in `rates` that vary within a period. An unlisted one is a jump."""
    varying_terms: set[Term] = set()
    operators = set()
    for term in collect_subterms(rates):
        if term.operator == "flow":
            varying_terms.add(term)
        elif not varying_terms.isdisjoint(term.arguments):
            varying_terms.add(term)
            if term.operator != "div" or term.arguments[1] in varying_terms:
                operators.add(term.operator)
    return Discontinuities(
        has_jumps=bool(operators - _CONTINUOUS_OPERATORS - _POLE_OPERATORS),
        has_poles=bool(operators & _POLE_OPERATORS),
    )


def get_polynomial_flow(system: TransitionSystem) -> ExactFlow | None:
    """Return the flow if its Taylor series ends, as that of a chain of integrators does."""
    flow = system.flow
    if not isinstance(flow, ExactFlow):
        return None
    taylor = flow.taylor
    terms = collect_subterms(term for series in taylor.coefficients for term in series)
    is_polynomial = (
        taylor.is_smooth
        and not taylor.switching_conditions
        and taylor.period.operator == "const"
        and all(series[-1] is taylor.zero for series in taylor.coefficients)
        and all(term.operator in _RATIONAL_OPERATORS for term in terms)
    )
    return flow if is_polynomial else None


def evaluate_series[Value](
    flow: ExactFlow,
    state_index: int,
    arguments: Sequence[Value],
    compute_value: Callable[[Term, dict[Term, Value]], Value],
) -> list[Value]:
    """Return the Taylor coefficients of one state, given the arguments of a `flow` term."""
    taylor = flow.taylor
    values = dict(zip([*taylor.states, *taylor.held_terms.values()], arguments, strict=True))
    return [
        evaluate_memoized(
            coefficient,
            values,
            lambda term: term.arguments,
            lambda term: compute_value(term, values),
        )
        for coefficient in taylor.coefficients[state_index]
    ]


def list_flow_equations(obligation: PlantObligation) -> dict[Term, tuple[Term, Term]]:
    """Map each state that flows to its value and its rate at an arbitrary time in the period.

    The result is empty for a polynomial flow, which is encoded exactly, like a discrete step.
    """
    flow = obligation.system.flow
    flow_term = next(
        (term for term in obligation.cone_of_influence if term.operator == "flow"), None
    )
    if (
        flow_term is None
        or not isinstance(flow, ExactFlow)
        or get_polynomial_flow(obligation.system)
    ):
        return {}
    count = len(flow.taylor.states)
    values, rates = flow.intersample_terms[:count], flow.intersample_terms[-count:]
    assert [term.value for term in values] == [("during", index) for index in range(count)]
    return dict(zip(flow_term.arguments[:count], zip(values, rates, strict=True), strict=True))
