"""Scores the parameters of a shield: by the gap of its proof, and by its agreement."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from progverify.check.obligations import ObligationKind
from progverify.check.plant.clip_abstraction import build_abstract_obligation
from progverify.domains.intervals import Array
from progverify.model.sampling_ranges import DEFAULT_HORIZON
from progverify.prove.plant.clip_abstraction import find_band_clips
from progverify.prove.plant.peak_to_peak import compute_peak_to_peak_gap
from progverify.runner.plant import batches
from progverify.syntax import nodes
from progverify.syntax.typed import MatrixProduct
from progverify.synth.plant.sketch import EpisodeBatch, Sketch
from progverify.synth.shielding.proposals import NameGenerator
from progverify.synth.shielding.subject import ShieldSubject, remove_requirements
from progverify.synth.shielding.template import HALF_WIDTH, Feature, ShieldTemplate
from progverify.transforms.cnf import build_comparison
from progverify.typecheck.expression_limits import VisitedProducts, walk_typed_expression

# The episodes of a search start at this index, so that those of the final measurement are fresh.
_FIRST_TRAINING_EPISODE = 2**40
# The limits on one measurement: episodes, steps, and multiplications by a weight.
_TRAINING_LIMITS, _FINAL_LIMITS = (100, 50_000, 3e7), (1_000, 1_000_000, 1e9)
_MIN_EPISODE_COUNT, _MAX_HORIZON = 4, 100_000
_TRACE_COUNT, _TRACE_STEPS = 16, 200
# Bounds that become inductive nearly always do so within this many iterations.
_MAX_BOUND_CANDIDATES = 20
# Bands are proved wider by this factor, so that `verify` finds the proof with any seed.
_WIDTH_MARGIN = 1.03


def _count_weights(subject: ShieldSubject) -> int:
    visited = VisitedProducts()
    products = {
        node
        for binding in subject.problem.policy.bindings
        for node, _, _ in walk_typed_expression(binding.value, visited)
        if isinstance(node, MatrixProduct)
    }
    return sum(len(product.rows) * len(product.vector) for product in products)


class AgreementMeter:
    """Runs the shielded policy with a reward of 1 for each step that keeps every proposal."""

    def __init__(self, subject: ShieldSubject, template: ShieldTemplate, seed: int) -> None:
        sketch = template.build_sketch(subject.proposals)
        name = NameGenerator((subject.spec.lines, sketch)).create_name("agrees")
        tests = tuple(
            build_comparison(nodes.Name(action_name), "==", proposal)
            for action_name, proposal in subject.proposals.values.items()
        )
        agrees = nodes.Chain(tests, ("and",) * (len(tests) - 1)) if tests[1:] else tests[0]
        indicator = nodes.If(((agrees, nodes.Integer(1)),), nodes.Integer(0))
        lines = [
            line
            for line in remove_requirements(subject.spec).lines
            if not (isinstance(line, nodes.Clause) and line.keyword == "reward")
        ]
        lines += [nodes.Action(name, None, None, None), nodes.Clause("reward", nodes.Name(name))]
        self._sketch = Sketch(
            replace(subject.spec, lines=tuple(lines)),
            nodes.Controller((*sketch.statements, nodes.Assignment(name, indicator))),
        )
        self._sketch.compile_runner()
        self._seed, self._weight_count = seed, _count_weights(subject)
        self._horizon = min(subject.problem.horizon or DEFAULT_HORIZON, _MAX_HORIZON)

    def sample_features(self, parameters: Array, features: Sequence[Feature]) -> Array:
        """A row of `features` for each step of a few training episodes."""
        samples = []
        for index in range(_FIRST_TRAINING_EPISODE, _FIRST_TRAINING_EPISODE + _TRACE_COUNT):
            episode = EpisodeBatch(0).add_sampled_episodes(
                [index], min(self._horizon, _TRACE_STEPS)
            )
            trace = self._sketch.record_trace(episode, self._seed, parameters.ravel())
            samples.append(np.column_stack([feature.compute_series(trace) for feature in features]))
        return np.concatenate(samples)

    def measure_agreement(self, parameters: Array, is_final: bool = False) -> float:
        max_episodes, max_steps, max_products = _FINAL_LIMITS if is_final else _TRAINING_LIMITS
        step_limit = min(max_steps, max_products / max(self._weight_count, 1))
        count = max(min(max_episodes, int(step_limit / self._horizon)), _MIN_EPISODE_COUNT)
        first = 0 if is_final else _FIRST_TRAINING_EPISODE
        episodes = EpisodeBatch(0).add_sampled_episodes(range(first, first + count), self._horizon)
        (results,) = self._sketch.run_episodes(parameters.reshape(1, -1), episodes, self._seed)
        step_count = results[:, batches.STEPS].sum()
        return float(results[:, batches.TOTAL_REWARD].sum() / step_count) if step_count else 1.0


@dataclass(frozen=True)
class ShieldCandidate:
    """`gap` is 0 if the safety properties are proved, and None if no proof was attempted."""

    parameters: Array
    agreement: float
    gap: float | None


class ShieldEvaluator:
    def __init__(
        self,
        subject: ShieldSubject,
        template: ShieldTemplate,
        meter: AgreementMeter,
        reading_limit: float,
        seed: int,
    ) -> None:
        self._subject, self.template, self.meter = subject, template, meter
        self._reading_limit, self._seed = reading_limit, seed

    def _compute_gap(self, parameters: Array) -> float:
        """How far the peak-to-peak bound is from a proof of the safety properties, from 0 to 1."""
        widened = parameters.copy()
        widened[:, HALF_WIDTH] *= _WIDTH_MARGIN
        problem = self._subject.build_stub_problem(self.template, widened)
        obligation = build_abstract_obligation(
            problem,
            problem.properties[0],
            ObligationKind.PROPERTY,
            find_band_clips(problem),
            self._reading_limit,
        )
        return compute_peak_to_peak_gap(obligation, self._seed, None, _MAX_BOUND_CANDIDATES)[0]

    def evaluate_parameters(self, parameters: Array, min_agreement: float) -> ShieldCandidate:
        """A proof costs far more than the episodes, so none is attempted below `min_agreement`."""
        agreement = self.meter.measure_agreement(parameters)
        gap = self._compute_gap(parameters) if agreement >= min_agreement else None
        return ShieldCandidate(parameters, agreement, gap)
