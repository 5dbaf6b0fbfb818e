"""Checks a saturated loop step by step, and then for ever by k-induction on bounds."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import SaturationProof
from progverify.check.plant.case_splitting import classify_terms
from progverify.check.plant.flowpipe import convert_box_to_array
from progverify.check.plant.saturation.dual_bounds import ERROR
from progverify.check.plant.saturation.history import History, pack_forms
from progverify.check.plant.saturation.step_models import StepModel, StepModeler
from progverify.check.plant.step_relaxation import is_within_bounds
from progverify.domains import intervals
from progverify.domains.intervals import Array, Interval
from progverify.model.plant.interval_analysis import enclose_constant
from progverify.model.plant.obligations import PlantObligation
from progverify.model.terms import Term

MAX_STEPS, MAX_CASES = 1_024, 2**20
# The iterations of gradient descent at each step, which go on from those of the step before.
_STATE_ITERATIONS, _OPERAND_ITERATIONS = 1, 10
_INDUCTION_ITERATION_FACTOR = 3
# The bounds on the states already rule out an overflow.
_MAX_GOAL_LIMIT = 2.0**64
_SIGNS = (-1.0, 1.0)


@dataclass(frozen=True)
class Goal:
    """`sign` times the term with `term_index` should stay below `limit`."""

    term_index: int
    sign: float
    limit: float


def iter_goals(violation: Term, terms: list[Term]) -> Iterator[Goal]:
    """Yield bounds on `terms` that help to rule out `violation`. They only guide the check."""
    is_total = classify_terms(terms)[0]
    indices = {term: index for index, term in enumerate(terms) if is_total[index]}
    # A boolean should be false if its sign is positive. A number should be below its limit.
    pending, visited = [(violation, 1.0, 0.0)], set()
    while pending:
        term, sign, limit = item = pending.pop()
        if item in visited:
            continue
        visited.add(item)
        if term.operator in ("not", "neg"):
            pending.append((term.arguments[0], -sign, limit))
        elif term.operator in ("and", "or", "max" if sign > 0 else "min"):
            pending += [(argument, sign, limit) for argument in term.arguments]
        elif term.operator == "abs" and sign > 0:
            pending += [(term.arguments[0], side, limit) for side in _SIGNS]
        elif term.operator in ("lt", "le"):
            for side, (operand, other) in enumerate((term.arguments, term.arguments[::-1])):
                if other.operator == "const":
                    direction = _SIGNS[side] * sign
                    limit = float((direction * enclose_constant(other)).min())
                    pending.append((operand, direction, limit))
        elif term in indices and term.sort != "bool" and limit < _MAX_GOAL_LIMIT:
            yield Goal(indices[term], sign, limit)


def _orient_form(form: Array, sign: float) -> Array:
    oriented = sign * form
    oriented[ERROR] = form[ERROR]
    return oriented


class Unrolling:
    """No run fails before step `len(step_bounds)`.

    `step_bounds` has, for each such step, bounds on the numeric states and the clips' operands.
    """

    def __init__(self, obligation: PlantObligation) -> None:
        self._modeler = modeler = StepModeler(obligation)
        self._goals = list(iter_goals(obligation.violation, modeler.relaxer.terms))
        self._history = self._create_history()
        self._multipliers: dict[object, Array] = defaultdict(self._history.create_multipliers)
        self.step_bounds: list[Interval] = []
        # The bounds of a step that is in `_history`, but is not yet shown to be safe.
        self._unchecked_bounds: Interval | None = None

    def _create_history(self) -> History:
        relaxer = self._modeler.relaxer
        dimensions = relaxer.dimension, len(relaxer.variables)
        return History(MAX_STEPS + 1, *dimensions, self._modeler.limits)

    def _append_step(
        self, history: History, steps: tuple[float, float], multipliers: dict[object, Array]
    ) -> Interval:
        """Bound and model the step after `history`, whose number is within `steps`."""
        modeler, relaxer = self._modeler, self._modeler.relaxer
        factor = 1 if history is self._history else _INDUCTION_ITERATION_FACTOR

        def bound_form(key: object, form: Array, iteration_count: int) -> Interval:
            magnitudes = [
                history.bound_form(
                    _orient_form(form, sign), multipliers[key, sign], factor * iteration_count
                )
                for sign in _SIGNS
            ]
            return intervals.OUTWARD_SIGNS * np.array(magnitudes)[:, None]

        state_bounds = relaxer.invariant_bounds[:, : relaxer.dimension]
        if earlier := history.last_model:
            forms = enumerate(pack_forms(earlier.next_state))
            derived = np.hstack([bound_form(*item, _STATE_ITERATIONS) for item in forms])
            derived = intervals.intersect(derived, earlier.next_bounds)
            state_bounds = intervals.intersect(state_bounds, derived)
        model = modeler.model_step(state_bounds if earlier else None, steps)
        ranges = model.operand_bounds.copy()
        self._append_model(history, model, ranges)
        for index, form in enumerate(pack_forms(model.operands)):
            derived = bound_form(modeler.clips[index], form, _OPERAND_ITERATIONS)
            ranges[:, [index]] = intervals.intersect(ranges[:, [index]], derived)
            history.set_range(index, *ranges[:, index])
        return np.hstack([state_bounds, ranges * modeler.units])

    @staticmethod
    def _append_model(history: History, model: StepModel, ranges: Interval) -> None:
        if not (np.isfinite(ranges).all() and (ranges[0] <= ranges[1]).all()):
            raise EvidenceRejectedError("the operand of a clip is not shown to be bounded")
        history.append_step(model)
        for index, (low, high) in enumerate(ranges.T):
            history.set_range(index, low, high)

    def _is_safe(
        self, history: History, step_bounds: Interval, steps: tuple[float, float], max_cases: int
    ) -> bool:
        """Whether no run fails at the last step of `history`, which has `step_bounds`."""
        modeler, relaxer = self._modeler, self._modeler.relaxer
        state_bounds = step_bounds[:, : relaxer.dimension] if history.step_count > 1 else None
        bounds = np.tile(intervals.UNBOUNDED, len(relaxer.terms))
        if not modeler.may_fail(state_bounds, steps, bounds):
            return True
        assert history.last_model
        outputs = list(map(pack_forms, history.last_model.outputs))
        for goal in self._goals:
            index, sign, side = goal.term_index, goal.sign, int(goal.sign > 0)
            forms = [_orient_form(forms[index], sign) for forms in outputs]
            limit = math.nextafter(goal.limit, -math.inf)
            if all(
                history.is_below(form, limit, max_cases)
                for form in (forms if relaxer.is_intersample[index] else forms[:1])
            ):
                bounds[side, index] = sign * min(sign * bounds[side, index], limit)
        return not modeler.may_fail(state_bounds, steps, bounds)

    @np.errstate(all="ignore")
    def advance_until(self, step_count: int, max_cases: int) -> None:
        """Check the steps before `step_count`. After a rejection, more cases may succeed."""
        if not (0 <= step_count <= MAX_STEPS and 0 < max_cases <= MAX_CASES):
            raise EvidenceRejectedError("the number of steps or of cases is out of range")
        while (step := len(self.step_bounds)) < step_count:
            if self._unchecked_bounds is None:
                if self._history.step_count != step:
                    raise EvidenceRejectedError(f"the analysis of step {step} was interrupted")
                self._unchecked_bounds = self._append_step(
                    self._history, (step, step), self._multipliers
                )
            if not self._is_safe(self._history, self._unchecked_bounds, (step, step), max_cases):
                raise EvidenceRejectedError(f"a failure is not ruled out at step {step}")
            self.step_bounds.append(self._unchecked_bounds)
            self._unchecked_bounds = None

    @np.errstate(all="ignore")
    def has_settled(self) -> bool:
        """Whether the last step would be safe with any later number. It only guides the search."""
        steps = len(self.step_bounds) - 1, math.inf
        return self._is_safe(self._history, self.step_bounds[-1], steps, 1)

    @np.errstate(all="ignore")
    def derive_next_bounds(
        self, bounds: Interval, first_step: int, depth: int, max_cases: int
    ) -> tuple[Interval, bool]:
        """Bound a step that follows `depth` steps within `bounds`, from `first_step` or later.

        Also return whether it is safe, which is checked only if it is within `bounds` too.
        """
        modeler, history = self._modeler, self._create_history()
        state_bounds, ranges = np.hsplit(bounds, [modeler.relaxer.dimension])
        model = modeler.model_step(state_bounds, (first_step, math.inf))
        for _ in range(depth):
            self._append_model(history, model, intervals.round_outward(ranges / modeler.units))
        multipliers: dict[object, Array] = defaultdict(history.create_multipliers)
        multipliers.update({key: value.copy() for key, value in self._multipliers.items()})
        steps = first_step + depth, math.inf
        derived = self._append_step(history, steps, multipliers)
        is_inductive = is_within_bounds(derived, bounds)
        return derived, is_inductive and self._is_safe(history, derived, steps, max_cases)

    def check_proof(self, proof: SaturationProof, last_step: int | None) -> None:
        """`last_step` is the obligation's bound."""
        step_count, depth = proof.step_count, proof.depth
        self.advance_until(step_count, proof.max_cases)
        if last_step is not None and step_count > last_step:
            return
        if not 0 < depth < step_count:
            raise EvidenceRejectedError("the depth of the induction is out of range")
        relaxer = self._modeler.relaxer
        terms = relaxer.terms[: relaxer.dimension] + [clip.operand for clip in self._modeler.clips]
        bounds = convert_box_to_array(terms, proof.bounds)
        first_step = step_count - depth
        base_steps = self.step_bounds[first_step:step_count]
        if not all(is_within_bounds(step_bounds, bounds) for step_bounds in base_steps):
            raise EvidenceRejectedError("the last steps are not shown to be within the bounds")
        if not self.derive_next_bounds(bounds, first_step, depth, proof.max_cases)[1]:
            raise EvidenceRejectedError("the bounds are not shown to be inductive and safe")
