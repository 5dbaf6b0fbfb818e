"""Evaluates a nested temporal formula directly on a trace.

A set of steps is an integer, with bit k for step k.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from progverify.reference.expressions import Value
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.typed import Expr, Formula, Junction, Negation, Temporal
from progverify.syntax.typed_formulas import list_subformulas, walk_formula

# How the steps after a trace count: there are none, or they are a formula's best or worst case.
Future = Literal["ended", "best", "worst"]
_NEGATED_FUTURE: dict[Future, Future] = {"ended": "ended", "best": "worst", "worst": "best"}


class FormulaViolation(NamedTuple):
    """`subformula` is false at `step`, and makes the whole formula false."""

    subformula: Formula
    step: int


class FormulaTrace:
    """The values of a formula's conditions at steps 0 to `length - 1`."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.length = 0
        nodes = list(walk_formula(formula))
        self._true_steps = {node: 0 for node in nodes if isinstance(node, Expr)}
        self._bounds = {node: node.bound for node in nodes if isinstance(node, Temporal)}

    def record_step(self, step: int, evaluate: Callable[[Expr], Value]) -> None:
        """Evaluate every condition at `step`, which is the next step or replaces the last one."""
        for node, bound in self._bounds.items():
            if isinstance(bound, Expr):
                self._bounds[node] = int(evaluate(bound))
        for condition, steps in self._true_steps.items():
            self._true_steps[condition] = steps & ~(1 << step) | bool(evaluate(condition)) << step
        self.length = step + 1

    def find_violation(self, has_ended: bool) -> FormulaViolation | None:
        """Return a violation that no later step can undo, or None."""
        future: Future = "ended" if has_ended else "best"
        if self._evaluate(self.formula, future) & 1:
            return None
        formula, step = self.formula, 0
        while True:
            if isinstance(formula, Junction):
                # In an implication, the last operand is the one that the author expected to hold.
                formula = next(
                    operand
                    for operand in formula.operands[:: -1 if formula.operator == "or" else 1]
                    if not self._evaluate(operand, future) >> step & 1
                )
            elif isinstance(formula, Temporal) and formula.operator is TemporalOperator.ALWAYS:
                (formula,) = list_subformulas(formula)
                false_steps = ~self._evaluate(formula, future) >> step
                step += (false_steps & -false_steps).bit_length() - 1
            else:
                return FormulaViolation(formula, step)

    def _evaluate(self, formula: Formula, future: Future) -> int:
        """Return the steps at which `formula` is true. Bits from `length` on are unspecified."""
        match formula:
            case Negation():
                return ~self._evaluate(formula.operand, _NEGATED_FUTURE[future])
            case Junction():
                steps = -1 if formula.operator == "and" else 0
                for operand in formula.operands:
                    operand_steps = self._evaluate(operand, future)
                    is_conjunction = formula.operator == "and"
                    steps = steps & operand_steps if is_conjunction else steps | operand_steps
                return steps
            case Temporal():
                operands = [self._evaluate(part, future) for part in list_subformulas(formula)]
                bound = self._bounds[formula]
                bound = bound if isinstance(bound, int) else self.length
                if formula.operator is TemporalOperator.ALWAYS:
                    return ~self._evaluate_until(-1, ~operands[0], bound, future == "worst")
                hold = operands[0] if formula.hold else -1
                return self._evaluate_until(hold, operands[-1], bound, future == "best")
        return self._true_steps[formula]

    def _evaluate_until(self, hold: int, goal: int, bound: int, is_goal_in_future: bool) -> int:
        """Return the steps from which `goal` comes within `bound` steps, with `hold` before it."""
        future_steps = -1 << self.length
        goal = goal | future_steps if is_goal_in_future else goal & ~future_steps
        # `reached` and `held` cover `offset` steps, and `goal` and `hold` cover `size` steps.
        reached, held, offset, size = 0, -1, 0, 1
        while size <= bound + 1:
            if (bound + 1) & size:
                reached |= held & goal >> offset
                held &= hold >> offset
                offset += size
            goal, hold, size = goal | hold & goal >> size, hold & hold >> size, 2 * size
        return reached
