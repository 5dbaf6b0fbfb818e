"""Portfolio scheduling: runs the proof methods for each goal, concurrently or sequentially.

Each environment family only lists its methods, as one `WorkerTask` per method.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from progverify.check.obligations import (
    WITNESS_KINDS,
    CheckedEvidence,
    Judgement,
    ObligationKind,
    ProofGoal,
    ProofRules,
    ReplayedRun,
    UndischargedGoal,
    decide_property,
)
from progverify.check.verdicts import Verdict
from progverify.floating_point import use_default_mode
from progverify.prove.diagnosis_text import format_diagnosis
from progverify.prove.findings import Advice, Diagnosis, Finding
from progverify.prove.reports import EvidenceReport, ProgressReport
from progverify.workers.process_group import ProcessGroup, WorkerExit, WorkerTask

MethodTask = WorkerTask[EvidenceReport | ProgressReport]
# The methods for each alternative of one proof goal.
TasksByKind = Mapping[ObligationKind, Sequence[MethodTask]]
# Once it is proved that no witness run exists, the property is very likely vacuous. The other
# alternatives then get this timeout in seconds, or the time elapsed so far if that is longer.
_VACUITY_TIMEOUT = 3.0


class FalsifierTask(MethodTask):
    """A task that can find a run but no proof. That it outlasts the timeout is no news."""

    @staticmethod
    def from_task(task: MethodTask) -> FalsifierTask:
        return FalsifierTask(**vars(task))


@dataclass(frozen=True, kw_only=True)
class DiagnosedGoal(UndischargedGoal):
    """`reason` is the text of `diagnosis`."""

    diagnosis: Diagnosis


@dataclass(frozen=True)
class Decision[Run: ReplayedRun]:
    judgement: Judgement[Run]
    # The method that found the proof of the property, or the run that refutes it.
    method: str
    # For an `unknown` that the judgement explains by the progress of the methods.
    diagnosis: Diagnosis | None = None

    def replace_diagnosis(self, diagnosis: Diagnosis) -> Decision[Run]:
        judgement = replace(self.judgement, explanation=format_diagnosis(diagnosis))
        return replace(self, judgement=judgement, diagnosis=diagnosis)


@use_default_mode()
def decide_with_search[Checker, Run: ReplayedRun](
    rules: ProofRules[Checker, Run],
    search: Callable[[ProofGoal[Checker]], EvidenceReport | UndischargedGoal],
) -> Decision[Run]:
    methods: list[str] = []
    diagnosis = None

    def discharge(goal: ProofGoal[Checker]) -> CheckedEvidence[Run] | UndischargedGoal:
        nonlocal diagnosis
        result = search(goal)
        if isinstance(result, DiagnosedGoal) and goal.vacuity_reason is None:
            diagnosis = result.diagnosis
        if isinstance(result, UndischargedGoal):
            return result
        methods.append(result.method)
        return result.checked

    judgement = decide_property(rules, discharge)
    if judgement.verdict is Verdict.UNKNOWN:
        return Decision(judgement, "none", diagnosis)
    is_counterexample = judgement.verdict is Verdict.REFUTED and judgement.trace is not None
    return Decision(judgement, methods[-1] if is_counterexample else methods[0])


class PortfolioScheduler(Protocol):
    def run_methods(
        self, tasks_by_kind: TasksByKind, description: str
    ) -> EvidenceReport | UndischargedGoal:
        """Return conclusive evidence for one alternative of the goal with `description`."""


class _AlternativeChecker(Protocol):
    @property
    def kind(self) -> ObligationKind: ...


def decide_with_tasks[Checker: _AlternativeChecker, Run: ReplayedRun](
    rules: ProofRules[Checker, Run],
    scheduler: PortfolioScheduler,
    build_tasks: Callable[[Checker], Sequence[MethodTask]],
) -> Decision[Run]:
    """Have `scheduler` run the methods that `build_tasks` lists for each checker of `rules`."""

    def search_evidence(goal: ProofGoal[Checker]) -> EvidenceReport | UndischargedGoal:
        tasks_by_kind = {checker.kind: build_tasks(checker) for checker in goal.checkers}
        return scheduler.run_methods(tasks_by_kind, goal.description)

    return decide_with_search(rules, search_evidence)


class SequentialScheduler:
    """Runs the methods in list order in this process, ignoring their delays and the clock.

    A method stops at its first evidence, even if that is provisional. Inconclusive evidence rules
    out its alternative, whose remaining methods are skipped.
    """

    def run_methods(
        self, tasks_by_kind: TasksByKind, description: str
    ) -> EvidenceReport | UndischargedGoal:
        for tasks in tasks_by_kind.values():
            reports = (report for task in tasks for report in task.function())
            evidence_report = next(
                (report for report in reports if isinstance(report, EvidenceReport)), None
            )
            if evidence_report is not None and evidence_report.checked.is_conclusive:
                return evidence_report
        return UndischargedGoal("no method settled it with this much effort")


class _ProgressLog:
    def __init__(self) -> None:
        # The latest message of each method and type.
        self.messages: dict[tuple[str, type], Finding | str] = {}
        self.worker_exits: list[WorkerExit] = []
        self.is_timed_out = False

    def build_diagnosis(self, side_goal: str | None, advice: tuple[Advice, ...]) -> Diagnosis:
        """Findings are worded for the property, so those about a `side_goal` are dropped."""
        messages = self.messages.items()
        findings = (message for _, message in messages if not isinstance(message, str))
        notes = ((method, note) for (method, _), note in messages if isinstance(note, str))
        return Diagnosis(
            self.is_timed_out,
            side_goal,
            () if side_goal else tuple(findings),
            tuple(sorted(notes)),
            tuple(self.worker_exits),
            advice,
        )


@dataclass(frozen=True)
class RacingScheduler:
    """Runs the methods concurrently in worker processes, until `deadline` by `time.monotonic`."""

    deadline: float
    core_count: int | None
    # For an undecided goal, apart from a longer timeout.
    advice: tuple[Advice, ...] = ()
    # After this many seconds no method has priority over another.
    priority_timeout: float = math.inf
    # Provisional evidence is returned if its minimization takes longer than this many seconds.
    minimization_timeout: float = math.inf

    def run_methods(
        self, tasks_by_kind: TasksByKind, description: str
    ) -> EvidenceReport | UndischargedGoal:
        start_time, deadline = time.monotonic(), self.deadline
        remaining = dict(tasks_by_kind)
        log = _ProgressLog()
        has_no_witness = False
        while True:
            report = self._race_once(remaining, deadline, log)
            if report is None:
                break
            if report.checked.is_conclusive:
                return report
            if report.checked.trace is None:
                has_no_witness = True
                timeout = max(_VACUITY_TIMEOUT, time.monotonic() - start_time)
                deadline = min(deadline, time.monotonic() + timeout)
        side_goal = None if ObligationKind.PROPERTY in tasks_by_kind else description
        diagnosis = log.build_diagnosis(side_goal, self.advice)
        return DiagnosedGoal(format_diagnosis(diagnosis), has_no_witness, diagnosis=diagnosis)

    def _race_once(
        self,
        remaining: dict[ObligationKind, Sequence[MethodTask]],
        deadline: float,
        log: _ProgressLog,
    ) -> EvidenceReport | None:
        """Return the first report that is conclusive or rules out a witness.

        Alternatives that are ruled out are removed from `remaining`.
        """
        tasks = [task for group in remaining.values() for task in group]
        provisional = None
        with ProcessGroup(
            tasks, deadline - time.monotonic(), self.core_count, self.priority_timeout
        ) as process_group:
            for report in process_group:
                if isinstance(report, WorkerExit):
                    log.worker_exits.append(report)
                elif isinstance(report, ProgressReport):
                    log.messages[report.method, type(report.message)] = report.message
                elif not report.checked.is_conclusive:
                    remaining.pop(report.checked.kind, None)
                    if report.checked.kind in WITNESS_KINDS or not remaining:
                        return report
                elif report.is_provisional and report.checked.kind is ObligationKind.PROPERTY:
                    provisional = report
                    process_group.deadline = min(
                        process_group.deadline, time.monotonic() + self.minimization_timeout
                    )
                else:
                    return report
            log.is_timed_out = not all(
                isinstance(task, FalsifierTask) for task in process_group.list_unfinished_tasks()
            )
        return provisional
