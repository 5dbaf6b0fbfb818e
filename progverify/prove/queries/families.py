"""For each kind of query, a family of properties that get weaker as one number, the bound, grows.

`minimum` and `largest` negate their quantity, so that a proof always gives an upper bound and a
counterexample a lower one.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from progverify.check.evidence import PlantChoices
from progverify.check.verdicts import Verdict
from progverify.prove.queries.attempts import (
    Attempt,
    BoundSpecialist,
    Claim,
    decide_claim,
    derive_claim,
)
from progverify.prove.queries.brackets import Bracket, select_short_decimal
from progverify.syntax.expression_printer import format_expression
from progverify.syntax.limits import MAX_INTEGER
from progverify.syntax.nodes import INT, QueryKind
from progverify.syntax.typed import Choice, PlantProblem, Query
from progverify.syntax.typed_world import GridProblem
from progverify.typecheck.loading import Policy, Spec
from progverify.workers.process_group import ProcessGroup, WorkerExit, WorkerTask

# Of the remaining time, the fractions for searching for an extreme run, and for replaying it too.
_SEARCH_FRACTION, _REPLAY_FRACTION = 0.1, 0.5
# After this many counterexamples, the optimized runs are evidently far from the answer.
_MAX_OPTIMIZED_REFUTATIONS = 3
# Proving that a round number is the exact answer gets this multiple of the last proof's time.
_ROUND_BOUND_TIME_FACTOR = 1.5
# The seconds for which the method for linear loops runs alone, until it first fails. Those for
# saturated loops run alone until they have proved no bound up to twice the best run.
_LINEAR_BOUND_TIMEOUT = 0.75
# The fraction of the time in which the longest path of a finite model must be found.
_LONGEST_PATH_FRACTION = 0.2
# The same for a polynomial bound, whose proof takes about as long again.
_POLYNOMIAL_FRACTION = 0.5
# Once some run takes this many steps, it is checked that every run reaches the goal at all.
_LIVENESS_CHECK_STEPS = 64


@dataclass(frozen=True)
class QueryTask:
    """`query` is one of `problem`, the typed form of `spec` and `policy`."""

    spec: Spec
    policy: Policy | None
    problem: PlantProblem | GridProblem
    query: Query
    tolerance: float
    # By `time.monotonic`.
    deadline: float
    seed: int
    core_count: int | None

    @property
    def remaining_seconds(self) -> float:
        return max(self.deadline - time.monotonic(), 0.0)


class PropertyFamily(ABC):
    """Decides members of the family, and records in `bracket` what they show."""

    # The query's quantity is this times the bound.
    sign = 1

    def __init__(self, task: QueryTask, bracket: Bracket) -> None:
        self.task, self.bracket = task, bracket
        # The proof of `bracket.upper`, and the replayed run that shows `bracket.lower`.
        self.proof: Attempt | None = None
        self.witness: Any = None
        # A replayed run that shows that no bound holds.
        self.counterexample: Any = None
        # If set, `proof` shows this expression over unbounded params, and not `bracket.upper`.
        self.polynomial_bound: str | None = None
        # (timeout, bound, attempt)
        self._undecided_attempts: list[tuple[float, float, Attempt]] = []

    @abstractmethod
    def build_claim(self, bound: float) -> Claim: ...

    @abstractmethod
    def record_counterexample(self, bound: float, trace: Any, timeout: float) -> None:
        """Raise `bracket.lower`, given that `trace` refutes `bound`."""

    def initialize_bracket(self) -> None:  # noqa: B027
        """Do the work that precedes the first attempt."""

    def iter_preferred_bounds(self, is_first_pass: bool) -> Iterator[float]:
        """Yield the bounds to try, while they are open, before any that the bracket selects."""
        return iter(())

    def get_interval(self) -> tuple[float, float]:
        """The bounds on the query's own quantity."""
        low, high = self.bracket.lower, self.bracket.upper
        # Adding 0.0 turns -0.0 into 0.0.
        return (low + 0.0, high + 0.0) if self.sign > 0 else (0.0 - high, 0.0 - low)

    def try_bound(self, bound: float, timeout: float) -> None:
        timeout = min(timeout, self.task.remaining_seconds)
        attempt = self._decide_claim(self.build_claim(bound), timeout)
        judgement = attempt.decision.judgement
        if judgement.verdict is Verdict.PROVED:
            self.bracket.upper, self.proof = bound, attempt
        elif judgement.verdict is Verdict.REFUTED:
            self.record_counterexample(bound, judgement.trace, timeout)
        else:
            self.bracket.undecided.append(bound)
            self._undecided_attempts.append((timeout, bound, attempt))

    def select_undecided_attempt(self) -> Attempt | None:
        """Of the undecided attempts whose bounds are in the bracket, the one that had most time."""
        lower, upper = self.bracket.lower, self.bracket.upper
        items = [item for item in self._undecided_attempts if lower <= item[1] < upper]
        return max(items, key=lambda item: item[:2])[2] if items else None

    def _decide_claim(self, claim: Claim, timeout: float) -> Attempt:
        task = self.task
        return decide_claim(claim, min(timeout, task.remaining_seconds), task.seed, task.core_count)

    def _derive_claim(self, formula: str) -> Claim:
        task = self.task
        return derive_claim(task.spec, task.policy, self._claim_name, formula, task.query.syntax)

    @property
    def _claim_name(self) -> str:
        return f"{self.task.query.name}_{'upper' if self.sign > 0 else 'lower'}"

    def _format_number(self, value: float) -> str:
        is_integer = self.bracket.is_integer and abs(value) <= MAX_INTEGER and value.is_integer()
        return str(int(value)) if is_integer else repr(value + 0.0)


class ExtremumFamily(PropertyFamily):
    """`always E <= bound` for `maximum E`, and `always E >= -bound` for `minimum E`."""

    def __init__(self, task: QueryTask) -> None:
        super().__init__(task, Bracket(task.tolerance, task.query.operand.type == INT))
        self.sign = 1 if task.query.kind is QueryKind.MAXIMUM else -1
        self._refutation_count = 0
        self._uses_specialist = task.query.bound is None and BoundSpecialist.is_applicable(
            task.problem
        )
        self._is_saturated = False

    def build_claim(self, bound: float, is_strict: bool = False) -> Claim:
        query = self.task.query
        relation = ("<" if self.sign > 0 else ">") + ("" if is_strict else "=")
        quantity, limit = format_expression(query.syntax.operand), self.sign * bound
        horizon = "" if query.bound is None else f" for {query.bound} steps"
        return self._derive_claim(
            f"always ({quantity}) {relation} {self._format_number(limit)}{horizon}"
        )

    def initialize_bracket(self) -> None:
        if isinstance(self.task.problem, PlantProblem):
            self._search_extreme_run(None)
            self.bracket.is_lower_optimized = self.witness is not None
        if self._uses_specialist:
            self._is_saturated = BoundSpecialist(self.build_claim(0.0)).is_saturated

    def try_bound(self, bound: float, timeout: float) -> None:
        start_time, bracket = time.monotonic(), self.bracket
        super().try_bound(bound, timeout)
        if self.proof is None and bound > bracket.lower + max(abs(bracket.lower), bracket.scale):
            self._uses_specialist = False
        if bracket.upper != bound or bracket.is_integer or not bracket.is_within_tolerance:
            return
        # A run often reaches the exact answer if that is a limit or an initial value.
        round_bound = select_short_decimal(bracket.lower, bracket.upper)
        if round_bound <= bracket.lower + bracket.allowed_width / 50 < bracket.upper:
            super().try_bound(
                round_bound, _ROUND_BOUND_TIME_FACTOR * (time.monotonic() - start_time)
            )

    def _decide_claim(self, claim: Claim, timeout: float) -> Attempt:
        task, start_time = self.task, time.monotonic()
        if self._uses_specialist and self.bracket.is_lower_optimized:
            limit = min(_LINEAR_BOUND_TIMEOUT, timeout if self.proof else timeout / 4)
            attempt = BoundSpecialist(claim).decide_claim(
                timeout if self._is_saturated else limit, task.seed, task.core_count
            )
            if self._is_saturated or attempt.decision.judgement.verdict is Verdict.PROVED:
                return attempt
            self._uses_specialist = False
        return super()._decide_claim(claim, max(timeout - (time.monotonic() - start_time), 0.0))

    def iter_preferred_bounds(self, is_first_pass: bool) -> Iterator[float]:
        if not (is_first_pass and self.bracket.is_lower_optimized):
            return
        if self._is_saturated and self._uses_specialist and self.proof is None:
            # The tight bound may take long, and a looser one is worth having first.
            yield from filter(None, [self.bracket.select_bound()])
        elif not self.bracket.undecided:
            yield self.bracket.select_tight_bound()

    def record_counterexample(self, bound: float, trace: Any, timeout: float) -> None:
        self._record_run(bound + self.bracket.is_integer, trace)
        self._refutation_count += 1
        if isinstance(self.task.problem, PlantProblem) and not self.counterexample:
            self._search_extreme_run(trace.choices)
            self.bracket.is_lower_optimized = self._refutation_count < _MAX_OPTIMIZED_REFUTATIONS

    def _record_run(self, value: float, trace: Any) -> None:
        if trace.is_fault:
            self.counterexample = trace
        elif value > self.bracket.lower:
            self.bracket.lower, self.witness = value, trace

    def _search_extreme_run(self, origin: PlantChoices | None) -> None:
        from progverify.prove.queries.extreme_runs import ExtremeRunSearch

        task, bracket = self.task, self.bracket
        digit_count = min(max(6, 3 - math.floor(math.log10(task.tolerance))), 17)
        search = ExtremeRunSearch(
            partial(self.build_claim, is_strict=True),
            self.sign,
            17 if bracket.is_integer else digit_count,
            task.seed,
        )
        seconds = task.remaining_seconds
        worker = WorkerTask(partial(search.iter_runs, origin, _SEARCH_FRACTION * seconds))
        with ProcessGroup([worker], _REPLAY_FRACTION * seconds, task.core_count) as process_group:
            for run in process_group:
                if not isinstance(run, WorkerExit):
                    value = float(math.ceil(run.value)) if bracket.is_integer else run.value
                    self._record_run(value, run.trace)
                    bracket.scale = max(bracket.scale, run.scale)


class StepCountFamily(PropertyFamily):
    """`eventually P within bound steps` for `maximum steps until P`."""

    def __init__(self, task: QueryTask) -> None:
        super().__init__(task, Bracket(task.tolerance, True, lower=0.0))
        self._formula = f"eventually ({format_expression(task.query.syntax.operand)})"
        self._has_checked_liveness = False
        self._longest_path: int | None = None

    def initialize_bracket(self) -> None:
        problem = self.task.problem
        if isinstance(problem, GridProblem) and any(
            isinstance(param, Choice) and param.high is None for param in problem.world.params
        ):
            self._prove_polynomial_bound()
        else:
            from progverify.prove.queries.longest_runs import iter_step_counts

            self._longest_path = self._search_candidate(iter_step_counts, _LONGEST_PATH_FRACTION)

    def _search_candidate[Candidate](
        self, search: Callable[[Claim], Iterator[Candidate]], time_fraction: float
    ) -> Candidate | None:
        task = self.task
        worker = WorkerTask(partial(search, self._derive_claim(self._formula)))
        timeout = time_fraction * task.remaining_seconds
        with ProcessGroup([worker], timeout, task.core_count) as process_group:
            return next((item for item in process_group if not isinstance(item, WorkerExit)), None)

    def _prove_polynomial_bound(self) -> None:
        from progverify.prove.queries.step_polynomials import iter_step_polynomials

        bound = self._search_candidate(iter_step_polynomials, _POLYNOMIAL_FRACTION)
        if bound and bound.isdigit():
            self._longest_path = int(bound)
        elif bound:
            claim = self._derive_claim(f"{self._formula} within {bound} steps")
            attempt = self._decide_claim(claim, self.task.remaining_seconds)
            if attempt.decision.judgement.verdict is Verdict.PROVED:
                self.proof, self.polynomial_bound = attempt, bound

    def iter_preferred_bounds(self, is_first_pass: bool) -> Iterator[float]:
        if self._longest_path is not None:
            yield from map(float, (self._longest_path, self._longest_path - 1))

    def build_claim(self, bound: float) -> Claim:
        return self._derive_claim(f"{self._formula} within {int(bound)} steps")

    def record_counterexample(self, bound: float, trace: Any, timeout: float) -> None:
        if trace.is_fault or trace.loop is not None or len(trace.steps) <= bound:
            self.counterexample = trace
            return
        self.bracket.lower, self.witness = bound + 1, trace
        is_unbounded = bound >= _LIVENESS_CHECK_STEPS and self.proof is None
        if is_unbounded and not self._has_checked_liveness:
            self._has_checked_liveness = True
            attempt = self._decide_claim(self._derive_claim(self._formula), timeout)
            if attempt.decision.judgement.verdict is Verdict.REFUTED:
                self.counterexample = attempt.decision.judgement.trace
