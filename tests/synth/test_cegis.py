"""The CEGIS loop, with a scripted proposer and a scripted verifier."""

import itertools
import math
from types import SimpleNamespace
from typing import NamedTuple

from progverify import parse_spec
from progverify.check.verdicts import Verdict
from progverify.synth.cegis import CegisSearch, StopReason
from progverify.synth.options import TargetOptions
from progverify.synth.search import SearchBudget, SynthesisConfig

PROVED, REFUTED, UNKNOWN = Verdict.PROVED, Verdict.REFUTED, Verdict.UNKNOWN


class Candidate(NamedTuple):
    mean_return: float
    verdict: Verdict


class ScriptedSearch(CegisSearch):
    """Proposes one candidate in each round, and verifies 3 rounds after a proof."""

    _MAX_QUEUE_LENGTH, has_properties = 1, True

    def __init__(self, candidates, target=math.inf):
        config = SynthesisConfig(parse_spec("action u"), ".ctl", 0, 1, TargetOptions(target=target))
        super().__init__(config, SearchBudget(math.inf))
        self.candidates, self.verification_rounds, self.unknown_candidates = candidates, [], []

    def get_result(self):
        raise NotImplementedError

    def _get_best_candidate(self):
        return self.best_candidates[0] if self.best_candidates else self.incumbent

    _get_baseline = _get_best_candidate

    def _get_key(self, candidate):
        return candidate

    def _compute_sort_key(self, candidate):
        return (-candidate.mean_return,)

    def _passes_suite(self, candidate):
        return True

    def _is_better(self, candidate, incumbent):
        return candidate.mean_return > incumbent.mean_return

    def _is_contender(self, candidate):
        return True

    def _add_counterexample(self, property_index, trace):
        return property_index, trace

    def _propose_candidates(self, baseline):
        proposed = self.candidates[self._round_count - 1 : self._round_count]
        self._enqueue_candidates(proposed)
        return bool(proposed)

    def _check_convergence(self, incumbent, stalled_rounds):
        return StopReason.RETURN_CONVERGED if stalled_rounds >= 3 else None

    def _verify_start(self):
        return False

    def _should_verify_early(self):
        return bool(self.best_candidates) and self._reaches_target(self.best_candidates[0])

    def _verify_contenders(self, contenders):
        (candidate,) = contenders
        self.verification_rounds.append(self._round_count)
        self._mark_verified(candidate)
        judgement = SimpleNamespace(verdict=candidate.verdict, trace="trace")
        return self._record_decisions(candidate, {"p": (SimpleNamespace(judgement=judgement), 0)})

    def _handle_unknown(self, candidate):
        self.unknown_candidates.append(candidate)

    def _schedule_verification(self, verdict):
        return self._round_count + 3 if verdict is PROVED else None


def run_until_stopped(search):
    return next(filter(None, itertools.islice(search.iter_rounds(), 20)), None)


def test_only_a_better_proved_candidate_becomes_the_incumbent():
    candidates = [(9, REFUTED), (8, UNKNOWN), (2, PROVED), (1, PROVED)]
    search = ScriptedSearch([Candidate(*fields) for fields in candidates])
    assert run_until_stopped(search) is StopReason.RETURN_CONVERGED
    assert search.incumbent == (2, PROVED)
    assert search.counterexamples == [(0, "trace")]
    assert search.unknown_candidates == [(8, UNKNOWN)]
    assert search.verification_rounds == [1, 2, 3, 6]


def test_candidate_that_reaches_the_target_is_verified_before_it_is_due():
    search = ScriptedSearch([Candidate(1, PROVED), Candidate(5, PROVED)], target=5)
    assert run_until_stopped(search) is StopReason.TARGET_REACHED
    assert search.verification_rounds == [1, 2]


def test_refuted_candidate_is_verified_once_and_does_not_stop_the_search():
    search = ScriptedSearch([Candidate(5, REFUTED)] * 3, target=5)
    assert run_until_stopped(search) is None
    assert (search.incumbent, search.verification_rounds) == (None, [1])
