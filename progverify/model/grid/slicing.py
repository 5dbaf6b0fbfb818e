"""Program slicing: removes the parts of a grid world that an obligation does not depend on."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np

from progverify.domains import intervals
from progverify.domains.exact import round_up, to_exact
from progverify.domains.operators import OPERATORS
from progverify.model.clock_saturation import find_clock_cycle
from progverify.model.grid.checker_source import CheckerSourceGenerator
from progverify.model.terms import Term, collect_subterms
from progverify.syntax import typed, typed_world
from progverify.syntax.typed import CLOCK, Binding, Choice, Symbol
from progverify.syntax.typed_world import GridStatement, GridStatements, GridWorld


class ProgramSlicer:
    """Every `choose` and every loop is kept, with its control and data dependencies."""

    def __init__(self, world: GridWorld, keeps_rewards: bool = False) -> None:
        self._keeps_rewards = keeps_rewards
        self.generator = CheckerSourceGenerator(world)
        self._live_slots: set[int] = set()
        self._criteria: set[Term] = set()

    @property
    def live_keys(self) -> set[Hashable]:
        return {key for key, slot in self.generator.slots.items() if slot in self._live_slots}

    def add_criteria(self, exprs: Iterable[typed.Expr | None]) -> None:
        for expr in filter(None, exprs):
            self._criteria.add(term := self.generator.lower_expression(expr))
            self._live_slots |= self.generator.find_read_slots(term)

    def mark_live(self, symbol: Symbol) -> None:
        self._live_slots.add(self.generator.get_slot(symbol))

    def compute_clock_limit(self, bound: int) -> int | None:
        """Return a step after `bound` from which all clock values are indistinguishable.

        Return None unless the clock is only compared with constants and params of finite range.
        """
        slot = self.generator.get_slot(CLOCK)
        clock = self.generator.terms.make_variable(slot, "int")
        if any(slot in counter.read_slots for counter in self.generator.cell_counters):
            return None
        cycle = find_clock_cycle(self._criteria, clock, self._bound_term)
        return None if cycle is None or cycle.period > 1 else max(bound, cycle.start) + 1

    def _bound_term(self, root: Term) -> float:
        """A bound on the magnitude of `root`: infinity unless it reads only bounded params."""
        if root.operator == "const":
            return round_up(abs(to_exact(root.value)))
        generator = self.generator
        bounds = {
            generator.values[param.symbol]: intervals.from_exact_bounds(param.low, param.high)
            for param in generator.world.params
            if isinstance(param, Choice)
        }
        for term in collect_subterms([root]):
            if term.operator == "const" and isinstance(term.value, float):
                bounds[term] = intervals.from_point(term.value)
            elif term.operator in OPERATORS:
                with np.errstate(all="ignore"):
                    operands = [bounds[argument] for argument in term.arguments]
                    bounds[term] = intervals.apply_operator(term.operator, False, *operands)
            elif term not in bounds:
                return math.inf
        return float(np.abs(bounds[root]).max())

    def slice_routines(self, routines: list[GridStatements]) -> list[GridStatements]:
        """Slice `routines`, adding what the retained statements read until a fixpoint."""
        while True:
            live_count = len(self._live_slots)
            sliced = [self._slice_block(statements) for statements in routines]
            if len(self._live_slots) == live_count:
                return sliced

    def _slice_block(self, statements: GridStatements) -> GridStatements:
        return tuple(filter(None, map(self._slice_statement, reversed(statements))))[::-1]

    def _slice_statement(self, statement: GridStatement) -> GridStatement | None:
        generator = self.generator
        match statement:
            case Binding(symbol, value) if generator.get_slot(symbol) in self._live_slots:
                self.add_criteria([] if symbol is CLOCK else [value])
            case typed_world.Store(grid, row, column, value) if (
                generator.get_slot(grid) in self._live_slots
            ):
                self.add_criteria([row, column, value])
            case typed_world.Choose(binders, where):
                self.add_criteria([where, *(bound for _, *bounds in binders for bound in bounds)])
            case typed_world.ChooseCells() if generator.is_empty_scatter(statement):
                pass
            case typed_world.ChooseCells():
                self.add_criteria([statement.count, statement.where, statement.value])
                self.mark_live(statement.grid)
            case typed_world.AddReward(amount) if self._keeps_rewards:
                self.add_criteria([amount])
            case typed_world.Loop(condition, body):
                self.add_criteria([condition])
                return replace(statement, body=self._slice_block(body))
            case typed_world.Conditional():
                feasible_arms = [
                    arm
                    for arm in statement.arms
                    if generator.lower_expression(arm[0]) is not generator.terms.false
                ]
                arms = [(condition, self._slice_block(body)) for condition, body in feasible_arms]
                while arms and not arms[-1][1]:
                    arms.pop()
                self.add_criteria(condition for condition, _ in arms)
                return typed_world.Conditional(tuple(arms)) if arms else None
            case _:
                return None
        return statement
