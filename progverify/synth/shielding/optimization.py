"""Maximizes a shield's agreement subject to its proof: LQR designs first, and then CMA-ES."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from cmaes import CMA

from progverify.domains.intervals import Array
from progverify.synth.search import SearchBudget
from progverify.synth.shielding.errors import NoShieldError
from progverify.synth.shielding.evaluation import ShieldCandidate, ShieldEvaluator
from progverify.synth.shielding.feedback_design import FeedbackDesigner
from progverify.synth.shielding.template import HALF_WIDTH, OFFSET
from progverify.workers.pool import run_ordered

_DESIGNS_PER_ROUND, _MAX_DESIGN_ROUNDS = 4, 8
# The range of a band's half-width, as a fraction of its action's scale, and the bisections of it.
_MIN_WIDTH, _MAX_WIDTH, _WIDTH_BISECTIONS = 0.004, 4.0, 5
# The first step of CMA-ES. A step of 1 moves the fallback by about its band's half-width, or by
# `_MIN_STEP_FRACTION` of its range. It changes no gain by more than `_MAX_GAIN_STEP` times itself.
_INITIAL_STEP, _MIN_STEP_FRACTION, _MAX_GAIN_STEP = 0.2, 0.2, 3.0
# CMA-ES stops after this many generations that reduce the disagreement, or else the gap, by less
# than `_MIN_IMPROVEMENT`.
_MAX_STALLED_GENERATIONS, _MIN_IMPROVEMENT = 20, 0.002
# A candidate gets no proof if its disagreement exceeds this multiple of the best proved one.
_MAX_DISAGREEMENT_RATIO = 1.1
# The weight of the gap in a loss, beside that ratio.
_GAP_PENALTY = 3.0
_SIGNIFICANT_DIGITS = 3


def _round_significant(values: Array) -> Array:
    rounded = [float(f"{value:.{_SIGNIFICANT_DIGITS}g}") for value in values.flat]
    return np.reshape(rounded, values.shape)


def _compute_score(best: ShieldCandidate) -> float:
    """The progress of a search, which falls from a gap of 1 to an agreement of 1."""
    return best.gap or -best.agreement


def _rank_candidate(candidate: ShieldCandidate) -> tuple[float, ...]:
    """A sort key: the least gap first, then the highest agreement, and then the widest bands."""
    gap = np.inf if candidate.gap is None else candidate.gap
    return gap, -candidate.agreement, -float(candidate.parameters[:, HALF_WIDTH].prod())


class ShieldOptimizer:
    """`best` is the best candidate so far, whether or not it is proved."""

    def __init__(
        self,
        evaluator: ShieldEvaluator,
        designer: FeedbackDesigner,
        budget: SearchBudget,
        seed: int,
        core_count: int,
    ) -> None:
        self.evaluator, self._designer, self._budget = evaluator, designer, budget
        self._rng, self._core_count = np.random.default_rng(seed % 2**64), core_count
        self._model = designer.open_loop.linear_model
        self.best: ShieldCandidate | None = None

    @property
    def has_proof(self) -> bool:
        return self.best is not None and self.best.gap == 0

    def compute_factor_range(self) -> tuple[float, float]:
        """The factors for `scale_best_bands` that give the narrowest bands and the widest."""
        assert self.best is not None
        width = float((self.best.parameters[:, HALF_WIDTH] / self._model.action_scales).max())
        return min(_MIN_WIDTH / width, 1.0), max(_MAX_WIDTH / width, 1.0)

    def scale_best_bands(self, factor: float) -> Array:
        """Narrowing the bands also moves their centers back towards the equilibrium."""
        assert self.best is not None
        parameters = self.best.parameters
        if factor == 1:
            return parameters
        gains = parameters[:, :OFFSET]
        shifts = (parameters[:, OFFSET] - self._compute_offsets(gains)) * min(factor, 1.0)
        return self._build_parameters(gains, shifts, parameters[:, HALF_WIDTH] * factor)

    def _compute_offsets(self, gains: Array) -> Array:
        """The offsets with which the fallback holds the equilibrium."""
        return self._model.equilibrium_actions - gains @ self._designer.equilibrium_features

    def _build_parameters(self, gains: Array, shifts: Array, widths: Array) -> Array:
        """Round the parameters as they will be printed. `shifts` is added to the equilibrium."""
        gains, widths = _round_significant(gains), _round_significant(widths)
        offsets = self._compute_offsets(gains)
        decimals = _SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(widths)).astype(int)
        rounded = map(round, (offsets + shifts).tolist(), decimals.tolist(), strict=True)
        return np.column_stack([gains, list(rounded), widths])

    def _compute_loss(self, candidate: ShieldCandidate) -> float:
        """Until there is a proof this is the gap. Then it is smooth where proofs start to fail."""
        if candidate.gap is None:
            return _MAX_DISAGREEMENT_RATIO + _GAP_PENALTY + 1 - candidate.agreement
        if self.best is None or not self.has_proof:
            return candidate.gap
        ratio = (1 - candidate.agreement) / max(1 - self.best.agreement, 1e-9)
        return ratio + _GAP_PENALTY * candidate.gap

    def _evaluate_parameters(self, parameters: Array) -> ShieldCandidate:
        disagreement = 1 - self.best.agreement if self.best and self.has_proof else 1.0
        min_agreement = 1 - _MAX_DISAGREEMENT_RATIO * disagreement
        return self.evaluator.evaluate_parameters(parameters, min_agreement)

    def _run_tasks(
        self, tasks: Sequence[Callable[[], list[ShieldCandidate]]]
    ) -> list[ShieldCandidate]:
        candidates = []
        for candidate in run_ordered(tasks, self._core_count, self._budget.deadline):
            candidates.append(candidate)
            self._budget.candidate_count += 1
            if self.best is None or _rank_candidate(candidate) < _rank_candidate(self.best):
                self.best = candidate
        return candidates

    def _bisect_width(self, gains: Array) -> list[ShieldCandidate]:
        """Evaluate `gains` with the narrowest bands and, if that is proved, with wider ones."""
        scales = self._model.action_scales

        def evaluate_width(width: float) -> ShieldCandidate:
            parameters = self._build_parameters(gains, 0 * scales, width * scales)
            return self.evaluator.evaluate_parameters(parameters, 0.0)

        low, high, candidates = _MIN_WIDTH, _MAX_WIDTH, [evaluate_width(_MIN_WIDTH)]
        for _ in range(0 if candidates[0].gap else _WIDTH_BISECTIONS):
            candidates.append(evaluate_width(width := (low * high) ** 0.5))
            low, high = (low, width) if candidates[-1].gap else (width, high)
        return candidates

    def _iter_design_rounds(self) -> Iterator[None]:
        for _ in range(_MAX_DESIGN_ROUNDS):
            designs = [self._designer.sample_gains(self._rng) for _ in range(_DESIGNS_PER_ROUND)]
            self._run_tasks(
                [partial(self._bisect_width, gains) for gains in designs if gains is not None]
            )
            yield
            if self.has_proof:
                return

    def _compute_steps(self, start: Array) -> Array:
        """Unit steps for the gains that are not 0 and the offset of each action, as matrix rows.

        The steps of an action are uncorrelated in their effect on its fallback over the episodes.
        """
        features = self.evaluator.meter.sample_features(start, self._designer.features)
        features = np.nan_to_num(features - self._designer.equilibrium_features).clip(-1e50, 1e50)
        features = np.column_stack([features, np.ones(len(features))])
        steps = []
        for index, (row, scale) in enumerate(zip(start, self._model.action_scales, strict=True)):
            spread = min(float((features[:, :-1] @ row[:OFFSET]).std()), scale)
            shift = max(row[HALF_WIDTH], _MIN_STEP_FRACTION * (spread or scale))
            limits = np.append(_MAX_GAIN_STEP * abs(row[:OFFSET]), _MAX_GAIN_STEP * shift)
            effects = (features * limits / shift)[:, limits > 0]
            variances, axes = np.linalg.eigh(effects.T @ effects / len(effects))
            action_steps = np.zeros((len(variances), len(start), len(limits)))
            action_steps[:, index, limits > 0] = (axes / np.sqrt(1 + variances.clip(0))).T
            steps.append(action_steps * limits)
        return np.concatenate(steps)

    def _iter_generations(self, start: Array) -> Iterator[None]:
        steps = self._compute_steps(start)
        seed = int(self._rng.integers(2**31))
        optimizer = CMA(np.zeros(len(steps) + len(start)), _INITIAL_STEP, seed=seed)

        def evaluate_point(point: Array) -> list[ShieldCandidate]:
            changes = np.tensordot(point[: len(steps)], steps, 1)
            widths = start[:, HALF_WIDTH] * np.exp(point[len(steps) :].clip(-10, 10))
            gains = start[:, :OFFSET] + changes[:, :-1]
            return [
                self._evaluate_parameters(self._build_parameters(gains, changes[:, -1], widths))
            ]

        reference_score, stalled_count = np.inf, 0
        while stalled_count < _MAX_STALLED_GENERATIONS and not optimizer.should_stop():
            assert self.best is not None
            score = _compute_score(self.best)
            if score == -1:
                return
            if score < reference_score - _MIN_IMPROVEMENT:
                reference_score, stalled_count = score, 0
            stalled_count += 1
            points = [optimizer.ask() for _ in range(optimizer.population_size)]
            candidates = self._run_tasks([partial(evaluate_point, point) for point in points])
            optimizer.tell(list(zip(points, map(self._compute_loss, candidates), strict=True)))
            yield

    def iter_rounds(self) -> Iterator[None]:
        """Yield after each round, until the best candidate stops improving."""
        yield from self._iter_design_rounds()
        if self.best is None:
            raise NoShieldError("no feedback stabilizes the linearized plant")
        # CMA-ES restarts from its result for as long as that improves.
        previous_score = np.inf
        while (score := _compute_score(self.best)) < previous_score - _MIN_IMPROVEMENT:
            yield from self._iter_generations(self.best.parameters)
            previous_score = score
