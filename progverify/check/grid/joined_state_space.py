"""An abstraction that joins states, for worlds with many objects at symbolic positions.

Without joins, each combination of short distances between the objects is a state of its own. Here
the states at one point of the policy are partitioned by the order of the positions that the world
has compared. Each class is one node, whose bounds are the hull of those of its states.
"""

from collections.abc import Hashable

from progverify.check.evidence import AbstractionProof
from progverify.check.grid.abstract_state_space import AbstractStateSpace
from progverify.check.grid.linear_constraints import (
    UNBOUNDED,
    LinearBounds,
    LinearCombination,
    get_difference,
    infer_bounds,
    widen_bounds,
)
from progverify.model.grid.obligations import GridObligation


class JoinedStateSpace(AbstractStateSpace):
    def __init__(self, obligation: GridObligation, abstraction: AbstractionProof) -> None:
        super().__init__(obligation, abstraction)
        # The combinations that some state so far has bounded.
        self._template: set[LinearCombination] = set()
        self._closure_cache: dict[Hashable, LinearBounds] = {}

    def get_partition(self, state: int) -> Hashable:
        """Classify each slot and difference by how it compares with the integers near 0."""
        radius = self.abstraction.partition_radius or 0
        signature = frozenset(
            (key, min(max(low, -radius - 1), radius + 1), max(min(high, radius + 1), -radius - 1))
            for key, (low, high) in self._close_bounds(state).items()
            if (low >= -radius or high <= radius) and get_difference(key)
        )
        return self.states[state][:-1], self.state_labels[state], signature

    def join_states(self, state: int, other_state: int) -> int:
        other_bounds = self._close_bounds(other_state)

        def join_bounds(bounds: LinearBounds) -> LinearBounds:
            hull = {}
            for key, (low, high) in bounds.items():
                other_low, other_high = other_bounds.get(key, UNBOUNDED)
                hull[key] = min(low, other_low), max(high, other_high)
            return hull

        bounds = self.get_state_bounds(state)
        if state != other_state and join_bounds(bounds) == bounds:
            return state
        hull = widen_bounds(
            join_bounds(self._close_bounds(state)), self.mutable_slots, self.abstraction.value_bound
        )
        world_state = *self.states[state][:-1], frozenset(hull.items())
        return self.intern_state(world_state, self.state_labels[state])

    def _close_bounds(self, state: int) -> LinearBounds:
        """Return the bounds that those of `state` imply for the combinations of the template."""
        bounds = self.states[state][-1]
        self._template.update(key for key, _ in bounds)
        cache_key = bounds, len(self._template)
        if cache_key not in self._closure_cache:
            self._closure_cache[cache_key] = infer_bounds(dict(bounds), self._template)
        return self._closure_cache[cache_key]
