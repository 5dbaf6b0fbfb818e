"""A resumable search for failing runs, in batches of the compiled falsifier.

The sequence of batches depends only on the seed, and not on where a timeout interrupts it.
"""

import math
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from progverify.check.evidence import PlantChoices
from progverify.domains.exact import approximate_float
from progverify.domains.intervals import Array
from progverify.jit.rng import seed_stream, to_uint64_seed
from progverify.model.monitor import compile_monitor
from progverify.model.plant.obligations import PlantObligation
from progverify.model.sampling_ranges import NORMAL_RADIUS_FACTORS, compute_sampling_bounds
from progverify.prove.findings import NearestApproach, SimulatedRuns
from progverify.prove.plant.corner_runs import iter_initial_runs, may_loop
from progverify.prove.plant.counterexamples import choices_from_floats, iter_rounded_choices
from progverify.prove.plant.gradient_search import GradientSearch
from progverify.prove.plant.nearest_run import find_nearest_approach
from progverify.runner.plant import falsifier, kernel
from progverify.runner.plant.simulation import build_simulation
from progverify.syntax.typed import Property

_HORIZONS = (8, 32, 128, 512, 4_096, 32_768, 262_144)
# Longer horizons get less of the work, and are not searched for lassos.
_MAX_SHORT_HORIZON = 512
# The weight of the horizon at which the property ends, relative to that of a shorter one.
_BOUND_WEIGHT = 8
_STRATEGY_WEIGHTS = {falsifier.CORNERS: 2, falsifier.DESCENT: 2, falsifier.UNIFORM: 1}
# The steps in one batch, unless its horizon is so long that a descent would have too few runs.
_MIN_BATCH_STEPS, _MAX_BATCH_STEPS = 8_000, 400_000
_MIN_DESCENT_RUNS, _PREFERRED_DESCENT_RUNS = 8, 64
_GRADIENT_ROUND_COUNT = 3
# Starting a run costs about as much as this many steps.
_RUN_OVERHEAD_STEPS = 8
# At most one batch in this many may end in a run that misses an unbounded goal and is no lasso.
_BATCHES_PER_SPURIOUS_RUN = 64
# An unstable plant amplifies rounding errors, so a long run may fail only in float64. Its start is
# perturbed by this relative error, this many times, to predict whether the exact run fails too.
_MIN_SENSITIVE_STEPS, _PERTURBATION_SIZE, _PERTURBATION_COUNT = 64, 2.0**-50, 3
# A run that fails that test is replayed after a search of this many times its steps, which takes
# about as long as the replay would.
_REPLAY_COST_FACTOR = 4_000
# (strategy, run count) pairs that search for an earlier failure than one that is slow to replay.
# Together they take a few percent of the time of that replay.
_SHORTENING_BATCHES = ((falsifier.CORNERS, 16),) * 2 + ((falsifier.DESCENT, 48),) * 3
# The least number of batches between two descriptions of a nearer run.
_BATCHES_PER_SUMMARY = 16


@dataclass
class _BatchSequence:
    """The batches of one strategy at one horizon. It gets steps in proportion to `weight`."""

    strategy: int
    horizon: int
    weight: float
    max_run_count: float
    batch_count: int = 0
    run_count: int = 0
    # Unlike `run_count`, this includes the rest of a batch that ended at a spurious failure.
    charged_run_count: int = 0
    # Widens the ranges of the `normal` inputs.
    radius_factor: float = 1.0

    def compute_batch_size(self) -> int:
        """Sizes follow the ruler sequence, so each gets the same fraction of the steps."""
        run_steps = self.horizon + _RUN_OVERHEAD_STEPS
        is_descent = self.strategy == falsifier.DESCENT
        min_size = max(_MIN_BATCH_STEPS // run_steps, _PREFERRED_DESCENT_RUNS if is_descent else 1)
        max_size = max(_MAX_BATCH_STEPS // run_steps, _MIN_DESCENT_RUNS if is_descent else 1)
        multiple = (self.batch_count + 1) & -(self.batch_count + 1)
        return int(min(min_size * multiple, max_size, self.max_run_count - self.run_count))

    def compute_finish_time(self) -> float:
        """The virtual time at which the next batch would end, as in weighted fair queueing."""
        run_count = self.charged_run_count + self.compute_batch_size()
        return run_count * (self.horizon + _RUN_OVERHEAD_STEPS) / self.weight


def _list_batch_sequences(obligation: PlantObligation, free_count: int) -> list[_BatchSequence]:
    """`free_count` is the number of choices that have more than one value."""
    bound = obligation.bound
    limit = _HORIZONS[-1] if bound is None else min(bound, _HORIZONS[-1])
    horizons = sorted({min(horizon, limit) for horizon in _HORIZONS})
    if obligation.must_stop and bound == limit:
        horizons = [limit]
    corner_count = 2 ** min(free_count, falsifier.MAX_CORNER_BITS)
    sequences = [
        _BatchSequence(
            strategy,
            horizon,
            weight
            * (_BOUND_WEIGHT if horizon == bound else 1)
            * (_MAX_SHORT_HORIZON / max(horizon, _MAX_SHORT_HORIZON)) ** 0.2,
            corner_count if strategy == falsifier.CORNERS else math.inf,
        )
        for horizon in horizons
        for strategy, weight in _STRATEGY_WEIGHTS.items()
        if free_count or strategy == falsifier.CORNERS
    ]
    if not any(choice.distribution for choice in obligation.system.problem.inputs):
        return sequences
    return sequences + [
        replace(sequence, weight=sequence.weight / len(NORMAL_RADIUS_FACTORS), radius_factor=factor)
        for sequence in sequences
        if sequence.strategy == falsifier.DESCENT and sequence.horizon <= _MAX_SHORT_HORIZON
        for factor in NORMAL_RADIUS_FACTORS
    ]


class RunSearch:
    """Finds candidates: runs that fail in float64, which only a replay can confirm.

    The constructor loads or compiles all the machine code that the search needs.
    """

    def __init__(
        self, obligation: PlantObligation, prop: Property, seed: int, is_interpreted: bool = False
    ) -> None:
        self._obligation, self._problem = obligation, obligation.system.problem
        self._monitor = compile_monitor(prop)
        self._simulation = build_simulation(self._problem, prop, is_interpreted=is_interpreted)
        self._prop, self._is_interpreted = prop, is_interpreted
        self._buffers = kernel.create_buffers(self._simulation)
        self._seed = to_uint64_seed(seed)
        # These come first so that the counterexample does not depend on the state of the cache.
        self._initial_runs = deque(
            () if may_loop(obligation) else iter_initial_runs(obligation, seed)
        )
        ranges = self._simulation.plan.choices
        self._sequences = _list_batch_sequences(
            obligation, int((ranges[:, 1] < ranges[:, 2]).sum())
        )
        self._batch_count = self._candidate_count = self._run_count = self._longest_horizon = 0
        self._min_margin = math.inf
        # The script with `_min_margin` and its horizon, until `_nearest` describes it.
        self._nearest_script: Array | None = None
        self._nearest_horizon = self._next_summary_batch = 0
        self._nearest: NearestApproach | None = None
        # The shortest run that failed the perturbation test, and the steps searched since the
        # first such run.
        self._deferred_run: PlantChoices | None = None
        self._deferred_steps = 0
        self._call_falsifier(falsifier.GIVEN, 0, 0, 0, False, self._create_script(0))

    def compile_plant(self) -> None:
        """Continue with a compiled plant, which takes about a second the first time."""
        if self._is_interpreted:
            self._simulation = build_simulation(self._problem, self._prop)
            self._buffers = kernel.create_buffers(self._simulation)
            self._is_interpreted = False

    @property
    def run_count(self) -> int:
        return self._run_count

    @property
    def is_exhausted(self) -> bool:
        return not (self._initial_runs or self._sequences or self._deferred_run)

    def summarize_runs(self) -> SimulatedRuns | None:
        """Locating a nearer run takes a few runs, so this returns None if it was done recently."""
        if not self._run_count:
            return None
        monitor = self._monitor
        is_plain_safety = monitor.is_safety and not monitor.circuit
        # A settling property with a deadline requires `final` from that step on.
        condition = monitor.final or monitor.invariant
        if self._nearest_script is not None and is_plain_safety and condition:
            if self._batch_count < self._next_summary_batch and self._sequences:
                return None
            simulate_prefix = partial(self._simulate_prefix, self._nearest_script)
            self._nearest = find_nearest_approach(
                self._problem, condition, simulate_prefix, self._nearest_horizon
            )
            self._nearest_script = None
            self._next_summary_batch = self._batch_count + _BATCHES_PER_SUMMARY
        has_failure = self._candidate_count > 0 and not may_loop(self._obligation)
        return SimulatedRuns(self._run_count, self._longest_horizon, self._nearest, has_failure)

    def _simulate_prefix(self, script: Array, horizon: int) -> tuple[float, list[float]]:
        _, _, margin = self._call_falsifier(falsifier.GIVEN, 0, 1, horizon, False, script.copy())
        return margin, self._buffers.slots[self._simulation.plan.trace_slots].tolist()

    def find_candidate(self, timeout: float) -> PlantChoices | None:
        """Run batches until one finds a candidate, or for `timeout` seconds."""
        stop_flag = self._buffers.stop_flag
        timer = threading.Timer(timeout, stop_flag.fill, [1])
        timer.start()
        try:
            while not (self.is_exhausted or stop_flag[0]):
                if candidate := self.run_batch():
                    return candidate
            return None
        finally:
            timer.cancel()
            timer.join()
            stop_flag.fill(0)

    def run_batch(self) -> PlantChoices | None:
        """Run the next batch. One that is interrupted is repeated by the next call."""
        if self._initial_runs:
            return self._try_initial_run()
        if (deferred_run := self._deferred_run) and (
            not self._sequences
            or self._deferred_steps > _REPLAY_COST_FACTOR * len(deferred_run.inputs)
        ):
            self._deferred_run, self._deferred_steps = None, 0
            return deferred_run
        sequence = min(self._sequences, key=_BatchSequence.compute_finish_time)
        horizon, batch_size = sequence.horizon, sequence.compute_batch_size()
        # A run that misses an unbounded goal for many steps may be a lasso, which replay detects.
        seeks_lasso = (
            horizon <= _MAX_SHORT_HORIZON
            and self._candidate_count <= self._batch_count // _BATCHES_PER_SPURIOUS_RUN
            and not self._monitor.is_goal_at_deadline
        )
        is_deadline = horizon == self._obligation.bound or seeks_lasso
        script, best = self._create_script(horizon), self._create_script(horizon)
        last_step, run_count, margin = self._call_falsifier(
            sequence.strategy,
            sequence.run_count,
            batch_size,
            horizon,
            is_deadline,
            script,
            0,
            best,
            sequence.radius_factor,
        )
        has_failed = last_step != falsifier.NOT_FOUND
        is_robust = has_failed and self._is_robust(script, last_step)
        if self._buffers.stop_flag[0]:
            return None
        self._batch_count += 1
        sequence.batch_count += 1
        sequence.run_count += run_count
        sequence.charged_run_count += batch_size
        if sequence.run_count >= sequence.max_run_count:
            self._sequences.remove(sequence)
        if self._deferred_run:
            self._deferred_steps += run_count * (horizon + _RUN_OVERHEAD_STEPS)
        self._run_count += run_count
        self._longest_horizon = max(self._longest_horizon, horizon)
        if has_failed:
            self._candidate_count += 1
            return self._select_candidate(script, last_step, is_robust)
        if margin < self._min_margin:
            self._min_margin, self._nearest_script, self._nearest_horizon = margin, best, horizon
        return None

    def iter_descents(self) -> Iterator[PlantChoices | None]:
        """Minimize an invariant's robustness by its gradient. Yields a candidate or None often.

        Unlike a batch, this cannot be interrupted.
        """
        if not self._obligation.is_invariant:
            return
        search = GradientSearch(self._problem, self._prop, self._obligation.bound, int(self._seed))
        last_margin = 0.0
        for _ in chain.from_iterable(search.iter_round() for _ in range(_GRADIENT_ROUND_COUNT)):
            best = search.best
            if best and best.margin < last_margin:
                last_margin = best.margin
                yield search.decode_run(best)
                continue
            if best and 0 <= best.margin < self._min_margin:
                self._min_margin, self._nearest_script = best.margin, best.script
                self._nearest_horizon = best.last_step
            yield None

    def simplify(self, candidate: PlantChoices) -> Iterator[PlantChoices]:
        """Yield any failing run with fewer steps or digits than `candidate`, and then that."""
        if not may_loop(self._obligation):
            horizon = len(candidate.inputs) - 1
            last_step = self._find_failure(self._encode_script(candidate), horizon)
            simplified = self._round_values(*self._shorten_run(candidate, last_step))
            if simplified is not candidate:
                yield simplified
        yield candidate

    def _shorten_run(self, choices: PlantChoices, last_step: int) -> tuple[PlantChoices, int]:
        min_step = 2 if self._problem.flow else _MIN_SENSITIVE_STEPS
        for index, (strategy, run_count) in enumerate(_SHORTENING_BATCHES):
            if last_step < min_step or not self._obligation.is_invariant:
                break
            horizon = last_step * 3 // 4
            script = self._create_script(horizon)
            step, _, _ = self._call_falsifier(strategy, 0, run_count, horizon, False, script, index)
            if step != falsifier.NOT_FOUND and self._is_robust(script, step):
                choices, last_step = self._decode_script(script, self._extend_horizon(step)), step
        return choices, last_step

    def _round_values(self, choices: PlantChoices, last_step: int) -> PlantChoices:
        for rounded in iter_rounded_choices(self._problem, choices):
            script = self._encode_script(rounded)
            step = self._find_failure(script, len(choices.inputs) - 1)
            if 0 <= step <= last_step and self._is_robust(script, step):
                return rounded
        return choices

    def _try_initial_run(self) -> PlantChoices | None:
        choices = self._initial_runs[0]
        script = self._encode_script(choices)
        last_step = self._find_failure(script, len(choices.inputs) - 1)
        is_robust = last_step != falsifier.NOT_FOUND and self._is_robust(script, last_step)
        if self._buffers.stop_flag[0]:
            return None
        self._initial_runs.popleft()
        if last_step == falsifier.NOT_FOUND:
            return None
        return self._select_candidate(script, last_step, is_robust)

    def _select_candidate(
        self, script: Array, last_step: int, is_robust: bool
    ) -> PlantChoices | None:
        """Return the run of `script`, which fails at `last_step`, or defer it."""
        horizon = self._extend_horizon(last_step)
        if is_robust:
            return self._decode_script(script, horizon)
        if not self._deferred_run or horizon + 1 < len(self._deferred_run.inputs):
            self._deferred_run = self._decode_script(script, horizon)
        return None

    def _extend_horizon(self, last_step: int) -> int:
        """The exact run may fail later than `last_step`. Its replay ends at the first failure."""
        if may_loop(self._obligation):
            return last_step
        horizon, bound = last_step + last_step // 2 + 1, self._obligation.bound
        return horizon if bound is None else min(horizon, bound)

    def _is_robust(self, script: Array, last_step: int) -> bool:
        if last_step < _MIN_SENSITIVE_STEPS or may_loop(self._obligation):
            return True
        plan, horizon = self._simulation.plan, self._extend_horizon(last_step)
        is_real = plan.choices[: plan.start_count, 3] == 0
        scales = np.abs(plan.choices[: plan.start_count, 1:3]).max(1) * is_real
        rng = np.random.default_rng(last_step)
        for _ in range(_PERTURBATION_COUNT):
            perturbed = script.copy()
            errors = rng.uniform(-_PERTURBATION_SIZE, _PERTURBATION_SIZE, plan.start_count)
            perturbed[0, : plan.start_count] += scales * errors
            if self._find_failure(perturbed, horizon) == falsifier.NOT_FOUND:
                return False
        return True

    def _find_failure(self, script: Array, horizon: int) -> int:
        """Return the step at which `script` fails, or NOT_FOUND if it violates an assumption."""
        repaired_script, is_deadline = script.copy(), horizon == self._obligation.bound
        last_step, _, _ = self._call_falsifier(
            falsifier.GIVEN, 0, 1, horizon, is_deadline, repaired_script
        )
        return last_step if np.array_equal(script, repaired_script) else falsifier.NOT_FOUND

    def _encode_script(self, choices: PlantChoices) -> Array:
        start = [choices.start[choice.symbol.name] for choice in self._problem.start_choices]
        is_constant = choices.inputs.count(choices.inputs[0]) == len(choices.inputs)
        rows = [
            [*start, *(inputs[choice.symbol.name] for choice in self._problem.inputs)]
            for inputs in (choices.inputs[:1] if is_constant else choices.inputs)
        ]
        return np.array([list(map(approximate_float, row)) for row in rows])

    def _create_script(self, horizon: int) -> Array:
        row_count = horizon + 1 if self._problem.inputs else 1
        return np.zeros((row_count, len(self._simulation.plan.choices)))

    def _decode_script(self, script: Array, horizon: int) -> PlantChoices:
        start_count = len(self._problem.start_choices)
        start, rows = script[0, :start_count].tolist(), script[: horizon + 1, start_count:].tolist()
        choices = choices_from_floats(self._problem, start, rows)
        held_inputs = choices.inputs[-1:] * (horizon + 1 - len(rows))
        return PlantChoices(choices.start, choices.inputs + held_inputs)

    def _call_falsifier(
        self,
        strategy: int,
        first_run: int,
        run_count: int,
        horizon: int,
        is_deadline: bool,
        script: Array,
        stream_offset: int = 0,
        best: Array | None = None,
        radius_factor: float = 1.0,
    ) -> tuple[int, int, float]:
        plan = self._simulation.plan
        if radius_factor != 1:
            plan = plan._replace(choices=plan.choices.copy())
            plan.choices[plan.start_count :, 1:3] = [
                compute_sampling_bounds(choice, radius_factor) for choice in self._problem.inputs
            ]
        seed_stream(self._buffers.stream, self._seed, self._batch_count + stream_offset)
        return falsifier.search_counterexample(
            plan,
            self._buffers,
            strategy,
            first_run,
            run_count,
            horizon,
            is_deadline,
            np.empty_like(script) if best is None else best,
            script,
        )
