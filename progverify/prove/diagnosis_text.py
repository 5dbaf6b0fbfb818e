"""Renders a `Diagnosis` as the few sentences that explain an `unknown`."""

import math
from collections.abc import Iterator
from decimal import ROUND_CEILING, Context, Decimal

from progverify.prove.findings import (
    AdviceKind,
    Diagnosis,
    PrecisionLoss,
    ProvedFraction,
    SafeSteps,
    SimulatedRuns,
    UnboundedStates,
    UndecidedGuard,
    UndecidedPoint,
    UniformRuns,
    WeakerProperty,
)

# Each completes "Try ...", with the advice's subject in place of the braces.
_ADVICE_TEMPLATES = {
    AdviceKind.MORE_MARGIN: "more margin in the property",
    AdviceKind.SMALLER_START: "a smaller start",
    AdviceKind.NARROWER_INPUTS: "narrower inputs",
    AdviceKind.SMALLER_WORLD: "a smaller world",
    AdviceKind.CLIPPED_SENSOR: "a `clip` in the sensors",
    AdviceKind.STEP_BOUND: "a bound such as `for {} steps`",
    AdviceKind.LEMMA: "a `lemma` that bounds `{}`",
    AdviceKind.QUERY: "`query extreme: {}`",
    AdviceKind.BOUNDED_PARAM: "an upper bound on `{}`",
    AdviceKind.NARROWER_PARAM: "a narrower range of `{}`",
}


def format_diagnosis(diagnosis: Diagnosis) -> str:
    """The methods' own notes appear only if there is no finding."""
    summary = "out of time" if diagnosis.is_timed_out else "every proof method gave up"
    if diagnosis.side_goal:
        summary += f" showing {diagnosis.side_goal}"
    findings = [
        *_iter_proof_sentences(diagnosis),
        *map(_format_runs, diagnosis.select_findings(SimulatedRuns)[:1]),
        *_iter_precision_sentences(diagnosis),
    ]
    notes = [f"{method}: {message}" for method, message in diagnosis.notes]
    exits = [f"A method {worker_exit}" for worker_exit in diagnosis.worker_exits]
    sentences = [summary, *(findings or notes), *dict.fromkeys(exits)]
    if diagnosis.uniform_runs:
        sentences.append(_format_uniform_runs(diagnosis.uniform_runs))
    return ". ".join([*sentences, *_iter_advice_sentences(diagnosis)])


def _iter_proof_sentences(diagnosis: Diagnosis) -> Iterator[str]:
    if candidates := diagnosis.select_findings(SafeSteps):
        safe_steps = max(candidates, key=lambda finding: finding.last_step)
        event = "meets the condition" if safe_steps.is_reachability else "fails"
        steps = f"steps 0 to {safe_steps.last_step:,}" if safe_steps.last_step else "step 0"
        yield f"No run {event} at {steps}"
    if fractions := diagnosis.select_findings(ProvedFraction):
        proved = max(fractions, key=lambda finding: finding.fraction)
        # Rounded down, so that an incomplete proof is never shown as 100%.
        if permille := min(math.floor(1_000 * proved.fraction), 999):
            box = "starts and first inputs" if proved.includes_inputs else "starts"
            yield f"No run fails from {permille / 10:g}% of the {box}"
    for states in diagnosis.select_findings(UnboundedStates)[:1]:
        names = " or ".join(f"`{name}`" for name in states.names) or "the state"
        yield (
            f"No step fails while the state is within 2^64, but no bound on {names} was found,"
            " so the policy may overflow"
        )
    for weaker in diagnosis.select_findings(WeakerProperty)[-1:]:
        yield f"The weaker `{weaker.claim}` is proved"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_runs(runs: SimulatedRuns) -> str:
    text = f"{_format_count(runs.run_count, 'simulated run')} of up to"
    text += f" {_format_count(runs.max_steps, 'step')} gave no counterexample"
    if runs.has_unconfirmed_failure:
        return f"{text}, though some fail in float64, which no exact replay confirmed"
    if nearest := runs.nearest:
        margin = abs(nearest.left - nearest.right)
        text += f"; the nearest meets `{nearest.comparison}` by {margin:.3g}"
        text += f" ({nearest.left:.6g} against {nearest.right:.6g}) at step {nearest.step:,}"
    return text


def _format_uniform_runs(runs: UniformRuns) -> str:
    if runs.run_count == 0:
        return "No uniform run ended in time"
    text = f"{_format_count(runs.run_count, 'uniform run')} passed"
    if runs.passed_count < runs.run_count:
        text = f"{runs.passed_count:,} of {text}"
    if runs.max_failure_rate < 1:
        rate = float(Context(2, ROUND_CEILING).create_decimal_from_float(runs.max_failure_rate))
        text += f", which excludes a failure rate above {rate:g}"
        text += f" with {Decimal(repr(runs.confidence)).scaleb(2):f}% confidence"
    if failed_count := runs.run_count - runs.passed_count - runs.undecided_count:
        text += f"; {failed_count:,} failed in float64, which no exact replay confirmed"
    if runs.undecided_count:
        text += f"; {runs.undecided_count:,} did not finish"
    return text


def _format_bounds(bounds: tuple[float, float]) -> str:
    return f"[{bounds[0]:.4g}, {bounds[1]:.4g}]"


def _iter_precision_sentences(diagnosis: Diagnosis) -> Iterator[str]:
    subject = "Unsplit reach sets"
    for loss in diagnosis.select_findings(PrecisionLoss):
        text = f"{subject} are loosest in `{loss.state}`, which they put in"
        text += f" {_format_bounds(loss.bounds)} at step {loss.step:,}"
        if loss.sampled_bounds:
            text += f", where sampled runs span {_format_bounds(loss.sampled_bounds)}"
        yield text
        subject = "They"
    for guard in diagnosis.select_findings(UndecidedGuard):
        noun = "a limit of" if guard.is_action_limit else "the guard"
        steps = f"{guard.undecided_count:,} of the first {guard.step_count:,} steps"
        yield f"{subject} straddle {noun} `{guard.text}` at {steps}"
    for point in diagnosis.select_findings(UndecidedPoint):
        values = ", ".join(f"{name} = {value:.6g}" for name, value in point.values)
        if values:
            yield f"A failure is not ruled out near {values}"


def _iter_advice_sentences(diagnosis: Diagnosis) -> Iterator[str]:
    options = ["a longer --timeout"] if diagnosis.is_timed_out else []
    options += [_ADVICE_TEMPLATES[item.kind].format(item.subject) for item in diagnosis.advice]
    if options:
        *others, last = options
        yield f"Try {', '.join(others)} or {last}" if others else f"Try {last}"
