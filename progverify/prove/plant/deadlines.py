"""Proves a settling or response property that has no bound, by finding a bound that holds."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from progverify.check.evidence import Deadline
from progverify.check.obligations import prepend_evidence
from progverify.check.plant.proof_rules import PlantProofRules
from progverify.check.plant.replay import PlantTrace
from progverify.check.verdicts import Verdict
from progverify.prove.scheduler import Decision
from progverify.syntax.typed_formulas import accepts_deadline, impose_deadline

# Takes a deadline, by `time.monotonic`.
RulesDecider = Callable[[PlantProofRules, float], Decision[PlantTrace]]
_MIN_STEPS, _MAX_STEPS = 4, 16_384
# Each bound is simulated from this many corners of the ranges, for twice its steps and
# this many more.
_RUN_COUNT, _EXTRA_STEPS = 32, 1_000
# The fraction of the timeout that is kept for refuting the property, or proving it with no bound.
_UNBOUNDED_FRACTION = 0.25


def decide_with_deadlines(
    rules: PlantProofRules, decide: RulesDecider, deadline: float, seed: int
) -> Decision[PlantTrace]:
    """Decide the property of `rules`, first with growing step bounds if it can take one."""
    if not accepts_deadline(rules.prop):
        return decide(rules, deadline)
    search_deadline = deadline - _UNBOUNDED_FRACTION * (deadline - time.monotonic())
    steps, first_unknown = _MIN_STEPS, None
    while steps <= _MAX_STEPS and (now := time.monotonic()) < search_deadline:
        is_plausible = not _fails_in_simulation(rules, steps, seed)
        # A proof needs some margin over the bound that simulation suggests.
        steps *= 2
        if not is_plausible:
            continue
        decision = decide(rules.impose_deadline(steps), (now + search_deadline) / 2)
        if decision.judgement.verdict is Verdict.PROVED:
            judgement = prepend_evidence(decision.judgement, [Deadline(steps)])
            return replace(decision, judgement=judgement)
        if decision.judgement.verdict is Verdict.UNKNOWN:
            first_unknown = first_unknown or (steps, decision)
            steps *= 2
    decision = decide(rules, deadline)
    if decision.judgement.verdict is Verdict.UNKNOWN and first_unknown:
        # Simulation supports that bound, so its attempt says more than the search for a lasso.
        steps, bounded = first_unknown
        explanation = f"with `within {steps} steps` added: {bounded.judgement.explanation}"
        return replace(
            bounded, judgement=replace(bounded.judgement, explanation=explanation), diagnosis=None
        )
    return decision


def _fails_in_simulation(rules: PlantProofRules, steps: int, seed: int) -> bool:
    """Whether some run with constant inputs misses the bound `steps`, in float64."""
    from progverify.jit.rng import seed_stream, to_uint64_seed
    from progverify.runner.plant import falsifier, kernel
    from progverify.runner.plant.simulation import build_simulation

    prop = impose_deadline(rules.prop, steps)
    problem = replace(rules.problem, properties=(prop,))
    simulation = build_simulation(problem, prop, is_interpreted=True)
    buffers = kernel.create_buffers(simulation)
    seed_stream(buffers.stream, to_uint64_seed(seed), 0)
    script = np.zeros((1, len(simulation.plan.choices)))
    run_count, horizon = min(_RUN_COUNT, 2**script.size), 2 * steps + _EXTRA_STEPS
    last_step, _, _ = falsifier.search_counterexample(
        simulation.plan,
        buffers,
        falsifier.CORNERS,
        0,
        run_count,
        horizon,
        False,
        script.copy(),
        script,
    )
    return last_step != falsifier.NOT_FOUND
