"""Explicit-state and abstract model checking of grid worlds, as used by both portfolios."""

from collections.abc import Iterator

from progverify.check.errors import EvidenceRejectedError
from progverify.check.evidence import AbstractionProof, ExplicitStateProof
from progverify.check.grid.checker import GridChecker
from progverify.model.grid.obligations import GridObligation
from progverify.prove.grid.step_bounds import prove_step_bounds
from progverify.prove.reports import EvidenceReport, ProgressReport, ReportStream

# The `value_bound`, `window_radius` and `edge_distance` of successively finer abstractions.
_ABSTRACTION_LEVELS = (
    (4, 1, 2),
    (6, 2, 2),
    (9, 4, 3),
    (14, 6, 4),
    (24, 10, 6),
    (128, 1, 2),
    (48, 20, 12),
)
# These have far fewer states where several objects have symbolic positions, so they come first.
JOINED_ABSTRACTIONS = (
    AbstractionProof(4, 1, 2, partition_radius=0),
    AbstractionProof(4, 1, 2, partition_radius=1),
)


def has_fixed_size(obligation: GridObligation) -> bool:
    return all(size.operator == "const" for size in obligation.extent)


def has_finite_params(obligation: GridObligation) -> bool:
    return all(param.high is not None for param in obligation.free_params)


def iter_abstractions(obligation: GridObligation) -> Iterator[AbstractionProof]:
    """Yield the abstractions that apply to `obligation`, the cheapest first."""
    is_fixed_size = has_fixed_size(obligation)
    if is_fixed_size and not obligation.generator.scatter_sites:
        yield from (
            AbstractionProof(value_bound, concrete_grids=True)
            for value_bound in (1, 4, 16, 64, 512)
        )
    elif is_fixed_size or not obligation.unbounded_slots:
        windowed = [
            AbstractionProof(1 + window_radius, window_radius, forgets_cells=True)
            for window_radius in (1, 2, 4)
        ]
        unwindowed = [
            AbstractionProof(value_bound)
            for value_bound in ((1, 8, 64) if obligation.unbounded_slots else (1,))
        ]
        yield from unwindowed + windowed if obligation.monitor.must_stop else windowed + unwindowed
    else:
        yield from JOINED_ABSTRACTIONS
        yield from (AbstractionProof(*level) for level in _ABSTRACTION_LEVELS)


def check_explicit_states(checker: GridChecker, max_states: int) -> ReportStream:
    """Explicit-state model checking of every world, with at most `max_states` in one graph."""
    yield ProgressReport("listing", "the worlds were still being enumerated")
    try:
        yield EvidenceReport("listing", checker.check_proof(ExplicitStateProof(), max_states))
    except EvidenceRejectedError as rejection:
        yield ProgressReport("listing", str(rejection))


def check_abstraction(
    checker: GridChecker, abstraction: AbstractionProof, max_states: int
) -> ReportStream:
    """Model checking of one `abstraction`, with at most `max_states` abstract states."""
    try:
        yield EvidenceReport("abstraction", checker.check_proof(abstraction, max_states))
    except EvidenceRejectedError as rejection:
        yield ProgressReport(
            "abstraction", f"with a value bound of {abstraction.value_bound}, {rejection}"
        )
        yield from prove_step_bounds(checker, abstraction, max_states)
