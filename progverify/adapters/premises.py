"""Reports a broken premise to a caller who steps an environment or a policy from Python."""

import warnings
from collections import deque
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from progverify.check.value_conversion import from_number
from progverify.domains.floats import FLOAT64
from progverify.model.sampling_ranges import compute_sample_limits
from progverify.reference.expressions import Frame, evaluate
from progverify.results import PremiseViolation
from progverify.simulators import premises
from progverify.simulators.premises import PremiseReport, Violation
from progverify.syntax import nodes
from progverify.syntax.typed import CLOCK, Binding, PlantProblem, Symbol, SymbolKind
from progverify.typecheck.expression_limits import iter_reads
from progverify.typecheck.loading import Spec


def has_properties(spec: Spec) -> bool:
    return any(isinstance(line, nodes.Property | nodes.ProbabilityBound) for line in spec.lines)


def to_premise_violation(
    violation: Violation | None, episode_index: int
) -> PremiseViolation | None:
    if violation is None:
        return None
    return PremiseViolation(episode=episode_index + 1, **vars(violation))


class PremiseWarner:
    """Issues one `RuntimeWarning`, for the first violation, if the spec has a property."""

    def __init__(self, spec: Spec) -> None:
        self._is_enabled = has_properties(spec)

    def warn_once(self, violation: PremiseViolation | None) -> None:
        if violation and self._is_enabled:
            self._is_enabled = False
            message = f"no proof covers this episode: {violation}"
            package_directory = str(Path(__file__).parent.parent)
            warnings.warn(message, RuntimeWarning, skip_file_prefixes=(package_directory,))


class ReadingMonitor:
    """Checks the part of the premise that a policy's own readings decide.

    That is the range of each input or param that the policy reads, and each `assume` line that
    reads only those and constants.
    """

    def __init__(self, problem: PlantProblem) -> None:
        params = [
            choice for choice in problem.start_choices if choice.symbol.kind is SymbolKind.PARAM
        ]
        choices = [
            choice
            for choice in (*params, *problem.inputs)
            if choice.symbol in problem.observed_symbols
        ]
        self._ranges = [(choice, *compute_sample_limits(choice)) for choice in choices]
        self._constants = _evaluate_constants(problem)
        available = {CLOCK, *self._constants, *(choice.symbol for choice in choices)}
        self._assumptions = [
            assumption
            for assumption in problem.assumptions
            if all(read.symbol in available for read in iter_reads(assumption))
        ]
        self._frames = deque[Frame](maxlen=problem.history_depth + 1)
        self.report = PremiseReport()
        self.episode_index = 0
        self._step = 0

    def reset(self) -> None:
        if self._step > 0:
            self.episode_index += 1
        self.report, self._step = PremiseReport(), 0
        self._frames.clear()

    def correct_rounding(self, readings: Mapping[str, Any]) -> dict[str, Any]:
        """Replace each reading that is one rounding outside its range by the bound."""
        corrected = dict(readings)
        for choice, low, high in self._ranges:
            reading = readings.get(choice.symbol.name)
            if choice.symbol.type == nodes.REAL and isinstance(reading, Real):
                bound = min(max(float(reading), low), high)
                if bound != float(reading) and premises.is_rounded_bound(float(reading), bound):
                    corrected[choice.symbol.name] = bound
        return corrected

    def record_step(self, readings: Mapping[str, Any]) -> None:
        """`readings` has been accepted by the policy, so each is a value of its type."""
        report, violations = self.report, []
        frame = self._constants | {CLOCK: self._step}
        for choice, low, high in self._ranges:
            symbol, reading = choice.symbol, readings[choice.symbol.name]
            if isinstance(reading, str):
                frame[symbol] = reading
                continue
            number = float(reading)
            frame[symbol] = from_number(number, symbol.type)
            if number < low or (choice.high is not None and number > high):
                report.out_of_range_readings += 1
                violations.append(premises.describe_range_violation(choice, number, self._step))
        self._frames.append(frame)
        if assumption := premises.find_violated_assumption(self._assumptions, self._frames):
            report.broken_assumptions += 1
            violations.append(premises.describe_assumption_violation(assumption, frame, self._step))
        report.first_violation = report.first_violation or next(iter(violations), None)
        self._step += 1


def _evaluate_constants(problem: PlantProblem) -> dict[Symbol, Any]:
    """The params that depend on no range."""
    constants: dict[Symbol, Any] = {}
    for item in problem.start:
        if (
            isinstance(item, Binding)
            and item.symbol.kind is SymbolKind.PARAM
            and all(read.symbol in constants for read in iter_reads(item.value))
        ):
            constants[item.symbol] = evaluate(item.value, [constants], 0, FLOAT64)
    return constants
