"""A property of a grid world as models of the explicit-state engine, one for each valuation."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from progverify.check.explicit.graph import RunCondition
from progverify.check.grid.statement_compiler import decode_outcomes
from progverify.domains.exact import EXACT
from progverify.model.grid.obligations import GridObligation
from progverify.model.monitor import compile_monitor
from progverify.reference.expressions import evaluate
from progverify.reference.grid.params import ParamValuation
from progverify.syntax.typed import Property

if TYPE_CHECKING:
    from progverify.check.explicit.exploration import Exploration
    from progverify.check.explicit.violations import GraphRun


def remove_step_bound(prop: Property) -> Property:
    """Return `prop` without its bound, if the lengths of paths can decide that bound."""
    monitor = compile_monitor(prop)
    if monitor.has_deadline and not monitor.is_goal_at_deadline and monitor.final is None:
        return replace(prop, bound=None, variable_bound=None)
    return prop


def build_run_condition(
    prop: Property, obligation: GridObligation, valuation: ParamValuation
) -> RunCondition:
    """`obligation` is that of `prop`, or of `remove_step_bound(prop)`."""
    monitor, bound = obligation.monitor, None
    if obligation.prop is not prop:
        bound = prop.bound
        if prop.variable_bound:
            bound = int(evaluate(prop.variable_bound, [valuation], 0, EXACT))
    return RunCondition(
        bound, monitor.must_stop, monitor.recurrence is not None, monitor.must_settle
    )


def list_outcomes(exploration: Exploration, run: GraphRun) -> tuple[int, ...]:
    """The outcomes of the choices of `run`, with its cycle twice, so that a replay detects it."""

    def decode_edges(edges: Iterable[int]) -> list[int]:
        return [value for edge in edges for value in decode_outcomes(exploration.get_records(edge))]

    return (*decode_edges(run.prefix), *decode_edges(run.cycle) * 2)
