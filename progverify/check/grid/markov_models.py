"""A policy in a grid world as Markov chains, one for each valuation of the params."""

import itertools
from collections.abc import Iterator

from flint import fmpq

from progverify.check.errors import EvidenceRejectedError
from progverify.check.explicit.exploration import ExplicitModel
from progverify.check.explicit.graph import RunCondition
from progverify.check.grid.explicit_models import build_run_condition, remove_step_bound
from progverify.check.grid.policy_compiler import Measure, PolicyCompiler
from progverify.model.grid.obligations import GridObligation
from progverify.model.grid.param_ranges import compute_param_ranges, count_param_combinations
from progverify.reference.grid import params
from progverify.syntax.typed import Property
from progverify.syntax.typed_world import GridProblem, GridWorld

_MAX_VALUATIONS = 100_000


def list_sampled_valuations(world: GridWorld) -> list[params.ParamValuation]:
    """The valuations that `run` samples, each with the same probability."""
    if world.scripted_outcomes:
        raise EvidenceRejectedError("`draws` fixes the first outcomes of each episode")
    params.list_first_valuations(world, 1)
    if count_param_combinations(world) > _MAX_VALUATIONS:
        raise EvidenceRejectedError(f"the params have more than {_MAX_VALUATIONS:,} valuations")
    ranges = compute_param_ranges(world)
    candidates = (
        params.build_valuation(world, dict(zip(ranges, row, strict=True)))
        for row in itertools.product(*ranges.values())
    )
    if valuations := [valuation for valuation in candidates if valuation is not None]:
        return valuations
    raise EvidenceRejectedError("no params that `run` samples meet the assumptions")


def iter_event_models(
    problem: GridProblem, event: Property, counts_duration: bool = False
) -> Iterator[tuple[fmpq, ExplicitModel]]:
    """Yield each model with its probability. If `counts_duration`, the state counts the steps."""
    valuations = list_sampled_valuations(problem.world)
    obligation = GridObligation(problem, event if counts_duration else remove_step_bound(event))
    policy = PolicyCompiler(obligation).compile_policy()
    for valuation in valuations:
        condition = build_run_condition(event, obligation, valuation)
        yield fmpq(1, len(valuations)), policy.build_model(valuation, condition)


def iter_return_models(
    problem: GridProblem, counts_duration: bool = False
) -> Iterator[tuple[fmpq, ExplicitModel]]:
    """Like `iter_event_models`, for rewards. A duration is a number of calls."""
    valuations = list_sampled_valuations(problem.world)
    measure = Measure.RETURN_WITH_CALL_COUNT if counts_duration else Measure.RETURN
    obligation = GridObligation(problem, None, keeps_rewards=True)
    policy = PolicyCompiler(obligation, measure).compile_policy()
    for valuation in valuations:
        budget = None if counts_duration else params.get_call_budget(problem.world, valuation)
        yield fmpq(1, len(valuations)), policy.build_model(valuation, RunCondition(budget))
