"""Bounds the return of every episode in a grid world, by interval analysis of its rewards."""

import math

import numpy as np

from progverify.domains import intervals
from progverify.domains.operators import OPERATORS
from progverify.model.grid.checker_source import CheckerSourceGenerator
from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.model.terms import Term, collect_subterms
from progverify.reference.grid.params import DEFAULT_CALL_BUDGET
from progverify.syntax.typed import CLOCK, Choice
from progverify.syntax.typed_world import (
    FAILURE_REWARD,
    AddReward,
    Conditional,
    GridStatement,
    GridStatements,
    GridWorld,
    Loop,
)

Bounds = tuple[float, float]


class _RewardAnalysis:
    """Params have their sampled ranges. States, cells and `let`s may have any value."""

    def __init__(self, world: GridWorld) -> None:
        self._generator = generator = CheckerSourceGenerator(world)
        self._bounds: dict[Term, intervals.Interval] = {
            generator.values[param.symbol]: np.array(compute_sampling_bounds(param))[:, None]
            for param in world.params
            if isinstance(param, Choice)
        }
        self.max_action_count: float = DEFAULT_CALL_BUDGET
        for param in world.params:
            if param.symbol is world.budget:
                self.max_action_count = self._enclose_term(generator.values[param.symbol])[1]
        if world.horizon is not None:
            self.max_action_count = min(self.max_action_count, world.horizon)
        clock = generator.terms.make_variable(generator.get_slot(CLOCK), "int")
        self._bounds[clock] = np.array([[0.0], [self.max_action_count]])

    def _enclose_term(self, root: Term) -> Bounds:
        bounds = self._bounds
        for term in collect_subterms([root]):
            if term in bounds:
                continue
            if term.operator == "const" and isinstance(term.value, float | bool):
                bounds[term] = intervals.from_point(float(term.value))
            elif term.operator == "const":
                bounds[term] = intervals.from_exact_bounds(term.value, term.value)
            elif term.operator in OPERATORS:
                operands = [bounds[argument] for argument in term.arguments]
                with np.errstate(all="ignore"):
                    bounds[term] = intervals.apply_operator(term.operator, False, *operands)
            else:
                is_bool = term.sort == "bool"
                bounds[term] = np.array([[0.0], [1.0]]) if is_bool else intervals.UNBOUNDED
        low, high = bounds[root][:, 0].tolist()
        return low, high

    def _enclose_statement(self, statement: GridStatement) -> Bounds:
        match statement:
            case AddReward(amount, is_cost):
                low, high = self._enclose_term(self._generator.lower_expression(amount))
                return (-high, -low) if is_cost else (low, high)
            case Conditional(arms):
                lows, highs = zip(*(self.enclose_block(body) for _, body in arms), strict=True)
                return min(0.0, *lows), max(0.0, *highs)
            case Loop(_, body):
                low, high = self.enclose_block(body)
                return -math.inf if low < 0 else 0.0, math.inf if high > 0 else 0.0
        return 0.0, 0.0

    def enclose_block(self, statements: GridStatements) -> Bounds:
        """Bound the sum of the rewards minus the costs of `statements`."""
        bounds = list(map(self._enclose_statement, statements))
        return sum(low for low, _ in bounds), sum(high for _, high in bounds)


def compute_return_limits(world: GridWorld) -> Bounds:
    """Either limit may be infinite. An action may earn its extreme at every call."""
    analysis = _RewardAnalysis(world)
    if analysis.max_action_count < 1:
        return 0.0, 0.0
    low = high = 0.0
    for statements in world.actions.values():
        action_low, action_high = analysis.enclose_block(world.before + statements + world.after)
        low, high = min(low, action_low), max(high, action_high)
    return analysis.max_action_count * low + FAILURE_REWARD, analysis.max_action_count * high
