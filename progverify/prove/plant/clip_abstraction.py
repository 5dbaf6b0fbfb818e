"""Proves a shielded policy by running another method with the shield's clips abstracted."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from progverify.check.evidence import ClipAbstractionProof
from progverify.check.plant.checker import PlantChecker
from progverify.check.plant.clip_abstraction import (
    SUPPORTED_KINDS,
    build_abstract_obligation,
    get_clip_bounds,
    is_policy_fault_free,
)
from progverify.model.plant.obligations import PlantObligation
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream
from progverify.syntax import typed
from progverify.syntax.typed import Binding, PlantProblem, SymbolKind

METHOD_NAME = "shield"
# The larger the limit on the readings, the easier it is to guarantee.
_READING_LIMITS = [2.0**exponent for exponent in (100, 30, 10, 6, 4, 2, 1, 0, -1, -2)]
# The seconds for which a brief method iterates on the abstraction, whatever its caller's deadline.
_BRIEF_TIMEOUT = 2.0


def _is_band_clip(binding: Binding) -> bool:
    """Whether `binding` is `clip(value, center - a, center + b)`, where `center` is a `let`."""
    match get_clip_bounds(binding):
        case (
            typed.Chain(operands=(typed.Read(symbol=center), _), operators=("-",)),
            typed.Chain(operands=(typed.Read(symbol=other), _), operators=("+",)),
        ):
            return center is other and center.kind is SymbolKind.LET
    return False


def find_band_clips(problem: PlantProblem) -> tuple[str, ...]:
    """The names of the lets and actions that the policy clips to a band round a feedback."""
    return tuple(
        binding.symbol.name for binding in problem.policy.bindings if _is_band_clip(binding)
    )


def find_reading_limit(obligation: PlantObligation) -> float | None:
    """A limit on the magnitude of the readings within which the policy has no fault, if any."""
    return next(
        (limit for limit in _READING_LIMITS if is_policy_fault_free(obligation, limit)), None
    )


@dataclass(frozen=True)
class ClipAbstraction:
    """Any method may run on `abstract_checker`. `lift_reports` makes its proof a concrete one."""

    concrete_checker: PlantChecker
    abstract_checker: PlantChecker
    names: tuple[str, ...]
    reading_limit: float

    def lift_reports(self, run_method: Callable[[], Iterable[object]]) -> ReportStream:
        """A method's progress on the abstraction says nothing about the policy, and is dropped."""
        for report in run_method():
            if not isinstance(report, EvidenceReport):
                continue
            if report.checked.trace is None:
                proof = ClipAbstractionProof(
                    self.names, self.reading_limit, report.checked.evidence
                )
                checked = self.concrete_checker.check_proof(proof)
                yield EvidenceReport(f"{METHOD_NAME} and {report.method}", checked)
            else:
                yield ProgressReport(METHOD_NAME, "some actions in its band violate the property")
            return


def create_abstraction(checker: PlantChecker) -> ClipAbstraction | None:
    """Return None unless the policy has a band, and interval bounds rule out its faults."""
    problem, prop, kind = checker.obligation.system.problem, checker.prop, checker.kind
    if kind not in SUPPORTED_KINDS or not (names := find_band_clips(problem)):
        return None
    if (reading_limit := find_reading_limit(checker.obligation)) is None:
        return None
    obligation = build_abstract_obligation(problem, prop, kind, names, reading_limit)
    return ClipAbstraction(checker, PlantChecker(obligation, prop, kind), names, reading_limit)


def try_abstraction(
    method: Callable[[PlantChecker, int, float], ReportStream],
    checker: PlantChecker,
    seed: int,
    deadline: float,
) -> ReportStream:
    """Run a brief `method` on the abstraction. Its time starts once that is built."""
    if time.monotonic() < deadline and (abstraction := create_abstraction(checker)):
        deadline = time.monotonic() + _BRIEF_TIMEOUT
        yield from abstraction.lift_reports(
            partial(method, abstraction.abstract_checker, seed, deadline)
        )
