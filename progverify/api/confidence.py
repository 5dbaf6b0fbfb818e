"""Validates a confidence level, and computes the confidence intervals of a `Score`."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

from progverify.errors import InputError
from progverify.runner.confidence import compute_approximate_interval, compute_rate_interval
from progverify.syntax.typed import Choice, PlantProblem
from progverify.syntax.typed_world import (
    Choose,
    ChooseCells,
    Conditional,
    GridProblem,
    GridStatement,
    Loop,
    TransitionTable,
)

_INTERVAL_NAMES = {"solved_rate": "solved_interval", "crash_rate": "crash_interval"}


def validate_confidence(confidence: object) -> float:
    if not (isinstance(confidence, Real) and 0.5 <= float(confidence) < 1):
        message = f"confidence must be at least 0.5 and less than 1, not {confidence!r}"
        raise InputError(message, hint="write 0.999 for 99.9%")
    return float(confidence)


def _has_choice(statements: Iterable[GridStatement]) -> bool:
    return any(
        isinstance(statement, Choose | ChooseCells)
        or (isinstance(statement, Loop) and _has_choice(statement.body))
        or (
            isinstance(statement, Conditional)
            and any(_has_choice(body) for _, body in statement.arms)
        )
        for statement in statements
    )


def _has_range(declarations: Iterable[object]) -> bool:
    return any(
        isinstance(choice, Choice) and (choice.high is None or choice.low != choice.high)
        for choice in declarations
    )


def _is_random(problem: PlantProblem | GridProblem) -> bool:
    if isinstance(problem, PlantProblem):
        return problem.simulator is not None or _has_range((*problem.start, *problem.inputs))
    world, policy = problem.world, problem.policy
    transitions = policy.transitions if isinstance(policy, TransitionTable) else ()
    return (
        _has_range(world.params)
        or any(map(_has_choice, (world.start, world.before, world.after, *world.actions.values())))
        or any(len(transition.targets) > 1 for transition in transitions)
    )


def build_interval_fields(
    problem: PlantProblem | GridProblem,
    fields: dict[str, Any],
    extreme_returns: tuple[float, float],
    sample_size: float,
    confidence: float,
) -> dict[str, Any]:
    """Return the intervals for the mean return and the rates in `fields`, those of a `Score`."""
    is_random = _is_random(problem)
    intervals: dict[str, Any] = {
        interval_name: compute_rate_interval(sample_size, rate, confidence)
        if is_random
        else (rate, rate)
        for name, interval_name in _INTERVAL_NAMES.items()
        if (rate := fields.get(name)) is not None
    }
    mean, deviation = fields["mean_return"], fields["std_return"]
    has_reward = isinstance(problem, GridProblem) or problem.reward or problem.simulator
    if math.isfinite(mean + deviation) and not (is_random and has_reward):
        intervals["return_interval"] = mean, mean
    elif math.isfinite(mean + deviation) and sample_size >= 2:
        intervals["return_interval"] = compute_approximate_interval(
            sample_size, mean, deviation, extreme_returns, confidence
        )
    return intervals | {"confidence": confidence}
