"""Tunes the holes of one tree for its worst case, by CMA-ES against adversarial episodes.

Stages alternate between improving the holes on a few episodes and adding the episodes that are
worst for the best values so far.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
from cmaes import CMA

from progverify.domains.intervals import Array
from progverify.syntax import nodes
from progverify.syntax.traversal import walk_nodes
from progverify.synth.plant.adversarial_episodes import AdversarialEpisodes
from progverify.synth.plant.design_spaces import DesignSpace, LocalSpace, sample_hole_values
from progverify.synth.plant.episode_suite import TUNING_STEPS
from progverify.synth.plant.objective import Objective, SketchEvaluator
from progverify.transforms.holes import ControllerTree, assign_hole_values

# The number of designs among which the start of CMA-ES is selected.
_SAMPLE_COUNT = 96
_GENERATIONS_PER_STAGE, _MAX_STAGES = 8, 12
# Tuning ends after this many stages that each improve the key by less than these fractions. One
# such stage suffices for a feasible design that is only being centered.
_MAX_STALLED_STAGES, _MIN_CENTERING_GAIN, _MIN_FITNESS_GAIN = 3, 0.05, 0.002
# Among random completions that are otherwise equal, this selects the smallest.
_MAGNITUDE_PENALTY = 1e-3
_REWARD_STEPS = 4 * TUNING_STEPS
# The fraction of its fitness that a design loses for each unit of its penalty.
_PENALTY_FITNESS_FRACTION = 0.01


@dataclass(frozen=True)
class TuningResult:
    tree: ControllerTree
    # For each monitor of the suite: the worst script for `tree`, unless the plant has no choice.
    worst_scripts: list[Array | None]
    is_feasible: bool
    candidate_count: int


def _find_largest_number(lines: tuple[nodes.Node, ...]) -> float:
    """Return the largest numeral in the properties and constants among `lines`, or at least 1."""
    statements = tuple(line for line in lines if isinstance(line, nodes.Property | nodes.Constant))
    numerals = (
        node for node in walk_nodes(statements) if isinstance(node, nodes.Integer | nodes.Real)
    )
    return max([1.0, *(float(numeral.value) for numeral in numerals)])


class WorstCaseTuner:
    """Designs that satisfy every property rank first, and by the sum of their log margins.

    That is greatest at the analytic center of the feasible set, where a proof is likeliest. With
    `maximizes_fitness`, they rank by the objective's margin deficit and fitness instead.
    """

    def __init__(
        self,
        objective: Objective,
        tree: ControllerTree,
        maximizes_fitness: bool,
        max_candidates: int,
        seed: int,
    ) -> None:
        self._objective, self._suite, self._tree = objective, objective.suite, tree
        self._maximizes_fitness, self._max_candidates = maximizes_fitness, max_candidates
        self._sketch = SketchEvaluator(objective, tree).sketch
        self._seed, self._rng = seed, np.random.default_rng(seed)
        monitor_count = (
            self._suite.monitor_count if maximizes_fitness else self._suite.property_count
        )
        self._adversaries = [
            AdversarialEpisodes(self._suite, self._sketch, index, self._rng)
            for index in range(monitor_count)
        ]
        self._candidate_count = 0
        # A one-sided property may allow any margin, which would drive the holes to infinity.
        self._max_useful_margin = _find_largest_number(objective.config.spec.lines)

    def tune_sketch(self) -> TuningResult:
        """Start from the best of many random completions."""
        sample_count = min(_SAMPLE_COUNT * 2, self._max_candidates)
        samples = np.vstack(
            [self._sketch.values, sample_hole_values(self._tree, sample_count, self._rng)]
        )
        penalties = _MAGNITUDE_PENALTY * np.log1p(abs(samples)).sum(1)
        start = samples[self._rank_designs(samples, penalties)[0]]
        return self.tune_locally(start)

    def tune_locally(self, start: Array | None = None) -> TuningResult:
        """Start from the hole values `start`, or else from those of the tree."""
        tree = self._tree if start is None else assign_hole_values(self._tree, start)
        space = LocalSpace(tree)
        return self._run_stages(space, np.zeros(space.dimension), 0.3 if start is None else 1.0)

    def tune_in_space(self, space: DesignSpace) -> TuningResult:
        """Search `space`. If no design is feasible, continue with the holes themselves."""
        points = space.sample_points(min(_SAMPLE_COUNT, self._max_candidates), self._rng)
        start = points[self._rank_designs(*space.compute_designs(points))[0]]
        result = self._run_stages(space, start, 0.5)
        if result.is_feasible:
            return result
        self._tree = result.tree
        return self.tune_locally()

    def _compute_margins(self, values: Array) -> Array:
        """Return the worst score of each row of `values` for each monitor."""
        columns = [
            self._suite.score_episodes(self._sketch, values, adversary.build_batch(), index).min(1)
            for index, adversary in enumerate(self._adversaries)
        ]
        return np.array(columns).reshape(-1, len(values)).T

    def _compute_keys(self, values: Array, penalties: Array) -> Array:
        """Return three columns to minimize in order: violation, margin deficit and cost."""
        values = self._sketch.project_values(values)
        self._candidate_count += len(values)
        margins, query_scores = np.hsplit(
            self._compute_margins(values), [self._suite.property_count]
        )
        violation = np.zeros(len(values))
        for deficits in np.maximum(-margins.T, 0):
            # Properties have different units, so each is measured by its typical deficit.
            if deficits.any():
                violation += np.log1p(deficits / np.median(deficits[deficits > 0]))
        if not self._maximizes_fitness:
            cost = penalties - np.log(np.clip(margins, 1e-300, self._max_useful_margin)).sum(1)
            return np.column_stack([violation, np.zeros(len(values)), cost])
        if query_scores.size:
            fitness = query_scores[:, 0]
        else:
            fitness, _, fault_rate = self._suite.compute_returns(
                self._sketch, values, _REWARD_STEPS, random.Random(self._seed)
            )
            violation += fault_rate
        fitness = fitness - _PENALTY_FITNESS_FRACTION * abs(fitness) * penalties
        return np.column_stack(
            [violation, self._objective.compute_margin_deficit(margins), -fitness]
        )

    def _rank_designs(self, values: Array, penalties: Array) -> Array:
        """Return the indices of the rows of `values`, best first."""
        return np.lexsort(self._compute_keys(values, penalties).T[::-1])

    def _add_worst_episodes(self, values: Array) -> None:
        for adversary in self._adversaries:
            adversary.add_worst_episodes(self._sketch.project_values(values))

    def _is_significant_gain(self, old_key: Array, new_key: Array) -> bool:
        for old_deficit, new_deficit in zip(old_key[:2], new_key[:2], strict=True):
            if old_deficit or new_deficit:
                return bool(new_deficit < (1 - _MIN_CENTERING_GAIN) * old_deficit)
        min_gain = (
            _MIN_FITNESS_GAIN * abs(old_key[2]) if self._maximizes_fitness else _MIN_CENTERING_GAIN
        )
        return bool(new_key[2] < old_key[2] - min_gain)

    def _run_stages(self, space: DesignSpace, start: Array, step_size: float) -> TuningResult:
        population_size = 8 + math.ceil(3 * math.log(space.dimension))
        # CMA-ES needs two dimensions.
        optimizer = CMA(
            np.pad(start, (0, max(2 - len(start), 0))),
            step_size,
            seed=int(self._rng.integers(2**31)),
            population_size=population_size,
        )
        best, stalled_stages = start, 0
        self._add_worst_episodes(space.compute_designs(best[None])[0][0])
        for _ in range(_MAX_STAGES):
            generation_count = min(
                _GENERATIONS_PER_STAGE,
                (self._max_candidates - self._candidate_count) // population_size,
            )
            if generation_count < 1 or optimizer.should_stop():
                break
            for _ in range(generation_count):
                points = np.array([optimizer.ask() for _ in range(population_size)])
                order = self._rank_designs(*space.compute_designs(points[:, : len(start)]))
                optimizer.tell([(points[index], rank) for rank, index in enumerate(order)])
            contenders = np.array([best, points[order[0], : len(start)]])
            values, penalties = space.compute_designs(contenders)
            self._add_worst_episodes(values[1])
            keys = self._compute_keys(values, penalties)
            best = contenders[np.lexsort(keys.T[::-1])[0]]
            stalled_stages = 0 if self._is_significant_gain(*keys) else stalled_stages + 1
            is_centered = not (self._maximizes_fitness or keys[:, 0].any())
            if stalled_stages >= (1 if is_centered else _MAX_STALLED_STAGES):
                break
        best_values = self._sketch.project_values(space.compute_designs(best[None])[0])
        self._add_worst_episodes(best_values[0])
        margins = self._compute_margins(best_values)[0, : self._suite.property_count]
        return TuningResult(
            assign_hole_values(self._tree, best_values[0]),
            [adversary.worst_script for adversary in self._adversaries],
            bool((margins >= 0).all()),
            self._candidate_count,
        )
