"""Answers one query: schedules the attempts that narrow its interval within a timeout."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from progverify.floating_point import use_default_mode
from progverify.prove.queries.attempts import Attempt
from progverify.prove.queries.families import (
    ExtremumFamily,
    PropertyFamily,
    QueryTask,
    StepCountFamily,
)
from progverify.prove.queries.param_ranges import ParamRangeFamily
from progverify.syntax.nodes import QueryKind
from progverify.typecheck.dispatch import build_problem
from progverify.typecheck.loading import Policy, Spec

_FAMILIES: dict[QueryKind, Callable[[QueryTask], PropertyFamily]] = {
    QueryKind.MAXIMUM: ExtremumFamily,
    QueryKind.MINIMUM: ExtremumFamily,
    QueryKind.MAXIMUM_STEPS: StepCountFamily,
    QueryKind.LARGEST: ParamRangeFamily,
}
# Most proofs that succeed are quick, so in the first pass an attempt gets this fraction of the
# timeout, or the seconds below if they are more and at most a quarter of it.
_FIRST_PASS_FRACTION, _FIRST_PASS_SECONDS = 1 / 32, 1.0
# A bound that may finish the query at once gets this fraction of the remaining time instead.
_PREFERRED_FRACTION = 0.1
# In a later pass, an attempt gets this fraction of the remaining time.
_LATER_PASS_FRACTION = 0.4


@dataclass(frozen=True)
class QueryAnswer:
    """The answer is from `lower` to `upper`. An end that nothing shows is infinite."""

    lower: float
    upper: float
    is_integer: bool
    is_within_tolerance: bool
    # The proof of `upper`, or for `minimum` and `largest` of `lower`.
    proof: Attempt | None
    # The replayed run that shows the other end.
    witness: Any
    # A replayed run that shows that there is no answer: it has a fault, never reaches the goal, or
    # violates the property of `largest` at the start of the range.
    counterexample: Any
    # An attempt inside the interval that was neither proved nor refuted.
    undecided_attempt: Attempt | None
    is_timed_out: bool
    # If set, `upper` is infinite, and `proof` shows this expression over unbounded params instead.
    polynomial_bound: str | None = None


@use_default_mode()
def answer_query(
    spec: Spec,
    policy: Policy | None,
    name: str,
    timeout: float,
    tolerance: float = 0.01,
    seed: int = 0,
    core_count: int | None = None,
) -> QueryAnswer:
    """Narrow the query called `name` to the relative `tolerance`, for up to `timeout` seconds.

    It forks worker processes. For a plant, call `prove.plant.methods.load_engines` first, or each
    of them loads the compiled kernels again. Raises `InputError` if the spec is invalid or vacuous.
    """
    deadline, problem = time.monotonic() + timeout, build_problem(spec, policy)
    query = next(query for query in problem.queries if query.name == name)
    task = QueryTask(spec, policy, problem, query, tolerance, deadline, seed, core_count)
    family = _FAMILIES[query.kind](task)
    family.initialize_bracket()
    attempt_timeout = max(timeout * _FIRST_PASS_FRACTION, min(_FIRST_PASS_SECONDS, timeout / 4))
    if any(prop.syntax.is_lemma for prop in problem.properties):
        # Each attempt proves the lemmas again, in up to half of its time.
        attempt_timeout *= 2
    should_repeat = _run_pass(family, attempt_timeout, is_first_pass=True)
    while should_repeat and task.remaining_seconds:
        family.bracket.undecided.clear()
        attempt_timeout = max(task.remaining_seconds * _LATER_PASS_FRACTION, attempt_timeout)
        should_repeat = _run_pass(family, attempt_timeout, is_first_pass=False)
    return QueryAnswer(
        *family.get_interval(),
        family.bracket.is_integer,
        family.bracket.is_within_tolerance,
        family.proof,
        family.witness,
        family.counterexample,
        family.select_undecided_attempt(),
        not task.remaining_seconds,
        family.polynomial_bound,
    )


def _run_pass(family: PropertyFamily, attempt_timeout: float, is_first_pass: bool) -> bool:
    """Try bounds until none is left. Return whether longer attempts might narrow the interval."""
    bracket, has_timed_out = family.bracket, False
    while not (family.counterexample or family.polynomial_bound or bracket.is_finished):
        preferred_bounds = filter(bracket.is_open, family.iter_preferred_bounds(is_first_pass))
        bound, timeout = next(preferred_bounds, None), attempt_timeout
        if bound is None:
            bound = bracket.select_bound()
        elif is_first_pass:
            timeout = max(timeout, family.task.remaining_seconds * _PREFERRED_FRACTION)
        if bound is None or not family.task.remaining_seconds:
            return has_timed_out
        start_time = time.monotonic()
        family.try_bound(bound, timeout)
        has_timed_out |= time.monotonic() - start_time >= timeout
    return False
