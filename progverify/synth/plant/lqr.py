"""Computes the gains of the discrete-time linear-quadratic regulator (LQR)."""

import numpy as np

from progverify.domains.intervals import Array
from progverify.synth.plant.linear_model import LinearModel

# The cost is discounted, so that a constant state that no action changes leaves it finite.
DISCOUNT = 0.9999
_DOUBLING_COUNT = 17


@np.errstate(all="ignore")
def solve_lqr(model: LinearModel, cost_matrices: Array) -> tuple[Array, Array]:
    """Return the gain K of u = K x for each of `cost_matrices`, and the spectral radius of A + B K.

    A cost matrix is a positive definite form in the states followed by the actions. The structured
    doubling algorithm solves all the Riccati equations at once. If the plant is not stabilizable,
    either the radius is at least 1 / `DISCOUNT` or `LinAlgError` is raised.
    """
    a, b = model.state_matrix * DISCOUNT, model.action_matrix * DISCOUNT
    states, actions = slice(len(a)), slice(len(a), None)
    action_cost, cross_cost = cost_matrices[:, actions, actions], cost_matrices[:, actions, states]
    # The substitution u = v - cross_gain x removes the cross term from the cost.
    cross_gain = np.linalg.solve(action_cost, cross_cost)
    power, gramian = a - b @ cross_gain, b @ np.linalg.solve(action_cost, b.T)
    cost = cost_matrices[:, states, states] - cross_cost.mT @ cross_gain
    for _ in range(_DOUBLING_COUNT):
        inverse = np.linalg.inv(np.eye(len(a)) + gramian @ cost)
        power, gramian, cost = (
            power @ inverse @ power,
            gramian + power @ inverse @ gramian @ power.mT,
            cost + power.mT @ cost @ inverse @ power,
        )
    gains = -np.linalg.solve(action_cost + b.T @ cost @ b, b.T @ cost @ a + cross_cost)
    return gains, abs(np.linalg.eigvals(model.state_matrix + model.action_matrix @ gains)).max(1)
