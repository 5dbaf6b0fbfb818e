"""The values of a grid world's free params that `run` samples."""

import math

from progverify.model.sampling_ranges import compute_sampling_bounds
from progverify.syntax.typed import Choice
from progverify.syntax.typed_world import GridWorld


def compute_param_ranges(world: GridWorld) -> dict[str, range]:
    return {
        param.symbol.name: range(int(low), int(high) + 1)
        for param in world.params
        if isinstance(param, Choice)
        for low, high in [compute_sampling_bounds(param)]
    }


def count_param_combinations(world: GridWorld) -> int:
    """The size of the product of the sampled ranges, whether or not the assumptions hold."""
    return math.prod(map(len, compute_param_ranges(world).values()))
