"""What the samplers of both families report about each run."""

from typing import Protocol

from progverify.domains.intervals import Array

# The outcome of a run. It is UNDECIDED if the sampler cut it off, or could not continue it. With
# no event, an episode that ends normally is SATISFIED.
SATISFIED, VIOLATED, FAULTED, UNDECIDED = range(4)
# The columns of a run's results. A length counts steps in a plant, and calls in a grid world.
OUTCOME, LENGTH, RETURN = range(3)


class RunSampler(Protocol):
    """Runs are independent, and each is determined by the seed and its index."""

    # A `max_length` that is likely to decide most runs.
    initial_max_length: int

    def sample_runs(
        self, seed: int, first_run: int, run_count: int, max_length: int, stop_flag: Array
    ) -> Array:
        """Return a row of results for each run. They are invalid if `stop_flag` was set."""

    def record_choices(self, seed: int, run_index: int, max_length: int) -> object:
        """Return the choices of one run, as evidence that a checker can replay."""
