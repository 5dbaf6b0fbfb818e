"""The CEGIS test suite of a plant: corner cases, sampled episodes and counterexamples."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from progverify.check.evidence import PlantChoices
from progverify.domains.exact import approximate_float
from progverify.domains.intervals import Array
from progverify.model.monitor import Monitor, compile_monitor
from progverify.model.sampling_ranges import DEFAULT_HORIZON, compute_sampling_bounds
from progverify.runner.plant import kernel
from progverify.runner.plant.batches import END_STATUS, MARGIN, STEPS, TOTAL_REWARD
from progverify.runner.plant.robustness import DISCRETE_MARGIN
from progverify.syntax import nodes
from progverify.syntax.traversal import walk_nodes
from progverify.syntax.typed import CLOCK, PlantProblem, SymbolKind
from progverify.synth.event_targets import EventTarget, list_events
from progverify.synth.plant.event_scores import compute_event_episode_count, estimate_success_rates
from progverify.synth.plant.sketch import EpisodeBatch, Sketch

# The simulation steps per candidate in one CMA-ES generation, and in a full evaluation. The return
# and each property get this many separately.
TUNING_STEPS, EVALUATION_STEPS = 3_000, 100_000
# The horizon for monitoring an unbounded property, and the maximum horizon of any episode.
_UNBOUNDED_HORIZON, _MAX_HORIZON = 1_000, 20_000
_MAX_TUNING_COUNTEREXAMPLES = 24
# The violation that an episode adds by failing, however narrowly.
FAILURE_PENALTY = 0.01
# Among candidates with equal success rates, this small weight favors those that fail narrowly.
_DISTANCE_WEIGHT = 1e-3
# The magnitude at which returns and the values of a query are clipped.
_MAX_SCORE = 1e100
# The cost of one step of a flow, and of an external simulator, in discrete steps.
_FLOW_STEP_COST, _SIMULATOR_STEP_COST = 6, 4
# The minimum number of episodes per candidate in an external simulator.
_MIN_SIMULATOR_TUNING_EPISODES, _MIN_SIMULATOR_EVALUATION_EPISODES = 1, 12


@dataclass(frozen=True)
class SuiteScores:
    """Each array has one entry for each row of hole values."""

    # 0 if no episode violates a property or has a fault.
    violation: Array
    # The minimum margin over the episodes, with a column for each property.
    margins: Array
    mean_return: Array
    std_return: Array
    # The worst score of the query or the success rate of its event, if the suite has either.
    query_score: Array | None = None
    # 0 if every probability bound seems to be met.
    bound_violation: Array | float = 0.0


def _compute_margin_penalty(margin: Array) -> Array:
    """A penalty in [0, 1) that is 0 for `margin` >= 0 and increases strictly below that."""
    log_deficit = np.log1p(np.clip(np.nan_to_num(-margin, nan=DISCRETE_MARGIN), 0, 1e300))
    return log_deficit / (1 + log_deficit)


def _find_last_switching_step(monitor: Monitor) -> int:
    """Return the largest N of any `t >= N` in the invariant of `monitor`, or else 0."""
    comparisons = [
        node.operands
        for node in walk_nodes(monitor.invariant.syntax if monitor.invariant else ())
        if isinstance(node, nodes.Chain) and node.operators[0] in nodes.RELATIONS
    ]
    steps = (
        operand.value
        for operands in comparisons
        for operand in operands
        if isinstance(operand, nodes.Integer) and nodes.Name(CLOCK.name) in operands
    )
    return max(steps, default=0)


class PlantEpisodeSuite:
    """With `has_query`, the last property of `problem` is not a requirement: its margin is the
    fitness. Each property has a monitor, with the same index, and those of the events follow.
    """

    def __init__(
        self,
        problem: PlantProblem,
        seed: int,
        has_query: bool = False,
        event_targets: Sequence[EventTarget] = (),
    ) -> None:
        self.problem, self.seed = problem, seed
        monitored_properties = [*problem.properties, *list_events(problem)]
        names = [prop.name for prop in monitored_properties]
        # By monitor index.
        self.event_targets = {names.index(target.name): target for target in event_targets}
        self.monitor_count = len(problem.properties)
        self.property_count = self.monitor_count - has_query
        # A discrete simulator with no time limit is episodic, but a poor policy may never finish.
        is_episodic = problem.simulator and all(c.symbol.type != nodes.REAL for c in problem.inputs)
        self.horizon = min(
            DEFAULT_HORIZON if problem.horizon is None else problem.horizon,
            _UNBOUNDED_HORIZON if is_episodic else _MAX_HORIZON,
        )
        # Whether the minimum number of episodes already exceeds `EVALUATION_STEPS`.
        self.is_expensive = (
            bool(problem.simulator)
            and _MIN_SIMULATOR_EVALUATION_EPISODES * self.horizon > EVALUATION_STEPS
        )
        self._choices = [*problem.start_choices, *problem.inputs]
        self._monitors = [compile_monitor(prop) for prop in monitored_properties]
        self._horizons = list(map(self._compute_horizon, self._monitors))
        self.is_stochastic = bool(self._choices)
        self.choice_bounds = np.array(
            [compute_sampling_bounds(choice) for choice in self._choices], float
        ).reshape(-1, 2)
        self.is_real_choice = np.array(
            [choice.symbol.type == nodes.REAL for choice in self._choices], bool
        )
        # For each monitor: the scripts of its counterexamples and of its adversarial episodes.
        self._scripts: list[list[Array]] = [[] for _ in problem.properties]

    def create_batch(self) -> EpisodeBatch:
        return EpisodeBatch(len(self._choices))

    def add_counterexample(self, property_index: int, counterexample: PlantChoices) -> None:
        rows = [{**counterexample.start, **inputs} for inputs in counterexample.inputs]
        script = [
            [approximate_float(row[choice.symbol.name]) for choice in self._choices] for row in rows
        ]
        self.add_script(property_index, np.array(script, float).reshape(len(rows), -1))

    def add_script(self, index: int, script: Array) -> None:
        self._scripts[index].append(script)

    def get_scripts(self, index: int) -> list[Array]:
        return self._scripts[index]

    def is_safety(self, index: int) -> bool:
        return self._monitors[index].is_safety

    def is_negated(self, index: int) -> bool:
        return self._monitors[index].is_negated

    def get_horizon(self, index: int) -> int:
        return self._horizons[index]

    def find_excluded_starts(self, sketch: Sketch, starts: Array) -> Array:
        """Return whether the assumptions exclude each of `starts`, a row of choices."""
        episodes = self.create_batch()
        for start in starts:
            episodes.add_scripted_episode(start[None], 0)
        results = sketch.run_episodes(sketch.values[None], episodes, self.seed)
        return results[0, :, END_STATUS] == kernel.NO_INPUT

    def _compute_horizon(self, monitor: Monitor) -> int:
        """Return the number of steps for which `monitor` is run."""
        if monitor.deadline is not None and not monitor.is_safety:
            return min(monitor.deadline, _MAX_HORIZON)
        switching_step = _find_last_switching_step(monitor)
        if monitor.is_safety and not self.problem.get_symbols(SymbolKind.STATE, SymbolKind.MEMORY):
            horizon = switching_step + self.problem.history_depth + 12
        else:
            horizon = max(2 * switching_step, _UNBOUNDED_HORIZON)
            horizon = max(horizon, self.horizon) if monitor.deadline is None else horizon
        return min(horizon, _MAX_HORIZON, horizon if monitor.deadline is None else monitor.deadline)

    def _compute_episode_count(self, step_budget: int, horizon: int) -> int:
        step_budget //= _FLOW_STEP_COST if self.problem.flow else 1
        return (
            int(np.clip(step_budget // (horizon + 1), 3, step_budget // 100))
            if self._choices
            else 1
        )

    def _build_test_episodes(
        self, property_index: int, step_budget: int, rng: random.Random
    ) -> EpisodeBatch:
        """Return corners of the choice ranges, sampled episodes and counterexamples."""
        monitor = self._monitors[property_index]
        horizon = self._horizons[property_index]
        # A run that terminates at its goal rarely reaches the horizon.
        terminates_early = self.problem.done_conditions and not monitor.is_safety
        episode_count = self._compute_episode_count(
            step_budget, horizon // (4 if terminates_early else 1)
        )
        choice_count = len(self._choices)
        episodes = self.create_batch()
        corners = rng.sample(
            range(2 ** min(choice_count, 30)), min(2**choice_count, (episode_count + 1) // 2)
        )
        for corner in corners:
            bound_indices = [corner >> column % 30 & 1 for column in range(choice_count)]
            episodes.add_scripted_episode(
                self.choice_bounds[range(choice_count), bound_indices][None], horizon
            )
        first_episode = rng.getrandbits(40)
        episodes.add_sampled_episodes(
            range(first_episode, first_episode + episode_count - len(corners)), horizon
        )
        if (
            step_budget >= EVALUATION_STEPS
            and monitor.is_safety
            and (monitor.deadline or math.inf) > horizon >= _UNBOUNDED_HORIZON
        ):
            # A slow drift shows only in a long run.
            episodes.add_sampled_episodes(
                range(first_episode, first_episode + 2),
                min(monitor.deadline or _MAX_HORIZON, _MAX_HORIZON),
            )
        scripts = self._scripts[property_index]
        if step_budget < EVALUATION_STEPS:
            scripts = scripts[-_MAX_TUNING_COUNTEREXAMPLES:]
        for script in scripts:
            episodes.add_scripted_episode(script, max(horizon, len(script) - 1))
        return episodes

    def estimate_proof_horizon(self, sketch: Sketch, property_index: int) -> int:
        """Estimate the number of steps that a proof of property `property_index` must cover."""
        episodes = self._build_test_episodes(
            property_index, EVALUATION_STEPS, random.Random(self.seed)
        )
        results = sketch.run_episodes(sketch.values[None], episodes, self.seed, property_index)
        max_steps = results[..., STEPS].max()
        return min(int(1.25 * max_steps) + 2, self._horizons[property_index])

    def compute_scores(
        self, sketch: Sketch, values: Array, step_budget: int, rng: random.Random, is_scored: bool
    ) -> SuiteScores:
        violation = np.zeros(len(values))
        margins = np.zeros((len(values), self.property_count))
        for index in range(self.property_count):
            episodes = self._build_test_episodes(index, step_budget, rng)
            results = sketch.run_episodes(values, episodes, self.seed, index)
            penalties, episode_margins = self._score_property(index, results)
            violation += penalties.mean(1)
            margins[:, index] = episode_margins.min(1)
        query_score = None
        if self.monitor_count > self.property_count:
            episodes = self._build_test_episodes(self.property_count, step_budget, rng)
            query_score = self.score_episodes(sketch, values, episodes, self.property_count).min(1)
        mean_return = std_return = bound_violation = np.zeros(len(values))
        for index, target in self.event_targets.items():
            rates, distances = self._score_event(sketch, values, index, step_budget, rng)
            if target.required_frequency is None:
                query_score = rates - _DISTANCE_WEIGHT * distances
            else:
                deficits = target.required_frequency - rates
                penalties = FAILURE_PENALTY + deficits + _DISTANCE_WEIGHT * distances
                bound_violation = bound_violation + (deficits > 0) * penalties
        if (self.problem.reward and is_scored) or not (
            self.problem.properties or self.event_targets
        ):
            mean_return, std_return, fault_rate = self.compute_returns(
                sketch, values, step_budget, rng
            )
            violation += fault_rate
        return SuiteScores(
            violation,
            margins,
            mean_return,
            std_return,
            query_score,
            bound_violation,
        )

    def _score_event(
        self, sketch: Sketch, values: Array, index: int, step_budget: int, rng: random.Random
    ) -> tuple[Array, Array]:
        """Return each row's success rate, and the mean distance of its episodes from success."""
        target, horizon, episode_count = self.event_targets[index], self._horizons[index], 1
        if self.is_stochastic:
            is_tuning = step_budget < EVALUATION_STEPS
            episode_count = compute_event_episode_count(target, horizon, step_budget, is_tuning)
        first_episode = rng.getrandbits(40)
        episodes = self.create_batch().add_sampled_episodes(
            range(first_episode, first_episode + episode_count), horizon
        )
        results = sketch.run_episodes(values, episodes, self.seed, index)
        penalties, margins = self._score_property(index, results)
        is_success = (penalties == 0) == target.is_desired
        distances = penalties if target.is_desired else _compute_margin_penalty(-margins)
        return estimate_success_rates(target, is_success, margins), distances.mean(1)

    def score_episodes(
        self, sketch: Sketch, values: Array, episodes: EpisodeBatch, index: int
    ) -> Array:
        """Return a score for each row of `values` in each episode, for monitor `index`.

        A property's score is its margin, or is negative by as much as the episode violates it.
        """
        results = sketch.run_episodes(values, episodes, self.seed, index)
        if index == self.property_count:
            is_undefined = (results[..., END_STATUS] == kernel.FAULTED) | np.isnan(
                results[..., MARGIN]
            )
            scores = np.where(is_undefined, -np.inf, results[..., MARGIN])
            scores[results[..., END_STATUS] == kernel.NO_INPUT] = np.inf
            return np.clip(scores, -_MAX_SCORE, _MAX_SCORE)
        penalties, margins = self._score_property(index, results)
        margins = np.where(results[..., END_STATUS] == kernel.NO_INPUT, np.inf, margins)
        violations = np.maximum(penalties - FAILURE_PENALTY, np.finfo(float).eps)
        return np.where(penalties > 0, -violations, np.maximum(margins, 0))

    def compute_returns(
        self, sketch: Sketch, values: Array, step_budget: int, rng: random.Random
    ) -> tuple[Array, Array, Array]:
        """Return the mean return, its standard deviation and the fraction of faulted episodes."""
        first_episode = rng.getrandbits(40)
        episode_count = self._compute_episode_count(step_budget, self.horizon)
        if self.problem.simulator:
            min_count = (
                _MIN_SIMULATOR_EVALUATION_EPISODES
                if step_budget >= EVALUATION_STEPS
                else _MIN_SIMULATOR_TUNING_EPISODES
            )
            episode_count = max(
                step_budget // _SIMULATOR_STEP_COST // (self.horizon + 1), min_count
            )
        episodes = self.create_batch().add_sampled_episodes(
            range(first_episode, first_episode + episode_count), self.horizon
        )
        results = sketch.run_episodes(values, episodes, self.seed)
        returns = np.clip(results[..., TOTAL_REWARD], -_MAX_SCORE, _MAX_SCORE)
        return returns.mean(1), returns.std(1), (results[..., END_STATUS] == kernel.FAULTED).mean(1)

    def _score_property(self, index: int, results: Array) -> tuple[Array, Array]:
        """Return the penalty and the margin of each of `results`."""
        monitor = self._monitors[index]
        end_status, margin = results[..., END_STATUS], results[..., MARGIN]
        remaining_fraction = np.clip(1 - results[..., STEPS] / max(self._horizons[index], 1), 0, 1)
        is_failure = (end_status == kernel.FAULTED) | (end_status == kernel.VIOLATED)
        if monitor.is_negated:
            # One episode suffices, so each has the scores of the best.
            is_unreached = ~(end_status == kernel.VIOLATED).any(1, keepdims=True)
            margin = np.broadcast_to(-margin.min(1, keepdims=True), margin.shape)
            return is_unreached * (1 + _compute_margin_penalty(margin)), margin
        if not monitor.is_safety:
            is_truncated = (end_status == kernel.RUNNING) & ((monitor.deadline or 0) > _MAX_HORIZON)
            is_terminated = (end_status == kernel.TERMINATED) & (monitor.recurrence is not None)
            is_failure = (
                (end_status != kernel.SATISFIED)
                & (end_status != kernel.NO_INPUT)
                & ~(is_truncated | is_terminated)
            )
            # If runs terminate at their goal, the margin is the time to spare. Runs with very
            # different arrival times have diverged, and no reach set can be propagated past that
            # point.
            episode_lengths = results[..., STEPS] + 1
            time_margin = (
                remaining_fraction * episode_lengths.min(1, keepdims=True) / episode_lengths
            )
            uses_time_margin = (end_status == kernel.SATISFIED) & (
                (margin >= DISCRETE_MARGIN) | bool(self.problem.done_conditions)
            )
            margin = np.where(
                uses_time_margin & (not monitor.is_goal_at_deadline), time_margin, margin
            )
        penalties = FAILURE_PENALTY + _compute_margin_penalty(margin) + remaining_fraction
        return is_failure * penalties, np.nan_to_num(
            margin, posinf=math.inf, neginf=-DISCRETE_MARGIN
        )
