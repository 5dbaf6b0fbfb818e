"""Minimizes an invariant's robustness by gradient descent on the start and on every input.

The worst run of a noisy loop switches each input between its bounds at particular steps, which
sampling does not find. A descent minimizes the robustness at one target step. Its first move is to
the vertex that the gradient selects, as in the Frank-Wolfe method, which is optimal for a linear
loop. Later moves shrink where a slope changes sign, as in Rprop.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from progverify.check.evidence import PlantChoices
from progverify.domains.exact import approximate_float
from progverify.domains.intervals import Array
from progverify.jit.rng import seed_stream, to_uint64_seed
from progverify.prove.plant.counterexamples import choices_from_floats
from progverify.runner import layout
from progverify.runner.plant import adjoint, kernel
from progverify.runner.plant.simulation import build_simulation
from progverify.syntax.typed import PlantProblem, Property, SymbolKind

_MAX_HORIZON = 4_096
# Target steps grow by this ratio. Past the second number, they grow only while that helps.
_TARGET_RATIO, _MIN_LAST_TARGET = 1.3, 64
# The sampled runs that start a round: (run count, horizon).
_SAMPLE_BATCHES = ((128, 0), (24, 128), (4, _MAX_HORIZON))
# The gradients that one descent computes: in the sweep over target steps, and in a refinement.
_SWEEP_ITERATIONS, _REFINEMENT_ITERATIONS = 3, 24
_MAX_BACKTRACKS, _REFINED_RUN_COUNT, _START_MUTATION_COUNT = 12, 3, 400
_MAX_FLIPPED_VALUES = 32
# A longer run replaces a shorter one only if it gains this fraction, as its replay costs more.
_MIN_RELATIVE_GAIN = 5e-4
# A descent ends at a move that gains less than this fraction.
_NEGLIGIBLE_GAIN = 1e-6
# Shorter runs are cheap, and so get several starts. Longer ones start from the preceding target's.
_SHORT_RUN_STEPS, _MULTISTART_STEPS = 40, 400
# The work for a sweep, and again for its refinements, in slots per evaluated step: about 0.4 s.
_WORK_BUDGET, _FLOW_STEP_COST = 2e8, 10


@dataclass(frozen=True)
class ScoredRun:
    """`margin` is the robustness at the last step.

    `script` has a row for each step: the start values, which are the same in all, and the inputs.
    """

    script: Array
    margin: float

    @property
    def last_step(self) -> int:
        return len(self.script) - 1


def _get_margin(run: ScoredRun) -> float:
    return run.margin


def _is_improvement(margin: float, reference: float) -> bool:
    return margin < reference - _MIN_RELATIVE_GAIN * min(abs(reference), abs(margin))


class GradientSearch:
    """Searches steps 0 to `bound`. The plant is interpreted, so no kernel depends on it."""

    def __init__(self, problem: PlantProblem, prop: Property, bound: int | None, seed: int) -> None:
        self._problem = problem
        self._horizon = _MAX_HORIZON if bound is None else min(bound, _MAX_HORIZON)
        self._simulation = simulation = build_simulation(problem, prop, is_interpreted=True)
        self._buffers, self._rng = kernel.create_buffers(simulation), np.random.default_rng(seed)
        seed_stream(self._buffers.stream, to_uint64_seed(seed), 0)
        plan = simulation.plan
        self._low, self._high, self._is_integer = plan.choices[:, 1:4].T
        # A param or a state that no step assigns is not among the targets of the copies.
        held_slots = [
            slot
            for symbol, slot in zip(problem.displayed_symbols, plan.trace_slots, strict=True)
            if symbol.kind in (SymbolKind.PARAM, SymbolKind.STATE)
        ]
        state_slots = sorted({*held_slots, *plan.slot_copies[:, 0]})
        self._plan = plan._replace(
            trace_slots=np.array([*state_slots, layout.HOLD_MARGIN], np.int64),
            continues_after_violation=True,
        )
        self.best: ScoredRun | None = None
        self._work = 0
        # This loads or compiles both kernels.
        script = self._sample_script(0)
        self._compute_slopes(script, self._simulate(script)[1])

    def iter_round(self) -> Iterator[None]:
        """Sample, descend at each of many target steps, and refine. Yields after each part."""
        samples, sweep, self._work = [], list[ScoredRun](), 0
        for run_count, horizon in _SAMPLE_BATCHES:
            for _ in range(run_count):
                samples += self._find_peak(self._sample_script(min(horizon, self._horizon)))
            yield
        if not samples:
            return
        best_sample = min(samples, key=_get_margin)
        for target in self._iter_targets(sweep):
            if target > _SHORT_RUN_STEPS and sweep:
                script = _shift_script(min(sweep[-2:], key=_get_margin).script, target)
                runs = self._descend_all([script])
            else:
                runs = self._descend_from_samples(target)
            if all(run.last_step < target for run in runs):
                # These runs end early or have no feasible start, so extend one that is known.
                known_script = min([best_sample, *sweep], key=_get_margin).script
                runs += self._descend_all([_resize_script(known_script, target)])
            sweep += sorted(runs, key=_get_margin)[:1]
            yield
        self._work = 0
        for run in sorted([best_sample, *sweep], key=_get_margin)[:_REFINED_RUN_COUNT]:
            yield from self._iter_refinement(self._flip_start_values(run))

    def iter_refinement(self, choices: PlantChoices) -> Iterator[None]:
        """Improve the run of `choices`. Yields after each descent."""
        problem = self._problem
        start = [choices.start[choice.symbol.name] for choice in problem.start_choices]
        rows = [
            [*start, *(inputs[choice.symbol.name] for choice in problem.inputs)]
            for inputs in choices.inputs[: self._horizon + 1]
        ]
        script = np.array([list(map(approximate_float, row)) for row in rows], float)
        if len(script):
            for run in self._find_peak(_resize_script(script, min(2 * len(rows), self._horizon))):
                yield from self._iter_refinement(run)

    def decode_run(self, run: ScoredRun) -> PlantChoices:
        start_count = self._plan.start_count
        start, inputs = run.script[0, :start_count], run.script[:, start_count:]
        return choices_from_floats(self._problem, start.tolist(), inputs.tolist())

    def _iter_targets(self, sweep: list[ScoredRun]) -> Iterator[int]:
        """Yield increasing steps, until the runs that the caller adds to `sweep` stop improving."""
        target = 0
        while True:
            yield target
            margins = [
                min((run.margin for run in sweep if low < run.last_step <= high), default=math.inf)
                for low, high in itertools.pairwise((target / 4, target / 2, target))
            ]
            # A property may apply only from some late step on, as in `t >= 100 implies ...`.
            min_target = max(_MIN_LAST_TARGET, self.best.last_step if self.best else 0)
            has_stalled = target > min_target and not _is_improvement(margins[1], margins[0])
            if has_stalled or target == self._horizon or self._work > _WORK_BUDGET:
                return
            increment = int(target * (_TARGET_RATIO - 1) * self._rng.uniform(0.5, 1.5))
            target = min(target + max(increment, 1), self._horizon)

    def _iter_refinement(self, run: ScoredRun) -> Iterator[None]:
        """A pattern search on the target step, with a descent at each step that it tries."""
        run = self._descend(run, _REFINEMENT_ITERATIONS)
        stride, visited = max(run.last_step // 8, 1), {run.last_step}
        while stride and self._work < _WORK_BUDGET:
            yield
            for target in (run.last_step - stride, run.last_step + stride):
                if target in visited or not 0 <= target <= self._horizon:
                    continue
                visited.add(target)
                script = _shift_script(run.script, target)
                neighbor = ScoredRun(script, self._measure_script(script))
                if neighbor.margin < math.inf:
                    neighbor = self._descend(neighbor, _SWEEP_ITERATIONS)
                if _is_improvement(neighbor.margin, run.margin):
                    run = neighbor
                    break
            else:
                stride //= 2
        if self._problem.all_assumptions:
            run = self._mutate_start(run)
        self._descend(run, _REFINEMENT_ITERATIONS)

    def _descend_from_samples(self, target: int) -> list[ScoredRun]:
        """A saturated loop has many local optima. Once two are seen, more starts are tried."""
        max_run_count, runs = _MULTISTART_STEPS // (target + 8), list[ScoredRun]()
        for run_count in range(1, max_run_count + 1):
            runs += self._descend_all([self._sample_script(target)])
            is_unimodal = all(
                math.isclose(run.margin, runs[0].margin, rel_tol=1e-4) for run in runs
            )
            if 8 * run_count >= max_run_count and (is_unimodal or self._work > _WORK_BUDGET / 2):
                break
        return runs

    def _descend_all(self, scripts: list[Array]) -> list[ScoredRun]:
        runs = map(self._truncate_script, scripts)
        return [self._descend(run, _SWEEP_ITERATIONS) for run in runs if len(run.script)]

    def _descend(self, run: ScoredRun, iteration_count: int) -> ScoredRun:
        widths = np.minimum(self._high / 2 - self._low / 2, np.finfo(float).max / 2) * 2
        move_sizes, previous_signs = np.tile(widths, (len(run.script), 1)), 0 * run.script
        for _ in range(iteration_count):
            if self._work > 2 * _WORK_BUDGET:
                break
            slopes = self._compute_slopes(run.script, self._simulate(run.script)[1])
            signs = np.sign(slopes)
            move_sizes[signs * previous_signs < 0] /= 2
            previous_signs, previous_run = signs, run
            for _ in range(_MAX_BACKTRACKS):
                script = self._clip_script(run.script - signs * move_sizes)
                if np.array_equal(script, run.script):
                    break
                if (margin := self._measure_script(script)) < run.margin:
                    run = ScoredRun(script, margin)
                    break
                move_sizes /= 2
            gain = previous_run.margin - run.margin
            changes = slopes * (previous_run.script - run.script)
            predicted_gain = changes[0].sum() + changes[1:, self._plan.start_count :].sum()
            is_vertex = np.array_equal(run.script, self._clip_script(run.script - signs * widths))
            # If the linear prediction is exact at the vertex, its gradient would be the same.
            is_linear = is_vertex and math.isclose(gain, predicted_gain, rel_tol=1e-4)
            if is_linear or gain <= _NEGLIGIBLE_GAIN * abs(run.margin):
                break
        self._find_peak(run.script)
        return run

    def _flip_start_values(self, run: ScoredRun) -> ScoredRun:
        """A local search that reflects one start value in its range, where no slope would lead."""
        indices = np.flatnonzero((self._low < self._high)[: self._plan.start_count])
        for index in np.tile(indices[:_MAX_FLIPPED_VALUES], 2):
            script = run.script.copy()
            script[:, index] = self._high[index] - script[:, index] + self._low[index]
            script = self._clip_script(script)
            if (margin := self._measure_script(script)) < run.margin:
                run = ScoredRun(script, margin)
        return run

    def _mutate_start(self, run: ScoredRun) -> ScoredRun:
        """A (1+1) evolution strategy, which follows the boundary of an assumption."""
        is_start = np.arange(len(self._low)) < self._plan.start_count
        radii = (self._high / 2 - self._low / 2) * is_start
        for _ in range(_START_MUTATION_COUNT):
            offsets = radii * self._rng.normal(size=len(radii)) * 10 ** self._rng.uniform(-3, -0.5)
            script = self._clip_script(run.script + offsets)
            if (margin := self._measure_script(script)) < run.margin:
                run = ScoredRun(script, margin)
        return run

    def _sample_script(self, last_step: int) -> Array:
        """Constant inputs: from a corner, or for one script in three from anywhere."""
        fractions = self._rng.random(len(self._low))
        if self._rng.random() > 1 / 3:
            fractions = fractions.round()
        row = self._clip_script(self._low * (1 - fractions) + self._high * fractions)
        return np.tile(row, (last_step + 1, 1))

    def _clip_script(self, script: Array) -> Array:
        return np.clip(np.where(self._is_integer, script.round(), script), self._low, self._high)

    def _simulate(self, script: Array) -> tuple[Array, Array]:
        """Return the robustness and the state at each step, until the run ends or has a fault.

        Inputs that violate an assumption are repaired in `script`.
        """
        trace, slots = np.empty((len(script), len(self._plan.trace_slots))), self._buffers.slots
        status, step, _, _ = kernel.run_episode(
            self._plan, self._buffers, len(script) - 1, script, trace, 0
        )
        # A row of `trace` has the robustness of the step before it.
        margins = np.append(trace[1 : step + 1, -1], slots[layout.HOLD_MARGIN])
        if status in (kernel.NO_INPUT, kernel.FAULTED):
            margins = margins[: max(step - 1, 0)]
        return margins, trace[: len(margins), :-1]

    def _truncate_script(self, script: Array) -> ScoredRun:
        """Cut `script` where its run ends."""
        margins, _ = self._simulate(script)
        return ScoredRun(script[: len(margins)], margins[-1] if len(margins) else math.inf)

    def _measure_script(self, script: Array) -> float:
        run = self._truncate_script(script)
        return run.margin if len(run.script) == len(script) else math.inf

    def _find_peak(self, script: Array) -> list[ScoredRun]:
        """Cut `script` at the first step that has about its least robustness, and update `best`."""
        margins, _ = self._simulate(script)
        if not len(margins):
            return []
        least = margins.min()
        step = int(np.argmax(margins <= least + _MIN_RELATIVE_GAIN * abs(least)))
        run, best = ScoredRun(script[: step + 1], float(margins[step])), self.best
        if (
            best is None
            or _is_improvement(run.margin, best.margin)
            or (run.margin < best.margin and run.last_step <= best.last_step)
        ):
            self.best = run
        return [run]

    def _compute_slopes(self, script: Array, states: Array) -> Array:
        """The gradient of the last step's robustness. A start value has its slope in every row."""
        points = np.hstack([script[: len(states)], states])
        slopes = np.zeros((len(script), points.shape[1]))
        step_cost = len(self._buffers.slots) * (_FLOW_STEP_COST if self._problem.flow else 1)
        self._work += points.size * step_cost
        adjoint.compute_gradient(
            self._plan, self._buffers, points, np.zeros(states.shape[1]), slopes
        )
        slopes[:, : self._plan.start_count] = slopes[0, : self._plan.start_count]
        return slopes[:, : script.shape[1]]


def _resize_script(script: Array, last_step: int) -> Array:
    """Truncate `script`, or hold its last inputs."""
    return script[np.minimum(np.arange(last_step + 1), len(script) - 1)]


def _shift_script(script: Array, last_step: int) -> Array:
    """Insert or delete steps at the start of `script`, so that its last inputs stay the last."""
    return script[np.maximum(np.arange(len(script) - last_step - 1, len(script)), 0)]
