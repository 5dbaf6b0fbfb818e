"""Random numbers in compiled code: SplitMix64 (Steele, Lea and Flood, 2014).

A stream's state is one uint64. Each episode has its own stream, so results do not depend on which
thread or process runs it.
"""

from typing import Any

import numpy as np

from progverify.jit.intrinsics import jit_function

_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def create_stream() -> Any:
    return np.zeros(1, np.uint64)


def to_uint64_seed(seed: int) -> Any:
    return np.uint64(seed % 2**64)


@jit_function
def _mix_bits(z: Any) -> Any:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@jit_function
def seed_stream(stream: Any, seed: Any, episode: int) -> None:
    stream[0] = _mix_bits(_mix_bits(seed + _GAMMA) + np.uint64(episode) * _GAMMA)


@jit_function
def sample_uniform(stream: Any) -> float:
    """Uniform in [0, 1)."""
    stream[0] += _GAMMA
    return float(np.int64(_mix_bits(stream[0]) >> np.uint64(11))) * 2.0**-53


@jit_function
def sample_index(stream: Any, count: int) -> int:
    return int(sample_uniform(stream) * count)


@jit_function
def sample_range(stream: Any, low: float, high: float, is_integer: float) -> float:
    fraction = sample_uniform(stream)
    if is_integer:
        return min(low + float(np.floor(fraction * (high - low + 1.0))), high)
    return min(max(low * (1.0 - fraction) + high * fraction, low), high)
