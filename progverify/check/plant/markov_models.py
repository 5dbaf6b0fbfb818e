"""A policy in a finite plant as a Markov chain."""

from collections.abc import Iterator

from flint import fmpq

from progverify.check.explicit.exploration import ExplicitModel
from progverify.check.plant.explicit_models import FinitePlant
from progverify.model.plant.finite.obligations import build_episode_property
from progverify.model.plant.finite.system import Sampling
from progverify.model.plant.lowering import lower_exact
from progverify.model.plant.obligations import ObligationBuilder
from progverify.syntax.events import select_event
from progverify.syntax.typed import PlantProblem, Property


def _build_model(
    problem: PlantProblem, event: Property, has_rewards: bool, counts_duration: bool
) -> ExplicitModel:
    builder = ObligationBuilder(lower_exact(select_event(problem, event)))
    obligation = builder.build_obligation(event)
    return FinitePlant(obligation, Sampling.ALL, has_rewards, counts_duration).model


def iter_event_models(
    problem: PlantProblem, event: Property, counts_duration: bool = False
) -> Iterator[tuple[fmpq, ExplicitModel]]:
    """Yield the one model, with probability 1. If `counts_duration`, the state counts the steps."""
    yield fmpq(1), _build_model(problem, event, False, counts_duration)


def iter_return_models(
    problem: PlantProblem, counts_duration: bool = False
) -> Iterator[tuple[fmpq, ExplicitModel]]:
    """Like `iter_event_models`, for the rewards up to the horizon."""
    yield fmpq(1), _build_model(problem, build_episode_property(problem), True, counts_duration)
