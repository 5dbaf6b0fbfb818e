"""The schedulers, with methods that yield fixed reports."""

import math
import signal

from progverify.check.obligations import CheckedEvidence, ObligationKind, UndischargedGoal
from progverify.prove.findings import Diagnosis, SafeSteps
from progverify.prove.reports import EvidenceReport, ProgressReport
from progverify.prove.scheduler import FalsifierTask, RacingScheduler, SequentialScheduler
from progverify.workers.process_group import WorkerTask

PROPERTY, TRIGGER_REACHABLE = ObligationKind.PROPERTY, ObligationKind.TRIGGER_REACHABLE
PROOF = CheckedEvidence(PROPERTY, "proof")


def build_task(*reports, delay=0.0):
    return WorkerTask(lambda: iter(reports), delay)


def run_in_sequence(tasks_by_kind):
    return SequentialScheduler().run_methods(tasks_by_kind, "the property")


def test_sequential_scheduler_with_delays_follows_list_order():
    tasks = [
        build_task(ProgressReport("first", "inconclusive")),
        build_task(EvidenceReport("second", PROOF), delay=3600.0),
        build_task(EvidenceReport("third", PROOF)),
    ]
    assert run_in_sequence({PROPERTY: tasks}).method == "second"


def test_sequential_scheduler_does_not_resume_method_after_provisional_evidence():
    provisional, final = (
        EvidenceReport("search", PROOF, is_provisional=True),
        EvidenceReport("search", PROOF),
    )
    reports = iter([provisional, final])
    assert run_in_sequence({PROPERTY: [WorkerTask(lambda: reports)]}) is provisional
    assert list(reports) == [final]


def test_sequential_scheduler_skips_to_next_alternative_after_inconclusive_evidence():
    inconclusive = EvidenceReport("first", CheckedEvidence(TRIGGER_REACHABLE, "proof"))
    tasks_by_kind = {
        TRIGGER_REACHABLE: [build_task(inconclusive), build_task(EvidenceReport("skipped", PROOF))],
        PROPERTY: [build_task(EvidenceReport("fallback", PROOF))],
    }
    assert run_in_sequence(tasks_by_kind).method == "fallback"


def test_sequential_scheduler_without_evidence_returns_undischarged():
    result = run_in_sequence({PROPERTY: [build_task(ProgressReport("first", "inconclusive"))]})
    assert isinstance(result, UndischargedGoal) and not result.is_disproved


def test_racing_scheduler_returns_provisional_evidence_if_minimization_never_ends():
    def search():
        yield EvidenceReport("search", PROOF, is_provisional=True)
        signal.pause()

    scheduler = RacingScheduler(math.inf, None, minimization_timeout=0.01)
    assert scheduler.run_methods({PROPERTY: [WorkerTask(search)]}, "the property").is_provisional


def test_racing_scheduler_reports_timeout_only_if_a_prover_is_unfinished():
    def diagnose(task_type):
        tasks = [task_type(lambda: iter(()), delay=3600.0)]
        return RacingScheduler(-math.inf, None).run_methods({PROPERTY: tasks}, "").diagnosis

    assert diagnose(WorkerTask) == Diagnosis(is_timed_out=True)
    assert diagnose(FalsifierTask) == Diagnosis(is_timed_out=False)


def test_racing_scheduler_keeps_latest_message_of_each_type():
    messages = SafeSteps(1), "started", SafeSteps(2), "gave up"
    task = build_task(*(ProgressReport("search", message) for message in messages))
    result = RacingScheduler(math.inf, None).run_methods({PROPERTY: [task]}, "the property")
    assert result.diagnosis == Diagnosis(False, None, (SafeSteps(2),), (("search", "gave up"),))
