"""Finds the run of a plant on which a quantity is greatest, and has the checker replay it."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context, Decimal

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PlantChoices
from progverify.check.plant.replay import PlantTrace, decode_choices, replay_plant_run
from progverify.domains.floats import FLOAT64
from progverify.prove.plant.gradient_search import GradientSearch
from progverify.prove.queries.attempts import Claim
from progverify.reference.expressions import EvaluationError
from progverify.reference.plant.run import PlantRun
from progverify.syntax import typed
from progverify.syntax.typed import PlantProblem

# A run's float64 value is reduced by each of these fractions of its scale in turn, until the exact
# run reaches the result.
_REPLAY_SLACKS = (0.0, 1e-9, 1e-4, 0.1)
# The replay of a longer run may time out, so its prefix is replayed first.
_LONG_RUN_STEPS, _PREFIX_STEPS = 512, 64


@dataclass(frozen=True)
class ExtremeRun:
    """The replayed `trace` reaches `value`. `scale` is the quantity's greatest magnitude on it."""

    value: float
    scale: float
    trace: PlantTrace


@dataclass(frozen=True)
class ExtremeRunSearch:
    """Maximizes `sign` times a quantity.

    `build_claim` maps a value to the invariant `quantity < value`, or for a `sign` of -1 to
    `quantity > -value`. Its counterexamples are the runs that reach the value.
    """

    build_claim: Callable[[float], Claim]
    sign: int
    digit_count: int
    seed: int

    def iter_runs(self, origin: PlantChoices | None, timeout: float) -> Iterator[ExtremeRun]:
        """Search near `origin`, or else everywhere, for up to `timeout` seconds. Yield the best.

        Run it in a worker process, as a replay cannot be interrupted.
        """
        deadline, claim = time.monotonic() + timeout, self.build_claim(0.0)
        problem, comparison = claim.problem, claim.prop.hold
        assert isinstance(problem, PlantProblem) and isinstance(comparison, typed.Chain)
        search = GradientSearch(problem, claim.prop, claim.prop.bound, self.seed)
        for _ in search.iter_refinement(origin) if origin else search.iter_round():
            if time.monotonic() > deadline:
                break
        candidates = [origin] if origin else []
        if search.best:
            best = search.decode_run(search.best)
            # The search reads only the steps, and the peak of a flow may follow the best of them.
            if problem.flow and search.best.last_step != claim.prop.bound:
                best = PlantChoices(best.start, (*best.inputs, best.inputs[-1]))
            if len(best.inputs) > _LONG_RUN_STEPS:
                candidates.append(PlantChoices(best.start, best.inputs[:_PREFIX_STEPS]))
            candidates.append(best)
        best_value = -math.inf
        for choices in candidates:
            estimates = _evaluate_quantity(problem, comparison.operands[0], choices)
            values = [self.sign * estimate for estimate in estimates]
            if max(values, default=-math.inf) > best_value and (
                run := self._replay_peak(choices, values)
            ):
                best_value = max(values)
                yield run

    def _replay_peak(self, choices: PlantChoices, values: list[float]) -> ExtremeRun | None:
        peak, scale = max(values), max(map(abs, values))
        rounding = Context(self.digit_count, ROUND_FLOOR)
        for slack in _REPLAY_SLACKS:
            value = float(rounding.plus(Decimal(repr(peak - slack * scale))))
            if not math.isfinite(value):
                return None
            claim = self.build_claim(value)
            assert isinstance(claim.problem, PlantProblem)
            with suppress(EvidenceRejectedError):
                trace = replay_plant_run(claim.problem, claim.prop, choices, None, False)
                return ExtremeRun(value, scale, trace)
        return None


def _evaluate_quantity(
    problem: PlantProblem, quantity: typed.Expr, choices: PlantChoices
) -> list[float]:
    """Return float64 estimates of `quantity` at each moment that a replay of `choices` reads."""
    values = []
    with suppress(EvaluationError, EvidenceRejectedError):
        run = PlantRun(problem, decode_choices(problem.start_choices, choices.start), FLOAT64)
        for step, inputs in enumerate(choices.inputs):
            if step:
                run.advance_step()
                frames = run.intermediate_frames
                values += [run.evaluate_at_sample(quantity, frame, FLOAT64) for frame in frames]
            if not run.set_inputs(decode_choices(problem.inputs, inputs)):
                break
            run.read_sensors()
            run.run_policy()
            values.append(run.evaluate_expression(quantity))
            if run.is_done():
                break
    return list(map(float, values))
