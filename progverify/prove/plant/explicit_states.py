"""Explicit-state model checking of a plant, and when it is worth trying."""

from enum import Enum, auto
from functools import lru_cache

from progverify.check.errors import EvidenceRejectedError
from progverify.check.plant.checker import PlantChecker
from progverify.model.plant.finite import NotFiniteError
from progverify.model.plant.finite.choices import count_combinations, is_continuous
from progverify.model.plant.finite.obligations import list_obligation_roots
from progverify.model.plant.finite.system import FiniteSystem, Sampling
from progverify.model.plant.finite.value_sets import get_choice
from progverify.model.plant.obligations import PlantObligation
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream
from progverify.workers.memory import divide_memory_budget

METHOD_NAME = "listing"
# A brief attempt executes about this many instructions at most, which takes a tenth of a second.
_BRIEF_INSTRUCTIONS, _BRIEF_STATES = 30_000_000, 20_000
# Real states that take more values than this seldom have finitely many.
_MAX_REAL_STATES = 250_000
# The memory of a process with numba loaded, and of a state with as many edges as the engine allows.
_BASE_BYTES, _BYTES_PER_STATE = 300 * 2**20, 200


class Finiteness(Enum):
    """What is known about an obligation's state space before it is explored."""

    # Some choice has infinitely many alternatives.
    INFINITE = auto()
    # The choices are finite, but the states are real numbers.
    POSSIBLE = auto()
    # The states are discrete too.
    LIKELY = auto()


@lru_cache(maxsize=4)
def estimate_finiteness(obligation: PlantObligation) -> Finiteness:
    """This does not load numba, and dismisses most real-valued plants without any analysis."""
    system = obligation.system
    real_choices = [
        term
        for term in obligation.cone_of_influence
        if (choice := get_choice(system, term)) and is_continuous(choice)
    ]
    if obligation.is_invariant and obligation.is_open_loop:
        # A solver nearly always decides it first.
        return Finiteness.INFINITE if real_choices else Finiteness.POSSIBLE
    if any(
        term in system.registers and system.get_next_term(term) is not term for term in real_choices
    ):
        return Finiteness.INFINITE
    try:
        finite = FiniteSystem(obligation.analysis, list_obligation_roots(obligation), Sampling.NONE)
    except NotFiniteError:
        return Finiteness.INFINITE
    return Finiteness.LIKELY if finite.is_discrete else Finiteness.POSSIBLE


def try_listing(checker: PlantChecker) -> ReportStream:
    """Explore as many states as take about as long as starting workers would."""
    if estimate_finiteness(checker.obligation) is not Finiteness.LIKELY:
        return
    try:
        plant = checker.explicit_checker.plant
        instruction_count = len(plant.model.program.code)
        if count_combinations(plant.system.start_choices.values()) > _BRIEF_STATES:
            return
        step_cost = instruction_count * count_combinations(plant.system.inputs.values())
        if max_states := min(_BRIEF_STATES, _BRIEF_INSTRUCTIONS // step_cost):
            yield EvidenceReport(METHOD_NAME, checker.check_explicit_states(max_states))
    except EvidenceRejectedError:
        return


def prove_by_listing(checker: PlantChecker, seed: int) -> ReportStream:
    """Explore as many states as fit in this worker's memory."""
    max_states = (divide_memory_budget(1) - _BASE_BYTES) // _BYTES_PER_STATE
    if estimate_finiteness(checker.obligation) is not Finiteness.LIKELY:
        max_states = min(max_states, _MAX_REAL_STATES)
    yield ProgressReport(METHOD_NAME, "the states were still being enumerated")
    try:
        yield EvidenceReport(METHOD_NAME, checker.check_explicit_states(max_states))
    except EvidenceRejectedError as rejection:
        yield ProgressReport(METHOD_NAME, str(rejection))
