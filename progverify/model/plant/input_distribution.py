"""The inputs that a plant's assumptions constrain, and whether a run samples them uniformly."""

import math

from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.syntax.nodes import REAL
from progverify.syntax.typed import Choice, PlantProblem
from progverify.typecheck.expression_limits import iter_reads

# One step may evaluate the assumptions twice this many times, which takes about a millisecond.
MAX_INPUT_COMBINATIONS = 2**16


def list_constrained_inputs(problem: PlantProblem) -> list[Choice]:
    """Return the inputs that some `assume` reads. The others are sampled independently."""
    symbols = {read.symbol for condition in problem.assumptions for read in iter_reads(condition)}
    return [choice for choice in problem.inputs if choice.symbol in symbols]


def count_input_combinations(problem: PlantProblem) -> int | None:
    """Count the joint values of the constrained inputs, or return None if there are too many.

    Unless this is None, a run samples them exactly uniformly from those that are allowed.
    """
    count = math.prod(map(_count_values, list_constrained_inputs(problem)))
    return int(count) if count <= MAX_INPUT_COMBINATIONS else None


def _count_values(choice: Choice) -> float:
    low, high = compute_sampling_bounds(choice)
    if choice.distribution or (choice.symbol.type == REAL and low < high):
        return math.inf
    return high - low + 1
