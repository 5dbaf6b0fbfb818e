"""Counterexample extraction from solver models, and minimization by delta debugging.

The result is a run that replays, has few steps, and has numbers with few digits.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import PlantChoices
from progverify.check.plant.checker import CheckedPlantEvidence, PlantChecker
from progverify.check.plant.replay import PlantTrace
from progverify.check.plant.smt_encoding import EncodingOrigin, SmtEncoding
from progverify.check.smt_solver import SatResult
from progverify.domains import smtlib
from progverify.domains.exact import approximate_float, get_rational_bounds, to_exact
from progverify.model.sampling_ranges import compute_sample_limits, compute_sampling_bounds
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import Choice, PlantProblem

# A counterexample with a smaller margin is kept only if the solver has no more robust one.
MIN_ROBUST_MARGIN = 1e-7
_MARGINS = (1e-2, 1e-4, 1e-6, 1e-9)
# The terms that may be evaluated while deleting steps of a run, and again while rounding its
# values: about 30 ms each. A limit on work, unlike a timeout, gives the same run on every machine.
_SHRINK_TERM_BUDGET = 10_000
# The steps that may be replayed while perturbing a run.
_PERTURBATION_STEP_BUDGET = 600
# The significant digits to which the values of a run are rounded, in order of preference.
_ROUNDING_DIGITS = (1, 2, 3, 4, 6, 9)
# One step of a flow costs as much of a budget as this many discrete steps.
_FLOW_STEP_COST = 50
# The longest prefix that is replayed to reach a late step of an open loop.
_MAX_PREFIX_STEPS = 200_000

ChoiceTransform = Callable[[Choice, Any], Any]


def choices_from_floats(
    problem: PlantProblem, start: Sequence[float], inputs: Sequence[Sequence[float]]
) -> PlantChoices:
    def to_named_values(choices: Sequence[Choice], values: Sequence[float]) -> dict[str, Any]:
        return {
            choice.symbol.name: to_exact(value)
            for choice, value in zip(choices, values, strict=True)
        }

    steps = tuple(to_named_values(problem.inputs, row) for row in inputs)
    return PlantChoices(to_named_values(problem.start_choices, start), steps)


def try_replay(checker: PlantChecker, choices: PlantChoices) -> CheckedPlantEvidence | None:
    try:
        return checker.replay_run(choices)
    except EvidenceRejectedError:
        return None


def _map_choices(
    problem: PlantProblem, choices: PlantChoices, transform: ChoiceTransform
) -> PlantChoices:
    """Apply `transform` to each value of `choices`. It receives None for a missing value."""

    def transform_group(group: Sequence[Choice], values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            choice.symbol.name: transform(choice, values.get(choice.symbol.name))
            for choice in group
        }

    steps = tuple(transform_group(problem.inputs, values) for values in choices.inputs)
    return PlantChoices(transform_group(problem.start_choices, choices.start), steps)


def _clamp_to_range(choice: Choice, value: Any) -> Any:
    """Return the value in the range of `choice` that is nearest to `value`, or to 0 for None."""
    value = to_exact(0) if value is None else value
    value = value if choice.low is None else max(value, get_rational_bounds(choice.low)[1])
    return value if choice.high is None else min(value, get_rational_bounds(choice.high)[0])


def _clamp_to_float_range(choice: Choice, value: float) -> Any:
    low, high = compute_sample_limits(choice)
    return to_exact(min(max(value, low), high))


def _build_rounding_transform(digits: int) -> ChoiceTransform:
    cache: dict[tuple[str, float], Any] = {}

    def round_value(choice: Choice, value: Any) -> Any:
        if choice.symbol.type != REAL:
            return value
        key = choice.symbol.name, approximate_float(value)
        if key not in cache:
            cache[key] = _clamp_to_float_range(choice, float(f"{key[1]:.{digits}g}"))
        return cache[key]

    return round_value


def iter_rounded_choices(problem: PlantProblem, choices: PlantChoices) -> Iterator[PlantChoices]:
    """Yield `choices` rounded to more and more digits, until rounding no longer changes them."""
    for digits in _ROUNDING_DIGITS:
        rounded = _map_choices(problem, choices, _build_rounding_transform(digits))
        if rounded == choices:
            return
        yield rounded


def complete_choices(problem: PlantProblem, choices: PlantChoices) -> PlantChoices:
    """Return `choices` with missing values filled in and all values clamped to their ranges."""
    return _map_choices(problem, choices, _clamp_to_range)


def extract_counterexample(
    checker: PlantChecker, encoding: SmtEncoding, seed: int
) -> CheckedPlantEvidence | None:
    """Return a replayed run near the solver's last model. `encoding` is unusable afterwards."""
    problem = checker.obligation.system.problem
    if encoding.origin is EncodingOrigin.ARBITRARY_STATE:
        return None
    model_choices = _read_model_choices(checker, encoding)
    evidence = try_replay(
        checker, _map_choices(problem, model_choices, _build_rounding_transform(17))
    )
    if not (evidence and _has_robust_margin(evidence)):
        for robust_choices in _iter_robust_models(checker, encoding):
            if robust_evidence := try_replay(
                checker, _map_choices(problem, robust_choices, _build_rounding_transform(17))
            ):
                return robust_evidence
    return (
        evidence
        or next(_iter_perturbed_counterexamples(checker, model_choices, seed), None)
        or try_replay(checker, model_choices)
    )


def _has_robust_margin(evidence: CheckedPlantEvidence) -> bool:
    """Whether the run fails by `MIN_ROBUST_MARGIN`, or exactly, as with an equality or a tie."""
    assert evidence.trace
    return not 0 < (evidence.trace.margin or 0) < MIN_ROBUST_MARGIN


def _read_model_choices(checker: PlantChecker, encoding: SmtEncoding) -> PlantChoices:
    system = checker.obligation.system
    choices = complete_choices(system.problem, encoding.extract_choices())
    clock = encoding.encoded_terms.get((system.clock, 0))
    if encoding.origin is not EncodingOrigin.INPUT_WINDOW or clock is None:
        return choices
    # The window ends at the step that the solver chose, so its first inputs are held until then.
    step_count = min(int(encoding.solver.get_numeric_values([clock])[0]), _MAX_PREFIX_STEPS) + 1
    return PlantChoices(
        choices.start, (choices.inputs[:1] * step_count + choices.inputs)[-step_count:]
    )


def _iter_robust_models(checker: PlantChecker, encoding: SmtEncoding) -> Iterator[PlantChoices]:
    """Yield models in which every comparison has a margin, so that rounding cannot flip it."""
    solver = encoding.solver
    solver.set_timeout(1.0)
    for margin in map(smtlib.make_constant, _MARGINS):
        with encoding.open_scope():
            for difference in list(solver.inequality_margins):
                sides = [
                    solver.format_relation("<=", margin, side) for side in (difference, -difference)
                ]
                solver.add_assertion(smtlib.format_or(sides))
            if solver.check_sat() is SatResult.SAT:
                yield _read_model_choices(checker, encoding)
        if solver.has_dropped_command:
            return


def _iter_perturbed_counterexamples(
    checker: PlantChecker, choices: PlantChoices, seed: int
) -> Iterator[CheckedPlantEvidence]:
    """Yield the failing runs among random perturbations of `choices`, of log-uniform size."""
    rng, problem = random.Random(seed), checker.obligation.system.problem
    radius = 0.0

    def perturb_value(choice: Choice, value: Any) -> Any:
        if choice.symbol.type != REAL:
            return value
        low, high = compute_sampling_bounds(choice)
        return _clamp_to_float_range(
            choice, approximate_float(value) + (high / 2 - low / 2) * rng.uniform(-radius, radius)
        )

    cost = max(len(choices.inputs), 4) * (_FLOW_STEP_COST if problem.flow else 1)
    for attempt in range(max(_PERTURBATION_STEP_BUDGET // cost, 2)):
        radius = 10 ** rng.uniform(-16 if attempt > 3 else -2, 0)
        if evidence := try_replay(checker, _map_choices(problem, choices, perturb_value)):
            yield evidence


def minimize_counterexample(
    checker: PlantChecker, evidence: CheckedPlantEvidence
) -> CheckedPlantEvidence:
    """Return a run with the same verdict, a robust margin, fewer steps and fewer digits."""
    assert evidence.trace
    if not _has_robust_margin(evidence):
        marginal_choices = evidence.trace.choices
        extended_choices = PlantChoices(
            marginal_choices.start,
            marginal_choices.inputs
            + marginal_choices.inputs[-1:] * (len(marginal_choices.inputs) // 8),
        )
        evidence = next(
            filter(
                _has_robust_margin, _iter_perturbed_counterexamples(checker, extended_choices, 0)
            ),
            evidence,
        )
    assert evidence.trace
    problem = checker.obligation.system.problem
    step_cost = len(checker.obligation.cone_of_influence) * (_FLOW_STEP_COST if problem.flow else 1)
    budget = _SHRINK_TERM_BUDGET
    min_margin = (
        min((evidence.trace.margin or 0.0) / 2, 1e-3) if _has_robust_margin(evidence) else 0.0
    )

    def try_candidate(choices: PlantChoices) -> bool:
        nonlocal evidence, budget
        budget -= (len(choices.inputs) + 2) * step_cost
        candidate = try_replay(checker, choices) if budget > 0 else None
        if not (
            candidate and candidate.trace and candidate.trace.is_example == get_trace().is_example
        ):
            return False
        if (candidate.trace.margin or 0.0) < min_margin:
            return False
        if _has_robust_margin(evidence) and not _has_robust_margin(candidate):
            return False
        evidence = candidate
        return True

    def get_trace() -> PlantTrace:
        assert evidence.trace
        return evidence.trace

    # With constant inputs a deletion only truncates the run, which ends at its first failure.
    first_inputs, *later_inputs = get_trace().choices.inputs or ({},)
    is_constant = all(inputs == first_inputs for inputs in later_inputs)
    chunk_size = 0 if is_constant else len(get_trace().steps) // 2
    while chunk_size and budget > 0:
        offset = 0
        while offset + chunk_size < len(get_trace().steps) and budget > 0:
            choices = get_trace().choices
            inputs = choices.inputs[:offset] + choices.inputs[offset + chunk_size :]
            if not try_candidate(PlantChoices(choices.start, inputs)):
                offset += (
                    chunk_size
                    if problem.inputs and checker.obligation.is_open_loop
                    else len(choices.inputs)
                )
        chunk_size //= 2
    budget = _SHRINK_TERM_BUDGET
    for rounded in iter_rounded_choices(problem, get_trace().choices):
        if try_candidate(rounded) or budget <= 0:
            break
    return evidence
