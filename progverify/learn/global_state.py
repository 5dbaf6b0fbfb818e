"""Context managers that set process-wide torch and numpy state, and restore it on exit."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def limit_torch_threads(thread_count: int) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def seed_global_rngs(seed: int) -> Iterator[None]:
    """Seed the global generators, which torch's layer initializers and PPO use."""
    previous_state = np.random.get_state()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            np.random.set_state(previous_state)
