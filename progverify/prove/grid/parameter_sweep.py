"""Falsification by parameter sweep: searches for the smallest params with a failing run."""

import itertools
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from progverify.check.errors import EvidenceRejectedError
from progverify.check.grid.checker import CheckedGridEvidence, GridChecker
from progverify.model.monitor import compile_monitor
from progverify.prove.grid.falsification import GridSampler, minimize_chosen_cells
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream
from progverify.reference.grid.params import GridTooLargeError, build_valuation, iter_param_choices
from progverify.syntax.nodes import TemporalOperator
from progverify.syntax.typed import Property
from progverify.syntax.typed_logic import TRUE
from progverify.syntax.typed_world import GridProblem
from progverify.workers.process_group import lower_priority

METHOD_NAME = "search of small worlds"
ParamValues = dict[str, int]

# Most incorrect programs fail at the smallest sizes, or else only at a much larger one.
_INITIAL_SETTING_COUNT, _STRIDES = 9, (3, 6, 11, 17, 24, 34)
_EXHAUSTIVE_STATE_LIMIT, _SAMPLED_STATE_LIMIT = 50_000, 200_000
_SHRINK_TIMEOUT = 2.0


def search_grid_fault(problem: GridProblem, prop: Property) -> None:
    """Raise `InputError` if, in one of the smallest worlds, an action of some run has a fault.

    One witness run proves a `reachable` property, so its proof would miss a fault in any other run
    or later step.
    """
    if not compile_monitor(prop).is_negated:
        return
    checker = GridChecker(
        problem, replace(prop, operator=TemporalOperator.ALWAYS, hold=TRUE, goal=None)
    )
    if checker.obligation.has_fallible_action:
        with suppress(EvidenceRejectedError, GridTooLargeError):
            for params in itertools.islice(
                iter_param_choices(problem.world), _INITIAL_SETTING_COUNT
            ):
                checker.find_counterexample(params, _EXHAUSTIVE_STATE_LIMIT)


class ParameterSweep:
    def __init__(self, checker: GridChecker, seed: int) -> None:
        self.checker, self.sampler = checker, GridSampler(checker, random.Random(seed))
        self.free_params = checker.obligation.free_params
        self.world = checker.obligation.problem.world
        # The param values for which exhaustive search found no failing run.
        self.verified_settings: set[tuple[int, ...]] = set()

    def iter_reports(self) -> ReportStream:
        for attempt_count, (params, effort) in enumerate(self._iter_settings(), 1):
            if evidence := self._find_counterexample(params, effort):
                yield EvidenceReport(METHOD_NAME, evidence, is_provisional=True)
                yield EvidenceReport(
                    METHOD_NAME,
                    minimize_chosen_cells(self.checker, self._minimize_params(evidence)),
                )
                return
            yield ProgressReport(
                METHOD_NAME,
                f"no failure in {attempt_count:,} attempts, "
                f"{len(self.verified_settings):,} of them exhaustive",
            )

    def _iter_settings(self) -> Iterator[tuple[ParamValues, int]]:
        """Yield (params, effort) pairs. An effort of 0 only samples a few grids."""
        initial_settings = list(
            itertools.islice(iter_param_choices(self.world), _INITIAL_SETTING_COUNT)
        )
        yield from ((params, 1) for params in initial_settings)
        # Increase all params together, and then each one alone.
        param_groups = [self.free_params] if self.free_params else []
        if len(self.free_params) > 1:
            param_groups += [[param] for param in self.free_params]
        for group in param_groups:
            for stride in _STRIDES:
                values = {
                    param.symbol.name: int(param.low) + (stride if param in group else 0)
                    for param in self.free_params
                }
                yield values, 0
        lower_priority()
        for effort in itertools.count(2):
            settings = list(itertools.islice(iter_param_choices(self.world), 4 * effort**3))
            if (
                all(tuple(params.values()) in self.verified_settings for params in settings)
                and len(settings) < 4 * effort**3
            ):
                return
            yield from ((params, effort) for params in settings)

    def _find_counterexample(self, params: ParamValues, effort: int) -> CheckedGridEvidence | None:
        try:
            if (
                tuple(params.values()) in self.verified_settings
                or build_valuation(self.world, params) is None
            ):
                return None
        except GridTooLargeError:
            return None
        max_states = _SAMPLED_STATE_LIMIT * max(effort, 1) ** 2
        evidence = self.sampler.sample_counterexample(params, 3 + 12 * effort, max_states)
        if effort and not (
            evidence and evidence.trace and not evidence.trace.has_probabilistic_loop
        ):
            try:
                evidence = (
                    self.checker.find_counterexample(params, _EXHAUSTIVE_STATE_LIMIT * effort**2)
                    or evidence
                )
                if not evidence:
                    self.verified_settings.add(tuple(params.values()))
            except EvidenceRejectedError:
                pass
        return evidence

    def _minimize_params(self, evidence: CheckedGridEvidence) -> CheckedGridEvidence:
        """Decrease one param at a time, as long as some run still fails."""
        deadline = time.monotonic() + _SHRINK_TIMEOUT
        was_reduced = True
        while was_reduced:
            was_reduced = False
            for param in self.free_params:
                assert evidence.trace
                params, name = dict(evidence.trace.choices.params), param.symbol.name
                for value in range(int(param.low), params[name]):
                    if time.monotonic() > deadline:
                        return evidence
                    if reduced_evidence := self._find_counterexample(params | {name: value}, 0):
                        evidence, was_reduced = reduced_evidence, True
                        break
        return evidence
