"""The POMP pipeline. It runs repeated passes, and keeps the best state machine."""

import itertools
import random
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from progverify.errors import InputError
from progverify.learn.global_state import limit_torch_threads
from progverify.learn.grid_task import GridTask
from progverify.learn.pomp.extraction import DaggerExtractor
from progverify.learn.pomp.modes import ModeSet, collect_modes
from progverify.learn.pomp.options import PompOptions
from progverify.learn.pomp.retrieval import ModeRetriever
from progverify.learn.pomp.selectors import Selector, evaluate_selector, to_selector
from progverify.learn.pomp.table_search import TransitionTableSearch, add_missing_modes
from progverify.syntax.machine_nodes import Machine
from progverify.synth.cegis import Search, StopReason
from progverify.synth.search import (
    SearchBudget,
    SearchResult,
    StageResults,
    SynthesisConfig,
    build_no_objective_error,
)
from progverify.transforms.reparse import reparse_policy
from progverify.typecheck.loading import Policy

# The effort of each warm-up pass, as a fraction of the effort of the next.
_WARMUP_EFFORT_RATIO = 0.2
# The factor by which the table search's budget is extended while nothing is proved.
_UNPROVED_BUDGET_FACTOR = 10


@dataclass(frozen=True)
class _PassResult:
    search: TransitionTableSearch
    stages: StageResults

    @property
    def sort_key(self) -> tuple[float, ...]:
        return self.search.compute_result_sort_key()


class PompSearch(Search):
    def __init__(self, config: SynthesisConfig, budget: SearchBudget) -> None:
        super().__init__(config, budget)
        self._seed_rng, self._passes = random.Random(config.seed), list[_PassResult]()
        self._options = options = config.get_options(PompOptions)
        # A file is read even if no stage uses it, so that a bad one is reported.
        _ = options.custom_decoder
        table, programs, selector = options.table, options.programs, options.selector
        if table and (programs or selector is not None):
            raise InputError(
                "a `table` has its own modes and transitions, and takes no `programs` or `selector`"
            )
        self._teacher = None if selector is None else to_selector(selector)
        policies = [table] if table else programs
        self._modes = collect_modes(policies, options.fuel) if policies else None
        if isinstance(self._teacher, Selector):
            self._modes = self._modes or self._teacher.modes
        elif self._teacher and not programs:
            raise InputError("a `selector` needs the `programs` that it chooses among")
        # The modes of the fallback result, until a machine has been extracted.
        self._provisional_modes = self._modes or self._create_retriever().modes
        task = self._create_task(self._provisional_modes)
        if not task.has_objective:
            raise build_no_objective_error(config.spec, "eventually solved")
        task.encode_policies(self._provisional_modes.policies)

    def create_context(self) -> AbstractContextManager[None]:
        return limit_torch_threads(1)

    def _create_retriever(self) -> ModeRetriever:
        config = self.config
        return ModeRetriever(
            config.spec, self._options, self._sample_seed(), config.core_count, self.budget
        )

    def _create_task(self, modes: ModeSet) -> GridTask:
        config = self.config
        return modes.create_task(
            config.spec, self._options.costs, self._sample_seed(), config.core_count, self.budget
        )

    def _sample_seed(self) -> int:
        return self._seed_rng.getrandbits(52)

    def iter_rounds(self) -> Iterator[StopReason | None]:
        options = self._options
        warmup_efforts = [
            _WARMUP_EFFORT_RATIO**exponent for exponent in range(options.warm_ups, 0, -1)
        ]
        for effort in itertools.chain(warmup_efforts, itertools.repeat(1.0, options.passes)):
            yield (yield from self._run_pass(effort))
        yield StopReason.PASS_LIMIT

    def _retrieve_modes(self, effort: float) -> Generator[None, None, ModeSet]:
        if self._modes:
            return self._modes
        retriever = self._create_retriever()
        for _ in retriever.iter_rounds(effort):
            self._provisional_modes = retriever.modes
            yield
        self._provisional_modes = retriever.modes
        return self._provisional_modes

    def _extract_machine(
        self, effort: float, stages: StageResults
    ) -> Generator[None, None, Machine]:
        config = self.config
        modes = yield from self._retrieve_modes(effort)
        task, evaluation_task = self._create_task(modes), self._create_task(modes)
        stages["modes"] = modes.build_uniform_machine()
        selector = self._teacher
        if selector is None:
            selector = Selector(task, modes, self._options, self._sample_seed())
            yield from selector.iter_updates(effort)
        stages["selector"] = yield from evaluate_selector(
            selector, evaluation_task, modes, self._sample_seed()
        )
        extractor = DaggerExtractor(
            config.spec, task, modes, selector, self._options, self._sample_seed()
        )
        yield from extractor.iter_rounds()
        return extractor.machine

    def _run_pass(self, effort: float) -> Generator[None, None, StopReason | None]:
        """Returns a stop reason if further passes cannot improve the result."""
        options, stages = self._options, StageResults()
        table = (
            options.table.tree
            if options.table
            else (yield from self._extract_machine(effort, stages))
        )
        stages["extracted"] = table = reparse_policy(table).tree
        assert isinstance(table, Machine)
        initial_policy = Policy("<extracted>", add_missing_modes(table, self._provisional_modes))
        search = TransitionTableSearch(
            replace(self.config, initial_policy=initial_policy), self.budget, self._sample_seed()
        )
        self._passes = [
            *sorted(self._passes, key=lambda result: result.sort_key)[:1],
            _PassResult(search, stages),
        ]
        initial_count = self.budget.candidate_count
        max_candidates = effort * options.improving
        if options.improving:
            for reason in search.iter_rounds():
                if reason:
                    return reason
                needs_proof = search.has_properties and not search.incumbent
                budget_factor = _UNPROVED_BUDGET_FACTOR if needs_proof else 1
                if self.budget.candidate_count - initial_count >= max_candidates * budget_factor:
                    break
                yield
        search.add_initial_candidate()
        search.verify_best()
        is_fixed = options.table and not options.improving
        return search.get_stop_reason() or (StopReason.EMPTY_SEARCH_SPACE if is_fixed else None)

    def verify_best(self) -> None:
        if self._passes:
            self._passes[-1].search.verify_best()

    def get_result(self) -> SearchResult:
        if not self._passes:
            return SearchResult(
                reparse_policy(self._provisional_modes.build_uniform_machine()).tree
            )
        best_pass = min(self._passes, key=lambda result: result.sort_key)
        return replace(best_pass.search.get_result(), stages=best_pass.stages)

    def get_best_returns(self) -> tuple[float | None, float | None]:
        return (
            min(self._passes, key=lambda result: result.sort_key).search.get_best_returns()
            if self._passes
            else (None, None)
        )
