"""Designs initial fallbacks: LQR gains with random weights, on an estimate of the state."""

import numpy as np

from progverify.domains.intervals import Array
from progverify.synth.plant.lqr import DISCOUNT, solve_lqr
from progverify.synth.shielding.errors import NoShieldError
from progverify.synth.shielding.open_loop import OpenLoopModel
from progverify.synth.shielding.template import Feature

_MAX_LAG = 4
# The ranges of the base-10 logarithms of the weights. With a small weight on the actions, the gains
# approach a sliding-mode design.
_CONSTRAINT_WEIGHT_RANGE, _STATE_WEIGHT_RANGE, _ACTION_WEIGHT_RANGE = (-1, 1), (-4, 0), (-3, 1)
# A slope or a gain below this fraction of the largest is noise from the finite differences.
_NEGLIGIBLE_FRACTION = 1e-5


class FeedbackDesigner:
    """`features` are the sensors, with as much of their history as reveals more of the state."""

    def __init__(self, open_loop: OpenLoopModel) -> None:
        self.open_loop, model = open_loop, open_loop.linear_model
        slopes = model.sensor_matrix
        norms = np.linalg.norm(slopes, axis=1)
        is_informative = norms > 1e-9 * (1 + abs(model.equilibrium_readings))
        if not is_informative.any():
            raise NoShieldError("no numeric sensor depends on the states that a fallback controls")
        names = np.array(open_loop.sensor_names)[is_informative].tolist()
        norms = norms[is_informative]
        # Block j has the sensors j steps after the oldest reading, with the actions ignored.
        blocks = [slopes[is_informative] / norms[:, None]]
        while len(blocks) <= _MAX_LAG:
            extended = [*blocks, blocks[-1] @ model.state_matrix]
            if _compute_rank(extended) == _compute_rank(blocks):
                break
            blocks = extended
        max_lag = len(blocks) - 1
        self.features = [Feature(name, lag) for lag in range(max_lag + 1) for name in names]
        differences = -np.diff(blocks[::-1], axis=0)
        feature_slopes = np.vstack([blocks[-1], *differences])
        advance = np.linalg.matrix_power(model.state_matrix, max_lag)
        self._estimator = advance @ np.linalg.pinv(feature_slopes, rtol=_NEGLIGIBLE_FRACTION)
        self._feature_norms = np.tile(norms, max_lag + 1)
        self.equilibrium_features = np.zeros(len(self.features))
        self.equilibrium_features[: len(names)] = model.equilibrium_readings[is_informative]

    def sample_gains(self, rng: np.random.Generator) -> Array | None:
        """A gain for each guarded action and feature. None if the plant is not stabilizable."""
        model, constraints = self.open_loop.linear_model, self.open_loop.constraint_slopes
        state_count, action_count = model.action_matrix.shape
        weights = 10 ** rng.uniform(*_CONSTRAINT_WEIGHT_RANGE, len(constraints))
        diagonal = np.concatenate(
            [
                10 ** rng.uniform(*_STATE_WEIGHT_RANGE, state_count),
                10 ** (rng.uniform(*_ACTION_WEIGHT_RANGE) + rng.uniform(-0.5, 0.5, action_count)),
            ]
        )
        cost = constraints.T @ (weights[:, None] * constraints) + np.diag(diagonal)
        try:
            (state_gains,), (spectral_radius,) = solve_lqr(model, cost[None])
        except np.linalg.LinAlgError:
            return None
        if spectral_radius * DISCOUNT >= 1:
            return None
        gains = state_gains @ self._estimator
        gains[abs(gains) <= _NEGLIGIBLE_FRACTION * abs(gains).max()] = 0.0
        return gains * model.action_scales[:, None] / self._feature_norms


def _compute_rank(blocks: list[Array]) -> int:
    return int(np.linalg.matrix_rank(np.vstack(blocks), rtol=_NEGLIGIBLE_FRACTION))
